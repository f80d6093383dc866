package logfile

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"
)

// ErrMalformed is the error for a line that is not a record.
var ErrMalformed = errors.New("not a record of the audit log")

// An Actor says who made a call or a login.
type Actor struct {
	Session, Agent, Principal, Client, Application, Database, Dialect string
	// Probe is set for a login that conform made.
	Probe bool
}

// A Param is one parameter's value, which need not be UTF-8.
type Param struct {
	Text string
	Null bool
}

// A Record is a decoded line of any kind. Its strings share one copy of the line, so clone one that
// is to be kept for long.
type Record struct {
	Seq  int64
	Time time.Time
	Kind string

	Actor
	Call, Policy, Rule, Error string

	// Of an intent or a prepare.
	SQL, Fingerprint, Redacted string
	Params                     []Param
	Tables, Columns, Masked    []string
	Filtered, Behind           []string
	Query                      string
	Omitted                    int64

	// Of an outcome.
	Outcome                     string
	Intent, Rows, Bytes, Micros int64

	// Of an event.
	Type, Operator string
	Details        map[string]string

	// Of a file's first record.
	Reason, Latest string
	Peaks, Keys    []string

	// Of a part of a policy.
	Text string

	// Of a checkpoint.
	Note string
}

// Decode replaces r by the record in a line. It is written by hand because encoding/json would take
// most of an export's time; a fuzz test holds the two to the same answers.
func (r *Record) Decode(line []byte) error {
	*r = Record{}
	head, ok := ParseHead(line)
	if !ok {
		return ErrMalformed
	}
	d := decoder{rest: string(line[len(line)-trailerLen-len(head.Body)-len(TimeLayout)-1 : len(line)-trailerLen])}
	when, err := time.Parse(time.RFC3339, d.rest[:len(TimeLayout)])
	if err != nil {
		return ErrMalformed
	}
	r.Seq, r.Time = head.Seq, when
	d.rest = d.rest[len(TimeLayout)+len(kindKey):]
	r.Kind = d.text()
	for d.take(",") {
		key := d.text()
		d.expect(":")
		r.member(&d, key)
	}
	if d.failed || d.rest != "" {
		return ErrMalformed
	}
	return nil
}

func (r *Record) member(d *decoder, key string) {
	if field := r.textField(key); field != nil {
		*field = d.text()
		return
	}
	switch key {
	case "sql_base64": // follows "sql", and is exact where that is not
		r.SQL = d.base64()
	case "params":
		d.array(func() { r.Params = append(r.Params, d.param()) })
	case "tables":
		r.Tables = d.texts()
	case "columns":
		r.Columns = d.texts()
	case "masked":
		r.Masked = d.texts()
	case "filtered":
		r.Filtered = d.texts()
	case "behind":
		r.Behind = d.texts()
	case "keys":
		r.Keys = d.texts()
	case "peaks":
		r.Peaks = d.texts()
	case "verdict": // there for jq and grep; the rule says the same
		d.text()
	case "probe":
		d.value(&r.Probe)
	case "omitted":
		r.Omitted = d.number()
	case "intent":
		r.Intent = d.number()
	case "rows":
		r.Rows = d.number()
	case "bytes":
		r.Bytes = d.number()
	case "duration_us":
		r.Micros = d.number()
	case "details":
		d.value(&r.Details)
	default: // a later release may add members
		d.value(new(json.RawMessage))
	}
}

func (r *Record) textField(key string) *string {
	switch key {
	case "call":
		return &r.Call
	case "session":
		return &r.Session
	case "agent":
		return &r.Agent
	case "principal":
		return &r.Principal
	case "client":
		return &r.Client
	case "application":
		return &r.Application
	case "database":
		return &r.Database
	case "dialect":
		return &r.Dialect
	case "sql":
		return &r.SQL
	case "query":
		return &r.Query
	case "fingerprint":
		return &r.Fingerprint
	case "redacted":
		return &r.Redacted
	case "policy":
		return &r.Policy
	case "rule":
		return &r.Rule
	case "error":
		return &r.Error
	case "outcome":
		return &r.Outcome
	case "type":
		return &r.Type
	case "operator":
		return &r.Operator
	case "reason":
		return &r.Reason
	case "latest":
		return &r.Latest
	case "text":
		return &r.Text
	case "note":
		return &r.Note
	}
	return nil
}

// A decoder reads JSON that has no white space. After a failure it has nothing left to read.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = "", true }

func (d *decoder) take(token string) (ok bool) {
	d.rest, ok = strings.CutPrefix(d.rest, token)
	return ok
}

func (d *decoder) expect(token string) {
	if !d.take(token) {
		d.fail()
	}
}

func (d *decoder) number() int64 {
	n, rest, ok := cutNumber(d.rest)
	if d.rest = rest; !ok {
		d.fail()
	}
	return n
}

func (d *decoder) text() string {
	quoted := d.rest
	d.expect(`"`)
	var unescaped []byte
	s, start := d.rest, 0
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case plain[c] || c >= 0x7f:
		case c == '"':
			d.rest = s[i+1:]
			if unescaped == nil {
				return s[:i]
			}
			return string(append(unescaped, s[start:i]...))
		case c == '\\' && i+1 < len(s) && shortEscapes[s[i+1]] != 0:
			unescaped = append(append(unescaped, s[start:i]...), shortEscapes[s[i+1]])
			i++
			start = i + 1
		default:
			var text string
			d.rest = quoted
			d.value(&text)
			return text
		}
	}
	d.fail()
	return ""
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', 'n': '\n', 't': '\t'}

// value leaves what is rare to encoding/json.
func (d *decoder) value(into any) {
	stream := json.NewDecoder(strings.NewReader(d.rest))
	if stream.Decode(into) != nil {
		d.fail()
		return
	}
	d.rest = d.rest[stream.InputOffset():]
}

func (d *decoder) base64() string {
	raw, err := base64.StdEncoding.DecodeString(d.text())
	if err != nil {
		d.fail()
	}
	return string(raw)
}

func (d *decoder) array(item func()) {
	d.expect("[")
	if d.take("]") {
		return
	}
	for item(); d.take(","); {
		item()
	}
	d.expect("]")
}

func (d *decoder) texts() []string {
	list := make([]string, 0, 16) // on the stack, so that most lists take one allocation
	d.array(func() { list = append(list, d.text()) })
	return append([]string(nil), list...)
}

func (d *decoder) param() Param {
	switch {
	case d.take("null"):
		return Param{Null: true}
	case d.take(`{"base64":`):
		defer d.expect("}")
		return Param{Text: d.base64()}
	}
	return Param{Text: d.text()}
}
