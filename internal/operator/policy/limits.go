package policy

import (
	"fmt"
	"strconv"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

// A limit is a key under limits whose use the log shows.
type limit struct {
	key  string
	of   func(*config.Limits) int64
	unit unit
	// A learned value is headroom times the peak, and no less than floor units.
	headroom, floor int64
}

type unit struct {
	size   int64
	suffix string
	// show writes an amount for a person.
	show func(int64) string
}

var (
	items     = unit{1, "", export.Thousands}
	mebibytes = unit{1 << 20, "MiB", func(n int64) string { return export.Plural(n, "byte") }}
	seconds   = unit{int64(time.Second), "s", showDuration}
	minutes   = unit{int64(time.Minute), "m", showDuration}
)

func showDuration(n int64) string { return time.Duration(n).Round(100 * time.Microsecond).String() }

// Time, and what adds up over many calls, vary more than one result does.
var (
	maxRows          = limit{"max_rows", func(l *config.Limits) int64 { return l.MaxRows }, items, 2, 100}
	maxBytes         = limit{"max_bytes", func(l *config.Limits) int64 { return l.MaxBytes }, mebibytes, 2, 1}
	statementTimeout = limit{"statement_timeout", func(l *config.Limits) int64 { return int64(l.StatementTimeout) }, seconds, 4, 5}
	callsPerMinute   = limit{"calls_per_minute", func(l *config.Limits) int64 { return l.CallsPerMinute }, items, 4, 200}
	rowsPerHour      = limit{"rows_per_hour", func(l *config.Limits) int64 { return l.RowsPerHour }, items, 4, 10_000}
	bytesPerHour     = limit{"bytes_per_hour", func(l *config.Limits) int64 { return l.BytesPerHour }, mebibytes, 4, 50}
	timePerHour      = limit{"time_per_hour", func(l *config.Limits) int64 { return int64(l.TimePerHour) }, minutes, 4, 5}
)

// learn returns the value for a peak, rounded up to 1, 2 or 5 times a power of ten, and a note on how it
// came about. It reports false if the present limit is as low already.
func (l limit) learn(peak int64, present *config.Limits) (value, note string, lower bool) {
	wanted := max((peak*l.headroom+l.unit.size-1)/l.unit.size, l.floor)
	round := int64(1)
	for step := 0; round < wanted; step++ {
		if step%3 == 1 {
			round = round / 2 * 5
		} else {
			round *= 2
		}
	}
	note = fmt.Sprintf("the peak was %s; at least %d times that", l.unit.show(peak), l.headroom)
	return strconv.FormatInt(round, 10) + l.unit.suffix, note, round*l.unit.size < l.of(present)
}
