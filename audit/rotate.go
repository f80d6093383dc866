package audit

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// Every method of Log in this file is called with Log.mu held.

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
	next := &segment{first: first, day: dayOf(now), stated: map[string]bool{}}
	l.file, l.tree, l.sealed = next, l.durable, -1

	// Every file has all the handovers, so that retention cannot break the chain.
	header := logfile.AppendList(logfile.AppendKind(nil, logfile.KindFile), "keys", l.handovers)
	header = logfile.AppendText(header, "reason", reason)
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
		next.File, next.opened, err = openFile(path, os.O_WRONLY|os.O_APPEND)
	}
	if err != nil {
		next.close()
		_ = os.Remove(path) // if this fails, the next attempt replaces it
		l.file, l.tree = previous, l.durable
		return err
	}
	next.written = len(next.pending)
	l.finishSync(next.File, &l.tree, next.written, nil)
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

// openFile also returns what sizeAt knows the file by.
func openFile(path string, flags int) (*os.File, fileID, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, fileID{}, err
	}
	opened, err := file.Stat()
	if err != nil {
		return nil, fileID{}, cmp.Or(err, file.Close())
	}
	return file, idOf(opened), nil
}
