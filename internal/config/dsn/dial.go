package dsn

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// ErrWrongRole is a server that is not what target_session_attrs asks for.
var ErrWrongRole = errors.New("the server is not what target_session_attrs asks for")

// A Rejection is a login that the server has turned down, or that cannot be made as the DSN asks.
// Unlike an outage, it will not pass by itself.
type Rejection struct{ Err error }

func (r Rejection) Error() string { return r.Err.Error() }

func (r Rejection) Unwrap() error { return r.Err }

// Rejected reports whether err is a Rejection, or a certificate that is not trusted.
func Rejected(err error) bool {
	return errors.As(err, new(Rejection)) || errors.As(err, new(*tls.CertificateVerificationError)) ||
		errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.CertificateInvalidError))
}

// A history is what the connections to one database have learnt. All copies of a Target share it.
type history struct {
	mu        sync.Mutex
	health    Health
	timedOut  map[Server]time.Time
	passwords map[Server]*fetch
}

// Health is what came of the latest attempts to connect.
type Health struct {
	// Checked is when the latest attempt ended, and is zero if there has been none.
	Checked time.Time
	// Server is the one that it reached, and is zero if it failed.
	Server Server
	// LastError outlasts the failure. It may be that of one host, while another took over.
	LastError   string
	LastErrorAt time.Time
}

// Tracked returns the target with an empty history, in which Connect keeps passwords and health.
func (t Target) Tracked() Target {
	t.history = &history{timedOut: map[Server]time.Time{}, passwords: map[Server]*fetch{}}
	return t
}

// Health returns the health of a tracked target.
func (t Target) Health() Health {
	if t.history == nil {
		return Health{}
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	return t.history.health
}

// Connect logs in to the first of the target's servers that will do, as libpq does: it goes on after one
// that cannot be reached or has the wrong role, and stops at one that rejects the login.
//
// logIn gets a target with one server, its password, and a SessionAttrs other than prefer-standby. It
// marks its errors with Rejection and ErrWrongRole. It has connect_timeout, or else patience, for each.
func Connect[C any](ctx context.Context, t Target, patience time.Duration, logIn func(context.Context, Target) (C, error)) (conn C, err error) {
	if t.history == nil {
		t = t.Tracked()
	}
	timed := func(one Target) error {
		attempt, cancel := context.WithTimeout(ctx, cmp.Or(t.ConnectTimeout, patience))
		defer cancel()
		var err error
		if conn, err = logIn(attempt, one); err != nil && errors.Is(attempt.Err(), context.DeadlineExceeded) {
			t.history.noteTimeout(one.Server())
		}
		return err
	}
	var failures, outages []error
	prompt, late := t.attempts()
	for len(prompt)+len(late) > 0 && ctx.Err() == nil {
		if len(prompt) == 0 {
			prompt, late = late, nil
		}
		one := prompt[0]
		prompt = prompt[1:]
		err := one.withPassword(ctx, timed)
		if err == nil {
			t.note(one.Server(), errors.Join(outages...))
			return conn, nil
		}
		if len(t.Others) > 0 {
			err = fmt.Errorf("%s: %w", one.Server(), err)
		}
		switch {
		case !errors.Is(err, ErrWrongRole):
			failures, outages = append(failures, err), append(outages, err)
		case t.SessionAttrs == PreferStandby:
			one.SessionAttrs = ""
			prompt = append(prompt, one)
		default:
			failures = append(failures, err)
		}
		if Rejected(err) {
			break
		}
	}
	err = cmp.Or(errors.Join(failures...), ctx.Err())
	if !errors.Is(ctx.Err(), context.Canceled) { // a caller that leaves says nothing of the database
		t.note(Server{}, err)
	}
	return conn, err
}

// passOver is how long a server that has timed out is tried last. Without that, one that drops packets
// would cost every connection its timeout, and a caller in a hurry would never get to the next.
const passOver = 30 * time.Second

// attempts returns a target for each server, with those apart that have timed out lately.
func (t Target) attempts() (prompt, late []Target) {
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	for _, server := range t.Servers() {
		one := t.At(server)
		if t.SessionAttrs != PreferStandby {
			one.SessionAttrs = t.SessionAttrs
		} else if len(t.Others) > 0 {
			one.SessionAttrs = "standby"
		}
		if time.Since(t.history.timedOut[server]) < passOver {
			late = append(late, one)
		} else {
			prompt = append(prompt, one)
		}
	}
	return prompt, late
}

// InOrder returns the servers with first, if it is one, ahead of the others, and those last that have timed out lately.
func (t Target) InOrder(first Server) []Server {
	lately := time.Now().Add(-passOver)
	rank := func(s Server) int {
		switch {
		case t.TimedOutSince(s, lately):
			return 2
		case s != first:
			return 1
		default:
			return 0
		}
	}
	servers := t.Servers()
	slices.SortStableFunc(servers, func(a, b Server) int { return rank(a) - rank(b) })
	return servers
}

// TimedOutSince reports whether a login to a server has timed out after a time. That counts against a server
// only if there are others to turn to.
func (t Target) TimedOutSince(server Server, since time.Time) bool {
	if len(t.Others) == 0 || t.history == nil {
		return false
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	return t.history.timedOut[server].After(since)
}

func (h *history) noteTimeout(server Server) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timedOut[server] = time.Now()
}

// note records the end of an attempt to connect. One that was pinned to a server does not speak for the database.
func (t Target) note(reached Server, trouble error) {
	if t.pinned {
		return
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	t.history.health.Checked, t.history.health.Server = time.Now(), reached
	t.history.noteError(trouble)
}

// noteError is called with mu held.
func (h *history) noteError(err error) {
	if err != nil {
		h.health.LastError, h.health.LastErrorAt = strings.Join(strings.Fields(err.Error()), " "), time.Now()
	}
}
