package inspect

import (
	"context"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/link"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Followers returns a maker of followers, each of which starts as a client does that speaks utf8mb4.
// alias is the database's key in the configuration.
func (d *Database) Followers(ctx context.Context, alias string) (func() upstream.Follower, error) {
	atLogin, memo := classifier.Session{Database: d.target.Database, Alias: alias, MultiStatements: true}, new(upstream.Memo[classifier.Session])
	err := link.Aside(ctx, d.target, func(conn *client.Conn) error {
		rows, err := inspector{Conn: conn}.rows("SELECT @@session.sql_mode")
		atLogin.SQLMode = strings.Join(slices.Concat(rows...), "")
		return err
	})
	return func() upstream.Follower { return &follower{d, memo, atLogin, atLogin.SQLMode} }, err
}

type follower struct {
	database    *Database
	memo        *upstream.Memo[classifier.Session]
	session     classifier.Session
	defaultMode string
}

func (f *follower) Judge(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error) {
	return f.memo.Judge(ctx, sql, f.session, policy, f.database.judge.Classify)
}

func (f *follower) Follow(statements []classify.Statement, _ []string, failed bool) {
	for _, statement := range statements {
		switch {
		case failed:
		case statement.Kind == classify.Use:
			f.session.Database = statement.Name
		case statement.Kind == classify.Set:
			for _, setting := range statement.Settings {
				f.set(setting)
			}
		}
	}
}

// set leaves a value that the server computed as it was, since the log does not have it.
func (f *follower) set(setting classify.Setting) {
	s, value := &f.session, strings.Join(setting.Values, "")
	switch setting.Name {
	case "sql_mode":
		if setting.Reset {
			s.SQLMode = f.defaultMode
		} else if len(setting.Values) > 0 {
			s.SQLMode = value
		}
	case "names", "character set", "character_set_client":
		if setting.Reset || len(setting.Values) > 0 {
			s.Charset = strings.ToLower(value)
		}
	default:
		if !strings.HasPrefix(setting.Name, "@") {
			changed := slices.DeleteFunc(strings.Fields(s.Changed), func(name string) bool { return name == setting.Name })
			if !setting.Reset {
				changed = append(changed, setting.Name)
			}
			s.Changed = strings.Join(changed, " ")
		}
	}
}

func (f *follower) Assume(schemas []string) { f.session.Database = schemas[0] }
