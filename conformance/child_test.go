package conformance_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// childConfig makes the test binary a gateway, for the tests that kill, limit or weigh one.
const childConfig = "CONFORMANCE_GATEWAY_CONFIG"

// serveAsChild prints its address, and then what it holds for each line of input, until the test is gone.
func serveAsChild(path string) error {
	cfg, err := config.Load(path)
	if err != nil {
		return err
	}
	gateway, err := server.Start(context.Background(), cfg, server.Options{Log: zap.NewNop()})
	if err != nil {
		return err
	}
	for _, target := range cfg.Databases {
		fmt.Println(gateway.Address(target.Dialect))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		runtime.GC()
		runtime.GC() // what is in a sync.Pool outlives the first
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		fmt.Println(memory.HeapAlloc, countGoroutines())
	}
	return gateway.Close()
}

// countGoroutines leaves out one that comes and goes with the machine's load. When a write seems slow,
// pgconn starts a reader, which can then wait on the catalog's idle connection until its next use.
func countGoroutines() int {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder never fails
	var count int
	if _, err := fmt.Sscanf(profile.String(), "goroutine profile: total %d", &count); err != nil {
		panic(err)
	}
	if strings.Contains(profile.String(), "(*BGReader).bgRead") {
		count--
	}
	return count
}

// A child is a gateway that runs as a process, until it is killed or its test ends.
type child struct {
	*exec.Cmd
	in  io.Writer
	out *bufio.Reader
}

// startChild runs a prepared gateway, and sets its address.
func startChild(t *testing.T, g *testgate.Gateway) *child {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	c := &child{Cmd: exec.CommandContext(t.Context(), self)}
	// A child never exits by itself, so a data race must end it if the test is to fail.
	c.Env, c.Stderr = append(os.Environ(), childConfig+"="+g.ConfigPath, "GORACE=halt_on_error=1"), os.Stderr
	if c.in, err = c.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, err := c.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.kill)
	c.out = bufio.NewReader(out)
	if _, err := fmt.Fscanln(c.out, &g.Addr); err != nil {
		t.Fatalf("the gateway did not start: %v", err)
	}
	return c
}

// kill sends SIGKILL, and waits for the process to be gone.
func (c *child) kill() {
	_ = c.Process.Kill()
	_ = c.Wait()
}

// awaitGoroutines waits until the gateway has at most so many. Failing that, it shows their stacks.
func (c *child) awaitGoroutines(t *testing.T, most int) {
	t.Helper()
	gone := false
	defer func() {
		if !gone {
			_ = c.Process.Signal(syscall.SIGQUIT)
			_ = c.Wait()
		}
	}()
	dbtest.Eventually(t, fmt.Sprintf("at most %d goroutines", most), func() bool {
		_, goroutines := c.holds(t)
		gone = goroutines <= most
		return gone
	})
}

// holds returns the bytes that the gateway's heap keeps alive, and the number of its goroutines.
func (c *child) holds(t *testing.T) (heap, goroutines int) {
	t.Helper()
	fmt.Fprintln(c.in)
	if _, err := fmt.Fscanln(c.out, &heap, &goroutines); err != nil {
		t.Fatalf("the gateway is gone: %v", err)
	}
	return heap, goroutines
}
