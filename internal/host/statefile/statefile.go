// Package statefile keeps small files that must survive a crash.
//
// A reader sees the old content or the new, never a mix, and a write that has returned is on disk.
// A file that is damaged, or of another version, is an error and is never taken for an empty one.
// Each file has one writer at a time; the callers see to that.
package statefile

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"` // of Data: against accidents, not against the file's owner
	Data    json.RawMessage `json:"data"`
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Read decodes the file into value. If there is no such file, it leaves value as it is.
func Read(path string, version int, value any) error {
	content, err := os.ReadFile(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var file envelope
	switch err := json.Unmarshal(content, &file); {
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", path, err)
	case file.Version > version:
		return fmt.Errorf("%s has format version %d, from a newer selectgate; this one reads version %d", path, file.Version, version)
	case file.Version != version || file.SHA256 != checksum(file.Data):
		return fmt.Errorf("%s is damaged: its version or checksum does not match", path)
	}
	if err := json.Unmarshal(file.Data, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Write stores value as JSON in a file of mode 0600.
func Write(path string, version int, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	content := fmt.Appendf(nil, `{"version":%d,"sha256":%q,"data":%s}`+"\n", version, checksum(data), data)
	return replace(path, content, func(*os.File) error { return nil })
}

// Rewrite replaces the content of an existing file of any format, and keeps its mode and owner.
// confirm is called once the new content is written. If it returns an error, the old file stays.
func Rewrite(path string, content []byte, confirm func() error) error {
	// A link keeps pointing at the file, rather than being replaced by a copy.
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	old, err := os.Stat(path)
	if err != nil {
		return err
	}
	return replace(path, content, func(draft *os.File) error {
		if owner, ok := old.Sys().(*syscall.Stat_t); ok {
			if err := draft.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
				return err
			}
		}
		if err := draft.Chmod(old.Mode().Perm()); err != nil {
			return err
		}
		return confirm()
	})
}

func replace(path string, content []byte, finish func(draft *os.File) error) (err error) {
	// The name is fixed so that crashes leave one draft at most.
	name := filepath.Clean(path + ".new")
	_ = os.Remove(name) // if one is still there, O_EXCL says so
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = draft.Close()
			_ = os.Remove(name)
		}
	}()
	if _, err := draft.Write(content); err != nil {
		return err
	}
	if err := finish(draft); err != nil {
		return err
	}
	if err := errors.Join(draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(name, path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
