// Package pool lends one database's links to sessions, for either dialect.
//
// A session borrows a link when it has work. Between calls it offers the link back if it could do
// without it, and finds it again at its next call unless another session has had to take it. So with
// links to spare each session has one of its own, and with few they go round. The pool never talks
// to a server: whoever borrows a link must clear it of its last user.
package pool

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream/fair"
)

const (
	// maxAge makes links follow a failover, a changed name and a role's new settings.
	maxAge = 30 * time.Minute
	// maxIdle is how long an offered link stays open.
	maxIdle    = 5 * time.Minute
	sweepEvery = 30 * time.Second
)

// A Link is one connection to the database.
type Link interface {
	comparable
	// Alive reports, without waiting, whether the server still has its end open.
	Alive() bool
	Close()
}

// A Pool holds the links to one database. The zero value is empty, and has no cap.
type Pool[L Link] struct {
	mu   sync.Mutex
	size int
	// slots counts against size. Somebody waits only while none is idle and there is no room for more.
	slots   map[*slot[L]]struct{}
	waiting fair.Queue[*slot[L]]
	// renewed is when the links made until then stopped being lent to new users.
	renewed time.Time
	sweeper *time.Timer
	closed  bool
}

// A slot is the room for one link. Whoever holds it owns link and made; the pool's lock guards the rest.
type slot[L Link] struct {
	link L // zero while it is being made
	made time.Time
	// seat is the last user. It is nil if that has left, and while the slot changes hands.
	seat *Seat[L]
	// offered is zero while the slot is held.
	offered time.Time
}

// Configure caps the links at size, or with zero at nothing. Those that are open serve their
// present sessions, and no new ones.
func (p *Pool[L]) Configure(size int) {
	p.mu.Lock()
	p.size, p.renewed = size, time.Now()
	p.serve()
	p.mu.Unlock()
	p.sweep()
}

// Close closes the idle links now, and the others when they come back.
func (p *Pool[L]) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
}

// Warm reports whether the database is likely to be up: it has a link that is in use or alive.
func (p *Pool[L]) Warm() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.slots {
		if s.offered.IsZero() && s.seat != nil || !s.offered.IsZero() && s.link.Alive() {
			return true
		}
	}
	return false
}

// pick takes the best slot for a seat: a link that nobody wants back, else room for a new one, else
// the link that has been idle longest. It returns nil if all are held.
func (p *Pool[L]) pick(fits func(L) bool) *slot[L] {
	var spare, oldest *slot[L]
	for s := range p.slots {
		switch {
		case s.offered.IsZero():
		case s.seat == nil && fits(s.link):
			if spare == nil || s.offered.After(spare.offered) { // so that the others can run out
				spare = s
			}
		case oldest == nil || s.offered.Before(oldest.offered):
			oldest = s
		}
	}
	if spare == nil && p.hasRoom() {
		return p.grow()
	}
	if spare == nil {
		spare = oldest
	}
	if spare != nil {
		spare.seat, spare.offered = nil, time.Time{}
	}
	return spare
}

func (p *Pool[L]) hasRoom() bool { return p.size == 0 || len(p.slots) < p.size }

func (p *Pool[L]) grow() *slot[L] {
	if p.slots == nil {
		p.slots = map[*slot[L]]struct{}{}
	}
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(sweepEvery, p.sweep)
	}
	s := new(slot[L])
	p.slots[s] = struct{}{}
	return s
}

// serve gives the room that there is to those who wait.
func (p *Pool[L]) serve() {
	for p.waiting.Waiting() && p.hasRoom() {
		p.waiting.Hand(p.grow())
	}
}

// spent reports whether a link is to be closed as soon as it is not held.
func (p *Pool[L]) spent(s *slot[L], now time.Time) bool {
	return p.closed || now.Sub(s.made) > maxAge || p.size > 0 && len(p.slots) > p.size
}

