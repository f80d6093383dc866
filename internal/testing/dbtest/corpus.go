package dbtest

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A Row is one statement of a corpus. Each file fills in only its own fields; conformance/corpus/README.md
// explains them.
type Row struct {
	Dialect classify.Dialect `json:"dialect"`
	SQL     string           `json:"sql"`

	Kind               string          `json:"kind"`                    // Unsafe
	Expect             string          `json:"expect"`                  // Unsafe: "refuse" or "harmless"
	First              string          `json:"first"`                   // Unsafe
	RunsInReadOnlyTxOn []testdb.Engine `json:"runs_in_read_only_tx_on"` // Unsafe
	ParserGap          bool            `json:"parser_gap"`              // Reads
	Client             string          `json:"client"`                  // Clients
	Database           string          `json:"database"`                // Text2SQL
}

// Unsafe returns a dialect's statements that must be refused or do no harm.
func Unsafe(tb testing.TB, dialect classify.Dialect) []Row {
	tb.Helper()
	return readRows(tb, corpusFile(tb, "unsafe.jsonl"), dialect)
}

// Reads returns a dialect's ordinary reads.
func Reads(tb testing.TB, dialect classify.Dialect) []Row {
	tb.Helper()
	return readRows(tb, corpusFile(tb, "reads.jsonl"), dialect)
}

// Clients returns statements recorded from real clients, or skips the test where they are absent.
func Clients(tb testing.TB, dialect classify.Dialect) []Row {
	tb.Helper()
	return readRows(tb, Shared(tb, "corpus/clients.jsonl"), dialect)
}

// Text2SQL returns the text-to-SQL benchmark's queries, or skips the test where they are absent.
func Text2SQL(tb testing.TB, dialect classify.Dialect) []Row {
	tb.Helper()
	return readRows(tb, Shared(tb, "text2sql/queries.jsonl"), dialect)
}

func readRows(tb testing.TB, path string, dialect classify.Dialect) []Row {
	tb.Helper()
	data, err := os.ReadFile(path)
	check(tb, err)
	var rows []Row
	for line := range bytes.Lines(data) {
		var row Row
		check(tb, json.Unmarshal(line, &row))
		if dialect == All || row.Dialect == dialect {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		tb.Fatalf("%s has no rows for %q", path, dialect)
	}
	return rows
}

// Shop makes sure, once per server, that the database "shop" holds the corpus schema.
func Shop(tb testing.TB, server *testdb.Server) {
	tb.Helper()
	scripts := schema(tb, server)
	mu.Lock()
	load, ok := shops[server]
	if !ok {
		load = sync.OnceValue(func() error { return loadDatabase(context.Background(), server, "shop", scripts) })
		shops[server] = load
	}
	mu.Unlock()
	check(tb, load())
}

// FreshShop loads the corpus schema into a database of the given name, dropping what was there.
func FreshShop(tb testing.TB, server *testdb.Server, database string) {
	tb.Helper()
	check(tb, loadDatabase(tb.Context(), server, database, schema(tb, server)))
}

func schema(tb testing.TB, server *testdb.Server) []string {
	tb.Helper()
	data, err := os.ReadFile(corpusFile(tb, "schema-"+string(server.Engine.Dialect())+".sql"))
	check(tb, err)
	var scripts []string
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--") {
			scripts = append(scripts, line)
		}
	}
	return scripts
}

func loadDatabase(ctx context.Context, server *testdb.Server, name string, scripts []string) error {
	if err := server.CreateDatabase(ctx, name); err != nil {
		return err
	}
	return server.Exec(ctx, name, scripts...)
}

// Shared returns the path of a file in the folder "shared" beside the repository, which holds other
// projects' SQL. It skips the test where the file is absent.
func Shared(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(Root(tb), "..", "shared", name)
	if _, err := os.Stat(path); err != nil {
		tb.Skipf("this test reads third-party data that is not part of the repository: %v", err)
	}
	return path
}

func corpusFile(tb testing.TB, name string) string {
	tb.Helper()
	return filepath.Join(Root(tb), "conformance", "corpus", name)
}

// Root returns the repository's top folder.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	check(tb, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	tb.Fatal("no go.mod above the working directory")
	return ""
}
