package mysql

import (
	"cmp"
	"strconv"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// The first two lists only choose the wording: a first word that is not known is refused anyway.
var (
	writeWords = setOf(`INSERT UPDATE DELETE REPLACE MERGE LOAD IMPORT CREATE ALTER DROP RENAME TRUNCATE
		GRANT REVOKE LOCK UNLOCK REPAIR OPTIMIZE INSTALL UNINSTALL FLUSH BACKUP PURGE`)
	otherStatementWords = setOf(`BINLOG CACHE CALL CASE CHANGE CHECK CHECKSUM CLONE DEALLOCATE DECLARE EXECUTE FOR GET
		HANDLER HELP IF LOOP PREPARE REPEAT RESET RESIGNAL RESTART SHUTDOWN SIGNAL START STOP WHILE XA`)
	analyzeTableWords = setOf("TABLE TABLES LOCAL NO_WRITE_TO_BINLOG")
)

var queryWords = setOf("SELECT WITH TABLE VALUES (")

func (j *judge) statement(ts tokens) (classify.Statement, *classify.Refusal) {
	rest := ts
	switch {
	case rest.take("SET", "STATEMENT"):
		return j.setStatement(ts, rest)
	case rest.take("SET"):
		return j.set(ts, rest)
	case rest.take("BEGIN", "NOT"):
		return classify.Statement{}, j.refuse(ts[0], classify.RuleStatement, "compound statements are not allowed; send each SELECT by itself")
	case rest.take("BEGIN"):
		rest.take("WORK")
		return classify.Statement{Kind: classify.Begin}, j.end(rest)
	case rest.take("START", "TRANSACTION"):
		return j.startTransaction(rest)
	case rest.take("COMMIT"):
		return j.endTransaction(classify.Commit, rest)
	case rest.take("ROLLBACK", "TO"), rest.take("ROLLBACK", "WORK", "TO"):
		if len(rest) > 1 {
			rest.take("SAVEPOINT")
		}
		return j.named(classify.RollbackTo, rest)
	case rest.take("ROLLBACK"):
		return j.endTransaction(classify.Rollback, rest)
	case rest.take("SAVEPOINT"):
		return j.named(classify.Savepoint, rest)
	case rest.take("RELEASE", "SAVEPOINT"):
		return j.named(classify.Release, rest)
	case rest.take("USE"):
		return j.use(rest)
	case rest.take("UNLOCK", "TABLES"), rest.take("UNLOCK", "TABLE"): // no session holds such a lock
		j.seen.traits.FoundRows = classify.KeepsFoundRows
		return classify.Statement{Kind: classify.Set}, j.end(rest)
	case rest.take("KILL"):
		return j.kill(ts[0], rest)
	default:
		return j.read(ts, ts)
	}
}

// read judges body, which is the whole statement or what follows its SET STATEMENT.
func (j *judge) read(whole, body tokens) (classify.Statement, *classify.Refusal) {
	statement := classify.Statement{Kind: classify.Read, Prefix: body[0].Start - whole[0].Start}
	var refusal *classify.Refusal
	switch rest := body; {
	case queryWords[rest.at(0).Key]:
		j.seen.traits.FoundRows = classify.SetsFoundRows
		refusal = j.query(rest)
		statement.Plan = j.plan(rest)
	case j.callsQuery(rest):
		refusal = j.callQuery(&statement, rest)
	case rest.take("DO"):
		if refusal = j.expression(rest); holdsQuery(rest) {
			statement.Plan = "SELECT " + j.plan(rest)
		}
	case rest.take("SHOW"):
		refusal = j.show(&statement, rest)
	case rest.startsWith("ANALYZE") && analyzeTableWords[rest.at(1).Key]:
		refusal = j.refuse(body[0], classify.RuleWrite, "ANALYZE TABLE would change the table's statistics; to see a plan, use EXPLAIN SELECT")
	case rest.startsWith("ANALYZE"), rest.takeAny("EXPLAIN", "DESCRIBE", "DESC"):
		refusal = j.explain(&statement, rest)
	default:
		refusal = j.refuseStatement(rest.at(0))
	}
	statement.CatalogOnly = j.seen.catalogTables && !j.seen.otherTables && !j.seen.otherRows
	if statement.Settings = j.seen.timeouts; j.seen.changed {
		statement.Forward = j.seen.edits.apply(j.sql, whole)
	}
	return statement, refusal
}

func (j *judge) refuseStatement(first lex.Token) *classify.Refusal {
	switch word := first.Key; {
	case writeWords[word]:
		return j.refuse(first, classify.RuleWrite, "%s would change or lock something, and this connection is read-only; use SELECT, SHOW or EXPLAIN", word)
	case word == "PREPARE" || word == "EXECUTE" || word == "DEALLOCATE":
		return j.refuse(first, classify.RuleStatement, "%s is not allowed; send the query itself, or use your driver's prepared statements", word)
	case otherStatementWords[word]:
		return j.refuse(first, classify.RuleStatement, "%s is not allowed on this read-only connection; use SELECT, SHOW or EXPLAIN", word)
	default:
		return j.syntaxError(first)
	}
}

// explain judges what follows EXPLAIN or DESCRIBE, or MariaDB's ANALYZE with that word.
func (j *judge) explain(statement *classify.Statement, ts tokens) *classify.Refusal {
	runs := ts.take("ANALYZE")
	ts.takeAny("EXTENDED", "PARTITIONS")
	if ts.take("FORMAT", "=") {
		if _, ok := ts.takeIf(isNameOrString); !ok {
			return j.syntaxError(ts.at(0))
		}
	}
	switch word := ts.at(0).Key; {
	case queryWords[word]:
		j.seen.explains, j.seen.analyzes = true, runs
		refusal := j.query(ts)
		if runs {
			statement.Plan = j.plan(ts)
		}
		return refusal
	case word == "FOR" || word == "INTO":
		return j.refuse(ts[0], classify.RuleStatement, "EXPLAIN %s is not allowed; use EXPLAIN SELECT", word)
	case runs, len(ts) > 2 && ts[1].Key != ".", word == "INSERT", word == "UPDATE", word == "DELETE", word == "REPLACE":
		return j.refuseStatement(ts.at(0))
	}
	table, refusal := j.reference(&ts)
	if refusal != nil {
		return refusal
	}
	pattern, _ := ts.takeIf(isNameOrString) // a column, or a pattern of them
	if refusal := cmp.Or(j.end(ts), j.describe(table)); refusal != nil {
		return refusal
	}
	return j.scopeDescribe(table, pattern)
}

// reference consumes the name of a table.
func (j *judge) reference(ts *tokens) (classify.Reference, *classify.Refusal) {
	from := *ts
	table, refusal := j.qualifiedName(ts)
	return classify.Reference{Table: table, Start: from.at(0).Start, End: from.at(len(from) - len(*ts) - 1).End}, refusal
}

// qualifiedName consumes name or database.name.
func (j *judge) qualifiedName(ts *tokens) (classify.Table, *classify.Refusal) {
	var table classify.Table
	name, ok := ts.takeName()
	if ok && ts.take(".") {
		table.Schema = j.value(name)
		name, ok = ts.takeName()
	}
	if !ok {
		return table, j.syntaxError(name)
	}
	table.Name = j.value(name)
	return table, nil
}

func (j *judge) startTransaction(ts tokens) (classify.Statement, *classify.Refusal) {
	statement := classify.Statement{Kind: classify.Begin}
	for more := len(ts) > 0; more; more = ts.take(",") {
		switch {
		case ts.take("WITH", "CONSISTENT", "SNAPSHOT"):
			statement.Settings = []classify.Setting{{Name: ConsistentSnapshot, Local: true}}
		case ts.take("READ", "ONLY"), ts.take("READ", "WRITE"):
		default:
			return statement, j.syntaxError(ts.at(0))
		}
	}
	return statement, j.end(ts)
}

func (j *judge) endTransaction(kind classify.Kind, ts tokens) (classify.Statement, *classify.Refusal) {
	ts.take("WORK")
	statement := classify.Statement{Kind: kind, Chain: !ts.take("AND", "NO", "CHAIN") && ts.take("AND", "CHAIN")}
	if ts.startsWith("RELEASE") {
		return statement, j.refuse(ts[0], classify.RuleStatement, "RELEASE is not allowed here; end the transaction, then close the connection")
	}
	ts.take("NO", "RELEASE")
	return statement, j.end(ts)
}

// named judges a statement of which only one name is left.
func (j *judge) named(kind classify.Kind, ts tokens) (classify.Statement, *classify.Refusal) {
	name, ok := ts.takeName()
	if !ok {
		return classify.Statement{}, j.syntaxError(name)
	}
	return classify.Statement{Kind: kind, Name: j.value(name)}, j.end(ts)
}

func (j *judge) use(ts tokens) (classify.Statement, *classify.Refusal) {
	statement, refusal := j.named(classify.Use, ts)
	if refusal != nil {
		return statement, refusal
	}
	if j.session.Alias != "" && statement.Name == j.session.Alias && j.home != "" {
		statement.Name = j.home
	}
	j.session.Database = statement.Name
	return statement, j.checkDatabase(statement.Name)
}

func (j *judge) kill(first lex.Token, ts tokens) (classify.Statement, *classify.Refusal) {
	ts.takeAny("HARD", "SOFT")
	kind := classify.KillConnection
	if !ts.take("CONNECTION") && ts.take("QUERY") {
		kind = classify.KillQuery
	}
	if len(ts) == 1 {
		if id, err := strconv.ParseUint(j.value(ts[0]), 10, 64); err == nil && ts[0].IsLiteral() {
			return classify.Statement{Kind: kind, Name: strconv.FormatUint(id, 10)}, nil
		}
	}
	return classify.Statement{}, j.refuse(first, classify.RuleStatement, "this form of KILL is not allowed; use KILL QUERY or KILL CONNECTION with the id of one of your own connections")
}
