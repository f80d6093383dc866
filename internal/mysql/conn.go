package mysql

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/link"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/pool"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Conn is a session with its seat at the pool. Only LinkID may be called at the same time as another method.
type Conn struct {
	*session.Session
	database  *Database
	asker     verdicts.Asker[myclassify.Session]
	handshake session.Handshake
	// limits are the latest that the gate has given.
	limits upstream.Timeouts

	seat pool.Seat[*link.Link]
	// link is nil unless the seat holds one. That is while a call runs, and for as long as the session cannot lend it.
	link   *link.Link
	linkID atomic.Uint64
	// offered is set while the link is the pool's to lend. If it does, left brings what the session had left there.
	offered bool
	left    chan *session.Left
}

// Connect opens a session. The error is a *classify.Refusal.
func (d *Database) Connect(ctx context.Context, agent string, options session.Options, limits upstream.Timeouts) (*Conn, error) {
	c := &Conn{database: d, handshake: options.Handshake, limits: limits, left: make(chan *session.Left, 1)}
	c.seat = pool.Seat[*link.Link]{
		Pool: &d.pool, Agent: agent,
		Dial: func(ctx context.Context) (*link.Link, error) { return d.openLink(ctx, c.handshake) },
		Fits: func(l *link.Link) bool { return l.Fits(c.handshake, c.Database()) },
	}
	login, err := c.logIn(ctx, options.Handshake, nil)
	if err != nil {
		return nil, err
	}
	c.Session, c.asker = session.New(options, login), d.hosts.NewAsker()
	return c, nil
}

// logIn returns how the server begins a session for a handshake. Only a new link can tell, and it then joins the pool.
func (c *Conn) logIn(ctx context.Context, handshake session.Handshake, aside func(func() error) error) (session.Login, error) {
	login, known := c.database.knownLogin(handshake)
	if known {
		return login, nil
	}
	seat := pool.Seat[*link.Link]{
		Pool: c.seat.Pool, Agent: c.seat.Agent,
		Dial: func(ctx context.Context) (*link.Link, error) { return c.database.openLink(ctx, handshake) },
		Fits: func(*link.Link) bool { return false },
	}
	l, err := seat.Borrow(ctx, aside)
	if err != nil {
		return login, err
	}
	login = l.Login
	l.Clear(session.New(session.Options{}, login).AtLogin(c.limits))
	seat.Leave()
	return login, nil
}

// hold takes back the session's link, if it has one, and lets the session know if that has gone.
func (c *Conn) hold() {
	if c.offered {
		c.offered = false
		var kept bool
		if c.link, kept = c.seat.Hold(); !kept {
			c.Parted(c.awaitLeft())
			return
		}
		c.link.Lend(nil)
	}
	if c.link != nil && !c.link.Alive() {
		c.drop()
	}
}

// awaitLeft waits for whoever has taken the link to read what the session had left there, which is the first thing it does.
func (c *Conn) awaitLeft() *session.Left {
	select {
	case left := <-c.left:
		return left
	case <-time.After(link.Patience):
		c.left = make(chan *session.Left, 1)
		return nil
	}
}

func (c *Conn) drop() {
	c.seat.Drop()
	c.link = nil
	c.linkID.Store(0)
	c.Parted(nil)
}

// align makes sure of a link, after hold, and brings it into the State for a step.
func (c *Conn) align(run *upstream.Run, step *session.Step) (err error) {
	c.limits = run.Gate.Timeouts()
	// A link can have died unnoticed. Nothing of the client's has been sent yet, so another can take its place.
	for range 2 {
		if run.Context.Err() != nil {
			return context.Cause(run.Context)
		}
		if err := c.Lost(); err != nil {
			return err
		}
		if c.link == nil {
			if c.link, err = c.seat.Borrow(run.Context, run.Gate.StandAside); err != nil {
				return err
			}
			c.link.Take()
		}
		c.linkID.Store(c.link.ID())
		if err = c.link.Align(run.Context, c.State(step, c.limits)); err == nil {
			return c.confirmVerdicts(run.Context)
		}
		if !c.link.Closed() {
			return c.Refused(err)
		}
		c.drop()
		if errors.Is(err, session.ErrVariables) {
			c.ForgetVariables()
			return err
		}
		if run.Context.Err() != nil {
			return err
		}
	}
	return err
}

// follow makes the link and the session agree on whether the server's transaction holds anything.
func (c *Conn) follow() {
	if c.link == nil {
		return
	}
	if !c.OnServer() {
		c.link.Rollback()
	}
	if c.link.Closed() {
		c.drop()
	}
}

// Offer lets the pool have the link until the next call, if the session can do without it. User variables
// are worth reading out only if the pool has a cap, so that others may need the link.
func (c *Conn) Offer() {
	if c.link == nil {
		return
	}
	capped := c.database.dialer.Target.Load().PoolSize > 0
	if capped {
		c.ask(c.ReadVariables())
	}
	if c.link != nil && c.Lendable(capped) {
		c.link.Lend(c.left)
		c.seat.Offer()
		c.link, c.offered = nil, true
		c.linkID.Store(0)
	}
}

// ask puts questions to the link outside a call. If they fail, the link is gone, and the session knows what went with it.
func (c *Conn) ask(questions []session.Question) {
	if len(questions) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), link.Patience)
	defer cancel()
	if c.link.Ask(ctx, questions) != nil {
		c.drop()
	}
}

// LinkID returns the server's id for the link that the session holds, or zero.
func (c *Conn) LinkID() uint64 { return c.linkID.Load() }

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

// Disconnect closes the link, which rolls back its transaction and frees every lock. The next call connects again.
func (c *Conn) Disconnect() {
	if c.hold(); c.link != nil {
		c.drop()
	}
}

// Leave ends the session. Its link is cleared, and stays open for another.
func (c *Conn) Leave() {
	if c.hold(); c.link == nil {
		return
	}
	if c.link.Reusable() {
		c.link.Clear(c.AtLogin(c.limits))
	}
	if c.link.Closed() || !c.link.Reusable() {
		c.seat.Drop()
	}
	c.seat.Leave()
	c.link = nil
	c.linkID.Store(0)
}

// Reset returns the session to how it was after its login, except for its current database.
func (c *Conn) Reset() {
	if c.hold(); c.link != nil {
		c.ask(c.HoldFoundRows())
	}
	c.Leave()
	c.Session.Reset()
}

// LogInAgain starts the session anew, under another collation unless that is zero. After an error it is as it was.
func (c *Conn) LogInAgain(run *upstream.Run, collation byte) error {
	handshake := c.handshake
	handshake.Collation = cmp.Or(collation, handshake.Collation)
	login, err := c.logIn(run.Context, handshake, run.Gate.StandAside)
	if err == nil {
		c.Leave()
		c.handshake = handshake
		c.Session.LogInAgain(handshake, login)
	}
	return err
}

// Ping asks the server for a sign of life, unless the session has no link and others have.
func (c *Conn) Ping(run *upstream.Run) (err error) {
	c.hold()
	defer c.follow()
	c.Pinged()
	switch {
	case c.link != nil:
		return c.link.Ping(run.Context)
	case c.database.pool.Warm():
		return nil
	default:
		_, err = c.logIn(run.Context, c.handshake, run.Gate.StandAside)
		return err
	}
}
