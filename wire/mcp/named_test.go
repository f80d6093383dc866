package mcp_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestEachNamedQueryIsATool(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		long := strings.Repeat("Long. ", 1000) + "End"
		setup := testgate.Setup{Server: server, Listen: listenHTTP, Limits: "max_rows: 2", Policy: "queries: [order, one, two]\nfree_sql: false", Tail: `queries:
  order:
    description: ` + long + `
    statement: ` + pick(server, "SELECT id FROM customers WHERE id = ANY($1) AND country = $2 ORDER BY id", "SELECT id FROM customers WHERE id IN (?) AND country = ? ORDER BY id") + `
    parameters:
      - {name: ids, type: integer, min: 1, list: true, description: Whose}
      - {name: country, type: string, values: [DE, US], default: DE}
  one: {statement: SELECT 1}
  two: {statement: SELECT 2}
  three: {statement: SELECT 3}`}
		g := testgate.Start(t, setup)
		names := func(h host) (names []string) {
			listed, err := h.ListTools(t.Context(), nil)
			check(t, err)
			for _, tool := range listed.Tools {
				names = append(names, tool.Name)
				const want = `{"properties":{"country":{"description":"one of [\"DE\" \"US\"]. Default: DE","enum":["DE","US"],"type":"string"},"ids":{"description":"Whose (a list)",` +
					`"items":{"description":"an integer, at least 1","minimum":1,"type":"integer"},"maxItems":1000,"type":"array"}},"required":["ids"],"type":"object"}`
				if schema, _ := json.Marshal(tool.InputSchema); tool.Name == "order" && (string(schema) != want || tool.Description != long) {
					t.Errorf("the description has %d bytes, and the schema is %s", len(tool.Description), schema)
				}
			}
			return names
		}
		for _, h := range []host{connect(t, g.URL()), connectHTTP(t, g, "/mcp", agentLogin)} {
			if got := names(h); !slices.Equal(got, []string{"one", "order", "two"}) {
				t.Errorf("without free SQL the tools are %q", got)
			}
			for arguments, want := range map[string]string{`{"ids": [3, 4, 6]}`: "[[3],[6]]", `{"ids": [3, 4], "country": "US"}`: "[[4]]", `{"ids": []}`: "[]"} {
				if got := h.ask(t, "order", arguments).Rows; string(got) != want {
					t.Errorf("%s gives %s", arguments, got)
				}
			}
			h.wantError(t, "order", `{"ids": [0]}`, "selectgate: argument: ", "at least 1")
			h.wantError(t, "order", `{"ids": [[1]]}`, "selectgate: argument: ")
			h.wantError(t, "order", `{}`, "ids is missing")
			h.wantError(t, "order", `{"ids": [1], "contry": "US"}`, `no parameter "contry"`)
		}
		setup.Policy = "queries: [one]"
		g.Reconfigure(t, setup)
		for _, h := range []host{connect(t, g.URL()), connectHTTP(t, g, "/mcp", agentLogin)} {
			if got := names(h); !slices.Contains(got, "query") || !slices.Contains(got, "one") || slices.Contains(got, "two") {
				t.Errorf("with free SQL the tools are %q", got)
			}
		}
	})
}
