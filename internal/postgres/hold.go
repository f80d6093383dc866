package postgres

import (
	"time"

	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream/pool"
)

// held is the link of a session.Hold, with the seat that holds it.
type held struct {
	seat *pool.Seat[*link.Link]
	link *link.Link
}

// setAside gives the session's link to a Hold, and the session a new seat.
func (c *Conn) setAside(hold *session.Hold) {
	if c.holds == nil {
		c.holds = map[*session.Hold]held{}
	}
	c.link.Keep(c.HoldState(c.timeouts))
	c.holds[hold] = held{c.seat, c.link}
	c.seat, c.link = c.database.newSeat(c.seat.Agent), nil
}

// closeHolds gives back the links of the holds that are lost or have no cursor left.
func (c *Conn) closeHolds() {
	for hold, h := range c.holds {
		if hold.Lost == nil && !h.link.Alive() {
			hold.Lost = session.ErrHoldLost
		}
		if hold.Lost != nil || !c.Needs(hold) {
			delete(c.holds, hold)
			leave(h.seat, h.link)
		}
	}
}

// HasCursors reports whether any cursor WITH HOLD keeps a link.
func (c *Conn) HasCursors() bool { return len(c.holds) > 0 }

// ReleaseCursors ends the cursors WITH HOLD whose transactions began by a time. It returns when the
// oldest of the others began, or zero if there is none.
func (c *Conn) ReleaseCursors(begunBy time.Time) (oldest time.Time) {
	for hold := range c.holds {
		if !hold.Began.After(begunBy) {
			hold.Lost = session.ErrHoldExpired
		} else if oldest.IsZero() || hold.Began.Before(oldest) {
			oldest = hold.Began
		}
	}
	c.closeHolds()
	return oldest
}
