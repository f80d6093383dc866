// Command bench measures the gateway beside a direct connection and a plain pooler, in one run, and
// then its memory. It starts every server itself, on loopback. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A bench is one run, and all that it has started.
type bench struct {
	ctx      context.Context
	program  string
	against  string
	dir      string
	rounds   int
	duration time.Duration
	soak     time.Duration
	only     *regexp.Regexp
	cleanups []func() error
	// mariaDB starts that server when it is first needed.
	mariaDB func() (*testdb.Server, error)
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{ctx: ctx, duration: 3 * time.Second, soak: 10 * time.Minute}
	b.mariaDB = sync.OnceValues(b.startMariaDB)
	flag.StringVar(&b.program, "program", "bin/selectgate", "the gateway to measure")
	flag.StringVar(&b.against, "against", "", "another build of the gateway, to take the place of the peer in the table of throughput")
	flag.IntVar(&b.rounds, "rounds", 5, "how often each workload runs on each path")
	flag.Var((*config.Duration)(&b.duration), "time", "the length of each run, in whole seconds")
	flag.Var((*config.Duration)(&b.soak), "soak", "the length of the soak")
	only := flag.String("only", "", "measure only what matches this regular expression")
	flag.Parse()
	if b.only, err = regexp.Compile(*only); err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	if b.rounds < 1 || b.duration < time.Second {
		return errors.New("-rounds must be at least 1, and -time at least 1s")
	}
	// Not /tmp, which may be in memory: the audit log's sync has to reach a disk.
	if b.dir, err = os.MkdirTemp("/var/tmp", "selectgate-bench-"); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() error { return os.RemoveAll(b.dir) })
	defer func() {
		for _, cleanup := range slices.Backward(b.cleanups) {
			err = errors.Join(err, cleanup())
		}
	}()

	if err := b.classification(); err != nil {
		return err
	}
	postgres, err := b.startPostgres()
	if err != nil {
		return err
	}
	if err := b.throughput(postgres); err != nil {
		return err
	}
	if err := b.distance(postgres); err != nil {
		return err
	}
	if err := b.largeCatalog(postgres); err != nil {
		return err
	}
	if err := b.hidden(postgres); err != nil {
		return err
	}
	if err := b.halting(postgres); err != nil {
		return err
	}
	return b.memory(postgres)
}
