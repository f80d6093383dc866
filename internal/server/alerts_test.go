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

func TestASpentBudgetShowsThoughSomeOfItIsLeft(t *testing.T) {
	for limit, state := range map[string]string{"bytes_per_hour: 1KiB": "active", "log_bytes_per_hour: 8KiB": "limited"} {
		g, _ := monitored(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Limits: limit})
		dbtest.Eventually(t, "the budget to be spent", func() bool {
			_, err := answer(t, g, "SELECT repeat('x', 300)")
			return testgate.Rule(err) == classify.RuleBudget
		})
		_, served := get(t, g, "/metrics")
		if !regexp.MustCompile(`selectgate_calls_total\{.*rule="budget".*\} 1\n`).MatchString(served) {
			t.Errorf("%s: the alert's series has not counted the refusal", limit)
		}
		// Smaller results still fit the first, but no call fits the second.
		if got := status(t, g).Agents[0].State; got != state {
			t.Errorf("%s: the agent is %s, want %s", limit, got, state)
		}
	}
}
