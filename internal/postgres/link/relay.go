package link

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Results is the way to the client. The gate counts what takes it, and an error stops the run.
type Results interface {
	// Reply passes on a message that holds no data.
	Reply(proto.Reply)
	// Notice passes on a notice, which can quote data.
	Notice(*upstream.Result, proto.Reply) error
	// Admit decides on a row by its header. Row then passes it on, and its error is that of reading it.
	Admit(*upstream.Result, proto.Row) error
	Row(proto.Row) error
}

// A relay sends a request's messages, and hands the replies on.
type relay struct {
	*session.Request
	session.Outcome
	ctx  context.Context
	link *Link
	out  Results
	text string
	// name is the statement's on the server. parses is set if the server has to be given its text.
	name   string
	parses bool
	// binary and header describe a COPY. header is set while the line of column names is still to come.
	binary, header bool
	// deaf is set if the relay stopped reading at a notice.
	deaf bool
}

// Run has the server carry out a request in the session's state, and hands the answer to out.
func (l *Link) Run(run *upstream.Run, state session.State, request *session.Request, out Results) (session.Outcome, error) {
	r := relay{Request: request, ctx: run.Context, link: l, out: out, text: request.Plan.WholeText(), name: request.Statement}
	if err := r.ready(run, state); err != nil {
		return r.Outcome, err
	}
	x := exchange{state: state, ends: r.Ends, send: r.send, read: r.read}
	switch {
	case r.Creates != nil:
		x.replaces = r.Creates.Name
		x.ends = r.Ends && !l.shared() // or the statement would be left there
	case r.parses:
		x.replaces = r.name
	}
	err := l.exchange(run, &x)
	r.Sent, r.Completed, r.Ended, r.Reported = true, x.completed, !l.inTransaction, l.reported
	if r.Plan.Kind == classify.SetConfig && l.inTransaction {
		l.unsure = true // the server read the client's own spelling; however it did, the judged value is the one to hold
	}
	if failure, ok := errors.AsType[*proto.Error](err); ok {
		failure.Position = int32(r.Plan.Position(r.text, int(failure.Position), state.Encoding == "UTF8")) //nolint:gosec // within max_statement_bytes
	}
	if r.deaf {
		r.abandon()
	}
	if err == nil && l.inTransaction {
		err = l.checkLexing(state.Encoding, r.Plan.Statement)
	}
	return r.Outcome, err
}

// abandon tidies up after a notice has hit a cap. The server may have gone on to make what the
// request asked for, and the replies that would tell were not read.
func (r *relay) abandon() {
	if r.Bind && !r.Bound {
		r.link.addClose('P', r.Portal)
	}
	if r.parses && r.name != "" && !r.link.has(r.Prepared) || r.Creates != nil {
		r.link.Close()
	}
}

// ready takes the steps that must come before a request is sent, and says if it must not be.
func (r *relay) ready(run *upstream.Run, state session.State) error {
	l := r.link
	if commits(r.text) {
		return errCommits
	}
	if r.Unknown && l.shared() {
		if err := l.checkNoHeldCursor(run, state, r.Plan.Name); err != nil {
			return err
		}
	}
	if err := l.restore(run, state, r.Executes); err != nil {
		return err
	}
	switch own := r.Prepared; {
	case own.Object == nil:
	case own.Object.ByPrepare:
		if err := l.restore(run, state, own); err != nil {
			return err
		}
	case r.Parse || !l.has(own):
		if r.parses = true; l.shared() {
			r.name = ""
		}
		if own.Unreadable != nil {
			return own.Unreadable
		}
	}
	if !r.Bind || r.Plan.Kind == classify.Prepare || r.Plan.Plan == "" || !run.Gate.LimitsCost() {
		return nil
	}
	cost, err := l.estimate(run, state, r.Request)
	if err != nil {
		return err
	}
	return run.Gate.CheckCost(cost)
}

// checkLexing makes sure that the server still reads text as the classifier does. Only a function
// that no parse tree shows can have changed that.
func (l *Link) checkLexing(encoding string, ran *classify.Statement) error {
	asked := slices.ContainsFunc(ran.Settings, func(s classify.Setting) bool { return s.Name == "client_encoding" })
	if l.reported["standard_conforming_strings"] != "on" || l.reported["client_encoding"] != encoding && !asked {
		return l.lose(errors.New("something on the server changed standard_conforming_strings or client_encoding"))
	}
	return nil
}

// describes reports whether the server is asked to describe the statement. It is when that is prepared
// for later, since the log needs the types of binary parameters, and when it is prepared again.
func (r *relay) describes() bool {
	return r.DescribeStatement || r.parses && (!r.Parse || !r.Bind)
}

// asQuery reports whether the statement has to go in a Query message, as it came: only there does
// EXPLAIN (GENERIC_PLAN) take parameters without values. With no semicolon inside, it is still one
// statement however the server reads it.
func (r *relay) asQuery() bool {
	return r.Simple && r.Plan.Kind == classify.Read && r.Plan.Params > 0 && !strings.Contains(strings.TrimRight(r.text, "; \t\r\n"), ";")
}

