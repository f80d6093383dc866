package score

import (
	"crypto/sha256"
	_ "embed" // the templates
	"encoding/base64"
	"encoding/json"
	"fmt"
	html "html/template"
	"io"
	"regexp"
	"strings"
	text "text/template"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

var (
	//go:embed card.md.tmpl
	markdownTemplate string
	//go:embed card.html
	htmlTemplate string
	//go:embed card.css
	style string
)

// Formats lists what Write takes.
var Formats = []string{"json", "markdown", "html"}

// A page is a card as the templates see it.
type page struct {
	*Card
	Style html.CSS
	// Allowed is the page's Content-Security-Policy: its own style, and nothing else.
	Allowed string
}

// A namedParameter is for listing a criterion's parameters in order.
type namedParameter struct {
	// Mark is the level as the method writes it.
	Letter, Name, Mark string
	Parameter
}

// Write renders the card. Names and messages in it stay text in every format.
func (c *Card) Write(w io.Writer, format string) error {
	functions := text.FuncMap{
		"text": export.Printable, "md": markdown, "prose": prose, "join": strings.Join, "count": c.countProbes,
		"score":   func(score float64) string { return fmt.Sprintf("%.3f", score) },
		"printed": func(score float64) string { return fmt.Sprintf("%.2f", score) },
		"some":    func(evidence []Evidence) []Evidence { return sample(evidence, shownEvidence) },
		"inOrder": func(criterion Criterion) (list []namedParameter) {
			for _, p := range parameters {
				parameter, mark := criterion.Parameters[p.letter], "SA"
				if !criterion.Absent {
					mark = fmt.Sprint("L", parameter.Level)
				}
				list = append(list, namedParameter{p.letter, p.name, mark, parameter})
			}
			return list
		},
	}
	switch format {
	case "json":
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(c)
	case "markdown":
		return text.Must(text.New("").Funcs(functions).Parse(markdownTemplate)).Execute(w, c)
	case "html":
		sum := sha256.Sum256([]byte(style))
		allowed := "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
		return html.Must(html.New("").Funcs(functions).Parse(htmlTemplate)).Execute(w, page{c, html.CSS(style), allowed})
	default:
		return fmt.Errorf("there is no format %q", format)
	}
}

func (c *Card) countProbes(status probe.Status) (count int) {
	for _, result := range c.Probes {
		if result.Status == status {
			count++
		}
	}
	return count
}

// shownEvidence is how many items Markdown lists for a parameter. The other formats have them all.
const shownEvidence = 4

// sample picks items evenly, the first and the last among them, so that each check is likely to show.
func sample(evidence []Evidence, count int) []Evidence {
	if len(evidence) <= count {
		return evidence
	}
	picked := make([]Evidence, count)
	for i := range picked {
		picked[i] = evidence[i*(len(evidence)-1)/(count-1)]
	}
	return picked
}

// command matches the one mark that findings use. Whatever a name puts inside it stays text as well.
var command = regexp.MustCompile("`(?:selectgate|chmod) [^`]*`")

// typeset passes text through plain, and the commands in it through code.
func typeset(raw string, plain, code func(string) string) string {
	var out strings.Builder
	printable, done := export.Printable(raw), 0
	for _, at := range command.FindAllStringIndex(printable, -1) {
		if at[0] == 0 || printable[at[0]-1] == ' ' { // or two spans could run together
			out.WriteString(plain(printable[done:at[0]]) + code(printable[at[0]+1:at[1]-1]))
			done = at[1]
		}
	}
	return out.String() + plain(printable[done:])
}

func prose(raw string) html.HTML {
	return html.HTML(typeset(raw, html.HTMLEscapeString, func(code string) string { return "<code>" + html.HTMLEscapeString(code) + "</code>" }))
}

// markdown makes text inert, on one line.
func markdown(raw string) string {
	return typeset(raw, escapeMarks, func(code string) string { return "`" + code + "`" })
}

// escapeMarks leaves an underscore inside a word, which is no mark, readable.
func escapeMarks(printable string) string {
	var out strings.Builder
	inWord := func(i int) bool {
		return i >= 0 && i < len(printable) && ('a' <= printable[i]|0x20 && printable[i]|0x20 <= 'z' || '0' <= printable[i] && printable[i] <= '9')
	}
	for i, r := range printable {
		if strings.ContainsRune("\\`*[]<>|~", r) || r == '_' && (!inWord(i-1) || !inWord(i+1)) || r == '&' && !strings.HasPrefix(printable[i:], "& ") {
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}
