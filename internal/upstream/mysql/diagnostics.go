package mysql

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysqlwire"
	"github.com/selectgate/selectgate/internal/upstream"
)

// An aftermath is what the client's last statement left for SHOW WARNINGS, @@warning_count and
// ROW_COUNT(). The gateway's own statements overwrite the server's copy, and the server knows nothing
// of refusals. FOUND_ROWS() needs no help, as a ROLLBACK leaves it alone.
type aftermath struct {
	// rows is set after a result set or an error, when ROW_COUNT() is -1 and not 0.
	rows bool
	// conditions is empty if there are none, or if the server can be relied on to keep them.
	conditions []condition
	// onServer is set if the statement was the server's to answer.
	onServer bool
	// cut is set if the statement was stopped at a cap, so that nobody knows how many rows it found.
	cut *classify.Refusal
}

// A condition is a row of SHOW WARNINGS.
type condition struct{ level, code, message string }

func conditionOf(level string, failure *mysqlwire.Error) condition {
	return condition{level, strconv.Itoa(int(failure.Code)), failure.Message}
}

// maxConditions is the default of MySQL's max_error_count.
const maxConditions = 1024

// Failed notes the error that a call has ended in, so that SHOW WARNINGS and SHOW ERRORS can show it.
func (c *Conn) Failed(err error) {
	if _, fromServer := errors.AsType[*mysqlwire.Error](err); !fromServer || !c.last.onServer {
		c.last = aftermath{rows: true, conditions: []condition{conditionOf("Error", mysqlwire.ErrorFor(err))}}
	}
}

func (c *Conn) keepConditions(l *link, killed bool) error {
	if killed { // a kill that came as the statement ended can still be pending, and spends itself on this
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
			return mysqlwire.ErrMalformed
		}
		c.last.conditions = append(c.last.conditions, condition{row[0].Text(), row[1].Text(), row[2].Text()})
	}
	return nil
}

// restoreAftermath has the server look as the client's last statement left it, for a statement that asks.
func (c *Conn) restoreAftermath(j *job) error {
	switch {
	case !j.Diagnostics, c.last.onServer && !c.link.disturbed:
		return nil
	case c.last.cut != nil && strings.Contains(strings.ToLower(j.text()), "found_rows"):
		return c.conclude(j.run, mysqlwire.End{}, c.last.cut, false)
	}
	return c.own(j.run.Context, func(l *link) error {
		if l.say(raise(c.last.conditions)); c.last.rows {
			l.say("SHOW WARNINGS LIMIT 0") // a result set that changes nothing else
		}
		if _, err := l.collect(); broken(err) { // the error that was raised is no failure
			return err
		}
		return l.confirm()
	})
}

// raise returns a statement that leaves the one condition given, or as many as were given.
func raise(conditions []condition) string {
	const maxSignalText = 128
	at := slices.IndexFunc(conditions, func(c condition) bool { return c.level == "Error" })
	switch {
	case len(conditions) == 0:
		return "SET SESSION completion_type = 0"
	case len(conditions) > 1 && at < 0:
		// Each cast warns and gives 0. A DO would change what FOUND_ROWS() says.
		return "SET SESSION completion_type = GREATEST(0" + strings.Repeat(", CAST('x' AS SIGNED)", len(conditions)) + ")"
	}
	state := "01000"
	if at >= 0 {
		state = "HY000"
	}
	raised := conditions[max(at, 0)]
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
func (c *Conn) showConditions(j *job) (end mysqlwire.End, answered bool, err error) {
	if !j.Diagnostics || len(c.last.conditions) == 0 || j.prepared != nil {
		return end, false, nil
	}
	match := show.FindStringSubmatch(comments.ReplaceAllString(j.text(), " "))
	if match == nil {
		return end, false, nil
	}
	conditions, counter := c.last.conditions, "@@session.warning_count"
	if strings.EqualFold(match[2], "ERRORS") {
		conditions = slices.DeleteFunc(slices.Clone(conditions), func(c condition) bool { return c.level != "Error" })
		counter = "@@session.error_count"
	}
	const unsigned = protocol.UNSIGNED_FLAG | protocol.BINARY_FLAG
	var columns []mysqlwire.Column
	var rows [][]byte
	if match[1] != "" {
		columns = append(columns, mysqlwire.NewColumn(counter, protocol.MYSQL_TYPE_LONGLONG, binaryCollation, 21, unsigned))
		rows = append(rows, mysqlwire.AppendCounted(nil, strconv.Itoa(len(conditions))))
	} else {
		collation := uint16(textCollation)
		if c.settings.server["character_set_results"] == "'latin1'" {
			collation = 8
		}
		columns = append(columns,
			mysqlwire.NewColumn("Level", protocol.MYSQL_TYPE_VAR_STRING, collation, 28, protocol.NOT_NULL_FLAG),
			mysqlwire.NewColumn("Code", protocol.MYSQL_TYPE_LONG, binaryCollation, 5, protocol.NOT_NULL_FLAG|unsigned),
			mysqlwire.NewColumn("Message", protocol.MYSQL_TYPE_VAR_STRING, collation, 2048, protocol.NOT_NULL_FLAG))
		for _, condition := range limited(conditions, match[3], match[4], match[5]) {
			row := mysqlwire.AppendCounted(nil, condition.level)
			rows = append(rows, mysqlwire.AppendCounted(mysqlwire.AppendCounted(row, condition.code), condition.message))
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
	return mysqlwire.End{Rows: true}, true, nil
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
