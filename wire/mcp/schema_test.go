package mcp_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

type foreignKey struct {
	Table        string
	Columns      []string
	OtherColumns []string `json:"other_columns"`
}

type schemaAnswer struct {
	Budget    string
	Truncated bool
	Masked    []string
	Warnings  []string
	Tables    []struct{ Name string }
	Columns   []struct {
		Table, Name string
		Values      []string
		Masked      bool
	}
	References   []foreignKey
	ReferencedBy []foreignKey `json:"referenced_by"`
}

// look is ask for the fields about the schema. MySQL's names come back as PostgreSQL's would.
func (h host) look(t *testing.T, tool, arguments string) (a schemaAnswer) {
	t.Helper()
	text, failed := h.call(t, tool, arguments)
	if failed {
		t.Fatalf("%s %s: %s", tool, arguments, text)
	}
	check(t, json.Unmarshal([]byte(strings.NewReplacer("`depot`.", "public.", "`shop`.", "public.", "shop.", "public.", "`", "").Replace(text)), &a))
	return a
}

func (a schemaAnswer) names() (names []string) {
	for _, table := range a.Tables {
		names = append(names, table.Name)
	}
	for _, column := range a.Columns {
		names = append(names, strings.TrimPrefix(column.Table+"."+column.Name, "."))
	}
	return names
}

func TestEachPropertyHasOnePlainType(t *testing.T) {
	h := connect(t, testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres)}).URL())
	var visit func(path string, schema *jsonschema.Schema)
	visit = func(path string, schema *jsonschema.Schema) {
		// Only a result's cell has no type, as it can be of any.
		if schema.Types != nil || schema.AdditionalProperties != nil || (schema.Type == "") != strings.HasSuffix(path, "output.rows[][]") {
			t.Errorf("%s is %+v", path, schema)
		}
		if schema.Items != nil {
			visit(path+"[]", schema.Items)
		}
		for name, property := range schema.Properties {
			visit(path+"."+name, property)
		}
	}
	for tool, err := range h.Tools(t.Context(), nil) {
		check(t, err)
		for side, sent := range map[string]any{"input": tool.InputSchema, "output": tool.OutputSchema} {
			var schema jsonschema.Schema
			encoded, _ := json.Marshal(sent)
			check(t, json.Unmarshal(encoded, &schema))
			visit(tool.Name+" "+side, &schema)
		}
	}
}

func TestTheSchemaIsSearchedAndItsJoinsAndEnumsAreGiven(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		check(t, server.CreateDatabase(t.Context(), "depot"))
		const labels = `('new', 'on hold', 'it''s, (late)')`
		wide := make([]string, 60)
		for i := range wide {
			wide[i] = fmt.Sprintf("gauge_%d int", i)
		}
		dbtest.Exec(t, server, "depot",
			"CREATE TABLE suppliers(region int, code int, contact_email varchar(99), boss int, PRIMARY KEY (region, code), FOREIGN KEY (region, boss) REFERENCES suppliers(region, code))",
			"CREATE TABLE meters(email varchar(99), "+strings.Join(wide, ", ")+")",
			pick(server, `CREATE TYPE stage AS ENUM `+labels+`; CREATE DOMAIN phase AS stage;
				CREATE TABLE t_042(supplier_code int, supplier_region int, stage stage, stages stage[], phase phase, x7 int) PARTITION BY HASH (x7);
				CREATE TABLE t_042_0 PARTITION OF t_042 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
				COMMENT ON TABLE t_042 IS 'Shipments in transit'; COMMENT ON COLUMN t_042.x7 IS 'Gross Weight'`,
				"CREATE TABLE t_042(supplier_code int, supplier_region int, stage enum"+labels+", x7 int COMMENT 'Gross Weight') COMMENT 'Shipments in transit'"),
			"ALTER TABLE t_042 ADD FOREIGN KEY (supplier_region, supplier_code) REFERENCES suppliers(region, code)")
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "depot", Limits: "max_rows: 1"})
		h := connect(t, g.URL())

		for query, want := range map[string]string{
			"shipment":                "[public.t_042]",
			"WEIGHTS":                 "[public.t_042.x7]",
			"email":                   "[public.meters.email public.suppliers.contact_email]",
			"supplier's email":        "[public.suppliers public.suppliers.contact_email public.meters.email public.t_042.supplier_code public.t_042.supplier_region]",
			"'); DROP TABLE x_y; -- ": "[]",
			"été_%":                   "[]",
		} {
			arguments, _ := json.Marshal(map[string]string{"query": query})
			if got := h.look(t, "search_schema", string(arguments)); fmt.Sprint(got.names()) != want || got.Truncated {
				t.Errorf("%q finds %v, want %s", query, got.names(), want)
			}
		}
		if got := h.look(t, "search_schema", `{"query": "gauge contact"}`); len(got.Columns) != 50 || !got.Truncated || got.Columns[0].Name != "contact_email" {
			t.Errorf("a common word and a rare one find %v, and truncated is %t", got.names(), got.Truncated)
		}

		shipments, suppliers := h.look(t, "describe_table", `{"table": "t_042"}`), h.look(t, "describe_table", `{"table": "suppliers"}`)
		for _, c := range []struct {
			got  []foreignKey
			want string
		}{
			{shipments.References, "[{public.suppliers [supplier_region supplier_code] [region code]}]"},
			{shipments.ReferencedBy, "[]"},
			{suppliers.References, "[{public.suppliers [region boss] [region code]}]"},
			{suppliers.ReferencedBy, "[{public.suppliers [region code] [region boss]} {public.t_042 [region code] [supplier_region supplier_code]}]"},
		} {
			if fmt.Sprint(c.got) != c.want {
				t.Errorf("got the foreign keys %v, want %s", c.got, c.want)
			}
		}
		for _, column := range shipments.Columns {
			var want []string
			if strings.HasPrefix(column.Name, "stage") || column.Name == "phase" {
				want = []string{"new", "on hold", "it's, (late)"}
			}
			if !slices.Equal(column.Values, want) {
				t.Errorf("%s has the values %q", column.Name, column.Values)
			}
		}
		for _, call := range g.Calls(t) {
			if call.Verdict != "allowed" {
				t.Errorf("refused: %+v", call)
			}
		}
	})
}

