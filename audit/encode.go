package audit

import (
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/redact"
)

// maxNote bounds text that describes a call and may echo a client: errors, names and details.
const maxNote = 8 << 10

// callOverhead covers the keys, numbers and checksums of an intent and of an outcome with no error.
const callOverhead = 690

// Size bounds the bytes that the call adds to the log, apart from the text of its outcome's error.
func (i *Intent) Size() int64 {
	if i.Keep > 0 && i.Rule != "" {
		cut := *i
		cut.SQL, cut.Params, cut.Keep = i.SQL[:min(len(i.SQL), i.Keep)], nil, 0
		return cut.Size()
	}
	size := callOverhead + 2*len(i.Call)
	for _, text := range [...]string{
		i.Session, i.Agent, i.Principal, i.Client, i.Application, i.Database, i.Dialect,
		i.SQL, i.Fingerprint, i.Query, i.Policy, i.Rule, i.Error,
	} {
		size += logfile.StoredSize(text)
	}
	for _, param := range i.Params {
		size += logfile.StoredSize(param.Text) + len("null") - len(`""`)
	}
	for _, names := range [...][]string{i.Tables, i.Columns, i.Masked, i.Filtered, i.Behind} {
		for _, name := range names {
			size += logfile.StoredSize(name)
		}
	}
	return int64(size)
}

func (i *Intent) appendTo(dst []byte, redacted string) []byte {
	kind, verdict := logfile.KindIntent, "allowed"
	if i.Prepare {
		kind = logfile.KindPrepare
	}
	if i.Rule != "" {
		verdict = "refused"
	}
	dst = logfile.AppendKind(dst, kind)
	dst = logfile.AppendText(dst, "call", i.Call)
	dst = i.Actor.appendTo(dst)
	dst = logfile.AppendString(logfile.AppendKey(dst, "sql"), i.SQL)
	dst = logfile.AppendSQLBase64(dst, i.SQL)
	if i.Omitted > 0 {
		dst = appendCount(dst, "omitted", i.Omitted)
	}
	if len(i.Params) > 0 {
		dst = appendParams(logfile.AppendKey(dst, "params"), i.Params)
	}
	dst = logfile.AppendText(dst, "redacted", redacted)
	dst = logfile.AppendText(dst, "fingerprint", i.Fingerprint)
	dst = logfile.AppendList(dst, "tables", i.Tables)
	dst = logfile.AppendList(dst, "columns", i.Columns)
	dst = logfile.AppendList(dst, "masked", i.Masked)
	dst = logfile.AppendList(dst, "filtered", i.Filtered)
	dst = logfile.AppendList(dst, "behind", i.Behind)
	dst = logfile.AppendText(dst, "query", i.Query)
	dst = logfile.AppendText(dst, "policy", i.Policy)
	dst = logfile.AppendText(dst, "verdict", verdict)
	dst = logfile.AppendText(dst, "rule", i.Rule)
	return appendNote(dst, "error", i.Error)
}

// values returns the parts of the call that redaction looks at.
func (i *Intent) values() redact.Call {
	call := redact.Call{SQL: i.SQL, Dialect: i.Dialect, Rule: i.Rule, Error: clip(i.Error)}
	for _, param := range i.Params {
		call.Params = append(call.Params, param.Text)
	}
	return call
}

// redact removes what must not be stored, and returns the name for what it has removed.
func (i *Intent) redact(literals bool) (removed string) {
	if !literals && i.Rule == "" {
		return ""
	}
	values := i.values()
	if i.Keep > 0 && i.Rule != "" {
		var secret bool
		i.SQL, secret = redact.Start(values, i.Keep, literals)
		i.Params, values.Params, values.SQL = nil, nil, i.SQL
		if secret && !literals {
			return "secrets"
		}
	}
	if literals {
		i.SQL, i.Error = redact.Literals(values)
		removed = "literals"
	} else if sql, message, found := redact.Secrets(values); found {
		i.SQL, i.Error, removed = sql, message, "secrets"
	} else {
		return ""
	}
	i.Fingerprint = redact.Fingerprint(values, i.SQL, i.Fingerprint)
	i.Params = slices.Repeat([]Param{{Text: redact.Mark}}, len(i.Params))
	return removed
}

func appendParams(dst []byte, params []Param) []byte {
	separator := byte('[')
	for _, param := range params {
		dst, separator = append(dst, separator), ','
		switch {
		case param.Null:
			dst = append(dst, "null"...)
		case utf8.ValidString(param.Text):
			dst = logfile.AppendString(dst, param.Text)
		default:
			dst = append(logfile.AppendBase64(append(dst, `{"base64":`...), param.Text), '}')
		}
	}
	return append(dst, ']')
}

func (o *Outcome) appendTo(dst []byte, receipt Receipt) []byte {
	dst = logfile.AppendKind(dst, logfile.KindOutcome)
	dst = logfile.AppendNumber(dst, "intent", receipt.seq)
	dst = logfile.AppendText(dst, "call", receipt.call)
	dst = logfile.AppendText(dst, "outcome", string(o.Result))
	dst = logfile.AppendText(dst, "rule", o.Rule)
	dst = appendNote(dst, "error", o.Error)
	dst = appendCount(dst, "rows", o.Rows)
	dst = appendCount(dst, "bytes", o.Bytes)
	return appendCount(dst, "duration_us", o.Duration.Microseconds())
}

func (e *Event) appendTo(dst []byte) []byte {
	dst = logfile.AppendKind(dst, logfile.KindEvent)
	dst = appendNote(dst, "type", e.Type)
	dst = e.Actor.appendTo(dst)
	dst = appendNote(dst, "operator", e.Operator)
	dst = appendNote(dst, "policy", e.Policy)
	dst = appendNote(dst, "error", e.Error)
	if len(e.Details) == 0 {
		return dst
	}
	details := maps.Clone(e.Details)
	for key, value := range details {
		details[key] = clip(value)
	}
	return logfile.AppendObject(logfile.AppendKey(dst, "details"), details)
}

func (a *Actor) appendTo(dst []byte) []byte {
	dst = appendNote(dst, "session", a.Session)
	dst = appendNote(dst, "agent", a.Agent)
	dst = appendNote(dst, "principal", a.Principal)
	dst = appendNote(dst, "client", a.Client)
	dst = appendNote(dst, "application", a.Application)
	dst = appendNote(dst, "database", a.Database)
	if a.Probe {
		dst = append(dst, `,"probe":true`...)
	}
	return appendNote(dst, "dialect", a.Dialect)
}

// appendCount keeps n within what every JSON reader holds exactly.
func appendCount(dst []byte, key string, n int64) []byte {
	return logfile.AppendNumber(dst, key, min(max(n, 0), 1<<53-1))
}

func appendNote(dst []byte, key, text string) []byte { return logfile.AppendText(dst, key, clip(text)) }

func clip(text string) string { return logfile.Clip(text, maxNote) }
