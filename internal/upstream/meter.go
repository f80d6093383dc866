package upstream

import (
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// A Result counts one result against its caps. That of a cursor or portal lasts across its fetches.
type Result struct {
	// CatalogOnly exempts the result from the limits on rows, though not from those on bytes.
	CatalogOnly bool
	// Overflow is the cap that the result has hit, if any. No more of its rows are ever sent.
	Overflow *classify.Refusal
	// Closed is set by the connection once no more can be fetched.
	Closed bool

	rows, bytes int64
}

// A Meter counts what one call sends to the client. Every row passes it before it is sent.
type Meter struct {
	Limits *config.Limits
	// Take draws on the agent's budgets.
	Take func(rows, bytes int64) *classify.Refusal

	Rows, Bytes int64
	// Truncated is set if a result was cut short under on_overflow: truncate.
	Truncated *classify.Refusal
}

// Row counts a row of the given size, or refuses it.
func (m *Meter) Row(r *Result, size int64) *classify.Refusal { return m.count(r, 1, size) }

// Extra counts bytes of a result that are not a row, such as a notice, which can carry data as well.
func (m *Meter) Extra(r *Result, size int64) *classify.Refusal { return m.count(r, 0, size) }

func (m *Meter) count(r *Result, rows, size int64) *classify.Refusal {
	charged := rows
	if r.CatalogOnly {
		charged = 0
	}
	switch {
	case r.Overflow != nil:
	case r.rows+charged > m.Limits.MaxRows:
		r.Overflow = classify.Refuse(classify.RuleRows, "the result has more than %d rows; add a LIMIT or aggregate", m.Limits.MaxRows)
	case r.bytes+size > m.Limits.MaxBytes:
		r.Overflow = classify.Refuse(classify.RuleBytes, "the result has more than %d bytes; select fewer or shorter columns, or add a LIMIT", m.Limits.MaxBytes)
	default:
		r.Overflow = m.Take(charged, size)
	}
	if r.Overflow != nil {
		return r.Overflow
	}
	r.rows += charged
	r.bytes += size
	m.Rows += rows
	m.Bytes += size
	return nil
}

// Truncates reports whether Truncate would cut the result short.
func (m *Meter) Truncates(r *Result) bool {
	return m.Limits.Truncate && r.Overflow != nil && (r.Overflow.Rule == classify.RuleRows || r.Overflow.Rule == classify.RuleBytes)
}

// Truncate decides how a result that overflowed ends. If the operator chose truncation it returns the
// warning that must go with the rows already sent; otherwise nil, and the overflow is an error. A
// spent budget is always an error.
func (m *Meter) Truncate(r *Result) (warning *classify.Refusal) {
	if !m.Truncates(r) {
		return nil
	}
	m.Truncated = classify.Refuse(r.Overflow.Rule, "truncated: %s", r.Overflow.Reason)
	return m.Truncated
}
