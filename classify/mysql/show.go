package mysql

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// A showTail is what may follow the words of a SHOW form.
type showTail uint8

const (
	showFilter   showTail = iota // [LIKE 'pattern' | WHERE condition]
	showListing                  // [FROM database], then a filter
	showOfTable                  // FROM table [FROM database], then a filter
	showTable                    // table
	showObject                   // [database.]name
	showDatabase                 // [IF NOT EXISTS] database
	showMessages                 // [LIMIT ...]
	showGrants                   // [FOR CURRENT_USER]
)

// Left out are the forms that show other sessions' SQL (PROCESSLIST, ENGINE, EXPLAIN, PROFILES), logged
// data (BINLOG, RELAYLOG), replication settings, and accounts (CREATE USER, GRANTS FOR another).
var showForms = []struct {
	words string
	tail  showTail
}{
	{"DATABASES", showFilter}, {"SCHEMAS", showFilter},
	{"VARIABLES", showFilter}, {"STATUS", showFilter},
	{"CHARACTER SET", showFilter}, {"CHAR SET", showFilter}, {"CHARSET", showFilter}, {"COLLATION", showFilter},
	{"ENGINES", showFilter}, {"PLUGINS", showFilter}, {"PRIVILEGES", showFilter},
	{"FUNCTION STATUS", showFilter}, {"PROCEDURE STATUS", showFilter}, {"PACKAGE STATUS", showFilter},
	{"TABLES", showListing}, {"TABLE STATUS", showListing}, {"TRIGGERS", showListing}, {"EVENTS", showListing},
	{"COLUMNS", showOfTable}, {"FIELDS", showOfTable}, {"INDEX", showOfTable}, {"INDEXES", showOfTable}, {"KEYS", showOfTable},
	{"CREATE TABLE", showTable}, {"CREATE VIEW", showTable}, {"CREATE SEQUENCE", showTable},
	{"CREATE FUNCTION", showObject}, {"CREATE PROCEDURE", showObject}, {"CREATE TRIGGER", showObject}, {"CREATE EVENT", showObject},
	{"CREATE DATABASE", showDatabase}, {"CREATE SCHEMA", showDatabase},
	{"WARNINGS", showMessages}, {"ERRORS", showMessages},
	{"COUNT ( * ) WARNINGS", showMessages}, {"COUNT ( * ) ERRORS", showMessages},
	{"GRANTS", showGrants},
}

// countedListings are the first words of the forms that set FOUND_ROWS() on both servers.
var countedListings = setOf("DATABASES SCHEMAS TABLE TABLES COLUMNS FIELDS INDEX INDEXES KEYS VARIABLES STATUS COUNT")

func (j *judge) show(statement *classify.Statement, ts tokens) *classify.Refusal {
	ts.take("EXTENDED")
	ts.takeAny("FULL", "GLOBAL", "SESSION", "LOCAL", "STORAGE")
	j.seen.catalogTables, j.seen.traits.Show = true, true
	for _, form := range showForms {
		words := strings.Fields(form.words)
		if !ts.take(words...) {
			continue
		}
		if countedListings[words[0]] {
			j.seen.traits.FoundRows = classify.SetsFoundRows
		}
		j.seen.traits.ReadsTimeout = words[0] == "VARIABLES"
		if form.tail == showMessages {
			return j.showConditions(words, ts)
		}
		return j.showTail(statement, subject{form: form.words}, form.tail, ts)
	}
	if len(ts) == 0 {
		return j.syntaxError(lex.Token{})
	}
	return j.refuse(ts[0], classify.RuleStatement, "SHOW %s is not allowed; you may show databases, tables, columns, indexes, definitions, variables, status, warnings and your own grants", excerpt(j.value(ts[0])))
}

