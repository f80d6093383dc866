package mysql

import (
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/named"
)

// A login without free SQL may still send what drivers need in order to connect. These lists narrow
// what the other rules allow, and add nothing to it.
var (
	startupFunctions = setOf(`VERSION DATABASE SCHEMA USER CURRENT_USER SESSION_USER CONNECTION_ID
		NOW UTC_TIMESTAMP TIMEDIFF IF CONCAT REPLACE`)
	startupListings = setOf("VARIABLES WARNINGS ERRORS COUNT COLLATION CHARACTER CHARSET")
	// listingWords are all that the condition of such a listing needs, besides strings and the names of its columns.
	listingWords = setOf("LIKE WHERE IN OR AND = , ( ) * LIMIT")
)

// checkFreeSQL refuses a statement that is the client's own query, if the policy allows none. earned is
// the refusal that the other rules have given it, or nil.
func (j *judge) checkFreeSQL(ts tokens, earned *classify.Refusal) *classify.Refusal {
	if j.policy.NoFreeSQL && !j.isStartup(ts) {
		return named.RefuseFreeSQL(j.policy, earned)
	}
	return earned
}

func (j *judge) isStartup(ts tokens) bool {
	switch {
	case ts.take("SET", "STATEMENT"):
		end := ts.index("FOR")
		return end < len(ts) && assignsPlainly(ts[:end]) && j.isStartup(ts[end+1:])
	case ts.take("SET"):
		return assignsPlainly(ts)
	case len(ts) == 2 && ts.startsWith("SELECT", "$$"): // by its error, MySQL's own client learns whether the server has dollar quotes
		return true
	case ts.takeAny("SELECT", "DO"):
		return isPlainList(ts)
	case ts.take("SHOW"):
		ts.takeAny("GLOBAL", "SESSION", "LOCAL")
		return startupListings[ts.at(0).Key] && isPlainCondition(ts[1:])
	default:
		return j.callsQuery(ts) || ts.takeAny("BEGIN", "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "USE", "UNLOCK", "KILL")
	}
}

// assignsPlainly reports whether each value of a SET is plain. An item with no = has no expression, as in NAMES utf8mb4.
func assignsPlainly(ts tokens) bool {
	for item := range ts.split(",") {
		if at := min(item.index("="), item.index(":=")); at < len(item) {
			if value := item[at+1:]; (len(value) != 1 || value[0].Kind == lex.Symbol) && (!value.takePlain() || len(value) > 0) {
				return false
			}
		}
	}
	return true
}

// isPlainList reports whether a select list has only plain values, and is followed by no table.
func isPlainList(ts tokens) bool {
	for more := true; more; more = ts.take(",") {
		if !ts.takePlain() {
			return false
		}
		if ts.take("AS") || !reservedWords[ts.at(0).Key] && !ts.startsWith("LIMIT") && !ts.startsWith("FROM") {
			ts.takeIf(isNameOrString)
		}
	}
	ts.take("FROM", "DUAL")
	if ts.take("LIMIT") {
		ts.takeLiteral()
	}
	return len(ts) == 0
}

// takePlain consumes a constant, a system variable, or a call of one of startupFunctions on such values.
func (ts *tokens) takePlain() bool {
	switch name := ts.at(0); {
	case ts.take("@@"):
		_, ok := ts.takeName()
		if ts.take(".") {
			_, ok = ts.takeName()
		}
		return ok
	case startupFunctions[name.Key] && ts.at(1).Key == "(" && ts.at(1).Start == name.End: // with a space it could be a stored function
		*ts = (*ts)[1:]
		arguments, _ := ts.takeGroup()
		// On a constant, or inside another, REPLACE could build a value of any size.
		if name.Key == "REPLACE" && (!arguments.startsWith("@@") || arguments.index("(") < len(arguments)) {
			return false
		}
		for more := len(arguments) > 0; more; more = arguments.take(",") {
			if !arguments.takePlain() {
				return false
			}
		}
		return len(arguments) == 0
	case ts.take("-"):
		return ts.takeLiteral()
	default:
		return ts.takeLiteral() || ts.takeAny("NULL", "TRUE", "FALSE", "CURRENT_USER", "CURRENT_TIMESTAMP")
	}
}

func isPlainCondition(ts tokens) bool {
	for i, token := range ts {
		isColumn := token.IsName() && ts.at(i+1).Key != "(" && (!reservedWords[token.Key] || token.Key == "SET")
		if !token.IsLiteral() && !listingWords[token.Key] && !isColumn {
			return false
		}
	}
	return !slices.ContainsFunc(ts, func(token lex.Token) bool { return token.Key != "(" && queryWords[token.Key] })
}
