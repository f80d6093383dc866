package export

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func expectIn(t *testing.T, page string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		at := strings.Index(page, part)
		if at < 0 {
			t.Fatalf("%q is missing or out of order", part)
		}
		page = page[at:]
	}
}

func TestReportAnswersInOrder(t *testing.T) {
	expectIn(t, exported(t, fixture, Options{Format: "html"}),
		"2026-03-04 09:00:01 to", "The log is verified", "retention policy", "<dt>Calls</dt><dd>5<", "<dt>Refused</dt><dd>1<", "<dd>20,001<",
		"<svg", "4 allowed, 1 refused", `<td>wren<td>analytics<td class="n">3<td class="n">1<td class="n">20,001`,
		`<td>public.orders<td>shop<td>wren<td class="n">2<`, "<td>write<td>Would have changed", "1 × login_failed", "reason=drill",
		"SELECT 1<", "SELECT total FROM orders")
	expectIn(t, exported(t, logOf(t), Options{Format: "html"}), "The log is verified", "No call matches")
}

func TestMarkupInTheLogStaysText(t *testing.T) {
	const markup = `</code></td></script><script>alert(1)</script><img src=x onerror=alert(1)><!--"'`
	page, plain := exported(t, logOf(t, markup), Options{Format: "html"}), exported(t, logOf(t, "plain"), Options{Format: "html"})
	if got, want := strings.Count(page, "<"), strings.Count(plain, "<"); got != want {
		t.Errorf("the page has %d tags, and %d with harmless text", got, want)
	}
	expectIn(t, page, "default-src &#39;none&#39;", "<code>&lt;/code&gt;&lt;/td&gt;&lt;/script&gt;&lt;script&gt;alert(1)")
}

func TestReportOfADamagedLogSaysSoFirst(t *testing.T) {
	dir := logOf(t, "before")
	path := must(logfile.Snap(dir)).Files[0].Path
	if err := os.WriteFile(path, []byte(strings.Replace(string(must(os.ReadFile(path))), "before", "after", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	page := exported(t, dir, Options{Format: "html"})
	expectIn(t, page, "The log is damaged", "edited", "Calls over time")
	if strings.Contains(page, "is verified") {
		t.Error("it also says that the log is verified")
	}
}

func TestLargeReportCountsAllAndListsTheLatest(t *testing.T) {
	r := newReport(evidence.Filter{}, false)
	r.addCall(&evidence.Call{SQL: "old refusal", Verdict: evidence.Refused, Rule: "write"})
	for i := range int64(maxListed + 5) {
		r.addCall(&evidence.Call{Seq: i + 1, SQL: fmt.Sprintf("call %d;", i), Verdict: evidence.Allowed, Tables: []string{fmt.Sprint("t", i)}})
	}
	var out strings.Builder
	if err := r.write(&out, logfile.Summary{}, time.Now()); err != nil {
		t.Fatal(err)
	}
	page := out.String()
	expectIn(t, page, "<dd>10,006<", "(all others)", "8,005", "hold only the latest 10,000", "call 10004;", "call 5;", "old refusal")
	if hidden := strings.Count(page, `" hidden><td`); strings.Contains(page, "call 4;") || hidden != maxListed+1-pageRows {
		t.Errorf("%d rows are hidden, or too many are listed", hidden)
	}
}
