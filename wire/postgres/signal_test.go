package postgres_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestBackendPIDIsTheOneFromTheLogin(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	g := testgate.Start(t, testgate.Setup{Server: server, PoolSize: 1, Policy: "tables: {allow: [orders, pg_catalog.pg_stat_activity]}"})
	clients, direct := []*raw{connectRaw(t, g.URL()), connectRaw(t, g.URL())}, readOnly(t, server)
	for _, sql := range []string{
		"SELECT pg_backend_pid()", "select 'é', PG_CATALOG . pg_backend_pid ( ) AS p, pg_backend_pid()::text, 'pg_backend_pid()', count(*) FROM orders",
		"SELECT pg_backend_pid(), nope", "PREPARE p AS SELECT pg_backend_pid(); EXECUTE p", "EXECUTE p",
		"SELECT state FROM pg_stat_activity WHERE pid = pg_backend_pid()",
	} {
		answer := strings.Join(direct.play(queries(sql)), "\n")
		for _, client := range clients {
			want := strings.ReplaceAll(answer, fmt.Sprintf(`"%d"`, direct.key.ProcessID), fmt.Sprintf(`"%d"`, client.key.ProcessID))
			compare(t, client.play(queries(sql)), strings.Split(want, "\n"), sql)
		}
	}
}

func TestASessionCancelsAndEndsThoseOfItsOwnLoginAndNoOthers(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 10m", Tail: "  other: {password: other-password, databases: [shop]}"})
	victim, peer, direct := connectRaw(t, g.URL()), connectRaw(t, g.URL()), readOnly(t, server)
	stranger := connectRaw(t, strings.Replace(g.URL(), testgate.Agent+":"+testgate.Password, "other:other-password", 1))
	id := victim.key.ProcessID
	slow := func(stop func()) []string {
		answer := make(chan []string)
		go func() { answer <- victim.play(queries(slowQuery)) }()
		dbtest.Eventually(t, "`sessions` to show the server's id of the running call", func() bool {
			shown, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Sessions})
			return err == nil && slices.ContainsFunc(shown.Sessions, func(s gate.SessionStatus) bool {
				running := fmt.Sprintf("SELECT state FROM pg_stat_activity WHERE pid = %d AND query = $$%s$$", s.Link, slowQuery)
				return s.Running != nil && slices.Contains(direct.play(queries(running)), `row ["active"]`)
			})
		})
		stop()
		return outcomes(<-answer)
	}
	driver, err := pgx.Connect(t.Context(), g.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer driver.Close(t.Context())
	for _, cancel := range []func(){
		func() {
			peer.want(queries(fmt.Sprintf("SELECT pg_cancel_backend(%d)", id)), `row ["t"]`, "done SELECT 1", "ready I")
		},
		func() {
			var done bool
			if err := driver.QueryRow(t.Context(), "SELECT pg_catalog.pg_cancel_backend($1) AS done", id).Scan(&done); err != nil || !done {
				t.Errorf("got %t and %v", done, err)
			}
		},
	} {
		if got := slow(cancel); !strings.HasPrefix(got[0], "ERROR 57014") {
			t.Errorf("the cancelled call got %q", got)
		}
	}

	const superset = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid='%d'"
	stranger.want(queries(fmt.Sprintf(superset, id)), "ERROR 42501", "ready I")
	peer.want(queries(fmt.Sprintf(superset, direct.key.ProcessID)), "ERROR 42501", "ready I")
	for _, spared := range []*raw{victim, direct} {
		spared.want(queries("SELECT 1"), "row", "done", "ready I")
	}
	peer.want(queries(fmt.Sprintf(superset, id)), `row ["t"]`, "done SELECT 1", "ready I")
	if got := victim.line(); !strings.HasPrefix(got, "FATAL") {
		t.Errorf("the session that was ended got %q", got)
	}
}
