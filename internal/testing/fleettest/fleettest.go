// Package fleettest runs a throwaway store on loopback, for tests and benchmarks. The store keeps
// nothing on disk, and on Linux it dies with the process that started it.
package fleettest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A Process is a program that runs until it is killed.
type Process struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}
}

// Spawn starts a program, and waits until ready says that it is.
func Spawn(cmd *exec.Cmd, ready func() bool) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The parent-death signal comes when the starting thread ends, so that thread stays here.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // it ends by being killed
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	for giveUp := time.After(time.Minute); !ready(); {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-giveUp:
		case <-p.exited:
		}
		p.Kill()
		return nil, fmt.Errorf("%s did not start: %s", cmd.Path, &p.output)
	}
	return p, nil
}

// Kill ends the program with SIGKILL, if it still runs.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.exited
}

// FreeAddress is testdb.FreePort as host:port.
func FreeAddress() (string, error) {
	port, err := testdb.FreePort()
	return fmt.Sprintf("127.0.0.1:%d", port), err
}

// Find returns the path of Valkey where scripts/install-servers puts it, or else of the system's
// Valkey or Redis.
func Find() (string, error) {
	candidates := []string{"/opt/selectgate-servers/valkey/bin/valkey-server"}
	if cache, err := os.UserCacheDir(); err == nil {
		candidates = append(candidates, filepath.Join(cache, "selectgate/servers/valkey/bin/valkey-server"))
	}
	for _, candidate := range append(candidates, "valkey-server", "redis-server") {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", errors.New("neither valkey-server nor redis-server is installed; run scripts/install-servers test")
}

// A Store is a running Valkey or Redis with a random password.
type Store struct {
	*Process
	Address, Password string
	settings          []string
}

// Start starts a store. settings are further lines of its configuration.
func Start(settings ...string) (*Store, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	s := &Store{Address: address, Password: rand.Text(), settings: settings}
	return s, s.Revive()
}

// Revive starts a store that was killed, at the same address and empty.
func (s *Store) Revive() error {
	program, err := Find()
	if err != nil {
		return err
	}
	cmd := exec.Command(program, "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf("bind 127.0.0.1\nport %s\nrequirepass %s\nsave \"\"\ndbfilename %s.rdb\n%s\n",
		strings.TrimPrefix(s.Address, "127.0.0.1:"), s.Password, rand.Text(), strings.Join(s.settings, "\n")))
	process, err := Spawn(cmd, func() bool {
		client, err := s.Client()
		if err == nil {
			client.Close()
		}
		return err == nil
	})
	if err == nil {
		s.Process = process
	}
	return err
}

// URL returns the value for fleet.url.
func (s *Store) URL() string { return "redis://:" + s.Password + "@" + s.Address }

// Client returns a direct connection.
func (s *Store) Client() (valkey.Client, error) {
	return valkey.NewClient(valkey.ClientOption{InitAddress: []string{s.Address}, Password: s.Password, DisableCache: true, PipelineMultiplex: -1})
}
