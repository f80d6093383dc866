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
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// tryQueries returns the named queries that an agent cannot call. The gateway's own classifier judges a
// CALL of each under the agent's policy, and the server prepares the result without running it.
func (c *Checker) tryQueries(ctx context.Context, agent *config.Agent) (faults []Fault) {
	policy := withAnyToken(agent.Policy)
	for _, query := range policy.Queries {
		fault := Fault{Agent: agent.Name, Key: "queries", Entry: query.Name, Line: query.Line}
		switch cause, err := c.databases[query.Database].tryQuery(ctx, query, policy); {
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
	call := callOf(query, db.dialect)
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

// callOf writes a CALL with a placeholder for each argument.
func callOf(query *classify.Query, dialect classify.Dialect) string {
	placeholders := make([]string, len(query.Parameters))
	for i := range placeholders {
		if placeholders[i] = "?"; dialect == classify.Postgres {
			placeholders[i] = "$" + strconv.Itoa(i+1)
		}
	}
	return "CALL " + upstream.Quote(dialect, query.Name) + "(" + strings.Join(placeholders, ", ") + ")"
}

// queried is all that an agent without free SQL can read of a database.
type queried struct {
	classify.Verdict
	// by has the named queries that read each table.
	by map[classify.Table][]Reason
}

// throughQueries takes a policy that has only the queries of that database.
func throughQueries(ctx context.Context, db inspect.Database, dialect classify.Dialect, policy *classify.Policy) (*queried, error) {
	all := &queried{by: map[classify.Table][]Reason{}}
	for _, query := range policy.Queries {
		verdict, err := db.Judge(ctx, callOf(query, dialect), policy)
		if err != nil {
			return nil, err
		}
		if verdict.Refusal != nil {
			continue
		}
		all.Include(verdict)
		for _, table := range verdict.Tables {
			all.by[table] = append(all.by[table], Reason{Key: "queries", Entry: query.Name, Line: query.Line})
		}
	}
	return all, nil
}
