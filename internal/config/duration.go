package config

import (
	"errors"
	"math"
	"strings"
	"time"
)

const (
	day            = 24 * time.Hour
	durationAdvice = "a number with its unit, such as 500ms, 30s, 10m, 1h or 90d"
)

var durationUnits = map[string]time.Duration{
	"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// parseDuration returns nanoseconds. It refuses a capital M, which often means months: as minutes,
// a retention of 6M would remove the log.
func parseDuration(text string) (total float64, ok bool) {
	for {
		value, unit, rest, ok := cutQuantity(text)
		length := durationUnits[strings.ToLower(unit)]
		if !ok || length == 0 || unit == "M" {
			return 0, false
		}
		total += math.Round(value * float64(length))
		if text = rest; text == "" {
			return total, true
		}
	}
}

// A Duration is the value of a flag, written as in the configuration.
type Duration time.Duration

// Set reads the flag's text.
func (d *Duration) Set(text string) error {
	switch value, ok := parseDuration(strings.TrimSpace(text)); {
	case !ok:
		return errors.New("write " + durationAdvice)
	case value >= math.MaxInt64:
		return errors.New("it is too long")
	default:
		*d = Duration(value)
		return nil
	}
}

func (d *Duration) String() string { return time.Duration(*d).String() }

// Type names the value in a command's help.
func (*Duration) Type() string { return "DURATION" }
