package audit

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// A key signs a log's checkpoints.
type key struct {
	note.Signer
	private, public string
}

var errKey = errors.New("the signing key cannot be used")

// keyPath lies outside the log's folder, so that the folder can be copied and handed over.
func (l *Log) keyPath() string { return l.dir + ".key" }

// nextKeyPath holds the new private key during a rotation.
func (l *Log) nextKeyPath() string { return l.keyPath() + ".next" }

func newKey(logName string) (k key, err error) {
	if k.private, k.public, err = note.GenerateKey(rand.Reader, logName); err == nil {
		k.Signer, err = note.NewSigner(k.private)
	}
	return k, err
}

// readKey reads the private half of a public key.
func readKey(path, public string) (key, error) {
	private, err := logfile.ReadSmall(path)
	if err != nil {
		return key{}, fmt.Errorf("%w: %w", errKey, err)
	}
	k := key{private: strings.TrimSpace(private), public: public}
	if k.Signer, err = note.NewSigner(k.private); err != nil {
		return key{}, fmt.Errorf("%w: %s is not a key", errKey, path)
	}
	verifier, err := note.NewVerifier(public)
	if err != nil {
		return key{}, err
	}
	probe := []byte("probe")
	if signature, err := k.Sign(probe); err != nil || !verifier.Verify(probe, signature) {
		return key{}, fmt.Errorf("%w: %s belongs to another log", errKey, path)
	}
	return k, nil
}

// loadKey reads the private key that goes with the log's last handover. After a crash in the middle of
// a rotation, that is the next one.
func (l *Log) loadKey(snapshot *logfile.Snapshot) error {
	keys, err := snapshot.Keyring()
	if err != nil {
		return err
	}
	l.handovers = snapshot.Handovers
	if l.key, err = readKey(l.nextKeyPath(), keys.Current()); err != nil {
		l.key, err = readKey(l.keyPath(), keys.Current())
	}
	return err
}

// storeKey makes the files hold the key in use, and no other key of this log.
func (l *Log) storeKey() error {
	if found, _ := logfile.ReadSmall(l.keyPath()); !gone(l.keyPath()) && !strings.Contains(found, l.key.Name()) {
		aside := l.keyPath() + "." + NewID()
		if err := os.Rename(l.keyPath(), aside); err != nil {
			return err
		}
		l.warn("%s was the key of a log that is no longer in %s, and is kept as %s", l.keyPath(), l.dir, aside)
	}
	for _, half := range [][2]string{{l.keyPath(), l.key.private}, {filepath.Join(l.dir, logfile.PublicKeyFile), l.key.public}} {
		if found, _ := logfile.ReadSmall(half[0]); strings.TrimSpace(found) == half[1] {
			continue
		}
		if err := statefile.Replace(half[0], []byte(half[1]+"\n")); err != nil {
			return err
		}
	}
	_ = os.Remove(l.nextKeyPath()) // if it stays, it is the key in use or one that no handover names
	return nil
}

// create makes a new log's key, and last of all the checkpoint of its empty tree. No two logs share
// a key, so two checkpoints that disagree under one key always prove tampering.
func (l *Log) create() (err error) {
	if l.key, err = newKey("selectgate/" + NewID()); err != nil {
		return err
	}
	if err := l.storeKey(); err != nil {
		return err
	}
	return l.publish(&l.filed)
}

// RotateKey goes on under a new key, which the old one vouches for, and overwrites the old private key.
// operator is the operating-system user who asked.
//
// The change takes effect at one step: when the file that begins with the handover gets its name. The
// new private key is on disk before that, so the next start can finish whatever a crash leaves undone.
func (l *Log) RotateKey(operator string) error {
	l.tending.Lock()
	defer l.tending.Unlock()
	next, err := newKey(l.key.Name())
	if err = cmp.Or(err, l.Err()); err == nil {
		err = l.storeKey() // which finishes an earlier rotation
	}
	if err == nil {
		err = statefile.Replace(l.nextKeyPath(), []byte(next.private+"\n"))
	}
	var filed logfile.Tree
	if err == nil {
		filed, err = l.handOver(next, operator)
	}
	if err != nil {
		return fmt.Errorf("the key was not changed: %w", err)
	}
	if err := cmp.Or(l.storeKey(), l.publish(&filed)); err != nil {
		return fmt.Errorf("the new key is in use, but storing it has to wait for the next start: %w", err)
	}
	return nil
}

// handOver ends the file under the old key, and begins one under the next.
func (l *Log) handOver(next key, operator string) (filed logfile.Tree, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitSync()
	if err := l.seal(); err != nil {
		return filed, err
	}
	old, earlier := l.key, l.handovers
	handover, err := l.tree.HandOver(old, old.public, next.public, time.Now())
	if err != nil {
		return filed, err
	}
	l.key, l.handovers = next, append(slices.Clip(earlier), string(handover))
	event := Event{Type: logfile.EventKey, Operator: operator, Details: map[string]string{"previous_key": old.public, "key": next.public}}
	if err = l.begin(logfile.ReasonKey, append(event.appendTo(nil), '\n')); err != nil {
		l.key, l.handovers = old, earlier
		l.fail(err)
	}
	return l.filed, err
}
