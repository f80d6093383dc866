package ship

import (
	"fmt"
	"iter"
	"slices"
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
)

// A batch gathers records until they fill a request of the largest size.
type batch struct {
	log, key, version string
	entries           []entry
	bytes             int
	// end follows the last line that has been added with all its parts.
	end cursor.Place
}

type entry struct {
	record *logs.LogRecord
	bytes  int
	// end is where the cursor stands once the record has arrived.
	end cursor.Place
}

// recordsOf gives the OTLP record for a line, or one for each of its parts.
func (b *batch) recordsOf(head *logfile.Head, line []byte) iter.Seq[*logs.LogRecord] {
	return func(yield func(*logs.LogRecord) bool) {
		// With the hash in the id, a rewritten history is not dropped as duplicates of the true one.
		hash := tlog.RecordHash(line)
		id := fmt.Sprintf("%s/%d/%x", b.log, head.Seq, hash[:16])
		written, _ := time.Parse(logfile.TimeLayout, string(head.Time)) // on an error it is before 1970, and OTLP's zero is "unknown"
		parts := split(line)
		for i, part := range parts {
			record := &logs.LogRecord{
				TimeUnixNano: uint64(max(0, written.UnixMicro())) * 1000, ObservedTimeUnixNano: uint64(time.Now().UnixNano()),
				SeverityNumber: logs.SeverityNumber_SEVERITY_NUMBER_INFO, Body: text(string(part)),
				Attributes: []*common.KeyValue{
					{Key: "log.record.uid", Value: text(id)},
					{Key: "selectgate.seq", Value: number(head.Seq)},
					{Key: "selectgate.kind", Value: text(string(head.Kind))},
				},
			}
			if len(parts) > 1 {
				record.Attributes[0].Value = text(fmt.Sprintf("%s/%d", id, i+1))
				record.Attributes = append(record.Attributes,
					&common.KeyValue{Key: "selectgate.part", Value: number(int64(i + 1))},
					&common.KeyValue{Key: "selectgate.parts", Value: number(int64(len(parts)))})
			}
			if !yield(record) {
				return
			}
		}
	}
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

func (b *batch) fits(record *logs.LogRecord) bool {
	return b.bytes+proto.Size(record)+framingBytes <= maxBatchBytes
}

func (b *batch) add(record *logs.LogRecord) {
	bytes := proto.Size(record) + framingBytes
	b.entries, b.bytes = append(b.entries, entry{record, bytes, b.end}), b.bytes+bytes
}

// endLine notes that the record added last completes its line, which end follows.
func (b *batch) endLine(end cursor.Place) { b.end, b.entries[len(b.entries)-1].end = end, end }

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

func text(value string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: value}}
}

func number(value int64) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: value}}
}
