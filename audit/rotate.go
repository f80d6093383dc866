package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// Every method of Log in this file is called with Log.mu held.

// maxHeld bounds the outcomes that wait for a failed log: enough for some 50,000 calls.
const maxHeld = 8 << 20

// An outage is what has happened since the log last worked.
type outage struct {
	since    time.Time
	cause    error
	held     []byte // the bodies of outcomes, a line each
	lost     int    // outcomes for which there was no room
	rejected int    // calls and events that got an error
}

func (o *outage) hold(body []byte) {
	if len(o.held)+len(body) > maxHeld {
		o.lost++
		return
	}
	o.held = append(append(o.held, body...), '\n')
}

func dayOf(t time.Time) int64 { return t.Unix() / (24 * 60 * 60) }

// rotateIfDue begins a new file if this one is full or of another day (UTC). It returns the time.
func (l *Log) rotateIfDue() time.Time {
	for {
		now, reason := time.Now(), logfile.ReasonSize
		switch file := l.file; {
		case l.Err() != nil:
			return now
		case dayOf(now) != file.day:
			reason = logfile.ReasonDay
		case file.bytes+int64(len(file.pending)) < l.options.FileBytes:
			return now
		}
		if l.syncing {
			l.synced.Wait()
			continue
		}
		if l.seal() == nil {
			if err := l.begin(reason, nil); err != nil {
				l.fail(err)
			}
		}
		return time.Now()
	}
}

// begin continues the durable records in a new file, which starts with the bodies given, a line
// each. Those records must be synced in their files. The new one gets its name only when it is whole
// and synced. On an error nothing has changed.
func (l *Log) begin(reason string, bodies []byte) error {
	now, first := time.Now(), l.durable.Size()
	path := filepath.Join(l.dir, logfile.FileName(first))
	previous, latest := l.file, l.latest
	next := &segment{first: first, day: dayOf(now)}
	l.file, l.tree, l.sealed = next, l.durable, -1

	header := logfile.AppendText(logfile.AppendKind(nil, logfile.KindFile), "reason", reason)
	if first > 0 {
		header = logfile.AppendText(header, "latest", string(logfile.AppendTime(nil, latest)))
	}
	l.append(now, logfile.AppendStrings(logfile.AppendKey(header, "peaks"), l.tree.Peaks()))
	for body := range bytes.Lines(bodies) {
		l.append(now, body[:len(body)-1])
	}
	l.checkpoint(now)

	err := next.err
	if err == nil {
		next.journal, err = openJournal(l.dir)
	}
	if err == nil {
		err = statefile.ReplaceWith(path, func(draft *os.File) error {
			_, err := draft.Write(next.pending)
			return cmp.Or(err, l.options.Sync(draft))
		})
	}
	if err == nil {
		next.File, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if err != nil {
		next.close()
		_ = os.Remove(path) // if this fails, the next attempt replaces it
		l.file, l.tree = previous, l.durable
		return err
	}
	next.written = len(next.pending)
	l.settle(next.File, &l.tree, next.written, nil)
	if previous != nil {
		previous.close()
	}
	return nil
}

// close is for a segment that is synced or has failed, so its errors have nothing to add.
func (s *segment) close() {
	_ = s.Close()
	_ = s.journal.Close()
}

// fail ends the current file. After a failed sync the kernel may drop the data and still report
// the next sync as good, so all that is not known to be durable is given up.
func (l *Log) fail(cause error) {
	file := l.file
	if file.err != nil {
		return
	}
	err := fmt.Errorf("writing the audit log: %w", cause)
	file.err = err
	l.failure.Store(&err)
	l.outage = outage{since: time.Now(), cause: cause}
	// Outcomes are the only records whose writers have not waited, and so will not hear of this.
	for line := range bytes.Lines(file.pending[file.journaled:]) {
		if head, ok := logfile.ParseHead(line[:len(line)-1]); ok && head.Is(logfile.KindOutcome) {
			l.outage.hold(head.Body)
		}
	}
	file.pending, file.written = file.pending[:file.journaled], file.journaled
	// recover insists on the first, and makes the second needless.
	_ = file.Truncate(file.bytes + int64(file.journaled))
	_ = file.journal.cut(file.journaled)
	l.synced.Broadcast()
	l.warn("%v; every call is refused until it can be written again", err)
}

// recover tries to end an outage. No sync may be under way.
func (l *Log) recover() {
	o := &l.outage
	incident := Event{Type: logfile.EventRecovered, Error: o.cause.Error(), Details: map[string]string{
		"cause":         "write failed",
		"since":         string(logfile.AppendTime(nil, o.since)),
		"rejected":      strconv.Itoa(o.rejected),
		"outcomes_lost": strconv.Itoa(o.lost),
	}}
	bodies := append(append(incident.appendTo(nil), '\n'), o.held...)
	file := l.file
	journaled := logfile.Copy{Offset: file.bytes, Lines: file.pending}
	if finishFile(file.Name(), journaled, file.bytes+int64(len(file.pending))) != nil || l.begin(logfile.ReasonFailure, bodies) != nil {
		return
	}
	l.warn("the audit log is being written again, after %v", time.Since(o.since).Round(time.Millisecond))
	l.outage = outage{}
	l.failure.Store(nil)
}

// finishFile makes the first size bytes all that a file durably holds. The lines that were synced only
// in the journal are written again even if they seem to be there, since after a failed sync the
// kernel can show data that it will never store.
func finishFile(path string, journaled logfile.Copy, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(journaled.Lines, journaled.Offset)
	return cmp.Or(err, file.Truncate(size), file.Sync(), file.Close())
}
