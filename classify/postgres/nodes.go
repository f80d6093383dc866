package postgres

import "strings"

// allowedNodes is the allow-list of what may appear inside a read. None of these does anything
// beyond evaluating its children, except those that walk treats specially.
var allowedNodes = wordSet(`
	[] List String Integer Float Boolean BitString A_Const A_Star ParamRef DefElem

	SelectStmt WithClause CommonTableExpr CTESearchClause CTECycleClause ResTarget SortBy WindowDef GroupingSet
	RangeVar RangeSubselect RangeFunction RangeTableSample RangeTableFunc RangeTableFuncCol JoinExpr Alias ColumnDef

	ColumnRef A_Indirection A_Indices A_Expr A_ArrayExpr RowExpr BoolExpr NullTest BooleanTest SubLink
	CaseExpr CaseWhen CoalesceExpr MinMaxExpr GroupingFunc SQLValueFunction
	FuncCall NamedArgExpr TypeCast TypeName CollateClause XmlExpr XmlSerialize

	JsonFormat JsonReturning JsonOutput JsonValueExpr JsonKeyValue JsonArgument JsonBehavior JsonIsPredicate
	JsonObjectConstructor JsonArrayConstructor JsonArrayQueryConstructor JsonAggConstructor JsonObjectAgg JsonArrayAgg
	JsonParseExpr JsonScalarExpr JsonSerializeExpr JsonFuncExpr JsonTable JsonTableColumn JsonTablePathSpec
`)

// fieldTypes gives the type of the structures that the parser leaves unlabelled, because their field
// can hold no other. A test holds it against the parser's own definitions.
var fieldTypes = map[string]string{
	"":     "List", // an empty item, as after a plain DISTINCT
	"ival": "Integer", "fval": "Float", "boolval": "Boolean", "sval": "String", "bsval": "BitString",

	"larg": "SelectStmt", "rarg": "SelectStmt", "withClause": "WithClause", "intoClause": "IntoClause",
	"search_clause": "CTESearchClause", "cycle_clause": "CTECycleClause", "over": "WindowDef",
	"relation": "RangeVar", "identitySequence": "RangeVar", "alias": "Alias", "join_using_alias": "Alias",
	"typeName": "TypeName", "collClause": "CollateClause",

	"format": "JsonFormat", "returning": "JsonReturning", "output": "JsonOutput", "constructor": "JsonAggConstructor",
	"value": "JsonValueExpr", "val": "JsonValueExpr", "expr": "JsonValueExpr", "context_item": "JsonValueExpr",
	"arg": "JsonKeyValue", "on_empty": "JsonBehavior", "on_error": "JsonBehavior", "pathspec": "JsonTablePathSpec",
}

// A refusedNode explains a node that is not on the allow-list. The table only chooses the words.
type refusedNode struct {
	write  bool
	reason string
}

const readOnly = ", and this connection is read-only; "

var refusedNodes = map[string]refusedNode{
	"InsertStmt":    {true, "INSERT would change data" + readOnly + "use SELECT"},
	"UpdateStmt":    {true, "UPDATE would change data" + readOnly + "use SELECT"},
	"DeleteStmt":    {true, "DELETE would change data" + readOnly + "use SELECT"},
	"MergeStmt":     {true, "MERGE would change data" + readOnly + "use SELECT"},
	"TruncateStmt":  {true, "TRUNCATE would change data" + readOnly + "use SELECT"},
	"IntoClause":    {true, "SELECT INTO would create a table" + readOnly + "leave out INTO, or use WITH to name a result"},
	"LockingClause": {true, "FOR UPDATE and FOR SHARE would lock rows" + readOnly + "leave the clause out"},
	"LockStmt":      {true, "LOCK would block other sessions" + readOnly + "for a steady view, BEGIN ISOLATION LEVEL REPEATABLE READ"},

	"CreateTableAsStmt": {true, "CREATE ... AS would change the schema" + readOnly + "use WITH to name a result"},

	"CallStmt":       {false, "CALL runs code that the gateway cannot check; use SELECT"},
	"DoStmt":         {false, "DO runs code that the gateway cannot check; use SELECT"},
	"LoadStmt":       {false, "LOAD runs code that the gateway cannot check; use SELECT"},
	"ListenStmt":     {false, "LISTEN is not allowed; poll with SELECT"},
	"NotifyStmt":     {false, "NOTIFY would signal other sessions; only reads are allowed"},
	"CheckPointStmt": {false, "CHECKPOINT is for the database's administrator; only reads are allowed"},
}

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
