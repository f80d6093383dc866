package policy_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
	"github.com/selectgate/selectgate/internal/upstream"
)

// labelledSchema returns the statements that make the schema, each column's label, and all its text values.
func labelledSchema(t *testing.T, dialect classify.Dialect) (scripts []string, labels map[string]string, texts []string) {
	data, err := os.ReadFile("testdata/labelled-schema.txt")
	check(t, err)
	types := map[string]string{"bool": "boolean", "decimal": "decimal(12,2)"}
	labels = map[string]string{}
	var tables []string
	definitions, values := map[string][]string{}, map[string][][]string{}
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 4)
		if fields[0] == "" || fields[0] == "#" {
			continue
		} else if len(fields) == 1 {
			tables = append(tables, fields[0])
			continue
		}
		table, kind := tables[len(tables)-1], fields[1]
		if types[kind] != "" {
			kind = types[kind]
		}
		labels[table+"."+fields[0]] = fields[2]
		definitions[table] = append(definitions[table], upstream.Quote(dialect, fields[0])+" "+kind)
		if len(fields) == 4 {
			values[table] = append(values[table], strings.Split(fields[3], "|"))
			if kind == "text" && fields[2] != "-" {
				texts = append(texts, strings.Split(fields[3], "|")...)
			}
		}
	}
	for _, table := range tables {
		create := fmt.Sprintf("CREATE TABLE %s(%s)", table, strings.Join(definitions[table], ", "))
		if dialect == classify.MySQL {
			create += " CHARACTER SET utf8mb4"
		}
		scripts = append(scripts, create)
		for row := 0; row < 4 && len(values[table]) > 0; row++ {
			var cells []string
			for _, column := range values[table] {
				switch {
				case row >= len(column):
					cells = append(cells, "NULL")
				case column[row] == "true", column[row] == "false":
					cells = append(cells, column[row])
				default:
					cells = append(cells, "'"+column[row]+"'")
				}
			}
			scripts = append(scripts, fmt.Sprintf("INSERT INTO %s VALUES (%s)", table, strings.Join(cells, ", ")))
		}
	}
	return scripts, labels, texts
}

func scan(t *testing.T, g *testgate.Gateway, options policy.ScanOptions) *policy.ScanReport {
	t.Helper()
	options.Record = func(audit.Event) error { return nil }
	report, err := policy.Scan(t.Context(), load(t, g), options)
	check(t, err)
	return report
}

// The figures in docs/find-policy.md come from this test's log.
func TestScanOnTheLabelledSchema(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		scripts, labels, texts := labelledSchema(t, server.Engine.Dialect())
		schema := create(t, server, "labelled", scripts...)
		g := testgate.Prepare(t, testgate.Setup{Server: server, Database: "labelled"})
		for _, want := range []struct{ rows, right, wrong int }{{policy.DefaultScanRows, 102, 2}, {0, 82, 2}} {
			report := scan(t, g, policy.ScanOptions{Rows: want.rows})
			found := map[string]string{}
			for _, finding := range report.Findings {
				found[strings.TrimPrefix(finding.Column, schema+".")] = string(finding.Kind)
			}
			var right, sameKind int
			var wrong, missed []string
			for column, label := range labels {
				switch kind := found[column]; {
				case label == "-" && kind != "":
					wrong = append(wrong, column)
				case label != "-" && kind == "":
					missed = append(missed, column)
				case label != "-":
					if right++; kind == label {
						sameKind++
					}
				}
			}
			t.Logf("%d rows, %d columns: precision %d/%d, recall %d/%d, %d of the right kind; wrong %v; missed %v",
				want.rows, report.Columns, right, right+len(wrong), right, right+len(missed), sameKind, wrong, missed)
			if report.Columns != len(labels) || len(report.Unsampled) > 0 || right < want.right || len(wrong) > want.wrong {
				t.Errorf("want %d columns, at least %d right and at most %d wrong; unsampled: %v", len(labels), want.right, want.wrong, report.Unsampled)
			}
			encoded, err := json.Marshal(report)
			check(t, err)
			printed := report.Block() + strings.Join(report.Remarks(), "\n") + string(encoded)
			for _, text := range texts {
				if len(text) > 6 && strings.Contains(printed, text) {
					t.Errorf("the value %q is printed", text)
				}
			}
		}
	})
}

