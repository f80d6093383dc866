package console

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/server/admin"
)

type accessPage struct {
	Agents    []string
	Agent     string
	Databases []string
	Tables    []policy.TableAccess
	More      int64
	// Unread says of each database whose catalog could not be read why.
	Unread []string
	// Marks are the findings of a scan by names, unless Unscanned says why there are none.
	Marks     map[[2]string]*policy.Finding
	Unscanned string
	// Verdict is on the statement that was tried, unless Untried says why there is none.
	Verdict *policy.Explanation
	Untried string
}

// Mark returns what the scan has found of a column, or nil.
func (p accessPage) Mark(table policy.TableAccess, column string) *policy.Finding {
	return p.Marks[[2]string{table.Database, table.Table + "." + column}]
}

func (c *Console) access(v *visit) (any, error) {
	cfg, err := c.Config()
	if err != nil {
		return nil, err
	}
	page := accessPage{Agents: slices.Sorted(maps.Keys(cfg.Agents)), Agent: v.Form.Get("agent")}
	if len(page.Agents) == 0 {
		return page, nil
	} else if page.Agent == "" {
		page.Agent = page.Agents[0]
	}
	agent := cfg.Agents[page.Agent]
	if agent == nil {
		return nil, badInput{fmt.Errorf("%s has no agent %q", cfg.Path, page.Agent)}
	}
	if v.Form.Any("sql") {
		if page.Verdict, err = c.try(v, agent.Name); err != nil {
			page.Untried = err.Error()
		}
	}
	page.Databases = agent.Databases
	for _, database := range agent.Databases {
		tables, more, err := policy.Find(v.ctx, cfg, agent, database, strings.TrimSpace(v.Form.Get("find")), maxRows-len(page.Tables))
		if err != nil {
			page.Unread = append(page.Unread, fmt.Sprintf("reading the catalog of database %q: %v", database, err))
		}
		page.Tables, page.More = append(page.Tables, tables...), page.More+more
	}
	// With no Rows, a scan goes by names and types alone.
	if report, err := policy.Scan(v.ctx, cfg, policy.ScanOptions{Agent: agent, Suspects: true}); err != nil {
		page.Unscanned = err.Error()
	} else {
		page.Marks = map[[2]string]*policy.Finding{}
		for _, finding := range report.Findings {
			page.Marks[[2]string{finding.Database, finding.Column}] = &finding
		}
	}
	return page, nil
}

// try is `check --live`, which runs and records nothing.
func (c *Console) try(v *visit, agent string) (*policy.Explanation, error) {
	sql := v.Form.Get("sql")
	if len(sql) > admin.MaxCheckBytes {
		return nil, fmt.Errorf("a statement to try can have up to %d KiB", admin.MaxCheckBytes>>10)
	}
	values, err := login.ParseValues(strings.FieldsFunc(v.Form.Get("set"), func(r rune) bool { return r == '\r' || r == '\n' }))
	if err != nil {
		return nil, err
	}
	answer, err := admin.Send(v.ctx, c.StateDir, admin.Request{Action: admin.Check, Name: agent, SQL: []byte(sql), Database: v.Form.Get("database"), Values: values})
	if err != nil {
		return nil, err
	}
	return answer.Explanation, nil
}
