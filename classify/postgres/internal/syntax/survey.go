package syntax

import (
	"fmt"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

const (
	// maxTokens bounds the parser's memory. Commas are not counted, so a list that fills 1 MiB fits.
	maxTokens = 600_000
	// longNumber is the length from which a number is costly to negate: the parser copies it each time.
	longNumber = 64
)

// A survey is what one pass over the tokens learns before the parser may see the text.
type survey struct {
	tokens      int
	fingerprint fingerprint
	// masked is the text with the keywords hidden that the server does not have, or nil if none.
	masked []byte
}

// newKeywords maps the words that the grammar reads as syntax to the first version that does. An
// older server reads them as names: json_value(...) may be a user's function, system_user a table.
var newKeywords = map[string]int{
	"json_array": 16, "json_arrayagg": 16, "json_object": 16, "json_objectagg": 16, "system_user": 16,
	"json": 17, "json_exists": 17, "json_query": 17, "json_scalar": 17, "json_serialize": 17,
	"json_table": 17, "json_value": 17, "merge_action": 17,
}

// A keyword is hidden by putting mask in place of its first letter. That makes it a plain name of
// the same length, and one that valid UTF-8 cannot spell.
const mask = 0xff

var unmasker = strings.NewReplacer("\xffson", "json", "\xffystem", "system", "\xfferge", "merge", "\xffSON", "JSON", "\xff", "?")

func takeSurvey(text string, version int) (survey, *classify.Refusal) {
	s := survey{fingerprint: newFingerprint()}
	lexer := Lexer{text: text}
	var previous Token
	var assignment rowAssignment
	chain := 0 // operators since the last point at which a chain of them must end
	for token := lexer.Next(); token.Kind != End; previous, token = token, lexer.Next() {
		s.fingerprint.add(token)
		if token.Text != "," {
			s.tokens++
		}
		switch {
		case token.Kind == Operator:
			chain++
		case token.Kind == Literal && len(token.Text) > longNumber && (isDigit(token.Text[0]) || token.Text[0] == '.'):
			lexer.rescans += len(token.Text) * min(s.tokens, maxDepth)
		case token.Text == "," || token.Text == ";" || token.Kind == Word && endsChain(token):
			chain = 0
		}
		switch {
		case s.tokens > maxTokens:
			return s, classify.Refuse(classify.RuleSize, "the text has more than %d tokens; split it, or pass long lists as one array parameter", maxTokens)
		case chain > maxDepth:
			return s, tooDeep()
		case assignment.endsAt(previous, token):
			return s, classify.Refuse(classify.RuleWrite, "UPDATE would change data, and this connection is read-only; use SELECT")
		}
		// JSON is older as a plain keyword, as in IS JSON, and differs only as a call.
		if previous.Kind == Word && (token.Text == "(" || !previous.Is("json")) {
			s.hideIfNew(text, previous, version)
		}
	}
	if previous.Kind == Word && !previous.Is("json") {
		s.hideIfNew(text, previous, version)
	}
	if lexer.rescans > maxRescans {
		return s, classify.Refuse(classify.RuleSize, "the text has very long runs of operator characters, comment marks or digits; shorten them")
	}
	return s, nil
}

func endsChain(t Token) bool { return t.Is("and") || t.Is("or") || t.Is("when") || t.Is("select") }

func (s *survey) hideIfNew(text string, word Token, version int) {
	if first := word.Text[0] | 0x20; first != 'j' && first != 's' && first != 'm' {
		return
	}
	for keyword, since := range newKeywords {
		if version < since && word.Is(keyword) {
			if s.masked == nil {
				s.masked = []byte(text)
			}
			s.masked[word.Start] = mask
		}
	}
}

// A rowAssignment follows the tokens up to UPDATE ... SET (a, b) = value. The parser writes that
// value out once for each column, so a few hundred bytes of nested ones fill any memory.
type rowAssignment uint8

func (step *rowAssignment) endsAt(previous, token Token) bool {
	switch {
	case *step == 0 && token.Is("update"),
		*step == 1 && token.Is("set"),
		*step == 2 && token.Text == "(" && (previous.Text == "," || previous.Is("set")):
		*step++
	case *step == 3:
		return previous.Text == ")" && token.Text == "="
	}
	return false
}

// A fingerprint is an FNV-1a hash of the tokens in lower case, in which every literal, and every
// list of literals, looks the same.
type fingerprint struct {
	sum uint64
	// Signs and commas are held back until it is known that no literal follows.
	held         byte
	afterLiteral bool
}

func newFingerprint() fingerprint { return fingerprint{sum: 14695981039346656037} }

func (f *fingerprint) add(token Token) {
	switch {
	case token.Text == ";":
		f.afterLiteral = false
	case token.Text == "-" || token.Text == "," && f.afterLiteral && f.held == 0:
		f.held |= token.Text[0]
	case token.Kind == Literal || token.Is("true") || token.Is("false"):
		if !f.afterLiteral {
			f.mix('?')
		}
		f.held, f.afterLiteral = 0, true
	default:
		f.mix(f.held)
		for i := range len(token.Text) {
			if c := token.Text[i]; token.Kind == Word && 'A' <= c && c <= 'Z' {
				f.mix(c | 0x20)
			} else {
				f.mix(c)
			}
		}
		f.held, f.afterLiteral = 0, false
	}
}

func (f *fingerprint) mix(c byte) { f.sum = (f.sum ^ uint64(c)) * 1099511628211 }

func (f *fingerprint) String() string { return fmt.Sprintf("%016x", f.sum) }
