package postgres

import (
	"context"
	"slices"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Judge begins a call, and returns the way to classify its texts.
func (c *Conn) Judge(ctx context.Context, policy *classify.Policy) session.Judge {
	c.asker.Begin()
	return c.judge(ctx, policy)
}

func (c *Conn) judge(ctx context.Context, policy *classify.Policy) session.Judge {
	return func(sql string, state pgclassify.Session) (*classify.Verdict, error) {
		if !policy.FollowsSettings() {
			state.Settings = "" // so that sessions share their verdicts
		}
		verdict, err := c.asker.Classify(ctx, sql, state, policy)
		if err == nil {
			return verdict, nil
		}
		// A client must be able to ping and to end its transaction while the catalog is out of reach.
		if len(sql) < longText {
			if verdict := pgclassify.Classify(sql, state, policy, nil); namesNothing(verdict) {
				return verdict, nil
			}
		}
		return nil, link.Explain(ctx, err, c.database.log)
	}
}

// longText is more than any ping or ROLLBACK needs.
const longText = 16 << 10

func namesNothing(verdict *classify.Verdict) bool {
	return verdict.Refusal == nil && !slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool {
		return s.Kind != classify.Empty && s.Kind != classify.Commit && s.Kind != classify.Rollback
	})
}

// confirmVerdicts returns nil if the call's verdicts hold on the server that a link leads to.
func (c *Conn) confirmVerdicts(ctx context.Context, l *link.Link) error {
	err := c.asker.Confirm(ctx, l.Host)
	if err == nil {
		return nil
	}
	if err = link.Explain(ctx, err, c.database.log); upstream.IsOutage(err) {
		l.Close() // or it would keep the session on that server
	}
	return err
}
