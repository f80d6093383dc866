package mysql_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// prepare returns the id of a new statement, as commands start with it.
func (s session) prepare(sql string) string {
	s.t.Helper()
	statement, err := s.Prepare(sql)
	if err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
	return string(binary.LittleEndian.AppendUint32(nil, statement.ID))
}

// What follows the id in COM_STMT_EXECUTE: the flags and the iteration count.
const plain, cursor = "\x00\x01\x00\x00\x00", "\x01\x01\x00\x00\x00"

// result reads a result set of a session that has EOF packets, and returns its columns and rows.
func (s session) result() []string {
	s.t.Helper()
	columns, end := s.untilEnd()
	if end[0] == mysql.ERR_HEADER {
		return []string{end}
	}
	rows, end := s.untilEnd()
	return slices.Concat(columns, rows, []string{end[:3]})
}

func loggedParams(t *testing.T, g *testgate.Gateway, sql string, count int) (logged []string) {
	t.Helper()
	dbtest.Eventually(t, "the executions' outcomes", func() bool {
		logged = nil
		for _, call := range g.Calls(t) {
			if call.SQL != sql || call.Prepare || call.Outcome == evidence.Unknown {
				continue
			}
			var params []string
			for _, param := range call.Params {
				if params = append(params, param.Text); param.Null {
					params[len(params)-1] = "<null>"
				}
			}
			logged = append(logged, strings.Join(params, "|"))
		}
		return len(logged) == count
	})
	return logged
}

func TestExecutionsAnswerAsDirectlyAndAreLoggedReadably(t *testing.T) {
	const sql = "SELECT ?, id FROM orders WHERE id = 1"
	// Each is the NULL bitmap, whether types follow, the type, and the value.
	tests := []struct{ bound, logged string }{
		{"\x00\x01\x08\x00\xfe\xff\xff\xff\xff\xff\xff\xff", "-2"},
		{"\x00\x00\x2a\x00\x00\x00\x00\x00\x00\x00", "42"}, // the types are those of the last time
		{"\x01\x00", "<null>"},
		{"\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00", "7"},
		{"\x00\x01\x08\x80\xff\xff\xff\xff\xff\xff\xff\xff", "18446744073709551615"},
		{"\x00\x01\x01\x00\x80", "-128"},
		{"\x00\x01\x02\x80\xff\xff", "65535"},
		{"\x00\x01\x03\x00\x00\x00\x00\x80", "-2147483648"},
		{"\x00\x01\x04\x00\x00\x00\xc0\x3f", "1.5"},
		{"\x00\x01\x05\x00\x9a\x99\x99\x99\x99\x99\xb9\x3f", "0.1"},
		{"\x00\x01\xf6\x00\x1812345678901234567890.125", "12345678901234567890.125"},
		{"\x00\x01\xfd\x00\x07it's é", "it's é"},
		{"\x00\x00\x00", ""},
		{"\x00\x01\xfc\x00\x04\x00\xff\xfe\x01", "0x00fffe01"},
		{"\x01\x01\x06\x00", "<null>"},
		// These come last, as MySQL takes whatever follows them for a date.
		{"\x00\x01\x0a\x00\x04\xe8\x07\x02\x1d", "2024-02-29"},
		{"\x00\x01\x0c\x00\x07\xe8\x07\x02\x1d\x17\x3b\x01", "2024-02-29 23:59:01"},
		{"\x00\x00\x0b\xe8\x07\x02\x1d\x17\x3b\x01\x39\x30\x00\x00", "2024-02-29 23:59:01.012345"},
		{"\x00\x01\x0b\x00\x08\x01\x02\x00\x00\x00\x03\x04\x05", "-51:04:05"},
	}
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		s, beside := gated(t, g, withEOF), direct(t, server, withEOF)
		id, besideID := s.prepare(sql), beside.prepare(sql)
		var want []string
		same := func(bound, logged string) {
			s.send("\x17", id, plain, bound)
			beside.send("\x17", besideID, plain, bound)
			if got, want := s.result(), beside.result(); !slices.Equal(got, want) || len(want) != 5 {
				t.Errorf("%s:\n got %q\nwant %q", logged, got, want)
			}
			want = append(want, logged)
		}
		for _, piece := range []string{"sent ", "", "ahead"} {
			s.send("\x18", id, "\x00\x00", piece)
			beside.send("\x18", besideID, "\x00\x00", piece)
		}
		same("\x00\x01\xfe\x00", "sent ahead")
		same("\x00\x00\x04then", "then")
		for _, test := range tests {
			same(test.bound, test.logged)
		}
		if got := loggedParams(t, g, sql, len(want)); !slices.Equal(got, want) {
			t.Errorf("logged %q, want %q", got, want)
		}
	})
}

