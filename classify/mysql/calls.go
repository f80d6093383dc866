package mysql

import (
	"strings"

	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

var (
	// The parser has a grammar of its own for the arguments of these.
	grammarCalls = setOf("ADDDATE DATE_ADD DATE_SUB EXTRACT GET_FORMAT MID POSITION SUBDATE SUBSTR SUBSTRING TIMESTAMPADD TIMESTAMPDIFF TRIM TRIM_ORACLE")
	// The first argument of these is a keyword.
	unitCalls  = setOf("EXTRACT GET_FORMAT TIMESTAMPADD TIMESTAMPDIFF")
	aggregates = setOf(`AVG BIT_AND BIT_OR BIT_XOR COUNT GROUP_CONCAT JSON_ARRAYAGG JSON_OBJECTAGG MAX MIN ST_COLLECT STD
		STDDEV STDDEV_POP STDDEV_SAMP SUM VAR_POP VAR_SAMP VARIANCE`)
	// An argument of these may end in AS and a type.
	typedCalls = setOf("CAST COLUMN_ADD COLUMN_CREATE COLUMN_GET WEIGHT_STRING")
	typeWords  = setOf(`ARRAY ASCII BIGINT BINARY BIT BLOB BOOL BOOLEAN BYTE CHAR CHARACTER DATE DATETIME DAY_SECOND DEC DECIMAL
		DOUBLE ENUM FIXED FLOAT GEOMCOLLECTION GEOMETRY GEOMETRYCOLLECTION INET4 INET6 INT INT4 INT8 INTEGER INTERVAL JSON
		LINESTRING LONGBLOB LONGTEXT MEDIUMBLOB MEDIUMINT MEDIUMTEXT MULTILINESTRING MULTIPOINT MULTIPOLYGON NATIONAL NCHAR
		NUMERIC NVARCHAR POINT POLYGON PRECISION REAL SIGNED SMALLINT TEXT TIME TIMESTAMP TINYBLOB TINYINT TINYTEXT UNICODE
		UNSIGNED UUID VARBINARY VARCHAR VARYING VECTOR YEAR ZEROFILL`)
)

// call copies the call of a function that has been judged; ts starts at its parenthesis.
func (c *copier) call(name lex.Token, ts *tokens) {
	arguments, _ := ts.takeGroup()
	switch key := name.Key; {
	case key == "JSON_TABLE":
		c.jsonTable(arguments)
	case takeWindowOptions(ts), aggregates[key], ts.startsWith("WITHIN", "GROUP"):
		c.aggregate(arguments, ts)
	case grammarCalls[key]:
		if key == "TRIM" && c.view != nil && arguments.index("FROM") == len(arguments) {
			arguments.takeAny("BOTH", "LEADING", "TRAILING") // MySQL prints a view without the FROM
		}
		c.write(strings.TrimSuffix(key, "_ORACLE") + "(")
		if unit := arguments.at(0).Key; unitCalls[key] && softWords[unit] {
			c.write(unit)
			arguments = arguments[1:]
		}
		c.run(arguments)
		c.close(arguments)
	case c.isNoSleep(name, arguments):
		c.write("1")
	default:
		c.writeFunction(c.value(name))
		c.write("(")
		c.arguments(key, arguments)
		c.close(arguments)
	}
}

// arguments copies the expressions among a function's arguments, and checks the clauses after them.
func (c *copier) arguments(function string, ts tokens) {
	switch {
	case function == "CONVERT" && ts.index(",") < len(ts):
		end := ts.index(",")
		c.run(ts[:end])
		rest := ts[end+1:]
		c.expect(takeType(&rest) && len(rest) == 0, rest)
	case function == "CONVERT" || function == "CHAR":
		end := ts.index("USING")
		c.run(ts[:end])
		c.expect(end == len(ts) || len(ts) == end+2 && isNameOrString(ts[end+1]), ts[end:])
	case function == "JSON_VALUE":
		c.jsonValue(ts)
	case typedCalls[function]:
		separator := []string(nil)
		for argument := range ts.split(",") {
			c.write(separator...)
			c.typed(argument)
			separator = []string{","}
		}
	default:
		c.run(ts)
	}
}

// typed copies "expression [AT TIME ZONE 'zone'] [AS type]".
func (c *copier) typed(ts tokens) {
	end := min(ts.index("AS"), ts.index("AT", "TIME", "ZONE"))
	c.run(ts[:end])
	rest := ts[end:]
	if rest.take("AT", "TIME", "ZONE") {
		rest.take("INTERVAL")
		c.expect(rest.takeLiteral(), rest)
	}
	if len(rest) > 0 {
		c.expect(rest.take("AS") && takeType(&rest) && len(rest) == 0, rest)
	}
}

// takeType consumes a data type with its length, character set and collation.
func takeType(ts *tokens) bool {
	for found := false; ; found = true {
		switch {
		case found && (ts.take("CHARACTER", "SET") || ts.take("CHAR", "SET") || ts.takeAny("CHARSET", "COLLATE")):
			if _, ok := ts.takeIf(isNameOrString); !ok {
				return false
			}
		case typeWords[ts.at(0).Key]:
			*ts = (*ts)[1:]
			if sizes, ok := ts.takeGroup(); ok && !sizes.isList(lex.Token.IsLiteral) {
				return false
			}
		default:
			return found
		}
	}
}

// takeWindowOptions consumes what may stand between a window function and OVER, if OVER follows.
func takeWindowOptions(ts *tokens) bool {
	rest := *ts
	_ = rest.take("FROM", "FIRST") || rest.take("FROM", "LAST")
	_ = rest.take("RESPECT", "NULLS") || rest.take("IGNORE", "NULLS")
	if !rest.startsWith("OVER") {
		return false
	}
	*ts = rest
	return true
}

// aggregate copies any aggregate or window function as GROUP_CONCAT, the one for which the parser
// takes DISTINCT, several arguments, ORDER BY and OVER. It is written twice, one inside the other,
// because the parser drops the ORDER BY of one that has an OVER.
func (c *copier) aggregate(arguments tokens, ts *tokens) {
	c.write("GROUP_CONCAT(", "GROUP_CONCAT(")
	end := arguments.index("LIMIT")
	if limit := arguments[end:]; len(limit) > 0 {
		c.expect(takeLimit(&limit) && len(limit) == 0, limit)
	}
	if rest := arguments; len(rest) == 0 || (rest.take("*") || rest.take("ALL", "*")) && len(rest) == 0 {
		c.write("1")
	} else {
		c.run(arguments[:end])
	}
	if ts.take("WITHIN", "GROUP") {
		order, _ := ts.takeGroup()
		c.expect(order.startsWith("ORDER", "BY"), order)
		c.run(order)
	}
	c.close(arguments)
	c.write(")")
}

// jsonValue copies "document, path [RETURNING type] [what ON EMPTY] [what ON ERROR]".
func (c *copier) jsonValue(ts tokens) {
	end := min(ts.index("RETURNING"), ts.index("NULL", "ON"), ts.index("ERROR", "ON"))
	if on := ts.index("ON"); on < end && on < len(ts) {
		end = ts.index("DEFAULT")
	}
	c.run(ts[:end])
	rest := ts[end:]
	if rest.take("RETURNING") {
		c.expect(takeType(&rest), rest)
	}
	c.expect(takeFallbacks(&rest), rest)
}

// takeFallbacks reports whether ts holds nothing but ON EMPTY and ON ERROR clauses.
func takeFallbacks(ts *tokens) bool {
	for len(*ts) > 0 {
		if ts.take("DEFAULT") {
			ts.takeAny("-", "+", "DATE", "TIME", "TIMESTAMP")
			if !takeIntroducedLiteral(ts) && !ts.takeAny("TRUE", "FALSE") {
				return false
			}
		} else if !ts.takeAny("NULL", "ERROR") {
			return false
		}
		if !ts.take("ON", "EMPTY") && !ts.take("ON", "ERROR") {
			return false
		}
	}
	return true
}

func takeIntroducedLiteral(ts *tokens) bool {
	ts.takeIf(func(t lex.Token) bool { return introducers[t.Key] })
	return ts.takeLiteral()
}

// jsonTable copies JSON_TABLE(document, path COLUMNS (...)) as the derived table (SELECT document, path).
func (c *copier) jsonTable(ts tokens) {
	c.seen.otherRows = true
	end := ts.index("COLUMNS", "(")
	c.write("(", "SELECT")
	c.writeFunction("coalesce")
	c.group(ts[:end])
	c.write(")")
	c.jsonColumns(ts[end:])
}

func (c *copier) jsonColumns(ts tokens) {
	c.expect(ts.take("COLUMNS"), ts)
	columns, ok := ts.takeGroup()
	c.expect(ok && len(ts) == 0, ts)
	for column := range columns.split(",") {
		if c.refusal != nil {
			return
		}
		if nested := column; nested.take("NESTED") {
			if nested.take("PATH"); takeIntroducedLiteral(&nested) {
				c.jsonColumns(nested)
				continue
			}
		}
		_, ok := column.takeName()
		if ok && !column.take("FOR", "ORDINALITY") {
			ok = takeType(&column) && (column.take("PATH") || column.take("EXISTS", "PATH")) && takeIntroducedLiteral(&column)
		}
		c.expect(ok && takeFallbacks(&column), column)
	}
}
