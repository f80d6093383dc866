package audit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	syncEvery  = 100 * time.Millisecond // the longest that a record waits for its file to be synced
	signEvery  = time.Second            // the longest that a record waits for a signature
	tidyEvery  = time.Minute            // retention and free space
	retryEvery = 500 * time.Millisecond // after a failure
	warnEvery  = time.Hour
)

// A chore is done at most once in its period.
type chore struct{ last time.Time }

func (c *chore) due(period time.Duration) bool {
	if time.Since(c.last) < period {
		return false
	}
	c.last = time.Now()
	return true
}

// upkeep does all that no caller waits for.
func (l *Log) upkeep(ctx context.Context) {
	ticker := time.NewTicker(syncEvery)
	defer ticker.Stop()
	var chores chores
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.tend(&chores)
		}
	}
}

type chores struct {
	sign, tidy, warnPublish, warnRetention, warnSpace chore
	published                                         int64 // the size of the checkpoint
}

// tend is one round of upkeep.
func (l *Log) tend(c *chores) {
	l.tending.Lock()
	defer l.tending.Unlock()
	signing := c.sign.due(signEvery)
	filed := l.flush(signing)
	if signing && l.Err() == nil && filed.Size() != c.published {
		if err := l.publish(&filed); err == nil {
			c.published = filed.Size()
		} else if c.warnPublish.due(warnEvery) {
			l.warn("saving the audit log's checkpoint: %v", err)
		}
	}
	if !c.tidy.due(tidyEvery) {
		return
	}
	if err := l.expire(); err != nil && c.warnRetention.due(warnEvery) {
		l.warn("applying audit.retention: %v", err)
	}
	if free, total, err := diskSpace(l.dir); err == nil && lowOnSpace(free, total) && c.warnSpace.due(warnEvery) {
		l.warn("the disk that holds %s has %d MiB free of %d MiB; when it is full, every call is refused. Free some space or set audit.retention",
			l.dir, free>>20, total>>20)
	}
}

// flush looks that the files are in their places and syncs the last, or retries a failed log. It returns the tree that is synced in the files.
func (l *Log) flush(sign bool) logfile.Tree {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkFolder()
	if l.Err() != nil {
		l.awaitSync()
		if l.outage.retry.due(retryEvery) {
			l.recover()
		}
		return l.filed
	}
	// A day's file must end even if no call follows, or it would never expire.
	if l.retention.Load() > 0 {
		l.rotateIfDue()
	}
	if sign && l.Err() == nil {
		l.checkpoint(time.Now())
	}
	l.commitFile()
	return l.filed
}

// expire removes the files whose records are all older than the retention and, if the log is
// shipped, have all arrived. It records and signs that first, and goes oldest first, so that the log
// verifies wherever it is interrupted.
func (l *Log) expire() error {
	retention := time.Duration(l.retention.Load())
	if retention <= 0 {
		return nil
	}
	files, err := logfile.List(l.dir)
	if err != nil {
		return err
	}
	shipped, err := cursor.Load(filepath.Dir(l.dir))
	if err != nil || l.shipped.Load() && !shipped.Active { // a cursor that is missing shows nothing to have left
		return err
	}
	cutoff := time.Now().Add(-retention)
	expired := logfile.FirstSince(files, cutoff)
	for expired > 0 && files[expired].First > shipped.Held() {
		expired--
	}
	if expired == 0 {
		return nil
	}
	event := Event{Type: logfile.EventRetention, Details: map[string]string{
		"first_removed":   strconv.FormatInt(files[0].First, 10),
		logfile.FirstKept: strconv.FormatInt(files[expired].First, 10),
		"files":           strconv.Itoa(expired),
		"older_than":      string(logfile.AppendTime(nil, cutoff)),
	}}
	seq, err := l.record("", event.appendTo(nil))
	if err != nil {
		return err
	}
	filed := l.flush(true)
	if filed.Size() <= seq {
		return errors.New("the record of the removal could not be signed, so nothing was removed")
	}
	if err := l.publish(&filed); err != nil {
		return err
	}
	for _, file := range files[:expired] {
		if err := os.Remove(file.Path); err != nil {
			return err
		}
		if err := statefile.SyncDir(filepath.Dir(file.Path)); err != nil {
			return err
		}
	}
	return nil
}

func diskSpace(dir string) (free, total uint64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, 0, err
	}
	return stat.Bavail * uint64(stat.Bsize), stat.Blocks * uint64(stat.Bsize), nil
}

// lowOnSpace holds under a tenth of the disk, or under 1 GiB, which one agent may write in an hour.
// A small disk gets until it is half full, and a huge one until 50 GiB are left.
func lowOnSpace(free, total uint64) bool {
	return free < min(max(total/10, 1<<30), total/2, 50<<30)
}
