package setup

import (
	"errors"
	"fmt"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config"
)

// A Checker judges SQL with no database, as a new session would.
type Checker struct {
	Dialect classify.Dialect
	// MaxBytes is max_statement_bytes.
	MaxBytes int64

	policy                      *classify.Policy
	database, alias, user, path string
}

// DefaultChecker judges under the default policy. The database's name may be empty.
func DefaultChecker(dialect classify.Dialect, database string) (*Checker, error) {
	if dialect == "" {
		return nil, errors.New("give --dialect postgres or --dialect mysql, or --agent NAME for an agent's policy")
	}
	return &Checker{Dialect: dialect, MaxBytes: config.DefaultLimits().MaxStatementBytes, policy: &classify.Policy{}, database: database}, nil
}

// AgentChecker judges under an agent's policy, in the first of its databases that has the dialect
// and the name. Either may be empty.
func AgentChecker(cfg *config.Config, name string, dialect classify.Dialect, database string) (*Checker, error) {
	agent, ok := cfg.Agents[name]
	if !ok {
		return nil, fmt.Errorf("%s has no agent %q", cfg.Path, name)
	}
	key, err := cfg.DatabaseOf(agent, dialect, database)
	if err != nil {
		return nil, err
	}
	target := cfg.Databases[key]
	return &Checker{
		Dialect: target.Dialect, MaxBytes: agent.Limits.MaxStatementBytes, policy: agent.Policy,
		database: target.Database, alias: key, user: target.User, path: target.Params["search_path"],
	}, nil
}

// Check returns the verdict on one message.
func (c *Checker) Check(sql string) *classify.Verdict {
	switch {
	case int64(len(sql)) > c.MaxBytes:
		return &classify.Verdict{Refusal: classify.Refuse(classify.RuleSize, "the text is longer than %d bytes; send less at a time", c.MaxBytes)}
	case c.Dialect == classify.Postgres:
		return postgres.Classify(sql, postgres.Session{User: c.user, SearchPath: c.path, LoginSearchPath: c.path}, c.policy, nil)
	default:
		return mysql.Classify(sql, mysql.Session{Database: c.database, Alias: c.alias, MultiStatements: true}, c.policy, nil)
	}
}
