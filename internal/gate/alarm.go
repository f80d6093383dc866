package gate

import (
	"time"

	"github.com/selectgate/selectgate/internal/upstream"
)

// An alarm enforces statement_timeout for one session. Setting a timer can wake a thread, which costs
// a quick call more than its record does. So the timer is left running when a call ends, and is moved
// only if it would ring too late for the next. Session.mu guards it.
type alarm struct {
	timer *time.Timer
	at    time.Time // zero unless the timer is running
}

// A timeout is a limit on a call's time, and when that runs out.
type timeout struct {
	deadline time.Time
	limit    time.Duration
}

// setTimeout gives the running call another timeout, and returns the one that it had. Unless that
// is being restored, only an earlier one counts.
func (s *Session) setTimeout(to timeout, restore bool) (was timeout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if was = s.running.timeout; restore || to.deadline.Before(was.deadline) {
		s.running.timeout = to
		s.setAlarm(to.deadline)
	}
	return was
}

// setAlarm makes sure that ring is called no later than deadline. The caller holds mu.
func (s *Session) setAlarm(deadline time.Time) {
	switch a := &s.alarm; {
	case a.timer == nil:
		a.timer, a.at = time.AfterFunc(time.Until(deadline), s.ring), deadline
	case a.at.IsZero() || deadline.Before(a.at):
		a.at = deadline
		a.timer.Reset(time.Until(deadline))
	}
}

// ring stops the running call if its time is up. It may be a later call than the alarm was set for.
func (s *Session) ring() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alarm.at = time.Time{}
	switch running := s.running; {
	case running == nil:
	case time.Now().Before(running.deadline):
		s.setAlarm(running.deadline)
	default:
		running.stop(upstream.Timeout(running.limit))
	}
}

// stopAlarm lets go of the timer, which would keep a closed session in memory.
func (s *Session) stopAlarm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alarm.timer != nil {
		s.alarm.timer.Stop()
	}
}
