package mysql

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// The parser takes about 350 bytes for each token, and time that grows with the square of the joins.
const (
	maxCopied = 250_000
	maxJoins  = 4000
)

// A copier writes the copy of a query that TiDB's parser gets, and judges each function, variable
// and hint on the way.
//
// The copy leaves the parser's own lexer nothing to decide: it has no comments, every literal is 1
// or 'x', every name is a number in backquotes, and a space follows each token. Syntax that the parser lacks
// is replaced by syntax that it has. A replacement drops only tokens that it has matched as
// keywords, literals or declared names; every expression is copied.
type copier struct {
	*judge
	all     tokens
	out     []byte
	origins []origin
	names   []lex.Token // by their numbers in the copy
	from    lex.Token   // the client's token that is being copied
	selects int         // query blocks written, all of which the tree must still hold
	joins   int
	// crowded is set if a WITH stands in parentheses as an operand of a query. MySQL then keeps only
	// one of that query's WITH clauses, and takes the names of the others for tables.
	crowded  bool
	aside    []tokens     // expressions that have no place in the copy, to be judged by themselves
	searched map[int]bool // the offsets of the columns of MATCH
	refusal  *classify.Refusal
}

// A place is what has been copied of the run in hand.
type place struct {
	previous  lex.Token
	needsFrom bool // in a SELECT that has had no FROM
	inLike    bool // after a LIKE that has had no ESCAPE
}

// An origin ties an offset in the copy to one in the client's text.
type origin struct{ copy, text int }

// reservedWords can never be a name or a stored function on any of the servers.
var reservedWords = setOf(`ALL AND AS ASC BETWEEN BINARY BOTH BY CASE CROSS DEFAULT DESC DISTINCT DISTINCTROW DIV DUAL
	ELSE EXCEPT EXISTS FALSE FOR FORCE FROM GROUP HAVING HIGH_PRIORITY IGNORE IN INDEX INNER INTERSECT INTERVAL IS JOIN
	KEY LEADING LIKE MATCH MOD NATURAL NOT NULL ON OR ORDER OUTER OVER PARTITION RANGE REGEXP RLIKE ROWS SELECT SEPARATOR
	SQL_BIG_RESULT SQL_CALC_FOUND_ROWS SQL_SMALL_RESULT STRAIGHT_JOIN TABLE THEN TRAILING TRUE UNION USE USING VALUES
	WHEN WHERE WITH XOR`)

// softWords are syntax in some places, and a name or a function in others.
var softWords = setOf(`CURRENT DATE DATETIME END FOLLOWING LEFT MEMBER PRECEDING
	RIGHT SQL_BUFFER_RESULT SQL_CACHE SQL_NO_CACHE TIME TIMESTAMP UNBOUNDED ` + timeUnits)

const timeUnits = `MICROSECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR SECOND_MICROSECOND MINUTE_MICROSECOND
	MINUTE_SECOND HOUR_MICROSECOND HOUR_SECOND HOUR_MINUTE DAY_MICROSECOND DAY_SECOND DAY_MINUTE DAY_HOUR YEAR_MONTH
	SQL_TSI_SECOND SQL_TSI_MINUTE SQL_TSI_HOUR SQL_TSI_DAY SQL_TSI_WEEK SQL_TSI_MONTH SQL_TSI_QUARTER SQL_TSI_YEAR`

var (
	comparisons  = setOf("= <> != < <= > >= <=>")
	setOperators = setOf("UNION EXCEPT INTERSECT ALL DISTINCT")
)

// odbcEscapes open ODBC's {fn expression}, {d 'date'} and {oj join}. The servers skip any other name
// in that place, so that {f(1)} would read as a call to a person and not be one.
var odbcEscapes = setOf("FN D T TS OJ")

// introducers name the character set of the literal that follows. They do not change how it is lexed.
var introducers = setOf(`_ARMSCII8 _ASCII _BIG5 _BINARY _CP1250 _CP1251 _CP1256 _CP1257 _CP850 _CP852 _CP866 _CP932 _DEC8
	_EUCJPMS _EUCKR _GB18030 _GB2312 _GBK _GEOSTD8 _GREEK _HEBREW _HP8 _KEYBCS2 _KOI8R _KOI8U _LATIN1 _LATIN2 _LATIN5
	_LATIN7 _MACCE _MACROMAN _SJIS _SWE7 _TIS620 _UCS2 _UJIS _UTF16 _UTF16LE _UTF32 _UTF8 _UTF8MB3 _UTF8MB4`)

