package audit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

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

// storeKey writes whichever half of the key is not on disk.
func (l *Log) storeKey() error {
	if gone(l.keyPath()) {
		if err := statefile.Replace(l.keyPath(), []byte(l.key.private+"\n")); err != nil {
			return err
		}
	}
	path := filepath.Join(l.dir, logfile.PublicKeyFile)
	if found, _ := logfile.ReadSmall(path); strings.TrimSpace(found) == l.key.public {
		return nil
	}
	return statefile.Replace(path, []byte(l.key.public+"\n"))
}

// create makes a new log's key, and last of all the checkpoint of its empty tree. No two logs share
// a key, so two checkpoints that disagree under one key always prove tampering.
func (l *Log) create() (err error) {
	if !gone(l.keyPath()) {
		aside := l.keyPath() + "." + NewID()
		if err := os.Rename(l.keyPath(), aside); err != nil {
			return err
		}
		l.warn("%s holds no log although there was a key for one; beginning a new log with a new key, and keeping the old key as %s", l.dir, aside)
	}
	if l.key, err = newKey("selectgate/" + NewID()); err != nil {
		return err
	}
	if err := l.storeKey(); err != nil {
		return err
	}
	return l.publish(&l.filed)
}
