package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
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
		{"agent token bob --set tenant=a=b,c --set store=7", `Set: +store=7, tenant=a=b,c\n`},
		{"agent list --json", `"set": \{\s+"store": "7",\s+"tenant": "a=b,c"`},
		{"agent token bob --set tenant=", `exit 2: --set: the value of tenant is empty`},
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

// offline writes a configuration whose database does not exist, and returns its path and text.
func offline(t *testing.T) (path, text string) {
	t.Helper()
	dir := t.TempDir()
	path = filepath.Join(dir, "selectgate.yaml")
	text = "state_dir: state\nlisten: {postgres: '127.0.0.1:0'}\ndatabases: {shop: {dsn: 'postgres://reader@/shop?host=" + dir + "'}}\n" +
		"agents:\n  wren: {password: one, databases: shop}\n  bob: {password: two, databases: shop}\n"
	writeText(t, path, text)
	return path, text
}

func writeText(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func startGateway(t *testing.T, path string) (*server.Server, *observer.ObservedLogs) {
	t.Helper()
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.WarnLevel)
	running, err := server.Start(t.Context(), cfg, server.Options{Log: zap.New(core)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = running.Close() })
	return running, logs
}

func TestTheKillSwitchNeedsNoHealthyFile(t *testing.T) {
	path, text := offline(t)
	stateDir := filepath.Join(filepath.Dir(path), "state")
	running, _ := startGateway(t, path)
	writeText(t, path, text+"  cy: {password: [\n")
	runControlSteps(t, path, []controlStep{
		{"halt --agent wren", `^Halted agent "wren"`},
		{"status", `HALTED: agent wren`},
		{"agent revoke bob", `^Revoked "bob"`},
		{"reload", `exit 2: the old configuration stays in force: .*not valid YAML`},
	})
	writeText(t, path, strings.Replace(text, "state_dir: state", `state_dir: "state`, 1))
	runControlSteps(t, path, []controlStep{
		{"halt --state-dir " + stateDir, `^Halted the gateway`},
		{"status --state-dir " + stateDir, `HALTED: the whole gateway`},
		{"agent revoke wren --state-dir " + stateDir, `^Revoked "wren"`},
		{"halt --state-dir=", `exit 2: --state-dir is empty`},
		{"halt --state-dir " + stateDir + "-misspelt", `exit 2: .*not valid YAML`},
	})
	_, err := admin.Send(t.Context(), stateDir, admin.Request{Action: admin.Status, Config: path + ".other"})
	if _, ok := errors.AsType[admin.ConfigError](err); !ok || !strings.Contains(err.Error(), "--state-dir") {
		t.Errorf("a request for the gateway of another file got %v", err)
	}
	if _, err := admin.Send(t.Context(), stateDir, admin.Request{Action: admin.Status, Config: path}); err != nil {
		t.Error(err)
	}

	_ = running.Close()
	other, _ := offline(t)
	runControlSteps(t, other, []controlStep{
		{"agent token wren --state-dir " + stateDir, `exit 1: .*is not its configuration`},
		{"resume --state-dir " + stateDir, `still halted: agent wren.*Resumed the gateway`},
	})
}

func TestLostHaltsAndRevocationsAreReported(t *testing.T) {
	path, _ := offline(t)
	stateDir := filepath.Join(filepath.Dir(path), "state")
	files := []string{filepath.Join(stateDir, "halts.json"), filepath.Join(stateDir, "logins.json")}
	lose := func() {
		t.Helper()
		if err := errors.Join(os.Remove(files[0]), os.Remove(files[1])); err != nil {
			t.Fatal(err)
		}
	}
	restart := func() (losses []string) {
		t.Helper()
		running, logs := startGateway(t, path)
		_ = running.Close()
		for _, entry := range logs.FilterMessageSnippet("is missing").All() {
			losses = append(losses, entry.Message)
		}
		return losses
	}

	running, _ := startGateway(t, path)
	runControlSteps(t, path, []controlStep{{"halt", "Halted"}, {"halt --agent wren", "Halted"}, {"resume", "Resumed"}, {"agent revoke bob", "Revoked"}})
	lose()
	_ = running.Close()
	if losses := restart(); losses != nil {
		t.Errorf("a running gateway did not write its files again: %q", losses)
	}
	runControlSteps(t, path, []controlStep{{"agent list", `bob +bob +revoked`}})

	lose()
	losses := restart()
	if len(losses) != 2 || !strings.Contains(losses[0], `the halt of agent "wren"`) || !strings.Contains(losses[1], `the revocation of agent "bob"`) {
		t.Errorf("the start warned of %q", losses)
	}
	events, err := evidence.Events(stateDir, evidence.Filter{})
	events = slices.DeleteFunc(events, func(event evidence.Event) bool { return event.Type != "state_lost" })
	if err != nil || len(events) != 2 || events[0].Agent != "wren" || events[0].Details["file"] != "halts.json" {
		t.Errorf("the log has %+v, %v", events, err)
	}
	lose()
	if losses := restart(); losses != nil {
		t.Errorf("a loss was reported twice: %q", losses)
	}

	// A command on the stopped gateway makes the file anew, which must not hide the loss.
	runControlSteps(t, path, []controlStep{{"halt", "Halted"}})
	lose()
	runControlSteps(t, path, []controlStep{{"halt --agent bob", `warning: halts.json is missing, and with it the halt of the whole gateway`}})
}
