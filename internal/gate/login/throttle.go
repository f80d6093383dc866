package login

import (
	"context"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

const (
	firstDelay = 50 * time.Millisecond
	maxDelay   = time.Second
	// maxWait is below the connect timeouts of the usual drivers, so that an agent gets in however
	// many guesses are queued before it.
	maxWait = 3 * time.Second
	// After this long without a failure the count starts again. Guessing in bursts with such rests
	// is slower than one guess every maxDelay.
	forgetAfter = 30 * time.Second

	freePerPair = 5  // failures that cost nothing, for one user from one address
	freePerSide = 20 // the same, for one user from anywhere or anyone from one address

	tableSize = 1 << 13
)

// A Throttle slows the guessing of passwords. It delays and never refuses, since a refusal would let
// a stranger lock an agent out. After failures, verdicts are given in turn, up to a second apart,
// and nobody waits more than three seconds: n connections get at most 1 + n/3 guesses a second.
//
// Its tables are of fixed size, and keys that collide share a cell. So a flood of names or addresses
// can neither use up memory nor push out the count of another.
type Throttle struct {
	seed maphash.Seed

	mu      sync.Mutex
	strikes [tableSize]strikes
	// known holds the hashes of pairs that have logged in. Failures elsewhere do not slow them.
	known [tableSize]uint64
}

type strikes struct {
	count    int
	last     time.Time
	lastTurn time.Time
}

// A source is a user at an address, or with one left out, either of them alone.
type source struct {
	network netip.Prefix
	user    string
	anyUser bool
}

// NewThrottle returns a Throttle that has seen no failures.
func NewThrottle() *Throttle { return &Throttle{seed: maphash.MakeSeed()} }

// keys returns the hashes of the pair, the address alone and the user alone.
func (t *Throttle) keys(address netip.Addr, user string) (pair, from, as uint64) {
	address = address.Unmap()
	// One IPv6 host commonly has a whole /64. The call fails only for a length out of range.
	network, _ := address.Prefix(min(address.BitLen(), 64))
	return maphash.Comparable(t.seed, source{network: network, user: user}),
		maphash.Comparable(t.seed, source{network: network, anyUser: true}),
		maphash.Comparable(t.seed, source{user: user})
}

// Wait blocks until a verdict may be given. Call it whether the password is right or wrong: if only
// failures waited, a guesser would hang up on any answer that is slow to come.
func (t *Throttle) Wait(ctx context.Context, address netip.Addr, user string) error {
	pair, from, as := t.keys(address, user)
	now := time.Now()
	t.mu.Lock()
	wait := t.strikes[pair%tableSize].takeTurn(now, freePerPair)
	if t.known[pair%tableSize] != pair {
		wait = max(wait, t.strikes[from%tableSize].takeTurn(now, freePerSide), t.strikes[as%tableSize].takeTurn(now, freePerSide))
	}
	t.mu.Unlock()
	if wait == 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *strikes) takeTurn(now time.Time, free int) time.Duration {
	if s.count < free || now.Sub(s.last) >= forgetAfter {
		return 0
	}
	const doublings = 5 // from firstDelay to past maxDelay
	delay := min(firstDelay<<min(s.count-free, doublings), maxDelay)
	wait := min(max(s.lastTurn.Sub(now), 0)+delay, maxWait)
	s.lastTurn = now.Add(wait)
	return wait
}

// Failed counts a wrong password or an unknown user.
func (t *Throttle) Failed(address netip.Addr, user string) {
	pair, from, as := t.keys(address, user)
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range [...]uint64{pair, from, as} {
		s := &t.strikes[key%tableSize]
		if now.Sub(s.last) >= forgetAfter {
			s.count = 0
		}
		s.count++
		s.last = now
	}
}

// Succeeded notes that the user does log in from this address. It forgives no failures, or a busy
// agent would keep clearing the record of a guesser beside it.
func (t *Throttle) Succeeded(address netip.Addr, user string) {
	pair, _, _ := t.keys(address, user)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.known[pair%tableSize] = pair
}
