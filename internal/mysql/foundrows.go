package mysql

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// foundRows says where the value of FOUND_ROWS() is. Each SELECT of the gateway's own overwrites the
// server's, and an EXPLAIN can. With neither flag set, the server has it.
type foundRows struct {
	held, lost bool
	count      uint64 // if held
}

// maxFoundRows is the largest count that is given back to the server, which counts up to it in a fifth of a second.
const maxFoundRows = 1_000_000

var errFoundRows = classify.Refuse(classify.RuleStatement,
	"FOUND_ROWS() is not known after a query that was stopped, or after what the gateway has had to run since; ask right after the query, or use COUNT(*)")

var (
	asksFoundRows = regexp.MustCompile(`(?i)\bfound_rows\b`)
	// setsFoundRows matches statements that are sure to, on both servers, if they succeed.
	setsFoundRows = regexp.MustCompile(`(?i)^(?:\(|SELECT|WITH|TABLE|VALUES|SHOW\s+(?:(?:EXTENDED|FULL|GLOBAL|SESSION)\s+)*` +
		`(?:DATABASES|SCHEMAS|TABLE|COLUMNS|FIELDS|INDEX|KEYS|VARIABLES|STATUS|COUNT))`)
	listsConditions = regexp.MustCompile(`(?i)^SHOW\s+(?:WARNINGS|ERRORS)`)
	hasSubquery     = regexp.MustCompile(`(?i)\b(?:select|table|values)\b`)
)

func (j *job) asksFoundRows() bool { return j.Diagnostics && asksFoundRows.MatchString(j.text()) }
func (j *job) setsFoundRows() bool {
	return j.Kind == classify.Read && setsFoundRows.MatchString(j.body())
}

// leavesFoundRows reports whether the statement is sure not to set it.
func (j *job) leavesFoundRows() bool {
	return j.Kind == classify.Set && !hasSubquery.MatchString(j.text()) || listsConditions.MatchString(j.body())
}

// askRow returns the values of some expressions, and keeps what FOUND_ROWS() said before it asked.
func (c *Conn) askRow(l *link, expressions ...string) ([]proto.Value, error) {
	values, err := l.askRow(append([]string{"FOUND_ROWS()"}, expressions...)...)
	if err != nil {
		return nil, err
	}
	if c.found == (foundRows{}) {
		count, err := strconv.ParseUint(values[0].Text(), 10, 64)
		c.found = foundRows{held: err == nil, lost: err != nil, count: count}
	}
	return values[1:], nil
}

// holdFoundRows takes the count from the server, ahead of a statement that may overwrite it.
func (c *Conn) holdFoundRows(ctx context.Context) error {
	if c.found != (foundRows{}) {
		return nil
	}
	return c.own(ctx, func(l *link) error {
		_, err := c.askRow(l)
		return err
	})
}

// restoreFoundRows gives the count back to the server, if the statement asks for it, or if only the
// server can tell whether the statement replaces it.
func (c *Conn) restoreFoundRows(j *job) error {
	if c.found == (foundRows{}) {
		return nil
	}
	asks := j.asksFoundRows()
	if c.found.held && (asks || !j.setsFoundRows() && !j.leavesFoundRows()) {
		err := c.own(j.run.Context, func(l *link) error {
			restored, err := l.setFoundRows(c.found.count, j.readsData())
			c.found = foundRows{lost: !restored}
			return err
		})
		if err != nil {
			return err
		}
	}
	if asks && c.found.lost {
		return c.conclude(j.run, proto.End{}, errFoundRows, false)
	}
	return nil
}

// setFoundRows has the server skip to that row of a join of ten-row tables. On MariaDB any table
// wipes the warnings, so there it gives up if there are some, unless they are about to go anyway.
func (l *link) setFoundRows(count uint64, mayWipe bool) (done bool, err error) {
	query := fmt.Sprintf("SELECT 1 LIMIT %d", count)
	switch {
	case count > maxFoundRows:
		return false, nil
	case count > 1:
		if l.mariadb && !mayWipe {
			if warnings, err := l.ask("SHOW WARNINGS LIMIT 1"); err != nil || len(warnings.rows) > 0 {
				return false, err
			}
		}
		skipped := strconv.FormatUint(count-1, 10)
		tables := make([]string, len(skipped))
		for i := range tables {
			tables[i] = fmt.Sprintf("(SELECT 1%s) digit%d", strings.Repeat(" UNION ALL SELECT 1", 9), i)
		}
		query = "SELECT 1 FROM " + strings.Join(tables, ", ") + " LIMIT " + skipped + ", 1"
	}
	if _, err = l.ask(query); broken(err) {
		return false, err
	}
	return err == nil, nil // the client's max_join_size can forbid it
}

// noteFoundRows follows what a client's statement has done to a count that the server did not have.
func (c *Conn) noteFoundRows(j *job, failure error) {
	switch {
	case c.found == (foundRows{}) || !j.setsFoundRows():
	case failure == nil:
		c.found = foundRows{}
	default: // it depends on how far the statement got
		c.found = foundRows{lost: true}
	}
}
