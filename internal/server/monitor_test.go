package server_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// monitored starts a gateway with a metrics port, and returns its operational log too.
func monitored(t *testing.T, setup testgate.Setup) (*testgate.Gateway, *observer.ObservedLogs) {
	t.Helper()
	return monitoredFrom(t, setup, setup.Config())
}

// monitoredFrom is monitored for a file that differs from the setup's.
func monitoredFrom(t *testing.T, setup testgate.Setup, text string) (*testgate.Gateway, *observer.ObservedLogs) {
	t.Helper()
	g := testgate.Prepare(t, setup)
	text = strings.Replace(text, "listen: {", `listen: {metrics: "127.0.0.1:0", `, 1)
	check(t, os.WriteFile(g.ConfigPath, []byte(text), 0o600))
	cfg, err := config.Load(g.ConfigPath)
	check(t, err)
	core, logs := observer.New(zap.InfoLevel)
	g.Server, err = server.Start(t.Context(), cfg, server.Options{Log: zap.New(core), Version: "test", Sync: setup.Sync})
	check(t, err)
	t.Cleanup(func() { check(t, g.Close()) })
	g.Addr = g.Address(g.Dialect)
	return g, logs
}

func get(t *testing.T, g *testgate.Gateway, path string) (status int, body string) {
	t.Helper()
	response, err := http.Get("http://" + g.MetricsAddress() + path)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(text)
}

// scrape returns the gateway's own series, by name without the prefix.
func scrape(t *testing.T, g *testgate.Gateway) map[string]float64 {
	t.Helper()
	_, body := get(t, g, "/metrics")
	series := map[string]float64{}
	for line := range strings.Lines(body) {
		if rest, ours := strings.CutPrefix(line, "selectgate_"); ours {
			name, number, _ := strings.Cut(strings.TrimSpace(rest), " ")
			var err error
			series[name], err = strconv.ParseFloat(number, 64)
			check(t, err)
		}
	}
	return series
}

func TestMetricsCountCallsAndHoldNothingOfTheClients(t *testing.T) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			g, _ := monitored(t, testgate.Setup{Server: dbtest.Newest(t, dialect), Limits: "max_rows: 20, rows_per_hour: 500"})
			conn := g.Conn(t)
			for _, sql := range []string{
				"SELECT 'canary' FROM customers", "SELECT 1", "DELETE FROM canary", "DROP TABLE canary", "canary", "SELECT * FROM orders", "SELECT canary",
			} {
				_, _ = conn.ExecContext(t.Context(), sql) // the metrics say how each ended
			}
			if g.OpenAs(t, "canary", "canary").Ping() == nil {
				t.Fatal("an unknown user logged in")
			}

			got := scrape(t, g)
			for name, want := range map[string]float64{
				`calls_total{agent="agent",outcome="ok",rule="",verdict="allowed"}`:           2,
				`calls_total{agent="agent",outcome="error",rule="",verdict="allowed"}`:        1,
				`calls_total{agent="agent",outcome="overflow",rule="rows",verdict="allowed"}`: 1,
				`calls_total{agent="agent",outcome="refused",rule="write",verdict="refused"}`: 2,
				`calls_total{agent="agent",outcome="refused",rule="parse",verdict="refused"}`: 1,
				`call_duration_seconds_count{agent="agent"}`:                                  4,
				`rows_total{agent="agent"}`:                                                   31,
				`sessions{agent="agent"}`:                                                     1,
				`agent_state{agent="agent",state="active"}`:                                   1,
				`budget_used{agent="agent",limit="rows_per_hour"}`:                            31,
				`budget_limit{agent="agent",limit="rows_per_hour"}`:                           500,
				`budget_limit{agent="agent",limit="time_per_hour"}`:                           1800,
				`build_info{version="test"}`:                                                  1,
				`ready`:                                                                       1,
			} {
				if got[name] != want {
					t.Errorf("%s is %v, want %v", name, got[name], want)
				}
			}
			for name, least := range map[string]float64{
				`audit_sync_duration_seconds_count`: 7, `logins_failed_total`: 1, `result_bytes_total{agent="agent"}`: 31,
			} {
				if got[name] < least {
					t.Errorf("%s is %v, want at least %v", name, got[name], least)
				}
			}
			if _, body := get(t, g, "/metrics"); strings.Contains(body, "canary") {
				t.Errorf("a client's text is in the metrics:\n%s", body)
			}
			manual, err := os.ReadFile("../../docs/operations.md")
			check(t, err)
			for name := range got {
				name, _, _ = strings.Cut(name, "{")
				for _, suffix := range []string{"_bucket", "_sum", "_count"} {
					name = strings.TrimSuffix(name, suffix)
				}
				if !strings.Contains(string(manual), "`selectgate_"+name+"`") {
					t.Errorf("the manual lacks selectgate_%s", name)
				}
			}
		})
	}
}

func TestNotReadyWhileTheLogCannotBeWritten(t *testing.T) {
	var full atomic.Bool
	g, _ := monitored(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Sync: func(file *os.File) error {
		if full.Load() {
			return errors.New("no space left on device")
		}
		return file.Sync()
	}})
	want := func(path string, status int, body string) {
		t.Helper()
		if gotStatus, gotBody := get(t, g, path); gotStatus != status || gotBody != body+"\n" {
			t.Errorf("%s: got %d %q, want %d %q", path, gotStatus, gotBody, status, body)
		}
	}
	conn := g.Conn(t)
	want("/readyz", http.StatusOK, "ok")
	want("/debug/pprof/", http.StatusNotFound, "404 page not found")

	full.Store(true)
	if _, err := conn.ExecContext(t.Context(), "SELECT 1"); testgate.Rule(err) != classify.RuleAudit {
		t.Fatalf("got %v", err)
	}
	want("/readyz", http.StatusServiceUnavailable, "the audit log cannot be written")
	want("/healthz", http.StatusOK, "ok")
	if got := scrape(t, g); got["ready"] != 0 || got[`calls_total{agent="agent",outcome="refused",rule="audit",verdict="refused"}`] != 1 {
		t.Errorf("got %v", got)
	}

	full.Store(false)
	dbtest.Eventually(t, "readiness, with no call to prompt it", func() bool {
		status, _ := get(t, g, "/readyz")
		return status == http.StatusOK
	})
}

func TestTheMetricsPortChangesOnlyWithARestart(t *testing.T) {
	g, _ := monitored(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres)})
	check(t, g.Reload("test"))
	g.Write(t, g.Setup) // which has no listen.metrics
	if err := g.Reload("test"); err == nil || !strings.Contains(err.Error(), "listen.metrics") {
		t.Errorf("the port would have stayed open, and got %v", err)
	}
	check(t, g.Close())
	if response, err := http.Get("http://" + g.MetricsAddress() + "/healthz"); err == nil {
		response.Body.Close()
		t.Error("the port outlasts the gateway")
	}
}
