package session

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// foundRows is the value of FOUND_ROWS(). Each SELECT of the gateway's own overwrites the server's, and an EXPLAIN can.
type foundRows struct {
	place place
	count uint64 // if the place is inSession
}

type place int

const (
	onServer place = iota
	inSession
	lost
)

// maxFoundRows is the largest count that is given back to the server, which counts up to it in a fifth of a second.
const maxFoundRows = 1_000_000

var errFoundRows = classify.Refuse(classify.RuleStatement,
	"FOUND_ROWS() is not known after a query that was stopped, or after what the gateway has had to run since; ask right after the query, or use COUNT(*)")

// Left is what a client's last statements have left on the server, read before that is overwritten.
type Left struct {
	found foundRows
	conditions
}

// Read returns the questions that fill it in. The conditions are worth asking for only on MariaDB,
// which keeps them until a statement uses a table. MySQL's are taken with each statement's answer.
func (l *Left) Read(withConditions bool) (questions []Question) {
	if withConditions {
		questions = append(questions, Question{ShowWarnings, func(table *proto.Table, refusal error) error {
			if refusal == nil {
				l.conditions = conditionsOf(table, 0)
			}
			return refusal
		}})
	}
	return append(questions, selectBytes([]string{"FOUND_ROWS()", "@@warning_count"}, func(values []proto.Value) error {
		count, err := strconv.ParseUint(values[0].Text(), 10, 64)
		if l.found.place = lost; err == nil {
			l.found = foundRows{inSession, count}
		}
		if all, _ := strconv.Atoi(values[1].Text()); withConditions { // anything else counts as none
			l.unlisted = max(all-len(l.listed), 0)
		}
		return nil
	}))
}

// keep takes from left, which may be nil, whatever the session has relied on the server for.
func (s *Session) keep(left *Left) {
	if left == nil {
		left = &Left{found: foundRows{place: lost}}
	}
	if s.found.place == onServer {
		s.found = left.found
	}
	if s.last.count() == 0 {
		s.last.conditions = left.conditions
	}
}

func (s *Session) hold(withConditions bool) []Question {
	left := new(Left)
	questions := left.Read(withConditions)
	final := &questions[len(questions)-1]
	read := final.read
	final.read = func(table *proto.Table, refusal error) error {
		err := read(table, refusal)
		if err == nil {
			s.keep(left)
		}
		return err
	}
	return questions
}

// HoldFoundRows returns the questions that take the count from the server, ahead of a statement that may overwrite it.
func (s *Session) HoldFoundRows() []Question {
	if s.found.place != onServer {
		return nil
	}
	return s.hold(false)
}

// BeforeEstimate is HoldFoundRows for an EXPLAIN, whose planner runs subqueries. It spares the questions
// if the step is about to replace the count.
func (s *Session) BeforeEstimate(step *Step) []Question {
	if !step.Traits.ReadsFoundRows && step.Traits.FoundRows == classify.SetsFoundRows {
		s.found = foundRows{place: lost}
	}
	return s.HoldFoundRows()
}

// RestoreFoundRows returns the questions that give the count back to the server, if the step asks for it,
// or if only the server can tell whether the step replaces it. They have it skip to that row of a join of
// ten-row tables. For an estimate the session keeps its own copy.
func (s *Session) RestoreFoundRows(step *Step, forEstimate bool) (questions []Question) {
	count := s.found.count
	if s.found.place != inSession || !step.Traits.ReadsFoundRows && (forEstimate || step.Traits.FoundRows != classify.MaySetFoundRows) {
		return nil
	}
	query := fmt.Sprintf("SELECT 1 LIMIT %d", count)
	switch {
	case count > maxFoundRows:
		s.found = foundRows{place: lost}
		return nil
	case count > 1:
		if s.login.MariaDB { // where any table wipes the conditions
			questions = s.hold(true)
		}
		skipped := strconv.FormatUint(count-1, 10)
		tables := make([]string, len(skipped))
		for i := range tables {
			tables[i] = fmt.Sprintf("(SELECT 1%s) digit%d", strings.Repeat(" UNION ALL SELECT 1", 9), i)
		}
		query = "SELECT 1 FROM " + strings.Join(tables, ", ") + " LIMIT " + skipped + ", 1"
	}
	return append(questions, Question{query, func(_ *proto.Table, refusal error) error {
		if refusal != nil { // the client's max_join_size can forbid it
			s.found = foundRows{place: lost}
		} else if !forEstimate {
			s.found = foundRows{place: onServer}
		}
		return nil
	}})
}

// noteFoundRows follows what a client's statement has done to a count that the server did not have.
func (s *Session) noteFoundRows(step *Step, failure error) {
	switch {
	case s.found.place == onServer || step.Traits.FoundRows != classify.SetsFoundRows:
	case failure == nil:
		s.found = foundRows{place: onServer}
	default: // it depends on how far the statement got
		s.found = foundRows{place: lost}
	}
}
