package setup_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

// The tests of this package run the real program: the build that this variable names, or else a new one.
var binary = os.Getenv("SELECTGATE_TEST_PROGRAM")

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	if binary != "" {
		return dbtest.Run(m)
	}
	dir, err := os.MkdirTemp("", "selectgate-binary-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "selectgate")
	if out, err := exec.Command("go", "build", "-o", binary, "../../../cmd/selectgate").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building: %v\n%s", err, out)
		return 1
	}
	return dbtest.Run(m)
}

// A user has a working directory, a state folder and a temporary folder of their own.
type user struct {
	t   *testing.T
	dir string
	env []string
}

func newUser(t *testing.T) *user {
	t.Helper()
	// Unlike t.TempDir, this is short enough for a socket's path, and open to the servers that root starts.
	dir, err := os.MkdirTemp("", "user")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return &user{t, dir, append(os.Environ(), "XDG_STATE_HOME="+dir, "TMPDIR="+dir, "SELECTGATE_CONFIG=")}
}

func (u *user) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.t.Context(), 5*time.Minute)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

func (u *user) write(name, text string) {
	u.t.Helper()
	check(u.t, os.WriteFile(filepath.Join(u.dir, name), []byte(text), 0o600))
}

func (u *user) read(name string) string {
	u.t.Helper()
	data, err := os.ReadFile(filepath.Join(u.dir, name))
	check(u.t, err)
	return string(data)
}

func (u *user) wantPrivate(name string) {
	u.t.Helper()
	info, err := os.Stat(filepath.Join(u.dir, name))
	check(u.t, err)
	if info.Mode().Perm()&0o077 != 0 {
		u.t.Errorf("%s has mode %s", name, info.Mode())
	}
}

// run runs a command to its end and checks its exit status.
func (u *user) run(status int, input string, args ...string) (stdout, stderr string) {
	u.t.Helper()
	var out, errs bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		u.t.Fatalf("%q: %v, want status %d\n%s%s", args, err, status, &out, &errs)
	}
	return out.String(), errs.String()
}

// A process is a command that keeps running.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Scanner

	mu     sync.Mutex
	stderr bytes.Buffer
}

func (u *user) start(args ...string) *process {
	u.t.Helper()
	return u.launch(u.command(args...))
}

func (u *user) launch(cmd *exec.Cmd) *process {
	u.t.Helper()
	p := &process{t: u.t, cmd: cmd}
	stdout, err := p.cmd.StdoutPipe()
	check(u.t, err)
	p.stdout, p.cmd.Stderr = bufio.NewScanner(stdout), p
	check(u.t, p.cmd.Start())
	u.t.Cleanup(func() { _ = p.cmd.Wait() }) // The test's context has ended, which kills it.
	return p
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.Write(data)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.String()
}

// lineWith returns the next line of standard output that holds text.
func (p *process) lineWith(text string) string {
	p.t.Helper()
	for p.stdout.Scan() {
		if strings.Contains(p.stdout.Text(), text) {
			return p.stdout.Text()
		}
	}
	p.t.Fatalf("it ended without printing %q: %v\n%s", text, p.cmd.Wait(), p.log())
	return ""
}

func (p *process) stop() {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	if err := p.cmd.Wait(); err != nil {
		p.t.Fatalf("after SIGTERM: %v\n%s", err, p.log())
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
