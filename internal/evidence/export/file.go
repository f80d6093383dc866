package export

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/selectgate/selectgate/internal/host/statefile"
)

type keptError struct{ error }

// Keep marks an error after which ToFile keeps what was written.
func Keep(err error) error { return keptError{err} }

// ToFile has write fill the file at path, or stdout if path is empty or "-". The file is readable by
// its owner only, and appears whole or not at all. It is never one in a log's folder or its key.
func ToFile(path string, stdout io.Writer, logDir string, write func(io.Writer) error, otherLogs ...string) error {
	if path == "" || path == "-" || path == "/dev/stdout" {
		return write(stdout)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return cmp.Or(write(pipe), pipe.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	for _, logDir := range append(otherLogs, logDir) {
		if sameFile(filepath.Dir(path), logDir) || sameFile(path, logDir+".key") {
			return fmt.Errorf("%s would be part of the audit log; choose another place", path)
		}
	}
	var kept error
	err := statefile.ReplaceWith(path, func(draft *os.File) error {
		err := write(draft)
		if _, keep := errors.AsType[keptError](err); keep {
			kept, err = err, nil
		}
		return err
	})
	if pathErr, ok := err.(*os.PathError); ok && filepath.Dir(pathErr.Path) == filepath.Dir(path) { //nolint:errorlint // only the draft's own
		return fmt.Errorf("writing %s: %w", path, pathErr.Err)
	}
	return cmp.Or(err, kept)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
