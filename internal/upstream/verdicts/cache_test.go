package verdicts

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

// A dialect is a classifier with a fixed catalog, and some sessions that it tells apart.
type dialect[S comparable] struct {
	name     classify.Dialect
	judge    func(Question[S]) (*classify.Verdict, iter.Seq[int])
	sessions []S
	// shaped are texts whose verdicts serve any other digits. In traps, digits matter or are no number.
	shaped, traps string
}

var postgresDialect = dialect[postgres.Session]{
	name: classify.Postgres,
	judge: func(q Question[postgres.Session]) (*classify.Verdict, iter.Seq[int]) {
		verdict, _, unread := postgres.Judge(q.SQL, q.Session, q.Policy, nil)
		return verdict, unread
	},
	sessions: []postgres.Session{{Encoding: "UTF8"}, {Encoding: "LATIN1"}, {SearchPath: "hr"}, {SearchPath: `"$user"`, User: "hr"}, {LoginSearchPath: "hr"}},
	shaped: `SELECT abalance FROM pgbench_accounts WHERE aid = 12345;
		/* é */ SELECT round(a, 2), b[1:2], 'it''s', 1.0 FROM orders WHERE id IN (1,-22, 333) AND a BETWEEN 4 AND 5 ORDER BY 1 LIMIT 10 OFFSET 20
		SELECT $1::numeric(10, 2) FROM pg_class WHERE oid=123456789 FETCH FIRST 5 ROWS ONLY`,
	traps: `SELECT 1::float(53)
		SELECT 1::float(1), 2::int[3], current_time(3), interval(3) '1 day', 'a'::char
		SELECT 1 FROM pg_class, generate_series(1, 32)
		SELECT 1 FROM pg_class, generate_series(0, 00)
		SELECT 1 FROM pg_class, generate_series(-0, 9)
		SELECT 1 FROM pg_class, generate_series(10, array_upper(current_schemas(false), 1))
		SELECT pg_relation_size(-0), pg_relation_size(1)
		SELECT set_config('lock_timeout', 10, false), 1
		SELECT set_config('extra_float_digits', 1::text, 1::bool)
		SET lock_timeout = 100
		SELECT 1; SET lock_timeout = 100
		RESET ALL; SELECT 1 FROM pay
		EXPLAIN (ANALYZE 1) SELECT 1
		EXPLAIN ANALYZE SELECT 1
		COPY (SELECT 1) TO STDOUT (HEADER 1)
		DECLARE c CURSOR FOR SELECT 1
		FETCH 1 FROM c
		EXECUTE p(1)
		SELECT $1, 1
		SELECT 1 FROM t1, "t 1 ", U&"t \0031 "
		SELECT E'\'', 1 FROM "' 1 "
		SELECT 1 /* " */ FROM "t 1 "
		SELECT 1 /* ' */, pg_relation_size('"t 1 "')
		SELECT $a1$ 1 $a1$, 1 -- 1
		SELECT 0x1, 0o7, 0b1, 1_000, 1.e1, 1e+1, .1, - 1, -(1), - -1
		SELECT t.1a
		SELECT 0xa
		SELECT 1 FROM secrets WHERE 1 1
		SELECT 'éé', 1, 2::float(9)
		SELECT 'a'::varchar(100000000), 'a'::varchar(1000000000)
		SELECT 1 FROM pg_class WHERE oid = 2147483647 OR oid = 2147483648`,
}

var mysqlCatalog = mysql.NewCatalog(mysql.Contents{Database: "shop"})

