package testdb

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// initializeFromTemplate copies the engine's template, which takes a fraction of the time that
// initialize does. The first server to find no template leaves its own data as one. A lock makes the
// others wait for that, in other processes too.
func (s *Server) initializeFromTemplate(ctx context.Context) error {
	template, err := s.templatePath()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.options.Templates, 0o700); err != nil {
		return err
	}
	lock, err := os.Create(template + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // nothing was written
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}

	// The password is saved last, so a template that has one is whole.
	passwordFile := template + ".password"
	if password, _ := os.ReadFile(passwordFile); len(password) > 0 {
		s.Password = string(password)
		return errors.Join(s.writeLogin(), copyTree(template, s.path(dataDir), s.account))
	}
	if err := errors.Join(os.RemoveAll(template), s.initialize(ctx)); err != nil {
		return err
	}
	if err := copyTree(s.path(dataDir), template, nil); err != nil {
		return err
	}
	return os.WriteFile(passwordFile, []byte(s.Password), 0o600)
}

// templatePath changes with the server's program and with the arguments that make its data.
func (s *Server) templatePath() (string, error) {
	program, err := os.Stat(s.program)
	if err != nil {
		return "", err
	}
	anywhere := *s
	anywhere.dir = ""
	_, args := anywhere.initializer()
	sum := sha256.Sum256(fmt.Append(nil, s.program, program.Size(), program.ModTime().Unix(), args))
	return filepath.Join(s.options.Templates, fmt.Sprintf("%s-%x", s.Engine, sum[:6])), nil
}

func copyTree(from, to string, owner *account) error {
	if err := os.Mkdir(to, 0o700); err != nil { // PostgreSQL insists on this mode
		return err
	}
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		return err
	}
	return filepath.WalkDir(to, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, owner.own(path))
	})
}
