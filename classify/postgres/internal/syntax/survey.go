package syntax

import (
	"fmt"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// maxTokens bounds the parser's memory. Commas are not counted, so a list that fills 1 MiB fits.
const maxTokens = 720_000

// A survey is what one pass over the tokens learns before the parser may see the text.
type survey struct {
	tokens      int
	fingerprint fingerprint
	// edited is the copy that the parser must read in place of text, or nil if it needs none. It has
	// the same length, with no comments and with the keywords hidden that the server does not have.
	text   string
	edited []byte
	masked bool
}

func (s *survey) overwrite(start, end int, with byte) {
	if s.edited == nil {
		s.edited = []byte(s.text)
	}
	for i := start; i < end; i++ {
		s.edited[i] = with
	}
}

// blankComments removes the comments before and inside a token. Unlike the server, pg_query treats
// them as tokens: it recurses once for each, and misreads NOT /* */ IN and strings continued past one.
func (s *survey) blankComments(previous, token Token, joins [][2]int) {
	if strings.ContainsAny(s.text[previous.End():token.Start], "-/") {
		s.overwrite(previous.End(), token.Start, ' ') // with no line break, which could join two strings
	}
	for _, join := range joins {
		s.overwrite(join[0], join[1], '\n')
	}
}

// newKeywords lists the words that the grammar reads as syntax, with the first version that does.
// An older server reads them as names: json_value(...) may be a user's function, system_user a table.
var newKeywords = []struct {
	word  string
	since int
}{
	{"json_array", 16}, {"json_arrayagg", 16}, {"json_object", 16}, {"json_objectagg", 16}, {"system_user", 16},
	{"json", 17}, {"json_exists", 17}, {"json_query", 17}, {"json_scalar", 17}, {"json_serialize", 17},
	{"json_table", 17}, {"json_value", 17}, {"merge_action", 17},
}

// A keyword is hidden by putting mask in place of its first letter. That makes it a plain name of
// the same length, and one that valid UTF-8 cannot spell.
const mask = 0xff

var unmasker = strings.NewReplacer("\xffson", "json", "\xffystem", "system", "\xfferge", "merge", "\xffSON", "JSON", "\xff", "?")

func takeSurvey(text string, version int) (survey, *classify.Refusal) {
	s := survey{text: text, fingerprint: newFingerprint()}
	lexer := Lexer{text: text}
	var previous Token
	var assignment rowAssignment
	chain := 0 // operators since the last point at which a chain of them must end
	signs := 0 // minus signs that apply to the next token
	for token := lexer.Next(); ; previous, token = token, lexer.Next() {
		s.blankComments(previous, token, lexer.joins)
		// JSON is older as a plain keyword, as in IS JSON, and differs only as a call.
		if previous.Kind == Word && (token.Text == "(" || !previous.Is("json")) {
			s.hideIfNew(previous, version)
		}
		if token.Kind == End {
			break
		}
		s.fingerprint.add(token)
		if token.Text != "," {
			s.tokens++
		}
		switch {
		case token.Kind == Operator:
			chain++
		case token.Kind == Literal:
			lexer.rescans += len(token.Text) * signs // the parser copies a number to negate it
		case token.Text == "," || token.Text == ";" || token.Kind == Word && endsChain(token):
			chain = 0
		}
		if token.Text == "-" {
			signs++
		} else if token.Text != "(" {
			signs = 0
		}
		switch {
		case s.tokens > maxTokens:
			return s, classify.Refuse(classify.RuleSize, "the text has more than %d tokens; split it, or pass long lists as one array parameter", maxTokens)
		case chain > maxDepth:
			return s, tooDeep()
		case assignment.endsAt(previous, token):
			return s, classify.Refuse(classify.RuleWrite, "UPDATE would change data, and this connection is read-only; use SELECT")
		}
	}
	if lexer.exhausted() {
		return s, classify.Refuse(classify.RuleSize, "the text has very long runs of operator characters, comment marks or digits; shorten them")
	}
	return s, nil
}

func endsChain(t Token) bool { return t.Is("and") || t.Is("or") || t.Is("when") || t.Is("select") }

func (s *survey) hideIfNew(word Token, version int) {
	for _, keyword := range newKeywords {
		if version < keyword.since && word.Is(keyword.word) {
			s.overwrite(word.Start, word.Start+1, mask)
			s.masked = true
		}
	}
}

// A rowAssignment follows the tokens up to UPDATE ... SET (a, b) = value. The parser writes that
// value out once for each column, so a few hundred bytes of nested ones fill any memory.
type rowAssignment uint8

func (step *rowAssignment) endsAt(previous, token Token) bool {
	switch {
	case *step == 0 && token.Is("update"),
		*step == 1 && token.Is("set") && previous.Text != "," && previous.Text != ".",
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
