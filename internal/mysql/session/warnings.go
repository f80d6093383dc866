package session

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// last is what the client's last statement left for SHOW WARNINGS, @@warning_count and ROW_COUNT(). The
// gateway's own statements overwrite the server's copy, and the server knows nothing of refusals.
type last struct {
	// conditions is empty if there are none, or if the server can be relied on to keep them.
	conditions
	// rowCount is -1 after a result set or an error, 1 after a SELECT ... INTO that found its row, and otherwise 0.
	rowCount int
	// onServer is set if the statement was the server's to answer.
	onServer bool
}

type conditions struct {
	listed []condition
	// unlisted counts the warnings that there were beyond those, unless uncounted is set.
	unlisted  int
	uncounted bool
}

// A condition is a row of SHOW WARNINGS.
type condition struct{ level, code, message string }

func (c *conditions) count() int { return len(c.listed) + c.unlisted }

const (
	// ShowWarnings asks for as many conditions as MySQL keeps by default, which is maxListed.
	ShowWarnings = "SHOW WARNINGS LIMIT 1024"
	maxListed    = 1024
)

// conditionsOf reads the answer to ShowWarnings. count is how many the statement told of, which an error does not.
func conditionsOf(table *proto.Table, count uint16) (c conditions) {
	for _, row := range table.Rows {
		if len(row) == 3 {
			c.listed = append(c.listed, condition{row[0].Text(), row[1].Text(), row[2].Text()})
		}
	}
	c.unlisted = max(int(count)-len(c.listed), 0)
	c.uncounted = count == math.MaxUint16 || count == 0 && len(c.listed) == maxListed
	return c
}

// answered notes a statement that the gateway has carried out itself. On MariaDB such a one leaves the conditions.
func (s *Session) answered() {
	if !s.login.MariaDB {
		s.last.conditions = conditions{}
	}
	s.last.rowCount, s.last.onServer = 0, false
}

// Pinged notes a COM_PING, which leaves the conditions and resets ROW_COUNT().
func (s *Session) Pinged() { s.last.rowCount, s.last.onServer = 0, false }

func (s *Session) noteLast(step *Step, outcome *Outcome, failure error) {
	was := s.last
	s.last = last{onServer: true}
	if outcome.Rows || failure != nil {
		s.last.rowCount = -1
	} else if outcome.Affected > 0 {
		s.last.rowCount = 1
	}
	usesTable := step.Traits.Scans || len(step.References) > 0 || step.Traits.Show && step.Traits.Conditions == nil
	switch {
	case outcome.Conditions != nil:
		s.last.conditions = conditionsOf(outcome.Conditions, outcome.Warnings)
	case !s.login.MariaDB && failure == nil && step.Prepared != nil && !step.runs && outcome.Rows: // a fetch leaves those of the execution
		s.last.conditions, s.last.onServer = was.conditions, was.count() == 0
	case s.login.MariaDB && failure == nil && (outcome.Warnings == 0 && !usesTable || step.Traits.Conditions != nil):
		s.last.conditions, s.last.onServer = was.conditions, was.count() == 0
	}
	if failure == nil && !step.runs && !outcome.Rows { // preparing leaves ROW_COUNT() alone
		s.last.rowCount, s.last.onServer = was.rowCount, false
	}
}

// Failed notes the error that a call has ended in, so that SHOW WARNINGS and SHOW ERRORS can show it.
func (s *Session) Failed(err error) {
	if _, fromServer := errors.AsType[*proto.Error](err); !fromServer || !s.last.onServer {
		s.noteOwn("Error", err)
	}
}

// Refused notes an error of the server's that came before the client's statement was sent, and returns it.
func (s *Session) Refused(err error) error {
	s.last.onServer = false
	return err
}

// Truncated notes the warning with which a result was cut short, and returns the packet to end it with.
func (s *Session) Truncated(warning *classify.Refusal) proto.End {
	s.noteOwn("Warning", warning)
	return proto.End{Rows: true, Warnings: 1}
}

func (s *Session) noteOwn(level string, err error) {
	failure := proto.ErrorFor(err)
	s.last = last{rowCount: -1, conditions: conditions{listed: []condition{{level, strconv.Itoa(int(failure.Code)), failure.Message}}}}
}

var errUncounted = classify.Refuse(classify.RuleStatement, "the last statement had more warnings than the gateway can count; use SHOW WARNINGS to see the first of them")

var errRowCount = classify.Refuse(classify.RuleStatement, "ROW_COUNT() is not known after SELECT ... INTO; use FOUND_ROWS(), or the count of affected rows in its answer")

