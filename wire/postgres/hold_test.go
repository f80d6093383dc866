package postgres_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestACursorWithHoldKeepsItsRowsWhileTheSessionSeesNewOnes(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 3, idle_in_transaction_timeout: 1ms"})
	dbtest.Exec(t, server, "shop", "CREATE TABLE growing AS SELECT generate_series(1, 5) AS n")
	t.Cleanup(func() { dbtest.Exec(t, server, "shop", "DROP TABLE growing") })
	client, logged := connectRaw(t, g.URL()), dbtest.WatchLog(t, server)
	client.want(queries("DECLARE h CURSOR WITH HOLD FOR SELECT n FROM growing ORDER BY n DESC"), "done DECLARE", "ready I")
	dbtest.Exec(t, server, "shop", "INSERT INTO growing VALUES (6)")
	client.want(queries("SELECT max(n) FROM growing", "FETCH 2 h"), `row ["6"]`, "done", "ready I", `row ["5"]`, `row ["4"]`, "done", "ready I")
	client.want(queries("FETCH 2 h"), "ERROR 54000", "ready I")
	client.want(queries("CLOSE h"), "done CLOSE CURSOR", "ready I")
	dbtest.Exec(t, server, "shop", "SET lock_timeout = '1min'", "ALTER TABLE growing ADD m int")
	if text := logged(); strings.Contains(text, "COMMIT") || !strings.Contains(text, "WITH HOLD") {
		t.Errorf("the server logged:\n%s", text)
	}
}

func TestCursorsWithHoldAreBoundedInNumberAndTime(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	g := testgate.Start(t, testgate.Setup{Server: server})
	client, direct := connectRaw(t, g.URL()+"?application_name=holding"), readOnly(t, server)
	for i := range 8 {
		client.want(queries(fmt.Sprintf("DECLARE h%d CURSOR WITH HOLD FOR TABLE orders", i)), "done DECLARE", "ready I")
	}
	client.want(queries("DECLARE more CURSOR WITH HOLD FOR TABLE orders"), "ERROR 53400", "ready I")

	g.Reconfigure(t, testgate.Setup{Server: server, Limits: "max_transaction_time: 300ms"})
	client.want(queries("DECLARE late CURSOR FOR SELECT 1"), "ERROR 25P01", "ready I") // any call brings the session under the new limit
	dbtest.Eventually(t, "the cursors' transactions to end", func() bool {
		return slices.Contains(direct.play(queries("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'holding' AND state <> 'idle'")), `row ["0"]`)
	})
	client.want(queries("FETCH h7", "CLOSE h7", "SELECT 1"),
		"ERROR 57014 at 0: selectgate: timeout: this cursor was open longer", "ready I", "done CLOSE", "ready I", "row", "done", "ready I")
}
