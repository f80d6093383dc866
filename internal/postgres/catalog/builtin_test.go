package catalog

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

var update = flag.Bool("update", false, "rewrite classify/postgres/builtin.txt from the server")

const builtInHeader = `# Generated from PostgreSQL 18 by: go test ./internal/postgres/catalog -run BuiltInList -update
# A function's overloads show their parameters: _ is any, t a table, ? one that is optional, + variadic.
# Then v is volatile, s returns a set, r takes a row, and = lists the result's columns.
`

func TestBuiltInListMatchesANewDatabase(t *testing.T) {
	c := database(t, dbtest.On(t, testdb.Postgres18), "empty", "SELECT 1")
	s, err := c.checked(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	relations, err := texts(t, c, `SELECT to_json(oid::regclass) FROM pg_class WHERE relkind IN ('r', 'v')`)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, name := range relations {
		lines = append(lines, "relation "+name)
	}
	for name := range maps.Keys(s.facts.Types) {
		lines = append(lines, "type "+name)
	}
	for name := range maps.Keys(s.facts.Operators) {
		lines = append(lines, "operator "+name)
	}
	for name, overloads := range s.facts.Functions {
		var shapes []string
		for _, f := range overloads {
			shapes = append(shapes, shape(f))
		}
		slices.Sort(shapes)
		name = strings.TrimPrefix(overloads[0].Schema+"."+name, "pg_catalog.")
		lines = append(lines, fmt.Sprintf("function %s %s", name, strings.Join(slices.Compact(shapes), " ")))
	}
	slices.Sort(lines)

	path := filepath.Join(dbtest.Root(t), "classify", "postgres", "builtin.txt")
	if *update {
		if err := os.WriteFile(path, []byte(builtInHeader+strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.Split(strings.TrimSuffix(strings.TrimPrefix(string(text), builtInHeader), "\n"), "\n")
	if !slices.Equal(listed, lines) {
		t.Errorf("builtin.txt has %d lines that differ from the server's %d; run this test with -update and review the change", len(listed), len(lines))
	}
}

func shape(f *postgres.Function) string {
	const regclass = 2205
	when := func(condition bool, text string) string { return map[bool]string{true: text}[condition] }
	text := "("
	for _, argument := range f.Arguments {
		text += when(argument == regclass, "t") + when(argument != regclass, "_")
	}
	return text + strings.Repeat("?", f.Defaults) + when(f.Variadic, "+") + ")" +
		when(f.Volatile, "v") + when(f.ReturnsSet, "s") + when(f.TakesRow, "r") + when(f.Columns != nil, "="+strings.Join(f.Columns, ","))
}
