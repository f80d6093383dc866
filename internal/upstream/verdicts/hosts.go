package verdicts

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

// ErrHostsDiffer refuses a call that was judged on one server, and would mean something else on the one that it has reached.
var ErrHostsDiffer = classify.Refuse(classify.RuleUpstream,
	"the session has moved to another of the database's hosts, on which this statement means something else; send it again")

// Hosts has a Judge for each server of a DSN. They are meant to be copies, but a replica can lag and a
// former primary can live on, so a text runs only where the server's own facts allow it.
type Hosts[S comparable] struct {
	target *atomic.Pointer[dsn.Target]
	judges map[dsn.Server]*Judge[S]
	ping   func(context.Context, dsn.Target) error
	pings  singleflight.Group
}

// NewHosts connects to nothing yet. open returns a catalog that connects to whatever its argument says
// at the time, and ping logs in and leaves. The target's servers must never change.
func NewHosts[S comparable](target *atomic.Pointer[dsn.Target], open func(func() dsn.Target) Catalog[S], ping func(context.Context, dsn.Target) error) *Hosts[S] {
	h := &Hosts[S]{target: target, judges: map[dsn.Server]*Judge[S]{}, ping: ping}
	for _, server := range target.Load().Servers() {
		h.judges[server] = NewJudge(open(func() dsn.Target {
			if len(h.judges) == 1 { // its connections speak for the database's health
				return *target.Load()
			}
			return target.Load().At(server)
		}))
	}
	return h
}

// Close closes every Judge.
func (h *Hosts[S]) Close() {
	for _, judge := range h.judges {
		judge.Close()
	}
}

// judge lets the database's health, and the choice of a server for the next link, follow a catalog that cannot be read.
func (h *Hosts[S]) judge(ctx context.Context, server dsn.Server, q Question[S]) (*classify.Verdict, error) {
	verdict, err := h.judges[server].Classify(ctx, q.SQL, q.Session, q.Policy)
	if err == nil || !isFinal(ctx, err) {
		h.target.Load().NoteCatalog(server, err)
	}
	return verdict, err
}

// isFinal reports whether a Judge's error is the call's own, which another server would not mend.
func isFinal(ctx context.Context, err error) bool {
	_, refused := errors.AsType[*classify.Refusal](err)
	return refused || ctx.Err() != nil
}

// slow is how long a server's Judge may take before the server is suspected of being frozen or gone.
const slow = time.Second

// ask gives up on a server that lets a login time out meanwhile. A call's own timeout proves nothing
// against a server, since a client can choose it.
func (h *Hosts[S]) ask(ctx context.Context, server dsn.Server, q Question[S]) (*classify.Verdict, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	began := time.Now()
	defer time.AfterFunc(slow, func() {
		target := h.target.Load()
		_, err, _ := h.pings.Do(server.String(), func() (any, error) { return nil, h.ping(context.Background(), target.At(server)) })
		if target.TimedOutSince(server, began) {
			giveUp(err)
		}
	}).Stop()
	return h.judge(ctx, server, q)
}

// An Asker gets one session's verdicts, from the server that the session was last on. It is not safe for concurrent use.
type Asker[S comparable] struct {
	hosts *Hosts[S]
	// answers are the present call's, and all hold on server. next, where the next call starts, is that of the last link.
	answers      []answer[S]
	server, next dsn.Server
}

type answer[S comparable] struct {
	question Question[S]
	verdict  *classify.Verdict
}

// NewAsker starts with the server that has last taken a login.
func (h *Hosts[S]) NewAsker() Asker[S] {
	return Asker[S]{hosts: h, next: h.target.Load().Health().Server}
}

// Begin starts a call.
func (a *Asker[S]) Begin() { a.answers, a.server = nil, a.next }

// Classify is that of the first server's Judge to answer.
func (a *Asker[S]) Classify(ctx context.Context, sql string, session S, policy *classify.Policy) (verdict *classify.Verdict, err error) {
	target, q := a.hosts.target.Load(), Question[S]{sql, session, policy}
	if len(a.hosts.judges) == 1 {
		return a.hosts.judge(ctx, target.Server(), q)
	}
	for _, server := range target.InOrder(a.server) {
		verdict, err = a.hosts.ask(ctx, server, q)
		if err == nil {
			err = a.move(ctx, server)
		}
		if err == nil {
			a.answers = append(a.answers, answer[S]{q, verdict})
			return verdict, nil
		}
		if isFinal(ctx, err) {
			break
		}
	}
	return nil, err
}

// Confirm must come before anything of the call is sent to a server. It returns nil if the call's verdicts are the same there.
func (a *Asker[S]) Confirm(ctx context.Context, server dsn.Server) error {
	a.next = server
	return a.move(ctx, server)
}

func (a *Asker[S]) move(ctx context.Context, server dsn.Server) error {
	if server == a.server {
		return nil
	}
	for _, before := range a.answers {
		if verdict, err := a.hosts.ask(ctx, server, before.question); err != nil {
			return err
		} else if !reflect.DeepEqual(verdict, before.verdict) {
			return ErrHostsDiffer
		}
	}
	a.server = server
	return nil
}
