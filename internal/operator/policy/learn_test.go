package policy_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func learn(t *testing.T, g *testgate.Gateway) *policy.Learned {
	t.Helper()
	learned, err := policy.Learn(t.Context(), load(t, g), policy.LogOptions{Agent: testgate.Agent})
	check(t, err)
	return learned
}

// enforce puts a learned block in the agent's place, as its operator would.
func enforce(t *testing.T, g *testgate.Gateway, learned *policy.Learned) {
	t.Helper()
	text, err := os.ReadFile(g.ConfigPath)
	check(t, err)
	before, _, _ := strings.Cut(string(text), "agents:\n")
	check(t, os.WriteFile(g.ConfigPath, []byte(before+learned.YAML()+"    password: "+testgate.Password+"\n"), 0o600))
	check(t, g.Reload("test"))
}

func wantNoChange(t *testing.T, replayed *policy.Replayed) {
	t.Helper()
	if len(replayed.Changes)+len(replayed.Unjudged) > 0 || replayed.Calls == 0 {
		t.Errorf("replay:\n%s", printed(t, replayed))
	}
}

func printed(t *testing.T, replayed *policy.Replayed) string {
	var text strings.Builder
	check(t, replayed.Print(&text))
	return text.String()
}

// The scan of these databases, which its rules have never been tuned on, gives a figure in docs/find-policy.md.
func TestScanAndLearnOnTextToSQL(t *testing.T) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			queries := map[string][]string{}
			for _, row := range dbtest.Text2SQL(t, dialect) {
				queries[row.Database] = append(queries[row.Database], row.SQL)
			}
			server, worked, denies := dbtest.Newest(t, dialect), 0, 0
			var found []string
			for database, texts := range queries {
				script, err := os.ReadFile(dbtest.Shared(t, "text2sql/"+string(dialect)+"/"+database+".sql"))
				check(t, err)
				create(t, server, database, string(script), "CREATE TABLE never_read(id int)")
				g := testgate.Start(t, testgate.Setup{Server: server, Database: database})
				for _, finding := range scan(t, g, policy.ScanOptions{Rows: policy.DefaultScanRows}).Findings {
					_, column, _ := strings.Cut(strings.ToLower(finding.Column), ".")
					found = append(found, database+"."+column)
				}
				before := send(t, g, texts...)
				learned := learn(t, g)
				wantNoChange(t, replay(t, g, learned.YAML()))
				enforce(t, g, learned)
				denies += len(load(t, g).Agents[testgate.Agent].Policy.DenyColumns)
				after := send(t, g, append(texts, "SELECT * FROM never_read")...)
				for i, text := range texts {
					if before[i] != nil {
						continue
					}
					if worked++; after[i] != nil {
						t.Errorf("%s: %v, under\n%s", text, after[i], learned.YAML())
					}
				}
				if err := after[len(texts)]; testgate.Rule(err) != classify.RuleTable {
					t.Errorf("a table that was never read: %v, under\n%s", err, learned.YAML())
				}
			}
			if t.Logf("%d calls worked before and after, with %d columns denied", worked, denies); worked < 250 || denies == 0 {
				t.Error("too few")
			}
			labelled := textToSQLLabels(t)
			wrong := slices.DeleteFunc(slices.Clone(found), func(column string) bool { return slices.Contains(labelled, column) })
			missed := slices.DeleteFunc(slices.Clone(labelled), func(column string) bool { return slices.Contains(found, column) })
			right := len(found) - len(wrong)
			t.Logf("scan: precision %d/%d, recall %d/%d; wrong %v; missed %v", right, len(found), right, len(labelled), wrong, missed)
			if len(wrong) > 6 || len(missed) > 6 {
				t.Error("the scan does worse than the docs say")
			}
		})
	}
}

// textToSQLLabels returns each labelled column as database.table.column.
func textToSQLLabels(t *testing.T) (columns []string) {
	data, err := os.ReadFile("testdata/text2sql-labels.txt")
	check(t, err)
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); fields[0] != "#" {
			for _, column := range fields[2:] {
				columns = append(columns, fields[0]+"."+fields[1]+"."+column)
			}
		}
	}
	return columns
}

// entries returns a list of a learned block, from its JSON.
func entries(t *testing.T, learned *policy.Learned, section, key string) string {
	t.Helper()
	encoded, err := json.Marshal(learned.Block)
	check(t, err)
	var block map[string]json.RawMessage
	var members map[string]json.RawMessage
	check(t, json.Unmarshal(encoded, &block))
	if block[section] != nil {
		check(t, json.Unmarshal(block[section], &members))
	}
	return strings.ReplaceAll(strings.Trim(string(members[key]), "[]"), `"`, "")
}

func wantEntries(t *testing.T, learned *policy.Learned, schema string, want map[string]string) {
	t.Helper()
	for _, path := range slices.Sorted(maps.Keys(want)) {
		section, key, _ := strings.Cut(path, ".")
		if got := strings.ReplaceAll(entries(t, learned, section, key), schema+".", "S."); got != want[path] {
			t.Errorf("%s is %s, want %s, in\n%s", path, got, want[path], learned.YAML())
		}
	}
}

