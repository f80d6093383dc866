package gate

import (
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/host/socket"
)

// patrolInterval bounds how late the gate notices a client that has left, a login that has lapsed
// or a transaction that is overdue. One ticker for all costs a call nothing.
const patrolInterval = 100 * time.Millisecond

func (g *Gate) startPatrol() (stop func()) {
	done := make(chan struct{})
	var loops sync.WaitGroup
	every := func(interval time.Duration, work func()) {
		loops.Go(func() {
			ticker := time.NewTicker(interval)
			defer ticker.Stop()
			for {
				select {
				case <-ticker.C:
					work()
				case <-done:
					return
				}
			}
		})
	}
	every(patrolInterval, g.patrol)
	every(tallyInterval, g.flushTally) // apart, so that a slow disk cannot hold up the patrol
	return func() {
		close(done)
		loops.Wait()
	}
}

// patrol looks at every session once. It never waits on a client, a database or the disk, so an
// operator's action can call it to take effect at once.
func (g *Gate) patrol() {
	loaded, now := g.inForce.Load(), time.Now()
	for _, s := range g.allSessions() {
		if refusal := s.checkLogin(loaded); refusal != nil {
			s.end(refusal)
		}
		s.inspect(now)
	}
}

func (s *Session) inspect(now time.Time) {
	halt := s.gate.halts.refusal(s.actor.Agent)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch running := s.running; {
	case running == nil && halt != nil && s.connected:
		// A halted agent keeps its sessions, but nothing on the server.
		s.connected = !s.inBackground(s.connection.Disconnect)
	case running == nil && !s.releaseAt.IsZero() && now.After(s.releaseAt):
		s.inBackground(s.release)
	case running == nil && !s.cursorsAt.IsZero() && now.After(s.cursorsAt):
		s.inBackground(func() { s.releaseCursors() })
	case running == nil:
	case running.ctx.Err() != nil:
		// The call may be stuck writing to a client that has stopped reading.
		if !running.writeDeadline {
			running.writeDeadline = true
			_ = s.socket.SetWriteDeadline(now.Add(deliveryTime)) // a closed socket holds no writer
		}
	case halt != nil:
		running.stop(halt)
	case now.Sub(running.since) > patrolInterval && socket.HungUp(s.socket):
		running.stop(ErrClientGone)
	}
}

// inBackground does work on the session's connection, unless the connection is in use.
func (s *Session) inBackground(work func()) (started bool) {
	if !s.busy.TryLock() {
		return false
	}
	go func() {
		defer s.unlock()
		work()
	}()
	return true
}