var mysqlDialect = dialect[mysql.Session]{
	name: classify.MySQL,
	judge: func(q Question[mysql.Session]) (*classify.Verdict, iter.Seq[int]) {
		return mysql.Judge(q.SQL, q.Session, q.Policy, mysqlCatalog)
	},
	sessions: []mysql.Session{
		{Database: "shop"}, {Database: "shop", MultiStatements: true, Alias: "store"}, {Database: "information_schema"},
		{Database: "shop", SQLMode: "ANSI"}, {Database: "shop", SQLMode: "NO_BACKSLASH_ESCAPES"}, {Database: "shop", Charset: "latin1"},
	},
	shaped: `SELECT c FROM sbtest WHERE id=5012
		/* é */ SELECT round(a, 2), 'it''s', 1.0, ? FROM orders WHERE id IN (1,-22, 333) AND a BETWEEN 4 AND 5 ORDER BY 1 LIMIT 10, 20;
		WITH w AS (SELECT CAST(1 AS DECIMAL(10, 2)) + INTERVAL 7 DAY) TABLE w`,
	traps: `SELECT /*+ MAX_EXECUTION_TIME(100) */ 1
		SELECT /*+ MAX_EXECUTION_TIME(1000000000) */ 1
		SELECT /*+ SET_VAR(sort_buffer_size = 100) */ 1
		SELECT /*!50000 1 */
		SET STATEMENT max_statement_time = 1 FOR SELECT 1
		SET STATEMENT sql_select_limit = 1 FOR SELECT 1
		SET autocommit = 1
		SET @a = 1
		SELECT 1; SET autocommit = 1
		SELECT @a := 1
		KILL QUERY 1
		EXPLAIN ANALYZE SELECT 1
		SHOW TABLES WHERE (SELECT 1 FROM orders)
		SELECT 1 FROM t1, 1t, shop.1, 0x, 0b1t
		SELECT 0x1, 0b1, b'1', 1e1, 1e+1, .1, @1, 1--1 # 1
		SELECT abs 1.e(1)
		SELECT 0xa
		SELECT 1 FROM secrets WHERE 1 1
		SELECT 1 /* " */ FROM "t 1 "
		SELECT 'a\', 1 -- ', 2
		` + "SELECT 1 /* ` */ FROM `t 1 `",
}

var policies = []*classify.Policy{
	{}, {DenyTables: patterns("secrets", "t1", "hr.*")}, {AllowTables: patterns("orders", "t1")}, {AllowFunctions: []string{"pg_sleep", "sleep"}},
}

func patterns(texts ...string) (parsed []classify.Pattern) {
	for _, text := range texts {
		pattern, err := classify.ParsePattern(text)
		if err != nil {
			panic(err)
		}
		parsed = append(parsed, pattern)
	}
	return parsed
}

func lines(text string) []string { return strings.Split(strings.ReplaceAll(text, "\t", ""), "\n") }

func emptyCache[S comparable]() *cache[S] { return newCache(0, func(S) int { return 0 }) }

// tableCount stands for a verdict's grounds.
type tableCount struct {
	Grounds
	count int
}

// ask holds the cache's answer, if it has one, against the classifier's. If it has none it is given that.
func (d dialect[S]) ask(t *testing.T, c *cache[S], q Question[S]) (hit bool) {
	t.Helper()
	want, unread := d.judge(q)
	got, tables := c.get(q)
	if got == nil {
		c.put(q, want, unread, tableCount{count: len(want.Tables)})
	} else if !reflect.DeepEqual(got, want) || tables != (tableCount{count: len(want.Tables)}) {
		t.Fatalf("%q under %+v, %+v:\n  cached %+v\nuncached %+v", q.SQL, q.Session, q.Policy, got, want)
	}
	return got != nil
}

// The tests find digits by themselves, wherever they stand, and trust nothing of shapeOf.
var digitRuns = regexp.MustCompile(`[0-9]+`)

func withDigit(sql, digit string) string {
	return digitRuns.ReplaceAllStringFunc(sql, func(run string) string { return strings.Repeat(digit, len(run)) })
}

// vary asks about a text and then about others like it, under two sessions and policies.
func (d dialect[S]) vary(t *testing.T, sql string, seed uint64, rounds int) {
	t.Helper()
	r, c := rand.New(rand.NewPCG(seed, 0)), emptyCache[S]()
	draw := func() Question[S] {
		return Question[S]{sql, d.sessions[r.IntN(len(d.sessions))], policies[r.IntN(len(policies))]}
	}
	usual, other := draw(), draw()
	d.ask(t, c, usual)
	for range rounds {
		q := usual
		switch r.IntN(6) {
		case 0:
			q.Session = other.Session
		case 1:
			q.Policy = other.Policy
		}
		q.SQL = digitRuns.ReplaceAllStringFunc(sql, func(run string) string {
			switch r.IntN(12) {
			case 0, 1:
				return withDigit(run, "0")
			case 2, 3:
				return withDigit(run, "9")
			case 4:
				return fmt.Sprint(r.Uint64() >> r.IntN(64))
			case 5, 6, 7:
				return strings.Map(func(rune) rune { return '0' + r.Int32N(10) }, run)
			default:
				return run
			}
		})
		d.ask(t, c, q)
	}
}

