package dsn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/selectgate/selectgate/internal/host/textfile"
)

const (
	// passwordAge is when a password is fetched again. An AWS IAM token lasts 15 minutes.
	passwordAge    = 10 * time.Minute
	commandTimeout = 10 * time.Second
	maxSourceBytes = 64 << 10
)

// A fetch is one run of password_command, or one reading of dsn_file. The fields after done are set
// before it is closed.
type fetch struct {
	began time.Time
	done  chan struct{}
	// password is that of the fetch before if this one has failed, since it may well be good still.
	password Secret
	err      error
}

// withPassword calls logIn with the password for the target's one server. If that is rejected, and may
// have been replaced since it was fetched, it fetches it again and gives a different one a second try.
func (t Target) withPassword(ctx context.Context, logIn func(Target) error) error {
	if t.PasswordCommand == nil && t.File == "" {
		return logIn(t)
	}
	began := time.Now()
	first, err := t.fetchSince(ctx, began.Add(-passwordAge))
	if err != nil {
		return err
	}
	if t.Password = first.password; first.usable(t) {
		if err = logIn(t); !Rejected(err) {
			return err
		}
	}
	second, waitErr := t.fetchSince(ctx, began)
	switch {
	case waitErr != nil:
		return errors.Join(err, waitErr)
	case second.err != nil:
		return Rejection{errors.Join(err, second.err)}
	case err != nil && second.password == first.password:
		return err
	}
	t.Password = second.password
	return logIn(t)
}

// usable is false while a command has never given a password.
func (f *fetch) usable(t Target) bool { return f.password != "" || t.PasswordCommand == nil }

// fetchSince waits for a fetch that began no earlier than a time, or one that is under way. So one
// command at most runs for a server, and it goes on for the next caller if this one has to leave.
func (t Target) fetchSince(ctx context.Context, since time.Time) (*fetch, error) {
	h, server := t.history, t.Server()
	h.mu.Lock()
	f := h.passwords[server]
	if f == nil || f.finished() && f.began.Before(since) {
		known := t.Password
		if f != nil {
			known = f.password
		}
		f = &fetch{began: time.Now(), done: make(chan struct{}), password: known}
		h.passwords[server] = f
		go t.fill(f)
	}
	h.mu.Unlock()
	select {
	case <-f.done:
		return f, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the password: %w", context.Cause(ctx))
	}
}

func (f *fetch) finished() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (t Target) fill(f *fetch) {
	defer close(f.done)
	source, get := "password_command", t.runCommand
	if t.PasswordCommand == nil {
		source, get = "dsn_file", t.rereadFile
	}
	password, err := get()
	if err == nil {
		f.password = password
		return
	}
	f.err = fmt.Errorf("%s: %w", source, err)
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	t.history.noteError(f.err)
}

// runCommand returns errors that hold nothing of what the command wrote. Its standard error is dropped.
func (t Target) runCommand() (Secret, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, t.PasswordCommand[0], t.PasswordCommand[1:]...) //nolint:gosec // the operator's own
	cmd.Env = append(os.Environ(), "SELECTGATE_HOST="+t.Host, "SELECTGATE_PORT="+strconv.Itoa(t.Port), "SELECTGATE_USER="+t.User)
	// In a group of its own, so that a timeout also ends what it has started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	var output boundedBuffer
	cmd.Stdout, cmd.WaitDelay = &output, time.Second
	err := cmd.Run()
	text, decodeErr := textfile.Decode(output.data)
	switch password := strings.TrimRight(text, "\r\n"); {
	case ctx.Err() != nil:
		return "", fmt.Errorf("it did not finish in %v", commandTimeout)
	case len(output.data) > maxSourceBytes:
		return "", errors.New("it printed more than 64 KiB")
	case err != nil && !errors.Is(err, exec.ErrWaitDelay): // which is only a daemon that it has left behind
		return "", fmt.Errorf("%w; run it by hand, as the gateway's user, to see why", err)
	case password == "":
		return "", errors.New("it printed no password")
	case decodeErr != nil, strings.ContainsAny(password, "\r\n\x00"):
		return "", errors.New("it must print the password alone, on one line")
	default:
		return Secret(password), nil
	}
}

type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(more []byte) (int, error) {
	if b.data = append(b.data, more...); len(b.data) > maxSourceBytes {
		return 0, bytes.ErrTooLarge
	}
	return len(more), nil
}

// rereadFile takes only the password. Another user or server would change what sessions can see, which
// is for a reload to do, on record.
func (t Target) rereadFile() (Secret, error) {
	file, err := os.Open(t.File)
	if err != nil {
		return "", err
	}
	defer file.Close() //nolint:errcheck // only read from
	data, err := io.ReadAll(io.LimitReader(file, maxSourceBytes))
	if err != nil {
		return "", err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return "", err
	}
	now, err := Parse(text)
	if err == nil && (now.User != t.User || now.Database != t.Database || !slices.Contains(now.Servers(), t.Server())) {
		err = errors.New("more than its password has changed; run `selectgate reload`")
	}
	return now.Password, err
}
