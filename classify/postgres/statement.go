package postgres

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// statement judges one statement of the message.
func (j *judge) statement(raw syntax.Node) classify.Statement {
	start, end := raw.Int("stmt_location"), len(j.source.text)
	if length := raw.Int("stmt_len"); length > 0 {
		end = start + length
	}
	parsedStart, parsedEnd := start, end
	start, end = j.source.sentOffset(start), j.source.sentOffset(end)
	text := strings.TrimLeft(j.source.sent[start:end], " \t\r\n")
	if j.recoded && !ascii.Is(text) {
		j.refuse(nil, classify.RuleSetting, "text that is not ASCII follows a change of client_encoding; send the change as a message of its own")
	}

	if j.callsQuery(raw.Field("stmt")) {
		return j.callQuery(raw.Field("stmt"), end-len(text), end)
	}
	j.query = query{text: text}
	earlier := j.refusal
	statement := j.dispatch(raw.Field("stmt"), text)
	j.checkAttributes()
	j.checkFreeSQL(raw.Field("stmt"), statement.Kind, earlier)
	statement.Start, statement.End = end-len(text), end
	if j.refusal == nil {
		j.protect(raw.Field("stmt"), parsedStart, parsedEnd)
	}
	j.plan(&statement, raw.Field("stmt").Type())
	if j.refusal == nil && (j.policy.Protects() || len(statement.Edits) > 0) {
		j.lookAgain(&statement, raw)
	}
	statement.Name, statement.Traits.CallsAllowed = strings.Clone(statement.Name), j.query.callsAllowed
	statement.CatalogOnly = statement.CatalogOnly || j.query.readsCatalog && !j.query.otherRows
	if statement.Kind != classify.Prepare { // its parameters come from EXECUTE
		statement.Params = j.query.params
	}
	if len(statement.Edits) == 0 {
		statement.Edits = j.ownID(&statement)
	}
	j.follow(statement)
	return statement
}

// plan gives a statement its references and edits, with offsets in the client's text.
func (j *judge) plan(statement *classify.Statement, kind string) {
	references, edits := j.query.references, j.query.edits
	slices.SortFunc(references, func(a, b classify.Reference) int { return a.Start - b.Start })
	for i, r := range references {
		references[i].Start, references[i].End = j.source.sentOffset(r.Start), j.source.sentOffset(r.End)
	}
	slices.SortStableFunc(edits, func(a, b classify.Edit) int { return a.Start - b.Start })
	for i, e := range edits {
		edits[i].Start, edits[i].End = j.source.sentOffset(e.Start), j.source.sentOffset(e.End)
	}
	for i, e := range edits {
		if e.CopyEnd > 0 {
			edits[i].CopyStart, edits[i].CopyEnd = j.source.sentOffset(e.CopyStart), j.source.sentOffset(e.CopyEnd)
		}
	}
	statement.References, statement.Edits = references, edits
	switch {
	case len(edits) == 0 || statement.Plan == "" || j.refusal != nil:
	case kind == "ExplainStmt":
		statement.Plan = explained(statement.Text(j.source.sent))
	case kind == "CopyStmt":
		statement.Plan = copied(statement.Text(j.source.sent))
	}
}

