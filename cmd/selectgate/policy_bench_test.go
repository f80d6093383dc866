package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// BenchmarkPolicy runs the real commands on a million calls of one agent.
//
//	go test ./cmd/selectgate -run '^$' -bench Policy -benchtime 1x
func BenchmarkPolicy(b *testing.B) {
	const calls, tables = 1_000_000, 100
	binary := buildProgram(b)
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		b.Run(string(engine), func(b *testing.B) {
			server := dbtest.Start(b, engine, testdb.Options{})
			if err := server.CreateDatabase(b.Context(), "wide"); err != nil {
				b.Fatal(err)
			}
			for i := range tables {
				dbtest.Exec(b, server, "wide", fmt.Sprintf("CREATE TABLE t%03d(id int, parent int, status text, total int, email text, phone text)", i))
			}
			g := testgate.Prepare(b, testgate.Setup{Server: server, Database: "wide", Limits: "calls_per_minute: 10000000, rows_per_hour: 1e9, time_per_hour: 1000h"})
			writeVariedLog(b, g, calls, tables)

			// The draft is the learned block with a mask, so that one call in five changes.
			learn := []string{"policy", "learn", "--config", g.ConfigPath, "--agent", testgate.Agent}
			learned, err := exec.CommandContext(b.Context(), binary, learn...).Output()
			draft := filepath.Join(b.TempDir(), "draft.yaml")
			if err == nil {
				err = os.WriteFile(draft, []byte(strings.Replace(string(learned), "    columns:\n", "    columns:\n      mask: {'*.*.email': email}\n", 1)), 0o600)
			}
			if err != nil || !strings.Contains(string(learned), "980,000 allowed calls") || !strings.Contains(string(learned), "t099.phone") {
				b.Fatalf("%v: %s", err, learned)
			}
			for _, args := range [][]string{learn, {"policy", "replay", "--config", g.ConfigPath, "--draft", draft, "--strict"}} {
				b.Run(args[1], func(b *testing.B) {
					for b.Loop() {
						cost := measureAuditCommand(b, binary, args)
						b.ReportMetric(cost.cpu.Seconds(), "cpu-s")
						b.ReportMetric(cost.peakMB, "peak-MB")
					}
				})
			}
		})
	}
}

// writeVariedLog writes calls that all differ in a number and a string. They have five forms for each table.
// One in 50 is refused, and one in 50 has a form that no other has. A session lasts for 100 calls.
func writeVariedLog(b *testing.B, g *testgate.Gateway, calls, tables int) {
	log, err := audit.Open(g.StateDir, audit.Options{Sync: func(*os.File) error { return nil }})
	if err != nil {
		b.Fatal(err)
	}
	schema := "public"
	if g.Dialect == classify.MySQL {
		schema = "wide"
	}
	forms := []string{"a.total", "a.id, a.total", "count(*)", "a.email", "sum(a.total), max(b.total)"}
	for i := range calls {
		first, form := i/7%(tables-1), i%len(forms)
		one, other, list := fmt.Sprintf("t%03d", first), fmt.Sprintf("t%03d", first+1), forms[form]
		if i%50 == 7 {
			list += fmt.Sprint(" AS alias_", i)
		}
		intent := audit.Intent{
			Actor:  audit.Actor{Session: fmt.Sprintf("%026d", i/100), Agent: testgate.Agent, Client: "10.0.0.7:51234", Database: "wide", Dialect: string(g.Dialect)},
			SQL:    fmt.Sprintf("SELECT %s\nFROM %s a JOIN %s b ON b.id = a.parent WHERE b.id = %d AND a.status IN ('new', 'state-%x')", list, one, other, i, i),
			Tables: []string{schema + "." + one, schema + "." + other}, Fingerprint: fmt.Sprintf("%016x", first*len(forms)+form), Policy: "3f1c9b7e0a5d4c21",
		}
		if i%50 == 49 {
			intent.SQL, intent.Tables = fmt.Sprintf("SELECT * FROM guess_%d WHERE id = %d", i%1000, i), nil
			intent.Rule, intent.Error = "table", "it is outside this agent's table scope"
		}
		receipt, err := log.Intend(intent)
		if err != nil {
			b.Fatal(err)
		}
		if intent.Rule == "" {
			log.Finish(receipt, audit.Outcome{Result: audit.OK, Rows: 12, Bytes: 840, Duration: 1500 * time.Microsecond})
		}
	}
	if err := log.Close(); err != nil {
		b.Fatal(err)
	}
}
