package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// lockPatience is how long to wait for a gateway that is starting or stopping, or for another command.
const lockPatience = 15 * time.Second

// Do is Send, except that if the gateway is not running it does in the state folder what can be done
// there: Halt, Resume, Agents, Issue, Revoke and RotateKey. Only then is load called, and a halt or a resume
// does without it if it fails.
func Do(ctx context.Context, stateDir string, load func() (*config.Config, error), request Request) (*Answer, error) {
	for giveUp := time.Now().Add(lockPatience); ; time.Sleep(50 * time.Millisecond) {
		answer, err := Send(ctx, stateDir, request)
		if !errors.Is(err, ErrNotRunning) {
			return answer, err
		}
		if answer, err = doStopped(stateDir, load, request, err); !errors.Is(err, audit.ErrLocked) {
			return answer, err
		}
		if time.Now().After(giveUp) {
			return nil, fmt.Errorf("nothing was done: a selectgate is using %s but does not answer on %s there; stop that process, and try again", stateDir, socketName)
		}
	}
}

func doStopped(stateDir string, load func() (*config.Config, error), request Request, notRunning error) (*Answer, error) {
	switch request.Action {
	case Halt, Resume, Agents, Issue, Revoke, RotateKey, noteAdd, noteRemove, record:
	default:
		return nil, notRunning
	}
	cfg, err := load()
	if err == nil && !samePath(cfg.StateDir, stateDir) {
		err = fmt.Errorf("%w, and %s is not its configuration", notRunning, cfg.Path)
	}
	if err != nil {
		// With no state folder either, the gateway that is meant is surely elsewhere, and a halt here
		// would only seem to work.
		if _, statErr := os.Stat(stateDir); statErr != nil || request.Action != Halt && request.Action != Resume {
			return nil, err
		}
		cfg = &config.Config{StateDir: stateDir}
	}
	if request.Action == Agents {
		agents, err := login.Inspect(stateDir, cfg.Agents)
		return &Answer{Stopped: true, Agents: agents}, err
	}
	if err := checkOwner(stateDir); err != nil {
		return nil, err
	}
	return change(cfg, request)
}

// change holds the state folder's lock, which comes with the log, while it performs the request.
func change(cfg *config.Config, request Request) (*Answer, error) {
	log, logErr := audit.Open(cfg.StateDir, audit.Options{Redact: cfg.Audit.Redact})
	switch {
	case logErr == nil:
		defer func() { _ = log.Close() }() // the record is synced by then, and the next to open the log signs it
		_, _ = log.AddPolicy(cfg.Policy)   // there is none if the configuration could not be read
	case errors.Is(logErr, audit.ErrLocked), request.Action != Halt && request.Action != Revoke:
		return nil, logErr
	}
	g, err := gate.Stopped(cfg, log)
	if err != nil {
		return nil, err
	}
	answer, err := perform(g, nil, Operator(), request)
	answer.Warnings = g.Lost()
	switch {
	case err != nil:
		return nil, errors.New(strings.Join(append(answer.Warnings, err.Error()), "\n"))
	case answer.Effect.NotSaved != "": // with no gateway to keep it in memory, that is all there was to do
		return nil, fmt.Errorf("nothing was changed: %s", answer.Effect.NotSaved)
	case logErr != nil:
		answer.Effect.NotRecorded = logErr.Error()
	}
	answer.Stopped = true
	return &answer, nil
}

// checkOwner keeps root from leaving files in the state folder that the gateway could not read.
func checkOwner(stateDir string) error {
	info, err := os.Stat(stateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() && os.Geteuid() == 0 {
		owner := userName(int(stat.Uid))
		return fmt.Errorf("nothing was done: the gateway is stopped and %s belongs to %s; run the command as that user, as with `sudo -u %s`", stateDir, owner, owner)
	}
	return nil
}

// samePath reports whether two paths are equal, or lead to the same file.
func samePath(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(first, second)
}
