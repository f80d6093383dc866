// Package demo shows the gateway at work on throwaway databases.
//
// Nothing in it is staged: it starts real servers and a real gateway, prints what ordinary drivers
// get back, and fails if that is not what it set out to show. It removes all that it made.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/operator/console"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

const (
	agent    = "demo"
	database = "shop"
	maxRows  = 100
)

// Options choose what is shown.
type Options struct {
	// Dialect is empty for each one whose server is installed.
	Dialect classify.Dialect
	// Once ends the demo after the tour.
	Once    bool
	Version string
}

type demo struct {
	Options
	out      io.Writer
	servers  []*testdb.Server
	password string
	config   *config.Config
}

// Run gives the tour and, unless told otherwise, serves until ctx ends.
func Run(ctx context.Context, out io.Writer, options Options) (err error) {
	// Closing the terminal or the pipe should clean up as Ctrl-C does.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE)

	engines, err := installed(options.Dialect)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "selectgate-demo-")
	if err != nil {
		return err
	}
	d := &demo{Options: options, out: out, password: credential.Generate()}
	defer func() {
		for _, s := range d.servers {
			err = errors.Join(err, s.Close())
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	for _, engine := range engines {
		if err := d.startDatabase(ctx, engine); err != nil {
			return err
		}
	}
	if err := d.configure(filepath.Join(dir, "selectgate.yaml")); err != nil {
		return err
	}
	// The gateway stops after the tour, so that every outcome is in the log and under a signature.
	if err := d.withGateway(ctx, d.tour); err != nil {
		return err
	}
	if err := d.showLog(); err != nil || d.Once {
		return err
	}
	return d.withGateway(ctx, d.invite)
}

// installed picks one engine for each dialect, the system's own where there is one.
func installed(only classify.Dialect) ([]testdb.Engine, error) {
	var engines []testdb.Engine
	var missing error
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		if only != "" && only != dialect {
			continue
		}
		all := testdb.Engines(dialect)
		if i := slices.IndexFunc(all, func(e testdb.Engine) bool { _, err := e.Find(); return err == nil }); i >= 0 {
			engines = append(engines, all[i])
		} else {
			_, err := all[0].Find()
			missing = errors.Join(missing, err)
		}
	}
	if len(engines) == 0 {
		return nil, fmt.Errorf("the demo needs a database server:\n%w", missing)
	}
	return engines, nil
}

func (d *demo) startDatabase(ctx context.Context, engine testdb.Engine) error {
	fmt.Fprintf(d.out, "Starting a throwaway %s server with sample data.\n", product(engine))
	s, err := testdb.Start(ctx, engine, testdb.Options{NoStatementLog: true})
	if err != nil {
		return err
	}
	d.servers = append(d.servers, s)
	if err := s.CreateDatabase(ctx, database); err != nil {
		return err
	}
	return s.Exec(ctx, database, sampleData()...)
}

func product(engine testdb.Engine) string {
	switch {
	case engine.Dialect() == classify.Postgres:
		return "PostgreSQL"
	case engine == testdb.MariaDB:
		return "MariaDB"
	default:
		return "MySQL"
	}
}

// configure writes a real file, so that the other commands can be tried on the demo.
func (d *demo) configure(path string) (err error) {
	var databases, names string
	for _, s := range d.servers {
		databases += fmt.Sprintf("  %s: {dsn: %q}\n", s.Engine.Dialect(), s.DSN(database))
		names += string(s.Engine.Dialect()) + ", "
	}
	text := fmt.Sprintf(`state_dir: state
listen: {postgres: "127.0.0.1:0", mysql: "127.0.0.1:0"}
databases:
%sagents:
  %s:
    password: %q
    databases: [%s]
    tables: {deny: [secrets]}
    columns: {deny: [customers.card], mask: {customers.email: email}}
    rows: {invoices: "region = 'EU'"}
    limits: {max_rows: %d}
`, databases, agent, d.password, strings.TrimSuffix(names, ", "), maxRows)
	text += fmt.Sprintf(trafficAgents, d.password, d.servers[0].Engine.Dialect(), d.servers[len(d.servers)-1].Engine.Dialect())
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	d.config, err = config.Load(path)
	return err
}

func (d *demo) withGateway(ctx context.Context, use func(context.Context, *server.Server) error) error {
	gateway, err := server.Start(ctx, d.config, server.Options{Log: zap.NewNop(), Version: d.Version})
	if err != nil {
		return err
	}
	return errors.Join(use(ctx, gateway), gateway.Close())
}

func (d *demo) agentDSN(gateway *server.Server, dialect classify.Dialect) string {
	return dsn.ClientURL(dialect, gateway.Address(dialect), agent, d.password, database)
}

// invite says how to connect, and keeps the console busy until ctx ends.
func (d *demo) invite(ctx context.Context, gateway *server.Server) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	fmt.Fprintln(d.out, "\n== Try it yourself, from another terminal")
	for _, s := range d.servers {
		dialect := s.Engine.Dialect()
		url := d.agentDSN(gateway, dialect)
		command := "psql " + url
		if dialect == classify.MySQL {
			_, port, _ := strings.Cut(gateway.Address(dialect), ":")
			command = fmt.Sprintf("mysql -h 127.0.0.1 -P %s -u %s -p%s %s", port, agent, d.password, database)
		}
		fmt.Fprintf(d.out, "\n%s: %s\n  %s\n", product(s.Engine), url, command)
	}
	served, err := console.Start(console.Options{
		Listen: console.AnyPort, StateDir: d.config.StateDir, Config: func() (*config.Config, error) { return config.Load(d.config.Path) },
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\nYour calls in the audit log:\n  %s audit tail --agent %s --config %s\n", program, agent, d.config.Path)
	fmt.Fprintf(d.out, "\nThe console, with two more agents at work. The address works once:\n  %s\n", served.URL)
	fmt.Fprintln(d.out, "\nPress Ctrl-C to stop and remove everything.")
	return errors.Join(d.traffic(ctx, gateway), served.Close())
}
