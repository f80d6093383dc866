package classify

// Traits are what a MySQL session must know of a statement to keep the server's memory of the last
// one intact, and to ask for a cost. On PostgreSQL only CallsAllowed is used.
type Traits struct {
	// Scans is set if the statement's Plan has rows to go through: a FROM other than DUAL, or a TABLE.
	Scans bool
	// Show is set for a SHOW. Its Plan stands for its condition, and may name the listing's columns.
	Show bool
	// Conditions is set for SHOW WARNINGS and SHOW ERRORS in all their forms.
	Conditions *Conditions
	// ReadsWarningCount is set if the statement asks how many warnings or errors the last one had.
	ReadsWarningCount bool
	// ReadsFoundRows is set if the statement calls FOUND_ROWS(), and ReadsRowCount if it calls ROW_COUNT().
	ReadsFoundRows, ReadsRowCount bool
	// FoundRows is what the statement does to FOUND_ROWS() if it succeeds.
	FoundRows FoundRows
	// ReadsID is set if the statement calls CONNECTION_ID(), and ReadsTimeout if it may read the session's time limit.
	ReadsID, ReadsTimeout bool
	// CallsAllowed is set if the statement calls a function that only functions.allow admits, which may read tables.
	CallsAllowed bool
}

// Conditions is what a SHOW WARNINGS or SHOW ERRORS asks for.
type Conditions struct {
	// ErrorsOnly is set for SHOW ERRORS, and Count for SHOW COUNT(*).
	ErrorsOnly, Count bool
	// Offset and Limit come from the LIMIT clause. With none, Limit is the largest int.
	Offset, Limit int
}

// FoundRows is a statement's effect on what FOUND_ROWS() returns.
type FoundRows uint8

// The effects.
const (
	MaySetFoundRows FoundRows = iota // the servers differ, or it depends on the plan
	SetsFoundRows
	KeepsFoundRows
)