func TestMaskedColumnsAreMarkedAndDeniedOnesLeftOut(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		policy := "columns: {deny: [customers.country], mask: {customers.email: email}}\ntables: {deny: [orders]}\n"
		g := testgate.Start(t, testgate.Setup{Server: server, Policy: policy})
		h := connect(t, g.URL())
		described := h.look(t, "describe_table", `{"table": "customers"}`)
		if names := described.names(); !slices.Contains(names, "email") || slices.Contains(names, "country") {
			t.Errorf("the columns are %v", names)
		}
		if len(described.ReferencedBy) > 0 {
			t.Errorf("the keys of a denied table are shown: %v", described.ReferencedBy)
		}
		if names := h.look(t, "list_tables", `{}`).names(); !slices.Contains(names, "public.customers") || slices.Contains(names, "public.orders") {
			t.Errorf("the tables are %v", names)
		}
		for query, want := range map[string]string{"country": "[]", "total": "[]", "orders": "[]", "email": "[public.customers.email]"} {
			if names := h.look(t, "search_schema", `{"query": "`+query+`"}`).names(); fmt.Sprint(names) != want {
				t.Errorf("a search for %s finds %v", query, names)
			}
		}
		for _, column := range described.Columns {
			if column.Masked != (column.Name == "email") {
				t.Errorf("%+v", column)
			}
		}
		for sql, want := range map[string]string{"SELECT id FROM customers WHERE email LIKE 'a%'": "[public.customers.email]", "SELECT id FROM customers": "[]"} {
			if got := h.look(t, "query", statement(sql)); fmt.Sprint(got.Masked) != want || got.Warnings != nil {
				t.Errorf("%s has the masks %v and the warnings %v", sql, got.Masked, got.Warnings)
			}
		}
	})
}

func TestAResultSaysWhatIsLeftOfALowBudget(t *testing.T) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, dialect), Limits: "rows_per_hour: 100"})
		h := connect(t, g.URL())
		for _, want := range []string{"", "", "Left: 10 of 100 rows_per_hour. Aggregate and filter, and make fewer calls."} {
			if got := h.look(t, "query", statement("SELECT id FROM orders")); got.Budget != want || got.Warnings != nil {
				t.Errorf("%s: got %q and the warnings %v, want %q", dialect, got.Budget, got.Warnings, want)
			}
		}
	}
}

// BenchmarkSearchSchema looks for one column among 20,000 tables of six.
func BenchmarkSearchSchema(b *testing.B) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		b.Run(string(engine), func(b *testing.B) {
			server := dbtest.On(b, engine)
			check(b, server.CreateDatabase(b.Context(), "large"))
			scripts := make([]string, 200)
			for i := range 20_000 {
				scripts[i/100] += fmt.Sprintf("CREATE TABLE t_%d(id int, a int, b int, c int, customer_id int, measure_%[1]d int)%s;", i, pick(server, "", " ENGINE=MEMORY"))
			}
			dbtest.Exec(b, server, "large", scripts...)
			h := connect(b, testgate.Start(b, testgate.Setup{Server: server, Database: "large"}).URL())
			for b.Loop() {
				result, err := h.CallTool(b.Context(), &sdk.CallToolParams{Name: "search_schema", Arguments: json.RawMessage(`{"query": "customer measure_12345"}`)})
				check(b, err)
				if text := result.Content[0].(*sdk.TextContent).Text; !strings.Contains(text, "measure_12345") {
					b.Fatalf("%.500s", text)
				}
			}
		})
	}
}
