package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"
)

// Pieces of work share a context until it ends, which it does before, during or after one of them.
func TestOnlyWorkWhoseContextHasEndedIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cancels atomic.Int64
		g := Guard{HangUp: func() { t.Error("hung up") }, Cancel: func(context.Context) error {
			cancels.Add(1)
			return nil
		}}
		random := rand.New(rand.NewPCG(1, 1))
		ctx, stop := context.WithCancelCause(t.Context())
		defer func() { stop(nil) }()
		sometimes := func(do func()) {
			if random.IntN(4) == 0 {
				do()
			}
		}
		for range 2000 {
			sometimes(func() {
				defer stop(ErrCancelled) // the one before, whose end may be seen late
				ctx, stop = context.WithCancelCause(t.Context())
			})
			sometimes(func() { stop(ErrCancelled) })
			g.Begin(ctx)
			sometimes(func() { stop(ErrCancelled) })
			time.Sleep(time.Millisecond)
			want := context.Cause(ctx)
			fate, cause := g.End()
			if asked := cancels.Swap(0); fate != Usable || !errors.Is(cause, want) || (asked > 0) != (want != nil) {
				t.Fatalf("got fate %d, cause %v and %d cancels; the context's cause is %v", fate, cause, asked, want)
			}
			sometimes(func() { stop(ErrCancelled) })
			sometimes(synctest.Wait)
		}
	})
}

func TestAContextThatGoesOnDoesNotKeepAReleasedGuard(t *testing.T) {
	g := new(Guard)
	g.Begin(t.Context())
	if fate, cause := g.End(); fate != Usable || cause != nil {
		t.Fatalf("got fate %d and %v", fate, cause)
	}
	g.Release()
	kept := weak.Make(g)
	if runtime.GC(); kept.Value() != nil {
		t.Error("the guard, and so its link, is still in memory")
	}
}

func TestWorkThatDoesNotStopCostsItsConnection(t *testing.T) {
	for want, failure := range map[Fate]error{Closed: nil, Silent: &net.OpError{Err: errors.New("no answer")}} {
		synctest.Test(t, func(t *testing.T) {
			hungUp := make(chan struct{})
			g := Guard{HangUp: func() { close(hungUp) }, Cancel: func(context.Context) error { return failure }}
			g.Begin(t.Context())
			g.Stop(ErrCancelled, time.Millisecond)
			<-hungUp
			if fate, cause := g.End(); fate != want || !errors.Is(cause, ErrCancelled) {
				t.Errorf("got fate %d and %v, want fate %d", fate, cause, want)
			}
		})
	}
}
