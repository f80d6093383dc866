package link

import (
	"strings"

	"github.com/selectgate/selectgate/classify"
)

var errCommits = classify.Refuse(classify.RuleWrite, "a statement that commits is never sent to the database")

// commits reports whether the server would take a statement for one that makes its transaction last.
// The classifier never lets one come this far. This is a second opinion, so that "never committed"
// does not rest on the classifier: before version 16 a function can lift read-only, and then the
// rollback is all that undoes its writes.
func commits(sql string) bool {
	first, rest := nextWord(sql)
	second, _ := nextWord(rest)
	return strings.EqualFold(first, "commit") || strings.EqualFold(first, "end") ||
		strings.EqualFold(first, "prepare") && strings.EqualFold(second, "transaction")
}

// nextWord skips space, semicolons and comments, and returns the word that follows.
func nextWord(sql string) (word, rest string) {
	for depth := 0; sql != ""; {
		switch {
		case strings.HasPrefix(sql, "/*"):
			depth, sql = depth+1, sql[2:]
		case depth > 0 && strings.HasPrefix(sql, "*/"):
			depth, sql = depth-1, sql[2:]
		case depth > 0, sql[0] <= ' ', sql[0] == ';':
			sql = sql[1:]
		case strings.HasPrefix(sql, "--"):
			sql = strings.TrimLeftFunc(sql, func(r rune) bool { return r != '\n' && r != '\r' })
		default:
			rest = strings.TrimLeftFunc(sql, inWord)
			return sql[:len(sql)-len(rest)], rest
		}
	}
	return "", ""
}

func inWord(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '$'
}
