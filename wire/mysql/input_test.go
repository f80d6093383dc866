package mysql_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// A greeted connection has had the greeting, and sends what a test tells it to.
type greeted struct {
	*packet.Conn
	t        *testing.T
	scramble []byte
}

func greet(t *testing.T, address string) *greeted {
	t.Helper()
	socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	c := &greeted{Conn: packet.NewTLSConn(socket), t: t} // the kind that does not read ahead
	greeting, err := c.ReadPacket()
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := bytes.Cut(greeting, []byte{0})
	c.scramble = slices.Concat(rest[4:12], rest[31:43])
	return c
}

// ask returns the answer to a packet, or "" if the connection is closed instead.
func (c *greeted) ask(body string) string {
	if c.WritePacket([]byte("head"+body)) != nil {
		return ""
	}
	answer, _ := c.ReadPacket()
	return string(answer)
}

const capabilities = mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH | mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_CONNECT_ATTRS

func fixedPart(capabilities uint32) string {
	return string(binary.LittleEndian.AppendUint32(nil, capabilities)) + "\x00\x00\x00\x01\x2d" + strings.Repeat("\x00", 23)
}

func (c *greeted) startTLS() {
	c.t.Helper()
	if err := c.WritePacket([]byte("head" + fixedPart(capabilities|mysql.CLIENT_SSL))); err != nil {
		c.t.Fatal(err)
	}
	secured := packet.NewTLSConn(tls.Client(c.Conn.Conn, &tls.Config{InsecureSkipVerify: true})) //nolint:gosec // the certificate is made at start
	secured.Sequence, c.Conn = c.Sequence, secured
}

func (c *greeted) proof(plugin, password string) string {
	switch plugin {
	case mysql.AUTH_NATIVE_PASSWORD:
		return string(mysql.CalcNativePassword(c.scramble, []byte(password)))
	case mysql.AUTH_CACHING_SHA2_PASSWORD:
		return string(mysql.CalcCachingSha2Password(c.scramble, []byte(password)))
	default:
		return ""
	}
}

func response(user, proof, plugin string) string {
	return fixedPart(capabilities) + user + "\x00" + string([]byte{byte(len(proof))}) + proof + "shop\x00" + plugin + "\x00\x12\x0cprogram_name\x04tool"
}

// logIn returns the last packet of a login.
func (c *greeted) logIn(user, password, plugin string) string {
	answer := c.ask(response(user, c.proof(plugin, password), plugin))
	if switched, ok := strings.CutPrefix(answer, "\xfe"); ok {
		plugin, _, _ = strings.Cut(switched, "\x00")
		answer = c.ask(c.proof(plugin, password))
	}
	if answer == "\x01\x03" {
		next, _ := c.ReadPacket()
		return string(next)
	}
	return answer
}

func TestLogins(t *testing.T) {
	g := one(t, testgate.Setup{})
	for _, plugin := range []string{mysql.AUTH_NATIVE_PASSWORD, mysql.AUTH_CACHING_SHA2_PASSWORD, "mysql_clear_password"} {
		for _, secure := range []bool{false, true} {
			logIn := func(user, password string) string {
				c := greet(t, g.Addr)
				if secure {
					c.startTLS()
				}
				return strings.Replace(c.logIn(user, password, plugin), "'"+user+"'", "'USER'", 1)
			}
			const denied = "\xff\x15\x04#28000Access denied for user 'USER'@'127.0.0.1' (using password: YES)"
			if wrong, unknown := logIn(testgate.Agent, "wrong"), logIn(fmt.Sprint("nobody", plugin, secure), testgate.Password); wrong != denied || unknown != denied {
				t.Errorf("%s, TLS %t: a wrong password got %q and an unknown user %q", plugin, secure, wrong, unknown)
			}
			if answer := logIn(testgate.Agent, testgate.Password); answer != "\x00\x00\x00\x02\x00\x00\x00" {
				t.Errorf("%s, TLS %t: got %q", plugin, secure, answer)
			}
		}
	}
	if answer := greet(t, g.Addr).logIn(testgate.Agent, "", mysql.AUTH_NATIVE_PASSWORD); !strings.HasSuffix(answer, "(using password: NO)") {
		t.Errorf("no password got %q", answer)
	}
	if !slices.ContainsFunc(g.Events(t), func(e evidence.Event) bool { return e.Type == "login" && e.Application == "tool" }) {
		t.Error("no login has the client's program_name")
	}
	if _, err := client.Connect(g.Addr, testgate.Agent, testgate.Password, "mysql"); testgate.Rule(err) != classify.RuleDatabase {
		t.Errorf("a login to another database gave %v", err)
	}
}

