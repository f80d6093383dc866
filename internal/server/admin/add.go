package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/configedit"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// Added is what came of Add.
type Added struct {
	Login Login
	// ReloadErr is nil if the running gateway has the change, and ErrNotRunning if there is none.
	ReloadErr error
	Warnings  []string
}

// Add writes an agent with a new password into the configuration file, and reloads the gateway. With
// rotate, it gives an agent that exists a new password instead. The file changes only once the result
// is known to be valid and the change is in the audit log.
func Add(ctx context.Context, path string, agent configedit.Agent, rotate bool) (*Added, error) {
	// Two commands at once must not each write over the other's agent. The file itself cannot carry
	// the lock, since it is replaced.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Close() }()
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("locking %s: %w", folder.Name(), err)
	}
	text, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return nil, err
	}

	password := credential.Generate()
	agent.PasswordHash = credential.New(password).Encode()
	edit := configedit.Add
	if rotate {
		edit = configedit.SetPassword
	}
	change, err := edit(text, path, agent)
	if err != nil {
		return nil, err
	}
	cfg, added := change.After, change.After.Agents[agent.Name]
	var noted *Answer
	err = statefile.Rewrite(path, change.Text, func() (err error) {
		noted, err = Do(ctx, cfg.StateDir, func() (*config.Config, error) { return change.Before, nil }, Request{Action: noteAdd, Event: &audit.Event{
			Type: "agent_add", Actor: audit.Actor{Agent: added.Name, Principal: added.Principal}, Policy: cfg.Hash,
			Details: map[string]string{"databases": strings.Join(added.Databases, ","), "rotate": strconv.FormatBool(rotate)},
		}})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("changing %s: %w", path, err)
	}
	reloaded, err := reloadWith(ctx, cfg)
	own := slices.DeleteFunc(reloaded.Warnings, func(warning string) bool { return !strings.HasPrefix(warning, "agents."+agent.Name+".") })
	return &Added{Login: newLogin(cfg, reloaded.Listen, added, added.Name, password), ReloadErr: err, Warnings: append(noted.Warnings, own...)}, nil
}

func reloadWith(ctx context.Context, cfg *config.Config) (Answer, error) {
	answer, err := Send(ctx, cfg.StateDir, Request{Action: Reload})
	if err != nil {
		return Answer{}, err
	}
	if answer.Policy != cfg.Hash {
		err = errors.New("the gateway's configuration differs from this file as read here; it may use another file, or other variables")
	}
	return *answer, err
}
