package mysql

import (
	"reflect"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	"github.com/pingcap/tidb/pkg/parser/test_driver"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// maxTreeDepth stays below what overruns a server's thread stack.
const maxTreeDepth = 2000

// allowedNodes maps each struct that a query's tree may hold to the fields that can lead further.
// These are found by reflection, because the nodes' own Accept methods skip some. Anything that
// hangs on a SELECT and is not listed, such as INTO or a lock, refuses the query.
var allowedNodes = childFields(
	ast.SelectStmt{}, ast.SelectStmtOpts{}, ast.SetOprStmt{}, ast.SetOprSelectList{}, ast.WithClause{}, ast.CommonTableExpression{},
	ast.FieldList{}, ast.SelectField{}, ast.WildCardField{},
	ast.TableRefsClause{}, ast.Join{}, ast.OnCondition{}, ast.TableSource{}, ast.TableName{}, ast.IndexHint{},
	ast.GroupByClause{}, ast.HavingClause{}, ast.OrderByClause{}, ast.ByItem{}, ast.PositionExpr{}, ast.Limit{},
	ast.WindowSpec{}, ast.PartitionByClause{}, ast.FrameClause{}, ast.FrameExtent{}, ast.FrameBound{},

	ast.ColumnName{}, ast.ColumnNameExpr{}, ast.DefaultExpr{}, ast.CIStr{}, test_driver.ValueExpr{},
	ast.VariableExpr{},
	ast.BinaryOperationExpr{}, ast.UnaryOperationExpr{}, ast.ParenthesesExpr{}, ast.RowExpr{}, ast.BetweenExpr{},
	ast.CaseExpr{}, ast.WhenClause{}, ast.IsNullExpr{}, ast.IsTruthExpr{}, ast.SetCollationExpr{},
	ast.PatternInExpr{}, ast.PatternLikeOrIlikeExpr{}, ast.PatternRegexpExpr{},
	ast.SubqueryExpr{}, ast.CompareSubqueryExpr{}, ast.ExistsSubqueryExpr{},
	ast.FuncCallExpr{}, ast.FuncCastExpr{}, ast.AggregateFuncExpr{}, ast.WindowFuncExpr{},
	ast.TimeUnitExpr{}, ast.TrimDirectionExpr{}, ast.GetFormatSelectorExpr{},
)

func childFields(nodes ...any) map[reflect.Type][]int {
	allowed := make(map[reflect.Type][]int, len(nodes))
	for _, node := range nodes {
		t := reflect.TypeOf(node)
		allowed[t] = nil
		if t == reflect.TypeFor[test_driver.ValueExpr]() {
			continue // its fields are a literal's type and bytes
		}
		for i := range t.NumField() {
			if field := t.Field(i); field.IsExported() && canHoldNodes(field.Type) {
				allowed[t] = append(allowed[t], i)
			}
		}
	}
	return allowed
}

func canHoldNodes(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return canHoldNodes(t.Elem())
	case reflect.Struct:
		// A name, and the type to which BINARY casts.
		return t != reflect.TypeFor[ast.CIStr]() && t != reflect.TypeOf(ast.FuncCastExpr{}.Tp).Elem()
	default:
		return t.Kind() > reflect.Complex128 && t.Kind() != reflect.String
	}
}

// operatorFunctions are the names that the parser gives to syntax which is not a call.
var operatorFunctions = setOf(strings.Join([]string{ast.DateLiteral, ast.TimeLiteral, ast.TimestampLiteral, ast.JSONMemberOf, ast.Interval}, " "))

// A walker visits every node of one tree.
type walker struct {
	*judge
	names    []lex.Token // see copier
	depth    int
	ctes     cteScope
	ordering int  // the ORDER BY clauses around the node in hand
	crowded  bool // see copier
	selects  map[*ast.SelectStmt]bool
	// Together these two can make any number of rows out of constants.
	tableless, union bool

	block    *block
	alias    string    // of the table that comes next
	tables   []*source // those that are not derived
	uses     []use
	aliased  []int        // where the items of select lists that have an alias start in the copy
	searched map[int]bool // see copier
	narrowed int
	// open has the columns that are not hidden, by the offsets of their uses. It is made at the first need.
	open map[int]sourceColumn
}

