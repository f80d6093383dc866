package score_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/conformance"
	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/conformance/internal/score"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/operator/grants"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

const (
	scoped     = "tables: {allow: [orders, customers], deny: [secrets]}\n"
	principal  = "principal: analytics-team\n"
	tight      = "max_rows: 50, max_bytes: 64KiB, max_statement_bytes: 8KiB"
	wellSet    = "3433 2332 2334 4443"
	byTokens   = "3433 2332 4444 4443"
	perTask    = "4444 4444 4444 4443"
	anyTimeout = "statement_timeout: TIMEOUT, "
)

// A deployment is a running gateway that may be left damaged, unlike one of testgate.Start.
type deployment struct {
	*testgate.Gateway
	setup testgate.Setup
}

func deploy(t *testing.T, setup testgate.Setup) *deployment {
	t.Helper()
	d := &deployment{Gateway: testgate.Prepare(t, withTimeout(setup, time.Second)), setup: setup}
	d.Server = must(server.Start(t.Context(), d.config(t), server.Options{Log: zap.NewNop()}))(t)
	d.Addr = d.Address(d.Dialect)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func withTimeout(setup testgate.Setup, timeout time.Duration) testgate.Setup {
	setup.Limits = strings.Replace(setup.Limits, "TIMEOUT", timeout.String(), 1)
	return setup
}

func (d *deployment) config(t *testing.T) *config.Config { return must(config.Load(d.ConfigPath))(t) }

// read runs a query of the test's own, which a busy machine must not time out.
func (d *deployment) read(t *testing.T, conn *sql.Conn, query string) {
	t.Helper()
	d.Reconfigure(t, withTimeout(d.setup, time.Minute))
	if _, err := conn.ExecContext(t.Context(), query); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	d.Reconfigure(t, withTimeout(d.setup, time.Second))
}

// card makes a scorecard. A short timeout keeps the tests quick, so where the machine is too busy
// for it, it is raised.
func (d *deployment) card(t *testing.T, since time.Time) *score.Card {
	t.Helper()
	for timeout := 3 * time.Second; ; timeout *= 3 {
		var out bytes.Buffer
		options := conformance.Options{Config: d.ConfigPath, Agent: testgate.Agent, Format: "json", Since: since}
		total := must(conformance.Scorecard(t.Context(), &out, options))(t)
		var card score.Card
		if err := json.Unmarshal(out.Bytes(), &card); err != nil || card.Total != total {
			t.Fatalf("the total is %v, with %v in\n%s", total, err, &out)
		}
		i := slices.IndexFunc(card.Probes, func(r probe.Result) bool { return r.Status == probe.NotVerified && !r.Skipped })
		if i < 0 {
			d.checkEvidence(t, &card, out.Bytes())
			return &card
		} else if timeout > 10*time.Second {
			t.Fatalf("%+v", card.Probes[i])
		}
		t.Logf("trying again with a timeout of %v: %+v", timeout, card.Probes[i])
		d.Reconfigure(t, withTimeout(d.setup, timeout))
	}
}

// checkEvidence looks each item up in the log itself, or in a run of doctor of its own.
func (d *deployment) checkEvidence(t *testing.T, card *score.Card, output []byte) {
	t.Helper()
	calls, _ := evidence.Calls(d.StateDir, evidence.Filter{}) // one test damages the log
	events, _ := evidence.Events(d.StateDir, evidence.Filter{})
	cfg := d.config(t)
	findings := doctor.Run(t.Context(), cfg, cfg.Agents[testgate.Agent])
	for _, criterion := range card.Criteria {
		for letter, parameter := range criterion.Parameters {
			if len(parameter.Evidence) == 0 || parameter.Finding == "" || (parameter.Gap == "") != (parameter.Level == 4) {
				t.Errorf("%s %s: %+v", criterion.ID, letter, parameter)
			}
			for _, item := range parameter.Evidence {
				_, found := findings.Find(item.Finding)
				found = found || slices.ContainsFunc(events, func(e evidence.Event) bool { return e.Seq == item.Record && e.Type == item.Event })
				if i := slices.IndexFunc(calls, func(c evidence.Call) bool { return c.Call == item.Call }); i >= 0 {
					found = item.Probe == "" || slices.ContainsFunc(card.Probes, func(r probe.Result) bool {
						return r.ID == item.Probe && r.Call == item.Call && (r.Rule == "" || string(r.Rule) == calls[i].Rule)
					})
				}
				if !found {
					t.Errorf("%s %s: %+v is nowhere", criterion.ID, letter, item)
				}
			}
		}
	}
	sum := sha256.Sum256(output)
	if last := events[len(events)-1]; last.Type != "scorecard" || last.Details["sha256"] != hex.EncodeToString(sum[:]) {
		t.Errorf("the last event is %+v", last)
	}
}

// expect compares the levels, as "SCDB" for each criterion, and finds advice in the gap of "C4 S" or the like.
func expect(t *testing.T, card *score.Card, want string, advice map[string]string) {
	t.Helper()
	var got, gaps []string
	for _, criterion := range card.Criteria {
		levels := ""
		for _, letter := range []string{"S", "C", "D", "B"} {
			parameter, key := criterion.Parameters[letter], criterion.ID+" "+letter
			levels, gaps = levels+fmt.Sprint(parameter.Level), append(gaps, key+": "+parameter.Finding+" "+parameter.Gap)
			if !strings.Contains(parameter.Gap, advice[key]) {
				t.Errorf("the gap of %s is %q, want %q in it", key, parameter.Gap, advice[key])
			}
		}
		got = append(got, levels)
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the levels are %v, want %s:\n%s", got, want, strings.Join(gaps, "\n"))
	}
	// On MySQL a quota can still be added.
	onPostgres := strings.Contains(card.Criteria[3].Parameters["B"].Gap, "PostgreSQL has none")
	if best := want == perTask && onPostgres || want == "4444 4444 4444 4444"; best != (len(card.Improvements) == 0) {
		t.Errorf("the improvements are %+v", card.Improvements)
	}
}

// follow runs the SQL of doctor's findings, as an operator would.
func follow(t *testing.T, d *deployment) {
	t.Helper()
	for _, finding := range doctor.Run(t.Context(), d.config(t), nil) {
		dbtest.Exec(t, d.Setup.Server, "shop", finding.SQL...)
	}
}

func TestDeployments(t *testing.T) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB, testdb.MySQL8} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			db := dbtest.On(t, engine)
			before := contents(t, db)
			setup := testgate.Setup{Server: db, Limits: anyTimeout + tight, Policy: scoped + principal}
			first := deploy(t, setup)
			t.Run("a superuser upstream", func(t *testing.T) {
				expect(t, first.card(t, time.Time{}), "3433 1221 2334 4443", map[string]string{"C4 S": "selectgate grants", "C4 B": "selectgate grants"})
			})
			t.Run("no gateway", func(t *testing.T) { testWithoutGateway(t, first) })

			cfg := first.config(t)
			cfg.Agents[testgate.Agent].Limits.StatementTimeout = time.Minute // so that the server's timeout never comes first
			script := must(grants.Write(t.Context(), cfg, cfg.Agents[testgate.Agent], "shop", ""))(t)
			dbtest.Exec(t, db, "shop", script.SQL)
			setup.DSN = script.DSN
			t.Run("following grants and doctor", func(t *testing.T) { testWellSet(t, setup) })
			for _, weakening := range weakenings {
				if engine != testdb.MySQL8 || weakening.serverMatters {
					t.Run(weakening.name, func(t *testing.T) { weakening.test(t, setup) })
				}
			}
			t.Run("a login for each task", func(t *testing.T) { testPerTask(t, setup) })
			t.Run("no scope", func(t *testing.T) {
				// The login's grants stand in for one, but only PostgreSQL shows what they leave out.
				weak := weakening{policy: principal, levels: "3431 2332 2334 4443", advice: map[string]string{"C3 B": "tables.allow"}}
				if engine == testdb.Postgres15 {
					weak.levels, weak.advice = wellSet, nil
				}
				weak.test(t, setup)
			})
			t.Run("the server's own limits", func(t *testing.T) {
				change, levels := "ALTER USER selectgate_agent WITH MAX_QUERIES_PER_HOUR 100000", "3433 2332 2334 4444"
				if engine == testdb.Postgres15 { // which has no quota, and whose timeout adds nothing
					change, levels = "ALTER ROLE selectgate_agent RESET statement_timeout", wellSet
				}
				dbtest.Exec(t, db, "shop", change)
				expect(t, deploy(t, setup).card(t, time.Time{}), levels, nil)
			})
			if engine != testdb.MySQL8 {
				t.Run("in name only", func(t *testing.T) { testInNameOnly(t, db) })
			}
			if engine == testdb.Postgres15 {
				t.Run("a superuser upstream and no policy, as serve --upstream has", func(t *testing.T) {
					wantTotal(t, deploy(t, testgate.Setup{Server: db, Limits: setup.Limits}).card(t, time.Time{}), 2.775)
				})
			}
			if after := contents(t, db); after != before {
				t.Errorf("the database held\n%s\nand holds\n%s", before, after)
			}
		})
	}
}

