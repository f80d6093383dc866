package server_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestAlertRulesFireAndClear(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		dbtest.Missing(t, err)
	}
	if out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", "../../deploy/alerts_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}

// A rule on a series that does not exist passes promtool, and never fires.
func TestAlertRulesUseOnlySeriesThatAGatewayHas(t *testing.T) {
	rules, err := os.ReadFile("../../deploy/alerts.yml")
	check(t, err)
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(receiver.Close)
	g, _ := monitored(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Tail: "audit: {otlp: {endpoint: '" + receiver.URL + "'}}"})
	_, served := get(t, g, "/metrics")
	for _, name := range regexp.MustCompile(`selectgate_\w+`).FindAllString(string(rules), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(served) {
			t.Errorf("a gateway has no series %s", name)
		}
	}
}