func TestBadHandshakesGetAnError(t *testing.T) {
	g := one(t, testgate.Setup{})
	whole := response("nobody", strings.Repeat("p", 20), mysql.AUTH_NATIVE_PASSWORD)
	for size := range len(whole) {
		c := greet(t, g.Addr)
		cut := strings.Replace(whole, "nobody", fmt.Sprintf("no%04d", size), 1)[:size] // one name would be throttled
		if answer := c.ask(cut); !strings.HasPrefix(answer, "\xff") {
			t.Errorf("the first %d bytes got %q", size, answer)
		}
		_ = c.Close()
	}
	for sent, want := range map[string]string{
		"\xff\xff\xff\x01":                                    "packet too large",
		"GET / HTTP/1.1\r\n\r\n":                              "is this a MySQL client?",
		"\x05\x00\x00\x01\x05\x00\x00\x00\x00":                "protocol 4.1",
		"\x24\x00\x00\x01" + whole[:32] + "a\x00\xfe\xff\xff": "Bad handshake",
	} {
		socket := greet(t, g.Addr).Conn.Conn
		_, _ = io.WriteString(socket, sent)
		if answer, _ := io.ReadAll(socket); !strings.Contains(string(answer), want) {
			t.Errorf("%q got %q, want %s", sent, answer, want)
		}
	}

	c := greet(t, g.Addr) // a login sent in the clear behind a request for TLS must not pass for a protected one
	login := response(testgate.Agent, c.proof(mysql.AUTH_NATIVE_PASSWORD, testgate.Password), mysql.AUTH_NATIVE_PASSWORD)
	_, _ = io.WriteString(c.Conn.Conn, "\x20\x00\x00\x01"+fixedPart(capabilities|mysql.CLIENT_SSL)+string([]byte{byte(len(login)), 0, 0, 2})+login)
	_, _ = io.ReadAll(c.Conn.Conn)
	if slices.ContainsFunc(g.Events(t), func(e evidence.Event) bool { return e.Type == "login" }) {
		t.Error("a bad handshake logged in")
	}
	gated(t, g).want("1", "SELECT 1")
}

