package gate

import (
	"context"
	"time"
)

// Drain admits no more logins, and ends each session once the call that it is running now has finished.
// It returns when all have been ended, or ctx has. Close must follow, and stops what is left.
func (g *Gate) Drain(ctx context.Context) {
	g.mu.Lock()
	g.closing = true
	g.mu.Unlock()
	running := func(s *Session) *activity {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.running
	}
	awaited := map[*Session]*activity{}
	for _, s := range g.allSessions() {
		awaited[s] = running(s)
	}
	for {
		for s, call := range awaited {
			if call == nil {
				s.end(errShuttingDown)
				delete(awaited, s)
			} else if running(s) != call {
				awaited[s] = nil // its front has until the next round to send the end of the answer
			}
		}
		if len(awaited) == 0 {
			return
		}
		select {
		case <-time.After(patrolInterval):
		case <-ctx.Done():
			return
		}
	}
}
