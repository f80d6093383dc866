// Package testdb runs throwaway database servers on loopback, for the tests and for `selectgate demo`.
//
// A server keeps everything in one temporary folder, has a superuser with a random password, offers
// TLS, and is not durable. It never runs as root, and on Linux it dies with the process that started it.
package testdb

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// An Engine is one kind and version of server. Its value is the name that the corpus uses.
type Engine string

// The engines that the gateway is tested on.
const (
	Postgres15 Engine = "pg15"
	Postgres18 Engine = "pg18"
	MariaDB    Engine = "mariadb1011"
	MySQL8     Engine = "mysql84"
	MySQL9     Engine = "mysql96"

	Postgres14 Engine = "pg14"
	MySQL80    Engine = "mysql80"
)

// Older lists the engines that a test runs on only when it is asked to. Engines leaves them out.
var Older = []Engine{Postgres14, MySQL80}

// Engines lists the engines of the given dialects, or all of them, with each dialect's newest last.
func Engines(dialects ...classify.Dialect) []Engine {
	return slices.DeleteFunc([]Engine{Postgres15, Postgres18, MariaDB, MySQL8, MySQL9}, func(e Engine) bool {
		return len(dialects) > 0 && !slices.Contains(dialects, e.Dialect())
	})
}

// Dialect returns the dialect that the engine speaks.
func (e Engine) Dialect() classify.Dialect {
	if strings.HasPrefix(string(e), "pg") {
		return classify.Postgres
	}
	return classify.MySQL
}

// Find returns the path of the engine's server program, or an error that says how to install it.
//
// Postgres15 and MariaDB stand for the system's own packages, so on a system other than Debian 12
// they may be another version.
func (e Engine) Find() (string, error) {
	var candidates []string
	advice := "run scripts/install-servers all"
	switch e {
	case Postgres15:
		others, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // fails only on a bad pattern
		candidates = slices.Concat([]string{"/usr/lib/postgresql/15/bin/postgres"}, others, []string{"postgres"})
		advice = "install the package postgresql"
	case MariaDB:
		candidates = []string{"/usr/sbin/mariadbd", "mariadbd"}
		advice = "install the package mariadb-server"
	case Postgres14, MySQL80:
		candidates = inPrefixes(map[Engine]string{Postgres14: "postgresql-14/bin/postgres", MySQL80: "mysql-8.0/bin/mysqld"}[e])
		advice = "run scripts/install-servers older"
	case Postgres18:
		candidates = inPrefixes("postgresql-18/bin/postgres")
	case MySQL8:
		candidates = inPrefixes("mysql-8/bin/mysqld")
	case MySQL9:
		candidates = inPrefixes("mysql-9/bin/mysqld")
	default:
		return "", fmt.Errorf("unknown engine %q", e)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			// A server's tools lie beside the program itself, not beside a link to it.
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("%s is not installed (looked for %s); %s", e, strings.Join(candidates, ", "), advice)
}

// inPrefixes lists where scripts/install-servers puts a file. Root's servers run as nobody, who
// cannot enter root's home, so root installs them under /opt.
func inPrefixes(file string) []string {
	paths := []string{filepath.Join("/opt/selectgate-servers", file)}
	if cache, err := os.UserCacheDir(); err == nil && os.Geteuid() != 0 {
		paths = slices.Insert(paths, 0, filepath.Join(cache, "selectgate", "servers", file))
	}
	return paths
}
