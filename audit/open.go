package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// Open takes the lock on the log in a state folder, making both if need be, and begins a new file.
// It repairs a torn last line, and restores what only the journal holds. It refuses a log whose last
// file has any other damage, since to go on would be to sign that damage; older files are left to
// verification.
func Open(stateDir string, options Options) (*Log, error) {
	options.FileBytes = cmp.Or(options.FileBytes, 64<<20)
	if options.Sync == nil {
		options.Sync = syncData
	}
	if sync, syncing := options.Sync, options.Syncing; syncing != nil {
		options.Sync = func(file *os.File) error {
			defer syncing()()
			return sync(file)
		}
	}
	l := &Log{dir: logfile.Dir(stateDir), options: options}
	l.synced.L = &l.mu
	l.Configure(options.Redact, options.Retention, options.Shipped)
	if err := l.lockFolder(); err != nil {
		return nil, fmt.Errorf("opening the audit log in %s: %w", l.dir, err)
	}
	if err := l.load(stateDir); err != nil {
		if l.file != nil {
			l.file.close()
		}
		_ = l.lock.Close()
		return nil, fmt.Errorf("opening the audit log in %s: %w", l.dir, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { l.upkeep(ctx) })
	l.stop = func() { cancel(); running.Wait() }
	return l, nil
}

// lockFolder locks the folder itself, which unlike a lock file cannot be removed by mistake. It lets
// go of any folder that was there before.
func (l *Log) lockFolder() error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	dir, opened, err := openFile(l.dir, os.O_RDONLY)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = dir.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return ErrLocked
		}
		return fmt.Errorf("locking it: %w", err)
	}
	_ = l.lock.Close() // only read from, or nil
	l.lock, l.locked = dir, opened
	return nil
}

func (l *Log) load(stateDir string) error {
	snapshot, err := logfile.Snap(stateDir)
	if errors.Is(err, logfile.ErrNoLog) {
		if err = l.create(); err == nil {
			snapshot, err = logfile.Snap(stateDir)
		}
	}
	if err != nil {
		return err
	}
	incident, err := l.resume(snapshot)
	if err == nil {
		err = l.loadKey(snapshot)
	}
	if _, ok := errors.AsType[*logfile.Damage](err); ok || errors.Is(err, errKey) {
		return fmt.Errorf("%w. Nothing was changed. Restore it from a backup, or move the folder aside as evidence and a new log will begin", err)
	} else if err != nil {
		return err
	}
	if err := l.storeKey(); err != nil {
		return err
	}
	reason := logfile.ReasonCreated
	if len(snapshot.Files) > 0 {
		reason = logfile.ReasonOpened
		// This also syncs what a killed process had only written.
		last := snapshot.Files[len(snapshot.Files)-1]
		if err := finishFile(last.Path, last.Journaled, last.Size); err != nil {
			return err
		}
	}
	if err := l.begin(reason, incident); err != nil {
		return err
	}
	return l.publish(&l.filed)
}

// resume verifies the last file, takes up its tree, and shortens its Size by a torn line. If the last
// writer left anything torn, lost or unsigned, it returns a line with the body of an event that says so.
func (l *Log) resume(snapshot *logfile.Snapshot) (incident []byte, err error) {
	last := max(0, len(snapshot.Files)-1)
	verifier := logfile.NewVerifier(snapshot, last, logfile.Trust{})
	details := map[string]string{}
	sealed := true
	err = verifier.Run(context.Background(), func(line logfile.Line, head *logfile.Head) error {
		if line.Torn {
			snapshot.Files[last].Size = line.Offset
			details["torn_bytes"] = strconv.Itoa(len(line.Bytes))
			details["torn_sha256"] = fmt.Sprintf("%x", sha256.Sum256(line.Bytes))
		} else {
			sealed = head != nil && head.Is(logfile.KindCheckpoint)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	summary := verifier.FinishAfterCrash()
	if summary.Damage != nil {
		return nil, fmt.Errorf("it is damaged at %w", summary.Damage)
	}
	l.durable = verifier.Tree
	if len(snapshot.Files) > 0 {
		header, err := snapshot.Files[last].Header()
		if err != nil {
			return nil, err
		}
		if l.latest, err = time.Parse(logfile.TimeLayout, max(header.Latest, summary.Latest)); err != nil {
			return nil, err
		}
		if lost := snapshot.Files[last].Journaled.Lost; lost > 0 {
			details["restored_bytes"] = strconv.Itoa(lost)
		}
	}
	if !sealed {
		details["unsigned_from"] = strconv.FormatInt(summary.Signed, 10)
		details["unsigned_records"] = strconv.FormatInt(summary.End-summary.Signed, 10)
	}
	if len(details) == 0 {
		return nil, nil
	}
	details["cause"] = "unclean stop"
	l.warn("the audit log was not closed cleanly: %s records were unsigned, and %d bytes of an unfinished record are removed",
		cmp.Or(details["unsigned_records"], "no"), summary.TornBytes)
	event := Event{Type: logfile.EventRecovered, Details: details}
	return append(event.appendTo(nil), '\n'), nil
}

// publish replaces the checkpoint file. It takes only a tree that is synced in the files, so that a
// checkpoint which leaves the host is one that they will always extend.
func (l *Log) publish(filed *logfile.Tree) error {
	signed, err := filed.Sign(l.key, time.Now())
	if err != nil {
		return err
	}
	return statefile.Replace(filepath.Join(l.dir, logfile.CheckpointFile), signed)
}
