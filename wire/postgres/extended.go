package postgres

import (
	"bytes"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/postgres/proto"
)

// A stage is a message's place in a step.
type stage int

const (
	parsing stage = iota + 1
	describingStatement
	binding
	describingPortal
	executing
)

// gather adds a Parse, Bind, Describe or Execute to the step. A client may expect no answer until it
// sends Flush or Sync, so nothing is lost by waiting to see what else belongs.
func (s *session) gather(kind byte, body []byte) error {
	switch kind {
	case 'P':
		var m pgproto3.Parse
		if m.Decode(body) != nil || len(body) != len(m.Name)+len(m.Query)+4+4*len(m.ParameterOIDs) {
			return errMalformed
		}
		step := s.join(parsing, m.Name)
		step.Parse, step.SQL, step.Types = true, m.Query, m.ParameterOIDs
	case 'B':
		var m pgproto3.Bind
		if m.Decode(bytes.Clone(body)) != nil { // the values point into it, and must outlast the next read
			return errMalformed
		}
		step := s.join(binding, m.PreparedStatement)
		step.Bind, step.Portal = true, m.DestinationPortal
		step.Formats, step.Values, step.ResultFormats = m.ParameterFormatCodes, m.Parameters, m.ResultFormatCodes
	case 'D':
		var m pgproto3.Describe
		switch err := m.Decode(body); {
		case err == nil && m.ObjectType == 'S':
			s.join(describingStatement, m.Name).DescribeStatement = true
		case err == nil && m.ObjectType == 'P':
			s.join(describingPortal, m.Name).DescribePortal = true
		default:
			return errMalformed
		}
	case 'E':
		var m pgproto3.Execute
		if m.Decode(body) != nil {
			return errMalformed
		}
		step := s.join(executing, m.Portal)
		step.Execute, step.MaxRows = true, m.MaxRows
	default:
		return errMalformed
	}
	return nil
}

// join returns the step for a message that names a statement or, after binding, a portal. If the
// message does not follow on from the step so far, that is run first and a new one begun.
func (s *session) join(next stage, name string) *proto.Step {
	ofPortal := next > binding
	follows := s.step != nil && s.stage < next &&
		(!ofPortal && s.step.Statement == name || ofPortal && s.stage >= binding && s.step.Portal == name)
	if !follows {
		s.runStep(false)
		if s.step = new(proto.Step); ofPortal {
			s.step.Portal = name
		} else {
			s.step.Statement = name
		}
	}
	s.stage = next
	return s.step
}

// runStep runs what has been gathered, unless an earlier step has failed. last says that Sync follows.
func (s *session) runStep(last bool) {
	step := s.step
	s.step = nil
	if step != nil && !s.failed {
		step.Last = last
		s.report(s.gate.Step(step))
	}
}
