package audit

import (
	"fmt"
	"os"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// Every method in this file is called with Log.mu held.

// keptBuffer is the most buffer that stays allocated after a large batch.
const keptBuffer = 1 << 20

// A segment is the file being written.
type segment struct {
	*os.File
	first, day int64
	// The first bytes of the file, which end before record number end, are synced.
	bytes, end int64
	// pending holds the lines after those, of which the first written bytes are in the file.
	pending []byte
	written int
	err     error // final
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

// commit returns when all that has been appended is durable. The first caller to find no sync under
// way does one for everybody, so a lone caller never waits for another goroutine.
func (l *Log) commit() error {
	file, end := l.file, l.tree.Size()
	for file.end < end {
		switch {
		case file.err != nil:
			return file.err
		case l.syncing:
			l.synced.Wait()
		case l.write():
			tree, length := l.tree, file.written
			l.syncing = true
			l.mu.Unlock()
			err := l.options.Sync(file.File)
			l.mu.Lock()
			l.syncing = false
			l.settle(&tree, length, err)
			l.write()
		}
	}
	return nil
}

// settle takes the result of a sync that covered tree and the first length pending bytes.
func (l *Log) settle(tree *logfile.Tree, length int, err error) {
	defer l.synced.Broadcast()
	file := l.file
	if err != nil {
		l.fail(fmt.Errorf("sync %s: %w", logfile.FileName(file.first), err))
	}
	if file.err != nil { // also if a write failed during the sync, since the file has been cut back
		return
	}
	l.durable = *tree
	file.bytes, file.end, file.written = file.bytes+int64(length), tree.Size(), file.written-length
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
	signed, err := l.tree.Sign(l.signer, now)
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
	l.checkpoint(time.Now())
	if len(l.file.pending) > 0 && l.write() {
		l.settle(&l.tree, l.file.written, l.options.Sync(l.file.File))
	}
	return l.file.err
}
