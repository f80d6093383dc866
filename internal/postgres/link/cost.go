package link

import (
	"errors"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

const explain = "EXPLAIN (FORMAT JSON) "

// The first cost in a plan is the whole plan's. No name can pass for one, since JSON escapes its line breaks.
var totalCost = regexp.MustCompile(`\n *"Total Cost": ([0-9.e+]+)`)

// estimate returns the planner's cost of a query that is about to be bound.
func (l *Link) estimate(run *upstream.Run, state session.State, r *session.Request) (float64, error) {
	if r.Object.ByPrepare || r.Unreadable != nil {
		return 0, classify.Refuse(classify.RuleCost, "the cost of a statement prepared in this way cannot be estimated; prepare it again")
	}
	query := r.Plan.CostQuery()
	plan, err := l.firstRow(run, state.ForEstimate(),
		&pgproto3.Parse{Query: explain + query, ParameterOIDs: r.Object.Types},
		&pgproto3.Bind{DestinationPortal: ownPortal, ParameterFormatCodes: r.Formats, Parameters: r.Values})
	if failure, ok := errors.AsType[*proto.Error](err); ok { // the query itself would have failed in the same way
		failure.Position = int32(r.Plan.Position(query, max(int(failure.Position)-len(explain), 0), state.Encoding == "UTF8")) //nolint:gosec // within max_statement_bytes
	}
	if err != nil {
		return 0, err
	}
	if found := totalCost.FindSubmatch(plan); found != nil {
		if estimate, err := strconv.ParseFloat(string(found[1]), 64); err == nil {
			return estimate, nil
		}
	}
	return 0, classify.Refuse(classify.RuleCost, "the planner gave no estimate for this statement; send it as a plain SELECT")
}

// checkNoHeldCursor keeps a session from the cursors that others have left on a shared connection.
func (l *Link) checkNoHeldCursor(run *upstream.Run, state session.State, name string) error {
	query := "SELECT 1 FROM pg_catalog.pg_cursors WHERE is_holdable AND name OPERATOR(pg_catalog.=) " + l.literal(name)
	row, err := l.firstRow(run, state, &pgproto3.Parse{Query: query}, &pgproto3.Bind{DestinationPortal: ownPortal})
	if err == nil && row != nil {
		return proto.Errorf("34000", `cursor "%s" does not exist`, name)
	}
	return err
}

// firstRow runs a query for the gateway's own use, and returns the start of its first row, or nil.
func (l *Link) firstRow(run *upstream.Run, state session.State, parse *pgproto3.Parse, bind *pgproto3.Bind) (row []byte, err error) {
	send := func() {
		l.add(parse)
		l.add(bind)
		l.add(&pgproto3.Execute{Portal: ownPortal})
		l.addClose('P', ownPortal)
	}
	read := func() error {
		for {
			kind, size, err := l.next()
			if err == nil && kind == 'D' {
				row, err = l.in.Prefix(size, maxReport)
				return err
			}
			if err == nil {
				err = l.in.Skip(size)
			}
			if err != nil || kind == 'C' {
				return err
			}
		}
	}
	err = l.exchange(run, &exchange{state: state, send: send, read: read})
	return row, err
}
