package link

import (
	"context"
	"errors"
	"strconv"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A thread is a link's counterpart on a server.
type thread struct {
	id uint64
	// address is the one of the DSN's that led there.
	address dsn.Server
	// server is the value of serverName there.
	server string
}

const serverName = "CONCAT(@@hostname, @@port)"

// kill sends KILL QUERY or KILL CONNECTION for one of the gateway's own threads. Behind a load
// balancer, or after a restart, the same id can be a stranger's, so it first looks where it is.
func (d *Dialer) kill(ctx context.Context, what string, t thread) error {
	target := *d.Target.Load()
	target.Host, target.Port, target.Others = t.address.Host, t.address.Port, nil
	err := Aside(ctx, target, func(conn *client.Conn) error {
		here, err := conn.Execute("SELECT " + serverName + ", CONNECTION_ID() LIMIT 1")
		if err != nil {
			return err
		}
		server, _ := here.GetString(0, 0) // an answer of another shape fails the test below
		id, _ := here.GetUint(0, 1)
		if server != t.server || id <= t.id {
			return errors.New("the address now leads to another server, or the server has restarted")
		}
		_, err = conn.Execute("KILL " + what + " " + strconv.FormatUint(t.id, 10))
		if failure, ok := errors.AsType[*protocol.MyError](err); ok && failure.Code == protocol.ER_NO_SUCH_THREAD {
			return nil
		}
		return err
	})
	if err != nil {
		d.Log.Warn("stopping a statement on the database", zap.Uint64("thread", t.id), zap.Error(err))
	}
	return err
}

// killLater ends a thread whose link has been closed, without holding up the caller.
func (d *Dialer) killLater(t thread) {
	d.killing.RLock()
	go func() {
		defer d.killing.RUnlock()
		ctx, cancel := context.WithTimeout(context.Background(), upstream.Grace)
		defer cancel()
		_ = d.kill(ctx, "CONNECTION", t) // kill has logged it, and the server's own timeout remains
	}()
}

// Wait waits for the kills that run in the background.
func (d *Dialer) Wait() {
	d.killing.Lock()
	defer d.killing.Unlock()
}
