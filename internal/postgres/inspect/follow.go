package inspect

import (
	"context"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Followers returns a maker of followers, each of which starts as a client does that asks for no settings.
func (d *Database) Followers(ctx context.Context, _ string) (func() upstream.Follower, error) {
	l, err := link.Open(ctx, d.target, zap.NewNop())
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defaults, memo := l.Defaults, new(upstream.Memo[pgclassify.Session])
	defaults.Encoding = "UTF8"
	login := session.NewLogin(defaults, nil)
	return func() upstream.Follower { return &follower{d, memo, session.New(login), defaults.SearchPath} }, nil
}

// A follower drives the gateway's own session, so settings last and are undone as they were.
type follower struct {
	database    *Database
	memo        *upstream.Memo[pgclassify.Session]
	session     *session.Session
	defaultPath string
}

func (f *follower) Judge(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error) {
	return f.session.JudgeQuery(sql, func(sql string, state pgclassify.Session) (*classify.Verdict, error) {
		return f.memo.Judge(ctx, sql, state, policy, f.database.judge.Classify)
	})
}

func (f *follower) Follow(statements []classify.Statement, params []string, failed bool) {
	if failed { // the log does not say which statement did, and an error undoes the settings before it
		statements = nil
		_ = f.session.Fail(upstream.ErrCancelled) // which returns the error that it is given
	}
	for _, statement := range statements {
		if statement.Kind == classify.SetConfig {
			statement = classify.Statement{Kind: classify.Set, Settings: bound(statement.Settings, params)}
		}
		if !session.Forwarded(&statement) {
			_, _ = f.session.Control(&statement, nil) // it fails only for a cursor or a statement, which this session is not told of
		}
	}
	f.session.Sync(failed)
}

// bound gives set_config the values of its parameters.
func bound(settings []classify.Setting, params []string) (filled []classify.Setting) {
	for _, setting := range settings {
		if setting.Param == 0 {
			filled = append(filled, setting)
		} else if setting.Param <= len(params) {
			if judged, _, refusal := pgclassify.Setting(setting.Name, params[setting.Param-1]); refusal == nil && judged.Name != "" {
				judged.Local = setting.Local
				filled = append(filled, judged)
			}
		}
	}
	return filled
}

func (f *follower) Assume(schemas []string) {
	path := pgclassify.SearchPath(schemas)
	if f.defaultPath != "" {
		path += ", " + f.defaultPath
	}
	f.Follow([]classify.Statement{{Kind: classify.Set, Settings: []classify.Setting{{Name: session.SearchPath, Spelling: &path}}}}, nil, false)
}