func TestBadCommandsLeaveTheSessionUsable(t *testing.T) {
	g := one(t, testgate.Setup{Limits: "max_statement_bytes: 1MiB, refusals_per_minute: 100000"})
	s := gated(t, g, withEOF)
	id := s.prepare("SELECT ?")
	megabyte := strings.Repeat("x", 1<<20)
	type test struct {
		name    string
		packets []string
		want    string
	}
	tests := []test{
		{"empty packet", []string{""}, "statement: an empty packet"},
		{"huge query", []string{"\x03SELECT '" + strings.Repeat(megabyte, 33) + "'"}, "size: "},
		{"huge parameter", []string{"\x17" + id + plain + "\x00\x01\xfd\x00\xfd\x00\x00\x20" + megabyte + megabyte}, "size: "},
		{"endless long data", append(slices.Repeat([]string{"\x18" + id + "\x00\x00" + megabyte}, 8), "\x17"+id+plain+"\x00\x01\xfd\x00"), "size: "},
		{"long data for no parameter", []string{"\x18" + id + "\x05\x00x", "\x17" + id + plain + "\x01\x01\xfd\x00"}, "statement: long data"},
		{"long data for a number", []string{"\x18" + id + "\x00\x00x", "\x17" + id + plain + "\x00\x01\x08\x00"}, "cannot have type 8"},
		{"unknown type", []string{"\x17" + id + plain + "\x00\x01\x77\x00\x00"}, "cannot have type 119"},
		{"no types", []string{"\x17" + s.prepare("SELECT ?, 2") + plain + "\x00\x00\x01x"}, "never sent"},
		{"cut execution", []string{"\x17" + id + "\x00"}, "malformed"},
		{"value longer than its packet", []string{"\x17" + id + plain + "\x00\x01\xfd\x00\xfe\xff\xff\xff\xff\xff\xff\xff\xff"}, "malformed"},
		{"date of a wrong size", []string{"\x17" + id + plain + "\x00\x01\x0a\x00\x01x"}, "malformed"},
		{"unknown statement", []string{"\x18", "\x19\x09", "\x17\x63\x00\x00\x00" + plain}, "Unknown prepared statement"},
		{"cut fetch", []string{"\x1c" + id}, "row count"},
		{"invalid text", []string{"\x03SELECT \xff\xfe FROM orders"}, "parse: "},
		{"NUL", []string{"\x03SELECT 1\x00; DROP TABLE orders"}, "selectgate: "},
		{"deep parentheses", []string{"\x03SELECT " + strings.Repeat("(", 200000) + "1" + strings.Repeat(")", 200000)}, "size: "},
		{"long chain", []string{"\x16SELECT 1" + strings.Repeat("+1", 400000)}, "size: "},
		{"quote in a name", []string{"\x02shop`; DROP TABLE orders; -- "}, "database: "},
		{"change of user", []string{"\x11root\x00\x06secret"}, "COM_CHANGE_USER is not allowed"},
	}
	for command := range 256 {
		if served := []int{0x01, 0x02, 0x03, 0x04, 0x09, 0x0c, 0x0e, 0x16, 0x17, 0x18, 0x19, 0x1a, 0x1b, 0x1c, 0x1f}; !slices.Contains(served, command) {
			tests = append(tests, test{fmt.Sprint("command ", command), []string{string([]byte{byte(command), 1, 0, 0, 0})}, "is not allowed"})
		}
	}
	for _, test := range tests {
		for _, packet := range test.packets {
			s.send(packet)
		}
		if answer := s.read(); answer[0] != mysql.ERR_HEADER || !strings.Contains(answer, test.want) {
			t.Fatalf("%s: got %.200q, want %q", test.name, answer, test.want)
		}
		if s.send("\x17", id, plain, "\x00\x01\xfd\x00\x02ok"); !slices.Contains(s.result(), "\x00\x00\x02ok") {
			t.Fatalf("%s left the session unusable", test.name)
		}
	}
	if call := g.Call(t, "COM_CHANGE_USER"); call.Verdict != "refused" || strings.Contains(call.SQL, "secret") {
		t.Errorf("recorded as %+v", call)
	}
	s.want("\xff\x00", "SELECT _binary'\xff\\0'") // raw bytes are fine inside a literal

	_, _ = s.Write([]byte("\x01\x00\x00\x07\x0e"))
	if s.Sequence = 1; !strings.Contains(s.read(), "out of order") {
		t.Error("a wrong sequence number got no error")
	}
}

func TestCommandsMayComeByteByByteOrAllAtOnce(t *testing.T) {
	s := gated(t, one(t, testgate.Setup{}), withEOF)
	const query = "\x09\x00\x00\x00\x03SELECT 7"
	for _, piece := range append(strings.Split(query, ""), strings.Repeat(query, 50)) {
		if _, err := io.WriteString(s.Conn.Conn, piece); err != nil {
			t.Fatal(err)
		}
	}
	for i := range 51 {
		if s.Sequence = 1; !slices.Contains(s.result(), "\x017") {
			t.Fatalf("answer %d is wrong", i)
		}
	}
}

