package audit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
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

	retry, warn chore
}

func (o *outage) hold(body []byte) {
	if len(o.held)+len(body) > maxHeld {
		o.lost++
		return
	}
	o.held = append(append(o.held, body...), '\n')
}

// sizeAt returns the size of the file at path, if that is still the one that was opened there.
// Writes to an open file go on succeeding after a clean-up has taken it away, so only this can tell.
func sizeAt(path string, opened fileID) (int64, error) {
	switch found, size, err := identify(path); {
	case errors.Is(err, fs.ErrNotExist):
		return 0, fmt.Errorf("%s was removed or renamed", path)
	case err != nil:
		return 0, err
	case found != opened:
		return 0, fmt.Errorf("%s was replaced", path)
	default:
		return size, nil
	}
}

// A fileID tells one file from another that has taken its name.
type fileID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // its type differs between systems
}

// checkFile fails the log unless its file is in its place, with all that was written to it.
func (l *Log) checkFile() {
	file := l.file
	size, err := sizeAt(file.Name(), file.opened)
	if written := file.bytes + int64(file.written); err == nil && size != written {
		err = fmt.Errorf("%s was emptied or changed by another program: it has %d bytes, not %d", file.Name(), size, written)
	}
	if err != nil {
		l.fail(err)
	}
}

// checkFolder is checkFile for all that the log needs in its folder.
func (l *Log) checkFolder() {
	_, folderErr := sizeAt(l.dir, l.locked)
	_, journalErr := sizeAt(l.file.journal.Name(), l.file.journal.opened)
	if folderErr == nil {
		l.checkFile()
	}
	err := cmp.Or(folderErr, journalErr)
	for _, name := range []string{logfile.PublicKeyFile, logfile.CheckpointFile} {
		if path := filepath.Join(l.dir, name); err == nil && gone(path) {
			err = fmt.Errorf("%s was removed or emptied", path)
		}
	}
	if err != nil {
		l.fail(err)
	}
}

func gone(path string) bool {
	found, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && found.Size() == 0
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
	l.failures.Add(1)
	// The first retry waits too, so that a program which is clearing the folder can finish.
	l.outage = outage{since: time.Now(), cause: cause, retry: chore{time.Now()}}
	// Outcomes are the only records whose writers have not waited, and so will not hear of this.
	for line := range bytes.Lines(file.pending[file.journaled:]) {
		if head, ok := logfile.ParseHead(line[:len(line)-1]); ok && head.Is(logfile.KindOutcome) {
			l.outage.hold(head.Body)
		}
	}
	written := file.bytes + int64(file.written)
	file.pending, file.written = file.pending[:file.journaled], file.journaled
	// recover insists on the first cut, and makes the second needless. A file that another program has cut is left as found.
	if found, err := file.Stat(); err == nil && found.Size() < written {
		file.cutShort = true
	} else {
		_ = file.Truncate(file.bytes + int64(file.journaled))
	}
	_ = file.journal.cut(file.journaled)
	l.synced.Broadcast()
	l.warn("%v; every call is refused until it can be written again", err)
}

// recover tries to end an outage. No sync may be under way.
func (l *Log) recover() {
	if err := l.reopen(); err != nil {
		if l.outage.warn.due(warnEvery) {
			l.warn("the audit log still cannot be written: %v", err)
		}
		return
	}
	l.warn("the audit log is being written again, after %v", time.Since(l.outage.since).Round(time.Millisecond))
	l.outage = outage{}
	l.failure.Store(nil)
}

// reopen goes on in a new file, which begins by saying what happened.
func (l *Log) reopen() error {
	if err := l.claimFolder(); err != nil {
		return err
	}
	o, file, reason := &l.outage, l.file, logfile.ReasonFailure
	incident := Event{Type: logfile.EventRecovered, Error: o.cause.Error(), Details: map[string]string{
		"cause":         "write failed",
		"since":         string(logfile.AppendTime(nil, o.since)),
		"rejected":      strconv.Itoa(o.rejected),
		"outcomes_lost": strconv.Itoa(o.lost),
	}}
	end := file.bytes + int64(len(file.pending))
	if size, err := sizeAt(file.Name(), file.opened); err != nil || file.cutShort || size < file.bytes {
		_ = file.Sync() // if it was only renamed, it can be put back
		reason, incident.Details["cause"] = logfile.ReasonLoss, logfile.CauseLoss
		incident.Details["file"] = filepath.Base(file.Name())
		incident.Details["first_lost"] = strconv.FormatInt(file.first, 10)
		incident.Details["records_lost"] = strconv.FormatInt(l.durable.Size()-file.first, 10)
	} else if err := finishFile(file.Name(), logfile.Copy{Offset: file.bytes, Lines: file.pending}, end); err != nil {
		return err
	}
	if err := l.begin(reason, append(append(incident.appendTo(nil), '\n'), o.held...)); err != nil {
		return err
	}
	_ = l.publish(&l.filed) // upkeep tries again, and warns
	return nil
}

// claimFolder makes the log's folder again if it has gone, with its lock and its keys. It leaves
// alone a folder that holds another log.
func (l *Log) claimFolder() error {
	if _, err := sizeAt(l.dir, l.locked); err != nil {
		if err := l.lockFolder(); err != nil {
			return err
		}
	}
	found, _ := logfile.ReadSmall(filepath.Join(l.dir, logfile.PublicKeyFile)) // one that is unreadable is written again
	if name, _, isKey := strings.Cut(found, "+"); isKey && name != l.key.Name() {
		return fmt.Errorf("%s now holds another log; move it away", l.dir)
	}
	return l.storeKey()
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
