package export

import (
	_ "embed"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

var (
	// Style is the part of the stylesheet that the report and the console share.
	//
	//go:embed look.css
	Style string
	//go:embed chart.html
	chartHTML string
)

// Layout begins the template of a page. It has the functions that keep text from clients readable as what it
// is, and the template "chart", which draws a Chart.
func Layout(name string) *template.Template {
	return template.Must(template.New(name).Funcs(template.FuncMap{
		"text":    func(text string) string { return visible(text, true) },
		"short":   func(text string) string { return visible(cut(text, maxListedText), true) },
		"sql":     func(call evidence.Call) string { return visible(statement(&call, maxListedText), true) },
		"meaning": func(rule string) string { return meanings[rule] },
		"join":    func(names []string) string { return Printable(strings.Join(names, ", ")) },
		"params":  func(params []logfile.Param) string { return Printable(string(appendParams(nil, params))) },
		"count":   Thousands,
		"plural":  Plural,
		"size":    size,
		"lasted":  lasted,
		"when":    func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"percent": func(at float64) string { return fmt.Sprintf("%.2f%%", at) },
	}).Parse(chartHTML))
}

// lasted writes a duration with two or three digits.
func lasted(d time.Duration) string {
	switch ms := float64(d) / float64(time.Millisecond); {
	case ms < 1:
		return fmt.Sprintf("%.2g ms", ms)
	case ms < 10:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", ms), ".0") + " ms"
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	case d < time.Minute:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", ms/1000), ".0") + " s"
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	default:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", d.Hours()), ".0") + " h"
	}
}
