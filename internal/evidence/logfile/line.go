// Package logfile is the audit log's stored format: its lines, its Merkle tree, its checkpoints, and
// the reading and verifying of a folder of them. docs/audit-format.md is the specification.
//
// Nothing here writes to disk, and nothing read is trusted: any bytes give a record or an error.
package logfile

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strconv"
	"time"
)

// Version is the newest format that this release reads. A line is written in the oldest that can hold it.
const Version = 2

// MaxLine bounds a line. It holds the largest allowed statement with every byte escaped.
const MaxLine = 192 << 20

// TimeLayout has a fixed width, so that times sort as text.
const TimeLayout = "2006-01-02T15:04:05.000000Z"

// The kinds of record.
const (
	KindFile       = "file"
	KindIntent     = "intent"
	KindPrepare    = "prepare"
	KindOutcome    = "outcome"
	KindPolicy     = "policy"
	KindEvent      = "event"
	KindCheckpoint = "checkpoint"
)

// The reasons for which a file begins.
const (
	ReasonCreated = "created"
	ReasonOpened  = "opened" // by a new process, so no earlier call can still get an outcome
	ReasonSize    = "size"
	ReasonDay     = "day"
	ReasonFailure = "failure"
	ReasonKey     = "key"
	ReasonLoss    = "loss" // of the file before, to another program
)

// The events that only the log itself writes, and the details that verification reads.
const (
	EventRetention = "retention"
	EventRecovered = "recovered"
	EventKey       = "key_rotate"
	FirstKept      = "first_kept"
	CauseLoss      = "file lost"
)

// EventLoginFailed is the one event that holds what a client typed before it was known.
const EventLoginFailed = "login_failed"

// The files that lie beside the records.
const (
	CheckpointFile = "checkpoint"
	PublicKeyFile  = "public-key"
)

// Dir returns the log's folder in a state folder.
func Dir(stateDir string) string { return filepath.Join(stateDir, "audit") }

// FileName names the file whose first record is seq.
func FileName(seq int64) string { return fmt.Sprintf("%016d.jsonl", seq) }

const (
	firstPrefix = `{"v":1,"seq":`
	timeKey     = `,"time":"`
	kindKey     = `,"kind":"`
	crcKey      = `,"crc":"`
	trailerLen  = len(crcKey) + 8 + len(`"}`)
)

// prefixFor returns the start of the line for a body. Only a file that begins with handovers needs
// format 2: a reader of format 1 would skip those, and take the later keys' signatures for forged.
func prefixFor(body []byte) string {
	if bytes.HasPrefix(body, []byte(kindKey+KindFile+`","keys":`)) {
		return `{"v":2,"seq":`
	}
	return firstPrefix
}

// AppendLine appends a whole record, with its newline. The body starts with AppendKind.
func AppendLine(dst []byte, seq int64, now time.Time, body []byte) []byte {
	start := len(dst)
	dst = strconv.AppendInt(append(dst, prefixFor(body)...), seq, 10)
	dst = append(AppendTime(append(dst, timeKey...), now), '"')
	return Seal(append(dst, body...), start)
}

// AppendKind begins the body of a record.
func AppendKind(dst []byte, kind string) []byte {
	return append(append(append(dst, kindKey...), kind...), '"')
}

// AppendTime appends t in TimeLayout.
func AppendTime(dst []byte, t time.Time) []byte {
	// The standard library has a fast path for RFC 3339 and none for other layouts.
	dst = t.UTC().AppendFormat(dst, time.RFC3339)
	dst[len(dst)-1] = '.'
	for micros, unit := t.Nanosecond()/1000, 100000; unit > 0; unit /= 10 {
		dst = append(dst, byte('0'+micros/unit%10))
	}
	return append(dst, 'Z')
}

// Seal ends the open JSON object at dst[start:] with its checksum and a newline.
func Seal(dst []byte, start int) []byte {
	return append(appendTrailer(dst, crc32.ChecksumIEEE(dst[start:])), '\n')
}

func appendTrailer(dst []byte, sum uint32) []byte {
	dst = append(dst, crcKey...)
	dst = hex.AppendEncode(dst, []byte{byte(sum >> 24), byte(sum >> 16), byte(sum >> 8), byte(sum)})
	return append(dst, `"}`...)
}

// Intact reports whether a line, without its newline, matches its own checksum.
func Intact(line []byte) bool {
	end := len(line) - trailerLen
	if end < 0 {
		return false
	}
	var want [trailerLen]byte
	return bytes.Equal(line[end:], appendTrailer(want[:0], crc32.ChecksumIEEE(line[:end])))
}

// A Head is the fixed beginning of a record. Its slices are parts of the line.
type Head struct {
	Seq  int64
	Time []byte
	Kind []byte
	// Body runs from the kind up to the checksum, as AppendLine takes it.
	Body []byte
}

// ParseHead reads the beginning of a record without decoding the rest.
func ParseHead(line []byte) (head Head, ok bool) {
	if len(line) < len(firstPrefix) {
		return Head{}, false
	}
	prefix, rest := line[:len(firstPrefix)], line[len(firstPrefix):]
	if head.Seq, rest, ok = cutNumber(rest); !ok {
		return Head{}, false
	}
	rest, ok = bytes.CutPrefix(rest, []byte(timeKey))
	if !ok || len(rest) < len(TimeLayout)+1+trailerLen || rest[len(TimeLayout)] != '"' {
		return Head{}, false
	}
	head.Time, head.Body = rest[:len(TimeLayout)], rest[len(TimeLayout)+1:len(rest)-trailerLen]
	if rest, ok = bytes.CutPrefix(head.Body, []byte(kindKey)); !ok || string(prefix) != prefixFor(head.Body) {
		return Head{}, false
	}
	head.Kind, _, ok = bytes.Cut(rest, []byte{'"'})
	return head, ok
}

// Is reports whether the record is of a kind.
func (h *Head) Is(kind string) bool { return string(h.Kind) == kind }

// Intent returns the number of the record that an outcome belongs to.
func (h *Head) Intent() (seq int64, ok bool) {
	rest, ok := bytes.CutPrefix(h.Body, []byte(kindKey+KindOutcome+`","intent":`))
	if !ok {
		return 0, false
	}
	seq, _, ok = cutNumber(rest)
	return seq, ok
}

// Agent returns a record's agent as it is stored, up to any quote in it. No text can pass for the
// member, since within a JSON string every quote is escaped.
func (h *Head) Agent() []byte {
	_, rest, _ := bytes.Cut(h.Body, []byte(`,"agent":"`))
	agent, _, _ := bytes.Cut(rest, []byte{'"'})
	return agent
}

// cutNumber reads at most 18 digits, which cannot overflow.
func cutNumber[T string | []byte](text T) (n int64, rest T, ok bool) {
	i := 0
	for ; i < len(text) && i < 18 && '0' <= text[i] && text[i] <= '9'; i++ {
		n = n*10 + int64(text[i]-'0')
	}
	return n, text[i:], i == 1 || i > 1 && text[0] != '0'
}
