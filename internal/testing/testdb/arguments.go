package testdb

import (
	"context"
	"fmt"
	"strconv"
)

// Names in a server's folder.
const (
	dataDir      = "data"
	outputLog    = "output.log"
	statementLog = "statements.log"
	loginFile    = "login"
	certFile     = "cert.pem"
	keyFile      = "key.pem"
)

// initialize makes the data folder and arranges for the superuser's login.
func (s *Server) initialize(ctx context.Context) error {
	if err := s.writeLogin(); err != nil {
		return err
	}
	program, args := s.initializer()
	return s.run(ctx, program, args)
}

// writeLogin writes the file that PostgreSQL reads when its data is made, and MySQL at each start.
func (s *Server) writeLogin() error {
	if s.isPostgres() {
		return s.writeFile(loginFile, []byte(s.Password))
	}
	return s.writeFile(loginFile, fmt.Appendf(nil, `CREATE USER IF NOT EXISTS root@'%%' IDENTIFIED BY '%s';
GRANT ALL ON *.* TO root@'%%' WITH GRANT OPTION;
DROP USER IF EXISTS root@localhost, root@'127.0.0.1', root@'::1';
`, s.Password))
}

func (s *Server) initializer() (program string, args []string) {
	switch {
	case s.isPostgres():
		return s.Bin("initdb"), []string{
			"--pgdata", s.path(dataDir), "--username", s.User, "--pwfile", s.path(loginFile),
			"--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-sync",
		}
	case s.Engine == MariaDB:
		return s.Bin("mariadb-install-db"), append(s.mysqlStorage(), "--skip-test-db", "--skip-name-resolve")
	}
	return s.program, append(s.mysqlStorage(), "--initialize-insecure")
}

func (s *Server) arguments() []string {
	if s.isPostgres() {
		return append(s.postgresArguments(), s.options.Args...)
	}
	return append(s.mysqlArguments(), s.options.Args...)
}

func (s *Server) postgresArguments() []string {
	args := []string{
		"-D", s.path(dataDir), "-h", host, "-p", strconv.Itoa(s.Port), "-k", s.dir,
		"--fsync=off", "--synchronous_commit=off", "--full_page_writes=off", "--autovacuum=off",
		"--shared_buffers=32MB", "--max_connections=300", "--timezone=UTC", "--jit=off",
		// This leaves nothing behind in /dev/shm when the server is killed.
		"--dynamic_shared_memory_type=mmap",
		"--ssl=on", "--ssl_cert_file=" + s.CAFile(), "--ssl_key_file=" + s.path(keyFile),
	}
	if !s.options.NoStatementLog {
		args = append(args, "--log_statement=all")
	}
	return args
}

// mysqlStorage holds the arguments that must be the same when the data is made and when it is served.
func (s *Server) mysqlStorage() []string {
	args := []string{
		"--no-defaults", "--datadir=" + s.path(dataDir), "--tmpdir=" + s.dir,
		"--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0",
		"--innodb-flush-method=nosync", "--innodb-use-native-aio=0",
	}
	if s.Engine == MariaDB {
		return append(args, "--innodb-log-file-size=8M")
	}
	// Given a certificate, MySQL does not spend seconds on making RSA keys for its own.
	return append(args, "--innodb-redo-log-capacity=16M", "--skip-log-bin", "--auto-generate-certs=OFF")
}

func (s *Server) mysqlArguments() []string {
	args := append(s.mysqlStorage(),
		"--bind-address="+host, "--port="+strconv.Itoa(s.Port), "--socket="+s.Socket(), "--pid-file="+s.path("pid"),
		"--init-file="+s.path(loginFile), "--skip-name-resolve", "--max-connections=300",
		"--character-set-server=utf8mb4", "--default-time-zone=+00:00", "--max-allowed-packet=64M",
		"--ssl-cert="+s.CAFile(), "--ssl-key="+s.path(keyFile), "--general-log-file="+s.path(statementLog),
		"--local-infile=1",
	)
	if s.Engine != MariaDB {
		// MariaDB's default already lets INTO OUTFILE write anywhere, so that only the gateway stops it.
		args = append(args, "--secure-file-priv=", "--mysqlx=OFF")
	}
	if !s.options.NoStatementLog {
		args = append(args, "--general-log=1")
	}
	return args
}
