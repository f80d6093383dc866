package testdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

const host = "127.0.0.1"

// Options change how a server runs. The zero value suits tests.
type Options struct {
	// NoStatementLog turns the statement log off, for benchmarks.
	NoStatementLog bool
	// Args are added to the server's command line, where they win over the defaults.
	Args []string
	// Templates is a folder that keeps one initialised data folder for each engine, to be copied. Servers
	// made from one template have the same password. If it is empty, the server initialises its own.
	Templates string
}

// A Server is a running database server. Stop, Restart and Close must not run at the same time as
// each other; the other methods may.
type Server struct {
	Engine Engine
	Port   int
	// User and Password are the superuser's.
	User, Password string

	options Options
	program string
	dir     string
	account *account
	abort   syscall.Signal // ends the program at once
	process *process
}

// Start makes an empty server and waits until it accepts logins. The context bounds only the start.
func Start(ctx context.Context, engine Engine, options Options) (*Server, error) {
	program, err := engine.Find()
	if err != nil {
		return nil, err
	}
	s := &Server{Engine: engine, User: "root", Password: rand.Text(), options: options, program: program, abort: syscall.SIGKILL}
	if s.isPostgres() {
		s.User, s.abort = "postgres", syscall.SIGQUIT // it must be left to end its own children
	}
	if err := s.makeFolder(string(engine)); err != nil {
		return nil, err
	}
	if err := s.create(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w", engine, err), s.Close())
	}
	return s, nil
}

func (s *Server) makeFolder(name string) (err error) {
	if s.account, err = serverAccount(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "selectgate-"+name+"-"); err != nil {
		return fmt.Errorf("making a folder for %s: %w", name, err)
	}
	return s.account.own(s.dir)
}

func (s *Server) create(ctx context.Context) error {
	initialize := s.initialize
	if s.options.Templates != "" {
		initialize = s.initializeFromTemplate
	}
	if err := errors.Join(s.writeCertificate(), initialize(ctx)); err != nil {
		return err
	}
	return s.onFreePort(func() error { return s.launch(ctx, s.arguments()) })
}

// onFreePort tries a few ports, since another process can take one before the server binds it.
func (s *Server) onFreePort(launch func() error) (err error) {
	for range 3 {
		if s.Port, err = FreePort(); err != nil {
			return err
		}
		if err = launch(); !errors.Is(err, errExited) {
			break
		}
	}
	return err
}

// Restart stops the server if it runs, and starts it again with the same port and data.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	return s.launch(ctx, s.arguments())
}

// Close ends the server and removes its files.
func (s *Server) Close() error {
	s.end(s.abort)
	return os.RemoveAll(s.dir)
}

// Address returns host:port.
func (s *Server) Address() string { return net.JoinHostPort(host, strconv.Itoa(s.Port)) }

// DSN returns the superuser's URL for a database, with TLS off.
func (s *Server) DSN(database string) string {
	u := url.URL{
		Scheme: string(s.Engine.Dialect()), User: url.UserPassword(s.User, s.Password),
		Host: s.Address(), Path: "/" + database, RawQuery: "tls=false",
	}
	if s.isPostgres() {
		u.RawQuery = "sslmode=disable"
	}
	return u.String()
}

// Target returns the superuser's login to a database, with TLS off.
func (s *Server) Target(database string) dsn.Target {
	return dsn.Target{
		Dialect: s.Engine.Dialect(), Host: host, Port: s.Port, Database: database,
		User: s.User, Password: dsn.Secret(s.Password), TLS: dsn.TLS{Mode: "disable"},
	}
}

// Socket returns the server's Unix socket as a dsn.Target's Host names it.
func (s *Server) Socket() string {
	if s.isPostgres() {
		return s.dir
	}
	return s.path("mysql.sock")
}

// Open returns a pool of direct connections as the superuser, which the caller closes. The name may
// be empty for work that needs no database.
func (s *Server) Open(database string) (*sql.DB, error) {
	if s.isPostgres() {
		config, err := pgx.ParseConfig(s.DSN("postgres"))
		if err != nil {
			return nil, err
		}
		if database != "" {
			config.Database = database
		}
		return stdlib.OpenDB(*config), nil
	}
	config := mysql.NewConfig()
	config.Net, config.Addr, config.User, config.Passwd, config.DBName = "tcp", s.Address(), s.User, s.Password, database
	config.MultiStatements = true
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Exec runs scripts in order on one new connection as the superuser. Each may hold many statements.
func (s *Server) Exec(ctx context.Context, database string, scripts ...string) (err error) {
	db, err := s.Open(database)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	for _, script := range scripts {
		if _, err := db.ExecContext(ctx, script); err != nil {
			return fmt.Errorf("running %.60q on %s: %w", script, s.Engine, err)
		}
	}
	return nil
}

// CreateDatabase makes an empty database. It drops any that has the name, which must need no escaping.
func (s *Server) CreateDatabase(ctx context.Context, name string) error {
	if s.isPostgres() {
		return s.Exec(ctx, "", `DROP DATABASE IF EXISTS "`+name+`" WITH (FORCE)`, `CREATE DATABASE "`+name+`"`)
	}
	return s.Exec(ctx, "", "DROP DATABASE IF EXISTS `"+name+"`", "CREATE DATABASE `"+name+"`")
}

// EndOfLog is the offset at which Log reads nothing, and only finds the end.
const EndOfLog = -1

// Log returns the server's own statement log from a byte offset on, and the offset of its end. A
// statement is there before it runs. PostgreSQL's log also holds errors, with the text that caused them.
func (s *Server) Log(offset int64) (text string, end int64, err error) {
	name := statementLog
	if s.isPostgres() {
		name = outputLog
	}
	file, err := os.Open(s.path(name))
	if err != nil {
		return "", 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if offset == EndOfLog {
		end, err = file.Seek(0, io.SeekEnd)
		return "", end, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return "", 0, err
	}
	data, err := io.ReadAll(file)
	return string(data), offset + int64(len(data)), err
}

// ScratchDir makes a folder that the server can read and write. Close removes it.
func (s *Server) ScratchDir() (string, error) {
	dir, err := os.MkdirTemp(s.dir, "scratch-")
	if err != nil {
		return "", err
	}
	return dir, s.account.own(dir)
}

// Bin returns the path of a tool such as psql, pgbench or mysql: the engine's own if it has one,
// otherwise the one on PATH, otherwise the bare name, which will fail to run with a clear error.
func (s *Server) Bin(tool string) string {
	dir := filepath.Dir(s.program)
	for _, candidate := range []string{filepath.Join(dir, tool), filepath.Join(dir, "..", "bin", tool), tool} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return tool
}

func (s *Server) isPostgres() bool { return s.Engine.Dialect() == classify.Postgres }

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) writeFile(name string, data []byte) error {
	if err := os.WriteFile(s.path(name), data, 0o600); err != nil {
		return err
	}
	return s.account.own(s.path(name))
}
