package gate

import (
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A meter counts what one call sends to the client. Every row passes it before it is sent.
type meter struct {
	Limits *config.Limits
	// Take draws on the agent's budgets.
	Take func(rows, bytes int64) *classify.Refusal

	Rows, Bytes int64
	// Truncated is set if a result was cut short under on_overflow: truncate.
	Truncated *classify.Refusal
}

// Row counts a row of the given size, or refuses it.
func (m *meter) Row(r *upstream.Result, size int64) *classify.Refusal { return m.count(r, 1, size) }

// Extra counts bytes of a result that are not a row, such as a notice, which can carry data as well.
func (m *meter) Extra(r *upstream.Result, size int64) *classify.Refusal { return m.count(r, 0, size) }

// Oversized refuses a row of which size bytes are known to come, if those alone are over max_bytes.
func (m *meter) Oversized(r *upstream.Result, size int64) bool {
	return size > m.Limits.MaxBytes && m.Row(r, size) != nil
}

func (m *meter) count(r *upstream.Result, rows, size int64) *classify.Refusal {
	charged := rows
	if r.CatalogOnly {
		charged = 0
	}
	switch {
	case r.Overflow != nil:
	case r.Rows+charged > m.Limits.MaxRows:
		r.Overflow = classify.Refuse(classify.RuleRows, "the result has more than %d rows; add a LIMIT or aggregate", m.Limits.MaxRows)
	case r.Bytes+size > m.Limits.MaxBytes:
		r.Overflow = classify.Refuse(classify.RuleBytes, "the result has more than %d bytes; select fewer or shorter columns, or add a LIMIT", m.Limits.MaxBytes)
	default:
		r.Overflow = m.Take(charged, size)
	}
	if r.Overflow != nil {
		return r.Overflow
	}
	r.Rows += charged
	r.Bytes += size
	m.Rows += rows
	m.Bytes += size
	return nil
}

// Truncates reports whether Truncate would cut the result short.
func (m *meter) Truncates(r *upstream.Result) bool {
	return m.Limits.Truncate && r.Overflow != nil && (r.Overflow.Rule == classify.RuleRows || r.Overflow.Rule == classify.RuleBytes)
}

// Truncate decides how a result that overflowed ends. If the operator chose truncation it returns the
// warning that must go with the rows already sent; otherwise nil, and the overflow is an error. A
// spent budget is always an error.
func (m *meter) Truncate(r *upstream.Result) (warning *classify.Refusal) {
	if !m.Truncates(r) {
		return nil
	}
	m.Truncated = classify.Refuse(r.Overflow.Rule, "truncated: %s", r.Overflow.Reason)
	return m.Truncated
}
