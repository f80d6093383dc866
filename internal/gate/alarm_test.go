package gate

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// On a false clock, calls of random lengths, limits and pauses share one alarm.
func TestEachCallIsStoppedAtItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(8, 0))
		seconds := func(most int) time.Duration { return time.Duration(random.IntN(most+1)) * time.Second }
		s := new(Session)
		defer s.stopAlarm()
		for range 2000 {
			limit, length, began := seconds(30), seconds(20)+time.Millisecond, time.Now()
			ctx, stop := context.WithCancelCause(t.Context())
			s.mu.Lock()
			s.running = &activity{timeout: timeout{began.Add(limit), limit}, stop: stop}
			s.setAlarm(s.running.deadline)
			s.mu.Unlock()
			select {
			case <-ctx.Done():
			case <-time.After(length):
			}
			s.finish()
			if ran := time.Since(began); ran != min(limit, length) {
				t.Fatalf("a call of %v with a limit of %v ran for %v", length, limit, ran)
			}
			time.Sleep(seconds(1) * time.Duration(random.IntN(40)))
		}
	})
}
