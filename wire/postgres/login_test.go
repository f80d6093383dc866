package postgres_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestLogins(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	upstream := "postgres://" + server.User + ":" + server.Password + "@" + server.Address() + "/shop?sslmode=verify-full&sslrootcert=" + server.CAFile()
	g := testgate.Start(t, testgate.Setup{Server: server, Database: "store", DSN: upstream})
	dbtest.Shop(t, server)
	if warnings := g.Warnings(); len(warnings) != 1 {
		t.Errorf("got warnings %q", warnings)
	}
	host, port, _ := net.SplitHostPort(g.Addr)
	base := "host=" + host + " port=" + port + " user=agent password=agent-password dbname=store "
	for settings, want := range map[string]string{
		"sslmode=disable":                                                         "",
		"sslmode=require channel_binding=require":                                 "",
		"sslmode=require channel_binding=disable sslnegotiation=direct":           "",
		"sslmode=verify-full sslrootcert=" + filepath.Join(g.StateDir, "tls.crt"): "",
		"max_protocol_version=3.2":                                                "",
		"dbname=shop":                                                             "",
		`client_encoding='\'utf-8\'' options='-c search_path=a,\\ b --DateStyle=ISO -cdefault_transaction_read_only=off'`: "",
		"password=wrong":               `28P01 password authentication failed for user "agent"`,
		"user=nobody":                  `28P01 password authentication failed for user "nobody"`,
		"dbname=postgres":              `42501 selectgate: database: database "postgres" is not open to this agent; connect to one of: store`,
		"role=pg_monitor":              "42501 selectgate: setting: ",
		"options='-c role=pg_monitor'": "42501 selectgate: setting: ",
		"options=-P":                   "42501 selectgate: setting: ",
		"replication=database":         "42501 selectgate: setting: ",
		"client_encoding=SJIS":         "42501 selectgate: setting: ",
		"timezone=Nowhere":             `22023 invalid value for parameter "TimeZone": "Nowhere"`,
	} {
		conn, err := pgconn.Connect(t.Context(), base+settings)
		if refused, ok := errors.AsType[*pgconn.PgError](err); ok && want != "" && strings.HasPrefix(refused.Code+" "+refused.Message, want) {
			continue
		}
		if err != nil || want != "" {
			t.Errorf("%s: got %v, want %q", settings, err, want)
			continue
		}
		result := conn.ExecParams(t.Context(), "SELECT current_setting('default_transaction_read_only')", nil, nil, nil, nil).Read()
		if result.Err != nil || string(result.Rows[0][0]) != "on" || !strings.HasPrefix(conn.ParameterStatus("server_version"), "1") {
			t.Errorf("%s: got %q, %v", settings, result.Rows, result.Err)
		}
		_ = conn.Close(t.Context())
	}
	var failed []string
	for _, event := range g.Events(t) {
		if event.Type == "login_failed" {
			failed = append(failed, event.Details["user"]+": "+event.Error)
		}
	}
	if !slices.Contains(failed, "nobody: password authentication failed") || !slices.Contains(failed, "agent: password authentication failed") {
		t.Errorf("the log has the failed logins %q", failed)
	}
}

func packet(code uint32, body string) string {
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(8+len(body))), code)) + body //nolint:gosec // short
}

// lastWords writes to a connection and returns all that comes back before it is closed.
func lastWords(t *testing.T, socket net.Conn, sent string) string {
	t.Helper()
	_ = socket.SetDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(socket, sent); err != nil {
		t.Fatal(err)
	}
	answer, err := io.ReadAll(socket)
	if err != nil {
		t.Errorf("%.40q: %v after %q", sent, err, answer)
	}
	return string(answer)
}

func TestBadInputGetsAnErrorAndDisturbsNobody(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres)})
	bystander := connectRaw(t, g.URL())
	hello := packet(3<<16, "user\x00agent\x00\x00")
	t.Run("before login", func(t *testing.T) {
		for sent, want := range map[string]string{
			"GET / HTTP/1.1\r\n\r\n":                             "invalid length of startup packet",
			"\x00\x00\x00\x00":                                   "invalid length of startup packet",
			packet(2<<16, "\x00"):                                "unsupported frontend protocol 2.0",
			packet(3<<16, "user\x00agent"):                       "invalid layout of startup packet",
			packet(3<<16, "\x00"):                                "no PostgreSQL user name",
			hello + "p\x10\x00\x00\x00":                          "expected a SASL response",
			hello + "Q\x00\x00\x00\x0dSELECT 1\x00":              "expected a SASL response",
			hello + "p\x00\x00\x00\x05x":                         "malformed SASL response",
			hello + "p\x00\x00\x00\x0ePLAIN\x00\x00\x00\x00\x00": "not offered",
			hello: "not completed in time",
		} {
			t.Run(want, func(t *testing.T) {
				t.Parallel()
				socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", g.Addr)
				if err != nil {
					t.Fatal(err)
				}
				defer socket.Close()
				if got := lastWords(t, socket, sent); !strings.Contains(got, "FATAL") || !strings.Contains(got, want) {
					t.Errorf("got %q", got)
				}
			})
		}
	})
	t.Run("plain text behind SSLRequest", func(t *testing.T) {
		socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", g.Addr)
		if err != nil {
			t.Fatal(err)
		}
		defer socket.Close()
		if got := lastWords(t, socket, packet(80877103, "")+hello); strings.Contains(got, "SCRAM") {
			t.Errorf("the startup packet was taken: %q", got)
		}
	})
	t.Run("fatal after login", func(t *testing.T) {
		for sent, want := range map[string]string{
			"Q\x00\x00\x00\x01": "invalid message length",
			"Q\xff\xff\xff\xff": "invalid message length",
			"?\x00\x00\x00\x04": "invalid frontend message",
			"S\x00\x10\x00\x00": "too long",
		} {
			if got := lastWords(t, connectRaw(t, g.URL()).socket, sent); !strings.Contains(got, "FATAL") || !strings.Contains(got, want) {
				t.Errorf("%q: got %q", sent, got)
			}
		}
	})
	t.Run("a size is refused before its body comes", func(t *testing.T) {
		c := connectRaw(t, g.URL())
		if _, err := io.WriteString(c.socket, "Q\x30\x00\x00\x00SELECT"); err != nil {
			t.Fatal(err)
		}
		if got := c.line(); !strings.HasPrefix(got, "ERROR 54001 at 0: selectgate: size: ") {
			t.Errorf("got %s", got)
		}
	})
	t.Run("malformed after login", func(t *testing.T) {
		c := connectRaw(t, g.URL())
		for _, sent := range []string{
			"B\x00\x00\x00\x0e\x00\x00\x00\x00\x00\x01\xff\xff\xff\xfe", "P\x00\x00\x00\x06ab", "D\x00\x00\x00\x06X\x00", "E\x00\x00\x00\x04", "C\x00\x00\x00\x04",
		} {
			if _, err := io.WriteString(c.socket, sent); err != nil {
				t.Fatal(err)
			}
			c.want(syncs, "ERROR 42601 at 0: selectgate: parse: ", "ready I")
		}
		c.want(script{&parse{Query: "SELECT 1\x00\x00\x00, 2"}, syncs[0], &pgproto3.Query{String: "SELECT 1\x00, 2"}, &pgproto3.CopyDone{}},
			"ERROR 42601", "ready I", "ERROR 42601", "ready I")
	})
	bystander.want(queries("SELECT 1"), "row", "done", "ready I")
}
