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
	"unicode/utf8"

	"github.com/pganalyze/pg_query_go/v6/parser"

	"github.com/selectgate/selectgate/classify"
)

const (
	// maxDepth bounds the depth of a tree. A server with default settings gives up at about the same.
	maxDepth = 5000
	// stackPerToken is four times what a level takes on amd64.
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
	if survey.edited != nil {
		text = string(survey.edited)
	}
	var tree string
	var err error
	if survey.tokens <= smallText {
		tree, err = parser.ParseToJSON(text)
	} else if !onStack(1<<20+survey.tokens*stackPerToken, func() { tree, err = parser.ParseToJSON(text) }) {
		return nil, fingerprint, classify.Refuse(classify.RuleSize, "the gateway has no memory to parse so long a text; shorten it")
	}
	if err != nil {
		return nil, fingerprint, refusalFor(err, survey.text, text)
	}
	if survey.masked {
		tree = unmasker.Replace(tree)
	}
	root, ok := decode(tree, survey.tokens)
	if !ok {
		return nil, fingerprint, tooDeep()
	}
	return root.Field("stmts"), fingerprint, nil
}

func refusalFor(err error, text, edited string) *classify.Refusal {
	message := unmasker.Replace(err.Error())
	if strings.HasPrefix(message, "memory exhausted") { // the grammar's own limit on nesting
		return tooDeep()
	}
	if len(message) > maxMessage {
		message = message[:maxMessage] + "..."
	}
	refusal := classify.Refuse(classify.RuleParse, "%s; correct the SQL, which must be in PostgreSQL's dialect", strings.ToValidUTF8(message, ""))
	if syntaxError, ok := errors.AsType[*parser.Error](err); ok {
		refusal.Position = position(syntaxError.Cursorpos, text, edited)
	}
	return refusal
}

// position translates a count of characters in the edited copy, where a comment has one for each byte.
func position(counted int, text, edited string) int {
	if counted <= 0 {
		return 0
	}
	for offset := range edited {
		if counted--; counted == 0 {
			return utf8.RuneCountInString(text[:offset]) + 1
		}
	}
	return utf8.RuneCountInString(text) + 1
}

func tooDeep() *classify.Refusal {
	return classify.Refuse(classify.RuleSize, "the statement is nested or chained too deeply; flatten it, with IN or VALUES in place of long chains")
}
