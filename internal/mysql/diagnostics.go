package mysql

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// An aftermath is what the client's last statement left for SHOW WARNINGS, @@warning_count and
// ROW_COUNT(). The gateway's own statements overwrite the server's copy, and the server knows nothing
// of refusals. FOUND_ROWS() outlasts a statement, and is kept apart.
type aftermath struct {
	// rows is set after a result set or an error, when ROW_COUNT() is -1 and not 0.
	rows bool
	// conditions is empty if there are none, or if the server can be relied on to keep them.
	conditions []condition
	// unlisted counts the warnings that there were beyond those, unless uncounted is set.
	unlisted  int
	uncounted bool
	// onServer is set if the statement was the server's to answer.
	onServer bool
}

// A condition is a row of SHOW WARNINGS.
type condition struct{ level, code, message string }

// aftermathOf is that of a statement to which the gateway has given an error or a warning.
func aftermathOf(level string, err error) aftermath {
	failure := proto.ErrorFor(err)
	return aftermath{rows: true, conditions: []condition{{level, strconv.Itoa(int(failure.Code)), failure.Message}}}
}

// maxConditions is the default of MySQL's max_error_count.
const maxConditions = 1024

var (
	errUncounted = classify.Refuse(classify.RuleStatement, "the last statement had more warnings than the gateway can count; use SHOW WARNINGS to see the first of them")

	asksWarningCount = regexp.MustCompile(`(?is)\b(?:warning|error)_count\b|^SHOW\b.*\bCOUNT\b`)
)

// Failed notes the error that a call has ended in, so that SHOW WARNINGS and SHOW ERRORS can show it.
func (c *Conn) Failed(err error) {
	if _, fromServer := errors.AsType[*proto.Error](err); !fromServer || !c.last.onServer {
		c.last = aftermathOf("Error", err)
	}
}

// keepConditions fetches the last statement's. count is how many its answer told of, which an error does not.
func (c *Conn) keepConditions(l *link, count uint16, killed bool) error {
	if killed { // a kill that came as the statement ended can still be pending, and spends itself on this
		c.found = foundRows{lost: true}
		if _, err := l.ask("DO 0"); broken(err) {
			return err
		}
	}
	t, err := l.ask(fmt.Sprintf("SHOW WARNINGS LIMIT %d", maxConditions))
	if err != nil || l.mariadb { // which keeps them until a statement uses a table
		return err
	}
	for _, row := range t.rows {
		if len(row) != 3 {
			return proto.ErrMalformed
		}
		c.last.conditions = append(c.last.conditions, condition{row[0].Text(), row[1].Text(), row[2].Text()})
	}
	c.last.unlisted = max(int(count)-len(t.rows), 0)
	c.last.uncounted = count == math.MaxUint16 || count == 0 && len(t.rows) == maxConditions
	return nil
}

// restoreAftermath has the server look as the client's last statement left it, for a statement that asks.
func (c *Conn) restoreAftermath(j *job) error {
	if err := c.restoreFoundRows(j); err != nil || !j.Diagnostics || c.last.onServer && !c.link.disturbed {
		return err
	}
	if c.last.uncounted && asksWarningCount.MatchString(j.body()) {
		return c.conclude(j.run, proto.End{}, errUncounted, false)
	}
	return c.own(j.run.Context, func(l *link) error {
		if l.say(c.last.raise()); c.last.rows {
			l.say("SHOW WARNINGS LIMIT 0") // a result set that changes nothing else
		}
		if _, err := l.collect(); broken(err) { // the error that was raised is no failure
			return err
		}
		return l.confirm()
	})
}

func (a *aftermath) count() int { return len(a.conditions) + a.unlisted }

// warn returns an expression that gives 0 and so many warnings.
func warn(count int) string {
	return "GREATEST(0, 0" + strings.Repeat(", CAST('x' AS SIGNED)", count) + ")"
}

// raise returns a statement that leaves the one condition that there was, or as many as there were.
// It is never a DO, which would change what FOUND_ROWS() says.
func (a *aftermath) raise() string {
	failed := slices.ContainsFunc(a.conditions, func(c condition) bool { return c.level == "Error" })
	switch count := a.count(); {
	case count > 1 && failed:
		return "SET @`selectgate scratch` = " + warn(count-1) + ", SESSION completion_type = 'none'"
	case count != 1 || len(a.conditions) == 0:
		return "SET SESSION completion_type = " + warn(count)
	}
	state := "01000"
	if failed {
		state = "HY000"
	}
	const maxSignalText = 128
	raised := a.conditions[0]
	code, _ := strconv.Atoi(raised.code) // a server's, so a number
	message := strings.ToValidUTF8(raised.message[:min(len(raised.message), maxSignalText)], "")
	return fmt.Sprintf("SIGNAL SQLSTATE '%s' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = _utf8mb4 x'%s'", state, code, hex.EncodeToString([]byte(message)))
}

