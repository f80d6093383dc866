package postgres

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A relay sends a job's messages and passes the replies to the client, counting each row first.
type relay struct {
	*job
	conn *Conn
	link *link
	// cursor is the one that the job fetches from, if it is a FETCH.
	cursor *portal
	// execute is unset if the portal is not to be run, although the client may have asked.
	execute bool

	// unbound counts what comes before there is a portal to count it.
	unbound upstream.Result
	rows    int64
	copying *copying
	// ending is the message that says that the result is whole. It is held back until it is known to be.
	ending     byte
	endingBody []byte
}

// copying is the state of a COPY TO STDOUT, whose rows come with a header and a trailer.
type copying struct {
	binary bool
	// header is set while the line of column names is still to come.
	header bool
}

// result returns what the job's rows count against.
func (r *relay) result() *upstream.Result {
	if r.cursor != nil {
		return &r.cursor.result
	}
	if r.portal != nil {
		return &r.portal.result
	}
	return &r.unbound
}

// describes reports whether the server is asked to describe the statement. When it is prepared for
// later, the gateway asks even if the client does not: the log needs the types of binary parameters.
func (r *relay) describes() bool {
	return r.messages.DescribeStatement || r.messages.Parse && !r.messages.Bind
}

// asQuery reports whether the statement has to go in a Query message, as it came: only there does
// EXPLAIN (GENERIC_PLAN) take parameters without values. With no semicolon inside, it is still one
// statement however the server reads it.
func (r *relay) asQuery() bool {
	return r.simple && r.judged.Kind == classify.Read && r.judged.Params > 0 && !strings.Contains(strings.TrimRight(r.SQL(), "; \t\r\n"), ";")
}

func (r *relay) send() {
	m, l := r.messages, r.link
	if r.asQuery() {
		l.add(&pgproto3.Query{String: r.SQL()})
		l.queried = true
		return
	}
	if m.Parse {
		l.add(&pgproto3.Parse{Name: m.Statement, Query: r.statement.sql, ParameterOIDs: m.Types})
	}
	if r.describes() {
		l.add(&pgproto3.Describe{ObjectType: 'S', Name: m.Statement})
	}
	if m.Bind {
		l.add(&pgproto3.Bind{
			PreparedStatement: m.Statement, DestinationPortal: m.Portal,
			ParameterFormatCodes: m.Formats, Parameters: m.Values, ResultFormatCodes: m.ResultFormats,
		})
	}
	if m.DescribePortal {
		l.add(&pgproto3.Describe{ObjectType: 'P', Name: m.Portal})
	}
	if r.execute {
		// The client's own row limit, not max_rows: with any limit the server gives up parallel plans.
		l.add(&pgproto3.Execute{Portal: m.Portal, MaxRows: m.MaxRows})
	}
}

func (r *relay) read(ctx context.Context) error {
	m := r.messages
	if r.asQuery() {
		r.conn.bound(r.job)
		if err := r.readColumns(true); err != nil {
			return err
		}
		return r.readRows(ctx)
	}
	if m.Parse {
		if _, err := r.expect("1"); err != nil {
			return err
		}
		r.statement.link = r.link
		r.conn.parsed(r.job)
	}
	if r.describes() {
		if err := r.readParameters(); err != nil {
			return err
		}
		if err := r.readColumns(m.DescribeStatement); err != nil {
			return err
		}
	}
	if m.Bind {
		if _, err := r.expect("2"); err != nil {
			return err
		}
		r.conn.bound(r.job)
	}
	if m.DescribePortal {
		if err := r.readColumns(true); err != nil {
			return err
		}
	}
	if r.execute {
		return r.readRows(ctx)
	}
	return nil
}

// next returns the header of the next message, having passed on any notices before it.
func (r *relay) next() (kind byte, size int, err error) {
	for {
		if kind, size, err = r.link.next(); err != nil || kind != 'N' {
			return kind, size, err
		}
		fields, err := r.link.report(size)
		if err != nil {
			return 0, 0, err
		}
		if refusal := r.run.Meter.Extra(r.result(), int64(len(fields))); refusal != nil {
			return 0, 0, refusal
		}
		r.out.Message('N', fields)
	}
}

type reply struct {
	kind byte
	body []byte // until the next read
}

// expect reads a message that must be of one of the kinds.
func (r *relay) expect(kinds string) (reply, error) {
	kind, size, err := r.next()
	if err != nil {
		return reply{}, err
	}
	if strings.IndexByte(kinds, kind) < 0 {
		return reply{}, unexpected(kind)
	}
	body, err := r.link.body(size)
	return reply{kind, body}, err
}

func (r *relay) readParameters() error {
	got, err := r.expect("t")
	if err != nil {
		return err
	}
	var described pgproto3.ParameterDescription
	if err := described.Decode(got.body); err != nil {
		return err
	}
	r.statement.types = described.ParameterOIDs
	if r.messages.DescribeStatement {
		r.out.Message(got.kind, got.body)
	}
	return nil
}

