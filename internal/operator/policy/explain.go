package policy

import (
	"cmp"
	"context"
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// An Explanation is the verdict on a text, with what led to it.
type Explanation struct {
	Refusal     *classify.Refusal `json:"refusal"`
	Tables      []classify.Table  `json:"tables"`
	Fingerprint string            `json:"fingerprint"`
	// Warning says why a text that is allowed may not mean what it seems to.
	Warning string `json:"warning,omitempty"`
	// Send holds the text that the server would get for each statement that reads.
	Send  []string `json:"send"`
	Steps []Step   `json:"steps"`
}

// A Step is an entry that bears on a table or a column. The JSON names are those of `check --live --json`.
type Step struct {
	// Through is the view or the table in the text that leads to Name, if Name is not in the text itself.
	Through string `json:"through,omitempty"`
	Name    string `json:"name"`
	Reason
}

func (s Step) String() string {
	if s.Through != "" {
		return s.Through + " reads " + s.Name + ": " + s.Reason.String()
	}
	return s.Name + ": " + s.Reason.String()
}

// Judged explains the verdict that judge gave on a text, with no steps. It names an unusual space that has changed it.
func Judged(sql string, verdict *classify.Verdict, judge func(string) *classify.Verdict) *Explanation {
	e := &Explanation{Refusal: verdict.Refusal, Tables: verdict.Tables, Fingerprint: verdict.Fingerprint}
	if odd := oddSpace(sql, verdict, judge); odd != "" && e.Refusal != nil {
		e.Refusal = classify.Refuse(e.Refusal.Rule, "%s", odd)
	} else {
		e.Warning = odd
	}
	return e
}

// Explain judges a text for a new session of an agent, against the live catalog. It runs nothing. Unlike a
// refusal, which is for the agent, its steps name what is hidden.
func Explain(ctx context.Context, cfg *config.Config, agent *config.Agent, database, sql string) (*Explanation, error) {
	target := cfg.Databases[database]
	db := inspect.Open(target)
	defer db.Close()
	verdict, err := db.Judge(ctx, sql, agent.Policy)
	if err != nil {
		return nil, err
	}
	e := Judged(sql, verdict, func(respaced string) *classify.Verdict {
		other, _ := db.Judge(ctx, respaced, agent.Policy) // if that fails, no space is blamed
		return cmp.Or(other, verdict)
	})
	for _, statement := range verdict.Statements {
		if verdict.Refusal == nil && slices.Contains([]classify.Kind{classify.Read, classify.Declare, classify.Prepare}, statement.Kind) {
			e.Send = append(e.Send, statement.Text(sql))
		}
	}
	for _, table := range verdict.Tables {
		// With no scope, the verdict on a view lists all that lies behind it.
		open, err := db.Judge(ctx, "SELECT * FROM "+upstream.Quote(target.Dialect, table.Schema, table.Name), &classify.Policy{})
		if err != nil {
			return nil, err
		}
		reached := append([]classify.Table{table}, open.Behind...)
		columns, err := db.Columns(ctx, reached)
		if err != nil {
			return nil, err
		}
		through := ""
		for _, t := range reached {
			for _, reason := range tableReasons(cfg, agent, t) {
				e.Steps = append(e.Steps, Step{through, t.String(), reason})
			}
			for _, name := range columns[t] {
				column := classify.Column{Table: t, Name: name}
				for _, reason := range columnReasons(agent.Policy, column) {
					e.Steps = append(e.Steps, Step{through, column.String(), reason})
				}
			}
			through = table.String()
		}
	}
	return e, nil
}
