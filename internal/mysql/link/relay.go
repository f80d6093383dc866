package link

import (
	"regexp"
	"slices"
	"time"

	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Results is the way to the client, through the gate.
type Results interface {
	proto.Front
	// Admit counts a row of the given size, or refuses it. Only a row that it has passed may go to Frame.
	Admit(result *upstream.Result, size int64) error
	// Oversized refuses a row of which so much is known to come that Admit could not pass it. It counts nothing.
	Oversized(result *upstream.Result, size int64) bool
}

// A relay passes the rows of one result from the server to the client.
type relay struct {
	run    *upstream.Run
	out    Results
	result *upstream.Result
	shape  proto.Shape
	grants bool
	// unread is the size of the frame at which a refused row was left.
	unread int
	// large is used again for each row that the link's buffer cannot hold.
	large []byte
}

// drainTime is how long the rest of a result that has hit a cap is read and dropped before the
// server is told to stop, which takes a new connection.
const drainTime = 20 * time.Millisecond

// relay reads a result to its end. It passes rows on until the gate refuses one or the run is stopped.
func (l *Link) relay(run *upstream.Run, step *session.Step, columns []proto.Column, out Results) (proto.End, error) {
	r := relay{run: run, out: out, result: step.Result, shape: proto.Shape{Columns: columns, Binary: step.Prepared != nil}, grants: step.Grants}
	end, over, err := r.each(l, func(size int) (bool, error) {
		if err := r.pass(l, size); err != nil {
			return false, err
		}
		if r.out.Err() != nil {
			r.run.Stop(upstream.ErrClientGone)
		}
		return r.result.Overflow == nil, nil
	})
	if over {
		return end, err
	}
	l.guard.Stop(r.result.Overflow, drainTime)
	if r.unread > 0 {
		_, err = l.in.Skip(r.unread)
	}
	if err == nil {
		end, _, err = r.each(l, func(size int) (bool, error) {
			_, err := l.in.Skip(size)
			return true, err
		})
	}
	return end, err
}

// each calls row with the size of each row's first frame, until that returns false or the result is over.
func (r *relay) each(l *Link, row func(size int) (bool, error)) (end proto.End, over bool, err error) {
	for {
		size, err := l.in.Header()
		if err != nil {
			return end, true, err
		}
		if size == 0 {
			return end, true, proto.ErrMalformed
		}
		first, err := l.in.Peek(1)
		if err != nil {
			return end, true, err
		}
		if isEnd(first[0], size) {
			packet, err := l.in.Body(size)
			if err == nil {
				end, err = l.end(packet)
			}
			return end, true, err
		}
		if more, err := row(size); err != nil || !more {
			return end, err != nil, err
		}
	}
}

// pass sends one row on, if the gate agrees. The row is read whole first, because an error can
// take the place of a packet but cannot interrupt one.
func (r *relay) pass(l *Link, size int) error {
	switch {
	case r.run.Context.Err() != nil:
		_, err := l.in.Skip(size)
		return err
	case size == proto.MaxFrame:
		return r.passLong(l)
	case r.refuses(int64(size)):
		r.unread = size
		return nil
	}
	row, err := r.read(l, size)
	if err == nil && r.grants {
		row, err = r.withoutHash(row)
	}
	if err == nil {
		r.out.Frame(row)
	}
	return err
}

func (r *relay) read(l *Link, size int) ([]byte, error) {
	if size <= readBuffer {
		return l.in.Body(size)
	}
	r.large = slices.Grow(r.large[:0], size)[:size]
	return r.large, l.in.Fill(r.large)
}

func (r *relay) refuses(size int64) bool { return r.out.Admit(r.result, size) != nil }

// passLong is pass for a row of several frames, whose size is known only at its end. It holds no
// more than the cap allows, and as a rule the row's start or its first frame shows whether it is over that.
func (r *relay) passLong(l *Link) error {
	start, err := l.in.Peek(readBuffer)
	if err != nil {
		return err
	}
	var frames [][]byte
	held, atLeast := int64(0), r.shape.AtLeast(start)
	for size := proto.MaxFrame; ; {
		if atLeast = max(atLeast, held+int64(size)); r.out.Oversized(r.result, atLeast) {
			r.unread = size
			return nil
		}
		frame := make([]byte, size)
		if err := l.in.Fill(frame); err != nil {
			return err
		}
		frames, held = append(frames, frame), held+int64(size)
		if size < proto.MaxFrame {
			break
		}
		if len(frames) == 1 {
			atLeast = r.shape.AtLeast(frame)
		}
		if size, err = l.in.Header(); err != nil {
			return err
		}
	}
	if !r.refuses(held) {
		for _, frame := range frames {
			r.out.Frame(frame)
		}
	}
	return nil
}

// identified matches the part of a MariaDB grant that says how the login is proved, and keeps what
// may follow it. A hash can hold any character, so the match runs on to those clauses or the end.
var identified = regexp.MustCompile(`(?s) IDENTIFIED (?:BY|VIA|WITH) .*?((?: REQUIRE (?:SSL|X509|ISSUER|SUBJECT|CIPHER).*)?(?: WITH [A-Z0-9_. ]+)?)$`)

// withoutHash cuts the upstream login's password hash out of a row of SHOW GRANTS.
func (r *relay) withoutHash(row []byte) ([]byte, error) {
	values, err := r.shape.Row(row)
	if err != nil || len(values) != 1 || values[0].Null {
		return nil, proto.ErrMalformed
	}
	var start []byte
	if r.shape.Binary {
		start = slices.Clone(row[:2])
	}
	return proto.AppendCounted(start, identified.ReplaceAll(values[0].Data, []byte("$1"))), nil
}