// fail keeps the first refusal, which ends the copying.
func (c *copier) fail(refusal *classify.Refusal) {
	if c.refusal == nil {
		c.refusal = refusal
	}
}

// expect fails with a syntax error at the start of ts unless ok.
func (c *copier) expect(ok bool, ts tokens) {
	if !ok && c.refusal == nil {
		if len(ts) == 0 {
			ts = tokens{c.from}
		}
		c.refusal = c.syntaxError(ts[0])
	}
}

func (c *copier) write(pieces ...string) {
	for _, piece := range pieces {
		switch piece {
		case "SELECT", "TABLE", "VALUES":
			c.selects++
		case "JOIN", "STRAIGHT_JOIN":
			c.joins++
		}
		c.origins = append(c.origins, origin{len(c.out), c.from.Start})
		c.out = append(append(c.out, piece...), ' ')
		c.copied++
	}
	if (c.copied > maxCopied || c.joins > maxJoins) && c.refusal == nil {
		c.refusal = c.refuse(c.from, classify.RuleSize, "the text is too complex to check; split it into smaller statements, or use IN lists")
	}
}

// writeName writes a name as its number, which leads from the tree back to its place in the text.
func (c *copier) writeName(name lex.Token) {
	c.write("`" + strconv.Itoa(len(c.names)) + "`")
	c.names = append(c.names, name)
}

// writeFunction writes the name of a function that has no database before it.
func (c *copier) writeFunction(name string) { c.write("`" + strings.ReplaceAll(name, "`", "``") + "`") }

// run copies a run of tokens.
func (c *copier) run(ts tokens) {
	var at place
	for len(ts) > 0 && c.refusal == nil {
		before := ts
		c.from = ts[0]
		c.step(&ts, &at)
		at.previous = before.at(len(before) - len(ts) - 1)
	}
}

func (c *copier) group(inner tokens) {
	c.write("(")
	c.run(inner)
	c.close(inner)
}

// close writes the parenthesis that follows inner, so that an error there points near it.
func (c *copier) close(inner tokens) {
	if len(inner) > 0 {
		c.from.Start = inner[len(inner)-1].End
	}
	c.write(")")
}

// step copies at least one token, or fails.
func (c *copier) step(ts *tokens, at *place) {
	token, previous := (*ts)[0], at.previous
	switch {
	case token.Kind == lex.Word && (c.clause(ts, at) || c.operator(ts, at)):
	case token.IsName():
		c.name(ts, previous)
	case token.Kind == lex.Symbol:
		c.symbol(ts, previous)
	default:
		*ts = (*ts)[1:]
		c.atom(token, previous)
	}
}

func (c *copier) atom(token, previous lex.Token) {
	switch {
	case token.Kind == lex.Hint:
		c.fail(c.hints(token))
	case token.Kind == lex.Variable:
		c.seen.otherRows = true
		c.write("@v")
	case token.Kind == lex.String && bytes.HasSuffix(c.out, []byte("'x' 'x' ")):
		// Strings in a row are one string, which the parser would copy anew for each part.
	case token.Kind == lex.String, previous.Key == "SEPARATOR":
		c.write("'x'")
	default:
		c.write("1")
	}
}

