package setup_test

import (
	"net"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestClientsCannotTakeTheDescriptorsOfAHalt(t *testing.T) {
	u, database, address := newUser(t), dbtest.On(t, testdb.Postgres15), freeAddress(t)
	dbtest.Shop(t, database)
	u.env = append(u.env, "SELECTGATE_CONFIG=c.yaml")
	url, _ := u.run(0, "", "init", "--upstream", database.DSN("shop"), "--listen", address)
	serve := u.command("serve")
	serve.Path, serve.Args = "/bin/sh", []string{"sh", "-c", `ulimit -n 80 && exec "$0" serve`, binary}
	gateway := u.launch(serve)
	read := func() error {
		_, err := count(t, strings.TrimSpace(url), "SELECT count(*) FROM orders")
		return err
	}
	dbtest.Eventually(t, "the gateway to answer", func() bool { return read() == nil })

	for range 120 {
		idle, err := net.Dial("tcp", address)
		check(t, err)
		defer idle.Close()
	}
	check(t, read()) // behind all of them in the queue
	if out, why := u.run(0, "", "halt"); !strings.HasPrefix(out, "Halted") || why != "" {
		t.Errorf("halt said %q and %q", out, why)
	}
	gateway.stop()
	if log := gateway.log(); strings.Contains(log, "too many open files") || !strings.Contains(log, "leaves room for 18 clients") {
		t.Errorf("the gateway's log is:\n%s", log)
	}
}
