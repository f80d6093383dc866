package statefile

import (
	"cmp"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// ReplaceWith has fill write a draft of mode 0600, and then puts it in path's place. The file gets
// its whole content or stays as it was, whenever the power fails.
func ReplaceWith(path string, fill func(draft *os.File) error) error {
	draft, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer draft.Cleanup() //nolint:errcheck // a draft that stays behind is never read
	if err := fill(draft.File); err != nil {
		return err
	}
	if err := draft.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Replace is ReplaceWith for content that is at hand.
func Replace(path string, content []byte) error {
	return ReplaceWith(path, func(draft *os.File) error {
		_, err := draft.Write(content)
		return err
	})
}

// Rewrite replaces the content of an existing file, and keeps its mode and owner.
// confirm is called once the new content is written. If it returns an error, the old file stays.
func Rewrite(path string, content []byte, confirm func() error) error {
	// A link keeps pointing at the file, rather than being replaced by a copy.
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	var old syscall.Stat_t
	if err := syscall.Stat(path, &old); err != nil {
		return err
	}
	return ReplaceWith(path, func(draft *os.File) error {
		_, err := draft.Write(content)
		if err := cmp.Or(err, draft.Chown(int(old.Uid), int(old.Gid)), draft.Chmod(os.FileMode(old.Mode).Perm())); err != nil {
			return err
		}
		return confirm()
	})
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}