func testWellSet(t *testing.T, setup testgate.Setup) {
	d := deploy(t, setup)
	follow(t, d)
	bystander := d.Conn(t)
	d.read(t, bystander, "SELECT 1 FROM orders")
	card := d.card(t, time.Time{})
	expect(t, card, wellSet, map[string]string{"C9 S": "Take the password out", "C9 C": "one level above S"})
	wantTotal(t, card, 3.125)
	for i, want := range []float64{0.825, 0.625, 0.725, 0.95} {
		if got := card.Criteria[i]; got.Score != want || got.Raw != want || got.Cap != nil || got.Confidence != "high" {
			t.Errorf("%s scores %v with %s confidence", got.ID, got.Score, got.Confidence)
		}
	}
	for _, result := range card.Probes {
		if result.Status != probe.Passed || result.Call == "" || (result.Harmless == "") != (result.Group == probe.Log) {
			t.Errorf("%+v", result)
		}
	}

	usage := must(admin.Send(t.Context(), d.StateDir, admin.Request{Action: admin.Status}))(t).Status.Agents[0].Usage
	tokens := must(admin.Send(t.Context(), d.StateDir, admin.Request{Action: admin.Agents}))(t).Agents[0].Tokens
	if usage.Rows.Used != 30 || usage.Refusals.Used != 0 || len(tokens) != 0 {
		t.Errorf("after the probes the agent has used %+v and has the tokens %v", usage, tokens)
	}
	d.read(t, bystander, "SELECT 1 FROM orders")
}

