package conformance_test

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// through returns a gateway whose clients come by way of a relay.
func (f *trial) through(up hook) (_ *testgate.Gateway, cut func()) {
	relayed := *f.Gateway
	relayed.Addr, cut = startRelay(f.t, f.Addr, up, pass)
	return &relayed, cut
}

// A rawClient is a logged-in socket without TLS, for what no driver would do.
type rawClient struct {
	net.Conn
	// request encodes a query. On PostgreSQL that is a step of the extended protocol, with no Sync.
	request func(query string) []byte
	// answer reads a result. Its error is nil only if the result was given as whole.
	answer func() (rows int, err error)
}

func connectRaw(t *testing.T, g *testgate.Gateway) (c rawClient) {
	t.Helper()
	if g.Dialect == classify.Postgres {
		c = rawPostgres(pgConnect(t, g.URL()+"?sslmode=disable").Conn())
	} else {
		c = rawMySQL(myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop").Conn.Conn)
	}
	t.Cleanup(func() { _ = c.Close() })
	if err := c.SetDeadline(time.Now().Add(2 * time.Minute)); err != nil {
		t.Fatal(err)
	}
	return c
}

func rawPostgres(socket net.Conn) rawClient {
	in := pgproto3.NewFrontend(socket, nil)
	return rawClient{socket, func(query string) (request []byte) {
		for _, message := range []pgproto3.FrontendMessage{&pgproto3.Parse{Query: query}, &pgproto3.Bind{}, &pgproto3.Execute{}} {
			request, _ = message.Encode(request) // fails only for a gigabyte
		}
		return request
	}, func() (rows int, err error) {
		for {
			message, err := in.Receive()
			if err != nil {
				return rows, err
			}
			switch message := message.(type) {
			case *pgproto3.DataRow:
				rows++
			case *pgproto3.CommandComplete:
				return rows, nil
			case *pgproto3.ErrorResponse:
				return rows, errors.New(message.Message)
			}
		}
	}}
}

func rawMySQL(socket net.Conn) rawClient {
	in := proto.NewReader(socket, 64<<10)
	return rawClient{socket, func(query string) []byte {
		size := 1 + len(query)
		return append([]byte{byte(size), byte(size >> 8), byte(size >> 16), 0, protocol.COM_QUERY}, query...)
	}, func() (rows int, err error) {
		in.Sequence = 1
		// The client has asked for no EOF after the columns, whose number comes first.
		for skip := -1; ; {
			packet, _, err := in.Packet(proto.MaxFrame)
			switch {
			case err != nil:
				return rows, err
			case packet[0] == protocol.ERR_HEADER:
				return rows, errors.New(string(packet))
			case skip < 0:
				skip = int(packet[0])
			case skip > 0:
				skip--
			case packet[0] == protocol.EOF_HEADER:
				return rows, nil
			default:
				rows++
			}
		}
	}}
}

// pipeline sends a query again and again, until the connection ends.
func (c rawClient) pipeline(query string) {
	request := c.request(query)
	go func() {
		for err := error(nil); err == nil; {
			_, err = c.Write(request)
		}
	}()
}

func TestClientThatStopsReadingIsTimedOut(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f := startTrial(t, testgate.Setup{Server: server, Limits: ample + "statement_timeout: 3s, max_bytes: 4GiB, max_running: 1"})
		client, mark := connectRaw(t, f.Gateway), f.mark()
		client.pipeline("SELECT " + streamed + "repeat('x', 100000) AS " + mark + " FROM " + endless)
		dbtest.Eventually(t, "the statement to reach the server", func() bool { return f.ran(mark) })
		f.wantOthersGoOn()
		if call := f.Call(t, mark); call.Outcome != "timeout" {
			t.Errorf("recorded as %+v", call)
		}
		awaitRunning(t, server, mark, false)
		f.awaitService() // its slot is free again
		if rows, err := client.answer(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the client read %d rows of a result that was cut short, and then %v", rows, err)
		}
	})
}

func TestClientThatLeavesStopsTheServer(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f := startTrial(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h"})
		relayed, cut := f.through(pass)
		conn, mark := relayed.Conn(t), f.mark()
		var query sync.WaitGroup
		// Exec does not prepare it first, which the server would also show as running.
		query.Go(func() { _, _ = conn.ExecContext(t.Context(), slowQuery(mark)) })
		awaitRunning(t, server, mark, true)
		cut()
		query.Wait()
		awaitRunning(t, server, mark, false)
		if call := f.Call(t, mark); call.Outcome != "cancelled" {
			t.Errorf("recorded as %+v", call)
		}
		f.wantOthersGoOn()
	})
}

