package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// plan returns the text by which a query or an expression is explained, once it has been judged. A
// planner evaluates some of what it explains, so each user variable that is assigned gives way to a
// stand-in: the client's own would be assigned twice.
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
	changes := j.seen.edits.over(ts)
	for _, token := range ts {
		if token.Kind == lex.Variable && standIns[j.variableName(token)] != "" {
			changes.add(classify.Edit{Start: token.Start, End: token.End, Text: standIns[j.variableName(token)]})
		}
	}
	for _, edit := range j.seen.unplanned.over(ts) {
		changes.add(edit)
	}
	// A whole statement is left for CostQuery to edit, so that its verdict can serve texts with other numbers.
	if len(ts) == len(j.seen.tokens) && !j.seen.changed && len(standIns)+len(j.seen.unplanned) == 0 {
		return j.text(ts...)
	}
	return changes.apply(j.sql, ts)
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
