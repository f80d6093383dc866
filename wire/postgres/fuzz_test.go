package postgres_test

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// FuzzMessages sends bytes to a whole gateway, before and after login. It must close the connection
// once the client has, with no panic, no error that it cannot name, and the data as it was.
func FuzzMessages(f *testing.F) {
	for _, messages := range transcripts {
		var seed []byte
		for _, message := range messages {
			seed, _ = message.Encode(seed)
		}
		f.Add(true, seed)
	}
	f.Add(false, []byte(packet(3<<16, "user\x00agent\x00options\x00-c a=b\\\x00\x00")+"p\x00\x00\x00\x22SCRAM-SHA-256\x00\x00\x00\x00\x0cn,,n=,r=abcd"))
	f.Add(false, []byte(packet(80877104, "")+packet(80877102, "12345678")))

	server := dbtest.Newest(f, classify.Postgres)
	g := testgate.Start(f, testgate.Setup{
		Server: server, Sync: func(*os.File) error { return nil },
		Limits: "statement_timeout: 1s, max_connections: 200, calls_per_minute: 10000000, refusals_per_minute: 100000, max_rows: 20",
	})
	direct := dbtest.Open(f, server, "shop")
	f.Fuzz(func(t *testing.T, loggedIn bool, sent []byte) {
		var socket net.Conn
		if loggedIn {
			socket = connectRaw(t, g.URL()+"?sslmode=disable").socket
		} else {
			socket = dial(t, g.Addr)
		}
		_ = socket.SetDeadline(time.Now().Add(patience))
		go func() {
			_, _ = socket.Write(slices.Clone(sent)) // the gateway may hang up first
			_ = socket.(*net.TCPConn).CloseWrite()
		}()
		answer, err := io.ReadAll(socket)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the gateway hangs")
		}
		for _, fault := range []string{"selectgate: internal error", "selectgate: upstream:"} {
			if strings.Contains(string(answer), fault) && !strings.Contains(string(sent), "selectgate") {
				t.Errorf("got %q", answer)
			}
		}
		var orders int
		if err := direct.QueryRowContext(t.Context(), "SELECT count(*) FROM orders").Scan(&orders); err != nil || orders != 30 || g.Panics() > 0 {
			t.Errorf("%d orders, %v, %d panics", orders, err, g.Panics())
		}
	})
}

func dial(t *testing.T, address string) net.Conn {
	t.Helper()
	socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func TestAbusiveClientsDisturbNobody(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Limits: "calls_per_minute: 1000000"})
	bystander := connectRaw(t, g.URL())
	t.Run("a byte at a time", func(t *testing.T) {
		c := connectRaw(t, g.URL()+"?sslmode=disable")
		var encoded []byte
		for _, message := range extended("SELECT $1::int", "7") {
			encoded, _ = message.Encode(encoded)
		}
		for i := range encoded {
			if _, err := c.socket.Write(encoded[i : i+1]); err != nil {
				t.Fatal(err)
			}
			bystander.want(queries(""), "ready I")
		}
		c.want(syncs, `row ["7"]`, "done", "ready I")
	})
	t.Run("a pipeline that never syncs", func(t *testing.T) {
		c := connectRaw(t, g.URL()+"?sslmode=disable")
		var encoded []byte
		for _, message := range extended("SELECT repeat('x', 1000)") {
			encoded, _ = message.Encode(encoded)
		}
		go func() {
			for err := error(nil); err == nil; {
				_, err = c.socket.Write(encoded)
			}
		}()
		for range 500 { // answers come without waiting for the end, so nothing piles up
			if line := c.line(); strings.HasPrefix(line, "ERROR") {
				t.Fatal(line)
			}
		}
		bystander.want(queries("SELECT 1"), "row", "done", "ready I")
	})
}
