package gate

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/upstream"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

// nobody is a front whose client reads nothing.
type nobody struct{}

func (nobody) Reply(proto.Reply)       {}
func (nobody) Row(row proto.Row) error { return row.From.Skip(row.Size) }
func (nobody) Cut(*proto.Error)        {}
func (nobody) Gone() bool              { return false }

func openSession(t *testing.T, server *testdb.Server) *PostgresSession {
	t.Helper()
	dbtest.Shop(t, server)
	cfg := config.ForUpstream(server.Target("shop"), t.TempDir(), "127.0.0.1:0", "agent", "password")
	log, err := audit.Open(cfg.StateDir, audit.Options{})
	if err != nil {
		t.Fatal(err)
	}
	g, err := New(cfg, log, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	socket, _ := net.Pipe()
	s, err := g.Hello(Client{Dialect: classify.Postgres, Conn: socket, User: "agent"}).
		OpenPostgres(t.Context(), true, nil, nobody{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Close()
		if err := errors.Join(g.Close(), log.Close()); err != nil {
			t.Error(err)
		}
	})
	return s
}

// unclassified makes the call of a Query message with a classifier that takes everything for a read.
func unclassified(s *PostgresSession, sql string, run func(*upstream.Run) error) error {
	err := s.call(&request{
		sql: sql, size: int64(len(sql)), run: run,
		classify: func(context.Context, *classify.Policy) (*classify.Verdict, error) {
			return &classify.Verdict{Statements: []classify.Statement{{Kind: classify.Read, End: len(sql)}}}, nil
		},
	})
	s.Sync(err != nil)
	return err
}

func TestWithoutTheClassifierTheDatabaseStillRefusesWrites(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		s := openSession(t, server)
		send := func(sql string) error {
			return unclassified(s, sql, func(run *upstream.Run) error { return s.conn.RunQuery(run, sql, s.out) })
		}
		writes := []string{
			"DELETE FROM orders", "UPDATE orders SET total = 0", "INSERT INTO orders VALUES (99)", "TRUNCATE orders", "SELECT purge_orders()",
			"COMMIT; BEGIN READ WRITE; DELETE FROM orders; COMMIT",
			"SELECT set_config('transaction_read_only', NULL, true), purge_orders()", // runs on 15, and is rolled back
			"DO $$BEGIN COMMIT; DELETE FROM orders; END$$",
		}
		lifts := []string{"SELECT 1", "COMMIT", "COMMIT AND CHAIN", "SET default_transaction_read_only = off", "SET TRANSACTION READ WRITE", "RESET transaction_read_only", "BEGIN READ WRITE"}
		direct, logged := dbtest.Open(t, server, "shop"), dbtest.WatchLog(t, server)
		for _, inBlock := range []bool{false, true} {
			for _, lift := range lifts {
				for _, write := range writes {
					if inBlock {
						err := s.Query("BEGIN")
						if s.Sync(err != nil); err != nil {
							t.Fatal(err)
						}
					}
					_ = send(lift) // these may fail or not; what counts is the data
					_ = send(write)
					for _, commit := range []string{"COMMIT", "; /* a /* b */ */ -- c\rEnd/**/work", "PREPARE--\nTRANSACTION'x'"} {
						if err := send(commit); inBlock && err == nil {
							t.Fatalf("%q was sent", commit)
						}
					}
					s.Sync(s.Query("COMMIT") != nil)
					var count, total float64
					if err := direct.QueryRowContext(t.Context(), "SELECT count(*), coalesce(sum(total), 0) FROM orders").Scan(&count, &total); err != nil || count != 30 || total != 4882.5 {
						t.Fatalf("%q then %q (in a block: %t) left %v orders worth %v: %v", lift, write, inBlock, count, total, err)
					}
				}
			}
		}
		if !strings.Contains(logged(), "cannot execute DELETE in a read-only transaction") {
			t.Error("the writes did not reach the server, so this test shows nothing")
		}
	})
}

func TestUpstreamSendsOnlyWhatTheReceiptCovers(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	s, logged := openSession(t, server), dbtest.WatchLog(t, server)
	for name, run := range map[string]func(*upstream.Run) error{
		"other text": func(run *upstream.Run) error { return s.conn.RunQuery(run, "SELECT 'smuggled'", s.out) },
		"other text, prepared": func(run *upstream.Run) error {
			step, err := s.conn.Resolve(&proto.Step{Parse: true, SQL: "SELECT 'smuggled'"})
			return errors.Join(err, s.conn.RunStep(run, step, s.out))
		},
		"no receipt": func(run *upstream.Run) error {
			run.Receipt = audit.Receipt{}
			return s.conn.RunQuery(run, "SELECT 'recorded'", s.out)
		},
	} {
		if refusal, ok := errors.AsType[*classify.Refusal](unclassified(s, "SELECT 'recorded'", run)); !ok || refusal.Rule != classify.RuleAudit {
			t.Errorf("%s: got %v", name, refusal)
		}
	}
	if text := logged(); strings.Contains(text, "smuggled") || strings.Contains(text, "recorded") {
		t.Errorf("the server logged:\n%s", text)
	}
}
