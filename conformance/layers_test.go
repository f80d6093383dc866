package conformance_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

// A security reviewer can follow the path from socket to database because there is only one.
func TestImportsRunOneWay(t *testing.T) {
	const module = `^github\.com/selectgate/selectgate/`
	const upstream = `internal/(upstream|(postgres|mysql)($|/(session|link|catalog|inspect)))` // all but the messages
	rules := []struct{ why, in, except, forbidden string }{
		{"a front reaches a database only through the gate, and never sees where it is",
			`^wire`, `^wire/mcp`, module + `(` + upstream + `|internal/config|audit)`},
		{"the MCP server is an ordinary client", `^wire/mcp`, `^$`, module + `(` + upstream + `|internal/(config$|gate($|/(budget|login|fleet)))|audit)`},
		{"the gate knows no front", `^internal/(gate|upstream|postgres|mysql)`, `^$`, module + `(wire|internal/server)`},
		{"what the gate calls does not call back", `^(classify|audit|internal/(upstream|postgres|mysql))`, `^$`, module + `(wire|internal/gate)`},
		{"a verdict needs no I/O", `^classify`, `^$`, `^(net|os|database/sql)$|` + module + `(audit|internal/(upstream|postgres|mysql))`},
		{"only the upstream packages connect to a database; the exceptions are clients of the gateway, or start test servers",
			``, `^(internal/(postgres|mysql|testing|operator/demo)|wire/mcp|conformance)`, `/pgconn$|/pgx/v5(/stdlib)?$|go-mysql/client$|go-sql-driver`},
	}
	root, seen := dbtest.Root(t), make([]int, len(rules))
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for i, rule := range rules {
			if !regexp.MustCompile(rule.in).MatchString(name) || regexp.MustCompile(rule.except).MatchString(name) {
				continue
			}
			seen[i]++
			for _, imported := range file.Imports {
				if regexp.MustCompile(rule.forbidden).MatchString(strings.Trim(imported.Path.Value, `"`)) {
					t.Errorf("%s imports %s, but %s", name, imported.Path.Value, rule.why)
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for i, rule := range rules {
		if seen[i] == 0 {
			t.Errorf("no file falls under the rule that %s", rule.why)
		}
	}
}
