package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// oneWay is half of the 20 ms that a round trip to a far database takes.
const oneWay = 10 * time.Millisecond

// far returns the server as it is reached from 20 ms away.
func (b *bench) far(server *testdb.Server) (*testdb.Server, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, listener.Close)
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", server.Address()); err == nil {
				go delay(near, far)
				go delay(far, near)
			}
		}
	}()
	return &testdb.Server{Engine: server.Engine, User: server.User, Password: server.Password, Port: int(listener.Addr().(*net.TCPAddr).AddrPort().Port())}, nil //nolint:forcetypeassert // a TCP listener's
}

// delay passes each piece on oneWay after it came, however many are under way.
func delay(to io.WriteCloser, from io.Reader) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 1024)
	defer close(pieces)
	go func() {
		defer to.Close() //nolint:errcheck // the other direction may have closed it
		for p := range pieces {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // its reader sees the failure
		}
	}()
	for {
		data := make([]byte, 16<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		pieces <- piece{data[:n], time.Now().Add(oneWay)}
	}
}

// distance times what an agent does, with the database far from the gateway and from its peer.
func (b *bench) distance(postgres *testdb.Server) error {
	if !b.only.MatchString("Distance") {
		return nil
	}
	maria, err := b.mariaDB()
	if err != nil {
		return err
	}
	fmt.Println("\n| With the database 20 ms away | Server | Peer | Gateway | Gateway / peer |\n|---|---|---|---|---|")
	for _, d := range b.databases(postgres, maria) {
		far, err := b.far(d.Server)
		if err != nil {
			return err
		}
		gateway, err := b.startGateway(far, "32MiB", "")
		if err != nil {
			return err
		}
		peer := direct(far)
		if d.Engine.Dialect() == classify.Postgres {
			if peer, err = b.startPgBouncer(far, testdb.TransactionPooling); err != nil {
				return err
			}
		}
		err = errors.Join(b.time("Connect, BEGIN, query, COMMIT, close", d, 10*b.rounds, b.task, peer, gateway),
			b.time("A call after 6 idle seconds", d, b.rounds, b.afterPause, direct(far), gateway))
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) time(name string, d database, rounds int, once func(database, route) (time.Duration, error), peer, gateway route) error {
	var times [2][]float64
	for range rounds {
		for i, r := range [...]route{peer, gateway} {
			took, err := once(d, r)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			times[i] = append(times[i], took.Seconds()*1000)
		}
	}
	fmt.Printf("| %s | %s | %.1f ms | %.1f ms | %.2f |\n", name, d.Engine, median(times[0]), median(times[1]), median(times[1])/median(times[0]))
	return nil
}

func (b *bench) task(d database, r route) (time.Duration, error) {
	began := time.Now()
	client, err := d.open(r)
	if err != nil {
		return 0, err
	}
	tx, err := client.BeginTx(b.ctx, nil)
	if err == nil {
		_, err = tx.ExecContext(b.ctx, "SELECT * FROM "+d.table+" LIMIT 1")
		err = errors.Join(err, tx.Commit())
	}
	err = errors.Join(err, client.Close())
	return time.Since(began), err
}

func (b *bench) afterPause(d database, r route) (took time.Duration, err error) {
	client, err := d.open(r)
	if err != nil {
		return 0, err
	}
	defer client.Close()            //nolint:errcheck // only read from
	conn, err := client.Conn(b.ctx) // or the driver would ping after the pause
	if err != nil {
		return 0, err
	}
	defer conn.Close() //nolint:errcheck // the same
	for _, pause := range []time.Duration{0, 6 * time.Second} {
		time.Sleep(pause)
		began := time.Now()
		if _, err := conn.ExecContext(b.ctx, "SELECT * FROM "+d.table+" LIMIT 1"); err != nil {
			return 0, err
		}
		took = time.Since(began)
	}
	return took, nil
}
