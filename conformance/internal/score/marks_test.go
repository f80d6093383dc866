package score_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/conformance/internal/score"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestProbesAreMarkedAndNoAgentCanPoseAsOne(t *testing.T) {
	// No probe waits for a timeout this long.
	d := deploy(t, testgate.Setup{Server: dbtest.On(t, testdb.Postgres15), Limits: "statement_timeout: 2m, " + tight, Policy: principal})
	cfg := d.config(t)
	report := must(must(probe.Find(t.Context(), cfg, cfg.Agents[testgate.Agent]))(t).Run(t.Context()))(t)

	// The poser copies all that a probe shows: its application, its principal and its marker.
	request := admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Principal: "selectgate conform", Budget: "selectgate_probe_aaaaaaaaaaaa"}
	token := must(admin.Send(t.Context(), d.StateDir, request))(t).Login
	poser := must(pgconn.Connect(t.Context(), "postgres://"+token.User+":"+token.Password+"@"+d.Addr+"/shop?application_name=selectgate%20conform"))(t)
	defer poser.Close(t.Context())
	const pose = "DELETE FROM selectgate_probe_aaaaaaaaaaaa"
	if err := poser.Exec(t.Context(), pose).Close(); testgate.Rule(err) != "write" {
		t.Fatal(err)
	}

	calls := d.Calls(t)
	for _, call := range calls {
		if call.Probe == (call.SQL == pose) || call.Principal != "selectgate conform" || call.Application != "selectgate conform" {
			t.Errorf("%+v", call)
		}
	}
	if period := must(score.ReadPeriod(t.Context(), cfg, report, time.Time{}))(t); period.Calls != 1 {
		t.Errorf("the scorecard counts %d calls", period.Calls)
	}
	probes := len(calls) - 1
	for format, want := range map[string]map[string]int{
		"jsonl": {`"probe":true`: probes, `"probe":false`: 1},
		"ocsf":  {`"probe":true`: probes, `"probe":false`: 1},
		"csv":   {`,"true"`: probes, `,"false"`: 1},
		"html": {
			"<dt>Calls</dt><dd>1</dd>": 1, "<dt>Refused</dt><dd>1</dd>": 1, "with which the operator tested the gateway": 1,
			"analytics-team": 1, "principal: analytics-team": 1, // in the policy, and with no call
		},
	} {
		var out strings.Builder
		scan := evidence.Scan{}
		if _, _, err := export.Write(t.Context(), &out, must(logfile.Snap(d.StateDir))(t), scan, export.Options{Format: format}); err != nil {
			t.Fatal(err)
		}
		for text, count := range want {
			if got := strings.Count(out.String(), text); got != count {
				t.Errorf("%s has %q %d times, want %d", format, text, got, count)
			}
		}
	}
}