func (j *judge) showTail(statement *classify.Statement, of subject, tail showTail, ts tokens) *classify.Refusal {
	var refusal *classify.Refusal
	switch tail {
	case showFilter:
	case showListing:
		if ts.takeAny("FROM", "IN") {
			of.table.Schema, refusal = j.shownDatabase(&ts)
		}
	case showOfTable:
		if !ts.takeAny("FROM", "IN") {
			return j.syntaxError(ts.at(0))
		}
		of.table, refusal = j.shownTable(&ts)
	case showTable:
		if of.table, refusal = j.shownTable(&ts); refusal == nil && of.form == "CREATE TABLE" {
			refusal = j.scopeCreateTable(of.table)
		}
	case showObject:
		var object classify.Table
		if object, refusal = j.qualifiedName(&ts); refusal == nil && object.Schema != "" {
			refusal = j.checkDatabase(object.Schema)
		}
	case showDatabase:
		ts.take("IF", "NOT", "EXISTS")
		_, refusal = j.shownDatabase(&ts)
	case showGrants:
		statement.Grants = true
		if ts.take("FOR", "CURRENT_USER") {
			ts.take("(", ")")
		}
		if ts.startsWith("FOR") {
			return j.refuse(ts[0], classify.RuleStatement, "SHOW GRANTS FOR is not allowed; use SHOW GRANTS to see this connection's own")
		}
	}
	switch {
	case refusal != nil:
		return refusal
	case tail > showOfTable:
		return j.end(ts)
	case of.form == "STATUS" && len(j.policy.Filters) > 0 && !j.asksOnlyAboutTheServer(ts):
		return classify.Refuse(classify.RuleStatement, "SHOW STATUS has counters that take in hidden rows; you may ask for those LIKE 'Ssl%%', 'Threads%%' or 'Uptime%%'")
	}
	if refusal := j.showFilter(statement, ts); refusal != nil {
		return refusal
	}
	return j.scopeShow(of, ts)
}

var serverStatus = regexp.MustCompile(`(?i)^(ssl|threads|uptime)`)

func (j *judge) asksOnlyAboutTheServer(filter tokens) bool {
	return len(filter) == 2 && filter[0].Key == "LIKE" && filter[1].Kind == lex.String && serverStatus.MatchString(j.value(filter[1]))
}

// showConditions judges what follows the words of SHOW WARNINGS or its like.
func (j *judge) showConditions(words []string, ts tokens) *classify.Refusal {
	asked := &classify.Conditions{ErrorsOnly: words[len(words)-1] == "ERRORS", Count: words[0] == "COUNT", Limit: math.MaxInt}
	j.seen.diagnostics, j.seen.traits.ReadsWarningCount = true, asked.Count
	if !asked.Count {
		j.seen.traits.FoundRows = classify.KeepsFoundRows
	}
	count := func(i int) (int, bool) {
		n, err := strconv.ParseUint(j.text(ts.at(i)), 10, 64)
		return int(min(n, math.MaxInt)), err == nil
	}
	first, hasFirst := count(1)
	second, hasSecond := count(3)
	switch limited := ts.startsWith("LIMIT") && hasFirst; {
	case len(ts) == 0:
	case limited && len(ts) == 2:
		asked.Limit = first
	case limited && len(ts) == 4 && hasSecond && ts[2].Key == ",":
		asked.Offset, asked.Limit = first, second
	case limited && len(ts) == 4 && hasSecond && ts[2].Key == "OFFSET":
		asked.Offset, asked.Limit = second, first
	default: // any other way to limit rows is for the server to answer
		takeLimit(&ts)
		return j.end(ts)
	}
	j.seen.traits.Conditions = asked
	return nil
}

func (j *judge) shownDatabase(ts *tokens) (string, *classify.Refusal) {
	name, ok := ts.takeName()
	if !ok {
		return "", j.syntaxError(name)
	}
	return j.value(name), j.checkDatabase(j.value(name))
}

func (j *judge) shownTable(ts *tokens) (classify.Table, *classify.Refusal) {
	reference, refusal := j.reference(ts)
	if refusal != nil {
		return reference.Table, refusal
	}
	// A database after the table wins over one in front of it.
	if ts.takeAny("FROM", "IN") {
		name, ok := ts.takeName()
		if !ok {
			return reference.Table, j.syntaxError(name)
		}
		reference.Table.Schema = j.value(name)
	}
	return reference.Table, j.describe(reference)
}

// describe judges a table whose definition, not its rows, is read.
func (j *judge) describe(table classify.Reference) *classify.Refusal {
	refusal := j.checkTable(table)
	j.seen.catalogTables, j.seen.otherTables = true, false
	return refusal
}

func (j *judge) showFilter(statement *classify.Statement, ts tokens) *classify.Refusal {
	if ts.take("WHERE") {
		refusal := j.expression(ts)
		if refusal == nil && holdsQuery(ts) {
			statement.Plan = "SELECT " + j.plan(ts)
		}
		return refusal
	}
	if ts.take("LIKE") && !ts.takeLiteral() {
		return j.syntaxError(ts.at(0))
	}
	return j.end(ts)
}