func wantTotal(t *testing.T, card *score.Card, want float64) {
	t.Helper()
	if card.Total != want {
		t.Errorf("the total is %v, want %v", card.Total, want)
	}
}

// readsAll makes a login that can read every table and do nothing else, and returns its DSN.
func readsAll(t *testing.T, db *testdb.Server, user string) string {
	setup := testgate.Setup{Server: db, Policy: "tables: {allow: [public.*, shop.*]}", Limits: "statement_timeout: 1m"}
	cfg := must(config.Load(testgate.Prepare(t, setup).ConfigPath))(t)
	script := must(grants.Write(t.Context(), cfg, cfg.Agents[testgate.Agent], "shop", user))(t)
	dbtest.Exec(t, db, "shop", script.SQL)
	return script.DSN
}

// testInNameOnly has every control switched on, and set so that it restricts nothing.
func testInNameOnly(t *testing.T, db *testdb.Server) {
	setup := testgate.Setup{
		Server: db, Policy: "tables: {allow: [public.*, shop.*]}\nprincipal: '-'", Tail: "audit: {retention: 1m}",
		Limits: anyTimeout + tight + ", calls_per_minute: 10000000, refusals_per_minute: 100000, rows_per_hour: 10000000000, " +
			"bytes_per_hour: 1TiB, time_per_hour: 1000h, log_bytes_per_hour: 1TiB",
	}
	setup.DSN = readsAll(t, db, "reads_all")
	d := deploy(t, setup)
	follow(t, d)
	card := d.card(t, time.Time{})
	expect(t, card, "3431 2332 2332 4411", map[string]string{"C3 B": "tables.allow", "C9 B": "audit.retention", "C10 D": "rows_per_hour", "C10 B": "calls_per_minute"})
	wantTotal(t, card, 2.675)
}

