package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/upstream/facts"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func login(server *testdb.Server, user, password string) func(context.Context) (*client.Conn, error) {
	return func(ctx context.Context) (*client.Conn, error) {
		return client.ConnectWithContext(ctx, server.Address(), user, password, "", time.Minute)
	}
}

// judged is a catalog with its judge.
type judged struct {
	*Catalog
	*verdicts.Judge[mysql.Session]
}

func newJudged(database string, connect func(context.Context) (*client.Conn, error)) *judged {
	c := New(database, connect)
	return &judged{c, verdicts.NewJudge(c)}
}

func (j *judged) Close() { j.Judge.Close() }

// open loads the corpus schema into a database and returns its catalog.
func open(t *testing.T, server *testdb.Server, database string) *judged {
	t.Helper()
	dbtest.FreshShop(t, server, database)
	c := newJudged(database, login(server, server.User, server.Password))
	t.Cleanup(c.Close)
	return c
}

func scoped(t *testing.T, allow, deny string) *classify.Policy {
	t.Helper()
	patterns := func(list string) (parsed []classify.Pattern) {
		for text := range strings.FieldsSeq(list) {
			pattern, err := classify.ParsePattern(text)
			if err != nil {
				t.Fatal(err)
			}
			parsed = append(parsed, pattern)
		}
		return parsed
	}
	return &classify.Policy{AllowTables: patterns(allow), DenyTables: patterns(deny)}
}

// expect checks the rule that refuses each text; "" means that they are allowed.
func expect(t *testing.T, c *judged, policy *classify.Policy, want classify.Rule, texts ...string) {
	t.Helper()
	for _, text := range texts {
		verdict, err := c.Classify(t.Context(), text, mysql.Session{Database: c.database}, policy)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if refusal := verdict.Refusal; (refusal == nil) != (want == "") || refusal != nil && refusal.Rule != want {
			t.Errorf("%s: got %v, want rule %q", text, refusal, want)
		}
	}
}

// age moves all that the catalog has read into the past.
func age(c *judged, by time.Duration) {
	s := c.current.Load()
	s.read.Set(s.read.Get() - by)
	s.facts.Range(func(_, f any) bool {
		read := &f.(*fact).Read
		read.Set(read.Get() - by)
		return true
	})
}

func TestViewsAreFollowedAndChangesNoticed(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		c, policy := open(t, server, "views"), scoped(t, "", "views.secrets")
		expect(t, c, policy, "", "TABLE orders", "TABLE notes", "TABLE fresh", "SELECT NVL(1, 2), LOWER('a'), SUM(1)", "TABLE `😀`")
		expect(t, c, policy, classify.RuleTable, "TABLE secrets", "TABLE secrets_view", "TABLE effect_view")

		// A name that was unknown is looked up at once, though its verdict is cached.
		dbtest.Exec(t, server, "views", "CREATE VIEW fresh AS SELECT (SELECT MAX(token) FROM secrets_view) AS t",
			"CREATE VIEW changing AS SELECT id FROM orders", "CREATE TABLE merged (id int primary key, body varchar(200)) ENGINE=MRG_MyISAM UNION=(notes)")
		expect(t, c, policy, classify.RuleTable, "TABLE fresh", "TABLE merged")
		expect(t, c, policy, "", "TABLE changing")

		dbtest.Exec(t, server, "views", "CREATE OR REPLACE VIEW changing AS SELECT id FROM secrets", "CREATE FUNCTION `nvl`(a int, b int) RETURNS int NO SQL RETURN 1")
		age(c, 5*time.Second)
		expect(t, c, policy, classify.RuleTable, "TABLE changing")
		expect(t, c, policy, classify.RuleFunction, "SELECT NVL(1, 2), LOWER('a'), SUM(1)")
	})
}

func TestViewsAreFollowedIntoOtherDatabases(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		c := open(t, server, "near")
		dbtest.FreshShop(t, server, "far_é")
		dbtest.Exec(t, server, "near", "CREATE VIEW far_orders AS SELECT * FROM far_é.orders", "CREATE VIEW far_secrets AS SELECT * FROM far_é.secrets_view")
		policy := scoped(t, "near.* far_é.*", "far_é.secrets")
		expect(t, c, policy, "", "TABLE far_orders", "TABLE far_é.orders")
		expect(t, c, policy, classify.RuleTable, "TABLE far_secrets", "TABLE far_é.secrets_view")
	})
}