func (p *Pool[L]) sweep() {
	var done []L
	now := time.Now()
	p.mu.Lock()
	for s := range p.slots {
		if s.offered.IsZero() {
			continue
		}
		unwanted := s.seat == nil && s.made.Before(p.renewed)
		if unwanted || p.spent(s, now) || now.Sub(s.offered) > maxIdle {
			delete(p.slots, s)
			s.seat, done = nil, append(done, s.link)
		}
	}
	if p.sweeper != nil {
		p.sweeper.Stop()
		p.sweeper = nil
	}
	if len(p.slots) > 0 && !p.closed {
		p.sweeper = time.AfterFunc(sweepEvery, p.sweep)
	}
	p.mu.Unlock()
	for _, link := range done {
		link.Close()
	}
}

// A Seat is one session's place at a pool. It is not safe for concurrent use.
type Seat[L Link] struct {
	Pool  *Pool[L]
	Agent string
	// Dial makes a link for this session.
	Dial func(context.Context) (L, error)
	// Fits, if set, says whether a link that was made for another session can serve this one.
	Fits func(L) bool

	slot *slot[L] // nil if the seat is known to have no link
	held bool
}

// Hold returns the link that the session last had, if it has not been taken. It never waits.
func (s *Seat[L]) Hold() (link L, ok bool) {
	if s.slot != nil && !s.held {
		s.Pool.mu.Lock()
		if s.held = s.slot.seat == s; s.held {
			s.slot.offered = time.Time{}
		} else {
			s.slot = nil
		}
		s.Pool.mu.Unlock()
	}
	if !s.held {
		return link, false
	}
	return s.slot.link, true
}

// Borrow gets a link for a seat whose Hold has found none. If it has to wait its turn, it does so
// inside aside, which may be nil. A wait that outlasts the call's timeout ends with rule rate.
func (s *Seat[L]) Borrow(ctx context.Context, aside func(wait func() error) error) (link L, err error) {
	p := s.Pool
	p.mu.Lock()
	found, size, renewed := p.pick(s.fits), p.size, p.renewed
	p.mu.Unlock()
	if found == nil {
		wait := func() (err error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			if found = p.pick(s.fits); found == nil {
				found, err = p.waiting.Wait(ctx, &p.mu, s.Agent)
			}
			return err
		}
		if aside == nil {
			err = wait()
		} else {
			err = aside(wait)
		}
	}
	if found == nil {
		return link, noneFree(err, size)
	}
	s.slot, s.held = found, true
	if old := found.link; old != link && (err != nil || found.made.Before(renewed) || !s.fits(old) || !old.Alive()) {
		old.Close()
		found.link = link
	}
	if found.link == link && err == nil {
		found.made = time.Now()
		found.link, err = s.Dial(ctx)
	}
	if err != nil {
		s.vacate()
		return link, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	found.seat = s
	return found.link, nil
}

func (s *Seat[L]) fits(link L) bool { return s.Fits == nil || s.Fits(link) }

func noneFree(cause error, size int) error {
	refusal, refused := errors.AsType[*classify.Refusal](cause)
	if refused && refusal.Rule == classify.RuleTimeout || errors.Is(cause, context.DeadlineExceeded) {
		return classify.Refuse(classify.RuleRate,
			"all %d connections to the database are in use (pool.size), and none came free in time; retry in a few seconds", size)
	}
	return cause
}

// Offer lets the pool lend or close the link that is held, if any.
func (s *Seat[L]) Offer() { s.giveBack(s) }

// Leave is Offer for a session that will not want the link again.
func (s *Seat[L]) Leave() {
	s.giveBack(nil)
	s.slot = nil
}

func (s *Seat[L]) giveBack(to *Seat[L]) {
	if !s.held {
		return
	}
	p, now := s.Pool, time.Now()
	p.mu.Lock()
	spent := p.spent(s.slot, now)
	switch {
	case spent:
	case p.waiting.Waiting():
		s.slot.seat = nil
		p.waiting.Hand(s.slot)
	default:
		s.slot.seat, s.slot.offered = to, now
	}
	p.mu.Unlock()
	if spent {
		s.Drop()
	}
	s.held = false
}

// Drop closes the link that is held, if any.
func (s *Seat[L]) Drop() {
	if s.held {
		s.slot.link.Close()
		s.vacate()
	}
}

func (s *Seat[L]) vacate() {
	s.Pool.mu.Lock()
	defer s.Pool.mu.Unlock()
	delete(s.Pool.slots, s.slot)
	s.Pool.serve()
	s.slot, s.held = nil, false
}
