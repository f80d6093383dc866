package policy

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/upstream"
)

// tryQueries returns the named queries that an agent cannot call. The gateway's own classifier judges a
// CALL of each under the agent's policy, and the server prepares the result without running it.
func (c *Checker) tryQueries(ctx context.Context, agent *config.Agent) (faults []Fault) {
	policy := *agent.Policy
	policy.NullTokens = true
	for _, query := range policy.Queries {
		fault := Fault{Agent: agent.Name, Key: "queries", Entry: query.Name, Line: query.Line}
		switch cause, err := c.databases[query.Database].tryQuery(ctx, query, &policy); {
		case err != nil:
			fault.Kind, fault.What = Unchecked, fmt.Sprintf("cannot be tried until database %q answers: %v", query.Database, err)
		case cause != "":
			fault.Kind, fault.What = Broken, "cannot be called: "+cause
		default:
			continue
		}
		faults = append(faults, fault)
	}
	return faults
}

func (db *database) tryQuery(ctx context.Context, query *classify.Query, policy *classify.Policy) (cause string, err error) {
	db.trying.Lock()
	defer db.trying.Unlock()
	placeholders := make([]string, len(query.Parameters))
	for i := range placeholders {
		if placeholders[i] = "?"; db.dialect == classify.Postgres {
			placeholders[i] = "$" + strconv.Itoa(i+1)
		}
	}
	call := "CALL " + upstream.Quote(db.dialect, query.Name) + "(" + strings.Join(placeholders, ", ") + ")"
	verdict, err := db.Judge(ctx, call, policy)
	if err != nil {
		return "", err
	}
	if verdict.Refusal != nil {
		return named.Cause(verdict.Refusal.Reason), nil
	}
	_, cause, err = db.Prepare(ctx, []string{verdict.Statements[0].Text(call)})
	return cause, err
}