// meddle relays connections to a server, but is first to answer a packet that mentions "meddle". It
// returns its address, and a function that waits for those connections to end and gives what they sent afterwards.
func meddle(t *testing.T, server *testdb.Server, answer string) (address string, sent func() string) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	after := make(chan string, 1)
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Address())
		if err != nil {
			return
		}
		context.AfterFunc(t.Context(), func() { _ = far.Close() }) // so the server cannot tell that the gateway hung up
		go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
		for buffer := make([]byte, 64<<10); ; {
			n, err := near.Read(buffer)
			if bytes.Contains(buffer[:n], []byte("meddle")) {
				_, _ = io.WriteString(near, answer)
				_, _ = far.Write(buffer[:n])
				rest, _ := io.ReadAll(near)
				after <- string(rest)
				return
			}
			if _, failed := far.Write(buffer[:n]); err != nil || failed != nil {
				return
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(near)
		}
	}()
	return listener.Addr().String(), func() string { return <-after }
}

func TestServerThatMisbehavesIsHungUpOn(t *testing.T) {
	server := dbtest.On(t, testdb.MariaDB)
	for name, answer := range map[string]string{
		"asks for a local file": "\x07\x00\x00\x01\xfbin.txt",
		"empty packet":          "\x00\x00\x00\x01",
		"out of order":          "\x07\x00\x00\x05\x00\x00\x00\x02\x00\x00\x00",
		"a second result":       "\x07\x00\x00\x01\x00\x00\x00\x0a\x00\x00\x00",
		"countless columns":     "\x09\x00\x00\x01\xfe\xff\xff\xff\xff\xff\xff\xff\x7f",
	} {
		t.Run(name, func(t *testing.T) {
			address, sent := meddle(t, server, answer)
			s := gated(t, testgate.Start(t, testgate.Setup{Server: server, DSN: strings.Replace(server.DSN("shop"), server.Address(), address, 1)}))
			id, admin := s.thread(), direct(t, server)
			_ = s.refused(classify.RuleUpstream, slow("meddle"))
			admin.awaitGone(id)
			if got := sent(); got != "" {
				t.Errorf("the gateway answered with %q", got)
			}
			s.want("1", "SELECT 1")
		})
	}
}

func TestUpstreamPasswordIsNeverSentInTheClear(t *testing.T) {
	server := dbtest.On(t, testdb.MariaDB)
	const askForIt = "\x16\x00\x00\x02\xfemysql_clear_password\x00"
	address, sent := meddle(t, server, askForIt)
	g := testgate.Start(t, testgate.Setup{Server: server, DSN: "mysql://meddle:upstream-secret@" + address + "/shop?tls=false"})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		for range 2 { // for the version and for the session
			if got := sent(); got != "" {
				t.Errorf("the gateway answered with %q", got)
			}
		}
	})
	_, err := client.Connect(g.Addr, testgate.Agent, testgate.Password, "shop")
	if failure, ok := errors.AsType[*mysql.MyError](err); !ok || testgate.Rule(err) != classify.RuleUpstream || strings.Contains(failure.Message, "meddle") {
		t.Errorf("the login gave %v", err)
	}
}

func TestUpstreamTLSAndPrivileges(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		dbtest.Exec(t, server, "shop", "CREATE USER IF NOT EXISTS reader IDENTIFIED BY 'reader-password' REQUIRE SSL", "GRANT SELECT, SHOW VIEW ON shop.* TO reader")
		g := testgate.Start(t, testgate.Setup{
			Server: server, DSN: "mysql://reader:reader-password@" + server.Address() + "/shop?sslmode=verify-full&sslrootcert=" + server.CAFile(),
		})
		s := gated(t, g)
		s.want("30", "SELECT COUNT(*) FROM orders")
		id := s.thread()
		_ = s.refused(classify.RuleTimeout, briefly(slow("unprivileged")))
		direct(t, server).awaitRunning("unprivileged", false)
		s.want(id, "SELECT @@pseudo_thread_id")
	})
}
