// Package cursor keeps the place up to which an audit log has been shipped.
//
// The file is all that the shipper, retention, the metrics and doctor share. It only ever understates
// what the receiver has, so losing it costs duplicates and no record.
package cursor

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	version = 1
	// tailBytes covers a line's checksum.
	tailBytes = 16
	// headBytes covers a line's number, time and kind.
	headBytes = 256
)

// ErrForeign means that the log is not the one, or not the history, that was shipped.
var ErrForeign = errors.New("the audit log no longer holds the last record that was shipped: it was replaced, restored or cut short")

// errEndLost lasts only until the gateway has noted the loss and begun a new file.
var errEndLost = errors.New("the last file of the audit log is missing or cut short")

// A Place lies between two records. The zero value is the start of any log.
type Place struct {
	// Next is the number of the record that follows.
	Next int64 `json:"next"`
	// The line before ends in Tail, at Offset in the file that begins with record number File.
	File   int64  `json:"file"`
	Offset int64  `json:"offset"`
	Tail   string `json:"tail"`
}

// After returns the place that follows a line of a file, which is record number seq.
func After(file logfile.File, line logfile.Line, seq int64) Place {
	tail := line.Bytes[max(0, len(line.Bytes)-tailBytes):]
	return Place{Next: seq + 1, File: file.First, Offset: line.Offset + int64(len(line.Bytes)) + 1, Tail: string(tail) + "\n"}
}

// A Cursor is the saved state of shipping. The zero value is that of a log that was never shipped.
type Cursor struct {
	// Active is set while audit.otlp is configured.
	Active bool `json:"active"`
	// Log is the log's name.
	Log string `json:"log"`
	Place
	// Rejected counts what partial successes left out, none of it before record RejectedFrom.
	Rejected     int64 `json:"rejected"`
	RejectedFrom int64 `json:"rejected_from"`
	// Shortened counts the records that the receiver would take only in a shortened form.
	Shortened int64 `json:"shortened,omitempty"`
	// Failure says why the last attempt failed. Stopped means that no other will follow by itself.
	Failure string `json:"failure"`
	Stopped bool   `json:"stopped"`
}

// Path returns the cursor's file in a state folder.
func Path(stateDir string) string { return filepath.Join(stateDir, "otlp-cursor.json") }

// Load reads the cursor of a state folder.
func Load(stateDir string) (Cursor, error) {
	var c Cursor
	if err := statefile.Read(Path(stateDir), version, &c); err != nil {
		return Cursor{}, err
	}
	return c, nil
}

// Save returns once the cursor is on disk.
func (c *Cursor) Save(stateDir string) error { return statefile.Write(Path(stateDir), version, c) }

// Held returns the number of the first record that retention must keep.
func (c *Cursor) Held() int64 {
	switch {
	case !c.Active:
		return math.MaxInt64
	case c.Rejected > 0:
		return c.RejectedFrom
	}
	return c.Next
}

// Locate returns where to go on reading a snapshot, whose checkpoint is signed.
func (c *Cursor) Locate(snapshot *logfile.Snapshot, signed logfile.Checkpoint) (logfile.Position, error) {
	files := snapshot.Files
	i := slices.IndexFunc(files, func(f logfile.File) bool { return f.First == c.File })
	switch {
	case c.Next == 0:
		return logfile.Position{}, nil
	case c.Log != signed.Origin || c.Next > signed.Size:
		return logfile.Position{}, ErrForeign
	case len(files) == 0:
		return logfile.Position{}, errEndLost
	case files[0].First >= c.Next: // retention has removed what was shipped
		return logfile.Position{}, nil
	}
	if i >= 0 {
		switch tail, err := readAt(files[i], c.Offset-int64(len(c.Tail)), len(c.Tail)); {
		case err != nil:
			return logfile.Position{}, err
		case string(tail) != c.Tail:
		case c.Offset == files[i].Size:
			return logfile.Position{File: i + 1}, nil
		default:
			return logfile.Position{File: i, Offset: c.Offset}, nil
		}
	}
	last := files[len(files)-1]
	if next, noted := logfile.AfterLoss(files, c.Next); noted {
		return logfile.Position{File: next}, nil
	} else if last.First < c.File || last.First == c.File && last.Size < c.Offset {
		return logfile.Position{}, errEndLost
	}
	return logfile.Position{}, ErrForeign
}

// A Lag is how far shipping is behind.
type Lag struct {
	Cursor
	// Records counts the signed records that wait, and Age is that of the first.
	Records int64
	Age     time.Duration
}

// Measure reads the lag from a state folder, whether or not a gateway runs. It reads no whole record.
func Measure(stateDir string, now time.Time) (lag Lag, err error) {
	// The cursor comes first, so that the checkpoint covers all that it has passed.
	if lag.Cursor, err = Load(stateDir); err != nil {
		return lag, err
	}
	snapshot, err := logfile.Snap(stateDir)
	if err != nil {
		return lag, err
	}
	signed, err := snapshot.Published()
	if err != nil {
		return lag, err
	}
	at, err := lag.Locate(snapshot, signed)
	if err != nil || lag.Next == signed.Size {
		return lag, err
	} else if at.File >= len(snapshot.Files) {
		return lag, fmt.Errorf("record %d of the audit log is missing", lag.Next)
	}
	start, err := readAt(snapshot.Files[at.File], at.Offset, headBytes)
	if err != nil {
		return lag, err
	}
	head, _ := logfile.ParseHead(start) // without one, there is no time either
	written, err := time.Parse(logfile.TimeLayout, string(head.Time))
	if err != nil {
		return lag, fmt.Errorf("record %d of the audit log is damaged", lag.Next)
	}
	lag.Records, lag.Age = signed.Size-head.Seq, max(0, now.Sub(written))
	return lag, nil
}

// readAt returns fewer bytes if the file ends first.
func readAt(from logfile.File, offset int64, length int) ([]byte, error) {
	file, err := os.Open(from.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read from
	return io.ReadAll(io.NewSectionReader(file, offset, int64(length)))
}
