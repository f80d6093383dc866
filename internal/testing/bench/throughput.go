package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A workload runs on a route, and returns its calls per second.
type workload func(route) (float64, error)

func (b *bench) throughput(postgres *testdb.Server) error {
	peer, err := b.startPgBouncer(postgres, testdb.SessionPooling)
	if err == nil && b.against != "" {
		peer, err = b.startProgram(b.against, postgres, "4GiB", "", 0)
	}
	if err != nil {
		return err
	}
	gateway, err := b.startGateway(postgres, "4GiB", "")
	if err != nil {
		return err
	}
	aggregate, err := b.write("aggregate.sql", "\\set a random(1, 80000)\nSELECT sum(abalance), avg(bid) FROM pgbench_accounts WHERE aid >= :a AND aid < :a + 20000;\n")
	if err != nil {
		return err
	}
	large, err := b.write("large.sql", "SELECT * FROM pgbench_accounts;\n")
	if err != nil {
		return err
	}

	sync, err := b.syncTime()
	if err != nil {
		return err
	}
	fmt.Printf("Medians of %d runs of %v. Overwriting %d bytes of a file in place and an fdatasync, as the audit log's journal does, take %v.\n\n",
		b.rounds, b.duration, recordBytes, sync.Round(time.Microsecond))
	fmt.Println("| Workload | Direct, calls/s | Peer | Gateway | Gateway / peer | Range | Gateway's CPU a call |\n|---|---|---|---|---|---|---|")
	for _, w := range []struct {
		name string
		args []string
	}{
		{"Point select, simple protocol, 1 client", []string{"-S", "-c1"}},
		{"Point select, simple protocol, 16 clients", []string{"-S", "-c16", "-j2"}},
		{"Point select, prepared, 16 clients", []string{"-S", "-c16", "-j2", "-Mprepared"}},
		{"Aggregate over 20,000 rows, 2 clients", []string{"-f", aggregate, "-c2", "-j2"}},
		{"Result of 100,000 rows, 1 client", []string{"-f", large, "-c1"}},
	} {
		if err := b.compare(w.name, b.pgbench(postgres, w.args...), direct(postgres), peer, gateway); err != nil {
			return err
		}
	}
	if err := b.mysqlThroughput(); err != nil {
		return err
	}
	return b.fleetThroughput(postgres, gateway)
}

// fleetThroughput measures a gateway that shares its budgets through a store. Its peer is one that does not.
func (b *bench) fleetThroughput(postgres *testdb.Server, single route) error {
	const name = "Fleet mode beside a single gateway, prepared, 16 clients"
	if !b.only.MatchString(name) {
		return nil
	}
	fleet, err := b.startStore()
	if err != nil {
		return err
	}
	member, err := b.startGateway(postgres, "4GiB", fleet)
	if err != nil {
		return err
	}
	return b.compare(name, b.pgbench(postgres, "-S", "-c16", "-j2", "-Mprepared"), direct(postgres), single, member)
}

func (b *bench) mysqlThroughput() error {
	const name = "sysbench oltp_point_select, 16 threads"
	if !b.only.MatchString(name) {
		return nil
	}
	server, err := b.mariaDB()
	if err != nil {
		return err
	}
	peer, err := b.startHAProxy(server)
	if err == nil && b.against != "" {
		peer, err = b.startProgram(b.against, server, "4GiB", "", 0)
	}
	if err != nil {
		return err
	}
	gateway, err := b.startGateway(server, "4GiB", "")
	if err != nil {
		return err
	}
	return b.compare(name, b.sysbench("--threads=16"), direct(server), peer, gateway)
}

func (b *bench) seconds() string { return strconv.Itoa(int(b.duration.Seconds())) }

func (b *bench) pgbench(server *testdb.Server, args ...string) workload {
	return func(r route) (float64, error) {
		out, err := b.output(server.Bin("pgbench"), append(slices.Clone(args), "-n", "-T", b.seconds(), r.url())...)
		return number(`tps = ([0-9.]+)`, out, err)
	}
}

func (b *bench) sysbench(args ...string) workload {
	return func(r route) (float64, error) {
		out, err := b.output("sysbench", slices.Concat(r.sysbenchArgs(), args, []string{"--time=" + b.seconds(), "run"})...)
		return number(`transactions: +\d+ +\(([0-9.]+)`, out, err)
	}
}

// compare runs a workload on each route in turn, round after round, so that all three meet the same
// noise. The ratio is the median of each round's own.
func (b *bench) compare(name string, run workload, direct, peer, gateway route) error {
	if !b.only.MatchString(name) {
		return nil
	}
	var rates [3][]float64
	var ratios, costs []float64
	for round := range b.rounds {
		before := cpuTime(gateway.process)
		for i, r := range []route{direct, peer, gateway} {
			rate, err := run(r)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			rates[i] = append(rates[i], rate)
		}
		ratios = append(ratios, rates[2][round]/rates[1][round])
		costs = append(costs, float64((cpuTime(gateway.process)-before).Microseconds())/(rates[2][round]*b.duration.Seconds()))
	}
	fmt.Printf("| %s | %.0f | %.0f | %.0f | %.2f | %.2f to %.2f | %.0f µs |\n",
		name, median(rates[0]), median(rates[1]), median(rates[2]), median(ratios), slices.Min(ratios), slices.Max(ratios), median(costs))
	return nil
}

// cpuTime returns what a process has used so far, or zero where there is no /proc.
func cpuTime(process *os.Process) time.Duration {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process.Pid))
	const userField, tick = 13, 10 * time.Millisecond
	fields := strings.Fields(string(stat))
	if len(fields) < userField+2 {
		return 0
	}
	user, _ := strconv.Atoi(fields[userField])
	system, _ := strconv.Atoi(fields[userField+1])
	return time.Duration(user+system) * tick
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// number picks a figure out of a program's output, unless the program failed.
func number(pattern, out string, err error) (float64, error) {
	if err != nil {
		return 0, err
	}
	found := regexp.MustCompile(pattern).FindStringSubmatch(out)
	if found == nil {
		return 0, fmt.Errorf("found no %q in:\n%s", pattern, out)
	}
	return strconv.ParseFloat(found[1], 64)
}
