package admin_test

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestAHaltClearsTheProcessList(t *testing.T) {
	onEveryEngine(t, "max_running: 3", func(t *testing.T, g *gateway) {
		bystander := g.sleep(g.session("other", "other-password"), "bystander")
		conns := [...]*sql.Conn{g.Conn(t), g.Conn(t), g.Conn(t), g.Conn(t)}
		waiting := make(chan error, 1)
		calls := []<-chan error{
			g.sleep(conns[0], "doomed"),
			g.sleep(conns[1], "doomed"),
			g.begin(conns[2], "SELECT sum(a.id + b.id + c.id + d.id) AS doomed FROM items a, items b, items c, items d", "doomed"),
			waiting,
		}
		go func() { waiting <- run(conns[3], "SELECT 1 AS doomed") }()
		dbtest.Eventually(t, "a call to wait for a slot", func() bool { return g.do(admin.Status, "").Status.Agents[0].Usage.Waiting == 1 })

		effect := g.do(admin.Halt, testgate.Agent).Effect
		g.waitUntilGone("doomed")

		for _, call := range calls {
			wantError(t, <-call, "selectgate: halted: ")
		}
		if effect.Running != 4 || effect.NotSaved+effect.NotRecorded != "" {
			t.Errorf("effect %+v", effect)
		}
		wantError(t, run(conns[0], "SELECT 1"), "selectgate: halted: ")
		g.do(admin.Resume, testgate.Agent)
		must(t, run(conns[0], "SELECT 1"))
		if len(bystander) > 0 || g.onServer("bystander") != 1 {
			t.Error("another agent's query was stopped")
		}
		if call := g.Call(t, "sum(a.id"); call.Outcome != "cancelled" || call.Rule != "halted" {
			t.Errorf("the log has %+v", call)
		}
	})
}

func TestAHaltStopsAResultThatTheClientIsNotReading(t *testing.T) {
	onEveryEngine(t, "max_rows: 10000000, max_bytes: 4GiB", func(t *testing.T, g *gateway) {
		rows, err := g.Conn(t).QueryContext(t.Context(), "SELECT repeat('x', 2000) AS unread FROM items a, items b")
		must(t, err)
		defer rows.Close()
		var sent int64
		dbtest.Eventually(t, "the buffers to fill", func() bool {
			before := sent
			sent = g.do(admin.Status, "").Status.Agents[0].Usage.Rows.Used
			return sent > 0 && sent == before
		})
		began := time.Now()
		g.do(admin.Halt, "")
		g.waitUntilGone("unread")
		t.Logf("the process list was clear %v after the halt", time.Since(began))
		for rows.Next() {
		}
		if rows.Err() == nil {
			t.Error("the result looks whole")
		}
	})
}

func TestAHaltFreesTheLocksOfAnIdleTransaction(t *testing.T) {
	onBothDialects(t, "idle_in_transaction_timeout: 1h", func(t *testing.T, g *gateway) {
		conn := g.Conn(t)
		must(t, run(conn, "BEGIN"))
		must(t, run(conn, "SELECT id FROM items LIMIT 1"))
		g.do(admin.Halt, "")
		g.lockItems()()
	})
}

func TestHaltsOutlastARestartAndAreLiftedOneByOne(t *testing.T) {
	onBothDialects(t, "", func(t *testing.T, g *gateway) {
		_, err := g.try(admin.Request{Action: admin.Halt, Name: "agnet"})
		wantError(t, err, `no agent "agnet"`)
		g.do(admin.Halt, "")
		_, err = g.try(admin.Request{Action: admin.Halt, Name: testgate.Agent, Reason: "for operators only"})
		must(t, err)
		g.Restart(t)
		_, err = g.connect("other", "other-password")
		wantError(t, err, "selectgate: halted: ")
		_, err = g.try(admin.Request{Action: admin.Resume, Name: "other"})
		wantError(t, err, "whole gateway is halted")

		g.do(admin.Resume, "")
		g.Restart(t)
		must(t, run(g.session("other", "other-password"), "SELECT 1"))
		_, err = g.connect(testgate.Agent, testgate.Password)
		if wantError(t, err, "selectgate: halted: "); strings.Contains(err.Error(), "for operators only") {
			t.Errorf("the agent was told the reason: %v", err)
		}
		_, err = g.try(admin.Request{Action: admin.Resume})
		wantError(t, err, "resume --agent agent")
		if event := g.event("halt"); event.Agent != testgate.Agent || event.Details["reason"] != "for operators only" {
			t.Errorf("the log has %+v", event)
		}
		g.event("resume")
	})
}

func TestAHaltWorksWhenNothingCanBeWritten(t *testing.T) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			var broken atomic.Bool
			s := setup(t, dbtest.Newest(t, dialect), "")
			s.Sync = func(*os.File) error {
				if broken.Load() {
					return errors.New("the disk is full")
				}
				return nil
			}
			g := start(t, s)
			call := g.sleep(g.Conn(t), "doomed")
			halts := filepath.Join(g.StateDir, "halts.json")
			must(t, os.Mkdir(halts, 0o700)) // not even root can rename a file over a folder
			broken.Store(true)

			effect := g.do(admin.Halt, "").Effect
			if !strings.Contains(effect.NotSaved, "halts.json") || !strings.Contains(effect.NotRecorded, "the disk is full") {
				t.Errorf("effect %+v", effect)
			}
			wantError(t, <-call, "selectgate: halted: ")
			g.waitUntilGone("doomed")
			_, err := g.try(admin.Request{Action: admin.Resume})
			wantError(t, err, "nothing was resumed")
			_, err = g.try(admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour})
			wantError(t, err, "no token was made")
			if status := g.do(admin.Status, "").Status; !status.Halted || len(status.Problems) == 0 || len(g.do(admin.Agents, "").Agents[0].Tokens) > 0 {
				t.Errorf("status %+v", status)
			}

			dbtest.Eventually(t, "status to say that the halt is not saved", func() bool {
				return strings.Contains(strings.Join(g.do(admin.Status, "").Status.Problems, "\n"), "halts.json")
			})

			must(t, os.Remove(halts))
			broken.Store(false)
			dbtest.Eventually(t, "the halt to be saved after all", func() bool {
				_, err := os.Stat(halts)
				return err == nil
			})
			_ = g.Close() // it may still report the log's failure
		})
	}
}

func TestSessionsShowsAQueryAndKillEndsOnlyThatOne(t *testing.T) {
	onBothDialects(t, "", func(t *testing.T, g *gateway) {
		token := g.token(time.Hour)
		victim, spared := g.session(token.User, token.Password), g.Conn(t)
		call := g.sleep(victim, "doomed")
		var id string
		sessions := g.do(admin.Sessions, "").Sessions
		for _, s := range sessions {
			if s.Running != nil && strings.Contains(s.Running.SQL, "doomed") && s.Principal == "ticket-7" && s.User == token.User {
				id = s.Session
			}
		}
		if len(sessions) != 2 || id == "" {
			t.Fatalf("sessions %+v", sessions)
		}
		g.do(admin.Kill, id)
		wantError(t, <-call, "selectgate: halted: ")
		g.waitUntilGone("doomed")
		if run(victim, "SELECT 1") == nil {
			t.Error("the session lives on")
		}
		must(t, run(spared, "SELECT 1"))
		if event := g.event("kill"); event.Session != id || event.Principal != "ticket-7" {
			t.Errorf("the log has %+v", event)
		}
		_, err := g.try(admin.Request{Action: admin.Kill, Name: "nothing"})
		wantError(t, err, "no open session")
	})
}
