package session

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

var (
	timeouts = upstream.Timeouts{Statement: 30 * time.Second}
	utf8mb4  = Lexing{SQLMode: "STRICT_TRANS_TABLES", Client: "utf8mb4", Collation: "utf8mb4_general_ci", Results: "utf8mb4"}
)

// threeHeld is a gate that lets a session hold three things.
type threeHeld struct{ upstream.Gate }

func (threeHeld) CheckHeld(count int, _ int64) error {
	if count > 3 {
		return classify.Refuse(classify.RuleBudget, "too many")
	}
	return nil
}

// A client drives a session as package mysql does, with a server that answers as it is told to.
type client struct {
	*Session
	t *testing.T
	// outcome and failure are the server's answer to the next statement.
	outcome Outcome
	failure error
	// values has the server's answers to the session's questions, by expression.
	values map[string]string
	// step, state, end and asked are from the last statement.
	step  *Step
	state State
	end   proto.End
	asked []string
}

func connect(t *testing.T, mariadb bool) *client {
	login := Login{MariaDB: mariadb, Database: "shop", Lexing: utf8mb4, Autocommit: true, Isolation: repeatableRead}
	return &client{
		Session: New(Options{ID: 77, Database: "shop", MultiStatements: true, SessionTrack: true}, login), t: t,
		values: map[string]string{"FOUND_ROWS()": "17", "@@warning_count": "0"},
	}
}

func judge(sql string, state myclassify.Session) (*classify.Verdict, error) {
	return myclassify.Classify(sql, state, &classify.Policy{AllowFunctions: []string{"f"}}, nil), nil
}

func row(values ...string) (row []proto.Value) {
	for _, value := range values {
		row = append(row, proto.Value{Data: []byte(strings.TrimPrefix(value, "NULL")), Null: value == "NULL"})
	}
	return row
}

func warnings(levels ...string) *proto.Table {
	table := new(proto.Table)
	for i, level := range levels {
		table.Rows = append(table.Rows, row(level, fmt.Sprint(1001+i), "message"))
	}
	return table
}

// ask answers questions from c.values.
func (c *client) ask(questions []Question) {
	c.t.Helper()
	for _, q := range questions {
		c.asked = append(c.asked, q.SQL())
		table := new(proto.Table)
		if list, ok := strings.CutPrefix(q.SQL(), "SELECT CAST("); ok {
			var values []string
			for expression := range strings.SplitSeq(strings.TrimSuffix(list, " AS BINARY) LIMIT 1"), " AS BINARY), CAST(") {
				values = append(values, c.values[strings.TrimPrefix(expression, SystemVariable)])
			}
			table.Rows = append(table.Rows, row(values...))
		}
		if err := q.Answer(table, nil); err != nil {
			c.t.Fatalf("%s: %v", q.SQL(), err)
		}
	}
}

// query sends each text as a message, and returns how the last ended: "ok", or the rule or code of its error.
func (c *client) query(texts ...string) (ending string) {
	c.t.Helper()
	for _, sql := range texts {
		c.asked, ending = nil, "ok"
		verdict, _ := c.JudgeQuery(sql, judge)
		var err error
		if verdict.Refusal != nil {
			err = verdict.Refusal
		}
		for i := 0; err == nil && i < len(verdict.Statements); i++ {
			c.step = c.Step(upstream.Recorded{}, verdict, i)
			if err = c.perform(c.step); err == nil {
				c.end = c.Ending(c.step, c.end)
			}
		}
		if err != nil {
			c.Failed(err)
			ending = fmt.Sprint(proto.ErrorFor(err).Code)
		}
		if refusal, ok := errors.AsType[*classify.Refusal](err); ok {
			ending = string(refusal.Rule)
		}
	}
	return ending
}

func (c *client) perform(step *Step) (err error) {
	c.end = proto.End{}
	switch step.Kind {
	case classify.Read:
		return c.forward(step)
	case classify.Set:
		if err = c.CheckSet(step); err == nil && Forwarded(step.Statement) {
			err = c.forward(step)
			c.ask(c.ReadBack(step, err == nil))
		}
		if err != nil {
			return err
		}
		return c.Set(step)
	case classify.Use:
		c.state = c.State(step, timeouts)
		c.Used(step)
		return nil
	default:
		snapshot, err := c.Control(step.Statement, threeHeld{})
		if snapshot {
			c.SnapshotTaken(c.failure)
		}
		return err
	}
}

func (c *client) forward(step *Step) error {
	if err := c.Lost(); err != nil {
		return err
	}
	c.state = c.State(step, timeouts)
	c.ask(c.RestoreFoundRows(step, false))
	questions, err := c.RestoreLast(step, true)
	if err != nil {
		return err
	}
	c.ask(questions)
	outcome, failure := c.outcome, c.failure
	outcome.Sent, outcome.Completed, outcome.Rows = true, failure == nil, step.Kind == classify.Read
	c.outcome, c.failure, c.end = Outcome{}, nil, outcome.End
	c.Ran(step, &outcome, failure)
	return failure
}

// listed returns the rows with which the session itself answers a SHOW, or "server".
func (c *client) listed(sql string) string {
	verdict, _ := c.JudgeQuery(sql, judge)
	columns, rows, err := c.ShowConditions(c.Step(upstream.Recorded{}, verdict, 0))
	switch {
	case err != nil:
		return "refused"
	case columns == nil:
		return "server"
	}
	var fields []string
	for _, row := range rows {
		values, _ := proto.Shape{Columns: columns}.Row(row)
		fields = append(fields, values[min(1, len(values)-1)].Text())
	}
	return strings.Join(fields, " ")
}

var errServer = proto.Errorf(protocol.ER_BAD_FIELD_ERROR, "Unknown column")

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
