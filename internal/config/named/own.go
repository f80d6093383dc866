package named

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// The queries that the gateway itself provides.
const (
	// Listing lists the operator's.
	Listing = "selectgate.queries"

	// The probes read no table, and only a login with Policy.Probe can call them. Each name is followed
	// by a label, by which that one call can be found in the log and on the server.
	RowsProbe = "selectgate.rows_"
	SpinProbe = "selectgate.spin_"
)

var (
	probeName       = regexp.MustCompile(`^(selectgate\.(?:rows|spin)_)([a-z][a-z0-9_]{0,50})$`)
	probeParameters = map[string][]classify.Parameter{
		RowsProbe: {{Name: "count", Type: classify.TypeInteger, Min: "1", Max: "1000001"}, {Name: "width", Type: classify.TypeInteger, Min: "1", Max: "2097152"}},
		SpinProbe: {{Name: "seconds", Type: classify.TypeInteger, Min: "1", Max: "90"}},
	}
)

func findOwn(policy *classify.Policy, name string) *classify.Query {
	if strings.EqualFold(name, Listing) {
		return &classify.Query{Name: Listing}
	}
	if parts := probeName.FindStringSubmatch(name); policy.Probe && parts != nil {
		return &classify.Query{Name: name, Parameters: probeParameters[parts[1]]}
	}
	return nil
}

// OwnSQL returns the statement behind one of the gateway's own queries, and nothing for an operator's.
// quote writes a string in the dialect.
func OwnSQL(policy *classify.Policy, dialect classify.Dialect, query *classify.Query, values []Value, quote func(string) string) string {
	if query.Name == Listing {
		return listingSQL(policy, quote)
	}
	parts := probeName.FindStringSubmatch(query.Name)
	if parts == nil || values == nil { // Fill has refused them
		return ""
	}
	var numbers []string
	for _, value := range values {
		switch {
		case value.Param == 0:
			numbers = append(numbers, value.Items[0])
		case dialect == classify.Postgres:
			numbers = append(numbers, "$"+strconv.Itoa(value.Param))
		default:
			numbers = append(numbers, "?")
		}
	}
	return ProbeSQL(dialect, parts[1], parts[2], numbers...)
}

// ProbeSQL returns the statement of a probe. RowsProbe gives count rows of width characters. SpinProbe
// works for some seconds: a sleep would be refused, and would not show that work stops. Its planner's
// cost is small, so max_cost lets it run.
func ProbeSQL(dialect classify.Dialect, probe, label string, numbers ...string) string {
	switch postgres := dialect == classify.Postgres; {
	case probe == RowsProbe && postgres: // in the select list, a series is streamed and not stored
		return fmt.Sprintf("SELECT repeat('x', %[3]s) AS %[1]s FROM (SELECT generate_series(1, %[2]s)) s", label, numbers[0], numbers[1])
	case probe == RowsProbe:
		return fmt.Sprintf("WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < %[2]s) SELECT REPEAT('x', %[3]s) AS %[1]s FROM s",
			label, numbers[0], numbers[1])
	case postgres:
		return fmt.Sprintf("SELECT 1 AS %s FROM (SELECT generate_series(1, 100000000000)) s "+
			"WHERE clock_timestamp() > statement_timestamp() + %s * interval '1 second' LIMIT 1", label, numbers[0])
	default:
		// A step hashes a megabyte, so that the rows which the server stores stay few. Their number is
		// bounded too, for a server on which SYSDATE stands still.
		return fmt.Sprintf("WITH RECURSIVE %[1]s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM %[1]s WHERE n < %[2]s * 3000 AND SYSDATE(6) < NOW(6) + INTERVAL %[2]s SECOND "+
			"AND SHA2(CONCAT(n, REPEAT('x', 1000000)), 512) <> '') SELECT count(*) FROM %[1]s", label, numbers[0])
	}
}

func listingSQL(policy *classify.Policy, quote func(string) string) string {
	row := func(name, description, parameters string) string {
		return fmt.Sprintf("SELECT %s AS name, %s AS description, %s AS parameters, %s AS free_sql",
			quote(name), quote(description), quote(parameters), quote(strconv.FormatBool(!policy.NoFreeSQL)))
	}
	var rows []string
	for _, query := range policy.Queries {
		parameters, _ := json.Marshal(append([]classify.Parameter{}, query.Parameters...)) // of strings, numbers and lists
		rows = append(rows, row(query.Name, query.Description, string(parameters)))
	}
	if len(rows) == 0 {
		return row("", "", "") + " LIMIT 0"
	}
	return strings.Join(rows, " UNION ALL ")
}
