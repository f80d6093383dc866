package dsn

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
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

// attempts returns a target for each server, with those apart that have lately timed out, or whose catalog could not be read.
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
		if time.Since(t.history.timedOut[server]) < passOver || time.Since(t.history.unread[server]) < passOver {
			late = append(late, one)
		} else {
			prompt = append(prompt, one)
		}
	}
	return prompt, late
}