func (d dialect[S]) corpus(tb testing.TB) (texts []string) {
	for _, row := range slices.Concat(dbtest.Reads(tb, d.name), dbtest.Unsafe(tb, d.name), dbtest.Clients(tb, d.name)) {
		if len(row.SQL) <= maxShaped && digitRuns.MatchString(row.SQL) {
			texts = append(texts, row.SQL)
		}
	}
	return texts
}

func (d dialect[S]) testAgreement(t *testing.T) {
	t.Parallel()
	for i, sql := range d.corpus(t) {
		d.vary(t, sql, uint64(i), 8)
	}
	for _, sql := range lines(d.shaped + "\n" + d.traps) {
		for seed := range uint64(12) {
			d.vary(t, sql, seed, 24)
		}
	}
}

func TestCachedVerdictsEqualUncachedOnes(t *testing.T) {
	t.Run("postgres", postgresDialect.testAgreement)
	t.Run("mysql", mysqlDialect.testAgreement)
}

func (d dialect[S]) testHits(t *testing.T) {
	for _, sql := range lines(d.shaped) {
		c, q := emptyCache[S](), Question[S]{sql, d.sessions[0], policies[1]}
		d.ask(t, c, q)
		q.SQL = strings.NewReplacer("$1", "$1", "1.0", "1.0", "1", "9", "2", "0", "5", "6").Replace(sql)
		if !d.ask(t, c, q) || len(c.young) != 1 {
			t.Errorf("%q was not served by the verdict on %q", q.SQL, sql)
		}
		if allocations := testing.AllocsPerRun(10, func() { c.get(q) }); allocations > 2 {
			t.Errorf("%q: %v allocations", q.SQL, allocations)
		}
	}
	for _, sql := range lines(d.traps) {
		c, q := emptyCache[S](), Question[S]{sql, d.sessions[0], policies[0]}
		if d.ask(t, c, q) || !d.ask(t, c, q) {
			t.Errorf("%q was not kept for its own text", sql)
		}
	}
}

func TestNewNumbersHit(t *testing.T) {
	t.Run("postgres", postgresDialect.testHits)
	t.Run("mysql", mysqlDialect.testHits)
}

func TestShapeHidesOnlySmallIntegersThatStandAlone(t *testing.T) {
	for sql, want := range map[string]string{
		"1,(22)=-333;":                  "0,(00)=-000;",
		"999999999 1000000000":          "000000000 1000000000",
		"'1' \" 2 \" ` 3 ` 4 ' 5":       "'1' \" 2 \" ` 3 ` 0 ' 5",
		"t1 1t $1 @1 1.5 1e5 1_5 é1 1é": "",
	} {
		if got, _ := shapeOf(sql); got != want {
			t.Errorf("%q has the shape %q, want %q", sql, got, want)
		}
	}
}

func (d dialect[S]) fuzz(f *testing.F) {
	for i, sql := range slices.Concat(lines(d.shaped), lines(d.traps)) {
		f.Add(sql, uint64(i))
	}
	for _, sql := range slices.DeleteFunc(d.corpus(f), func(sql string) bool { return len(sql) > 100 }) {
		f.Add(sql, uint64(0))
	}
	f.Fuzz(func(t *testing.T, sql string, seed uint64) { d.vary(t, sql, seed, 6) })
}

func FuzzPostgresCache(f *testing.F) { postgresDialect.fuzz(f) }

func FuzzMySQLCache(f *testing.F) { mysqlDialect.fuzz(f) }

func TestCacheIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	for _, padding := range []int{0, 100 << 10} {
		c, hot, verdict := emptyCache[int](), Question[int]{SQL: "hot"}, &classify.Verdict{}
		c.put(hot, verdict, nil, nil)
		size := weigh(strings.Repeat(" ", padding), verdict)
		for i := range 5 * generationBytes / size {
			c.put(Question[int]{SQL: fmt.Sprint(i, strings.Repeat(" ", padding))}, verdict, nil, nil)
			if found, _ := c.get(hot); found != verdict {
				t.Fatalf("the entry in use was dropped after %d others", i)
			}
		}
		if entries := len(c.young) + len(c.old); entries > 2+2*generationBytes/size {
			t.Errorf("the cache holds %d entries of %d bytes", entries, size)
		}
	}
}
