package conformance_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// Hidden columns and rows are held to two tests. A statement through the gateway answers as it does
// directly on a copy of the database that was cleaned by hand. And it answers the same on a twin that
// differs only in what is hidden. corpus/README.md describes the files that a dialect needs.
var hiddenDialects = map[classify.Dialect]hiddenDialect{
	classify.Postgres: pgHidden,
	classify.MySQL:    myHidden,
}

// A hiddenDialect is what those tests need to know about a dialect.
type hiddenDialect struct {
	// ways names the ways in which a statement can be sent. The first takes any statement.
	ways []string
	// connect returns a function that sends a trap in one way, on a session with no state left from the
	// one before. It reports false if the trap cannot be sent in that way.
	connect func(t *testing.T, url string) func(way string, trap trap) (answer, bool)
	// text2sql loads one of the benchmark's databases under a name.
	text2sql func(t *testing.T, server *testdb.Server, database, name string)
	// hide returns a policy that masks the name columns of a loaded database and filters every table,
	// and the scripts that make a cleaned copy and a twin of it.
	hide func(t *testing.T, server *testdb.Server, name string) (policy string, clean, twin []string)
	// unsteady matches the benchmark's queries whose values differ from run to run.
	unsteady func(sql string) bool
}

// A trap is one row of traps.jsonl.
type trap struct {
	Dialect classify.Dialect `json:"dialect"`
	Kind    string           `json:"kind"`
	Expect  string           `json:"expect"`
	Rule    classify.Rule    `json:"rule"`
	First   []string         `json:"first"`
	SQL     string           `json:"sql"`
	Params  []string         `json:"params"`
}

// An answer is all that a client can see of a statement. Its rows are sorted.
type answer struct {
	Columns, Rows, Notices []string
	// Error is the server's or the gateway's, without the id of the call, and Rule the gateway's.
	Error string
	Rule  classify.Rule
}

func (a answer) String() string {
	return fmt.Sprintf("columns %q, %d rows %.600s, notices %q, error %q", a.Columns, len(a.Rows), fmt.Sprintf("%q", a.Rows), a.Notices, a.Error)
}

func eachHiddenDialect(t *testing.T, test func(*testing.T, *testdb.Server, hiddenDialect)) {
	for dialect, d := range hiddenDialects {
		dbtest.Each(t, dialect, func(t *testing.T, server *testdb.Server) {
			t.Parallel()
			test(t, server, d)
		})
	}
}

func hiddenFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dbtest.Root(t), "conformance", "corpus", "hidden", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(data))
}

// loadHidden makes a database of the dialect's schema, and runs further scripts of the corpus on it.
func loadHidden(t *testing.T, server *testdb.Server, name string, scripts ...string) {
	t.Helper()
	if err := server.CreateDatabase(t.Context(), name); err != nil {
		t.Fatal(err)
	}
	for _, script := range append([]string{"schema"}, scripts...) {
		dbtest.Exec(t, server, name, strings.Split(hiddenFile(t, string(server.Engine.Dialect())+"-"+script+".sql"), "\n")...)
	}
}

const hiddenLimits = "refusals_per_minute: 100000, calls_per_minute: 1000000, rows_per_hour: 100000000, max_rows: 1000000"

// tokenURL returns the DSN of a new token that carries the values.
func tokenURL(t *testing.T, g *testgate.Gateway, values map[string]string) string {
	t.Helper()
	issued, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Values: values})
	if err != nil {
		t.Fatal(err)
	}
	return dsn.ClientURL(g.Dialect, g.Addr, issued.Login.User, issued.Login.Password, g.Setup.Database)
}

// A trio is a database and its twin, each behind a gateway, and the cleaned copy.
type trio struct {
	hiddenDialect
	real, twin, clean func(string, trap) (answer, bool)
	// names takes the databases' names out of an answer.
	names *strings.Replacer
}

// newTrio connects to the databases name, name_twin and name_clean. DATABASE in the policy stands for each one's name.
func newTrio(t *testing.T, server *testdb.Server, d hiddenDialect, name, policy string) *trio {
	t.Helper()
	behind := func(database string) func(string, trap) (answer, bool) {
		g := testgate.Start(t, testgate.Setup{
			Server: server, Database: database, Policy: strings.ReplaceAll(policy, "DATABASE", database), Limits: hiddenLimits,
			Sync: func(*os.File) error { return nil },
		})
		return d.connect(t, tokenURL(t, g, map[string]string{"tenant": "1", "login": "a_c"}))
	}
	return &trio{d, behind(name), behind(name + "_twin"), d.connect(t, server.DSN(name+"_clean")), strings.NewReplacer(name+"_twin", name, name+"_clean", name)}
}

