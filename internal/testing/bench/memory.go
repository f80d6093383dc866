package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A measurement is a row of the table of memory.
type measurement struct {
	name, maxBytes string
	measure        func(database, route) (string, error)
	// together lets it run on both databases at the same time.
	together bool
	aliases  int
}

func (b *bench) memory(postgres *testdb.Server) error {
	header := "\n| Resident memory | PostgreSQL | MariaDB |\n|---|---|---|\n"
	for _, m := range []measurement{
		{name: "Idle connection, at 1,000", maxBytes: "32MiB", measure: b.idle},
		{name: "Streaming 1 GB to a slow reader", maxBytes: "4GiB", measure: b.stream},
		{name: "Refusing a value of 500 MB", maxBytes: "32MiB", measure: b.hugeValue},
		{name: "A statement of 1 MB on each of 25 databases at once", maxBytes: "32MiB", measure: b.largeOnEach, aliases: manyDatabases},
		{name: "A halted agent's statements of 1 MB, over an active one's", maxBytes: "32MiB", measure: b.haltedCost},
		{name: "Soak of " + b.soak.String(), maxBytes: "32MiB", measure: b.soaked, together: true},
	} {
		if !b.only.MatchString("Memory " + m.name) {
			continue
		}
		maria, err := b.mariaDB()
		if err != nil {
			return err
		}
		results, err := b.measure(m, b.databases(postgres, maria))
		if err != nil {
			return err
		}
		fmt.Printf("%s| %s | %s | %s |\n", header, m.name, results[0], results[1])
		header = ""
	}
	return nil
}

// measure starts a new gateway for each database, so that none inherits another measurement's heap.
func (b *bench) measure(m measurement, databases [2]database) (results [2]string, err error) {
	var gateways [2]route
	for i, d := range databases {
		if gateways[i], err = b.startProgram(b.program, d.Server, m.maxBytes, "", m.aliases); err != nil {
			return results, err
		}
	}
	var failures [2]error
	var running sync.WaitGroup
	for i, d := range databases {
		running.Go(func() {
			var err error
			if results[i], err = m.measure(d, gateways[i]); err != nil {
				failures[i] = fmt.Errorf("%s, on %s: %w", m.name, d.Engine, err)
			}
		})
		if !m.together {
			running.Wait()
		}
	}
	running.Wait()
	return results, errors.Join(failures[:]...)
}

// resident returns a field of /proc/PID/status in kilobytes: VmRSS for now, or VmHWM for the peak.
func resident(r route, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.process.Pid))
	return number(field+`:\s+(\d+) kB`, string(status), err)
}

func peak(r route) (string, error) {
	kilobytes, err := resident(r, "VmHWM")
	return fmt.Sprintf("%.0f MB at the peak", kilobytes/1024), err
}

func (b *bench) idle(d database, gateway route) (string, error) {
	const connections = 1000
	var before float64
	for i := range connections + 1 {
		client, err := d.open(gateway)
		if err != nil {
			return "", err
		}
		defer client.Close() //nolint:errcheck // measured by then
		// Enough rows to fill every buffer that the session keeps.
		if _, err := client.ExecContext(b.ctx, "SELECT * FROM "+d.table+" LIMIT 1000"); err != nil {
			return "", err
		}
		if i == 0 { // the first also loads the catalog
			if before, err = resident(gateway, "VmRSS"); err != nil {
				return "", err
			}
		}
	}
	after, err := resident(gateway, "VmRSS")
	if err != nil {
		return "", err
	}
	// A pool hides a connection that was closed, which would flatter the figure.
	open, err := b.connections(d)
	if err == nil && len(open) <= connections {
		err = fmt.Errorf("only %d connections stayed open", len(open))
	}
	return fmt.Sprintf("%.0f KB each", (after-before)/connections), err
}

func (b *bench) stream(d database, gateway route) (string, error) {
	bytes := 0
	err := b.queryOnce(d, gateway, "SELECT repeat('x', 10000) FROM "+d.table, func(value []byte) {
		if bytes += len(value); bytes%1e6 == 0 {
			time.Sleep(5 * time.Millisecond) // at most 200 MB a second, which the server outruns
		}
	})
	if err != nil || bytes != 1e9 {
		return "", errors.Join(fmt.Errorf("%d bytes arrived", bytes), err)
	}
	return peak(gateway)
}

func (b *bench) hugeValue(d database, gateway route) (string, error) {
	err := b.queryOnce(d, gateway, "SELECT repeat('xxxxxxxxxx', 50000000)", func([]byte) {})
	if err == nil || !strings.Contains(err.Error(), "selectgate: bytes:") {
		return "", errors.Join(errors.New("it was not refused for its size"), err)
	}
	return peak(gateway)
}
