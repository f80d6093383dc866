package gate

import (
	"fmt"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/remark"
	myproto "github.com/selectgate/selectgate/internal/mysql/proto"
	pgproto "github.com/selectgate/selectgate/internal/postgres/proto"
)

// lowShare is the part of a budget below which what is left is worth a remark: a fifth.
const lowShare = 5

// sendRemarks gives them as warnings. The caller has locked the session.
func (s *PostgresSession) sendRemarks() {
	for _, text := range s.remarks {
		s.out.Reply(pgproto.Warning(pgproto.Errorf("01000", "%s", text)))
	}
	s.remarks = nil
}

// listRemarks answers remark.Query.
func (s *MySQLSession) listRemarks(out myproto.Front) error {
	const utf8mb4, width = 45, 2048
	s.busy.Lock()
	remarks := s.remarks
	s.remarks = nil
	s.busy.Unlock()
	end := myproto.End{Rows: true, Status: s.Status()}
	out.Columns([]myproto.Column{myproto.NewColumn("remark", protocol.MYSQL_TYPE_VAR_STRING, utf8mb4, width, 0)}, end)
	for _, text := range remarks {
		out.Frame(myproto.AppendCounted(nil, text))
	}
	out.End(end)
	return nil
}

// remarksOn returns what there is to tell about a call that has run.
func (s *Session) remarksOn(c *call) (remarks []string) {
	if s.actor.Application != remark.Application {
		return nil
	}
	for _, column := range c.verdict.Masked {
		remarks = append(remarks, remark.Masked+column.String())
	}
	if left := lowBudgets(s.account.Usage()); left != "" {
		remarks = append(remarks, remark.Budget+left)
	}
	return remarks
}

func lowBudgets(usage budget.Usage) string {
	var low []string
	number := func(n int64) string { return fmt.Sprint(n) }
	for _, b := range []struct {
		budget.Gauge
		key    string
		format func(int64) string
	}{
		{usage.Rows, "rows_per_hour", number},
		{usage.Bytes, "bytes_per_hour", number},
		{usage.TimeMS, "time_per_hour", func(ms int64) string { return (time.Duration(ms) * time.Millisecond).String() }},
		{usage.LogBytes, "log_bytes_per_hour", number},
		{usage.Calls, "calls_per_minute", number},
	} {
		if left := max(b.Limit-b.Used, 0); left*lowShare < b.Limit {
			low = append(low, fmt.Sprintf("%s of %s %s", b.format(left), b.format(b.Limit), b.key))
		}
	}
	if low == nil {
		return ""
	}
	return "Left: " + strings.Join(low, ", ") + ". Aggregate and filter, and make fewer calls."
}