func (r *relay) send() {
	l := r.link
	if r.asQuery() {
		l.add(&pgproto3.Query{String: r.text})
		l.queried = true
		return
	}
	if r.parses {
		l.add(&pgproto3.Parse{Name: r.name, Query: r.text, ParameterOIDs: r.Object.Types})
	}
	if r.describes() {
		l.add(&pgproto3.Describe{ObjectType: 'S', Name: r.name})
	}
	if r.Bind {
		l.add(&pgproto3.Bind{
			PreparedStatement: r.name, DestinationPortal: r.Portal,
			ParameterFormatCodes: r.Formats, Parameters: r.Values, ResultFormatCodes: r.ResultFormats,
		})
	}
	if r.DescribePortal {
		l.add(&pgproto3.Describe{ObjectType: 'P', Name: r.Portal})
	}
	if r.Execute {
		// The client's own row limit, not max_rows: with any limit the server gives up parallel plans.
		l.add(&pgproto3.Execute{Portal: r.Portal, MaxRows: r.MaxRows})
	}
}

func (r *relay) read() error {
	if r.asQuery() {
		r.Bound = true
		if err := r.readColumns(true); err != nil {
			return err
		}
		return r.readRows()
	}
	if err := r.readStatement(); err != nil {
		return err
	}
	if r.Bind {
		if _, err := r.expect("2"); err != nil {
			return err
		}
		r.Bound = true
		r.out.Reply(proto.BindComplete)
	}
	if r.DescribePortal {
		if err := r.readColumns(true); err != nil {
			return err
		}
	}
	if r.Execute {
		return r.readRows()
	}
	return nil
}

// readStatement reads the replies to Parse, and to Describe of the statement.
func (r *relay) readStatement() error {
	if r.parses {
		if _, err := r.expect("1"); err != nil {
			return err
		}
		r.link.remember(r.name, nil, "")
	}
	if r.Parsed = r.Parse; r.Parsed {
		r.out.Reply(proto.ParseComplete)
	}
	if r.describes() {
		got, err := r.expect("t")
		if err != nil {
			return err
		}
		var described pgproto3.ParameterDescription
		if err := described.Decode(got.Body); err != nil {
			return err
		}
		r.Object.Types = described.ParameterOIDs
		if r.DescribeStatement {
			r.out.Reply(got)
		}
		if err := r.readColumns(r.DescribeStatement); err != nil {
			return err
		}
	}
	if r.parses {
		r.link.remember(r.name, r.Object, r.text)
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
		if err := r.out.Notice(r.Result, proto.Reply{Kind: kind, Body: fields}); err != nil {
			r.deaf = true
			return 0, 0, err
		}
	}
}

// expect reads a message that must be of one of the kinds.
func (r *relay) expect(kinds string) (proto.Reply, error) {
	kind, size, err := r.next()
	if err != nil {
		return proto.Reply{}, err
	}
	if strings.IndexByte(kinds, kind) < 0 {
		return proto.Reply{}, unexpected(kind)
	}
	body, err := r.link.body(size)
	return proto.Reply{Kind: kind, Body: body}, err
}

func (r *relay) readColumns(tell bool) error {
	got, err := r.expect("Tn")
	if err != nil {
		return err
	}
	if r.Object != nil && !r.Simple && (r.parses || r.Object.Columns == nil) {
		if err := checkColumns(r.Object, got); err != nil {
			return err
		}
	}
	if r.Plan.Named { // or psqlODBC and pgJDBC would look each table up, which a login without free SQL may not
		if got, err = proto.WithoutOrigins(got); err != nil {
			return err
		}
	}
	if tell {
		r.out.Reply(got)
	}
	return nil
}

func (r *relay) readRows() error {
	for {
		kind, size, err := r.next()
		if err != nil {
			return err
		}
		if kind == 'D' || kind == 'd' {
			if err := r.pass(proto.Row{Kind: kind, Size: size, From: r.link.in, Framing: r.framing(size), Fetched: r.Plan.Kind == classify.Fetch}); err != nil {
				return err
			}
			continue
		}
		body, err := r.link.body(size)
		switch {
		case err != nil:
			return err
		case kind == 'H':
			r.Copying, r.binary, r.header = true, len(body) > 0 && body[0] == 1, r.Plan.Header
			r.out.Reply(proto.Reply{Kind: kind, Body: body})
		case kind == 'c': // the front ends a COPY once the result is known to be whole
		case kind == 'C', kind == 's', kind == 'I':
			if r.Creates != nil {
				r.link.remember(r.Creates.Name, r.Creates, r.text)
			}
			r.Ending = proto.Reply{Kind: kind, Body: slices.Clone(body)}
			return nil
		default:
			return unexpected(kind)
		}
	}
}

func (r *relay) pass(row proto.Row) error {
	err := r.ctx.Err()
	if err != nil {
		err = context.Cause(r.ctx)
	} else {
		err = r.out.Admit(r.Result, row)
	}
	if err != nil {
		r.link.unread = row.Size // dropped only once the run has been stopped
		return err
	}
	if !row.Framing {
		r.Rows++
	}
	return r.out.Row(row)
}

// framing reports whether the next message of a COPY holds no row itself.
func (r *relay) framing(size int) bool {
	if r.binary && r.Rows == 0 {
		return size == len(proto.BinaryCopyHeader+proto.BinaryCopyTrailer)
	}
	header := r.header
	r.header = false
	return header || r.binary && size == len(proto.BinaryCopyTrailer)
}
