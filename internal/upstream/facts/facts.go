// Package facts is what the two dialects' catalogs share: the dating of a fact, and the connection that reads it.
package facts

import (
	"sync/atomic"
	"time"
)

const (
	// MaxAge bounds the age of a fact that a verdict rests on. It leaves a second to spare of the five
	// within which a redefinition must be noticed.
	MaxAge = 4 * time.Second
	// KeepFor is how long after its last use a fact is kept fresh, and after the last call a connection is kept.
	KeepFor = 10 * time.Minute
)

// A Moment is the time since the process began, on the monotonic clock.
type Moment = time.Duration

var began = time.Now()

// Now returns the present Moment.
func Now() Moment { return time.Since(began) }

// A Date is a Moment that goroutines share.
type Date struct{ moment atomic.Int64 }

// Get returns the date, or zero if it was never set.
func (d *Date) Get() Moment { return Moment(d.moment.Load()) }

// Set changes the date.
func (d *Date) Set(to Moment) { d.moment.Store(int64(to)) }

// Touch is Set to within a second. Calls on many cores then share the memory that holds the date.
func (d *Date) Touch(at Moment) {
	if was := d.Get(); was == 0 || at-was > time.Second {
		d.Set(at)
	}
}

// A Stamp says how good a fact still is.
type Stamp struct {
	// Read is when the latest reading began that found it so, and Used when the latest call that rested on it did.
	Read, Used Date
	// Gone is set once it has been replaced or forgotten.
	Gone atomic.Bool
}
