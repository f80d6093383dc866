package server_test

import (
	"errors"
	"net/http"
	"os"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestCallsAreRefusedWhileTheLogsFolderIsGone(t *testing.T) {
	g, said := monitored(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres)})
	conn, folder := g.Conn(t), logfile.Dir(g.StateDir)
	answers := func(want int) func() bool {
		return func() bool { status, _ := get(t, g, "/readyz"); return status == want }
	}
	// A file in its place keeps the gateway from making it again.
	check(t, errors.Join(os.Rename(folder, folder+".old"), os.WriteFile(folder, nil, 0o600)))
	if _, err := conn.ExecContext(t.Context(), "SELECT 1"); testgate.Rule(err) != classify.RuleAudit {
		t.Errorf("a call with no record gave %v", err)
	}
	if !answers(http.StatusServiceUnavailable)() || said.FilterMessageSnippet("every call is refused").Len() != 1 {
		t.Errorf("/readyz does not fail, or the operator was told only %v", said.All())
	}

	check(t, os.Remove(folder))
	dbtest.Eventually(t, "the gateway to be ready", answers(http.StatusOK))
	_, err := conn.ExecContext(t.Context(), "SELECT 2")
	check(t, err)
	if found, _ := evidence.Verify(g.StateDir); found.Damage == nil || len(found.Losses) != 1 || found.Calls != 1 || scrape(t, g)["audit_failures_total"] != 1 {
		t.Errorf("verification found %+v", found)
	}
}