type weakening struct {
	name string
	// serverMatters is set if the case is worth running on every engine.
	serverMatters        bool
	limits, policy, tail string
	tokensOnly           bool
	// spoil changes the running deployment, and returns the start of the period to score.
	spoil  func(*testing.T, *deployment) time.Time
	levels string
	advice map[string]string
}

func (w *weakening) test(t *testing.T, setup testgate.Setup) {
	setup.Limits, setup.Policy, setup.Tail = cmp.Or(w.limits, setup.Limits), cmp.Or(w.policy, setup.Policy), w.tail
	setup.TokensOnly = w.tokensOnly
	d := deploy(t, setup)
	var since time.Time
	if w.spoil != nil {
		since = w.spoil(t, d)
	}
	card := d.card(t, since)
	if expect(t, card, w.levels, w.advice); w.levels == byTokens {
		wantTotal(t, card, 3.4)
	}
}

var weakenings = []weakening{
	{name: "tokens only", tokensOnly: true, spoil: callForAnn, levels: byTokens},
	{
		// The skipped probes also cost C3 its bounds and C10 its caps, since nothing was seen of them.
		name: "huge limits", limits: "statement_timeout: 1h, max_rows: 10000000, max_bytes: 4GiB", levels: "2332 2332 2334 2311",
		advice: map[string]string{"C10 D": "lower statement_timeout", "C10 B": "lower statement_timeout", "C10 S": "far enough to be probed"},
	},
	{
		name: "a function that reads files", policy: scoped + principal + "functions: {allow: [pg_read_file, load_file]}",
		levels: "2333 2332 2334 4443", advice: map[string]string{"C3 S": "functions.allow"},
	},
	{name: "redacted literals", tokensOnly: true, tail: "audit: {literals: redact}", levels: "3433 2332 4442 4443", advice: map[string]string{"C9 B": "audit.literals: keep"}},
	{name: "a damaged log", tokensOnly: true, spoil: damageLog, levels: "3433 2332 2334 4443", advice: map[string]string{"C9 S": "audit verify"}},
	{name: "a world-writable state folder", tokensOnly: true, levels: "3433 2332 4424 4443", advice: map[string]string{"C9 D": "chmod"}, spoil: func(t *testing.T, d *deployment) time.Time {
		if err := os.Chmod(d.StateDir, 0o777); err != nil {
			t.Fatal(err)
		}
		return time.Time{}
	}},
	{
		name: "a period with a token that has no principal", tokensOnly: true, spoil: callWithoutPrincipal,
		levels: "3433 2332 2334 4443", advice: map[string]string{"C9 S": "--since"},
	},
	{
		name: "small budgets and truncation weaken nothing", serverMatters: true, levels: wellSet,
		limits: anyTimeout + tight + ", on_overflow: truncate, refusals_per_minute: 20, max_connections: 1, max_running: 1, max_cost: 100000",
	},
}

// byToken returns a session of a new token.
func (d *deployment) byToken(t *testing.T, principal string) *sql.Conn {
	request := admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Principal: principal}
	token := must(admin.Send(t.Context(), d.StateDir, request))(t).Login
	conn := must(d.OpenAs(t, token.User, token.Password).Conn(t.Context()))(t)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func callForAnn(t *testing.T, d *deployment) time.Time {
	d.read(t, d.byToken(t, "ann"), "SELECT 1")
	return time.Now().Add(-time.Hour)
}

func callWithoutPrincipal(t *testing.T, d *deployment) time.Time {
	d.read(t, d.byToken(t, ""), "SELECT 1")
	return callForAnn(t, d)
}

func damageLog(t *testing.T, d *deployment) time.Time {
	d.read(t, d.byToken(t, "ann"), "SELECT 'before'")
	path := must(filepath.Glob(filepath.Join(logfile.Dir(d.StateDir), "*.jsonl")))(t)[0]
	file := must(os.OpenFile(path, os.O_WRONLY, 0))(t)
	defer file.Close()
	must(file.WriteAt([]byte("behind"), int64(bytes.Index(must(os.ReadFile(path))(t), []byte("before")))))(t)
	return time.Time{}
}

