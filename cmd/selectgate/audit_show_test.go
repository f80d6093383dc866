package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server"
)

func TestAuditAnswersWhatAnAgentWasAllowedToDo(t *testing.T) {
	dir, run := auditFixture(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(dir, "selectgate.yaml")
	file := "state_dir: .\nlisten: {postgres: '127.0.0.1:0'}\ndatabases: {shop: {dsn: 'postgres://reader:hunter2@/shop?host=" + dir + "'}}\n" +
		"agents: {wren: {password: hunter2, databases: [shop], tables: {deny: [public.pay]}}, lark: {databases: [shop], principal: of-lark}}\n"
	auditWrite(t, path, file)
	first, err := config.Load(path)
	check(err)
	gateway, err := server.Start(t.Context(), first, server.Options{Log: zap.NewNop(), Sync: func(*os.File) error { return nil }})
	check(err)
	auditWrite(t, path, file+"limit: 5\n")
	if gateway.Reload("ann") == nil {
		t.Error("a bad file was loaded")
	}
	auditWrite(t, path, strings.Replace(file, "public.pay", "public.staff", 1)+"audit: {retention: 9000d}\n")
	second, err := config.Load(path)
	check(errors.Join(err, gateway.Reload("ann"), gateway.Close()))

	log, err := audit.Open(dir, audit.Options{})
	check(err)
	_, err = log.AddPolicy(first.Policy)
	check(err)
	receipt, err := log.Intend(audit.Intent{
		Actor: audit.Actor{Agent: "wren"}, SQL: "DELETE FROM orders\npolicy none\x1b[2J WHERE id = 77", Omitted: 9, Policy: first.Hash, Rule: "write", Error: "no",
	})
	check(errors.Join(err, log.Close()))

	run(0, "policy "+first.Hash, "- public.pay", "principal: of-lark", "max_rows: 20000", "literals: keep")
	run(0, "policy --json "+strings.ToUpper(second.Hash), `"public.staff"`, `"retention": "9000d"`)
	for _, line := range []string{"show " + strings.ToLower(receipt.Call()), "policy --agent wren " + first.Hash} {
		if got := run(0, line, "- public.pay", "database: shop"); strings.Contains(got, "lark") || strings.Contains(got, "staff") {
			t.Errorf("audit %s gave:\n%s", line, got)
		}
	}
	run(0, "show --redact "+receipt.Call(), "rule         write", "  | policy none\\x1b[", "id = ?… [9 more bytes]", "policy "+first.Hash)
	var shown struct {
		Call          string
		PolicyInForce struct{ Agents map[string]json.RawMessage } `json:"policy_in_force"`
	}
	if err := json.Unmarshal([]byte(run(0, "show --json "+receipt.Call())), &shown); err != nil || shown.Call != receipt.Call() || len(shown.PolicyInForce.Agents) != 1 {
		t.Errorf("got %+v, %v", shown, err)
	}
	run(0, "export --events", `unknown key ?`, `"changed":"agents.wren.tables.deny, audit.retention"`)
	run(0, "export --format html", "[&#34;public.pay&#34;]", "[&#34;public.staff&#34;]", "audit.retention", "unknown key")
	if whole := run(0, "export --bundle -"); strings.Contains(whole, "hunter2") || strings.Contains(whole, "reader:") {
		t.Errorf("a credential is in the log:\n%s", whole)
	}

	old, err := evidence.Calls(dir, evidence.Filter{})
	check(err)
	run(0, "show "+old[0].Call, "SELECT total FROM orders", "1 row", "only this hash")
	run(1, "policy "+old[0].Policy, "opaque")
	run(1, "policy --agent nobody "+first.Hash, "no agent")
	run(1, "show "+audit.NewID(), "not in the log")
	run(2, "show 12", "26 letters")
	run(2, "policy wren", "hex digits")
}

func TestAuditFindsTheSlowOnesAndTheAttemptsToWrite(t *testing.T) {
	dir, run := auditFixture(t)
	calls, err := evidence.Calls(dir, evidence.Filter{})
	if err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string]int{
		"--rule write": 1, "--rule write,rows": 2, "--outcome error --outcome unknown": 2, "--outcome ok --rule write": 0,
		"--call " + calls[0].Call + "," + strings.ToLower(calls[1].Call): 2, "--min-duration 1h": 0, "--min-duration 0.01ms --outcome ok": 1,
	} {
		for _, command := range []string{"export ", "tail --follow=false "} {
			if got := strings.Count(run(0, command+flags), "\n"); got != want {
				t.Errorf("audit %s%s: %d lines, want %d", command, flags, got, want)
			}
		}
	}
	run(2, "export --rule writes", "write")
	run(2, "export --outcome slow", "timeout")
	run(2, "export --min-duration 500", "500ms")
	run(2, "export --call 7", "26 letters")
}
