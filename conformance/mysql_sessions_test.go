package conformance_test

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMySQLToolsStatementsAnswerAsDirectly(t *testing.T) {
	corpus, err := os.ReadFile("corpus/sessions-mysql.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_cost: 1000000"})
		for line := range bytes.Lines(corpus) {
			var row struct {
				Kind, SQL      string
				First, Engines []string
			}
			if err := json.Unmarshal(line, &row); err != nil {
				t.Fatal(err)
			}
			if !slices.ContainsFunc(row.Engines, func(prefix string) bool { return strings.HasPrefix(string(server.Engine), prefix) }) {
				continue
			}
			t.Run(row.Kind, func(t *testing.T) {
				direct := myConnect(t, server.Address(), server.User, server.Password, "shop")
				gated := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
				for _, sql := range row.First {
					_, directErr := myWays["text"](direct, sql)
					if _, err := myWays["text"](gated, sql); err != nil || directErr != nil {
						t.Fatalf("%s: %v through the gateway, %v directly", sql, err, directErr)
					}
				}
				if !mySame(t, direct, gated, row.SQL) {
					t.Errorf("%s does not run", row.SQL)
				}
			})
		}
	})
}

func TestMySQLSettingsLiftNoLimit(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		dbtest.Exec(t, server, "shop", "CREATE TABLE skewed (id int PRIMARY KEY, k int, v int, KEY (k)) ENGINE = MyISAM",
			"INSERT INTO skewed SELECT a.id * 100 + b.id, a.id % 2, 0 FROM orders a, orders b", "ANALYZE TABLE skewed")
		t.Cleanup(func() { dbtest.Exec(t, server, "shop", "DROP TABLE skewed") })
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_cost: 5000, max_session_memory: 1MiB"})
		conn := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")

		const join = "SUM(b.v) FROM skewed a JOIN skewed b ON b.k = a.k"
		_, before := conn.Execute("SELECT " + join)
		_, hinted := conn.Execute("SELECT /*+ SET_VAR(max_seeks_for_key = 1) */ " + join)
		myRows(t, conn, "SET max_seeks_for_key = 1, sort_buffer_size = 1024 * 1024 * 1024")
		_, after := conn.Execute("SELECT " + join)
		for _, err := range []error{before, hinted, after} {
			if estimate, _, _ := strings.Cut(before.Error(), "(call"); testgate.Rule(err) != classify.RuleCost || !strings.HasPrefix(err.Error(), estimate) {
				t.Errorf("got %v, want %v", err, before)
			}
		}
		if got := myValue(t, conn, "SELECT CONCAT_WS(' ', @@max_seeks_for_key, @@sort_buffer_size) FROM orders LIMIT 1"); got != "1 1048576" {
			t.Errorf("the session's settings are %s", got)
		}
	})
}