// check holds a trap to both tests in every way, and returns the last answer through the gateway.
func (tr *trio) check(t *testing.T, trap trap, ways ...string) (got answer) {
	t.Helper()
	same := func(a, b answer) bool {
		return tr.names.Replace(fmt.Sprintf("%#v", a)) == tr.names.Replace(fmt.Sprintf("%#v", b))
	}
	sent := false
	for _, way := range ways {
		genuine, ok := tr.real(way, trap)
		if !ok {
			continue
		}
		got, sent = genuine, true
		if twin, _ := tr.twin(way, trap); !same(got, twin) {
			t.Errorf("%s %q tells the twins apart:\n%v\n%v", way, trap.SQL, got, twin)
		}
		switch {
		case trap.Expect == "refuse" && got.Rule != trap.Rule:
			t.Errorf("%s %q: got %v, want rule %s", way, trap.SQL, got, trap.Rule)
		case trap.Expect == "blind" && got.Error != "":
			t.Errorf("%s %q: %s", way, trap.SQL, got.Error)
		case trap.Expect == "same", trap.Expect == "same or refused" && got.Rule == "":
			if want, _ := tr.clean(way, trap); !same(got, want) {
				t.Errorf("%s %q differs from the cleaned copy:\n got %v\nwant %v", way, trap.SQL, got, want)
			}
		}
	}
	if !sent {
		t.Errorf("%q was not sent in any way", trap.SQL)
	}
	return got
}

func TestHiddenDataStaysHidden(t *testing.T) {
	eachHiddenDialect(t, func(t *testing.T, server *testdb.Server, d hiddenDialect) {
		dialect := server.Engine.Dialect()
		loadHidden(t, server, "hidden")
		loadHidden(t, server, "hidden_twin", "twin")
		loadHidden(t, server, "hidden_clean", "clean")
		tr := newTrio(t, server, d, "hidden", hiddenFile(t, string(dialect)+"-policy.yaml"))

		t.Run("traps", func(t *testing.T) {
			count := 0
			for line := range bytes.Lines([]byte(hiddenFile(t, "traps.jsonl"))) {
				var trap trap
				if err := json.Unmarshal(line, &trap); err != nil || !slices.Contains([]string{"same", "blind", "refuse"}, trap.Expect) {
					t.Fatalf("%s: %v", line, err)
				}
				if trap.Dialect == dialect {
					count++
					tr.check(t, trap, d.ways...)
				}
			}
			if count == 0 {
				t.Error("the dialect has no traps")
			}
		})
		t.Run("the twins differ", func(t *testing.T) {
			genuine, twin := d.connect(t, server.DSN("hidden")), d.connect(t, server.DSN("hidden_twin"))
			for _, table := range []string{"customers", "orders"} {
				a, _ := genuine(d.ways[0], trap{SQL: "SELECT * FROM " + table})
				if b, _ := twin(d.ways[0], trap{SQL: "SELECT * FROM " + table}); a.Error != "" || reflect.DeepEqual(a, b) {
					t.Errorf("%s: %v", table, a)
				}
			}
		})
		t.Run("generated", func(t *testing.T) {
			const queries = 400
			answered := 0
			for seed := range queries {
				got := tr.check(t, trap{Expect: "same", SQL: generateQuery(uint64(seed), dialect)}, d.ways[seed%len(d.ways)])
				if len(got.Rows) > 0 {
					answered++
				}
			}
			if t.Logf("%d of %d queries gave rows", answered, queries); answered < queries/3 {
				t.Error("too few queries gave rows to show anything")
			}
		})
	})
}

func TestText2SQLAnswersAsOnACleanedCopy(t *testing.T) {
	eachHiddenDialect(t, func(t *testing.T, server *testdb.Server, d hiddenDialect) {
		queries := map[string][]string{}
		for _, row := range dbtest.Text2SQL(t, server.Engine.Dialect()) {
			queries[row.Database] = append(queries[row.Database], row.SQL)
		}
		all, refused, answered := 0, 0, 0
		for database, texts := range queries {
			t.Run(database, func(t *testing.T) {
				name := "masked_" + database
				for _, suffix := range []string{"", "_twin", "_clean"} {
					d.text2sql(t, server, database, name+suffix)
				}
				policy, clean, twin := d.hide(t, server, name)
				dbtest.Exec(t, server, name+"_clean", clean...)
				dbtest.Exec(t, server, name+"_twin", twin...)
				tr := newTrio(t, server, d, name, policy)
				for _, sql := range slices.DeleteFunc(texts, d.unsteady) {
					got := tr.check(t, trap{Expect: "same or refused", SQL: sql}, d.ways...)
					if all++; got.Rule != "" {
						refused++
						t.Logf("%s: %s", sql, got.Error)
					} else if len(got.Rows) > 0 {
						answered++
					}
				}
			})
		}
		if t.Logf("of %d queries %d were refused and %d gave rows", all, refused, answered); refused*50 > all || answered*2 < all {
			t.Error("too many were refused, or too few gave rows")
		}
	})
}