// dispatch is the allow-list of statements.
func (j *judge) dispatch(n syntax.Node, text string) classify.Statement {
	switch n.Type() {
	case "SelectStmt":
		if isSetConfig(n) {
			return j.setConfig(n)
		}
		if statement, ok := j.signal(text); ok {
			return statement
		}
		j.walk(n)
		return classify.Statement{Kind: classify.Read, Plan: text}
	case "ExplainStmt":
		return j.explain(n, text)
	case "CopyStmt":
		return j.copyOut(n, text)
	case "VariableShowStmt":
		return classify.Statement{Kind: classify.Read, CatalogOnly: true}
	case "UnlistenStmt", "ConstraintsSetStmt": // pools and ORMs send them; nothing can be listening, or have a check to defer
		return classify.Statement{Kind: classify.Read}
	case "VariableSetStmt":
		return j.set(n)
	case "TransactionStmt":
		return j.transaction(n)
	case "DiscardStmt":
		target := strings.TrimPrefix(n.Text("target"), "DISCARD_")
		return classify.Statement{Kind: classify.Discard, Name: strings.ToLower(target), Tag: "DISCARD " + target}
	case "DeclareCursorStmt":
		return j.declare(n, text)
	case "FetchStmt":
		return classify.Statement{Kind: classify.Fetch, Name: n.Text("portalname"), Tag: choose(n.Has("ismove"), "MOVE", "FETCH")}
	case "ClosePortalStmt":
		return classify.Statement{Kind: classify.CloseCursor, Name: n.Text("portalname"), Tag: choose(n.Has("portalname"), "CLOSE CURSOR", "CLOSE CURSOR ALL")}
	case "PrepareStmt":
		j.walk(n.Field("argtypes"))
		j.walk(n.Field("query"))
		return classify.Statement{Kind: classify.Prepare, Name: n.Text("name"), Tag: "PREPARE"}
	case "ExecuteStmt":
		j.walk(n.Field("params"))
		return classify.Statement{Kind: classify.Execute, Name: n.Text("name"), Plan: text}
	case "DeallocateStmt":
		return classify.Statement{Kind: classify.Deallocate, Name: n.Text("name"), Tag: choose(n.Has("name"), "DEALLOCATE", "DEALLOCATE ALL")}
	default:
		j.refuseNode(n, n.Type())
		return classify.Statement{}
	}
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

var transactionStatements = map[string]classify.Statement{
	"TRANS_STMT_BEGIN":       {Kind: classify.Begin, Tag: "BEGIN"},
	"TRANS_STMT_START":       {Kind: classify.Begin, Tag: "START TRANSACTION"},
	"TRANS_STMT_COMMIT":      {Kind: classify.Commit, Tag: "COMMIT"},
	"TRANS_STMT_ROLLBACK":    {Kind: classify.Rollback, Tag: "ROLLBACK"},
	"TRANS_STMT_SAVEPOINT":   {Kind: classify.Savepoint, Tag: "SAVEPOINT"},
	"TRANS_STMT_RELEASE":     {Kind: classify.Release, Tag: "RELEASE"},
	"TRANS_STMT_ROLLBACK_TO": {Kind: classify.RollbackTo, Tag: "ROLLBACK"},
}

func (j *judge) transaction(n syntax.Node) classify.Statement {
	statement, ok := transactionStatements[n.Text("kind")]
	if !ok {
		j.refuse(nil, classify.RuleStatement, "two-phase commit is not allowed; end the transaction with COMMIT or ROLLBACK")
	}
	statement.Name, statement.Chain = n.Text("savepoint_name"), n.Has("chain")
	statement.Settings = j.modes(n.Field("options"), "", true)
	return statement
}

func (j *judge) declare(n syntax.Node, text string) classify.Statement {
	const binary, withHold = 0x01, 0x20
	j.walk(n.Field("query"))
	return classify.Statement{Kind: classify.Declare, Name: n.Text("portalname"), Tag: "DECLARE CURSOR", Plan: text,
		Binary: n.Int("options")&binary != 0, Hold: n.Int("options")&withHold != 0}
}

// explainOptions are the server's own. Extensions can add others.
var explainOptions = []string{
	"analyze", "buffers", "costs", "format", "generic_plan", "memory", "serialize", "settings", "summary", "timing", "verbose", "wal",
}

// explain holds the inner statement to the same rules with or without ANALYZE, since planning
// alone runs functions that claim to be immutable.
func (j *judge) explain(n syntax.Node, text string) classify.Statement {
	statement, runs := classify.Statement{Kind: classify.Read}, false
	j.query.explains = true
	for option := range n.Field("options").Children() {
		name := option.Text("defname")
		if !slices.Contains(explainOptions, name) {
			j.refuse(option, classify.RuleStatement, "EXPLAIN has no allowed option %q; use %s", name, strings.Join(explainOptions, ", "))
		}
		runs = runs || name == "analyze" && !isOff(option.Field("arg"))
	}
	switch inner := n.Field("query"); inner.Type() {
	case "ExecuteStmt":
		if j.policy.Protects() {
			j.refuse(nil, classify.RuleStatement, "EXPLAIN EXECUTE could show what is hidden from this agent; put the query itself after EXPLAIN")
		}
		j.walk(inner.Field("params"))
		statement = classify.Statement{Kind: classify.Execute, Name: inner.Text("name")}
	case "DeclareCursorStmt": // under EXPLAIN it opens no cursor
		j.declare(inner, text)
	default:
		j.walk(inner)
	}
	if runs {
		statement.Plan = explained(text)
	}
	return statement
}

func (j *judge) copyOut(n syntax.Node, text string) classify.Statement {
	switch {
	case n.Has("is_from"):
		j.refuse(nil, classify.RuleWrite, "COPY FROM would change data, and this connection is read-only; use SELECT or COPY ... TO STDOUT")
	case n.Has("filename") || n.Has("is_program"):
		j.refuse(nil, classify.RuleWrite, "COPY to a file or program would write on the server; use COPY ... TO STDOUT")
	}
	j.walkChildren(n)
	statement := classify.Statement{Kind: classify.Read, Plan: copied(text)}
	for option := range n.Field("options").Children() {
		statement.Header = statement.Header || option.Text("defname") == "header" && !isOff(option.Field("arg"))
	}
	return statement
}

// isOff reports whether the argument of a boolean option turns it off.
func isOff(arg syntax.Node) bool {
	return parseBoolean(arg.Text("sval")) == "off" || arg.Type() == "Integer" && arg.Int("ival") == 0
}

// explained returns the statement that follows EXPLAIN and its options, of which there is at least one.
func explained(text string) string {
	lexer := syntax.NewLexer(text)
	lexer.Next()
	token := lexer.Next()
	if token.Text == "(" {
		return text[closing(lexer).End():]
	}
	for token.Is("analyze") || token.Is("analyse") || token.Is("verbose") {
		token = lexer.Next()
	}
	return text[token.Start:]
}

// copied returns the query whose rows a COPY sends.
func copied(text string) string {
	lexer := syntax.NewLexer(text)
	lexer.Next()
	token := lexer.Next()
	if token.Text == "(" {
		return text[token.End():closing(lexer).Start]
	}
	if token.Is("binary") {
		token = lexer.Next()
	}
	start, end := token.Start, token.End()
	for afterDot := false; ; afterDot, end = token.Text == ".", token.End() {
		if token = lexer.Next(); token.Kind == syntax.End || token.Text == "(" || token.Is("to") && !afterDot {
			return "SELECT * FROM ONLY " + text[start:end]
		}
	}
}

// closing returns the token that closes the parenthesis that the lexer has just read.
func closing(lexer *syntax.Lexer) syntax.Token {
	for depth := 1; ; {
		token := lexer.Next()
		switch token.Text {
		case "(":
			depth++
		case ")":
			depth--
		}
		if depth == 0 || token.Kind == syntax.End {
			return token
		}
	}
}
