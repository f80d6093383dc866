package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

var pgHidden = hiddenDialect{
	ways:     []string{"text", "prepared", "cursor", "copy"},
	connect:  pgAsker,
	hide:     pgHide,
	unsteady: pgUnsteady.MatchString,
	text2sql: func(t *testing.T, server *testdb.Server, database, name string) {
		t.Helper()
		script, err := os.ReadFile(dbtest.Shared(t, "text2sql/postgres/"+database+".sql"))
		if err = errors.Join(err, server.CreateDatabase(t.Context(), name)); err != nil {
			t.Fatal(err)
		}
		// Some rows are dated from the moment of loading, which must be the same for each copy.
		dbtest.Exec(t, server, name, regexp.MustCompile(`(?i)CURRENT_TIMESTAMP|\bNOW\(\)`).ReplaceAllString(string(script), "date_trunc('day', now())"))
	},
}

var (
	pgQuery = regexp.MustCompile(`(?i)^\(?(SELECT|WITH|TABLE|VALUES)\b[^;]*;?\s*$`)
	callID  = regexp.MustCompile(` \(call \w+\)`)
)

func pgAsker(t *testing.T, url string) func(string, trap) (answer, bool) {
	t.Helper()
	var notices []string
	settings, err := pgconn.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	settings.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { notices = append(notices, notice.Message) }
	conn, err := pgconn.ConnectConfig(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return func(way string, trap trap) (answer, bool) {
		query, several := pgQuery.MatchString(trap.SQL), strings.Contains(strings.TrimRight(trap.SQL, "; \n"), ";")
		if way != "prepared" && len(trap.Params) > 0 || way == "prepared" && (several || strings.HasPrefix(trap.SQL, "COPY")) || (way == "cursor" || way == "copy") && !query {
			return answer{}, false
		}
		for _, sql := range trap.First {
			if err := conn.Exec(t.Context(), sql).Close(); err != nil {
				t.Errorf("%s: %v", sql, err)
			}
		}
		notices = nil
		a := pgAsk(t.Context(), conn, way, trap)
		a.Notices = notices
		if len(trap.First) > 0 || several || conn.TxStatus() != 'I' {
			if err := errors.Join(conn.Exec(t.Context(), "ROLLBACK").Close(), conn.Exec(t.Context(), "DISCARD ALL").Close()); err != nil {
				t.Fatal(err)
			}
		}
		return a, true
	}
}

func pgAsk(ctx context.Context, conn *pgconn.PgConn, way string, trap trap) (a answer) {
	sql, result := strings.TrimRight(trap.SQL, "; \n"), &pgconn.Result{}
	switch {
	case way == "copy", strings.HasPrefix(sql, "COPY"):
		if way == "copy" {
			sql = "COPY (" + sql + "\n) TO STDOUT"
		}
		var out strings.Builder
		_, result.Err = conn.CopyTo(ctx, &out, sql)
		a.Rows = slices.Collect(strings.Lines(out.String()))
	case way == "cursor":
		result = pgWays["text"](ctx, conn, "BEGIN; DECLARE k CURSOR FOR "+sql+"\n; FETCH ALL k")
	case way == "prepared":
		var params [][]byte
		for _, param := range trap.Params {
			params = append(params, []byte(param))
		}
		var described *pgconn.StatementDescription
		if described, result.Err = conn.Prepare(ctx, "", sql, nil); result.Err == nil {
			a.Columns = append(a.Columns, fmt.Sprint(described.ParamOIDs))
			result = conn.ExecPrepared(ctx, "", params, nil, nil).Read()
		}
	default:
		result = pgWays["text"](ctx, conn, sql)
	}
	if failure, ok := errors.AsType[*pgconn.PgError](result.Err); ok {
		return answer{Error: fmt.Sprint(failure.Code, " ", callID.ReplaceAllString(failure.Message, ""), " ", failure.Detail, " at ", failure.Position), Rule: testgate.Rule(failure)}
	} else if result.Err != nil {
		return answer{Error: result.Err.Error()}
	}
	for _, field := range result.FieldDescriptions {
		// Each database numbers its own types, and a derived table's row has no type of its own.
		if field.DataTypeOID >= 16384 || field.DataTypeOID == 2249 {
			field.DataTypeOID, field.TypeModifier = 0, 0
		}
		a.Columns = append(a.Columns, fmt.Sprint(field.Name, " ", field.DataTypeOID, " ", field.TypeModifier))
	}
	for _, row := range result.Rows {
		values := make([]string, len(row))
		for i, value := range row {
			if values[i] = string(value); value == nil {
				values[i] = `\N`
			}
		}
		a.Rows = append(a.Rows, strings.Join(values, "|"))
	}
	slices.Sort(a.Rows)
	return a
}

// pgHide keeps about seven rows in eight of each table, by a hash of its first column.
func pgHide(t *testing.T, server *testdb.Server, name string) (policy string, clean, twin []string) {
	t.Helper()
	result := pgWays["text"](t.Context(), pgConnect(t, server.DSN(name)), `
		SELECT table_schema || '.' || table_name, column_name, ordinal_position, data_type IN ('text', 'character varying')
		FROM information_schema.columns WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 3`)
	if result.Err != nil {
		t.Fatal(result.Err)
	}
	masks, filters := "columns:\n  mask:\n", "rows:\n"
	clean = []string{"SET session_replication_role = replica", `DO $$ DECLARE k record; BEGIN
		FOR k IN SELECT conrelid::regclass AS t, conname FROM pg_constraint WHERE contype = 'u' AND conrelid >= 16384 LOOP
			EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I CASCADE', k.t, k.conname);
		END LOOP; END $$`}
	twin = slices.Clone(clean)
	for _, row := range result.Rows {
		table, column := string(row[0]), string(row[1])
		named := strings.Contains(column, "name") && string(row[3]) == "t"
		value := fmt.Sprintf("%q", column)
		if string(row[2]) == "1" {
			filter := "md5(" + value + "::text) >= '2'"
			if named { // which the twin changes
				filter = "md5(right(" + value + ", 4)) >= '2'"
			}
			filters += fmt.Sprintf("  %s: %q\n", table, filter)
			remove := "DELETE FROM " + table + " WHERE (" + filter + ") IS NOT TRUE"
			clean, twin = append(clean, remove), append(twin, remove)
		}
		if named {
			masks += "    " + table + "." + column + ": last4\n"
			clean = append(clean, strings.ReplaceAll("UPDATE "+table+" SET X = CASE WHEN length(X) > 4 THEN '***' || right(X, 4) WHEN X IS NOT NULL THEN '***' END", "X", value))
			twin = append(twin, strings.ReplaceAll("UPDATE "+table+" SET X = CASE WHEN length(X) > 4 THEN 'z' || right(X, 4) ELSE X END", "X", value))
		}
	}
	return masks + filters, []string{strings.Join(clean, ";")}, []string{strings.Join(twin, ";")}
}
