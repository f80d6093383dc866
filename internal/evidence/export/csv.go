package export

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// Without the byte-order mark, Excel reads the file in the machine's own code page.
const (
	csvCallHeader = "\ufefftime,call,session,agent,principal,client,application,database,dialect,sql,params,fingerprint," +
		"tables,policy,verdict,rule,outcome,error,rows,bytes,duration_ms,kind,redacted,omitted,record,columns,masked,filtered,behind,query,probe\r\n"
	csvEventHeader = "\ufefftime,type,session,agent,principal,client,application,database,dialect,operator,policy,error,details,record,probe\r\n"
)

// maxCell stays under the 32,767 characters past which Excel spills a cell into further rows.
const maxCell = 32000

func appendCSVCall(dst []byte, call *evidence.Call) []byte {
	var scratch [256]byte
	dst = appendCells(logfile.AppendTime(dst, call.Time), call.Call)
	dst = appendCSVActor(dst, &call.Actor)
	dst = appendCells(dst, call.SQL, string(appendParams(scratch[:0], call.Params)), call.Fingerprint)
	dst = appendCells(dst, string(logfile.AppendStrings(scratch[:0], call.Tables)), call.Policy, call.Verdict, call.Rule, call.Outcome, call.Error)
	dst = appendNumbers(dst, call.Rows, call.Bytes)
	dst = appendMillis(append(dst, ','), call.Duration)
	dst = appendCells(dst, kindOf(call), call.Redacted)
	dst = appendNumbers(dst, call.Omitted, call.Seq)
	for _, names := range [...][]string{call.Columns, call.Masked, call.Filtered, call.Behind} {
		if len(names) == 0 { // as most are
			dst = append(dst, `,"[]"`...)
		} else {
			dst = appendCells(dst, string(logfile.AppendStrings(scratch[:0], names)))
		}
	}
	return append(appendCells(dst, call.Query, strconv.FormatBool(call.Probe)), '\r', '\n')
}

func appendCSVEvent(dst []byte, event *evidence.Event) []byte {
	dst = appendCells(logfile.AppendTime(dst, event.Time), event.Type)
	dst = appendCSVActor(dst, &event.Actor)
	dst = appendCells(dst, event.Operator, event.Policy, event.Error, string(logfile.AppendObject(nil, event.Details)))
	return append(appendCells(appendNumbers(dst, event.Seq), strconv.FormatBool(event.Probe)), '\r', '\n')
}

func appendCSVActor(dst []byte, a *logfile.Actor) []byte {
	return appendCells(dst, a.Session, a.Agent, a.Principal, a.Client, a.Application, a.Database, a.Dialect)
}

func appendNumbers(dst []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		dst = strconv.AppendInt(append(dst, ','), n, 10)
	}
	return dst
}

func appendCells(dst []byte, cells ...string) []byte {
	for _, text := range cells {
		if dst = append(dst, ','); text == "" {
			continue
		}
		text = cut(spaceFormulas(visible(cut(text, maxCell), true)), maxCell+100)
		if dst = append(dst, '"'); startsFormula(text) {
			dst = append(dst, '\'')
		}
		for more := true; more; {
			var part string
			part, text, more = strings.Cut(text, `"`)
			if dst = append(append(dst, part...), '"'); more {
				dst = append(dst, '"')
			}
		}
	}
	return dst
}

// formulaSigns includes the full-width ones, which East Asian editions of Excel accept.
const formulaSigns = "=+-@＝＋－＠"

// startsFormula looks past white space, which some spreadsheets trim.
func startsFormula(text string) bool {
	first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(text, unicode.IsSpace))
	return text[0] == '\t' || text[0] == '\r' || strings.ContainsRune(formulaSigns, first)
}

// spaceFormulas puts a space before what would begin a formula if the cell were split. Where the list
// separator is a semicolon, as in much of Europe, Excel does not see these quotes as a cell's, and
// begins a new cell at each semicolon and line break inside them.
func spaceFormulas(text string) string {
	var out []byte
	start := 0
	for i := range len(text) {
		if c := text[i]; c != ';' && c != '\n' && c != '\r' {
			continue
		}
		if next, _ := utf8.DecodeRuneInString(strings.TrimLeft(text[i+1:], `"`)); strings.ContainsRune(formulaSigns, next) {
			out, start = append(append(out, text[start:i+1]...), ' '), i+1
		}
	}
	if out == nil {
		return text
	}
	return string(out) + text[start:]
}
