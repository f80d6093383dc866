package pool

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/classify"
)

type fakeLink struct {
	open         *atomic.Int64
	closed, dead atomic.Bool
	users        atomic.Int64
}

func (l *fakeLink) Alive() bool { return !l.dead.Load() }

func (l *fakeLink) Close() {
	if l.closed.Swap(true) {
		panic("closed twice")
	}
	l.open.Add(-1)
}

type fixture struct {
	Pool[*fakeLink]
	t    *testing.T
	open atomic.Int64
}

func run(t *testing.T, size int, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.Configure(size)
		time.Sleep(time.Millisecond)
		test(f)
		f.Close()
	})
}

func (f *fixture) seat(agent string) *Seat[*fakeLink] {
	return &Seat[*fakeLink]{Pool: &f.Pool, Agent: agent, Dial: func(context.Context) (*fakeLink, error) {
		f.open.Add(1)
		return &fakeLink{open: &f.open}, nil
	}}
}

func (f *fixture) borrow(seat *Seat[*fakeLink]) *fakeLink {
	link, err := seat.Borrow(f.t.Context(), nil)
	if err != nil {
		f.t.Error(err)
	}
	return link
}

func TestWithNoCapEachSessionKeepsItsLinkAndALeftOneIsReused(t *testing.T) {
	run(t, 0, func(f *fixture) {
		a, b, c := f.seat("x"), f.seat("x"), f.seat("x")
		first := f.borrow(a)
		a.Offer()
		second := f.borrow(b)
		if again, _ := a.Hold(); again != first || second == first {
			t.Error("a link was taken from a session although there was room for another")
		}
		b.Leave()
		if f.borrow(c) != second {
			t.Error("the link that was left was not used again")
		}
	})
}

func TestAFullPoolTakesTheLinkThatIsIdleLongest(t *testing.T) {
	run(t, 2, func(f *fixture) {
		a, b := f.seat("x"), f.seat("x")
		first := f.borrow(a)
		f.borrow(b)
		a.Offer()
		time.Sleep(time.Second)
		b.Offer()
		if f.borrow(f.seat("x")) != first {
			t.Error("another link was taken")
		}
		_, aHas := a.Hold()
		if _, bHas := b.Hold(); aHas || !bHas {
			t.Errorf("a has its link: %t; b has: %t", aHas, bHas)
		}
	})
}

func TestAWaitThatOutlastsTheCallHasRuleRate(t *testing.T) {
	run(t, 1, func(f *fixture) {
		f.borrow(f.seat("x"))
		ctx, stop := context.WithCancelCause(f.t.Context())
		time.AfterFunc(time.Second, func() { stop(classify.Refuse(classify.RuleTimeout, "late")) })
		stoodAside := false
		_, err := f.seat("y").Borrow(ctx, func(wait func() error) error { stoodAside = true; return wait() })
		if refusal, ok := errors.AsType[*classify.Refusal](err); !ok || refusal.Rule != classify.RuleRate || !stoodAside {
			t.Errorf("got %v; stood aside: %t", err, stoodAside)
		}
	})
}

func TestLinksThatCannotServeAreReplaced(t *testing.T) {
	for name, spoil := range map[string]func(*fixture, *fakeLink, *Seat[*fakeLink]){
		"dead":     func(_ *fixture, l *fakeLink, _ *Seat[*fakeLink]) { l.dead.Store(true) },
		"unfit":    func(_ *fixture, _ *fakeLink, s *Seat[*fakeLink]) { s.Fits = func(*fakeLink) bool { return false } },
		"reloaded": func(f *fixture, _ *fakeLink, _ *Seat[*fakeLink]) { time.Sleep(time.Second); f.Configure(1) },
		"idle":     func(*fixture, *fakeLink, *Seat[*fakeLink]) { time.Sleep(maxIdle + 2*sweepEvery) },
	} {
		run(t, 1, func(f *fixture) {
			a, b := f.seat("x"), f.seat("x")
			old := f.borrow(a)
			a.Offer()
			spoil(f, old, b)
			if f.borrow(b) == old || !old.closed.Load() {
				t.Errorf("a link that is %s was lent, or left open", name)
			}
		})
	}
}

func TestAnOldLinkIsClosedOnlyOnceItIsOffered(t *testing.T) {
	run(t, 0, func(f *fixture) {
		a := f.seat("x")
		link := f.borrow(a)
		if time.Sleep(2 * maxAge); link.closed.Load() || !f.Warm() {
			t.Error("a held link was closed")
		}
		a.Offer()
		if _, has := a.Hold(); has || !link.closed.Load() || f.Warm() {
			t.Error("the old link lives on")
		}
	})
}

func TestNoLinkHasTwoUsersAndTheCapHolds(t *testing.T) {
	const size = 3
	run(t, size, func(f *fixture) {
		var sessions sync.WaitGroup
		for seed := range uint64(20) {
			sessions.Go(func() {
				random, seat := rand.New(rand.NewPCG(seed, 1)), f.seat(string(rune('a'+seed%3)))
				pause := func() time.Duration { return time.Duration(random.IntN(60)) * time.Second }
				for range 200 {
					link, ok := seat.Hold()
					if !ok {
						ctx, cancel := context.WithTimeout(f.t.Context(), 5*pause())
						link, _ = seat.Borrow(ctx, nil)
						cancel()
					}
					if link == nil {
						continue
					}
					if link.users.Add(1) != 1 || link.closed.Load() || f.open.Load() > size {
						t.Errorf("users %d, closed %t, open %d", link.users.Load(), link.closed.Load(), f.open.Load())
					}
					time.Sleep(pause())
					link.users.Add(-1)
					[]func(){seat.Offer, seat.Offer, seat.Leave, seat.Drop}[random.IntN(4)]()
					time.Sleep(10 * pause())
				}
			})
		}
		sessions.Wait()
		if f.Close(); f.open.Load() != 0 {
			t.Errorf("%d links are left open", f.open.Load())
		}
	})
}

// The race detector fails this if a sweep looks at what a borrower owns.
func TestASweepLeavesALinkThatIsBeingMade(t *testing.T) {
	run(t, 1, func(f *fixture) {
		a := f.seat("x")
		dial := a.Dial
		a.Dial = func(ctx context.Context) (*fakeLink, error) {
			time.Sleep(time.Second)
			return dial(ctx)
		}
		var sweeps sync.WaitGroup
		sweeps.Go(func() {
			for range 1000 {
				f.sweep()
				runtime.Gosched()
			}
		})
		link := f.borrow(a)
		sweeps.Wait()
		if held, _ := a.Hold(); held != link || link.closed.Load() {
			t.Error("the sweep took the link")
		}
	})
}
