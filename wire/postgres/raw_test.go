package postgres_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

// patience is how long a test waits for an answer before it calls the gateway hung.
const patience = time.Minute

// A raw is a logged-in connection on which a test writes the messages itself.
type raw struct {
	t      *testing.T
	socket net.Conn
	*pgproto3.Frontend
	// statuses are the parameter statuses as they stand, and shown as play last gave them.
	statuses, shown map[string]string
	key             pgproto3.CancelRequest
}

func connectRaw(t *testing.T, url string) *raw {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	if err := conn.SyncConn(t.Context()); err != nil {
		t.Fatal(err)
	}
	taken, err := conn.Hijack()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = taken.Conn.Close() })
	return &raw{
		t, taken.Conn, pgproto3.NewFrontend(taken.Conn, taken.Conn), taken.ParameterStatuses, maps.Clone(taken.ParameterStatuses),
		pgproto3.CancelRequest{ProcessID: taken.PID, SecretKey: taken.SecretKey},
	}
}

// cancel sends a cancel request, and waits until it has been taken.
func (r *raw) cancel() {
	r.t.Helper()
	socket, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.socket.RemoteAddr().String())
	if err != nil {
		r.t.Fatal(err)
	}
	defer socket.Close()
	request, _ := r.key.Encode(nil)
	if _, err := socket.Write(request); err != nil {
		r.t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, socket)
}

type script []pgproto3.FrontendMessage

func queries(texts ...string) (s script) {
	for _, sql := range texts {
		s = append(s, &pgproto3.Query{String: sql})
	}
	return s
}

// extended is how drivers send a statement that they have not prepared, but for the Sync.
func extended(sql string, values ...string) script {
	bind := &pgproto3.Bind{}
	for _, value := range values {
		bind.Parameters = append(bind.Parameters, []byte(value))
	}
	return script{&pgproto3.Parse{Query: sql}, bind, &pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{}}
}

var syncs = script{&pgproto3.Sync{}}

// play sends a script in one write, and returns the answer, a line to each message. No Query of the
// script may be one that an error makes the server skip.
func (r *raw) play(parts ...script) (lines []string) {
	r.t.Helper()
	pending := 0
	for _, message := range slices.Concat(parts...) {
		r.Send(message)
		switch message.(type) {
		case *pgproto3.Query, *pgproto3.Sync, *pgproto3.FunctionCall:
			pending++
		}
	}
	if err := r.Flush(); err != nil {
		r.t.Fatal(err)
	}
	for pending > 0 {
		line := r.line()
		if strings.HasPrefix(line, "ready") {
			pending--
		}
		// A failed transaction runs nothing, and the gateway tells of its settings only once it is over.
		if line == "ready I" || line == "ready T" {
			for _, name := range slices.Sorted(maps.Keys(r.statuses)) {
				if r.shown[name] != r.statuses[name] {
					r.shown[name], lines = r.statuses[name], append(lines, "status "+name+"="+r.statuses[name])
				}
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func (r *raw) line() string {
	r.t.Helper()
	_ = r.socket.SetDeadline(time.Now().Add(patience))
	message, err := r.Receive()
	if err != nil {
		r.t.Fatalf("reading an answer: %v", err)
	}
	switch m := message.(type) {
	case *pgproto3.ErrorResponse:
		return fmt.Sprintf("%s %s at %d: %s", m.Severity, m.Code, m.Position, m.Message)
	case *pgproto3.NoticeResponse:
		return fmt.Sprintf("%s %s: %s", m.Severity, m.Code, m.Message)
	case *pgproto3.ParameterStatus:
		r.statuses[m.Name] = m.Value
		return r.line()
	case *pgproto3.ReadyForQuery:
		return "ready " + string(m.TxStatus)
	case *pgproto3.CommandComplete:
		return "done " + string(m.CommandTag)
	case *pgproto3.DataRow:
		return fmt.Sprintf("row %q", m.Values)
	case *pgproto3.CopyData:
		return fmt.Sprintf("copy %q", m.Data)
	default:
		encoded, _ := json.Marshal(message)
		return string(encoded)
	}
}

// want plays a script. Its rows, endings, errors and warnings must begin as the wanted lines do.
func (r *raw) want(s script, want ...string) {
	r.t.Helper()
	got := slices.DeleteFunc(r.play(s), func(line string) bool { return line[0] == '{' && !strings.Contains(line, "Suspended") })
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		r.t.Errorf("got\n  %s\nwant\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

// readOnly is a direct connection that the gateway's should not differ from.
func readOnly(t *testing.T, server *testdb.Server) *raw {
	t.Helper()
	url := server.DSN("shop")
	if strings.Contains(url, "?") {
		return connectRaw(t, url+"&default_transaction_read_only=on")
	}
	return connectRaw(t, url+"?default_transaction_read_only=on")
}
