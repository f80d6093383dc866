package admin

import (
	"context"
	"fmt"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/operator/policy"
)

// MaxCheckBytes is the longest text that a Check can carry.
const MaxCheckBytes = 32 << 10

// explain judges a text under the configuration in force, and runs nothing.
func explain(g *gate.Gate, request Request) (*policy.Explanation, error) {
	cfg := g.Config()
	agent := cfg.Agents[request.Name]
	if agent == nil {
		return nil, ConfigError{fmt.Errorf("the running gateway has no agent %q; `selectgate agent list` shows them", request.Name)}
	}
	database, err := cfg.DatabaseOf(agent, request.Dialect, request.Database)
	if err != nil {
		return nil, ConfigError{err}
	}
	if refusal := g.Stops(agent.Name); refusal != nil {
		return &policy.Explanation{Refusal: refusal}, nil
	}
	if limit := agent.Limits.MaxStatementBytes; int64(len(request.SQL)) > limit {
		return &policy.Explanation{Refusal: classify.Refuse(classify.RuleSize, "the text is longer than %d bytes; send less at a time", limit)}, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout/2)
	defer cancel()
	token := login.Login{Values: request.Values}
	explanation, err := policy.Explain(ctx, cfg, token.Apply(agent.On(database)), database, string(request.SQL))
	if err != nil {
		return nil, fmt.Errorf("reading the catalog of database %q: %w", database, err)
	}
	return explanation, nil
}