func TestDriverGetsWhatItDoesDirectly(t *testing.T) {
	const sql = "SELECT ?, CAST(? AS DECIMAL(10,2)) + total, placed_at > ?, CRC32(?), ? FROM orders WHERE id = ?"
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, err := g.Open(t).PrepareContext(t.Context(), sql)
		if err != nil {
			t.Fatal(err)
		}
		defer through.Close()
		beside, err := dbtest.Open(t, server, "shop").PrepareContext(t.Context(), sql)
		if err != nil {
			t.Fatal(err)
		}
		defer beside.Close()
		for i := 1; i <= 30; i++ {
			args := []any{
				[]any{nil, i, "text", 0.5, true}[i%5], fmt.Sprintf("%d.25", i), time.Date(2024, 1, 15, i%24, 0, 0, 0, time.UTC),
				bytes.Repeat([]byte{byte(i), 0, 0xff}, i*i*i), uint64(1)<<63 + uint64(i), i,
			}
			var got, want [5][]byte
			gotErr := through.QueryRowContext(t.Context(), args...).Scan(&got[0], &got[1], &got[2], &got[3], &got[4])
			wantErr := beside.QueryRowContext(t.Context(), args...).Scan(&want[0], &want[1], &want[2], &want[3], &want[4])
			if gotErr != nil || wantErr != nil || fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
				t.Fatalf("execution %d: got %q, %v, want %q, %v", i, got, gotErr, want, wantErr)
			}
		}
	})
}

// openCursor executes a statement of one column, and returns the packet that ends the answer.
func (s session) openCursor(id string) string {
	s.t.Helper()
	s.send("\x17", id, cursor)
	_, end := s.untilEnd()
	return end
}

func (s session) fetch(id string, count byte) (rows []string, end string) {
	s.t.Helper()
	s.send("\x1c", id, string([]byte{count, 0, 0, 0}))
	return s.untilEnd()
}

