package export

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

type keptError struct{ error }

// Keep marks an error after which ToFile keeps what was written.
func Keep(err error) error { return keptError{err} }

// ToFile has write fill the file at path, or stdout if path is empty or "-". The file is readable by
// its owner only, and appears whole or not at all. It is never one in the log's folder or its key.
func ToFile(path string, stdout io.Writer, logDir string, write func(io.Writer) error) error {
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
	if sameFile(filepath.Dir(path), logDir) || sameFile(path, logDir+".key") {
		return fmt.Errorf("%s would be part of the audit log; choose another place", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".selectgate-export-*")
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return fmt.Errorf("creating %s: %w", path, pathErr.Err)
	} else if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it is gone already if all went well
	result := write(file)
	if _, keep := errors.AsType[keptError](result); result != nil && !keep {
		_ = file.Close()
		return result
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return cmp.Or(os.Rename(file.Name(), path), result)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