// RestoreLast returns the questions that have the server look as the client's last statement left it, for
// a step that asks. disturbed says whether the link has sent anything since. It follows RestoreFoundRows.
func (s *Session) RestoreLast(step *Step, disturbed bool) ([]Question, error) {
	switch {
	case step.Traits.ReadsFoundRows && s.found.place == lost:
		return nil, errFoundRows
	case !step.Diagnostics || s.last.onServer && !disturbed:
		return nil, nil
	case s.last.uncounted && step.Traits.ReadsWarningCount:
		return nil, errUncounted
	case s.last.rowCount > 0 && step.Traits.ReadsRowCount:
		return nil, errRowCount
	}
	rowCount := ping
	if s.last.rowCount < 0 {
		rowCount = Question{sql: "SHOW WARNINGS LIMIT 0"} // a result set that changes nothing else
	}
	return []Question{{sql: s.last.raise()}, rowCount}, nil
}

// warn returns an expression that gives 0 and so many warnings.
func warn(count int) string {
	return "GREATEST(0, 0" + strings.Repeat(", CAST('x' AS SIGNED)", count) + ")"
}

// raise returns a statement that leaves the one condition that there was, or as many as there were.
// It is never a DO, which would change what FOUND_ROWS() says.
func (c *conditions) raise() string {
	failed := slices.ContainsFunc(c.listed, func(c condition) bool { return c.level == "Error" })
	switch count := c.count(); {
	case count > 1 && failed:
		return "SET @`selectgate scratch` = " + warn(count-1) + ", SESSION completion_type = 'none'"
	case count != 1 || len(c.listed) == 0:
		return "SET SESSION completion_type = " + warn(count)
	}
	state := "01000"
	if failed {
		state = "HY000"
	}
	const maxSignalText = 128
	raised := c.listed[0]
	code, _ := strconv.Atoi(raised.code) // a server's, so a number
	message := strings.ToValidUTF8(raised.message[:min(len(raised.message), maxSignalText)], "")
	return fmt.Sprintf("SIGNAL SQLSTATE '%s' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = _utf8mb4 x'%s'", state, code, hex.EncodeToString([]byte(message)))
}

const (
	latin1Collation = 8
	binaryCollation = 63
	textCollation   = 45 // utf8mb4_general_ci, which both servers have
	unsigned        = protocol.UNSIGNED_FLAG | protocol.BINARY_FLAG
)

// ShowConditions answers SHOW WARNINGS and its like, if the gateway holds the conditions. If not, it returns no columns.
func (s *Session) ShowConditions(step *Step) (columns []proto.Column, rows [][]byte, err error) {
	asked, listed := step.Traits.Conditions, s.last.listed
	if asked == nil || len(listed) == 0 || step.Prepared != nil {
		return nil, nil, nil
	}
	count, counter := s.last.count(), "@@session.warning_count"
	if asked.ErrorsOnly {
		listed = slices.DeleteFunc(slices.Clone(listed), func(c condition) bool { return c.level != "Error" })
		count, counter = len(listed), "@@session.error_count"
	}
	switch {
	case asked.Count && s.last.uncounted:
		return nil, nil, errUncounted
	case asked.Count:
		s.found = foundRows{inSession, 1} // to a server this is a SELECT
		columns = append(columns, proto.NewColumn(counter, protocol.MYSQL_TYPE_LONGLONG, binaryCollation, 21, unsigned))
		rows = append(rows, proto.AppendCounted(nil, strconv.Itoa(count)))
	default:
		listed = listed[min(asked.Offset, len(listed)):]
		columns, rows = s.listing(listed[:min(asked.Limit, len(listed))])
	}
	if s.options.ExtendedMetadata {
		for i, column := range columns {
			columns[i] = column.Extended()
		}
	}
	s.last.rowCount, s.last.onServer = -1, false
	return columns, rows, nil
}

func (s *Session) listing(listed []condition) (columns []proto.Column, rows [][]byte) {
	collation := uint16(textCollation)
	if s.lexing.Results == "latin1" {
		collation = latin1Collation
	}
	for _, condition := range listed {
		row := proto.AppendCounted(nil, condition.level)
		rows = append(rows, proto.AppendCounted(proto.AppendCounted(row, condition.code), condition.message))
	}
	return []proto.Column{
		proto.NewColumn("Level", protocol.MYSQL_TYPE_VAR_STRING, collation, 28, protocol.NOT_NULL_FLAG),
		proto.NewColumn("Code", protocol.MYSQL_TYPE_LONG, binaryCollation, 5, protocol.NOT_NULL_FLAG|unsigned),
		proto.NewColumn("Message", protocol.MYSQL_TYPE_VAR_STRING, collation, 2048, protocol.NOT_NULL_FLAG),
	}, rows
}