// token returns the client's token for a name in the tree. There is none for a keyword that the parser took for a name.
func (w *walker) token(name ast.CIStr) (lex.Token, bool) {
	if name.O == "" || name.O[0] > '9' {
		return lex.Token{}, false
	}
	number, err := strconv.Atoi(name.O)
	return tokens(w.names).at(number), err == nil && number < len(w.names)
}

// name returns a name in the tree as the client gave it.
func (w *walker) name(name ast.CIStr) string {
	if token, ok := w.token(name); ok {
		return w.value(token)
	}
	return name.O
}

func (w *walker) walkTree(node ast.Node) *classify.Refusal { return w.walk(reflect.ValueOf(node)) }

func (w *walker) walk(value reflect.Value) *classify.Refusal {
	switch value.Kind() {
	case reflect.Invalid: // what a nil pointer or interface holds
		return nil
	case reflect.Pointer, reflect.Interface:
		return w.walk(value.Elem())
	case reflect.Slice:
		for i := range value.Len() {
			if refusal := w.walk(value.Index(i)); refusal != nil {
				return refusal
			}
		}
		return nil
	default:
		if w.depth == maxTreeDepth {
			return classify.Refuse(classify.RuleSize, "an expression is nested or chained more than %d deep; shorten it", maxTreeDepth)
		}
		w.depth++
		refusal := w.node(value)
		w.depth--
		return refusal
	}
}

func (w *walker) node(value reflect.Value) *classify.Refusal {
	fields, allowed := allowedNodes[value.Type()]
	if !allowed || !value.CanAddr() {
		return classify.Refuse(classify.RuleStatement, "the query uses syntax that is not allowed (%s); write it as a plain SELECT", value.Type().Name())
	}
	var refusal *classify.Refusal
	pointer := value.Addr().Interface()
	if node, is := pointer.(*ast.SelectStmt); is {
		w.selects[node] = true
		w.tableless = w.tableless || node.From == nil
		if node.With != nil {
			return w.with(node)
		}
	}
	around, clause := w.enter(pointer)
	defer func() { w.block, around.clause = around, clause }()
	switch node := pointer.(type) {
	case *ast.OrderByClause:
		w.ordering++
		defer func() { w.ordering-- }()
	case *ast.SetOprSelectList:
		w.union = true
	case *ast.WithClause:
		return nil // a second link to one that its SELECT holds; the count of queries shows if it is not
	case *ast.BinaryOperationExpr:
		return w.chain(node)
	case *ast.TableName:
		refusal = w.table(node)
	case *ast.FuncCallExpr:
		if node.Schema.O == "" {
			refusal = w.function("", node.FnName.O)
		} else {
			refusal = w.function(w.name(node.Schema), w.name(node.FnName))
		}
	}
	for _, field := range fields {
		if refusal == nil {
			refusal = w.walk(value.Field(field))
		}
	}
	return refusal
}

// chain walks an operation. A run of ANDs or ORs adds no depth, since the servers keep it flat.
func (w *walker) chain(node *ast.BinaryOperationExpr) *classify.Refusal {
	var rights []ast.ExprNode
	for node.Op == opcode.LogicAnd || node.Op == opcode.LogicOr {
		left, ok := node.L.(*ast.BinaryOperationExpr)
		if !ok || left.Op != node.Op {
			break
		}
		rights, node = append(rights, node.R), left
	}
	refusal := w.walkTree(node.L)
	if refusal == nil {
		refusal = w.walkTree(node.R)
	}
	for i := len(rights) - 1; i >= 0 && refusal == nil; i-- {
		refusal = w.walkTree(rights[i])
	}
	return refusal
}

// function judges a call as the parser saw it. The copier has judged it already as the lexer saw it.
func (w *walker) function(schema, name string) *classify.Refusal {
	if schema == "" && (operatorFunctions[strings.ToLower(name)] || isBuiltIn(strings.ToUpper(name))) || w.allowsFunction(schema, name) || w.view != nil {
		return nil
	}
	return refuseFunction(schema, name)
}
