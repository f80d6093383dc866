package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

var against = flag.String("against", "", "another build of selectgate, for BenchmarkAuditLog to compare with")

// BenchmarkAuditLog runs the real commands on large logs. The larger needs 10 GB of disk. With -against
// it also gives the CPU time and the peak memory as shares of that build's on the same log.
//
//	go test ./cmd/selectgate -run '^$' -bench AuditLog -benchtime 1x -timeout 1h
func BenchmarkAuditLog(b *testing.B) {
	binary := buildProgram(b)
	for _, calls := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprintf("%dM", calls/1_000_000), func(b *testing.B) {
			dir := b.TempDir()
			records := writeLargeAuditLog(b, dir, calls)
			for _, line := range []string{
				"verify", "export --format jsonl", "export --format jsonl --redact", "export --format csv",
				"export --format ocsf", "export --format html", "export --agent agent-1 --bundle -",
			} {
				b.Run(line, func(b *testing.B) {
					for b.Loop() {
						args := append(strings.Fields("audit "+line), "--state-dir", dir)
						cost := measureAuditCommand(b, binary, args)
						b.ReportMetric(float64(records)/cost.wall.Seconds(), "records/s")
						b.ReportMetric(float64(records)/cost.cpu.Seconds(), "records/cpu-s")
						b.ReportMetric(cost.peakMB, "peak-MB")
						if *against != "" {
							other := measureAuditCommand(b, *against, args)
							b.ReportMetric(cost.cpu.Seconds()/other.cpu.Seconds(), "cpu/against")
							b.ReportMetric(cost.peakMB/other.peakMB, "peak/against")
						}
					}
				})
			}
			b.Run("start", func(b *testing.B) {
				for b.Loop() {
					log, err := audit.Open(dir, audit.Options{})
					if err != nil || log.Close() != nil {
						b.Fatal("opening and closing:", err)
					}
				}
			})
		})
	}
}

func buildProgram(b *testing.B) (binary string) {
	binary = filepath.Join(b.TempDir(), "selectgate")
	if out, err := exec.CommandContext(b.Context(), "go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	return binary
}

type commandCost struct {
	wall, cpu time.Duration
	peakMB    float64
}

func measureAuditCommand(b *testing.B, binary string, args []string) commandCost {
	var stderr strings.Builder
	cmd, start := exec.CommandContext(b.Context(), binary, args...), time.Now()
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		b.Fatalf("%v: %s", err, &stderr)
	}
	return costOf(cmd.ProcessState, start)
}

func costOf(state *os.ProcessState, start time.Time) commandCost {
	cost := commandCost{wall: time.Since(start), cpu: state.UserTime() + state.SystemTime()}
	if usage, ok := state.SysUsage().(*syscall.Rusage); ok && runtime.GOOS == "linux" {
		cost.peakMB = float64(usage.Maxrss) * 1024 / 1e6
	}
	return cost
}

// writeLargeAuditLog writes at least so many calls, and goes on until the last file, which a start
// must verify, is nearly full. One call in 50 is refused, one in 10,000 ends 100,000 calls late, and
// the first never ends.
func writeLargeAuditLog(b *testing.B, dir string, calls int) (records int64) {
	log, err := audit.Open(dir, audit.Options{Sync: func(*os.File) error { return nil }})
	if err != nil {
		b.Fatal(err)
	}
	policy, err := log.AddPolicy(`{"agents": {"agent-1": {"databases": ["shop"]}}, "databases": {"shop": {}}}`)
	if err != nil {
		b.Fatal(err)
	}
	nearlyFull := func() bool {
		files, _ := logfile.List(logfile.Dir(dir))
		return files[len(files)-1].Size > 62<<20
	}
	var late [10]audit.Receipt
	outcome := audit.Outcome{Result: audit.OK, Rows: 12, Bytes: 840, Duration: 1500 * time.Microsecond}
	for i := 0; i < calls || i%1000 != 0 || !nearlyFull(); i++ {
		intent := audit.Intent{
			Actor: audit.Actor{
				Session: "01MANYRWXSVCK3JG2D9F061BPP", Agent: fmt.Sprint("agent-", i%7), Principal: "analytics-team",
				Client: "10.0.0.7:51234", Application: "psql", Database: "shop", Dialect: "postgres",
			},
			SQL:    fmt.Sprintf("SELECT o.id, o.total, c.\"name\"\nFROM orders o JOIN customers c ON c.id = o.customer_id WHERE c.id = %d AND o.status = $1", i),
			Params: []audit.Param{{Text: "shipped"}}, Tables: []string{"public.customers", "public.orders"},
			Columns:     []string{"public.customers.id", "public.customers.name", "public.orders.customer_id", "public.orders.id", "public.orders.status", "public.orders.total"},
			Fingerprint: "50fde20626009aba", Policy: policy,
		}
		if i%50 == 49 {
			intent.Rule, intent.Error = "table", "the table public.customers is out of scope"
		}
		receipt, err := log.Intend(intent)
		if err != nil {
			b.Fatal(err)
		}
		if slot := &late[i/10_000%len(late)]; i%10_000 == 1 {
			receipt, *slot = *slot, receipt
		}
		if i > 0 {
			log.Finish(receipt, outcome)
		}
	}
	if err := log.Close(); err != nil {
		b.Fatal(err)
	}
	snapshot, err := evidence.SnapSigned(b.Context(), dir)
	if err != nil {
		b.Fatal(err)
	}
	checkpoint, err := snapshot.Published()
	if err != nil {
		b.Fatal(err)
	}
	return checkpoint.Size
}
