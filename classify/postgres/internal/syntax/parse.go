// Package syntax turns PostgreSQL text into a tree, through pg_query, without letting any text
// exhaust the stack, the memory or the time of the process.
//
// A pass over the tokens comes first and refuses what the C parser would choke on. The parser then
// runs on a stack that is sized for the number of tokens, since each level of a tree takes at
// least one. The tree keeps every field that the parser reports, so a walk over it misses nothing.
package syntax

import (
	"errors"
	"strings"

	"github.com/pganalyze/pg_query_go/v6/parser"

	"github.com/selectgate/selectgate/classify"
)

const (
	// maxDepth bounds the depth of a tree. A server with default settings gives up at about the same.
	maxDepth = 5000
	// stackPerToken is several times what a level takes, which is under 200 bytes even unoptimised.
	stackPerToken = 512
	// smallText is the number of tokens that fit the smallest stack that a thread can be expected to have.
	smallText = 200
	// maxMessage bounds the parser's message, which quotes a token of any length.
	maxMessage = 200
)

// Parse returns the statements of text, which must be UTF-8 without NUL, as a server of the major
// version reads them. Each has the fields stmt, stmt_location and stmt_len. The fingerprint is
// returned with a refusal too.
func Parse(text string, version int) (statements Node, fingerprint string, refusal *classify.Refusal) {
	survey, refusal := takeSurvey(text, version)
	fingerprint = survey.fingerprint.String()
	if refusal != nil {
		return nil, fingerprint, refusal
	}
	if survey.masked != nil {
		text = string(survey.masked)
	}
	var tree string
	var err error
	if survey.tokens <= smallText {
		tree, err = parser.ParseToJSON(text)
	} else if !onStack(1<<20+survey.tokens*stackPerToken, func() { tree, err = parser.ParseToJSON(text) }) {
		return nil, fingerprint, classify.Refuse(classify.RuleSize, "the gateway has no memory to parse so long a text; shorten it")
	}
	if err != nil {
		return nil, fingerprint, refusalFor(err)
	}
	if survey.masked != nil {
		tree = unmasker.Replace(tree)
	}
	root, ok := decode(tree)
	if !ok {
		return nil, fingerprint, tooDeep()
	}
	return root.Field("stmts"), fingerprint, nil
}

func refusalFor(err error) *classify.Refusal {
	message := unmasker.Replace(err.Error())
	if strings.HasPrefix(message, "memory exhausted") { // the grammar's own limit on nesting
		return tooDeep()
	}
	if len(message) > maxMessage {
		message = message[:maxMessage] + "..."
	}
	refusal := classify.Refuse(classify.RuleParse, "%s; correct the SQL, which must be in PostgreSQL's dialect", strings.ToValidUTF8(message, ""))
	if syntaxError, ok := errors.AsType[*parser.Error](err); ok {
		refusal.Position = syntaxError.Cursorpos
	}
	return refusal
}

func tooDeep() *classify.Refusal {
	return classify.Refuse(classify.RuleSize, "the statement is nested or chained too deeply; flatten it, with IN or VALUES in place of long chains")
}
