package clients

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// What testdata/*.sql makes.
const (
	database       = "shop"
	reader         = "reader"
	readerPassword = "reader-password"
	customers      = "10"
)

// loaded holds the servers that have the schema. Only top-level tests use it, one at a time.
var loaded = map[*testdb.Server]bool{}

func loadSchema(t *testing.T, server *testdb.Server) {
	t.Helper()
	if loaded[server] {
		return
	}
	script, err := os.ReadFile(filepath.Join("testdata", string(server.Engine.Dialect())+".sql"))
	if err != nil {
		t.Fatal(err)
	}
	if err := server.CreateDatabase(t.Context(), database); err != nil {
		t.Fatal(err)
	}
	dbtest.Exec(t, server, database, string(script))
	loaded[server] = true
}

// setup has a scope, as the guides suggest, and a cap below the 900 rows of the table "readings".
func setup(server *testdb.Server, moreLimits string) testgate.Setup {
	policy := `tables: {allow: ["public.*", '"Sales".*'], deny: [secrets]}` + "\nfunctions: {allow: [pg_sleep]}"
	if server.Engine.Dialect() == classify.MySQL {
		policy = `tables: {allow: ["shop.*"], deny: [secrets]}` + "\nfunctions: {allow: [sleep]}"
	}
	return testgate.Setup{
		Server: server, Database: database, Policy: policy, Limits: "max_rows: 500, " + moreLimits,
		DSN: dsn.ClientURL(server.Engine.Dialect(), server.Address(), reader, readerPassword, database),
	}
}

// A path is one way for a client to reach the data.
type path struct {
	name, address, user, password, ca string
	gateway                           bool
}

func direct(server *testdb.Server) path {
	return path{name: "direct", address: server.Address(), user: reader, password: readerPassword, ca: server.CAFile()}
}

// through starts without TLS, so that the first login has nothing that an earlier one left behind.
func through(g *testgate.Gateway) []path {
	plain := path{name: "plain", address: g.Addr, user: testgate.Agent, password: testgate.Password, gateway: true}
	secure := plain
	secure.name, secure.ca = "tls", filepath.Join(g.StateDir, "tls.crt")
	return []path{plain, secure}
}

// A line is one line of a program's report.
type line struct{ kind, name, value string }

// run runs a program to its end, calling waits by name when it asks.
func run(t *testing.T, command []string, dialect classify.Dialect, via path, waits map[string]func()) []line {
	t.Helper()
	host, port, err := net.SplitHostPort(via.address)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	program := exec.CommandContext(ctx, command[0], command[1:]...)
	// Nothing is inherited but PATH, so that no PGHOST or ~/.my.cnf sends a client elsewhere.
	program.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "LC_ALL=C.UTF-8", "TZ=UTC",
		"NODE_PATH=" + nodeModules(), "PYTHONHASHSEED=0",
		"DB_DIALECT=" + string(dialect), "DB_HOST=" + host, "DB_PORT=" + port, "DB_USER=" + via.user,
		"DB_PASSWORD=" + via.password, "DB_NAME=" + database, "DB_CA=" + via.ca,
	}
	if via.gateway {
		program.Env = append(program.Env, "DB_GATEWAY=yes")
	}
	var stderr bytes.Buffer
	program.Stderr, program.WaitDelay = &stderr, time.Second
	stdin, err := program.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := program.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := program.Start(); err != nil {
		t.Fatal(err)
	}
	lines := readReport(t, stdout, stdin, waits)
	if err := program.Wait(); err != nil {
		t.Fatalf("%s: the program failed after %d lines: %v\n%s", via.name, len(lines), err, stderr.Bytes()[max(0, stderr.Len()-1500):])
	}
	return lines
}

func readReport(t *testing.T, report io.Reader, answers io.Writer, waits map[string]func()) (lines []line) {
	t.Helper()
	scanner := bufio.NewScanner(report)
	scanner.Buffer(nil, 16<<20)
	for scanner.Scan() {
		kind, rest, _ := strings.Cut(scanner.Text(), "\t")
		name, value, _ := strings.Cut(rest, "\t")
		switch {
		case kind == "same", kind == "refused", kind == "usable":
			lines = append(lines, line{kind, name, value})
		case kind == "wait" && waits[name] != nil:
			waits[name]()
			fmt.Fprintln(answers)
		default:
			t.Errorf("%.1000s", scanner.Text())
		}
	}
	if err := scanner.Err(); err != nil {
		t.Fatal(err)
	}
	return lines
}

func ofKind(lines []line, kind string) []line {
	return slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return l.kind != kind })
}

// compare runs a program on every path, and wants at least the refusals with the given rules.
func compare(t *testing.T, g *testgate.Gateway, command []string, waits map[string]func(), rules ...classify.Rule) {
	t.Helper()
	want := ofKind(run(t, command, g.Dialect, direct(g.Setup.Server), nil), "same")
	if len(want) == 0 {
		t.Fatal("the program reported nothing")
	}
	for _, via := range through(g) {
		t.Run(via.name, func(t *testing.T) {
			got := run(t, command, g.Dialect, via, waits)
			checkSame(t, ofKind(got, "same"), want)
			checkRefusals(t, got, rules)
			t.Logf("%d checks, %d refusals", len(want), len(ofKind(got, "refused")))
		})
	}
	checkNothingElseRefused(t, g)
}

func checkSame(t *testing.T, got, want []line) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("%d checks ended through the gateway, %d directly", len(got), len(want))
	}
	for _, w := range want {
		at := slices.IndexFunc(got, func(g line) bool { return g.name == w.name })
		if at < 0 || got[at] == w {
			continue
		}
		g, from := got[at], 0
		for from < min(len(g.value), len(w.value)) && g.value[from] == w.value[from] {
			from++
		}
		from = max(0, from-100)
		t.Errorf("%s differs; from byte %d:\ngateway: %.400s\n direct: %.400s", w.name, from, g.value[from:], w.value[from:])
	}
}

// A whole message has its rule, its advice and its call.
var refusalText = regexp.MustCompile(`selectgate: ([a-z]+): .{20,}\(call \w+\)`)

func checkRefusals(t *testing.T, lines []line, rules []classify.Rule) {
	t.Helper()
	var seen []classify.Rule
	for _, l := range ofKind(lines, "refused") {
		rule, _, _ := strings.Cut(l.name, ":")
		if found := refusalText.FindStringSubmatch(l.value); found == nil || found[1] != rule {
			t.Errorf("%s: the client shows %.400q", l.name, l.value)
		}
		if !slices.Contains(lines, line{"usable", l.name, customers}) {
			t.Errorf("%s: the connection was not usable afterwards", l.name)
		}
		seen = append(seen, classify.Rule(rule))
	}
	for _, rule := range rules {
		if !slices.Contains(seen, rule) {
			t.Errorf("the client met no refusal with rule %s", rule)
		}
	}
}

// meantToFail matches the statements that the programs expect a refusal for.
var meantToFail = regexp.MustCompile(`DELETE FROM "?orders|(FROM|TABLE) \W?(\w+\W+)?secrets|mysql\.user`)

// checkNothingElseRefused reads the audit log, because drivers swallow errors of their own statements.
func checkNothingElseRefused(t *testing.T, g *testgate.Gateway) {
	t.Helper()
	calls := g.Calls(t)
	if len(calls) == 0 {
		t.Error("the audit log has no calls")
	}
	for _, call := range calls {
		if call.Verdict != "allowed" && !meantToFail.MatchString(call.SQL) {
			t.Errorf("refused: %.300s: %s", call.SQL, call.Error)
		}
	}
}
