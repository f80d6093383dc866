package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/server/admin"
)

// largeStatement returns about 1 MB that is costly to parse, and that no server takes long to turn down.
func largeStatement(serial int) string {
	return fmt.Sprintf("SELECT 'text %d'", serial) + strings.Repeat(", abcdefghi+jklmnopq", 50_000)
}

// manyDatabases is how many a gateway has in the measurement of large statements. They are all one on the server.
const manyDatabases = 25

func (b *bench) largeOnEach(d database, gateway route) (string, error) {
	var failures [manyDatabases]error
	var sending sync.WaitGroup
	for i := range manyDatabases {
		sending.Go(func() {
			to := gateway
			to.database = fmt.Sprint("bench", i)
			// The server has no such columns. Any other end means that the gateway did not parse it.
			if err := b.queryOnce(d, to, largeStatement(i), func([]byte) {}); err == nil || strings.Contains(err.Error(), "selectgate: ") {
				failures[i] = errors.Join(errors.New("the server did not answer"), err)
			}
		})
	}
	sending.Wait()
	result, err := peak(gateway)
	return result, errors.Join(append(failures[:], err)...)
}

// haltedCost compares what the same large statements cost the gateway before and after a halt.
func (b *bench) haltedCost(d database, gateway route) (string, error) {
	const statements = 20
	var cpu [2]time.Duration
	var logged [2]int64
	client, err := d.open(gateway)
	if err != nil {
		return "", err
	}
	defer client.Close() //nolint:errcheck // only read from
	for halted := range 2 {
		cpu[halted], logged[halted] = -cpuTime(gateway.process), -logSize(gateway)
		for i := range statements {
			_, err := client.ExecContext(b.ctx, largeStatement(statements*halted+i))
			if err == nil || strings.Contains(err.Error(), "selectgate: halted") != (halted == 1) {
				return "", errors.Join(errors.New("a statement did not end as it should"), err)
			}
		}
		cpu[halted], logged[halted] = cpu[halted]+cpuTime(gateway.process), logged[halted]+logSize(gateway)
		if _, err := admin.Send(b.ctx, gateway.stateDir, admin.Request{Action: admin.Halt, Reason: "benchmark"}); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%.3f of the CPU, %.3f of the log", cpu[1].Seconds()/cpu[0].Seconds(), float64(logged[1])/float64(logged[0])), nil
}

func logSize(gateway route) (size int64) {
	_ = filepath.WalkDir(gateway.stateDir, func(path string, _ fs.DirEntry, _ error) error { // which returns only its function's error
		if info, err := os.Stat(path); err == nil && filepath.Ext(path) == ".jsonl" {
			size += info.Size()
		}
		return nil
	})
	return size
}