func TestLearnKeepsWhatHidesAndVouchesForNoView(t *testing.T) {
	t.Setenv("LEAST_ID", "0")
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		schema := create(t, server, "learned", append(slices.Clone(store), function(server, "used"), function(server, "unused"), "CREATE TABLE contacts_old(id int)")...)
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "learned", Limits: "max_rows: 50, on_overflow: truncate", Policy: `principal: team
tables: {deny: [vault]}
functions: {allow: [used, unused]}
columns: {deny: ["*.*.label"], mask: {customers.name: {sql: "left(name, 1)"}}}
rows: {orders: "id > ${LEAST_ID}"}`})
		calls := []string{"SELECT * FROM contacts", "SELECT * FROM orders WHERE id = used(1)", "SELECT count(*) FROM information_schema.tables"}
		check(t, errors.Join(send(t, g, calls...)...))
		send(t, g, "SELECT * FROM vault, items", "SELECT * FROM no_such_table")
		probe, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Minute, Probe: true})
		check(t, err)
		check(t, sendOn(t, g, g.OpenAs(t, probe.Login.User, probe.Login.Password), "SELECT id, unused(id) FROM items")[0])

		learned := learn(t, g)
		wantEntries(t, learned, schema, map[string]string{
			// The view reads the phone, and * the address.
			"tables.allow": "S.*contacts,S.customers,S.orders", "columns.deny": "*.*.label,S.customers.email,S.customers.password_hash",
			"tables.deny": "vault", "columns.mask": "{customers.name:{sql:left(name, 1)}}", "rows.orders": `id \u003e ${LEAST_ID}`, "functions.allow": "used",
			"limits.max_rows": "50", "limits.on_overflow": "truncate", "limits.max_bytes": "1MiB", "limits.calls_per_minute": "200",
		})
		if strings.Contains(learned.YAML(), testgate.Password) || learned.Refused == 0 || learned.Calls < 3 {
			t.Errorf("%+v\n%s", learned, learned.YAML())
		}
		wantNoChange(t, replay(t, g, learned.YAML()))
		enforce(t, g, learned)
		check(t, errors.Join(send(t, g, calls...)...))

		dbtest.Exec(t, server, "learned", "CREATE OR REPLACE VIEW contacts AS SELECT id, api_key AS phone FROM vault")
		g.Restart(t) // so that the catalog is read anew
		for i, err := range send(t, g, "SELECT * FROM contacts", "SELECT * FROM contacts_old", "SELECT id FROM items", "SELECT email FROM customers", "SELECT unused(1)") {
			if testgate.Rule(err) == "" {
				t.Errorf("call %d is not refused: %v", i, err)
			}
		}
	})
}

func TestLearnIsNeverWiderThanThePresentList(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		schema := create(t, server, "narrow", append(slices.Clone(store), function(server, "secretly"), "CREATE VIEW opaque AS SELECT secretly(1) AS n")...)
		setup := testgate.Setup{Server: server, Database: "narrow"}
		g := testgate.Start(t, setup)
		if _, err := policy.Learn(t.Context(), load(t, g), policy.LogOptions{Agent: testgate.Agent}); !errors.Is(err, policy.ErrNothingToLearn) {
			t.Errorf("with no calls: %v", err)
		}
		check(t, send(t, g, "SELECT 1")[0])
		wantEntries(t, learn(t, g), schema, map[string]string{"tables.allow": "information_schema.schemata"})

		check(t, errors.Join(send(t, g, "SELECT * FROM opaque", "SELECT id FROM vault", "SELECT * FROM totals", "SELECT id FROM contacts")...))
		if learned := learn(t, g); len(learned.Lost) != 1 || strings.Contains(learned.YAML(), "opaque") || !strings.Contains(strings.Join(learned.Remarks(), ""), "WARNING") {
			t.Errorf("%v\n%s", learned.Remarks(), learned.YAML())
		}

		// The operator has vouched for contacts, so its source stays closed. totals* would be wider than *tals.
		setup.Policy = `tables: {allow: [contacts, "*tals", orders, items]}`
		g.Reconfigure(t, setup)
		learned := learn(t, g)
		if wantEntries(t, learned, schema, map[string]string{"tables.allow": "S.contacts,S.orders,S.*totals"}); learned.Outdated < 2 {
			t.Errorf("%d calls are outdated", learned.Outdated)
		}
	})
}

func TestARedactedLogCountsByItsNames(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		schema := create(t, server, "redacted", append(slices.Clone(store), function(server, "used"))...)
		setup := testgate.Setup{Server: server, Database: "redacted", Policy: "functions: {allow: [used]}", Tail: "audit: {literals: redact}"}
		g := testgate.Start(t, setup)
		check(t, send(t, g, "SELECT used(id) FROM customers WHERE email = 'ann@example.com'")[0])
		learned := learn(t, g)
		wantEntries(t, learned, schema, map[string]string{
			"tables.allow": "S.customers", "functions.allow": "used", "columns.deny": "S.customers.phone,S.customers.password_hash",
		})
		if text := printed(t, replay(t, g, learned.YAML())); !strings.Contains(text, "Not judged: 1 call, each because its text or its arguments were redacted") || !strings.Contains(text, "No change") {
			t.Error(text)
		}
		if setup.Policy = "tables: {deny: [customers]}"; !replay(t, g, setup.Config()).Breaks() {
			t.Error("closing the table of a redacted call goes unnoticed")
		}
	})
}
