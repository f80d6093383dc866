package login

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	office   = netip.MustParseAddr("192.0.2.7")
)

func waitOf(t *testing.T, throttle *Throttle, address netip.Addr, user string) time.Duration {
	t.Helper()
	start := time.Now()
	if err := throttle.Wait(t.Context(), address, user); err != nil {
		t.Fatal(err)
	}
	return time.Since(start)
}

func TestGuessingIsSlowedAndTheAgentStillGetsIn(t *testing.T) {
	for name, c := range map[string]struct {
		guessers int64
		source   func(guess int64) (netip.Addr, string)
	}{
		"one at a time":  {1, func(int64) (netip.Addr, string) { return loopback, "wren" }},
		"in parallel":    {30, func(int64) (netip.Addr, string) { return loopback, "wren" }},
		"many names":     {1, func(n int64) (netip.Addr, string) { return loopback, strconv.FormatInt(n, 10) }},
		"many addresses": {1, func(n int64) (netip.Addr, string) { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}), "wren" }},
		"one IPv6 network": {1, func(n int64) (netip.Addr, string) {
			return netip.AddrFrom16([16]byte{0x20, 1, 15: byte(n)}), strconv.FormatInt(n, 10)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				throttle := NewThrottle()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				most := freePerSide + 10 + c.guessers + 60*(1+c.guessers/3)
				var guesses atomic.Int64
				var guessers sync.WaitGroup
				for range c.guessers {
					guessers.Go(func() {
						for guesses.Load() <= most {
							address, user := c.source(guesses.Load())
							if throttle.Wait(ctx, address, user) != nil {
								return
							}
							throttle.Failed(address, user)
							guesses.Add(1)
						}
					})
				}
				for range 5 {
					time.Sleep(5 * time.Second)
					if wait := waitOf(t, throttle, loopback, "wren"); wait > maxWait {
						t.Errorf("the agent waited %v", wait)
					}
					throttle.Succeeded(loopback, "wren")
				}
				if guessers.Wait(); guesses.Load() > most {
					t.Errorf("more than %d guesses in a minute", most)
				}
			})
		})
	}
}

func TestWhoIsNotSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := NewThrottle()
		// Keys that share a cell share a count, which is not what this test is about.
		for collides(throttle) {
			throttle = NewThrottle()
		}
		throttle.Succeeded(office, "wren")
		for range freePerPair - 1 {
			throttle.Failed(loopback, "wren")
		}
		if wait := waitOf(t, throttle, loopback, "wren"); wait != 0 {
			t.Errorf("a few typos cost %v", wait)
		}
		for range 100 {
			throttle.Failed(loopback, "wren")
		}
		if wait := waitOf(t, throttle, office, "wren"); wait != 0 {
			t.Errorf("the agent waited %v at its usual address", wait)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := throttle.Wait(ctx, netip.MustParseAddr("::ffff:127.0.0.1"), "other"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the guesser's address, spelt as IPv6, got %v", err)
		}
		time.Sleep(forgetAfter)
		if wait := waitOf(t, throttle, loopback, "wren"); wait != 0 {
			t.Errorf("old failures cost %v", wait)
		}
	})
}

func collides(throttle *Throttle) bool {
	pair, from, as := throttle.keys(loopback, "wren")
	usual, _, _ := throttle.keys(office, "wren")
	return len(map[uint64]bool{pair % tableSize: true, from % tableSize: true, as % tableSize: true, usual % tableSize: true}) < 4
}