func TestUnreadableViewIsRefusedOnlyUnderAScope(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.FreshShop(t, server, "plain")
		dbtest.Exec(t, server, "plain", "CREATE VIEW v AS SELECT id FROM orders", "DROP USER IF EXISTS plain", "CREATE USER plain IDENTIFIED BY 'p'", "GRANT SELECT ON plain.* TO plain")
		c := newJudged("plain", login(server, "plain", "p"))
		defer c.Close()
		expect(t, c, &classify.Policy{}, "", "TABLE v")
		expect(t, c, scoped(t, "", "secrets"), classify.RuleTable, "TABLE v")
		expect(t, c, scoped(t, "plain.* plain.v", "secrets"), "", "TABLE v", "TABLE orders")
	})
}

func TestLowerCaseTableNames(t *testing.T) {
	server := dbtest.Start(t, testdb.MariaDB, testdb.Options{Args: []string{"--lower-case-table-names=1", "--sql-mode=ANSI"}})
	dbtest.Exec(t, server, "", "CREATE DATABASE Shop", "CREATE TABLE Shop.Secrets (a int)", "CREATE TABLE Shop.Orders (a int)",
		"CREATE VIEW Shop.Leak AS SELECT * FROM SHOP.SECRETS", "CREATE VIEW Shop.Fine AS SELECT * FROM SHOP.ORDERS")
	c, policy := newJudged("Shop", login(server, server.User, server.Password)), scoped(t, "", "`shop`.`secrets`")
	defer c.Close()
	expect(t, c, policy, "", "TABLE SHOP.ORDERS", "TABLE FINE", "USE sHop")
	expect(t, c, policy, classify.RuleTable, "TABLE SECRETS", "TABLE shop.LEAK")
}

