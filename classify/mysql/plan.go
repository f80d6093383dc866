package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// plan returns the text by which a query or an expression is explained. A planner evaluates some of
// what it explains, so each user variable that is assigned gives way to a stand-in: the client's own
// would be assigned twice.
func (j *judge) plan(ts tokens) string {
	standIns := map[string]string{}
	for i, token := range ts {
		if token.Key == "TABLE" || token.Key == "FROM" && ts.at(i+1).Key != "DUAL" {
			j.seen.traits.Scans = true
		}
		if token.Kind == lex.Variable && ts.at(i+1).Key == ":=" && standIns[j.variableName(token)] == "" {
			standIns[j.variableName(token)] = fmt.Sprintf("@`selectgate plan %d` ", len(standIns))
		}
	}
	if len(standIns) == 0 {
		return j.text(ts...)
	}
	var text strings.Builder
	from := ts[0].Start
	for _, token := range ts {
		if token.Kind != lex.Variable {
			continue
		}
		if standIn, assigned := standIns[j.variableName(token)]; assigned {
			text.WriteString(j.sql[from:token.Start] + standIn)
			from = token.End
		}
	}
	return text.String() + j.sql[from:ts[len(ts)-1].End]
}

// holdsQuery reports whether there is a subquery among some expressions. One that names no table can
// still be costly, as a join of derived tables is.
func holdsQuery(ts tokens) bool {
	return slices.ContainsFunc(ts, func(token lex.Token) bool { return queryWords[token.Key] && token.Key != "(" })
}

// variableName gives the usual spellings of a user variable one form.
func (j *judge) variableName(token lex.Token) string {
	return strings.ToLower(strings.Trim(j.text(token), "@'\"`"))
}
