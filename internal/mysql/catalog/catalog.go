// Package catalog reads and holds the facts about a MySQL server that verdicts rest on.
//
// It knows the relations that calls have named or reached. No verdict allows a table that was not found
// unless the reading began after the call. Of a client's text only the names of tables are sent to the
// server from here, in hexadecimal.
package catalog

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream/facts"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Catalog is a verdicts.Catalog. It is safe for concurrent use.
type Catalog struct {
	database string
	current  atomic.Pointer[server]
	// quick reads single relations and stays connected. bulk reads whole databases, which can take seconds.
	quick, bulk *facts.Reader[*conn]
	advising    atomic.Bool // a reading for advice is under way
}

// A server holds all that was learnt while the server's version, settings and functions stayed the same.
type server struct {
	contents mysql.Contents // with no relations
	catalog  *mysql.Catalog
	owner    *Catalog
	began    facts.Moment
	read     facts.Date // when the latest reading of contents began
	facts    sync.Map   // of subject to *fact
}

// Era returns when the contents were first found so.
func (s *server) Era() facts.Moment { return s.began }

// New returns the catalog of the configured upstream database. It calls connect at first use and
// after a failure, and changes the session settings of the connections that it gets.
func New(database string, connect func(context.Context) (*client.Conn, error)) *Catalog {
	return &Catalog{database: database, quick: newReader(connect), bulk: newReader(connect)}
}

// Current returns what is known of the server.
func (c *Catalog) Current(ctx context.Context, _ mysql.Session, earliest facts.Moment) (verdicts.Facts[mysql.Session], error) {
	return c.server(ctx, earliest)
}

// Weigh returns the length of a session's texts.
func (*Catalog) Weigh(s mysql.Session) int { return len(s.Database) + len(s.SQLMode) + len(s.Changed) }

// Forget drops all that is known.
func (c *Catalog) Forget() {
	c.current.Store(nil)
	c.quick.HangUpIfIdle(0)
}

// Close ends the connections for good.
func (c *Catalog) Close() {
	c.quick.Close()
	c.bulk.Close()
	c.Forget()
}

// server returns what is known of the server, from a reading that began no earlier than a given moment.
// Callers that wait together share one reading.
func (c *Catalog) server(ctx context.Context, earliest facts.Moment) (s *server, err error) {
	isFresh := func() bool {
		s = c.current.Load()
		return s != nil && s.read.Get() >= earliest
	}
	if isFresh() {
		return s, nil
	}
	err = use(ctx, c.quick, func(conn *conn) error {
		if isFresh() {
			return nil
		}
		began := facts.Now()
		contents, err := conn.contents(c.database)
		if err != nil {
			return err
		}
		if s == nil || !reflect.DeepEqual(s.contents, contents) {
			s = &server{contents: contents, catalog: mysql.NewCatalog(contents), owner: c, began: began}
		}
		s.read.Set(began)
		c.current.Store(s)
		return nil
	})
	return s, err
}
