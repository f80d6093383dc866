package setup_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// Each test here is a way in which a gateway could say that all is well when it is not. They use nothing
// but the program's commands, ports and files, so they can be run against any build.

// A site is a running gateway, with the agents ann and bob.
type site struct {
	*user
	database         *testdb.Server
	gateway          *process
	address, metrics string
}

// A plan gives the upstream's DSN, further keys for ann, and further sections.
type plan struct{ dsn, ann, tail string }

func newSite(t *testing.T, p plan) *site {
	t.Helper()
	s := &site{user: newUser(t), database: dbtest.On(t, testdb.Postgres15), address: freeAddress(t), metrics: freeAddress(t)}
	dbtest.Shop(t, s.database)
	s.env = append(s.env, "SELECTGATE_CONFIG=c.yaml")
	s.configure(p)
	s.serve()
	return s
}

func (s *site) configure(p plan) {
	s.write("c.yaml", fmt.Sprintf(`state_dir: state
listen: {postgres: %q, metrics: %q}
databases: {shop: {dsn: %q}}
agents:
  bob: {password: bob, databases: [shop]}
  ann: {password: ann, databases: [shop], %s}
%s
`, s.address, s.metrics, cmp.Or(p.dsn, s.database.DSN("shop")), p.ann, p.tail))
}

func (s *site) serve() {
	s.gateway = s.start("serve")
	dbtest.Eventually(s.t, "the gateway to start", func() bool { return s.scrape() != "" })
}

func (s *site) scrape() string {
	response, err := http.Get("http://" + s.metrics + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func (s *site) url(agent string) string {
	return fmt.Sprintf("postgres://%s:%[1]s@%s/shop?sslmode=disable", agent, s.address)
}

func (s *site) ask(agent, query string) error {
	_, err := count(s.t, s.url(agent), query)
	return err
}

// want runs a command, and checks its exit status and what it prints.
func (s *site) want(status int, pattern, line string) {
	s.t.Helper()
	if out, errs := s.run(status, "", strings.Fields(line)...); !regexp.MustCompile(pattern).MatchString(out + errs) {
		s.t.Errorf("%s: found no %q in\n%s%s", line, pattern, out, errs)
	}
}

func (s *site) awaitLog(text string) {
	s.t.Helper()
	dbtest.Eventually(s.t, text+" in the gateway's log", func() bool { return strings.Contains(s.gateway.log(), text) })
}

// stored returns the files of the audit log, and what they hold.
func (s *site) stored() (files []string, text string) {
	files, _ = filepath.Glob(filepath.Join(s.dir, "state/audit/*.jsonl"))
	for _, file := range files {
		text += s.read(strings.TrimPrefix(file, s.dir))
	}
	return files, text
}

// refusedAndLong takes about as long to parse as any statement of 150 KB, and never runs.
func refusedAndLong(mark int64) string {
	return fmt.Sprint("SELECT ", mark, " FROM orders WHERE id IN (0", strings.Repeat(",1", 75_000), ") FOR UPDATE")
}

func TestAProxyThatDropsTheSearchPathGivesNoDeniedTable(t *testing.T) {
	server := dbtest.On(t, testdb.Postgres15)
	dbtest.Shop(t, server)
	dbtest.Exec(t, server, "shop", "CREATE SCHEMA reports CREATE TABLE secrets ()")
	defer dbtest.Exec(t, server, "shop", "DROP SCHEMA reports CASCADE")
	pooler := dbtest.PgBouncer(t, server, testdb.SessionPooling, "ignore_startup_parameters = options,search_path,statement_timeout,"+
		"idle_in_transaction_session_timeout,default_transaction_read_only,client_connection_check_interval")
	s := newSite(t, plan{dsn: pooler.DSN("shop"), ann: "tables: {deny: [public.secrets]}"})
	if rows, err := count(t, s.url("ann")+"&options=-c%20search_path%3Dreports", "SELECT count(*) FROM secrets"); rows != 0 || err != nil {
		t.Errorf("got %d rows of a table that is empty, and %v", rows, err)
	}
}

func TestControlsInNameOnlyScoreLittle(t *testing.T) {
	p := plan{tail: "audit: {retention: 1m}", ann: `principal: "-", tables: {allow: ["public.*"]}, limits: {statement_timeout: 2s, max_rows: 50,
    max_bytes: 64KiB, calls_per_minute: 10000000, rows_per_hour: 10000000000, bytes_per_hour: 1TiB, time_per_hour: 1000h}`}
	s := newSite(t, p)
	var logins []struct{ SQL, DSN string }
	out, _ := s.run(0, "", "grants", "--agent", "ann", "--login", "in_name_only", "--json")
	check(t, json.Unmarshal([]byte(out), &logins))
	dbtest.Exec(t, s.database, "shop", logins[0].SQL)
	p.dsn = logins[0].DSN
	s.configure(p)
	s.run(0, "", "reload")
	s.want(1, `"total": ?[12]\.`, "scorecard --agent ann --json --fail-under 3")
}

func TestNoCallRunsUnrecordedOnceTheLogIsTakenAway(t *testing.T) {
	for name, lose := range map[string]func(file string) error{
		"removed": os.Remove,
		"emptied": func(file string) error { return os.Truncate(file, 0) },
		"folder":  func(file string) error { return os.Rename(filepath.Dir(file), filepath.Dir(file)+".old") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, plan{})
			check(t, s.ask("ann", "SELECT 1"))
			files, _ := s.stored()
			check(t, lose(files[0]))
			dbtest.Eventually(t, "a call to run", func() bool { return s.ask("ann", "SELECT 1 AS afterwards") == nil })
			if _, text := s.stored(); !strings.Contains(text, "afterwards") || !strings.Contains(text, `"recovered"`) {
				t.Errorf("the call or the loss is not in the log:\n%s", text)
			}
			s.want(1, "file missing|truncated", "audit verify")
		})
	}
}