func TestCursorIsOneCall(t *testing.T) {
	each(t, testgate.Setup{Limits: "max_rows: 12"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		for i, options := range [][]client.Option{nil, {withEOF}} {
			sql := fmt.Sprintf("SELECT id AS cursor%d FROM customers ORDER BY id", i)
			var transcripts [2][]string
			for side, s := range []session{gated(t, g, options...), direct(t, server, options...)} {
				id := s.prepare(sql)
				flags := func(end string) string { // where they are in both forms of the packet
					return fmt.Sprintf("%d bytes, %#x", len(end), end[3]&byte(mysql.SERVER_STATUS_CURSOR_EXISTS|mysql.SERVER_STATUS_LAST_ROW_SEND))
				}
				transcripts[side] = []string{flags(s.openCursor(id))}
				for range 3 {
					s.run("SELECT id FROM orders LIMIT 1", "COMMIT")
					rows, end := s.fetch(id, 4)
					transcripts[side] = append(append(transcripts[side], rows...), flags(end))
				}
				_, end := s.fetch(id, 4)
				transcripts[side] = append(transcripts[side], end[:3])
			}
			if !slices.Equal(transcripts[0], transcripts[1]) || len(transcripts[1]) != 15 {
				t.Errorf("got %q, want %q", transcripts[0], transcripts[1])
			}
			dbtest.Eventually(t, "one call with all the rows", func() bool {
				return slices.ContainsFunc(g.Calls(t), func(c evidence.Call) bool { return c.SQL == sql && c.Rows == 10 && c.Outcome == "ok" })
			})
		}

		s := gated(t, g)
		id := s.prepare("SELECT id FROM orders")
		s.openCursor(id)
		s.fetch(id, 10)
		if rows, end := s.fetch(id, 10); len(rows) != 2 || !strings.Contains(end, "selectgate: rows: ") {
			t.Errorf("the cap counts across fetches, but got %d rows and %q", len(rows), end)
		}
		for name, end := range map[string]func(){
			"a cap":       func() {},
			"a reset":     func() { s.openCursor(id); s.send("\x1a", id); s.read() },
			"a lost link": func() { s.openCursor(id); s.cutLink(server) },
		} {
			end()
			if rows, end := s.fetch(id, 1); len(rows) != 0 || !strings.Contains(end, "no open cursor") {
				t.Errorf("after %s a fetch gave %d rows and %q", name, len(rows), end)
			}
		}

		g.Reconfigure(t, testgate.Setup{Server: server, Limits: "max_rows: 12, on_overflow: truncate"})
		s.openCursor(id)
		if rows, end := s.fetch(id, 20); len(rows) != 12 || end != "\xfe\x00\x00\x82\x00\x01\x00" {
			t.Errorf("a truncated cursor gave %d rows and %q, want its last row and a warning", len(rows), end)
		}
	})
}

func TestStatementIsJudgedAtEachExecution(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		s := gated(t, g)
		prepare := func(sql string) *client.Stmt {
			statement, err := s.Prepare(sql)
			if err != nil {
				t.Fatal(err)
			}
			return statement
		}
		hidden, quoted, secret := prepare(`SELECT 'a\', GET_LOCK(0x6b,0) -- '`), prepare(`SELECT "name" FROM customers WHERE id = 1`), prepare("SELECT * FROM secrets")
		s.run("SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'")
		if _, err := hidden.Execute(); testgate.Rule(err) != classify.RuleFunction {
			t.Errorf("under the new mode: %v", err)
		}
		if result, err := quoted.Execute(); err != nil || text(result) != "name1" {
			t.Errorf("the server did not read it as it was judged: %+v, %v", result, err)
		}
		g.Reconfigure(t, testgate.Setup{Server: server, Policy: "tables: {deny: [shop.secrets]}"})
		s.run("USE information_schema")
		if _, err := secret.Execute(); testgate.Rule(err) != classify.RuleTable {
			t.Errorf("under the new policy: %v", err)
		}
	})
}

func TestRowsOfSeveralFrames(t *testing.T) {
	const frame = 1<<24 - 1
	g := one(t, testgate.Setup{Limits: "max_bytes: 40MiB, statement_timeout: 5m"})
	s := gated(t, g)
	for _, size := range []int{frame - 5, frame - 4, frame + 100} { // with its length, the second fills a frame exactly
		s.want(strings.Repeat("x", size), fmt.Sprintf("SELECT REPEAT('x', %d)", size))
	}
	for _, sql := range []string{"SELECT 1, NULL, REPEAT('x', 60000000), ?", "SELECT REPEAT('x', 15000000), REPEAT('y', 15000000), REPEAT('z', 15000000), ?"} {
		_ = s.refused(classify.RuleBytes, sql, 1)
		_ = s.refused(classify.RuleBytes, strings.TrimSuffix(sql, ", ?"))
	}
	s.want("1", "SELECT 1")

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_ = s.refused(classify.RuleBytes, "SELECT REPEAT('x', 60000000), REPEAT('x', 60000000), REPEAT('x', 60000000)")
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 30<<20 {
		t.Errorf("refusing a row of 180 MB allocated %d MB", (after.TotalAlloc-before.TotalAlloc)>>20)
	}
}
