package clients

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// classes is where the Java programs are compiled to.
var classes string

func TestMain(m *testing.M) {
	var err error
	if classes, err = os.MkdirTemp("", "selectgate-clients-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := dbtest.Run(m)
	_ = os.RemoveAll(classes)
	os.Exit(status)
}

// A program returns its command line, or ends the test if something that it needs is not installed.
type program func(*testing.T, *testdb.Server) []string

// installed returns a path in the folder that scripts/install-clients fills.
func installed(name string) string {
	cache, _ := os.UserCacheDir() // without one, the path is not found
	return filepath.Join(cache, "selectgate", "clients", name)
}

func nodeModules() string { return installed("node/node_modules") }

// need takes absolute paths of files and names of commands.
func need(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := exec.LookPath(name)
		if filepath.IsAbs(name) {
			_, err = os.Stat(name)
		}
		if err != nil {
			dbtest.Missing(t, fmt.Errorf("%s is not installed; run scripts/install-clients", name))
		}
	}
}

func python(file string, args ...string) program {
	return func(t *testing.T, _ *testdb.Server) []string {
		need(t, installed("python/.installed"))
		return slices.Concat([]string{installed("python/bin/python"), "-B", filepath.Join("python", file)}, args)
	}
}

// odbc runs a Python program with the path of Debian's psqlODBC.
func odbc(file string) program {
	return func(t *testing.T, server *testdb.Server) []string {
		drivers, _ := filepath.Glob("/usr/lib/*/odbc/psqlodbcw.so") // fails only on a bad pattern
		if len(drivers) == 0 {
			need(t, "/usr/lib/odbc/psqlodbcw.so")
		}
		return python(file, drivers...)(t, server)
	}
}

func node(file string) program {
	return func(t *testing.T, _ *testdb.Server) []string {
		need(t, "node", installed("node/.installed"))
		return []string{"node", filepath.Join("node", file)}
	}
}

var jars = map[classify.Dialect]string{
	classify.Postgres: "/usr/share/java/postgresql.jar",
	classify.MySQL:    "/usr/share/java/mariadb-java-client.jar",
}

// The programs are short, so the optimising compiler and the parallel collector only cost time.
var quickStart = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}

var compileJava = sync.OnceValue(func() error {
	sources, _ := filepath.Glob("java/*.java") // fails only on a bad pattern
	args := []string{"-J" + quickStart[0], "-J" + quickStart[1], "-encoding", "UTF-8", "-Xlint", "-d", classes}
	if out, err := exec.Command("javac", append(args, sources...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("javac: %w\n%s", err, out)
	}
	return nil
})

func java(class string) program {
	return func(t *testing.T, server *testdb.Server) []string {
		jar := jars[server.Engine.Dialect()]
		need(t, "javac", "java", jar)
		if err := compileJava(); err != nil {
			t.Fatal(err)
		}
		return slices.Concat([]string{"java"}, quickStart, []string{"-cp", strings.Join([]string{classes, jar}, ":"), class})
	}
}

// shell runs a script around the server's own command-line client.
func shell(tool, script string) program {
	return func(t *testing.T, server *testdb.Server) []string {
		need(t, server.Bin(tool))
		return []string{"sh", filepath.Join("shell", script+".sh"), server.Bin(tool)}
	}
}
