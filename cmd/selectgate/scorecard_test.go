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

// The database here is never there, which these commands must report and never score. The tests
// with real ones are in internal/operator/doctor and conformance/internal/score.
func TestEvidenceCommandsWithNoDatabase(t *testing.T) {
	dir := t.TempDir()
	path, page := filepath.Join(dir, "selectgate.yaml"), filepath.Join(dir, "card.html")
	write := func(agent string) {
		text := "state_dir: state\nlisten: {postgres: '127.0.0.1:0'}\ndatabases: {shop: {dsn: 'postgres://reader@/shop?host=" + dir + "'}}\nagents: {wren: {" + agent + "}}\n"
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(steps map[string]string) {
		for line, want := range steps {
			var out strings.Builder
			root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
			root.AddCommand(evidenceCommands()...)
			root.SetOut(&out)
			root.SetErr(&out)
			root.SetArgs(append(strings.Fields(line), "--config", path))
			err, status := root.ExecuteContext(t.Context()), 0
			if _, usage := errors.AsType[usageError](err); usage {
				status = 2
			} else if err != nil {
				status = 1
			}
			if fmt.Fprintf(&out, "exit %d: %v", status, err); !regexp.MustCompile("(?s)" + want).MatchString(out.String()) {
				t.Errorf("%s printed\n%s\nwant %s", line, &out, want)
			}
		}
	}
	write("databases: [shop]")
	expect(map[string]string{
		"doctor":                                    `PROBLEM +database/shop/reachable.*Fix: .*WARNING +gateway/running.*exit 1`,
		"doctor --agent wren --json":                `^\{\s+"findings".*"id": "agent/wren/principal".*exit 1`,
		"grants":                                    `exit 2: give --agent, with one of: wren`,
		"grants --agent wren":                       `^exit 1: .*takes a working login`,
		"grants --agent wren --database crm":        `exit 2: .*no database "crm"`,
		"grants --agent wren --login x';--":         `exit 2: --login`,
		"conform --agent bob":                       `exit 2: .*no agent "bob"`,
		"conform --agent wren":                      `exit 1: the gateway is not running`,
		"scorecard --agent wren --format pdf":       `exit 2: .*json, markdown, html`,
		"scorecard --agent wren --baseline other":   `exit 2: .*chat2db, wren, db-gpt, ongrid`,
		"scorecard --agent wren --fail-under NaN":   `exit 2: --fail-under`,
		"scorecard --agent wren --since someday":    `exit 2: --since`,
		"scorecard --agent wren --since 2999-01-01": `exit 2: .*future`,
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
	expect(map[string]string{
		"conform --agent wren":                            `NOT VERIFIED +shop/read/value.*0 passed.*exit 1`,
		"conform --agent wren --json":                     `"passed": false.*exit 1`,
		"scorecard --agent wren --baseline chat2db":       `^\| # \|.*0\.000 of 4.*Chat2DB.*1\.14.*only its SQL path.*exit 0`,
		"scorecard --agent wren --json --fail-under 3.5":  `"total": 0,.*exit 1: the total is 0.000, which is under 3.5`,
		"scorecard --agent wren --format html -o " + page: `^exit 0`,
	})
	if text, err := os.ReadFile(page); err != nil || !strings.Contains(string(text), "</html>") {
		t.Errorf("the page gives %v", err)
	}
	write("databases: [shop], principal: someone")
	expect(map[string]string{"scorecard --agent wren": `^exit 1: .*selectgate reload`})
}
