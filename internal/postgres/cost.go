package postgres

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
)

const explain = "EXPLAIN (FORMAT JSON) "

// The first cost in a plan is the whole plan's. No name can pass for one, since JSON escapes its line breaks.
var totalCost = regexp.MustCompile(`\n *"Total Cost": ([0-9.e+]+)`)

// checkCost asks the planner about a query that is about to be bound, if max_cost is set.
func (c *Conn) checkCost(j *job) error {
	m, l := j.messages, c.link
	if j.run.Limits.MaxCost == 0 || !m.Bind || j.judged.Plan == "" || j.judged.Kind == classify.Prepare {
		return nil
	}
	if j.statement.byPrepare || j.statement.encoding != c.Encoding() {
		return classify.Refuse(classify.RuleCost, "the cost of a statement prepared in this way cannot be estimated; prepare it again")
	}
	send := func() {
		l.add(&pgproto3.Parse{Name: ownName, Query: explain + j.judged.Plan, ParameterOIDs: j.statement.types})
		l.add(&pgproto3.Bind{PreparedStatement: ownName, DestinationPortal: ownName, ParameterFormatCodes: m.Formats, Parameters: m.Values})
		l.add(&pgproto3.Execute{Portal: ownName})
		l.closeOwn()
	}
	var plan []byte
	read := func(context.Context) error {
		if err := l.skipOwn(2); err != nil {
			return err
		}
		for {
			kind, size, err := l.next()
			if err == nil && kind == 'D' {
				plan, err = l.in.Prefix(size, maxReport)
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
	if err := c.exchange(j.run, &exchange{send: send, read: read}); err != nil {
		// The query itself would have failed in the same way.
		if failure, ok := errors.AsType[*proto.Error](err); ok && failure.Position > 0 {
			before, _, _ := strings.Cut(j.SQL(), j.judged.Plan)
			failure.Position += int32(characters(before, c.Encoding()) - len(explain)) //nolint:gosec // within max_statement_bytes
		}
		return j.serverError(err)
	}
	if found := totalCost.FindSubmatch(plan); found != nil {
		if estimate, err := strconv.ParseFloat(string(found[1]), 64); err == nil {
			return j.run.CheckCost(estimate)
		}
	}
	return classify.Refuse(classify.RuleCost, "the planner gave no estimate for this statement; send it as a plain SELECT")
}