func TestTheKillSwitchOutlivesTheConfiguration(t *testing.T) {
	for name, flag := range map[string]string{"a later line": "", "state_dir": " --state-dir state"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, plan{})
			if s.configure(plan{tail: "limits: ["}); flag != "" {
				s.write("c.yaml", `state_dir: "state`)
			}
			s.want(0, "Halted", "halt"+flag)
			s.want(0, "HALTED", "status"+flag)
			s.want(0, "Revoked", "agent revoke bob"+flag)
		})
	}
}

func TestALostHaltIsToldOf(t *testing.T) {
	s := newSite(t, plan{})
	s.run(0, "", "halt")
	s.gateway.stop()
	check(t, os.Remove(filepath.Join(s.dir, "state/halts.json")))
	s.serve()
	s.want(0, "halts.json", "audit export --events")
	s.awaitLog("halts.json is missing")
}

func TestAHaltedAgentCannotFillTheLog(t *testing.T) {
	s := newSite(t, plan{})
	session, err := pgconn.Connect(t.Context(), s.url("ann"))
	check(t, err)
	defer session.Close(t.Context())
	s.run(0, "", "halt", "--agent", "ann")
	err = session.Exec(t.Context(), refusedAndLong(0)).Close()
	if _, text := s.stored(); testgate.Rule(err) != classify.RuleHalted || len(text) > 20_000 || strings.Contains(text, `"fingerprint"`) {
		t.Errorf("got %v, and %d bytes of log", err, len(text))
	}
}

func TestParsingSpendsTheTimeBudget(t *testing.T) {
	s := newSite(t, plan{ann: "limits: {time_per_hour: 5ms}"})
	if first, second := s.ask("ann", refusedAndLong(0)), s.ask("ann", "SELECT 1"); testgate.Rule(second) != classify.RuleBudget {
		t.Errorf("got %v, and then %v", first, second)
	}
}

func TestAnAgentDoesNotWaitBehindAllOfAnothersParses(t *testing.T) {
	const sessions = 10
	s := newSite(t, plan{tail: "limits: {refusals_per_minute: 100000, log_bytes_per_hour: 1TiB, time_per_hour: 1000h, max_running: 20}"})
	var sent, answered atomic.Int64
	var done atomic.Bool
	var flood sync.WaitGroup
	defer flood.Wait()
	defer done.Store(true)
	for range sessions {
		flood.Go(func() {
			for ; !done.Load(); answered.Add(1) {
				_ = s.ask("ann", refusedAndLong(sent.Add(1)))
			}
		})
	}
	dbtest.Eventually(t, "the flood to begin", func() bool { return answered.Load() > 2 })
	dbtest.Eventually(t, "bob to be served before most of ann's sessions", func() bool {
		before := answered.Load()
		err := s.ask("bob", refusedAndLong(sent.Add(1)))
		return testgate.Rule(err) != "" && answered.Load()-before <= sessions/2
	})
}