var (
	// comments is enough for a statement that has passed the classifier and has no quotes.
	comments = regexp.MustCompile(`(?s)/\*.*?\*/|(?:--\s|#)[^\n]*`)
	show     = regexp.MustCompile(`(?i)^\s*SHOW\s+(COUNT\s*\(\s*\*\s*\)\s*)?(WARNINGS|ERRORS)(?:\s+LIMIT\s+(\d+)(?:\s*(,|OFFSET)\s*(\d+))?)?[\s;]*$`)
)

const (
	binaryCollation = 63
	textCollation   = 45 // utf8mb4_general_ci, which both servers have
)

// showConditions answers SHOW WARNINGS and its like, if the gateway holds the conditions.
func (c *Conn) showConditions(j *job) (end proto.End, answered bool, err error) {
	if !j.Diagnostics || len(c.last.conditions) == 0 || j.prepared != nil {
		return end, false, nil
	}
	match := show.FindStringSubmatch(comments.ReplaceAllString(j.text(), " "))
	if match == nil {
		return end, false, nil
	}
	conditions, count, counter := c.last.conditions, c.last.count(), "@@session.warning_count"
	if strings.EqualFold(match[2], "ERRORS") {
		conditions = slices.DeleteFunc(slices.Clone(conditions), func(c condition) bool { return c.level != "Error" })
		count, counter = len(conditions), "@@session.error_count"
	}
	const unsigned = protocol.UNSIGNED_FLAG | protocol.BINARY_FLAG
	var columns []proto.Column
	var rows [][]byte
	if match[1] != "" {
		if c.last.uncounted {
			return end, true, errUncounted
		}
		c.found = foundRows{held: true, count: 1} // to a server this is a SELECT
		columns = append(columns, proto.NewColumn(counter, protocol.MYSQL_TYPE_LONGLONG, binaryCollation, 21, unsigned))
		rows = append(rows, proto.AppendCounted(nil, strconv.Itoa(count)))
	} else {
		collation := uint16(textCollation)
		if c.settings.server["character_set_results"] == "'latin1'" {
			collation = 8
		}
		columns = append(columns,
			proto.NewColumn("Level", protocol.MYSQL_TYPE_VAR_STRING, collation, 28, protocol.NOT_NULL_FLAG),
			proto.NewColumn("Code", protocol.MYSQL_TYPE_LONG, binaryCollation, 5, protocol.NOT_NULL_FLAG|unsigned),
			proto.NewColumn("Message", protocol.MYSQL_TYPE_VAR_STRING, collation, 2048, protocol.NOT_NULL_FLAG))
		for _, condition := range limited(conditions, match[3], match[4], match[5]) {
			row := proto.AppendCounted(nil, condition.level)
			rows = append(rows, proto.AppendCounted(proto.AppendCounted(row, condition.code), condition.message))
		}
	}
	if c.options.ExtendedMetadata {
		for i, column := range columns {
			columns[i] = column.Extended()
		}
	}
	c.last.rows, c.last.onServer = true, false
	j.out.Columns(columns, c.forClient(end, j.more))
	result := upstream.Result{CatalogOnly: j.CatalogOnly}
	for _, row := range rows { // a warning can quote data
		if refusal := j.run.Meter.Row(&result, int64(len(row))); refusal != nil {
			return end, true, refusal
		}
		j.out.Frame(row)
	}
	return proto.End{Rows: true}, true, nil
}

// limited applies LIMIT first, LIMIT first, second or LIMIT first OFFSET second.
func limited(conditions []condition, first, separator, second string) []condition {
	if first == "" {
		return conditions
	}
	if separator == "," {
		first, second = second, first
	}
	count, _ := strconv.Atoi(first) // one that is too large comes back as the largest
	offset, _ := strconv.Atoi(second)
	conditions = conditions[min(offset, len(conditions)):]
	return conditions[:min(count, len(conditions))]
}
