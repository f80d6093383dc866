package conformance_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testdb/dbtest"
	"github.com/selectgate/selectgate/internal/testgate"
)

// childConfig makes the test binary a gateway, for the tests that kill one.
const childConfig = "CONFORMANCE_GATEWAY_CONFIG"

func TestMain(m *testing.M) {
	if path := os.Getenv(childConfig); path != "" {
		if err := serveAsChild(path); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	_ = mysql.SetLogger(log.New(io.Discard, "", 0)) // of every connection that a test cuts; it fails only for nil
	dbtest.Main(m)
}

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
	_, _ = io.Copy(io.Discard, os.Stdin) // until the test is gone
	return gateway.Close()
}

// startChild runs a prepared gateway as a process, and returns the function that sends it SIGKILL.
func startChild(t *testing.T, g *testgate.Gateway) (kill func()) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), self)
	child.Env, child.Stderr = append(os.Environ(), childConfig+"="+g.ConfigPath), os.Stderr
	if _, err := child.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}
	t.Cleanup(kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatalf("the gateway did not start: %v", err)
	}
	g.Addr = strings.TrimSpace(line)
	return kill
}