func TestScanLeavesNothingOnceItsBlockIsInForce(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		quote := func(name string) string { return upstream.Quote(server.Engine.Dialect(), name) }
		odd := fmt.Sprintf("CREATE TABLE %s(%s text, %s text, %s text)", quote("Odd. 'one' #1"), quote(`E-Mail: "${HOME}"`), quote("password\x1b[2J"), quote("* phone"))
		schema := create(t, server, "scanned", append(slices.Clone(store), odd)...)
		setup := testgate.Setup{Server: server, Database: "scanned", Policy: "tables: {deny: [vault]}"}
		g := testgate.Prepare(t, setup)
		forAgent := func() *policy.ScanReport {
			return scan(t, g, policy.ScanOptions{Rows: 10, Agent: load(t, g).Agents[testgate.Agent]})
		}
		all, own := scan(t, g, policy.ScanOptions{Rows: 10}), forAgent()
		for _, line := range []string{"- " + schema + ".customers.password_hash  #", schema + ".customers.email: email  # 2 of 2 sampled values", schema + ".contacts.phone: last4"} {
			if !strings.Contains(own.Block(), line) {
				t.Errorf("%q is not in:\n%s", line, own.Block())
			}
		}
		if len(own.Findings) != 8 || len(all.Findings) != 9 || strings.Contains(own.Block(), "vault") || strings.Contains(own.Block(), "\x1b") {
			t.Errorf("for the agent:\n%s\nfor all:\n%s", own.Block(), all.Block())
		}
		setup.Policy += "\n" + own.Block()
		if g.Write(t, setup); len(forAgent().Findings) > 0 {
			t.Errorf("under\n%s\nthe agent can still read\n%s", own.Block(), forAgent().Block())
		}
	})
}

func TestScanReadsLittleAndOnlyOnceRecorded(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		create(t, server, "bounded", append(slices.Clone(store), "INSERT INTO items VALUES (2, 'late@example.com')")...)
		g := testgate.Prepare(t, testgate.Setup{Server: server, Database: "bounded"})
		logged := dbtest.WatchLog(t, server)
		full := errors.New("the disk is full")
		_, err := policy.Scan(t.Context(), load(t, g), policy.ScanOptions{Rows: 5, Record: func(audit.Event) error { return full }})
		if !errors.Is(err, full) || strings.Contains(logged(), "customers") {
			t.Errorf("a scan that is not recorded: %v, and the server got %s", err, logged())
		}
		if block := scan(t, g, policy.ScanOptions{Rows: 1}).Block(); strings.Contains(block, "items") || !strings.Contains(block, "1 of 1 sampled") {
			t.Errorf("with one row:\n%s", block)
		}

		locker, err := dbtest.Open(t, server, "bounded").Conn(t.Context())
		check(t, err)
		defer locker.Close()
		lock, unlock := "BEGIN; LOCK TABLE customers", "ROLLBACK"
		if isMySQL(server) {
			lock, unlock = "LOCK TABLES customers WRITE", "UNLOCK TABLES"
		}
		report := scan(t, g, policy.ScanOptions{Rows: 5, Timeout: time.Second, Progress: func(_ string, done, _ int) {
			if done == 0 {
				_, err := locker.ExecContext(t.Context(), lock)
				check(t, err)
			}
		}})
		_, err = locker.ExecContext(t.Context(), unlock)
		check(t, err)
		if len(report.Unsampled) != 1 || !strings.Contains(report.Unsampled[0], "locked") ||
			!strings.Contains(report.Block(), "customers.email: email  # its name") || !strings.Contains(report.Block(), "items.label: redact  # 1 of 2 sampled values contain") {
			t.Errorf("with a locked table: %v\n%s", report.Unsampled, report.Block())
		}
	})
}

func TestWithoutFreeSQLOnlyWhatTheQueriesReadIsOpen(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		schema := create(t, server, "queried", store...)
		g := testgate.Prepare(t, testgate.Setup{
			Server: server, Database: "queried", Policy: "queries: [people]\nfree_sql: false\ncolumns: {mask: {customers.phone: last4}}",
			Tail: "queries: {people: {statement: 'SELECT email, phone FROM customers'}}",
		})
		cfg := load(t, g)
		agent := cfg.Agents[testgate.Agent]
		if found := scan(t, g, policy.ScanOptions{Rows: 10, Agent: agent}).Findings; len(found) != 1 || found[0].Column != schema+".customers.email" {
			t.Errorf("found %+v", found)
		}
		tables, err := policy.Show(t.Context(), cfg, agent, "queried")
		check(t, err)
		var shown strings.Builder
		check(t, policy.PrintAccess(&shown, tables))
		for _, want := range []string{"open     " + schema + `.customers  queries "people"`, "open   email\n", "masked phone", "denied name", "closed   " + schema + ".orders"} {
			if !strings.Contains(shown.String(), want) {
				t.Errorf("%q is not in:\n%s", want, shown.String())
			}
		}
	})
}
