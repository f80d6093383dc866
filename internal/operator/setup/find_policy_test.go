package setup_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// TestScanLearnReplayReload takes the steps of docs/getting-started.md.
func TestScanLearnReplayReload(t *testing.T) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			u, database, address := newUser(t), dbtest.On(t, engine), freeAddress(t)
			check(t, database.CreateDatabase(t.Context(), "found"))
			dbtest.Exec(t, database, "found", "CREATE TABLE people (id int, contact text, ssn text)", "INSERT INTO people VALUES (1, 'ann@example.com', NULL)", "CREATE TABLE other (a int)")
			rest := fmt.Sprintf("state_dir: state\nlisten: {%s: %q}\ndatabases: {found: {dsn: %q}}\n", engine.Dialect(), address, database.DSN("found"))
			present := rest + "agents: {wren: {password: secret, databases: [found]}}\n"
			u.write("c.yaml", present)
			u.env = append(u.env, "SELECTGATE_CONFIG=c.yaml")
			run := func(status int, line string, want ...string) string {
				t.Helper()
				out, remarks := u.run(status, "", strings.Fields(line)...)
				wantText(t, out+remarks, want...)
				return out
			}

			run(0, "policy scan", `^    \w+\.people\.contact: email  # 1 of 1 sampled values look like email addresses$`, `^    - \w+\.people\.ssn  #`, "Scanning found: table 1 of 2", "no guarantee")
			run(1, "policy learn --agent wren", "nothing to learn")
			gateway := u.start("serve")
			url := fmt.Sprintf("%s://wren:secret@%s/found", engine.Dialect(), address)
			const read = "SELECT count(contact) FROM people"
			dbtest.Eventually(t, "the gateway to answer", func() bool { _, err := count(t, url, read); return err == nil })
			var findings []struct{ Column, Kind, Suggestion string }
			check(t, json.Unmarshal([]byte(run(0, "policy scan --agent wren --json")), &findings))
			if len(findings) != 2 || findings[1].Kind != "national_id" || findings[1].Suggestion != "deny" || !strings.HasSuffix(findings[1].Column, ".people.ssn") {
				t.Errorf("got %+v", findings)
			}
			if events := run(0, "audit export --events"); strings.Count(events, `"policy_scan"`) != 2 {
				t.Errorf("want both scans in:\n%s", events)
			}

			learned := run(0, "policy learn --agent wren --since 1d", `rests on \d+ allowed call`, `max_rows: 100  # the peak was 1; at least 2 times that`)
			t.Log(learned)
			u.write("draft.yaml", learned)
			run(0, "policy replay --draft draft.yaml --strict", `^No change in \d+ logged call`)
			run(1, "policy replay --draft draft.yaml --strict --since 2999-01-01", `^No change in 0 logged calls`)
			u.write("draft.json", `{"agents": {"wren": `+run(0, "policy learn --agent wren --json")+"}}")
			run(0, "policy replay --draft draft.json --json", `"changes": \[\]`)
			u.write("masked.yaml", strings.Replace(learned, "    columns:\n", "    columns:\n      mask: {people.contact: email}\n", 1))
			t.Log(run(0, "policy replay --draft masked.yaml", `^Newly masked: 1 call\n  1 call of wren on found; \w+\.people\.contact\n +SELECT count`))
			u.write("closed.yaml", "agents: {wren: {databases: [found], tables: {deny: [people]}}}")
			t.Log(run(1, "policy replay --draft closed.yaml", `^Newly refused: 1 call`))
			run(1, "policy replay --draft closed.yaml --json", `"calls": 1,\s+"sql": "SELECT count`, `"before": "allowed",\s+"after": "refused",\s+"rule": "table"`)
			for _, wrong := range []string{"policy", "policy learn", "policy scan --agent nobody", "policy scan --rows 5000", "policy replay", "policy replay --draft none.yaml",
				"policy replay --draft draft.yaml --agent nobody", "policy learn --agent wren --since soon"} {
				run(2, wrong)
			}
			if u.read("c.yaml") != present {
				t.Error("the configuration was changed")
			}

			u.write("c.yaml", rest+learned+"    password: secret\n")
			run(0, "reload")
			_, err := count(t, url, read)
			check(t, err)
			if _, err := count(t, url, "SELECT count(*) FROM other"); testgate.Rule(err) != "table" {
				t.Errorf("a table that was never read: %v", err)
			}
			gateway.stop()
		})
	}
}
