package config_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
)

func TestStateDirIsReadFromABrokenFile(t *testing.T) {
	t.Setenv("STATE", "/srv/state")
	path := filepath.Join(t.TempDir(), "c.yaml")
	for name, c := range map[string]struct{ text, want string }{
		"an open bracket":     {"state_dir: /srv/state # here\nagents: [\n", "/srv/state"},
		"an open quote above": {"audit: {retention: \"90d}\r\nstate_dir: '/srv/state'\r\n", "/srv/state"},
		"a tab":               {"limits:\n\tmax_rows: 5\n\tstate_dir: /srv/state\n", "/srv/state"},
		"an unknown key":      {"# state_dir: /old\nstate_dir: ${STATE}\nlimit: {}\n", "/srv/state"},
		"Latin-1":             {"# caf\xE9\nstate_dir: state\n", filepath.Join(filepath.Dir(path), "state")},
		"JSON":                {`{"state_dir":"\/srv\/state", "agents": {,}`, "/srv/state"},
		"a merge conflict":    {"<<<<<<< a\nstate_dir: /srv/state\n=======\nstate_dir: /srv/other\n>>>>>>> b\n", ""},
		"its own open quote":  {"state_dir: \"/srv/state\nagents: {}\n", ""},
		"run together":        {"state_dir: /srv/state listen: {}\n", ""},
		"no value":            {"state_dir:\nagents: [\n", ""},
		"an unset variable":   {"state_dir: ${SELECTGATE_UNSET}/state\n", ""},
		"misspelt":            {"statedir: /srv/state\n", ""},
	} {
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := config.LoadStateDir(path); got != c.want || errors.Is(err, config.ErrStateDirUnknown) != (c.want == "") {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
