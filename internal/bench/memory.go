package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/internal/testdb"
)

// memory gives each measurement a gateway of its own, so that none inherits another's heap.
func (b *bench) memory(server *testdb.Server) error {
	fmt.Println("\n| Memory | Resident |\n|---|---|")
	for _, m := range []struct {
		name, maxBytes string
		measure        func(*testdb.Server, route) (string, error)
	}{
		{"Idle connection, at 1,000", "32MiB", b.idle},
		{"Streaming 1 GB to a slow reader", "4GiB", b.stream},
		{"Refusing a value of 500 MB", "32MiB", b.hugeValue},
		{"Soak", "32MiB", b.soaked},
	} {
		if !b.only.MatchString("Memory " + m.name) {
			continue
		}
		gateway, err := b.startGateway(server, m.maxBytes, "")
		if err != nil {
			return err
		}
		result, err := m.measure(server, gateway)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		fmt.Printf("| %s | %s |\n", m.name, result)
	}
	return nil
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

func (b *bench) idle(_ *testdb.Server, gateway route) (string, error) {
	const connections = 1000
	var before float64
	for i := range connections + 1 {
		conn, err := pgconn.Connect(b.ctx, gateway.url())
		if err != nil {
			return "", err
		}
		defer conn.Close(b.ctx) //nolint:errcheck // measured by then
		// Enough rows to fill every buffer that the session keeps.
		if err := conn.Exec(b.ctx, "SELECT * FROM pgbench_accounts LIMIT 1000").Close(); err != nil {
			return "", err
		}
		if i == 0 { // the first also loads the catalog
			if before, err = resident(gateway, "VmRSS"); err != nil {
				return "", err
			}
		}
	}
	after, err := resident(gateway, "VmRSS")
	return fmt.Sprintf("%.0f KB each", (after-before)/connections), err
}

func (b *bench) stream(_ *testdb.Server, gateway route) (string, error) {
	conn, err := pgconn.Connect(b.ctx, gateway.url())
	if err != nil {
		return "", err
	}
	result := conn.ExecParams(b.ctx, "SELECT repeat('x', 10000) FROM pgbench_accounts", nil, nil, nil, nil)
	for rows := 1; result.NextRow(); rows++ {
		if rows%100 == 0 {
			time.Sleep(5 * time.Millisecond) // at most 200 MB a second, which the server outruns
		}
	}
	if _, err := result.Close(); err != nil {
		return "", err
	}
	measured, err := peak(gateway)
	return measured, errors.Join(err, conn.Close(b.ctx))
}

func (b *bench) hugeValue(_ *testdb.Server, gateway route) (string, error) {
	conn, err := pgconn.Connect(b.ctx, gateway.url())
	if err != nil {
		return "", err
	}
	if err := conn.Exec(b.ctx, "SELECT repeat('xxxxxxxxxx', 50000000)").Close(); err == nil || !strings.Contains(err.Error(), "selectgate: bytes:") {
		return "", errors.Join(errors.New("it was not refused for its size"), err)
	}
	measured, err := peak(gateway)
	return measured, errors.Join(err, conn.Close(b.ctx))
}

// soaked keeps the gateway busy with clients that come and go, and reports what is left afterwards.
func (b *bench) soaked(server *testdb.Server, gateway route) (string, error) {
	load := b.pgbench(server, "-S", "-c8", "-j2")
	goroutines := func() (float64, error) {
		time.Sleep(time.Second) // for the last sessions to close
		answer, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", gateway.metrics))
		if err != nil {
			return 0, err
		}
		page, err := io.ReadAll(answer.Body)
		return number(`\ngo_goroutines (\d+)`, string(page), errors.Join(err, answer.Body.Close()))
	}
	first, err := goroutines()
	if err != nil {
		return "", err
	}
	var sizes []float64
	for end := time.Now().Add(b.soak); time.Now().Before(end) || len(sizes) < 4; {
		if _, err := load(gateway); err != nil {
			return "", err
		}
		size, err := resident(gateway, "VmRSS")
		if err != nil {
			return "", err
		}
		sizes = append(sizes, size/1024)
	}
	last, err := goroutines()
	if err != nil {
		return "", err
	}
	left, err := b.output(server.Bin("psql"), "-XAtc", "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench' AND backend_start > now() - interval '"+
		b.soak.String()+"'", direct(server).url())
	quarter := len(sizes) / 4
	return fmt.Sprintf("over %v: %.0f MB in the second quarter, %.0f MB in the last; %.0f goroutines before and %.0f after; %s sessions' upstream connections left",
		b.soak, median(sizes[quarter:2*quarter]), median(sizes[3*quarter:]), first, last, strings.TrimSpace(left)), err
}
