package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestAccessFindsATableAmongMoreThanItLists(t *testing.T) {
	server := dbtest.On(t, testdb.Postgres15)
	if err := server.CreateDatabase(t.Context(), "many"); err != nil {
		t.Fatal(err)
	}
	var script strings.Builder
	for i := range 202 {
		fmt.Fprintf(&script, "CREATE TABLE t%d (id int);", i)
	}
	dbtest.Exec(t, server, "many", script.String(), "CREATE TABLE users (id int, phone text)")
	g := testgate.Prepare(t, testgate.Setup{Server: server, Database: "many", Policy: "tables: {allow: [users]}"})
	c := enter(t, start(t, g.StateDir, g.ConfigPath))
	c.want("access", http.StatusOK, "And 3 more tables")
	c.want("access?find=PHON", http.StatusOK, "looks like phone")
	c.want("access?find=t201", http.StatusOK, "public.t201")
}
