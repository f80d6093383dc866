package mysql

import (
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

var errNoEstimate = classify.Refuse(classify.RuleCost, "the planner gives no estimate for this statement, so max_cost cannot be checked; write it as a plain SELECT")

var (
	// hasSource matches every query that has anything to scan, and some that do not.
	hasSource = regexp.MustCompile(`(?i)from|table`)
	fromDual  = regexp.MustCompile(`(?i)\sfrom\s+dual$`)
	isShow    = regexp.MustCompile(`(?i)^SHOW\b`)
)

// checkCost asks the planner about a statement, and refuses it if that is over max_cost.
func (c *Conn) checkCost(j *job) error {
	if j.run.Limits.MaxCost <= 0 || !hasSource.MatchString(fromDual.ReplaceAllString(j.Plan, "")) {
		return nil
	}
	explain, estimate := "EXPLAIN FORMAT=JSON ", plannerCost
	if c.link.mariadb {
		explain, estimate = "EXPLAIN ", rowsExamined
	}
	if !c.link.mariadb || len(c.settings.planner) > 0 {
		if err := c.own(j.run.Context, c.pinPlanFormat); err != nil {
			return err
		}
	}
	if err := c.beforeExplain(j); err != nil {
		return err
	}
	var plan *table
	_, err := c.exchange(j.run, func(l *link) (_ proto.End, err error) {
		if l.disturbed = true; isShow.MatchString(j.body()) {
			plan, err = c.explainShow(l, j, explain+j.Plan)
		} else {
			plan, err = c.explain(l, j, explain+j.Plan)
		}
		return proto.End{}, err
	})
	if failure, ok := errors.AsType[*proto.Error](err); ok && failure.Code == protocol.ER_VIEW_NO_EXPLAIN {
		return classify.Refuse(classify.RuleCost, "max_cost cannot be checked, because the gateway's login may not EXPLAIN this view; ask the DBA to grant it SHOW VIEW")
	}
	if err != nil { // such as a misspelt column, which the statement itself would meet too
		return err
	}
	cost, ok := estimate(plan)
	if !ok {
		return errNoEstimate
	}
	if err := j.run.CheckCost(cost); err != nil || c.link.planPinned == nil {
		return err
	}
	// After an error this is left to guard, since it would wipe the error from SHOW WARNINGS.
	return c.own(j.run.Context, func(l *link) error {
		c.restorePlanFormat(l)
		return l.confirm()
	})
}

// beforeExplain saves FOUND_ROWS() from the subqueries that a planner runs, unless the statement is
// about to replace it. A planner also evaluates what the statement asks about the one before.
func (c *Conn) beforeExplain(j *job) error {
	if !j.asksFoundRows() && j.setsFoundRows() {
		c.found = foundRows{lost: true}
	} else if err := c.holdFoundRows(j.run.Context); err != nil {
		return err
	}
	if !j.Diagnostics {
		return nil
	}
	found := c.found
	err := c.restoreAftermath(j)
	if !c.found.lost {
		c.found = found
	}
	return err
}

// explainShow explains the condition of a SHOW, which no planner does by itself. Two rows stand in
// for the listing whose columns it may name: of one, the planner would make constants.
func (c *Conn) explainShow(l *link, j *job, text string) (*table, error) {
	database := c.session.Database
	if j.prepared != nil {
		database = j.prepared.database
	}
	listing, err := c.prepareIn(l, database, j.text())
	if err != nil {
		return nil, err
	}
	l.forget(listing.id)
	if len(listing.columns) > 0 {
		names := make([]string, len(listing.columns))
		for i, column := range listing.columns {
			names[i] = "_ascii'' AS `" + strings.ReplaceAll(column.Name(), "`", "``") + "`"
		}
		row := "SELECT " + strings.Join(names, ", ")
		text += " FROM (" + row + " UNION ALL " + row + ") listing"
	}
	plan, err := c.explain(l, j, text)
	if failure, ok := errors.AsType[*proto.Error](err); ok && failure.Code == protocol.ER_BAD_FIELD_ERROR {
		return &noRows, nil // a name that only the SHOW itself knows
	}
	return plan, err
}

// explain returns a plan, which is empty if the statement's parameters do not fit the query.
func (c *Conn) explain(l *link, j *job, text string) (*table, error) {
	if j.prepared == nil {
		return l.readTable(l.out.Command(protocol.COM_QUERY, text), false)
	}
	d, err := c.prepareIn(l, j.prepared.database, text)
	if err != nil {
		return nil, err
	}
	defer l.forget(d.id)
	if len(d.params) != len(j.execution.Params) {
		return &noRows, nil
	}
	return l.readTable(l.out.Execute(d.id, proto.Execution{Params: j.execution.Params}), true)
}

// planFormat names the variable that chooses the form of MySQL's plans. Only version 1 serves for an
// estimate: version 2 leaves out the subqueries that the planner has run by itself, whatever they cost.
const planFormat = "explain_json_format_version"

// pinPlanFormat asks for version 1, which a server that lacks the variable gives anyway, and for the
// server's own planner settings: the client's could bring an estimate to zero.
func (c *Conn) pinPlanFormat(l *link) error {
	l.planPinned = nil
	if !l.mariadb {
		if _, err := l.ask("SET SESSION " + planFormat + " = 1"); err == nil {
			l.planPinned = append(l.planPinned, planFormat)
		} else if broken(err) {
			return err
		}
	}
	for _, name := range c.settings.planner {
		if c.settings.server[name] != "" {
			l.say("SET SESSION " + name + " = DEFAULT")
			l.planPinned = append(l.planPinned, name)
		}
	}
	_, err := l.collect()
	return err
}

// restorePlanFormat queues the return to the client's own choices.
func (c *Conn) restorePlanFormat(l *link) {
	for _, name := range l.planPinned {
		l.say("SET SESSION " + name + " = " + cmp.Or(c.settings.server[name], "DEFAULT"))
	}
	l.planPinned = nil
}

// plannerCost reads MySQL's plan.
func plannerCost(plan *table) (float64, bool) {
	var root map[string]any
	if len(plan.rows) != 1 || json.Unmarshal(plan.rows[0][0].Data, &root) != nil {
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
func rowsExamined(plan *table) (total float64, ok bool) {
	column := func(name string) int {
		return slices.IndexFunc(plan.columns, func(c proto.Column) bool { return c.Name() == name })
	}
	id, kind, rows := column("id"), column("select_type"), column("rows")
	if min(id, kind, rows) < 0 || len(plan.rows) == 0 {
		return 0, false
	}
	joined := map[string]float64{} // by the id of each SELECT
	outer := 1.0                   // a plan does not say which query is around a subquery, so this is the largest so far
	for _, row := range plan.rows {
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
