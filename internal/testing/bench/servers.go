package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/selectgate/selectgate/internal/testing/fleettest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A route is one way to a database. No route uses TLS, on either leg.
type route struct {
	port           int
	user, password string
	// process is the proxy on the way, if there is one, and metrics its port for them.
	process *os.Process
	metrics int
	// stateDir is set for a gateway.
	stateDir string
	// database is empty for "bench".
	database string
}

func (r route) url() string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", r.user, r.password, r.port, cmp.Or(r.database, "bench"))
}

func (r route) sysbenchArgs() []string {
	return []string{
		"oltp_point_select", "--db-driver=mysql", "--mysql-host=127.0.0.1", "--mysql-port=" + strconv.Itoa(r.port), "--mysql-user=" + r.user,
		"--mysql-password=" + r.password, "--mysql-db=bench", "--table-size=100000",
	}
}

func direct(server *testdb.Server) route {
	return route{port: server.Port, user: server.User, password: server.Password}
}

const gatewayConfig = `state_dir: state-%[1]d
listen: {%[2]s: "127.0.0.1:%[1]d", metrics: "127.0.0.1:%[3]d"}
databases: {%[4]s}
limits: {max_rows: 10000000, max_connections: 2000, max_running: 64, statement_timeout: 10m, calls_per_minute: 10000000,
  rows_per_hour: 10000000000, bytes_per_hour: 1TiB, time_per_hour: 1000h, log_bytes_per_hour: 1TiB, max_bytes: %[5]s}
agents:
  agent: {password: bench, databases: [%[7]s]}
%[6]s
`

// startGateway starts a gateway. more is added to its configuration.
func (b *bench) startGateway(server *testdb.Server, maxBytes, more string) (route, error) {
	return b.startProgram(b.program, server, maxBytes, more, 0)
}

// startProgram is startGateway for any build, and with aliases further names for its database.
func (b *bench) startProgram(program string, server *testdb.Server, maxBytes, more string, aliases int) (r route, err error) {
	names, databases := "bench", fmt.Sprintf("bench: {dsn: %q}", server.DSN("bench"))
	for i := range aliases {
		names += fmt.Sprint(", bench", i)
		databases += fmt.Sprintf(", bench%d: {dsn: %q}", i, server.DSN("bench"))
	}
	r.user, r.password = "agent", "bench"
	if r.port, err = testdb.FreePort(); err != nil {
		return r, err
	}
	if r.metrics, err = testdb.FreePort(); err != nil {
		return r, err
	}
	r.stateDir = filepath.Join(b.dir, fmt.Sprint("state-", r.port))
	config, err := b.write(fmt.Sprintf("gateway-%d.yaml", r.port),
		fmt.Sprintf(gatewayConfig, r.port, server.Engine.Dialect(), r.metrics, databases, maxBytes, more, names))
	if err == nil {
		r.process, err = b.serve(r.port, program, "serve", "--config", config)
	}
	return r, err
}

func (b *bench) startPgBouncer(server *testdb.Server, mode testdb.PoolMode) (route, error) {
	pooler, err := server.StartPgBouncer(b.ctx, mode, "default_pool_size = 64", "log_connections = 0", "log_disconnections = 0")
	if err != nil {
		return route{}, err
	}
	b.cleanups = append(b.cleanups, pooler.Close)
	return route{port: pooler.Port, user: server.User, password: server.Password}, nil
}

// startStore returns the line of configuration that joins a gateway to a new fleet.
func (b *bench) startStore() (string, error) {
	store, err := fleettest.Start()
	if err != nil {
		return "", err
	}
	b.cleanups = append(b.cleanups, func() error { store.Kill(); return nil })
	return fmt.Sprintf("fleet: {url: %q}", store.URL()), nil
}

func (b *bench) startHAProxy(server *testdb.Server) (r route, err error) {
	r = direct(server)
	if r.port, err = testdb.FreePort(); err != nil {
		return r, err
	}
	config, err := b.write("haproxy.cfg", fmt.Sprintf(`listen mysql
  mode tcp
  timeout connect 5s
  timeout client 1m
  timeout server 1m
  bind 127.0.0.1:%d
  server database %s
`, r.port, server.Address()))
	if err == nil {
		r.process, err = b.serve(r.port, "haproxy", "-db", "-q", "-f", config)
	}
	return r, err
}

func (b *bench) write(name, content string) (string, error) {
	path := filepath.Join(b.dir, name)
	return path, os.WriteFile(path, []byte(content), 0o644)
}

// serve starts a program, waits until it listens on the port, and stops it when the run ends.
func (b *bench) serve(port int, program string, args ...string) (*os.Process, error) {
	if _, err := exec.LookPath(program); err != nil {
		program = filepath.Join("/usr/sbin", program) // which is not on an ordinary user's PATH
	}
	var said strings.Builder
	command := exec.Command(program, args...)
	command.Stderr = &said
	if err := command.Start(); err != nil {
		return nil, err
	}
	stop := sync.OnceValue(func() error {
		err := command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait() // some report the signal as a failure
		return err
	})
	b.cleanups = append(b.cleanups, stop)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline) && b.ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			return command.Process, conn.Close()
		}
	}
	return nil, errors.Join(stop(), fmt.Errorf("%s did not start:\n%s", program, &said))
}

func (b *bench) output(program string, args ...string) (string, error) {
	out, err := exec.CommandContext(b.ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return string(out), nil
}
