package testdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// A PoolMode says how long PgBouncer lends a server connection to one client.
type PoolMode string

// The values of PgBouncer's pool_mode.
const (
	SessionPooling     PoolMode = "session"
	TransactionPooling PoolMode = "transaction"
)

// A PgBouncer stands in front of every database of one PostgreSQL server, and takes that server's logins.
type PgBouncer struct {
	Port  int
	front *Server
}

// FindPgBouncer returns the path of the program, or an error that says how to install it.
func FindPgBouncer() (string, error) {
	for _, candidate := range []string{"pgbouncer", "/usr/sbin/pgbouncer"} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", errors.New("pgbouncer is not installed; run scripts/install-servers test")
}

const pgBouncerConfig = `[databases]
* = host=%[1]s port=%[2]d
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]d
unix_socket_dir =
server_tls_sslmode = disable
auth_type = scram-sha-256
auth_file = users.txt
auth_user = %[4]s
admin_users = %[4]s
pool_mode = %[5]s
%[6]s
`

// StartPgBouncer starts PgBouncer with its own defaults. settings are further lines of the section
// [pgbouncer], such as "ignore_startup_parameters = options" or "default_pool_size = 1".
func (s *Server) StartPgBouncer(ctx context.Context, mode PoolMode, settings ...string) (*PgBouncer, error) {
	program, err := FindPgBouncer()
	if err != nil {
		return nil, err
	}
	front := &Server{Engine: s.Engine, User: s.User, Password: s.Password, program: program, abort: syscall.SIGKILL}
	if err := front.makeFolder("pgbouncer"); err != nil {
		return nil, err
	}
	err = front.onFreePort(func() error {
		users := fmt.Appendf(nil, "%q %q\n", s.User, s.Password)
		config := fmt.Appendf(nil, pgBouncerConfig, host, s.Port, front.Port, s.User, mode, strings.Join(settings, "\n"))
		if err := errors.Join(front.writeFile("users.txt", users), front.writeFile("pgbouncer.ini", config)); err != nil {
			return err
		}
		return front.launch(ctx, []string{"pgbouncer.ini"})
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting PgBouncer: %w", err), front.Close())
	}
	return &PgBouncer{Port: front.Port, front: front}, nil
}

// Address returns host:port.
func (p *PgBouncer) Address() string { return p.front.Address() }

// DSN returns the superuser's URL for a database behind the pooler. The database "pgbouncer" is its console.
func (p *PgBouncer) DSN(database string) string { return p.front.DSN(database) }

// Open returns connections through the pooler as the superuser, which the caller closes.
func (p *PgBouncer) Open(database string) (*sql.DB, error) { return p.front.Open(database) }

// Close ends the pooler and removes its files.
func (p *PgBouncer) Close() error { return p.front.Close() }
