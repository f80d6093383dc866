package config

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// DefaultLimits returns the limits of an agent for which none are configured.
func DefaultLimits() Limits {
	return Limits{
		StatementTimeout:         30 * time.Second,
		IdleInTransactionTimeout: time.Minute,
		MaxTransactionTime:       10 * time.Minute,
		MaxPrepared:              1000,
		MaxRows:                  20_000,
		MaxBytes:                 32 << 20,
		MaxStatementBytes:        1 << 20,
		MaxConnections:           20,
		MaxRunning:               8,
		CallsPerMinute:           6000,
		RefusalsPerMinute:        120,
		RowsPerHour:              2_000_000,
		BytesPerHour:             2 << 30,
		TimePerHour:              30 * time.Minute,
		LogBytesPerHour:          1 << 30,
	}
}

// limits reads a limits section over l. The last argument of each row is the ceiling.
func (r *reader) limits(n node, l Limits) Limits {
	known := keys{
		"statement_timeout":           bounded(r, &l.StatementTimeout, duration, "1h"),
		"idle_in_transaction_timeout": bounded(r, &l.IdleInTransactionTimeout, duration, "1h"),
		"max_transaction_time":        bounded(r, &l.MaxTransactionTime, duration, "24h"),
		"max_prepared":                bounded(r, &l.MaxPrepared, count, "100000"),
		"max_rows":                    bounded(r, &l.MaxRows, count, "10000000"),
		"max_bytes":                   bounded(r, &l.MaxBytes, size, "4GiB"),
		"max_statement_bytes":         bounded(r, &l.MaxStatementBytes, size, "16MiB"),
		"max_cost":                    bounded(r, &l.MaxCost, cost, "1e300"),
		"max_session_memory":          bounded(r, &l.MaxSessionMemory, size, "1TiB"),
		"on_overflow":                 func(n node) { l.Truncate = r.choice(n, "error", "truncate") },
		"per_token": func(n node) {
			l.PerToken = new(*cmp.Or(l.PerToken, &Limits{})) // a copy, as other agents have the same
			r.section(n, r.budgets(l.PerToken))
		},
	}
	maps.Copy(known, r.budgets(&l))
	r.section(n, known)
	return l
}

// budgets returns the keys of the limits that all of a login's sessions share.
func (r *reader) budgets(l *Limits) keys {
	return keys{
		"max_connections":     bounded(r, &l.MaxConnections, count, "10000"),
		"max_running":         bounded(r, &l.MaxRunning, count, "10000"),
		"calls_per_minute":    bounded(r, &l.CallsPerMinute, count, "10000000"),
		"refusals_per_minute": bounded(r, &l.RefusalsPerMinute, count, "100000"),
		"rows_per_hour":       bounded(r, &l.RowsPerHour, count, "10000000000"),
		"bytes_per_hour":      bounded(r, &l.BytesPerHour, size, "1TiB"),
		"time_per_hour":       bounded(r, &l.TimePerHour, duration, "1000h"),
		"log_bytes_per_hour":  bounded(r, &l.LogBytesPerHour, size, "1TiB"),
	}
}

// OfToken returns the limits of one token. Without limits.per_token they are the agent's. A budget that
// it leaves out is half the agent's, so that there is none of which one token can take all.
func (l Limits) OfToken() Limits {
	if own := l.PerToken; own != nil {
		l.MaxConnections, l.MaxRunning = share(own.MaxConnections, l.MaxConnections), share(own.MaxRunning, l.MaxRunning)
		l.CallsPerMinute, l.RefusalsPerMinute = share(own.CallsPerMinute, l.CallsPerMinute), share(own.RefusalsPerMinute, l.RefusalsPerMinute)
		l.RowsPerHour, l.BytesPerHour = share(own.RowsPerHour, l.RowsPerHour), share(own.BytesPerHour, l.BytesPerHour)
		l.TimePerHour, l.LogBytesPerHour = share(own.TimePerHour, l.TimePerHour), share(own.LogBytesPerHour, l.LogBytesPerHour)
	}
	return l
}

func share[T ~int64](own, whole T) T { return min(cmp.Or(own, whole/2, 1), whole) }

// A measure is a kind of quantity.
type measure struct {
	parse  func(text string) (float64, bool)
	advice string
	// least is the smallest value that does not round to zero where it is used, and zero means "no limit" to a server.
	least float64
}

var (
	count    = measure{parseCount, "a whole number with no commas or points, such as 20000", 1}
	cost     = measure{parseCost, "a number with no commas, such as 1000000", math.SmallestNonzeroFloat64}
	size     = measure{parseSize, "a size such as 512KiB, 64MiB or 2GB", 1}
	duration = measure{parseDuration, durationAdvice, float64(time.Millisecond)}
)

func bounded[T ~int64 | ~float64](r *reader, into *T, m measure, ceiling string) func(node) {
	return func(n node) {
		text := r.text(n)
		value, ok := m.parse(text)
		most, _ := m.parse(ceiling)
		switch word := strings.ToLower(text); {
		case ok && value < m.least, strings.HasPrefix(word, "-"), word == "0", word == "unlimited", word == "none", word == "off":
			r.failf(n, "cannot be zero or unlimited; write a value up to %s, or remove the line for the default", ceiling)
		case !ok:
			r.failf(n, "cannot read %q; write %s", text, m.advice)
		case value > most:
			r.failf(n, "is over the ceiling; write at most %s", ceiling)
		default:
			*into = T(value)
		}
	}
}

// A number has no comma, and no point before exactly three digits: 1,500 and 1.500 mean different
// things in different countries. It has no leading zero, which is octal in YAML.
const number = `0\.\d+|(?:0|[1-9]\d*(?:_\d{3})*)(?:\.(?:\d{4,}|\d{1,2}))?`

var (
	countForm    = regexp.MustCompile(`^(?:` + number + `)(?:[eE]\+?\d{1,3})?$`)
	quantityForm = regexp.MustCompile(`^(` + number + `)[\s\p{Zs}]*([a-zA-Z]*)\s*`)

	sizeUnits = map[string]float64{
		"": 1, "b": 1, "bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40, // as Kubernetes writes them
	}
)

func parseCost(text string) (float64, bool) {
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return value, err == nil && countForm.MatchString(text)
}

func parseCount(text string) (float64, bool) {
	value, ok := parseCost(text)
	return value, ok && value == math.Trunc(value)
}

// cutQuantity takes a number and its unit, which may be empty, from the front of text.
func cutQuantity(text string) (value float64, unit, rest string, ok bool) {
	match := quantityForm.FindStringSubmatch(text)
	if match == nil {
		return 0, "", "", false
	}
	value, ok = parseCost(match[1])
	return value, match[2], text[len(match[0]):], ok
}

func parseSize(text string) (float64, bool) {
	value, unit, rest, ok := cutQuantity(text)
	bytes := sizeUnits[strings.ToLower(unit)]
	return math.Round(value * bytes), ok && rest == "" && bytes != 0
}
