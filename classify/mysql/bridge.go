package mysql

import (
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// clause copies a clause that the parser lacks or reads otherwise, and reports whether one came next.
func (c *copier) clause(ts *tokens, at *place) bool {
	first, previous := (*ts)[0], at.previous
	switch first.Key {
	case "SELECT":
		at.needsFrom, at.inLike = true, false
		return false
	case "FROM", "WHERE", "GROUP", "HAVING", "WINDOW":
		return c.missingFrom(ts, at)
	case "INTO":
		c.into(ts)
	case "FOR", "LOCK":
		return c.forClause(ts)
	case "WITH":
		return c.with(ts, previous)
	case "VALUES":
		c.values(ts)
	case "LIMIT", "OFFSET", "FETCH":
		limit := *ts
		if !takeLimit(ts) {
			return false
		}
		limit = limit[:len(limit)-len(*ts)]
		c.seen.countsExamined = c.seen.countsExamined || limit.index("EXAMINED") < len(limit)
		c.write("LIMIT", "1")
	case "NATURAL":
		return c.replace(ts, "NATURAL", "NATURAL", "INNER")
	case "ROLLUP", "CUBE":
		if previous.Key != "BY" || ts.at(1).Key != "(" {
			return false
		}
		c.fail(c.checkNotStored(first))
		ts.take(first.Key)
	case "NEXT", "PREVIOUS":
		if !ts.startsWith(first.Key, "VALUE", "FOR") {
			return false
		}
		c.fail(c.refuse(first, classify.RuleFunction, "%s VALUE FOR uses a sequence and is not allowed; select from the sequence to see its state", first.Key))
	case "PROCEDURE":
		c.fail(c.refuse(first, classify.RuleStatement, "the PROCEDURE clause is not allowed; leave it out"))
	default:
		return false
	}
	return true
}

// missingFrom gives a table to a SELECT without one, for which the parser has fewer clauses.
func (c *copier) missingFrom(ts *tokens, at *place) bool {
	if !at.needsFrom || ts.startsWith("WINDOW") && !definesWindow((*ts)[1:]) {
		return false
	}
	at.needsFrom = false
	dual := ts.take("FROM", "DUAL")
	if dual || !ts.startsWith("FROM") {
		c.write("FROM", "(", "SELECT", "1", ")", "`d`")
	}
	return dual
}

// operator is like clause, for the words within an expression.
func (c *copier) operator(ts *tokens, at *place) bool {
	first := (*ts)[0]
	switch {
	case ts.take("LIKE"), ts.take("NOT", "LIKE"):
		at.inLike = true
		c.write("=") // the parser takes less on the right of these than the servers do
	case ts.takeAny("REGEXP", "RLIKE"), ts.take("NOT", "REGEXP"), ts.take("NOT", "RLIKE"), ts.take("SOUNDS", "LIKE"):
		c.write("=")
	case first.Key == "ESCAPE" && at.inLike && endsOperand(at.previous):
		at.inLike = false
		ts.take("ESCAPE")
		c.fail(c.checkNotStored(first))
		c.write("+")
	case ts.take("IS"): // the parser lets only IS NULL be an operand
		ts.take("NOT")
		c.expect(ts.takeAny("NULL", "TRUE", "FALSE", "UNKNOWN"), *ts)
		c.write("IS", "NULL")
	case ts.take("COLLATE"): // the parser knows only some of the servers' collations
		_, ok := ts.takeIf(isNameOrString)
		c.expect(ok, *ts)
		c.write("COLLATE", "utf8mb4_bin")
	case ts.take("INTERVAL"):
		c.write("INTERVAL")
		// The parser would take INTERVAL (1) DAY for the function INTERVAL with an alias.
		rest := *ts
		if inner, ok := rest.takeGroup(); ok && (inner.index(",") == len(inner) || queryWords[inner[0].Key] && inner[0].Key != "(") {
			c.write("+")
		}
	case ts.take("MATCH"):
		c.match(ts)
	default:
		return false
	}
	return true
}

func endsOperand(token lex.Token) bool {
	return token.Key == ")" || token.IsLiteral() || token.Kind == lex.Variable || token.IsName() && !reservedWords[token.Key]
}

// match copies "columns AGAINST (...)", where the parentheses around the columns are optional.
func (c *copier) match(ts *tokens) {
	columns, ok := ts.takeGroup()
	if !ok {
		end := ts.index("AGAINST", "(")
		columns, *ts = (*ts)[:end], (*ts)[end:]
	}
	c.expect(ts.take("AGAINST") && columns.index("MATCH") == len(columns), *ts)
	search, _ := ts.takeGroup()
	if c.searched == nil {
		c.searched = map[int]bool{}
	}
	for _, token := range columns {
		c.searched[token.Start] = true
	}
	search = search[:len(search)-len(searchMode(search))]
	// As a call it can be an operand, which the parser does not let MATCH be.
	c.writeFunction("coalesce")
	c.write("(")
	c.run(columns)
	c.write(",")
	c.run(search)
	c.close(search)
}

// searchMode returns the words that end the argument of AGAINST.
func searchMode(ts tokens) tokens {
	for i := max(len(ts)-7, 0); i < len(ts); i++ {
		rest := ts[i:]
		if !rest.take("IN", "BOOLEAN", "MODE") {
			rest.take("IN", "NATURAL", "LANGUAGE", "MODE")
			rest.take("WITH", "QUERY", "EXPANSION")
		}
		if len(rest) == 0 {
			return ts[i:]
		}
	}
	return nil
}

func (c *copier) replace(ts *tokens, by string, keys ...string) bool {
	found := ts.take(keys...)
	if found {
		c.write(by)
	}
	return found
}

// into takes INTO and its variables, which change nothing but the session. A plan must not assign them.
func (c *copier) into(ts *tokens) {
	cut := classify.Edit{Start: (*ts)[0].Start, Text: " "}
	for more := ts.take("INTO"); more; more = ts.take(",") {
		variable, ok := ts.takeIf(func(t lex.Token) bool { return t.Kind == lex.Variable })
		if !ok {
			c.fail(c.refuse(c.from, classify.RuleWrite, "SELECT INTO would write a file or table; leave out INTO to get the rows"))
			return
		}
		cut.End, c.seen.variables = variable.End, append(c.seen.variables, c.text(variable))
	}
	c.seen.unplanned.add(cut)
	c.seen.otherRows = true
}

func (c *copier) forClause(ts *tokens) bool {
	switch {
	case ts.startsWith("FOR", "UPDATE"), ts.startsWith("FOR", "SHARE"), ts.startsWith("LOCK", "IN"):
		c.fail(c.refuse(c.from, classify.RuleWrite, "a locking read would block writers; leave out FOR UPDATE, FOR SHARE or LOCK IN SHARE MODE"))
	case !ts.take("FOR", "SYSTEM_TIME"):
		return false
	case ts.take("ALL"):
	case ts.take("AS", "OF"):
		c.pointInTime(ts)
	default:
		c.expect(ts.takeAny("BETWEEN", "FROM"), *ts)
		c.pointInTime(ts)
		c.expect(ts.takeAny("AND", "TO"), *ts)
		c.pointInTime(ts)
	}
	return true
}

// pointInTime sets aside a bound of MariaDB's FOR SYSTEM_TIME: one operand, plus or minus intervals.
func (c *copier) pointInTime(ts *tokens) {
	ts.takeAny("TIMESTAMP", "TRANSACTION")
	start := *ts
	ok := takeOperand(ts)
	for ok && (ts.take("+", "INTERVAL") || ts.take("-", "INTERVAL")) {
		if ok = takeOperand(ts); ok {
			_, ok = ts.takeName()
		}
	}
	c.expect(ok, *ts)
	c.aside = append(c.aside, start[:len(start)-len(*ts)])
}

func takeOperand(ts *tokens) bool {
	if ts.at(1).Kind == lex.String {
		ts.takeAny("DATE", "TIMESTAMP")
	}
	token, ok := ts.takeIf(func(t lex.Token) bool { return t.IsLiteral() || t.IsName() || t.Kind == lex.Variable })
	if ok && !token.IsName() {
		return true
	}
	_, grouped := ts.takeGroup()
	return ok || grouped
}

// takeLimit consumes any of the servers' ways to limit rows. None of them takes an expression.
func takeLimit(ts *tokens) bool {
	rest := *ts
	if rest.take("LIMIT") {
		counted := rest.takeLiteral()
		if counted && rest.takeAny(",", "OFFSET") && !rest.takeLiteral() {
			return false
		}
		if rest.take("ROWS", "EXAMINED") {
			counted = rest.takeLiteral()
		}
		if counted {
			*ts = rest
		}
		return counted
	}
	before := len(*ts)
	if rest.take("OFFSET") && rest.takeLiteral() && rest.takeAny("ROW", "ROWS") {
		*ts = rest
	}
	if rest = *ts; rest.take("FETCH") && rest.takeAny("FIRST", "NEXT") {
		rest.takeLiteral()
		if rest.takeAny("ROW", "ROWS") && (rest.take("ONLY") || rest.take("WITH", "TIES")) {
			*ts = rest
		}
	}
	return len(*ts) < before
}

// values copies a table value constructor, which MariaDB writes without ROW.
func (c *copier) values(ts *tokens) {
	c.seen.otherRows = true
	ts.take("VALUES")
	c.write("VALUES")
	for {
		ts.take("ROW")
		row, ok := ts.takeGroup()
		c.expect(ok, *ts)
		c.write("ROW")
		c.group(row)
		if c.refusal != nil || !ts.take(",") {
			return
		}
		c.write(",")
	}
}

// with copies a WITH clause and the rest of its query, which it wraps in a SELECT of its own. The
// tree then shows exactly where the names count; left alone, the parser moves a WITH that stands
// before a parenthesis or a UNION, and can overwrite one with another.
func (c *copier) with(ts *tokens, previous lex.Token) bool {
	if previous.Kind != 0 {
		return ts.take("WITH", "ROLLUP")
	}
	ts.take("WITH")
	c.write("WITH")
	if ts.take("RECURSIVE") {
		c.seen.otherRows = true
		c.write("RECURSIVE")
	}
	for c.commonTable(ts); c.refusal == nil && ts.take(","); c.commonTable(ts) {
		c.write(",")
	}
	if body := ts.at(0); c.refusal == nil && (!queryWords[body.Key] || body.Key == "WITH") {
		c.refusal = c.refuseStatement(body)
	}
	c.write("SELECT", "EXISTS")
	c.group(*ts)
	*ts = nil
	return true
}

func (c *copier) commonTable(ts *tokens) {
	name, ok := ts.takeName()
	c.expect(ok, *ts)
	if columns, listed := ts.takeGroup(); listed {
		c.expect(columns.isList(lex.Token.IsName), columns)
	}
	c.expect(ts.take("AS"), *ts)
	body, ok := ts.takeGroup()
	c.expect(ok, *ts)
	if writeWords[body.at(0).Key] {
		c.fail(c.refuseStatement(body[0]))
	}
	c.writeName(name)
	c.write("AS")
	c.group(body)
	if ts.take("CYCLE") { // MariaDB
		end := ts.index("RESTRICT")
		c.expect(end < len(*ts) && (*ts)[:end].isList(lex.Token.IsName), *ts)
		*ts = (*ts)[min(end+1, len(*ts)):]
	}
}
