// Package export writes calls and events in the formats that people take away.
//
// Text from clients stays text in each: it cannot become markup, a formula or a terminal's command.
// No format's memory grows with the log.
package export

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/redact"
)

// Formats lists what Options.Format can be.
var Formats = []string{"jsonl", "csv", "ocsf", "html"}

// Options say what to export and how.
type Options struct {
	Format string
	// Events gives events in place of calls. A report has both in any case.
	Events bool
	Redact bool
}

// A format appends one line for a call or an event.
type format struct {
	callHeader, eventHeader string
	call                    func([]byte, *evidence.Call) []byte
	event                   func([]byte, *evidence.Event) []byte
}

var lineFormats = map[string]format{
	"jsonl": {call: AppendCall, event: AppendEvent},
	"csv":   {callHeader: csvCallHeader, eventHeader: csvEventHeader, call: appendCSVCall, event: appendCSVEvent},
	"ocsf":  {call: appendOCSFCall, event: appendOCSFEvent},
}

// Write exports what scan.Filter selects, and returns how many calls or events that was. Damage does
// not stop it, and is reported in the summary.
func Write(ctx context.Context, to io.Writer, snapshot *logfile.Snapshot, scan evidence.Scan, options Options) (count int64, log logfile.Summary, err error) {
	out := bufio.NewWriterSize(to, 256<<10)
	emit := func(line []byte) error {
		count++
		_, err := out.Write(line)
		return err
	}
	var page *report
	switch f, ok := lineFormats[options.Format]; {
	case options.Format == "html":
		page = newReport(scan.Filter, options.Redact)
		scan.Whole, scan.Event, scan.Policies = true, page.addEvent, page.history.policies
		scan.Configured = func(event *evidence.Event) { page.history.addEvent(event, &page.filter) }
		scan.Call = func(call *evidence.Call) error { count++; page.addCall(call); return nil }
	case !ok:
		return 0, log, fmt.Errorf("there is no format %q", options.Format)
	case options.Events:
		_, _ = out.WriteString(f.eventHeader) // a bufio.Writer repeats its error
		scan.Event = func(event *evidence.Event) error {
			if options.Redact {
				RedactEvent(event)
			}
			return emit(f.event(out.AvailableBuffer(), event))
		}
	default:
		_, _ = out.WriteString(f.callHeader)
		scan.Call = func(call *evidence.Call) error {
			if options.Redact {
				Redact(call)
			}
			return emit(f.call(out.AvailableBuffer(), call))
		}
	}
	if log, err = scan.Run(ctx, snapshot); err == nil && page != nil {
		err = page.write(out, log, time.Now())
	}
	if err != nil {
		return count, log, err
	}
	return count, log, out.Flush()
}

// Redact removes a call's literals and parameters, as audit.literals would have.
func Redact(call *evidence.Call) {
	values := redact.Call{SQL: call.SQL, Dialect: call.Dialect, Rule: call.Rule, Error: call.Error}
	if call.Error != "" {
		for _, param := range call.Params {
			values.Params = append(values.Params, param.Text)
		}
	}
	call.SQL, call.Error = redact.Literals(values)
	call.Fingerprint = redact.Fingerprint(values, call.SQL, call.Fingerprint)
	call.Params = slices.Repeat([]logfile.Param{{Text: redact.Mark}}, len(call.Params))
	call.Redacted = "literals"
}

// RedactEvent is Redact for an event.
func RedactEvent(event *evidence.Event) {
	if event.Type == logfile.EventLoginFailed {
		redact.FailedLogin(event.Agent, &event.Database, &event.Error, &event.Details)
	}
}

func kindOf(call *evidence.Call) string {
	if call.Prepare {
		return "prepare"
	}
	return "call"
}

func appendMillis(dst []byte, d time.Duration) []byte {
	return strconv.AppendFloat(dst, float64(d.Microseconds())/1000, 'f', -1, 64)
}

// appendParams appends a JSON array. A value that is not UTF-8 is written as PostgreSQL writes bytea.
func appendParams(dst []byte, params []logfile.Param) []byte {
	dst = append(dst, '[')
	for i, param := range params {
		if i > 0 {
			dst = append(dst, ',')
		}
		switch {
		case param.Null:
			dst = append(dst, "null"...)
		case utf8.ValidString(param.Text):
			dst = logfile.AppendString(dst, param.Text)
		default:
			dst = append(hex.AppendEncode(append(dst, `"\\x`...), []byte(param.Text)), '"')
		}
	}
	return append(dst, ']')
}

// cut shortens text to about limit bytes, at the start of a character, and says so.
func cut(text string, limit int) string { return cutFrom(text, limit, 0) }

// statement is cut for a call's SQL, of which the log itself may hold only the start.
func statement(call *evidence.Call, limit int) string { return cutFrom(call.SQL, limit, call.Omitted) }

func cutFrom(text string, limit int, omitted int64) string {
	start := logfile.Start(text, limit)
	if omitted += int64(len(text) - len(start)); omitted == 0 {
		return text
	}
	return fmt.Sprintf("%s… [%d more bytes]", start, omitted)
}