func (r *relay) readColumns(tell bool) error {
	got, err := r.expect("Tn")
	if err != nil {
		return err
	}
	if s := r.statement; got.kind == 'T' && s != nil && s.columns == nil && !r.simple {
		var described pgproto3.RowDescription
		if err := described.Decode(got.body); err != nil {
			return err
		}
		s.columns = columnTypes(&described)
	}
	if tell && (got.kind == 'T' || !r.simple) {
		r.out.Message(got.kind, got.body)
	}
	return nil
}

func (r *relay) readRows(ctx context.Context) error {
	result := r.result()
	for {
		kind, size, err := r.next()
		if err != nil {
			return err
		}
		switch kind {
		case 'D', 'd':
			if err := r.admitRow(ctx, result, size); err != nil {
				r.link.unread = size // dropped only once the server has been told to stop
				return err
			}
			if err := r.link.in.CopyBody(r.out, kind, size); err != nil {
				return err
			}
		case 'H', 'c':
			body, err := r.link.body(size)
			if err != nil {
				return err
			}
			if kind == 'H' {
				r.copying = &copying{binary: len(body) > 0 && body[0] == 1, header: r.judged.Header}
				r.out.Message(kind, body)
			}
		case 'C', 's', 'I':
			body, err := r.link.body(size)
			r.ending, r.endingBody = kind, append(r.endingBody, body...)
			return err
		default:
			return unexpected(kind)
		}
	}
}

// admitRow decides on a row by its header, before any of it is read.
func (r *relay) admitRow(ctx context.Context, result *upstream.Result, size int) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if r.out.Err() != nil {
		return upstream.ErrClientGone
	}
	count, rows := r.run.Meter.Row, int64(1)
	if r.copying != nil && r.copying.framing(size, r.rows) {
		count, rows = r.run.Meter.Extra, 0
	}
	if refusal := count(result, int64(size)); refusal != nil {
		return refusal
	}
	r.rows += rows
	return nil
}

// framing reports whether a CopyData message, which follows so many rows, holds no row itself.
func (c *copying) framing(size int, rows int64) bool {
	if c.binary && rows == 0 {
		return size == len(binaryCopyHeader+binaryCopyTrailer)
	}
	header := c.header
	c.header = false
	return header || c.binary && size == len(binaryCopyTrailer)
}

// The start and the end of COPY's binary format.
const (
	binaryCopyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	binaryCopyTrailer = "\xff\xff"
)

// abandon tidies up after an exchange that the gateway stopped. The client's transaction goes on, and
// the server may have done more than the replies that were read have told.
func (r *relay) abandon(rule classify.Rule) {
	if m := r.messages; r.conn.link == r.link {
		if m.Parse && r.statement.link == nil {
			r.link.addClose('S', m.Statement)
		}
		if m.Bind && r.portal == nil {
			r.link.addClose('P', m.Portal)
		}
	}
	if result := r.result(); r.execute && result.Overflow == nil {
		result.Overflow = classify.Refuse(rule, "an earlier fetch from this cursor was stopped, so the next would skip rows; close it and open it again")
	}
}

// conclude ends the answer, given how the exchange went, and returns the error for the client.
func (r *relay) conclude(err error) error {
	result := r.result()
	if r.messages.Execute && r.portal != nil && result.Overflow != nil && (err == nil || errors.Is(err, result.Overflow)) {
		if warning := r.run.Meter.Truncate(result); warning != nil {
			r.truncate(warning)
			err = nil
		}
	}
	if err != nil || !r.messages.Execute {
		return r.serverError(err)
	}
	if r.copying != nil {
		r.out.Send(&pgproto3.CopyDone{})
	}
	r.portal.open = r.ending == 's'
	r.out.Message(r.ending, r.endingBody)
	return nil
}

// truncate makes up the end of a result that was cut short.
func (r *relay) truncate(warning *classify.Refusal) {
	tag := "SELECT "
	switch {
	case r.copying != nil:
		tag = "COPY "
		if r.copying.binary && r.rows == 0 { // the header comes with the first row
			r.out.Message('d', []byte(binaryCopyHeader))
		}
		if r.copying.binary {
			r.out.Message('d', []byte(binaryCopyTrailer))
		}
	case r.judged.Kind == classify.Fetch:
		tag = "FETCH "
	}
	signed := *warning
	signed.Call = r.run.Receipt.Call()
	notice := proto.ErrorOf(&signed, r.conn.Encoding())
	notice.Code = "01000"
	r.out.Warn(notice)
	r.ending, r.endingBody = 'C', []byte(tag+strconv.FormatInt(r.rows, 10)+"\x00")
}

// serverError readies an error for the client, if it is the server's. Its position is made to count
// from the start of the client's message; and since it can quote data, it draws on the same limits.
func (j *job) serverError(err error) error {
	failure, ok := errors.AsType[*proto.Error](err)
	if !ok {
		return err
	}
	if refusal := j.run.Meter.Extra(&upstream.Result{}, int64(len(failure.Message)+len(failure.Detail))); refusal != nil {
		return proto.Errorf(failure.Code, "%s", refusal.Error())
	}
	if failure.Position > 0 {
		failure.Position += int32(j.offset) //nolint:gosec // within max_statement_bytes
	}
	return failure
}
