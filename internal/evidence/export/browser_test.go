package export

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/testing/browser"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

// quarter writes some days of two agents, with a change of policy and a rejected reload.
func quarter(t *testing.T) (dir string) {
	dir = t.TempDir()
	document := `{"agents":{"wren":{"databases":["shop"],"tables":{"deny":[%q]},"columns":{"mask":{"public.customers.note":"redact"}}},` +
		`"lark":{"databases":["shop"],"limits":{"max_rows":%d}}},"audit":{"retention":%q},"databases":{"shop":{"servers":["db.example:5432"]}}}`
	calls := []audit.Intent{
		{SQL: "SELECT id FROM orders WHERE id = $1", Params: []audit.Param{{Text: "7"}}, Tables: []string{"public.orders"}, Columns: []string{"public.orders.id"}},
		{SQL: "SELECT 'orders' FROM orders_archive", Tables: []string{"public.orders_archive"}},
		{SQL: "SELECT " + strings.Repeat("a_very_long_expression+", 50) + "1 FROM orders", Tables: []string{"public.orders"}},
		{SQL: "SELECT * FROM sales", Tables: []string{"public.sales"}, Behind: []string{"public.orders"}},
		{SQL: "SELECT * FROM eu.orders", Tables: []string{"eu.orders"}},
		{SQL: "SELECT email, note FROM customers", Tables: []string{"public.customers"}, Columns: []string{"public.customers.email", "public.customers.note"}},
		{SQL: "DELETE FROM orders", Tables: []string{"public.orders"}, Rule: "write", Error: "DELETE changes data; only reads are allowed"},
	}
	synctest.Test(t, func(t *testing.T) {
		for day := range 8 {
			log := must(audit.Open(dir, audit.Options{Sync: func(*os.File) error { return nil }}))
			hash := must(log.AddPolicy(fmt.Sprintf(document, "hr.pay", 100, "90d")))
			if day >= 5 {
				hash = must(log.AddPolicy(fmt.Sprintf(document, "hr.*", 900, "30d")))
			}
			err := log.Event(audit.Event{Type: "start", Operator: "ann", Policy: hash})
			if day == 6 {
				err = cmp.Or(err, log.Event(audit.Event{Type: "reload", Operator: "bob", Policy: hash, Error: "agents.lark: unknown key"}))
			}
			for _, intent := range calls {
				intent.Actor, intent.Policy = audit.Actor{Agent: "lark", Principal: "cn=ann,ou=sales,dc=example,dc=com", Database: "shop"}, hash
				if day%2 == 0 {
					intent.Agent, intent.Principal = "wren", "support"
					if len(intent.Columns) == 2 {
						intent.Masked = intent.Columns[1:]
					}
				}
				log.Finish(must(log.Intend(intent)), audit.Outcome{Result: audit.OK, Rows: 12345, Bytes: 1 << 20})
			}
			if err := errors.Join(err, log.Close()); err != nil {
				t.Fatal(err)
			}
			time.Sleep(24 * time.Hour)
		}
	})
	return dir
}

func TestReportTellsOfSensitiveColumnsAndOfThePolicy(t *testing.T) {
	dir := quarter(t)
	page := exported(t, dir, Options{Format: "html"})
	expectIn(t, page, "Sensitive columns read",
		`<td>public.customers.email<td>shop<td>lark<td>cn=ann,ou=sales,dc=example,dc=com<td class="n">4<td class="n">0<`,
		`<td>public.customers.note<td>shop<td>lark<td>cn=ann`, // since the other agent gets it masked
		`<td>public.customers.note<td>shop<td>wren<td>support<td class="n">4<td class="n">4<`,
		"2000-01-01 00:00:00: start by ann", "- hr.pay", "2000-01-06 00:00:00: start by ann",
		"<td>agents.lark.limits.max_rows<td>100<td>900", "<td>agents.wren.tables.deny<td>[&#34;hr.pay&#34;]<td>[&#34;hr.*&#34;]", "<td>audit.retention<td>90d<td>30d",
		"2000-01-07 00:00:00: reload by bob, rejected", "unknown key")
	if strings.Contains(page, "<td>public.orders.id") || strings.Count(page, "start by ann") != 2 {
		t.Error("it lists an ordinary column, or a start that changed nothing")
	}

	var narrow strings.Builder
	filter := evidence.Filter{Principals: []string{"support"}, Since: time.Date(2000, 1, 3, 0, 0, 1, 0, time.UTC)}
	if _, _, err := Write(t.Context(), &narrow, must(logfile.Snap(dir)), evidence.Scan{Filter: filter}, Options{Format: "html"}); err != nil {
		t.Fatal(err)
	}
	expectIn(t, narrow.String(), "In force at first", "- hr.pay", "2000-01-06 00:00:00: start", "agents.wren.tables.deny", "rejected")
	if strings.Contains(narrow.String(), "lark") {
		t.Error("a report on one principal tells of another agent")
	}
}

// With -artifacts, it keeps its pictures and the PDF.
func TestReportInChromium(t *testing.T) {
	tab := browser.Open(t)
	if _, err := exec.LookPath("pdftotext"); err != nil {
		dbtest.Missing(t, err)
	}
	ctx, keep, do, ask := tab.Context, tab.Keep, tab.Do, tab.Ask
	page := chromedp.Navigate("file://" + keep("report.html", []byte(exported(t, quarter(t), Options{Format: "html"}))))

	do(chromedp.EmulateViewport(1100, 800), page)
	tab.Photograph("desk")
	for query, want := range map[string]string{
		"public.orders": "of 32, with the table public.orders", "Orders": "of 40, with the table orders", "orders_archive": "of 8,",
		"eu.orders wren": "of 4,", `"orders'"`: "of 8, with the text", "table:order": "No listed call", "": "1 to 50 of 56.",
	} {
		ask(`document.getElementById("search").focus(); document.getElementById("search").value = ""`)
		do(chromedp.KeyEvent(query + " "))
		if got := ask(`document.getElementById("shown").textContent`); !strings.Contains(got, want) {
			t.Errorf("a search for %s gave %q, want %q", query, got, want)
		}
	}

	do(chromedp.EmulateViewport(360, 740, chromedp.EmulateMobile), page)
	tab.Photograph("phone")
	if faults := tab.Misfits(360); faults != "" {
		t.Errorf("on a phone:\n%.1000s", faults)
	}

	do(chromedp.EmulateReset(), page)
	pdf := keep("report.pdf", must(chromedp.Run(ctx, chromedp.PrintToPDF(chromedp.PDFPaper(chromedp.PaperA4)))))
	printed := string(must(exec.CommandContext(t.Context(), "pdftotext", "-layout", pdf, "-").Output()))
	expectIn(t, printed, "The log is verified", "Last call", "2000-01-08 00:00:00", "Sensitive columns read", "public.customers.email",
		"- hr.pay", "audit.retention", "Calls 1 to 50 of 56", "DELETE FROM orders", "more bytes]")
	pages := strings.Split(strings.TrimSuffix(printed, "\f"), "\f")
	last := pages[len(pages)-1]
	if !regexp.MustCompile(fmt.Sprintf(`(?s)Time and call.*Result.*%d of %[1]d`, len(pages))).MatchString(last) || strings.Contains(printed, "Show all") {
		t.Errorf("the last page lacks the table's head or its number, or the buttons are printed:\n%s", last)
	}
}