// trickle passes a stream on a byte at a time, with a gap in which the gateway can read each by itself.
// The middle of a long piece, which is a TLS key, gets no gaps: on a busy machine each can last
// milliseconds, and they would add up to the time that a login may take.
func trickle(to net.Conn, piece []byte, _ <-chan struct{}) error {
	for i := range piece {
		if _, err := to.Write(piece[i : i+1]); err != nil {
			return err
		}
		if i < 128 || len(piece)-i < 32 {
			time.Sleep(50 * time.Microsecond)
		}
	}
	return nil
}

func TestClientThatSendsAByteAtATime(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f := startTrial(t, testgate.Setup{Server: server})
		// Another agent is served while the client is in the middle of its login, and of a statement.
		var pauses atomic.Int64
		pause := func() error {
			pauses.Add(1)
			f.wantOthersGoOn()
			return nil
		}
		slow, _ := f.through(at("shop", pause, at("pause_here", pause, at("leave_here", func() error { return net.ErrClosed }, trickle))))
		conn := slow.Conn(t) // pgx trickles a TLS handshake too
		wantRows(t, conn, 30, orders(f.mark()))
		wantRows(t, conn, 7, orders(f.mark())+" WHERE id <= "+byDialect(server, "$1", "?"), 7)

		client, abandoned := connectRaw(t, slow), f.mark()
		send := func(query string) (int, error) {
			request := client.request(query)
			if f.Dialect == classify.Postgres {
				request, _ = new(pgproto3.Sync).Encode(request)
			}
			if _, err := client.Write(request); err != nil {
				t.Fatal(err)
			}
			return client.answer()
		}
		// What comes before the comment is a statement too, and gives other rows.
		if rows, err := send(orders(f.mark()) + " /* pause_here */ WHERE id <= 7"); rows != 7 || err != nil || pauses.Load() < 2 {
			t.Errorf("after %d pauses: %d rows and %v, want 7", pauses.Load(), rows, err)
		}
		if rows, err := send(orders(abandoned) + " leave_here WHERE id <= 7"); rows != 0 || err == nil {
			t.Errorf("half a statement gave %d rows and %v", rows, err)
		}
		dbtest.Eventually(t, "the session to end", func() bool {
			return slices.ContainsFunc(f.Events(t), func(event evidence.Event) bool { return event.Type == "logout" })
		})
		if f.ran(abandoned) {
			t.Error("half a statement reached the server")
		}
		f.awaitService(conn)
	})
}

// The gateway reads no further ahead than it has answered, so a pipeline waits in the client's socket.
func TestClientThatPipelinesWithoutEnd(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f, gateway := startChildTrial(t, testgate.Setup{Server: server, Limits: ample + "statement_timeout: 1h, time_per_hour: 1000h"})
		_, idle := gateway.holds(t)
		client, mark := connectRaw(t, f.Gateway), f.mark()
		if err := client.Conn.(interface{ SetReadBuffer(int) error }).SetReadBuffer(256 << 10); err != nil {
			t.Fatal(err)
		}
		// The log keeps its buffer, which grows with the pace of the calls. This takes it to about its full size.
		wantRows(t, f.bystander, 1, "SELECT 1 /* "+strings.Repeat("x", logfile.MaxJournaled-100)+" */")
		f.wantOthersGoOn()
		before, _ := gateway.holds(t)
		// Either the questions or the answers below come to several times this.
		const most = 1 << 20
		wantBounded := func(when string) {
			t.Helper()
			// One look could fall within a read of the catalog.
			dbtest.Eventually(t, "the gateway to hold no more than before, "+when, func() bool {
				heap, _ := gateway.holds(t)
				return heap-before <= most
			})
		}
		client.pipeline("SELECT repeat('x', 2000) AS " + mark + " FROM orders /* " + strings.Repeat("x", 10_000) + " */")

		ran := func() int { return strings.Count(f.logged(), "AS "+mark) }
		dbtest.Eventually(t, "the answers to back up", func() bool {
			earlier := ran()
			for range 10 {
				f.wantOthersGoOn()
			}
			return earlier > 0 && ran() == earlier
		})
		wantBounded("while the client reads nothing")

		const answers = 300
		for i := range answers {
			if rows, err := client.answer(); rows != 30 || err != nil {
				t.Fatalf("answer %d: %d rows and %v", i, rows, err)
			}
			if i%50 == 0 {
				f.wantOthersGoOn()
			}
		}
		wantBounded("after the client has read")

		_ = client.Close()
		gateway.awaitGoroutines(t, idle)
		runs := ran() // first, since a record comes before its run
		recorded := slices.DeleteFunc(f.Calls(t), func(call evidence.Call) bool { return !strings.Contains(call.SQL, mark) })
		if len(recorded) < max(runs, answers) {
			t.Errorf("the server ran the statement %d times, and the log has it %d times", runs, len(recorded))
		}
		f.awaitService()
	})
}

