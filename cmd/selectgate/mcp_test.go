package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// The tools are tested in wire/mcp. This is about the process: its stdio, environment and exit status.
func TestMCPAndCompletionThroughTheRealProgram(t *testing.T) {
	server := dbtest.Start(t, testdb.Postgres15, testdb.Options{})
	g := testgate.Start(t, testgate.Setup{Server: server})
	binary := filepath.Join(t.TempDir(), "selectgate")
	if out, err := exec.Command("go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("building: %v\n%s", err, out)
	}
	command := func(variable string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Env = append(os.Environ(), "SELECTGATE_DSN="+variable, "SELECTGATE_CONFIG="+g.ConfigPath)
		return cmd
	}

	serving := command(g.URL(), "mcp")
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: serving}, nil)
	if err != nil {
		t.Fatal(err)
	}
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "query", Arguments: map[string]string{"sql": "SELECT count(*) FROM orders"}})
	if err != nil || !strings.Contains(result.Content[0].(*sdk.TextContent).Text, `"rows":[[30]]`) {
		t.Errorf("got %+v and %v", result, err)
	}
	if err := session.Close(); err != nil {
		t.Errorf("at the end of its input, the process ended with %v", err)
	}

	for _, c := range []struct {
		variable, line string
		status         int
		want           string
	}{
		{"", "mcp", 2, "$SELECTGATE_DSN"},
		{g.URL(), "mcp --dsn=", 2, "$SELECTGATE_DSN"},
		{"shop", "mcp", 2, "this is not a DSN"},
		{g.URL(), "mcp --dsn " + server.DSN("shop"), 2, "not to a selectgate gateway"},
		{strings.Replace(g.URL(), testgate.Password, "wrong", 1), "mcp", 1, "password authentication failed"},
		{"", "__complete check --dialect=", 0, "postgres\nmysql\n:4\n"},
		{"", "__complete audit export --format=", 0, "\ncsv\n"},
		{"", "__complete halt --agent=", 0, "agent\n:4\n"},
		{"", "__complete agent token a", 0, "agent\n:4\n"},
		{"", "__complete serve --config=", 0, ":0\n"},
		{"", "__complete serve --state-dir=", 0, ":16\n"},
	} {
		cmd := command(c.variable, strings.Fields(c.line)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != c.status || !strings.Contains(string(out), c.want) {
			t.Errorf("%s: exit %d and %q, want %d and %q", c.line, cmd.ProcessState.ExitCode(), out, c.status, c.want)
		}
	}
}
