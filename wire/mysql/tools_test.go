package mysql_test

import (
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func find(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		dbtest.Missing(t, err)
	}
	return path
}

// eachCLI runs a test with MariaDB's client and with the server's own.
func eachCLI(t *testing.T, g *testgate.Gateway, test func(t *testing.T, command func(args ...string) *exec.Cmd)) {
	t.Helper()
	host, port, _ := net.SplitHostPort(g.Addr)
	for name, program := range map[string]string{"mariadb": "mariadb", "own": g.Setup.Server.Bin("mysql")} {
		t.Run(name, func(t *testing.T) {
			path := find(t, program)
			test(t, func(args ...string) *exec.Cmd {
				login := []string{"--no-defaults", "-h", host, "-P", port, "-u", testgate.Agent, "-p" + testgate.Password, "--force"}
				return exec.CommandContext(t.Context(), path, append(login, args...)...)
			})
		})
	}
}

func TestCommandLineClients(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, _ *testdb.Server) {
		eachCLI(t, g, func(t *testing.T, command func(...string) *exec.Cmd) {
			cmd := command("--show-warnings", "--safe-updates", "--loose-commands") // without the last, MySQL 9 sends status to the server
			cmd.Stdin = strings.NewReader("use shop\nSELECT name FROM customers WHERE id = 3;\nDROP TABLE orders;\nDESCRIBE orders;\nSELECT CAST('x' AS SIGNED);\nstatus\n")
			output, _ := cmd.CombinedOutput() // the refusal may set its status
			for _, want := range []string{"name3", "ERROR 1792 (25006) at line 3: selectgate: write: ", "placed_at", "Truncated incorrect", "Uptime:"} {
				if !strings.Contains(string(output), want) {
					t.Errorf("no %q in:\n%s", want, output)
				}
			}
		})
	})
}

func TestCtrlCStopsTheQuery(t *testing.T) {
	each(t, testgate.Setup{Limits: "statement_timeout: 1h"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		admin := direct(t, server)
		eachCLI(t, g, func(t *testing.T, command func(...string) *exec.Cmd) {
			var output strings.Builder
			cmd := command("shop")
			cmd.Stdout, cmd.Stderr = &output, &output
			input, err := cmd.StdinPipe()
			if err == nil {
				err = cmd.Start()
			}
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.WriteString(input, slow("ctrl_c")+";\n") // a failure shows in the wait below
			admin.awaitRunning("ctrl_c", true)
			if err := cmd.Process.Signal(os.Interrupt); err != nil {
				t.Fatal(err)
			}
			admin.awaitRunning("ctrl_c", false)
			_ = input.Close()
			_ = cmd.Wait() // the error may set its status
			if !strings.Contains(output.String(), "ERROR 1317") {
				t.Errorf("the client printed:\n%s", &output)
			}
		})
	})
}

func TestSysbenchReadOnly(t *testing.T) {
	sysbench := find(t, "sysbench")
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		run := func(address, user, password string, args ...string) string {
			host, port, _ := net.SplitHostPort(address)
			common := []string{
				"oltp_read_only", "--db-driver=mysql", "--table-size=300", "--mysql-db=sbtest",
				"--mysql-host=" + host, "--mysql-port=" + port, "--mysql-user=" + user, "--mysql-password=" + password,
			}
			output, err := exec.CommandContext(t.Context(), sysbench, append(common, args...)...).CombinedOutput()
			if err != nil {
				t.Fatalf("%v:\n%s", err, output)
			}
			return string(output)
		}
		if err := server.CreateDatabase(t.Context(), "sbtest"); err != nil {
			t.Fatal(err)
		}
		run(server.Address(), server.User, server.Password, "prepare")
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "sbtest"})
		for _, mode := range []string{"auto", "disable"} {
			output := run(g.Addr, testgate.Agent, testgate.Password, "--db-ps-mode="+mode, "--threads=4", "--events=20", "--time=0", "run")
			if !regexp.MustCompile(`(?s)read: +280\b.*ignored errors: +0 .*reconnects: +0 `).MatchString(output) {
				t.Errorf("prepared statements %s:\n%s", mode, output)
			}
		}
	})
}
