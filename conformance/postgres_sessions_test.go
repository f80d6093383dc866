package conformance_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// withOptions adds a startup packet's options to a DSN.
func withOptions(dsn, options string) string {
	if options == "" {
		return dsn
	}
	separator := "?"
	if strings.Contains(dsn, "?") {
		separator = "&"
	}
	return dsn + separator + "options=" + strings.ReplaceAll(url.QueryEscape(options), "+", "%20")
}

func TestPostgresToolsStatementsAnswerAsDirectly(t *testing.T) {
	corpus, err := os.ReadFile("corpus/sessions-postgres.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_cost: 1000000"})
		for line := range bytes.Lines(corpus) {
			var row struct {
				Kind, SQL, Options string
				First              []string
				Engines            []testdb.Engine
			}
			if err := json.Unmarshal(line, &row); err != nil {
				t.Fatal(err)
			}
			if !slices.Contains(row.Engines, server.Engine) {
				continue
			}
			t.Run(row.Kind, func(t *testing.T) {
				var answers []string
				for _, dsn := range []string{server.DSN("shop"), g.URL()} {
					conn, answer := pgConnect(t, withOptions(dsn, row.Options)), ""
					for _, sql := range append(row.First, row.SQL) {
						result := pgWays["text"](t.Context(), conn, sql)
						if result.Err != nil {
							t.Fatalf("%s: %v", sql, result.Err)
						}
						answer += fmt.Sprintf("%v %q %s\n", result.FieldDescriptions, result.Rows, result.CommandTag)
					}
					answers = append(answers, answer)
				}
				if answers[1] != answers[0] {
					t.Errorf("%s:\n got %s\nwant %s", row.SQL, answers[1], answers[0])
				}
			})
		}
	})
}

func TestPostgresSettingsFollowThePolicyByEveryRoute(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_session_memory: 128MiB", Policy: "settings: {allow: [app.locale]}"})
		conn := pgConnect(t, withOptions(g.URL(), "-c app.locale=de -c work_mem=128MB"))
		const both = "SELECT current_setting('app.locale') || ' ' || current_setting('work_mem')"
		if got := pgValue(t, conn, both); got != "de 128MB" {
			t.Errorf("after the startup packet: %s", got)
		}
		for value, want := range map[string]classify.Rule{"100MB": "", "129MB": classify.RuleSetting} {
			const set = "SELECT set_config('work_mem', $1, false), set_config('app.locale', $2, false)"
			if err := conn.ExecParams(t.Context(), set, [][]byte{[]byte(value), []byte("fr")}, nil, nil, nil).Read().Err; testgate.Rule(err) != want || want == "" && err != nil {
				t.Errorf("%s as a parameter: %v", value, err)
			}
		}
		if got := pgValue(t, conn, both); got != "fr 100MB" {
			t.Errorf("after set_config: %s", got)
		}
		for _, options := range []string{"-c work_mem=129MB", "-c app.tenant=1"} {
			if _, err := pgconn.Connect(t.Context(), withOptions(g.URL(), options)); testgate.Rule(err) != classify.RuleSetting {
				t.Errorf("%s: %v", options, err)
			}
		}
	})
}