func (c *copier) symbol(ts *tokens, previous lex.Token) {
	if inner, ok := ts.takeGroup(); ok {
		for previous.Kind == 0 && inner.startsWith("(") && inner.after(0) == len(inner) {
			inner, _ = inner.takeGroup() // the parser cannot always follow ((query)) with a LIMIT
		}
		c.crowded = c.crowded || inner.startsWith("WITH") && (previous.Kind == 0 || setOperators[previous.Key])
		if previous.Key == "IN" && isConstantList(inner) {
			c.write("(", "1", ")")
		} else {
			c.group(inner)
		}
		return
	}
	whole := (*ts)[:ts.after(0)]
	*ts = (*ts)[len(whole):]
	switch key := whole[0].Key; {
	case key == "{":
		c.expect(odbcEscapes[whole[1].Key], whole[1:])
		if c.refusal == nil {
			c.group(whole[2 : len(whole)-1])
		}
	case key == "@@":
		c.fail(c.systemVariable(ts))
		c.write("@@v")
	case key == ":=": // the parser does not let an assignment be an operand
		c.seen.variables = append(c.seen.variables, c.text(previous))
		c.expect(previous.Kind == lex.Variable, whole)
		for ts.take("NOT") {
		}
		c.write("+")
	case key == "||" && c.pipesConcat:
		c.write("|")
	default:
		c.expect(key != ".", whole)
		c.write(key)
	}
}

// isConstantList reports whether ts is a list of literals or of rows of them. Long IN lists are
// common, and would be most of the parser's work.
func isConstantList(ts tokens) bool {
	for item := range ts.split(",") {
		item.take("-")
		if row, ok := item.takeGroup(); ok && !row.isList(lex.Token.IsLiteral) || !ok && !item.takeLiteral() || len(item) > 0 {
			return false
		}
	}
	return true
}

// name copies what starts with a word or a name: a keyword, a call, or a possibly qualified name.
func (c *copier) name(ts *tokens, previous lex.Token) {
	token, _ := ts.takeName()
	called := ts.startsWith("(")
	switch {
	case reservedWords[token.Key]:
		c.write(token.Key)
	case isKeywordHere(token, previous, *ts):
		if called {
			c.fail(c.checkNotStored(token))
		}
		c.write(token.Key)
	case ts.startsWith("."):
		c.qualified(token, ts)
	case called && (previous.Key == ")" || previous.Key == "AS"):
		// No call can stand here: this is a derived table's alias and columns.
		columns, _ := ts.takeGroup()
		c.expect(columns.isList(lex.Token.IsName), columns)
		c.writeName(token)
	case called:
		c.fail(c.checkFunction(token, *ts))
		c.call(token, ts)
	case softWords[token.Key] && !c.isNameHere(previous, *ts):
		c.write(token.Key)
	case introducers[token.Key] && ts.at(0).IsLiteral():
	default:
		c.writeName(token)
	}
}

// isKeywordHere tells the words that some server lets stand as names from the same words as syntax.
func isKeywordHere(token, previous lex.Token, rest tokens) bool {
	switch token.Key {
	case "ANY", "SOME":
		return comparisons[previous.Key] && rest.startsWith("(")
	case "LATERAL":
		return rest.startsWith("(")
	case "OF":
		return previous.Key == "MEMBER"
	case "ROW":
		return previous.Key == "CURRENT" || rest.startsWith("(")
	case "SQL_NO_CACHE", "SQL_BUFFER_RESULT":
		return previous.Key == "SELECT"
	case "WINDOW":
		return definesWindow(rest)
	default:
		return false
	}
}

// isNameHere reports whether a soft word stands where a table could, and so is no keyword.
func (c *copier) isNameHere(previous lex.Token, rest tokens) bool {
	if rest.at(0).Kind == lex.String || strings.HasPrefix(c.from.Key, "SQL_") && previous.Key == "STRAIGHT_JOIN" {
		return false
	}
	return beforeTables[previous.Key] || previous.Kind == 0
}

var beforeTables = setOf("FROM JOIN STRAIGHT_JOIN TABLE ,")

func definesWindow(ts tokens) bool { return ts.at(0).IsName() && ts[1:].startsWith("AS", "(") }

// qualified copies a name with dots, of which first has been consumed.
func (c *copier) qualified(first lex.Token, ts *tokens) {
	c.writeName(first)
	for parts := 2; c.refusal == nil && ts.take("."); parts++ {
		c.write(".")
		if ts.take("*") {
			c.write("*")
			return
		}
		part, ok := ts.takeName()
		c.expect(ok && (parts == 2 || !ts.startsWith("(")), *ts)
		c.writeName(part)
		if arguments, called := ts.takeGroup(); called && c.refusal == nil {
			c.fail(c.checkStored(first, c.value(first), c.value(part)))
			c.group(arguments)
			return
		}
	}
}