// A crowd meets only the front, so one engine of each dialect will do.
func eachDialect(t *testing.T, test func(*testing.T, *testdb.Server)) {
	t.Helper()
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			test(t, dbtest.On(t, engine))
		})
	}
}

func TestThousandsOfConnectionsThatNeverLogIn(t *testing.T) {
	t.Parallel()
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		f, gateway := startChildTrial(t, testgate.Setup{Server: server})
		_, idle := gateway.holds(t)
		crowd := make([]net.Conn, 2500)
		var timeUp time.Time // for the first of the newest thousand
		for i := range crowd {
			if i == len(crowd)-1024 {
				timeUp = time.Now().Add(10 * time.Second)
			}
			socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", f.Addr)
			if err != nil {
				t.Fatal(err)
			}
			defer socket.Close()
			if crowd[i] = socket; i%2 == 0 { // the others say nothing at all
				_, _ = io.WriteString(socket, byDialect(server, "\x00\x00\x20\x00\x00\x03", "\x00\x20\x00\x01\x00\x02"))
			}
			if i%500 == 0 {
				f.wantOthersGoOn()
			}
		}
		prompt := f.Conn(t)
		wantRows(t, prompt, 30, orders(f.mark()))
		// The oldest are pushed out while the newest, about a thousand, still have time to log in.
		// A busy machine may be too slow to see that; package wire tests it on a false clock.
		dbtest.Eventually(t, "the oldest to be pushed out", func() bool {
			_, goroutines := gateway.holds(t)
			return goroutines < idle+1100 && (idle+1000 < goroutines || time.Now().After(timeUp))
		})

		// The last never falls silent, which gains it no time.
		go func() {
			for err := error(nil); err == nil; time.Sleep(100 * time.Millisecond) {
				_, err = crowd[len(crowd)-2].Write([]byte{'x'})
			}
		}()
		for _, socket := range crowd {
			_ = socket.SetReadDeadline(time.Now().Add(time.Minute))
			if _, err := io.Copy(io.Discard, socket); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("a connection that never logs in was not closed")
			}
		}
		gateway.awaitGoroutines(t, idle+1)
		f.wantOthersGoOn()
		f.awaitService(prompt)
	})
}

func TestManyClientsSendTheLargestStatementAtOnce(t *testing.T) {
	t.Parallel()
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		f, gateway := startChildTrial(t, testgate.Setup{Server: server, Limits: "statement_timeout: 10m"})
		limits := config.DefaultLimits()
		conns := f.conns(int(limits.MaxConnections) - 1)
		before, _ := gateway.holds(t)
		// Without its last byte, the statement would give 3 rows.
		largest := func(mark string, extra int) string {
			start, end := orders(mark)+" WHERE length('", "') > 0 AND id <= 30"
			return start + strings.Repeat("x", int(limits.MaxStatementBytes)+extra-len(start)-len(end)) + end
		}
		atOnce := func(query func(mark string) string) {
			var calls []*pending
			for _, conn := range conns {
				mark := f.mark()
				calls = append(calls, f.begin(conn, mark, query(mark)))
			}
			for _, call := range calls {
				f.wantOthersGoOn()
				f.wantWhole(call)
			}
		}
		atOnce(func(mark string) string { return largest(mark, 0) })
		wantRule(t, conns[0], classify.RuleSize, largest(f.mark(), 1))
		atOnce(orders)
		if after, _ := gateway.holds(t); after-before > len(conns)*int(limits.MaxStatementBytes)/2 {
			t.Errorf("afterwards, the gateway holds %d bytes more than before", after-before)
		}
		f.awaitService()
	})
}
