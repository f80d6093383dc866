package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// Every method in this file is called with Log.mu held.

// keptBuffer is the most buffer that stays allocated after a large batch.
const keptBuffer = 2 * logfile.MaxJournaled

// A segment is the file being written, with its journal.
type segment struct {
	*os.File
	opened     fileID
	journal    journal
	first, day int64
	// The first bytes of the file are synced.
	bytes int64
	// pending holds the lines after those. The first written bytes of it are in the file, and the first
	// journaled bytes of those are synced in the journal.
	pending            []byte
	written, journaled int
	// end is the number of the first record that is synced in neither.
	end int64
	// awaited is how far end must get for the last caller to return.
	awaited int64
	// The records before number due are awaited in the file itself.
	due int64
	err error // final
	// stated holds the hashes of the policies in the file.
	stated map[string]bool
	// cutShort is set with err if the file turned out to hold less than was written to it.
	cutShort bool
}

func (l *Log) append(now time.Time, body []byte) (seq int64) {
	file, seq := l.file, l.tree.Size()
	start := len(file.pending)
	file.pending = logfile.AppendLine(file.pending, seq, now, body)
	l.tree.Add(file.pending[start : len(file.pending)-1])
	if now = now.Round(0); now.After(l.latest) { // by the wall clock, as readers compare
		l.latest = now
	}
	return seq
}

// write hands the pending lines to the kernel, and reports whether the file is still good.
func (l *Log) write() bool {
	file := l.file
	if file.err == nil && file.written < len(file.pending) {
		if _, err := file.Write(file.pending[file.written:]); err != nil {
			l.fail(err)
		}
		file.written = len(file.pending)
	}
	return file.err == nil
}

// busy reports whether a sync is under way or about to begin. Lines can then be left for it to write.
func (l *Log) busy() bool { return l.syncing || l.file.awaited > l.file.end }

// commit returns when all that has been appended is durable. The first caller to find no sync under
// way does one for everybody, so a lone caller never waits for another goroutine.
func (l *Log) commit() error {
	file, end := l.file, l.tree.Size()
	file.awaited = end
	l.arrived++
	for file.end < end {
		switch {
		case file.err != nil:
			return file.err
		case l.syncing:
			l.synced.Wait()
		default:
			l.gather()
			l.sync(file.due <= l.filed.Size() && len(file.pending) <= logfile.MaxJournaled)
		}
	}
	return nil
}

// gather lets other goroutines run before a sync, so that more callers share it. That only pays in a
// crowd, so it is done only if the last sync served one.
func (l *Log) gather() {
	const crowd, turns = 3, 8
	if l.served >= crowd {
		l.syncing = true
		l.mu.Unlock()
		for range turns {
			runtime.Gosched()
		}
		l.mu.Lock()
		l.syncing = false
	}
	l.served, l.arrived = l.arrived, 0
}

// commitFile returns when all that has been appended is synced in the file itself, or that has failed.
func (l *Log) commitFile() {
	file := l.file
	for file.due = l.tree.Size(); file.due > l.filed.Size() && file.err == nil; {
		if l.syncing {
			l.synced.Wait()
		} else {
			l.sync(false)
		}
	}
}

// sync makes the pending lines durable, in the journal or else in the file itself. It releases the
// lock meanwhile, so that the next batch can gather. No other sync may be under way.
func (l *Log) sync(inJournal bool) {
	l.checkFile()
	if !l.write() {
		l.synced.Broadcast() // the failure may have come during gather, which others are waiting out
		return
	}
	file, tree, length := l.file, l.tree, l.file.written
	target := file.File
	if inJournal {
		header := logfile.JournalHeader{File: file.first, Offset: file.bytes, First: l.filed.Size()}
		if err := file.journal.write(header, file.pending, file.journaled); err != nil {
			l.fail(err)
			return
		}
		target = file.journal.File
	}
	l.syncing = true
	l.mu.Unlock()
	err := l.options.Sync(target)
	l.mu.Lock()
	l.syncing = false
	l.finishSync(target, &tree, length, err)
	if !l.busy() {
		l.write()
	}
}

// finishSync takes the result of a sync of target that covered tree and the first length pending bytes.
func (l *Log) finishSync(target *os.File, tree *logfile.Tree, length int, err error) {
	defer l.synced.Broadcast()
	file := l.file
	if err != nil {
		l.fail(fmt.Errorf("sync %s: %w", filepath.Base(target.Name()), err))
	}
	if file.err != nil { // also if a write failed during the sync, since the file has been cut back
		return
	}
	l.durable, file.end, file.journaled = *tree, tree.Size(), length
	if target != file.File {
		return
	}
	l.filed = *tree
	file.bytes, file.written, file.journaled = file.bytes+int64(length), file.written-length, 0
	rest := file.pending[length:]
	if cap(file.pending) > keptBuffer {
		file.pending = nil
	}
	file.pending = append(file.pending[:0], rest...)
}

func (l *Log) awaitSync() {
	for l.syncing {
		l.synced.Wait()
	}
}

// checkpoint appends a signature over all records, unless the last record is one.
func (l *Log) checkpoint(now time.Time) {
	if l.sealed == l.tree.Size() {
		return
	}
	signed, err := l.tree.Sign(l.key, now)
	if err != nil {
		l.fail(fmt.Errorf("signing a checkpoint: %w", err))
		return
	}
	l.append(now, logfile.AppendText(logfile.AppendKind(nil, logfile.KindCheckpoint), "note", string(signed)))
	l.sealed = l.tree.Size()
}

// seal signs and syncs the file without releasing the lock, so that nothing can follow the
// checkpoint. No sync may be under way.
func (l *Log) seal() error {
	l.checkFolder()
	l.checkpoint(time.Now())
	if len(l.file.pending) > 0 && l.write() {
		l.finishSync(l.file.File, &l.tree, l.file.written, l.options.Sync(l.file.File))
	}
	return l.file.err
}
