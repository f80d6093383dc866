package ship_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func TestAReceiverThatIsDownSlowAndRestartedGetsAllAndExposesTruncation(t *testing.T) {
	t.Parallel()
	c := newCollector(t)
	setup := testgate.Setup{
		Server: dbtest.Newest(t, classify.Postgres),
		Tail:   fmt.Sprintf("audit: {otlp: {endpoint: '%s', headers: {Authorization: %s}}}\n", c.URL, token),
	}
	g := testgate.Prepare(t, setup)
	check(t, os.WriteFile(g.ConfigPath, []byte(strings.Replace(setup.Config(), "listen: {", `listen: {metrics: "127.0.0.1:0", `, 1)), 0o600))
	cfg, err := config.Load(g.ConfigPath)
	check(t, err)
	run := func() {
		g.Server, err = server.Start(t.Context(), cfg, server.Options{Log: zap.NewNop(), Version: "test"})
		check(t, err)
		g.Addr = g.Address(g.Dialect)
	}
	call := func(mark string) {
		db := g.Open(t)
		for range 20 {
			_, err := db.ExecContext(t.Context(), "SELECT '"+mark+"'")
			check(t, err)
		}
		check(t, db.Close())
	}
	expect := func(severity doctor.Severity, series string) {
		t.Helper()
		if finding, _ := doctor.Run(t.Context(), cfg, nil).Find(doctor.Shipping); finding.Severity != severity {
			t.Errorf("doctor found %+v, want %s", finding, severity)
		}
		await(t, "the metrics show "+series, func() bool {
			response, err := http.Get("http://" + g.MetricsAddress() + "/metrics")
			check(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			check(t, err)
			return regexp.MustCompile("(?m)^selectgate_audit_otlp_" + series).Match(body)
		})
	}
	revive := func() {
		listener, err := net.Listen("tcp", c.Listener.Addr().String())
		check(t, err)
		c.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: c.Config.Handler}}
		c.Start()
	}

	c.Close()
	run()
	t.Cleanup(func() { check(t, g.Close()) })
	call("down")
	await(t, "the failure is noted", func() bool { return saved(t, g.StateDir).Failure != "" })
	expect(doctor.Warning, `lag_records \d\d`)

	// The receiver stores a request and sits on it while calls go on, and then dies without an answer.
	c.behave(func(_ http.ResponseWriter, r *http.Request, keep func()) { keep(); <-r.Context().Done() })
	revive()
	await(t, "a request is held", func() bool { return len(c.asked()) > 0 })
	call("slow")
	c.answer.Store(nil)
	c.CloseClientConnections()
	c.Close()
	revive()
	await(t, "the calls arrive", func() bool { return c.has("'slow'") })
	expect(doctor.OK, "lag_records 0")

	c.behave(func(w http.ResponseWriter, _ *http.Request, _ func()) { w.WriteHeader(http.StatusUnauthorized) })
	call("refused")
	await(t, "shipping stops", func() bool { return saved(t, g.StateDir).Stopped })
	expect(doctor.Problem, "stopped 1")
	c.answer.Store(nil)
	check(t, g.Reload("test"))
	await(t, "a reload resumes it", func() bool { return c.has("'refused'") })

	check(t, g.Close())
	published := filepath.Join(logfile.Dir(g.StateDir), logfile.CheckpointFile)
	earlier, err := os.ReadFile(published)
	check(t, err)
	run()
	call("to be hidden")
	check(t, g.Close())
	shipAll(t, g.StateDir, c) // whatever a slow machine has left after the gateway's last attempt
	all := stored(t, g.StateDir)
	c.holds(t, all)
	if c.duplicates == 0 || bytes.Contains(all, []byte("hunter2")) {
		t.Errorf("%d duplicates, or the header is in the audit log", c.duplicates)
	}

	// The body of a checkpoint's record is what `audit verify --checkpoint` is given.
	kept := filepath.Join(t.TempDir(), "checkpoint")
	check(t, os.WriteFile(kept, []byte(c.checkpoint), 0o600))
	witness, err := logfile.ReadCheckpoint(kept)
	check(t, err)
	damage := func(checkpoint string) *logfile.Damage {
		snapshot, err := logfile.Snap(g.StateDir)
		check(t, err)
		summary, err := (&evidence.Scan{Trust: logfile.Trust{Checkpoint: checkpoint}}).Run(t.Context(), snapshot)
		check(t, err)
		return summary.Damage
	}
	if found := damage(witness); found != nil {
		t.Fatal(found)
	}
	list := files(t, g.StateDir)
	check(t, os.Remove(list[len(list)-1].Path))
	check(t, os.WriteFile(published, earlier, 0o600))
	if alone, found := damage(""), damage(witness); alone != nil || found == nil || found.Kind != logfile.Truncated {
		t.Errorf("the cut log shows %v alone, and %v with the receiver's checkpoint", alone, found)
	}
}
