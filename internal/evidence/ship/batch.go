package ship

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	"golang.org/x/mod/sumdb/tlog"
	"google.golang.org/protobuf/proto"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
)

// A record that is too large is refused for good, and an agent chooses how long its statements are.
// So a request stays under the 1 MB at which proxies and brokers commonly stop, and a long line is split.
const (
	maxBatchBytes = 900 << 10
	maxPartBytes  = 768 << 10
	// framingBytes bounds the tag and the length before each record.
	framingBytes = 4
	// maxShortenedText bounds each text in the shortened form of a line.
	maxShortenedText = 500
)

// A batch holds the records that are yet to be sent.
type batch struct {
	log, key, version string
	entries           []entry
	bytes             int
	// end follows the last line that has been added.
	end cursor.Place
}

// An entry is one OTLP record: a whole line, a part of one, or its shortened form.
type entry struct {
	record *logs.LogRecord
	bytes  int
	line   *storedLine
	// end is where the cursor stands once the record has arrived.
	end cursor.Place
}

type storedLine struct {
	text []byte
	leaf tlog.Hash
	end  cursor.Place
	// shortened counts the shortened forms that have been tried.
	shortened int
}

// add appends a line, which end follows, in as many parts as it needs.
func (b *batch) add(text []byte, end cursor.Place) {
	line := &storedLine{text: slices.Clone(text), leaf: tlog.RecordHash(text), end: end}
	parts := split(line.text)
	for i, part := range parts {
		suffix, more := "", []*common.KeyValue(nil)
		if len(parts) > 1 {
			suffix, more = fmt.Sprint("/", i+1), append(more, attribute("part", number(int64(i+1))), attribute("parts", number(int64(len(parts)))))
		}
		e := b.entryOf(line, part, suffix, more...)
		if i < len(parts)-1 {
			e.end = b.end
		}
		b.entries, b.bytes = append(b.entries, e), b.bytes+e.bytes
	}
	b.end = end
}

func (b *batch) entryOf(line *storedLine, body []byte, idSuffix string, more ...*common.KeyValue) entry {
	head, _ := logfile.ParseHead(line.text) // read has done so before
	// With the hash in the id, a rewritten history is not dropped as duplicates of the true one.
	id := fmt.Sprintf("%s/%d/%x%s", b.log, head.Seq, line.leaf[:16], idSuffix)
	written, _ := time.Parse(logfile.TimeLayout, string(head.Time)) // on an error it is before 1970, and OTLP's zero is "unknown"
	record := &logs.LogRecord{
		TimeUnixNano: uint64(max(0, written.UnixMicro())) * 1000, ObservedTimeUnixNano: uint64(time.Now().UnixNano()),
		SeverityNumber: logs.SeverityNumber_SEVERITY_NUMBER_INFO, Body: text(string(body)),
		Attributes: append([]*common.KeyValue{
			{Key: "log.record.uid", Value: text(id)}, attribute("seq", number(head.Seq)), attribute("kind", text(string(head.Kind))),
		}, more...),
	}
	return entry{record: record, bytes: proto.Size(record) + framingBytes, line: line, end: line.end}
}

// split cuts between characters, since a string in Protobuf must be UTF-8.
func split(line []byte) (parts [][]byte) {
	for len(line) > maxPartBytes {
		end := maxPartBytes
		for end > maxPartBytes-utf8.UTFMax && !utf8.RuneStart(line[end]) {
			end--
		}
		parts, line = append(parts, line[:end]), line[end:]
	}
	return append(parts, line)
}

// shorten puts a shorter form in the place of what is left of the first line. The first form has the
// start of what a client wrote. The second has none of it, in case that is what the receiver objects
// to. It reports false if there is no further form.
func (b *batch) shorten() bool {
	line := b.entries[0].line
	if line.shortened++; line.shortened > 2 {
		return false
	}
	var r logfile.Record
	_ = r.Decode(line.text) // whatever it has filled in will do
	body := logfile.AppendNumber([]byte(`{"shortened":true`), "seq", r.Seq)
	body = logfile.AppendText(logfile.AppendNumber(body, "line_bytes", int64(len(line.text))), "leaf", line.leaf.String())
	members := [][2]string{
		{"time", string(logfile.AppendTime(nil, r.Time))}, {"kind", r.Kind}, {"type", r.Type}, {"call", r.Call}, {"session", r.Session},
		{"agent", r.Agent}, {"policy", r.Policy}, {"rule", r.Rule}, {"outcome", r.Outcome},
	}
	if line.shortened == 1 {
		members = append(members, [][2]string{
			{"principal", r.Principal}, {"database", r.Database}, {"sql", r.SQL}, {"tables", strings.Join(r.Tables, ", ")}, {"error", r.Error},
		}...)
	}
	for _, member := range members {
		body = logfile.AppendText(body, member[0], logfile.Clip(member[1], maxShortenedText))
	}
	short := b.entryOf(line, append(body, '}'), "/shortened", attribute("shortened", &common.AnyValue{Value: &common.AnyValue_BoolValue{BoolValue: true}}))
	parts := 0
	for ; parts < len(b.entries) && b.entries[parts].line == line; parts++ {
		b.bytes -= b.entries[parts].bytes
	}
	b.entries, b.bytes = slices.Replace(b.entries, 0, parts, short), b.bytes+short.bytes
	return true
}

// front counts the first records that are within limit bytes together, and at least one.
func (b *batch) front(limit int) (count, bytes int) {
	for _, e := range b.entries {
		if count > 0 && bytes+e.bytes > limit {
			break
		}
		count, bytes = count+1, bytes+e.bytes
	}
	return count, bytes
}

// drop removes what front has counted, and returns the place after it.
func (b *batch) drop(count, bytes int) cursor.Place {
	end := b.entries[count-1].end
	b.entries, b.bytes = slices.Delete(b.entries, 0, count), b.bytes-bytes
	return end
}

// encode returns the body of a request for the first records. LogsData has the same encoding as
// ExportLogsServiceRequest, whose package would link gRPC.
func (b *batch) encode(count int) ([]byte, error) {
	records := make([]*logs.LogRecord, count)
	for i := range records {
		records[i] = b.entries[i].record
	}
	return proto.Marshal(&logs.LogsData{ResourceLogs: []*logs.ResourceLogs{{
		Resource: &resource.Resource{Attributes: []*common.KeyValue{
			{Key: "service.name", Value: text("selectgate")},
			{Key: "service.version", Value: text(b.version)},
			{Key: "service.instance.id", Value: text(b.log)},
			{Key: "selectgate.key", Value: text(b.key)},
		}},
		ScopeLogs: []*logs.ScopeLogs{{Scope: &common.InstrumentationScope{Name: "selectgate.audit", Version: "1"}, LogRecords: records}},
	}}})
}

func attribute(name string, value *common.AnyValue) *common.KeyValue {
	return &common.KeyValue{Key: "selectgate." + name, Value: value}
}

func text(value string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: value}}
}

func number(value int64) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: value}}
}