func TestAMisspeltEntryIsNamed(t *testing.T) {
	s := newSite(t, plan{ann: "tables: {deny: [public.secrtes, customers.email]}"})
	for _, command := range []string{"reload", "doctor"} {
		out, _ := s.command(command).CombinedOutput() // doctor also minds the superuser
		if !regexp.MustCompile(`(?s)public.secrtes.*public.secrets.*customers.email`).Match(out) {
			t.Fatalf("%s said:\n%s", command, out)
		}
	}
	s.gateway.stop()
	s.serve()
	s.awaitLog("public.secrtes")
}

func TestAReloadWithAWrongPasswordChangesNothing(t *testing.T) {
	s := newSite(t, plan{})
	s.configure(plan{dsn: strings.Replace(s.database.DSN("shop"), s.database.Password, "wrong", 1)})
	s.want(2, "databases.shop", "reload")
	check(t, s.ask("ann", "SELECT 1"))
}

func TestStatusShowsADatabaseThatIsDown(t *testing.T) {
	s := newSite(t, plan{dsn: "postgres://nobody@" + freeAddress(t) + "/shop"})
	s.run(0, "", "reload") // which waits for the start's own attempt
	s.want(0, `shop .*DOWN.*refused`, "status")
	if series := s.scrape(); !strings.Contains(series, `database_up{database="shop"} 0`) {
		t.Errorf("the metrics are:\n%s", series)
	}
}

func TestAnAlertSeesTheFirstRefusal(t *testing.T) {
	if series := newSite(t, plan{}).scrape(); !regexp.MustCompile(`calls_total\{agent="ann".*rule="write".*\} 0`).MatchString(series) {
		t.Errorf("the metrics are:\n%s", series)
	}
}

func TestDoctorMissesTheKey(t *testing.T) {
	s := newSite(t, plan{})
	check(t, os.Remove(filepath.Join(s.dir, "state/audit.key")))
	s.want(1, `audit\.key`, "doctor")
}

func TestAReportOfEventsHoldsNoSQL(t *testing.T) {
	s := newSite(t, plan{})
	check(t, s.ask("ann", "SELECT 1 AS confidential"))
	if out, _ := s.command("audit", "export", "--format", "html", "--events").Output(); strings.Contains(string(out), "confidential") {
		t.Error("--events was ignored")
	}
}

func TestAPasswordInTheUsersBoxIsRedacted(t *testing.T) {
	for name, p := range map[string]struct{ tail, line string }{
		"stored": {"audit: {literals: redact}", "audit export --events"}, "exported": {"", "audit export --events --redact"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, plan{tail: p.tail})
			err := s.ask("hunter2", "SELECT 1")
			if out, _ := s.run(0, "", strings.Fields(p.line)...); !strings.Contains(out, "login_failed") || strings.Contains(out, "hunter2") {
				t.Errorf("after %v the events are:\n%s", err, out)
			}
		})
	}
}

func TestProbesAreNotTheAgentsCalls(t *testing.T) {
	s := newSite(t, plan{ann: "principal: analytics, limits: {statement_timeout: 2m, max_rows: 50, max_bytes: 64KiB}"}) // too long to be probed
	_ = s.command("conform", "--agent", "ann").Run()
	_, err := count(t, s.url("ann")+"&application_name=selectgate%20conform", "SELECT 1")
	check(t, err)
	calls, _ := s.run(0, "", "audit", "export")
	if all := strings.Count(calls, "\n"); all < 10 || strings.Count(calls, `"probe":true`) != all-1 || strings.Count(calls, `"principal":"analytics"`) != 1 {
		t.Errorf("of %d calls, %d are marked and %d are the principal's", all, strings.Count(calls, `"probe":true`), strings.Count(calls, `"principal":"analytics"`))
	}
	s.want(0, "<dt>Calls</dt><dd>1</dd>", "audit export --format html")
}

func TestCheckTakesTextAsPeopleSaveIt(t *testing.T) {
	t.Run("UTF-16", func(t *testing.T) {
		newUser(t).run(0, "\xff\xfeT\x00A\x00B\x00L\x00E\x00 \x00t\x00", "check", "--dialect", "postgres")
	})
	t.Run("a no-break space", func(t *testing.T) {
		if out, errs := newUser(t).run(1, "SELECT\u00a01", "check", "--dialect", "postgres"); !strings.Contains(out+errs, "no-break space") {
			t.Errorf("got %s%s", out, errs)
		}
	})
}
