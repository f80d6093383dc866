package mysql

import (
	"context"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Judge begins a call, and returns the way to classify its texts.
func (c *Conn) Judge(ctx context.Context, policy *classify.Policy) session.Judge {
	c.asker.Begin()
	return func(sql string, state myclassify.Session) (*classify.Verdict, error) {
		verdict, err := c.asker.Classify(ctx, sql, state, policy)
		if err != nil {
			return nil, c.database.dialer.Explain(ctx, err)
		}
		return verdict, nil
	}
}

// confirmVerdicts returns nil if the call's verdicts hold on the server that the session's link leads to.
func (c *Conn) confirmVerdicts(ctx context.Context) error {
	err := c.asker.Confirm(ctx, c.link.Host())
	if err == nil {
		return nil
	}
	if err = c.database.dialer.Explain(ctx, err); upstream.IsOutage(err) {
		c.drop() // or the link would keep the session on that server
	}
	return err
}
