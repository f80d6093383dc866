package postgres

import (
	"errors"
	"fmt"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/upstream"
)

func TestOnlyPingsAndEndsOfTransactionsAreJudgedWithoutTheCatalog(t *testing.T) {
	target, err := dsn.Parse(fmt.Sprintf("postgres://nobody@/nothing?host=%s", t.TempDir())) // a folder with no socket
	if err != nil {
		t.Fatal(err)
	}
	d := Open(target, zap.NewNop())
	defer d.Close()
	c := &Conn{database: d, asker: d.hosts.NewAsker()}
	for sql, want := range map[string]error{"ROLLBACK": nil, "-- ping": nil, "SELECT 1": upstream.Unreachable, "ROLLBACK; TABLE t": upstream.Unreachable} {
		verdict, err := c.Judge(t.Context(), new(classify.Policy))(sql, pgclassify.Session{Encoding: "UTF8"})
		if !errors.Is(err, want) || err == nil && verdict.Refusal != nil {
			t.Errorf("%s: got %+v, %v", sql, verdict, err)
		}
	}
}
