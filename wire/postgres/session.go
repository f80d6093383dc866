package postgres

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/postgres/proto"
)

// A session reads a logged-in client's messages.
type session struct {
	gate    *gate.PostgresSession
	in      *proto.Reader
	out     *proto.Writer
	answers *answers

	// step gathers extended-protocol messages until it is known to be whole. stage is how far it has got.
	step  *proto.Step
	stage stage
	// failed is set from an error until the next Sync. What comes in between is dropped.
	failed bool
}

// serve returns when the connection is to be closed, with the reason.
func (s *session) serve() error {
	s.ready()
	for s.out.Err() == nil && s.gate.Ended() == nil {
		kind, size, err := s.in.Next()
		if err != nil || kind == 'X' {
			return err
		}
		if err := s.receive(kind, size); err != nil {
			return err
		}
	}
	return nil
}

// envelope is room for what Parse and Bind hold besides SQL and values: names, and a few bytes for
// each of up to 65,535 parameters and columns.
const envelope = 1 << 20

// receive handles one message. Its error ends the connection; an error of the call does not.
func (s *session) receive(kind byte, size int) error {
	limit := int64(maxSmallMessage)
	switch kind {
	case 'Q':
		limit = s.gate.MaxStatementBytes() + 1
	case 'P', 'B':
		limit = s.gate.MaxStatementBytes() + envelope
	case 'D', 'E', 'C', 'H', 'S':
		if size > maxSmallMessage {
			return violation("message of kind %q is too long at %d bytes", kind, size)
		}
	case 'F':
		return s.turnDown(kind, size, classify.Refuse(classify.RuleStatement, "fast-path function calls, as for large objects, are not allowed; use SELECT"))
	case 'd', 'c', 'f': // left over from a COPY FROM that was refused; the server drops them too
		return s.in.Skip(size)
	default:
		return violation("invalid frontend message of kind %q", kind)
	}
	if int64(size) > limit {
		return s.turnDown(kind, size, nil)
	}
	if s.failed && kind != 'S' {
		return s.in.Skip(size)
	}
	body, err := s.in.Body(size)
	if err != nil {
		return err
	}
	if err := s.handle(kind, body); err != nil {
		s.refuse(kind, body, size, classify.Refuse(classify.RuleParse, "the message of kind %q is malformed, or its text holds a NUL byte", kind))
	}
	return nil
}

var errMalformed = errors.New("malformed message")

// handle acts on a message. It returns an error only if the message cannot be decoded.
func (s *session) handle(kind byte, body []byte) error {
	switch kind {
	case 'Q':
		sql, ok := bytes.CutSuffix(body, []byte{0})
		if !ok {
			return errMalformed
		}
		if s.runStep(false); !s.failed {
			s.answers.simple = true
			s.report(s.gate.Query(string(sql)))
			s.ready()
		}
	case 'C':
		var m pgproto3.Close
		if m.Decode(body) != nil || m.ObjectType != 'S' && m.ObjectType != 'P' {
			return errMalformed
		}
		s.close(&m)
	case 'H':
		s.runStep(false)
		_ = s.out.Flush() // serve looks at the writer's error
	case 'S':
		s.runStep(true)
		s.ready()
	default:
		return s.gather(kind, body)
	}
	return nil
}

func (s *session) close(m *pgproto3.Close) {
	if s.runStep(false); s.failed {
		return
	}
	if m.ObjectType == 'S' {
		s.gate.CloseStatement(m.Name)
	} else {
		s.gate.ClosePortal(m.Name)
	}
	s.out.Send(&pgproto3.CloseComplete{})
}

// turnDown refuses a message by its header. The client has its answer at once, and the body is
// dropped as it comes, so no size that a client claims costs memory.
func (s *session) turnDown(kind byte, size int, reason *classify.Refusal) error {
	s.refuse(kind, s.in.Arrived(size), size, reason)
	return s.in.Skip(size)
}

// refuse has the gate record the refusal of a message, of which start has been read.
func (s *session) refuse(kind byte, start []byte, size int, reason *classify.Refusal) {
	if s.runStep(false); s.failed {
		return
	}
	var sql []byte
	switch kind {
	case 'Q':
		sql, size = start, max(size-1, len(start))
	case 'P':
		_, sql, _ = bytes.Cut(start, []byte{0})
	}
	s.report(s.gate.Refuse(string(sql), int64(size), reason))
	if kind == 'Q' || kind == 'F' {
		s.ready()
	}
}

// report sends the error of a call, if it had one.
func (s *session) report(err error) {
	s.answers.reset()
	switch {
	case err == nil:
		return
	case errors.Is(err, gate.ErrCancelled):
		err = proto.Errorf("57014", "canceling statement due to user request")
	case errors.Is(err, gate.ErrClientGone):
		err = violation("the client closed its side of the connection, so the call was stopped")
	}
	s.failed = true
	if s.gate.Ended() == nil { // or else the client is told the reason for that
		s.out.Send(&proto.ErrorOf(err, s.gate.Encoding()).ErrorResponse)
		_ = s.out.Flush() // serve looks at the writer's error
	}
}

// ready ends a series of messages.
func (s *session) ready() {
	if s.gate.Ended() != nil {
		return
	}
	changed, status := s.gate.Sync(s.failed)
	s.failed = false
	if len(changed) > 0 {
		for _, name := range slices.Sorted(maps.Keys(changed)) {
			s.out.Send(&pgproto3.ParameterStatus{Name: name, Value: changed[name]})
		}
	}
	s.out.Send(&pgproto3.ReadyForQuery{TxStatus: status})
	_ = s.out.Flush() // serve looks at the writer's error
}
