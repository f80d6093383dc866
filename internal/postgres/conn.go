package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/pool"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Conn is a session with its seat at the pool. Only LinkID may be called at the same time as another method.
type Conn struct {
	*session.Session
	database *Database
	asker    verdicts.Asker[pgclassify.Session]
	seat     *pool.Seat[*link.Link]
	// link is nil unless the seat holds one. That is while a call runs, and for as long as the session cannot lend it.
	link   *link.Link
	linkID atomic.Uint64
	holds  map[*session.Hold]held
	// timeouts are those of the last statement that was sent.
	timeouts upstream.Timeouts
}

// Connect opens a session with the client's startup settings, which the classifier has passed. Its
// error is a refusal, or the server's complaint about one of those settings.
func (d *Database) Connect(ctx context.Context, agent string, startup []classify.Setting, limits upstream.Timeouts) (*Conn, error) {
	c := &Conn{database: d, seat: d.newSeat(agent)}
	key := ""
	for _, setting := range startup {
		key += fmt.Sprintf("%q%q", setting.Name, session.Text(setting))
	}
	login, known := d.knownLogin(key)
	if !known {
		var err error
		if login, err = c.confirm(ctx, startup, limits); err != nil {
			return nil, err
		}
		d.keepLogin(key, login)
	}
	c.Session, c.asker = session.New(login), d.hosts.NewAsker()
	return c, nil
}

// confirm has the server accept a client's startup settings. The session is judged by no others.
func (c *Conn) confirm(ctx context.Context, startup []classify.Setting, limits upstream.Timeouts) (session.Login, error) {
	l, err := c.seat.Borrow(ctx, nil)
	if err != nil {
		return session.Login{}, err
	}
	l.Clear()
	login := session.NewLogin(l.Defaults, startup)
	state := login.State(limits)
	reported, err := l.Try(&session.Trial{Before: state, After: state})
	login = login.Confirmed(reported)
	leave(c.seat, l)
	if refused, ok := errors.AsType[*proto.Error](err); ok {
		err = proto.Errorf(refused.Code, "%s", refused.Message)
	}
	return login, err
}

// hold takes back the session's link, if it has one, and lets the session know if that has gone.
func (c *Conn) hold() {
	if c.link == nil {
		c.link, _ = c.seat.Hold()
	}
	switch {
	case c.link == nil:
		c.Released() // the link was offered, so nothing went with it
	case !c.link.Alive():
		c.Interrupted(c.link.Why())
		c.drop()
	}
}

// borrow makes sure of a link, after hold.
func (c *Conn) borrow(run *upstream.Run) (err error) {
	if c.link == nil && run.Context.Err() == nil {
		if c.link, err = c.seat.Borrow(run.Context, run.Gate.StandAside); err != nil {
			return err
		}
		if c.link.Clear(); c.link.Closed() || c.link.Defaults.User != c.User() { // "$user" in a search path stands for it
			c.drop()
			return upstream.Unreachable
		}
	}
	return context.Cause(run.Context)
}

// follow makes the link and the session agree on whether the server has a transaction.
func (c *Conn) follow() {
	if hold := c.TakeHold(); hold != nil { // a cursor keeps its link, so the session has that
		c.setAside(hold)
	}
	if c.link == nil {
		return
	}
	if !c.OnServer() {
		c.link.Rollback()
	}
	switch {
	case c.link.Closed():
		c.Interrupted(c.link.Why())
		c.drop()
	case !c.link.InTransaction():
		c.Released()
	}
}

func (c *Conn) drop() {
	c.seat.Drop()
	c.link = nil
}

// Offer lets the pool have the link until the next call, if the session can do without it.
func (c *Conn) Offer() {
	c.closeHolds()
	switch {
	case c.link == nil:
	case !c.Lendable():
		c.linkID.Store(uint64(c.link.ID))
		return
	case c.link.Tainted():
		c.Released()
		c.drop()
	default:
		c.seat.Offer()
		c.link = nil
	}
	c.linkID.Store(0)
}

// LinkID returns the server's process id for the link that the session holds, or zero.
func (c *Conn) LinkID() uint64 { return c.linkID.Load() }

// Sync ends a series of statements, of which the last may have failed, and returns the transaction
// status for the client.
func (c *Conn) Sync(failed bool) (status byte) {
	if !c.OnServer() || c.InBlock() {
		return c.Session.Sync(failed)
	}
	c.hold()
	defer c.follow()
	return c.Session.Sync(failed)
}

// Release rolls the server's transaction back, if it can be begun again without the client's knowing.
func (c *Conn) Release() bool {
	if !c.Resumable() {
		return false
	}
	c.hold()
	c.Released()
	c.follow()
	return true
}

// Disconnect closes the links, which rolls back their transactions and frees every lock. A transaction
// that cannot be begun again unnoticed is lost.
func (c *Conn) Disconnect() {
	c.hold()
	c.Interrupted(session.ErrLost)
	c.drop()
	for hold, h := range c.holds {
		hold.Lost = session.ErrHoldLost
		h.link.Close()
	}
	c.closeHolds()
}

// Leave ends the session. Its links are cleared, and stay open for others.
func (c *Conn) Leave() {
	c.ReleaseCursors(time.Now())
	if c.hold(); c.link != nil {
		leave(c.seat, c.link)
		c.link = nil
	}
}

func leave(seat *pool.Seat[*link.Link], l *link.Link) {
	if l.Clear(); !l.Alive() || l.Tainted() {
		seat.Drop()
	}
	seat.Leave()
}
