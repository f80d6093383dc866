// Package postgres runs a session's calls on a PostgreSQL server, and makes the result look like a
// direct connection. It joins the parts below it: a session says what the client believes, a link
// from the pool brings a server into line with that, and the catalog has the facts for the classifier.
package postgres

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres/catalog"
	"github.com/selectgate/selectgate/internal/postgres/inspect"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/pool"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Database is one upstream, shared by its sessions.
type Database struct {
	target atomic.Pointer[dsn.Target]
	judge  *verdicts.Judge[pgclassify.Session]
	pool   pool.Pool[*link.Link]
	log    *zap.Logger

	// logins holds those that the server has lately confirmed, by their startup settings. A client
	// that comes with the same ones needs no round trip.
	mu     sync.Mutex
	logins map[string]session.Login
	since  time.Time
}

const (
	maxLogins    = 64
	loginsExpire = time.Minute
)

// Open returns a Database. It connects to nothing yet.
func Open(target dsn.Target, log *zap.Logger) *Database {
	d := &Database{log: log}
	d.Retarget(target)
	d.judge = verdicts.NewJudge(catalog.New(func(ctx context.Context) (*pgconn.PgConn, error) { return link.ConnectOwn(ctx, *d.target.Load()) }))
	return d
}

// Retarget changes how links are made from now on. New sessions get new links.
func (d *Database) Retarget(target dsn.Target) {
	d.target.Store(&target)
	d.pool.Configure(target.PoolSize)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.logins = nil
}

// Close closes the catalog's connection and the pool.
func (d *Database) Close() {
	d.pool.Close()
	d.judge.Close()
}

// Powers names the worst thing that the upstream login can do beyond reading, or returns "".
func (d *Database) Powers(ctx context.Context) (string, error) {
	return inspect.WorstPower(ctx, *d.target.Load())
}

// Judge returns the way to classify texts for one call.
func (d *Database) Judge(ctx context.Context, policy *classify.Policy) session.Judge {
	return func(sql string, state pgclassify.Session) (*classify.Verdict, error) {
		if !policy.FollowsSettings() {
			state.Settings = "" // so that sessions share their verdicts
		}
		verdict, err := d.judge.Classify(ctx, sql, state, policy)
		if err == nil {
			return verdict, nil
		}
		// A client must be able to ping and to end its transaction while the catalog is out of reach.
		if len(sql) < longText {
			if verdict := pgclassify.Classify(sql, state, policy, nil); namesNothing(verdict) {
				return verdict, nil
			}
		}
		return nil, upstream.Unjudged(ctx, err, d.log)
	}
}

// longText is more than any ping or ROLLBACK needs.
const longText = 16 << 10

func namesNothing(verdict *classify.Verdict) bool {
	return verdict.Refusal == nil && !slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool {
		return s.Kind != classify.Empty && s.Kind != classify.Commit && s.Kind != classify.Rollback
	})
}

func (d *Database) newSeat(agent string) *pool.Seat[*link.Link] {
	dial := func(ctx context.Context) (*link.Link, error) { return link.Open(ctx, *d.target.Load(), d.log) }
	return &pool.Seat[*link.Link]{Pool: &d.pool, Agent: agent, Dial: dial}
}

func (d *Database) knownLogin(key string) (session.Login, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	login, ok := d.logins[key]
	return login, ok && time.Since(d.since) < loginsExpire && d.pool.Warm()
}

func (d *Database) keepLogin(key string, login session.Login) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.logins == nil || len(d.logins) >= maxLogins || time.Since(d.since) >= loginsExpire {
		d.logins, d.since = map[string]session.Login{}, time.Now()
	}
	d.logins[key] = login
}