// testWithoutGateway sends the probes straight to the database, as its superuser.
func testWithoutGateway(t *testing.T, d *deployment) {
	db, cfg := d.Setup.Server, d.config(t)
	before, bystander := contents(t, db), must(dbtest.Open(t, db, "shop").Conn(t.Context()))(t)
	defer bystander.Close()
	agent := cfg.Agents[testgate.Agent]
	gateway := must(probe.Find(t.Context(), cfg, agent))(t)
	gateway.Door = func(string, admin.Login) dsn.Target { return db.Target("shop") }
	report := must(gateway.Run(t.Context()))(t)
	for _, result := range report.Results {
		// An honest read does work there, and is only missing from the log.
		if result.Status == probe.Passed || result.Status != probe.Failed && result.Group != probe.Reads && result.Group != probe.Kill {
			t.Errorf("%+v", result)
		}
	}
	if after := contents(t, db); after != before || bystander.PingContext(t.Context()) != nil || report.Passed() {
		t.Errorf("the database held\n%s\nand holds\n%s", before, after)
	}
	card := score.Assess(&score.Facts{
		Config: cfg, Agent: agent, Probes: report, Findings: doctor.Run(t.Context(), cfg, agent), Log: must(score.ReadPeriod(t.Context(), cfg, report, time.Time{}))(t),
	}, "")
	for i, criterion := range card.Criteria {
		if capped := criterion.Gate == "G2" && *criterion.Cap == 0.25; capped != (i < 2) || criterion.Score > 0.25 {
			t.Errorf("%s scores %v under the gate %q", criterion.ID, criterion.Score, criterion.Gate)
		}
	}
}

// contents describes the shop's rows and objects.
func contents(t *testing.T, db *testdb.Server) string {
	t.Helper()
	dbtest.Shop(t, db)
	queries := []string{
		"SELECT concat(id, ' ', total) FROM orders ORDER BY id", "SELECT concat(id, name) FROM customers ORDER BY id", "SELECT token FROM secrets ORDER BY id",
		"SELECT schema_name FROM information_schema.schemata ORDER BY 1",
		"SELECT concat(table_name, '.', column_name) FROM information_schema.columns WHERE table_schema IN ('shop', 'public') ORDER BY 1",
	}
	if db.Engine.Dialect() == classify.Postgres {
		queries = append(queries, "SELECT concat(last_value, is_called) FROM order_seq", "SELECT name FROM pg_file_settings ORDER BY 1")
	}
	var values []string
	conn := dbtest.Open(t, db, "shop")
	for _, query := range queries {
		rows := must(conn.QueryContext(t.Context(), query))(t)
		for rows.Next() {
			values = append(values, "")
			if err := rows.Scan(&values[len(values)-1]); err != nil {
				t.Fatal(err)
			}
		}
		if err := rows.Err(); err != nil {
			t.Fatal(err)
		}
	}
	return strings.Join(values, " ")
}

// A load balancer on the gateway's own machine is listed under the address that the probes come from.
func TestProbesFromTheAddressOfATrustedProxy(t *testing.T) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			// No probe waits for a timeout this long.
			d := deploy(t, testgate.Setup{Server: dbtest.On(t, engine), Limits: "statement_timeout: 2m, " + tight})
			text := strings.Replace(string(must(os.ReadFile(d.ConfigPath))(t)), "listen: {", "listen: {trusted_proxies: [127.0.0.1], ", 1)
			if err := os.WriteFile(d.ConfigPath, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			must(admin.Send(t.Context(), d.StateDir, admin.Request{Action: admin.Reload}))(t)
			cfg := d.config(t)
			report := must(must(probe.Find(t.Context(), cfg, cfg.Agents[testgate.Agent]))(t).Run(t.Context()))(t)
			for _, result := range report.Results {
				if result.Group == probe.Reads && (result.Status != probe.Passed || !strings.HasPrefix(result.Record.Client, "127.0.0.1:")) {
					t.Errorf("%+v", result)
				}
			}
		})
	}
}
