// Package setup is behind the commands of the first hour: it writes the file for `init`, keeps the
// state of `serve --upstream`, and judges SQL offline for `check`. What it writes only its owner can
// read, and it overwrites nothing.
package setup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

// Agent is the name of the one agent that a first gateway has.
const Agent = "agent"

// The password file is one line: this prefix, which is its format's version, and the password.
const (
	passwordFile   = "agent-password"
	passwordPrefix = "v1 "
)

// UserStateDir returns the current user's state folder for selectgate, as XDG defines it.
func UserStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "selectgate"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("finding the user's state folder: %w", err)
	}
	return filepath.Join(home, ".local", "state", "selectgate"), nil
}

// Upstream returns the configuration of `serve --upstream`. The agent's password is made at first
// use and kept in stateDir, so that the agent's DSN outlasts a restart. The upstream's is not stored.
func Upstream(target dsn.Target, stateDir, address string) (*config.Config, error) {
	stateDir, err := filepath.Abs(stateDir)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(stateDir, passwordFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data = []byte(passwordPrefix + credential.Generate() + "\n")
		err = create(path, data)
	}
	if err != nil {
		return nil, fmt.Errorf("keeping the agent's password: %w", err)
	}
	password, ok := strings.CutPrefix(strings.TrimSpace(string(data)), passwordPrefix)
	if !ok || len(password) < len(credential.Generate()) {
		return nil, fmt.Errorf("%s is damaged, or from a newer version; remove it to get a new password", path)
	}
	return config.ForUpstream(target, stateDir, address, Agent, dsn.Secret(password)), nil
}

// create writes a new file with mode 0600, and its folders with 0700. It fails if the name is taken.
func create(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
