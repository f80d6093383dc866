package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/setup"
)

// A configSource is where a command finds the configuration.
type configSource struct{ flag string }

// configFlag gives a command the --config flag.
func configFlag(cmd *cobra.Command) *configSource {
	source := &configSource{}
	cmd.Flags().StringVar(&source.flag, "config", "", "configuration `FILE` (default $SELECTGATE_CONFIG, then "+config.DefaultPath+")")
	return source
}

// named returns the file that the user asked for, or is empty.
func (s *configSource) named() string { return cmp.Or(s.flag, os.Getenv("SELECTGATE_CONFIG")) }

func (s *configSource) path() string { return cmp.Or(s.named(), config.DefaultPath) }

func (s *configSource) load() (*config.Config, error) {
	cfg, err := config.Load(s.path())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, usagef("%w; name a file with --config, or write one with `selectgate init --upstream DSN`", err)
	case err != nil:
		return nil, usageError{err}
	}
	return cfg, nil
}

// stateDir returns the state folder without needing any secret. With no configuration at all, it is
// the one that `serve --upstream` uses.
func (s *configSource) stateDir() (string, error) {
	dir, err := config.LoadStateDir(s.path())
	if s.named() == "" && errors.Is(err, fs.ErrNotExist) {
		dir, err = setup.UserStateDir()
	}
	if err != nil {
		return "", usageError{err}
	}
	return dir, nil
}

// printJSON writes what --json asks for.
func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
