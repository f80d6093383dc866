package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"syscall"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

// ErrNotRunning means that no gateway is listening in the state folder.
var ErrNotRunning = errors.New("the gateway is not running")

const (
	answerTimeout  = 30 * time.Second
	maxAnswerBytes = 256 << 20 // room for tens of thousands of sessions, each with its SQL
)

// Record has the running gateway write an event of type "export" or "scorecard" to its log, with
// the calling user as its operator.
func Record(ctx context.Context, stateDir string, event audit.Event) error {
	_, err := Send(ctx, stateDir, Request{Action: record, Event: &event})
	return err
}

// RecordExport has the running gateway note an export. If that fails, it returns what to tell the operator.
func RecordExport(ctx context.Context, stateDir string, job *export.Job, output string) (unrecorded string) {
	switch err := Record(ctx, stateDir, audit.Event{Type: "export", Details: job.Details(output)}); {
	case errors.Is(err, ErrNotRunning):
		return "The gateway is not running here, so this export is not recorded in the log."
	case err != nil:
		return fmt.Sprintf("This export is not recorded in the log: %v", err)
	}
	return ""
}

// RecordAnyway is Record for an event of type "policy_scan". With no gateway running, it writes to the log itself.
func RecordAnyway(ctx context.Context, cfg *config.Config, event audit.Event) error {
	_, err := Do(ctx, cfg.StateDir, func() (*config.Config, error) { return cfg, nil }, Request{Action: record, Event: &event})
	return err
}

// Send gives a request to the running gateway, or returns ErrNotRunning.
func Send(ctx context.Context, stateDir string, request Request) (*Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	conn, err := dial(ctx, stateDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	request.Version = protocolVersion
	if request.Action == Issue && (len(request.Values) > 0 || request.Narrows()) {
		request.Action = issueWithTerms
	}
	// A gateway that refuses a request may hang up in the middle of it, and its answer says why.
	sendErr := json.NewEncoder(conn).Encode(request)
	var answer Answer
	if err := json.NewDecoder(io.LimitReader(conn, maxAnswerBytes)).Decode(&answer); err != nil {
		return nil, fmt.Errorf("the gateway did not answer, so the command may or may not have taken effect: %w", errors.Join(sendErr, err))
	}
	if answer.BadConfig {
		return nil, ConfigError{errors.New(answer.Error)}
	} else if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return &answer, nil
}

func dial(ctx context.Context, stateDir string) (conn net.Conn, err error) {
	err = withSocketPath(stateDir, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w with the state folder %s", ErrNotRunning, stateDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only the gateway's own user may open the control socket in %s; run the command as that user", stateDir)
	case err != nil:
		return nil, fmt.Errorf("opening the control socket in %s: %w", stateDir, err)
	}
	return conn, nil
}
