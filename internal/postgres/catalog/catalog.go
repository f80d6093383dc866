// Package catalog reads and holds the facts about one PostgreSQL database that verdicts rest on.
//
// Functions are loaded whole, and again only when a cheap check shows a change. Relations are looked up
// by name. A name that is not found is looked up for each call.
//
// Only the package's own SQL runs here, and it leaves nothing behind on a connection. Names from
// clients travel as parameters.
package catalog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/upstream/facts"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Catalog is a verdicts.Catalog. It is safe for concurrent use.
type Catalog struct {
	current atomic.Pointer[snapshot]
	// storing is held to replace current, and guards roles.
	storing sync.Mutex
	// roles are those that sessions have had. As a rule there is one.
	roles []string
	// quick does the readings that take a moment. bulk does those that grow with the database, and is
	// connected only while there are any.
	quick, bulk *facts.Reader[*conn]
	// refreshingLarge is set while bulk reads in the background.
	refreshingLarge atomic.Bool
}

// New returns a catalog that calls connect when it first needs the database, and after any failure.
func New(connect func(context.Context) (*pgconn.PgConn, error)) *Catalog {
	return &Catalog{quick: newReader(connect, 10*time.Second), bulk: newReader(connect, time.Minute)}
}

// Current returns a snapshot that knows the session's role, whose privileges shape its search path.
func (c *Catalog) Current(ctx context.Context, session postgres.Session, earliest facts.Moment) (verdicts.Facts[postgres.Session], error) {
	knowsRole := func(s *snapshot) bool { return s != nil && s.state.Closed[session.User] != nil }
	if !knowsRole(c.current.Load()) {
		c.addRole(session.User)
	}
	s, err := c.checked(ctx, earliest)
	if err == nil && !knowsRole(s) {
		s, err = c.checked(ctx, facts.Now())
	}
	if err == nil && !knowsRole(s) {
		err = fmt.Errorf("the session's role, %q, has been renamed or dropped", session.User)
	}
	return s, err
}

func (c *Catalog) addRole(role string) {
	c.storing.Lock()
	defer c.storing.Unlock()
	if !slices.Contains(c.roles, role) {
		c.roles = append(c.roles, role)
	}
}

func (c *Catalog) knownRoles() []string {
	c.storing.Lock()
	defer c.storing.Unlock()
	return append([]string{}, c.roles...) // never nil, which JSON spells as null
}

// Weigh returns the length of a session's texts.
func (*Catalog) Weigh(s postgres.Session) int {
	return len(s.SearchPath) + len(s.LoginSearchPath) + len(s.Settings)
}

// Forget drops the snapshot.
func (c *Catalog) Forget() {
	c.quick.HangUpIfIdle(0)
	c.bulk.HangUpIfIdle(0)
	c.storing.Lock()
	defer c.storing.Unlock()
	c.current.Store(nil)
}

// Close ends the connections for good.
func (c *Catalog) Close() {
	c.quick.Close()
	c.bulk.Close()
	c.Forget()
}
