package proto

// A Step is a run of extended-protocol messages about one statement and one portal, in the order
// Parse, Describe statement, Bind, Describe portal, Execute. Any of them may be missing. A step is
// judged, recorded and sent as a whole, so the usual execution takes one record and one round trip.
type Step struct {
	Statement, Portal string

	Parse bool
	SQL   string
	Types []uint32

	DescribeStatement bool

	Bind          bool
	Formats       []int16
	Values        [][]byte // nil for NULL
	ResultFormats []int16

	DescribePortal bool

	Execute bool
	MaxRows uint32

	// Last is set if Sync follows. Outside a transaction block, the rollback can then go with the step.
	Last bool
}

// Binary reports whether parameter i is in the binary format.
func (s *Step) Binary(i int) bool {
	if len(s.Formats) == 1 {
		i = 0
	}
	return i < len(s.Formats) && s.Formats[i] == 1
}

// UsesStatement reports whether the step starts from a statement, and not from an open portal.
func (s *Step) UsesStatement() bool { return s.Parse || s.DescribeStatement || s.Bind }
