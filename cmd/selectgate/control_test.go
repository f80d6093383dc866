package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/server"
)

// A controlStep is a command line, and a pattern for what it prints. An error is printed with the
// exit status that it would cause.
type controlStep struct{ line, want string }

func runControlSteps(t *testing.T, path string, steps []controlStep) {
	t.Helper()
	for _, step := range steps {
		var out strings.Builder
		root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
		root.AddCommand(controlCommands()...)
		root.SetOut(&out)
		root.SetErr(&out)
		root.SetArgs(append(strings.Fields(step.line), "--config", path))
		err := root.ExecuteContext(t.Context())
		if _, usage := errors.AsType[usageError](err); usage {
			fmt.Fprintf(&out, "exit 2: %v", err)
		} else if err != nil {
			fmt.Fprintf(&out, "exit 1: %v", err)
		}
		if !regexp.MustCompile("(?s)"+step.want).MatchString(out.String()) || err != nil && !strings.Contains(step.want, "exit") {
			t.Errorf("%s printed\n%s\nwant %s", step.line, &out, step.want)
		}
	}
}

func TestControlCommandsStoppedAndRunning(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "selectgate.yaml")
	text := "state_dir: state\nlisten: {postgres: '127.0.0.1:0'}\ndatabases: {shop: {dsn: 'postgres://reader@/shop?host=" + dir + "'}}\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	runControlSteps(t, path, []controlStep{
		{"status", `exit 1: the gateway is not running`},
		{"reload", `exit 1: the gateway is not running`},
		{"agent add wren --principal analytics", `DSN: +postgres://wren:\w+@127.0.0.1:\d+/shop\n.*once it starts`},
		{"agent add wren", `exit 2: .*--rotate`},
		{"agent add bob --database crm", `exit 2: .*not a key under databases`},
		{"agent add wren --rotate --deny x", `exit 2: .*only the password`},
		{"agent list", `wren +wren +password +- +analytics`},
		{"halt --agent wren --reason drill", `no gateway is running.*Halted agent "wren"`},
		{"halt --agent nobody", `exit 1: .*nothing was halted`},
	})

	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	running, err := server.Start(t.Context(), cfg, server.Options{Log: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = running.Close() }()
	runControlSteps(t, path, []controlStep{
		{"status", `HALTED: agent wren, by .*: drill\n.*wren +halted +0/20 +0/8 +0/6000 +0/120 +0/2000000 +0B/2GiB +0s/30m0s +0B/1GiB`},
		{"halt", `^Halted the gateway`},
		{"resume --agent=", `exit 2: --agent is empty`},
		{"resume", `still halted: agent wren.*Resumed the gateway`},
		{"resume --agent wren --json", `^\{`},
		{"status --json", `"halts": \[\].*"state": "active".*"rows_per_hour"`},
		{"sessions", `^SESSION +AGENT`},
		{"sessions --json", `^\[\]\n$`},
		{"kill 01JB", `exit 1: there is no open session`},
		{"agent add bob --json", `^\{.*"dsn": "postgres://bob:.*\}\n$`},
		{"agent token bob --ttl 1h --principal ticket-7 --json", `"user": "bob-\w+",\s+"password": "\w+".*"expires": "[\dT:-]+Z",\s+"dsn": "postgres://bob-`},
		{"agent token bob --ttl 0s", `exit 2: .*life`},
		{"agent token nobody", `exit 1: there is no agent`},
		{"agent list", `bob +bob-\w+ +token +\S+ +ticket-7`},
		{"agent revoke bob", `Revoked "bob"`},
		{"agent list --json", `"name": "bob".*"revoked": true,\s+"tokens": \[\]`},
		{"agent token bob", `exit 1: .*revoked`},
		{"agent add bob --rotate", `Password: `},
		{"agent token bob", `Expires: `},
		{"agent token bob --ttl 30d", `Expires: `},
		{"agent token bob --ttl 31d", `exit 2: .*life`},
		{"reload", `Reloaded`},
	})
	if err := os.WriteFile(path, []byte(text+"limits: {max_rows: 0}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	runControlSteps(t, path, []controlStep{{"reload", `exit 2: the old configuration stays in force: .*:4: limits.max_rows`}})
}