func TestOutageFailsClosedAndEnds(t *testing.T) {
	server := dbtest.Newest(t, classify.MySQL)
	dbtest.Shop(t, server)
	var down atomic.Bool
	errDown := errors.New("down")
	c := newJudged("shop", func(ctx context.Context) (*client.Conn, error) {
		if down.Load() {
			return nil, errDown
		}
		return login(server, server.User, server.Password)(ctx)
	})
	sever := func() {
		err := use(t.Context(), c.quick, func(conn *conn) error {
			dbtest.Exec(t, server, "", fmt.Sprint("KILL ", conn.GetConnectionID()))
			age(c, time.Minute)
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(t, c, nil, "", "SELECT 1")
	sever()
	expect(t, c, nil, "", "SELECT 1")

	down.Store(true)
	sever()
	if _, err := c.Classify(t.Context(), "SELECT 1", mysql.Session{Database: "shop"}, nil); !errors.Is(err, errDown) {
		t.Errorf("during the outage: %v", err)
	}
	down.Store(false)
	expect(t, c, nil, "", "SELECT 1")

	c.Close()
	if _, err := c.Classify(t.Context(), "SELECT 1", mysql.Session{}, nil); !errors.Is(err, facts.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestCachedVerdictEqualsTheUncached(t *testing.T) {
	c := open(t, dbtest.Newest(t, classify.MySQL), "cached")
	expect(t, c, nil, "", "SELECT 1")
	expect(t, c, scoped(t, "", "secrets"), classify.RuleTable, "TABLE secrets") // which reads the tables to suggest
	texts := []string{"TABLE secrets", "TABLE secrets_view", "TABLE engines", "TABLE missing", `SELECT 'a\', sleep(1) -- '`, `SELECT 1 "a\", sleep(1) -- "`,
		"SELECT 1 \xe9", "SELECT 1; SELECT 2", "SELECT sum (1)", "SELECT slow_fn()", "USE store", "BEGIN", "SET autocommit = 0", "SET autocommit = 1",
		"TABLE secrets LIMIT 1", "TABLE secrets LIMIT 2"}
	policies := []*classify.Policy{{}, scoped(t, "", "secrets"), scoped(t, "cached.secrets_view", ""), {AllowFunctions: []string{"slow_fn"}}}
	var callers sync.WaitGroup
	for seed := range uint64(4) {
		callers.Go(func() {
			r := rand.New(rand.NewPCG(8, seed))
			pick := func(items ...string) string { return items[r.IntN(len(items))] }
			for range 1000 {
				text, policy := pick(texts...), policies[r.IntN(len(policies))]
				session := mysql.Session{Database: pick("cached", "information_schema"), SQLMode: pick("", "ANSI", "NO_BACKSLASH_ESCAPES"),
					Charset: pick("utf8mb4", "latin1"), MultiStatements: r.IntN(2) == 0, Alias: pick("", "store")}
				got, err := c.Classify(t.Context(), text, session, policy)
				if want := mysql.Classify(text, session, policy, c.current.Load().view(policy, new([]ground))); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("%q under %+v: got %+v, %v, want %+v", text, session, got, err, want)
					return
				}
			}
		})
	}
	callers.Wait()

	first, _ := c.Classify(t.Context(), "TABLE orders", mysql.Session{}, nil)
	age(c, time.Minute)
	if again, _ := c.Classify(t.Context(), "TABLE orders", mysql.Session{}, nil); again != first {
		t.Error("a reading that found no change emptied the cache")
	}
}

func TestLockedTableDelaysOnlyTheCallsThatNameIt(t *testing.T) {
	server := dbtest.On(t, testdb.MariaDB)
	c, policy := open(t, server, "busy"), scoped(t, "", "secrets")
	expect(t, c, policy, "", "TABLE orders", "TABLE growing")

	db := dbtest.Open(t, server, "busy")
	holder, err := db.Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	if _, err := holder.ExecContext(t.Context(), "DO GET_LOCK('busy', 0)"); err != nil {
		t.Fatal(err)
	}
	created := make(chan error)
	go func() {
		_, err := db.ExecContext(t.Context(), "CREATE TABLE growing AS SELECT id, GET_LOCK('busy', 600) AS got FROM orders")
		created <- err
	}()
	dbtest.Eventually(t, "CREATE TABLE to wait", func() bool {
		var waiting int
		return db.QueryRowContext(t.Context(), "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'").Scan(&waiting) == nil
	})

	named := make(chan *classify.Verdict)
	go func() {
		verdict, _ := c.Classify(t.Context(), "TABLE growing", mysql.Session{}, policy)
		named <- verdict
	}()
	age(c, time.Minute)
	c.Refresh(t.Context())
	expect(t, c, policy, "", "TABLE orders", "TABLE customers", "TABLE missing", "SELECT 1")
	expect(t, c, policy, classify.RuleTable, "TABLE secrets_view")
	expect(t, c, &classify.Policy{ScopedCatalog: true}, "", "SHOW TABLES")
	select {
	case verdict := <-named:
		t.Fatalf("a table that could not be read was judged: %+v", verdict)
	default:
	}

	if _, err := holder.ExecContext(t.Context(), "DO RELEASE_LOCK('busy')"); err != nil {
		t.Fatal(err)
	}
	if err, verdict := <-created, <-named; err != nil || verdict == nil || len(verdict.Columns) != 2 {
		t.Errorf("once it is made: %v, %+v", err, verdict)
	}
}

func TestFactsAreKeptFreshUntilTheyAreForgotten(t *testing.T) {
	server := dbtest.Newest(t, classify.MySQL)
	c := open(t, server, "kept")
	first, _ := c.Classify(t.Context(), "TABLE orders", mysql.Session{}, nil)
	expect(t, c, nil, "", "TABLE customers")
	dbtest.Exec(t, server, "kept", "ALTER TABLE customers ADD phone text")
	age(c, time.Minute)
	c.Refresh(t.Context())

	release := dbtest.Occupy(t, c.quick) // so a call that had to read would never return
	again, _ := c.Classify(t.Context(), "TABLE orders", mysql.Session{}, nil)
	changed, _ := c.Classify(t.Context(), "TABLE customers", mysql.Session{Database: "kept"}, nil)
	release()
	if again != first || len(changed.Columns) != 5 {
		t.Errorf("after a change to one table: the other's verdict was kept: %t; its own has %v", again == first, changed.Columns)
	}

	if c.Forget(); c.current.Load() != nil {
		t.Error("the facts are still there")
	}
	expect(t, c, nil, "", "TABLE orders")
}
