package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

const (
	startTimeout = 5 * time.Minute // generous, for a loaded machine
	stopTimeout  = time.Minute
)

var errExited = errors.New("the server exited")

// An account is the user that servers run as. A nil one is the current user.
type account struct{ uid, gid uint32 }

func serverAccount() (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("finding a user other than root to run the server as: %w", err)
	}
	uid, uidErr := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(nobody.Gid, 10, 32)
	return &account{uint32(uid), uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (a *account) own(path string) error {
	if a == nil {
		return nil
	}
	return os.Lchown(path, int(a.uid), int(a.gid))
}

type process struct {
	*exec.Cmd
	exited chan struct{}
}

// spawn starts a program in the server's folder, with its output added to outputLog.
func (s *Server) spawn(ctx context.Context, program string, args []string) (p *process, err error) {
	output, err := os.OpenFile(s.path(outputLog), os.O_CREATE|os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, output.Close()) }()

	p = &process{exec.CommandContext(ctx, program, args...), make(chan struct{})}
	p.Dir, p.Stdout, p.Stderr = s.dir, output, output
	// PGPASSWORD lets dblink log in to the same server, as the corpus needs, without trusting all of loopback.
	p.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "TZ=UTC", "LC_ALL=C", "PGPASSWORD=" + s.Password}
	// In a group of its own the server does not get the terminal's Ctrl-C before the gateway has stopped.
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.Cancel = func() error { return syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }
	dieWithParent(p.SysProcAttr, s.abort)
	if s.account != nil {
		p.SysProcAttr.Credential = &syscall.Credential{Uid: s.account.uid, Gid: s.account.gid}
	}

	started := make(chan error)
	go func() {
		// The parent-death signal comes when the starting thread ends, so that thread stays here.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := p.Start()
		started <- err
		if err == nil {
			_ = p.Wait() // The outcome is in ProcessState.
		}
	}()
	return p, <-started
}

// run runs a program to its end.
func (s *Server) run(ctx context.Context, program string, args []string) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	p, err := s.spawn(ctx, program, args)
	if err != nil {
		return err
	}
	<-p.exited
	if !p.ProcessState.Success() {
		return errors.Join(ctx.Err(), fmt.Errorf("%s: %s\n%s", program, p.ProcessState, s.lastOutput()))
	}
	return nil
}

// launch starts the server and waits for a login to succeed.
func (s *Server) launch(ctx context.Context, args []string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	p, err := s.spawn(context.WithoutCancel(ctx), s.program, args)
	if err != nil {
		return err
	}
	s.process = p
	for {
		if err = s.ping(ctx); err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%w: %s\n%s", errExited, p.ProcessState, s.lastOutput())
		case <-ctx.Done():
			return fmt.Errorf("waiting for a login: %w\n%s", errors.Join(ctx.Err(), err), s.lastOutput())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s *Server) ping(ctx context.Context) error {
	// If another process took the port, it may never answer.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return s.Exec(ctx, "", "SELECT 1")
}

// Stop shuts the server down, ending its sessions and keeping its data. See Restart.
func (s *Server) Stop() {
	if s.isPostgres() {
		s.end(syscall.SIGINT) // its "fast" shutdown; SIGTERM would wait for the clients
	} else {
		s.end(syscall.SIGTERM)
	}
}

func (s *Server) end(signal syscall.Signal) {
	p := s.process
	if p == nil {
		return
	}
	s.process = nil
	// Signalling fails only if the process has ended already.
	_ = p.Process.Signal(signal)
	select {
	case <-p.exited:
	case <-time.After(stopTimeout):
		_ = p.Process.Kill()
		<-p.exited
	}
}

func (s *Server) lastOutput() string {
	output, err := os.ReadFile(s.path(outputLog))
	if err != nil {
		return err.Error()
	}
	return string(output[max(0, len(output)-2000):])
}
