package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestTheTypeScriptMCPClientListsAndCallsToolsOverHTTPS(t *testing.T) {
	free := regexp.MustCompile(`^describe_table explain list_tables query search_schema
list_tables \{.*"tables":\[\{"name":"[^"]*customers.*
search_schema \{.*"name":"customer_id".*
describe_table \{.*"references":\[\{"table":"[^"]*customers.*
query \{.*"rows":\[\[` + customers + `,null,"é"\]\]\}
query selectgate: write: .*
$`)
	named := regexp.MustCompile(`^name_of
name_of \{.*"rows":\[\["name3"\]\]\}
name_of selectgate: argument: .*
query .*unknown tool.*
$`)
	for dialect, placeholder := range map[classify.Dialect]string{classify.Postgres: "$1", classify.MySQL: "?"} {
		db := dbtest.Newest(t, dialect)
		command := node("with-mcp.js")(t, db)
		loadSchema(t, db)
		for want, served := range map[*regexp.Regexp]testgate.Setup{free: setup(db, ""), named: namedOnly(db)} {
			served.Listen = `http: "127.0.0.1:0"`
			g := testgate.Start(t, served)
			program := exec.CommandContext(t.Context(), command[0], command[1], "https://"+g.Address(server.HTTP)+"/mcp", testgate.Agent+":"+testgate.Password, placeholder)
			program.Env = []string{"PATH=" + os.Getenv("PATH"), "NODE_PATH=" + nodeModules(), "NODE_EXTRA_CA_CERTS=" + filepath.Join(g.StateDir, "tls.crt")}
			if out, err := program.CombinedOutput(); err != nil || !want.Match(out) {
				t.Errorf("%s: %v\n%s", dialect, err, out)
			}
		}
	}
}
