package link

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

var (
	errNoEstimate = classify.Refuse(classify.RuleCost, "the planner gives no estimate for this statement, so max_cost cannot be checked; write it as a plain SELECT")
	errNoShowView = classify.Refuse(classify.RuleCost, "max_cost cannot be checked, because the gateway's login may not EXPLAIN this view; ask the DBA to grant it SHOW VIEW")
)

// planFormat chooses the form of MySQL's plans. Only version 1 serves for an estimate: version 2 leaves
// out the subqueries that the planner has run by itself, whatever they cost.
var planFormat = session.Setting{Name: "@@session.explain_json_format_version", Literal: "1"}

// ForEstimate returns the state to Align with before Estimate.
func (l *Link) ForEstimate(state session.State) session.State {
	state = state.ForEstimate()
	if l.planFormats {
		state.Settings = state.Settings.With(planFormat)
	}
	return state
}

// Estimate asks the planner about a step. Its error can be one that the statement itself would meet, such
// as a misspelt column.
func (l *Link) Estimate(run *upstream.Run, step *session.Step) (float64, session.Outcome, error) {
	text, estimate := "EXPLAIN FORMAT=JSON "+step.CostQuery(), plannerCost
	if l.Login.MariaDB {
		text, estimate = "EXPLAIN "+step.CostQuery(), rowsExamined
	}
	explain := l.explain
	if step.Traits.Show {
		explain = l.explainShow
	}
	plan, outcome, err := explain(run, step, text)
	outcome.Sent, outcome.Completed, l.disturbed = false, false, true
	switch failure, refused := errors.AsType[*proto.Error](err); {
	case refused && failure.Code == protocol.ER_VIEW_NO_EXPLAIN:
		return 0, outcome, errNoShowView
	case err != nil:
		return 0, outcome, err
	}
	cost, ok := estimate(plan)
	if !ok {
		err = errNoEstimate
	}
	return cost, outcome, err
}

// explainShow explains the condition of a SHOW, which no planner does by itself. Two rows stand in
// for the listing whose columns it may name: of one, the planner would make constants.
func (l *Link) explainShow(run *upstream.Run, step *session.Step, text string) (*proto.Table, session.Outcome, error) {
	id, listing, outcome, err := l.prepare(run, step.Text(), false)
	if err != nil {
		return nil, outcome, err
	}
	l.forget(id)
	if len(listing.Columns) > 0 {
		names := make([]string, len(listing.Columns))
		for i, column := range listing.Columns {
			names[i] = "_ascii'' AS " + upstream.Quote(classify.MySQL, column.Name())
		}
		row := "SELECT " + strings.Join(names, ", ")
		text += " FROM (" + row + " UNION ALL " + row + ") listing"
	}
	plan, outcome, err := l.explain(run, step, text)
	if failure, ok := errors.AsType[*proto.Error](err); ok && failure.Code == protocol.ER_BAD_FIELD_ERROR {
		return &noRows, outcome, nil // a name that only the SHOW itself knows
	}
	return plan, outcome, err
}

// explain returns a plan, which is empty if the statement's parameters do not fit the query.
func (l *Link) explain(run *upstream.Run, step *session.Step, text string) (plan *proto.Table, _ session.Outcome, _ error) {
	send := func() byte { return l.out.Command(protocol.COM_QUERY, text) }
	if step.Prepared != nil {
		id, d, outcome, err := l.prepare(run, text, false)
		if err != nil {
			return nil, outcome, err
		}
		defer l.forget(id)
		if len(d.Params) != len(step.Execution.Params) {
			return &noRows, outcome, nil
		}
		send = func() byte { return l.out.Execute(id, proto.Execution{Params: step.Execution.Params}) }
	}
	outcome, err := l.exchange(run, exchange{send: send, read: func(sequence byte) (_ proto.End, err error) {
		plan, err = l.readTable(sequence, step.Prepared != nil)
		return proto.End{}, err
	}})
	return plan, outcome, err
}

// plannerCost reads MySQL's plan.
func plannerCost(plan *proto.Table) (float64, bool) {
	var root map[string]any
	if len(plan.Rows) != 1 || json.Unmarshal(plan.Rows[0][0].Data, &root) != nil {
		return 0, false
	}
	return blockCost(root, 1), root["query_block"] != nil
}

// blockCost adds up the query blocks, whose own costs leave out their subqueries. One
// that depends on the block around it counts once for each row of that, of which there are outer.
func blockCost(node any, outer float64) (cost float64) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			cost += blockCost(item, outer)
		}
	case map[string]any:
		block, isBlock := node["query_block"].(map[string]any)
		if !isBlock {
			for _, child := range node {
				cost += blockCost(child, outer)
			}
			return cost
		}
		info, _ := block["cost_info"].(map[string]any)
		cost = numberIn(info["query_cost"]) + blockCost(block, max(rowsProduced(block), 1))
		if node["dependent"] == true {
			cost *= outer
		}
	}
	return cost
}

// rowsProduced returns the most rows that any step of a block's own join yields.
func rowsProduced(node any) (rows float64) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			rows = max(rows, rowsProduced(item))
		}
	case map[string]any:
		rows = numberIn(node["rows_produced_per_join"])
		for key, child := range node {
			if key != "query_block" {
				rows = max(rows, rowsProduced(child))
			}
		}
	}
	return rows
}

// numberIn reads a number that a plan gives with or without quotes. Anything else is zero.
func numberIn(value any) (number float64) {
	switch value := value.(type) {
	case float64:
		number = value
	case string:
		number, _ = strconv.ParseFloat(value, 64)
	}
	return number
}

// rowsExamined stands in for a cost on MariaDB, whose plans have none. In a join each table is read
// once for each row of those before it, and a dependent subquery once for each row of the query around it.
func rowsExamined(plan *proto.Table) (total float64, ok bool) {
	column := func(name string) int {
		return slices.IndexFunc(plan.Columns, func(c proto.Column) bool { return c.Name() == name })
	}
	id, kind, rows := column("id"), column("select_type"), column("rows")
	if min(id, kind, rows) < 0 || len(plan.Rows) == 0 {
		return 0, false
	}
	joined := map[string]float64{} // by the id of each SELECT
	outer := 1.0                   // a plan does not say which query is around a subquery, so this is the largest so far
	for _, row := range plan.Rows {
		query, selectType := row[id].Text(), row[kind].Text()
		dependent := strings.HasPrefix(selectType, "DEPENDENT") || strings.HasPrefix(selectType, "UNCACHEABLE")
		if joined[query] == 0 {
			if joined[query] = 1; dependent {
				joined[query] = outer
			}
		}
		count, _, _ := strings.Cut(row[rows].Text(), " ") // a rowid filter adds a percentage
		if count != "" {
			n, err := strconv.ParseFloat(count, 64)
			if err != nil {
				return 0, false
			}
			joined[query] *= max(n, 1)
		}
		if total += joined[query]; !dependent {
			outer = max(outer, joined[query])
		}
	}
	return total, true
}
