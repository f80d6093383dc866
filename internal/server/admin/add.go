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
	password := credential.Generate()
	agent.PasswordHash = credential.New(password).Encode()
	edit := configedit.Add
	if rotate {
		edit = configedit.SetPassword
	}
	done, err := editFile(ctx, path, func(text []byte) (*configedit.Change, error) { return edit(text, path, agent) }, func(after *config.Config) Request {
		added := after.Agents[agent.Name]
		return Request{Action: noteAdd, Event: &audit.Event{
			Type: "agent_add", Actor: audit.Actor{Agent: added.Name, Principal: added.Principal}, Policy: after.Hash,
			Details: map[string]string{"databases": strings.Join(added.Databases, ","), "rotate": strconv.FormatBool(rotate)},
		}}
	})
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(done.reloaded.Warnings, func(warning string) bool { return !strings.HasPrefix(warning, "agents."+agent.Name+".") })
	login := newLogin(done.cfg, done.reloaded.Listen, done.cfg.Agents[agent.Name], agent.Name, password)
	return &Added{Login: login, ReloadErr: done.reloadErr, Warnings: append(done.noted.Warnings, own...)}, nil
}

// Removed is what came of Remove. Its Answer has the effect of the revocation.
type Removed struct {
	*Answer
	// ReloadErr is as in Added. The agent's logins have ended whatever it is.
	ReloadErr error
}

// Remove takes an agent out of the configuration file, and reloads the gateway. It revokes the agent
// first, so that its sessions and tokens end even if the reload fails, and on every gateway of a fleet.
func Remove(ctx context.Context, path, name string) (*Removed, error) {
	done, err := editFile(ctx, path, func(text []byte) (*configedit.Change, error) { return configedit.Remove(text, path, name) }, func(after *config.Config) Request {
		return Request{Action: noteRemove, Name: name, Event: &audit.Event{Type: "agent_remove", Actor: audit.Actor{Agent: name}, Policy: after.Hash}}
	})
	if err != nil {
		return nil, err
	}
	return &Removed{done.noted, done.reloadErr}, nil
}

// edited holds the new configuration, and the gateway's answers to the note of it and to the reload.
type edited struct {
	cfg       *config.Config
	noted     *Answer
	reloaded  Answer
	reloadErr error
}

// editFile changes the configuration file, once the gateway has answered the request that note makes, and reloads it.
func editFile(ctx context.Context, path string, edit func([]byte) (*configedit.Change, error), note func(after *config.Config) Request) (*edited, error) {
	// Two commands at once must not each write over the other's change. The file itself cannot carry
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
	change, err := edit(text)
	if err != nil {
		return nil, err
	}
	var noted *Answer
	err = statefile.Rewrite(path, change.Text, func() (err error) {
		noted, err = Do(ctx, change.After.StateDir, func() (*config.Config, error) { return change.Before, nil }, note(change.After))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("changing %s: %w", path, err)
	}
	// The reload comes under the lock too, or it could find the next command's file.
	done := &edited{cfg: change.After, noted: noted}
	done.reloaded, done.reloadErr = reloadWith(ctx, change.After)
	return done, nil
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
