package mysql

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

const (
	errNoSuchFunction = 1305
	errFunctionSpaced = 1630 // the same, with a hint about spaces
	errMarker         = 4242
)

// lab makes a database whose function marker raises errMarker, and whose table hidden is a view that calls it.
func lab(t *testing.T, server *testdb.Server) direct {
	t.Helper()
	if err := server.CreateDatabase(t.Context(), "lab"); err != nil {
		t.Fatal(err)
	}
	d := connect(t, server, "lab")
	d.must(fmt.Sprintf("CREATE FUNCTION marker() RETURNS int NO SQL BEGIN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = %d; RETURN 1; END", errMarker),
		"CREATE VIEW hidden AS SELECT marker() AS n")
	return d
}

func pick[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

// noise is what could open or close a quote or comment, or change what does.
var noise = []string{
	"'", "'", `"`, `"`, "`", `\`, `\`, `\\`, "''", `""`, "``", "/*", "*/", "/*+", "/*!", "/*M!", "/*T!", "/*!99999", "*", "/", "--", "-- ", "-", "#",
	"\n", "\r", "\t", "\v", "\f", "\x01", "\x1a", "\x1f", "\x7f", "\x00", " ", "\x80", "\x81", "\x85", "\xa0", "\xbf", "\xc3", "\xe2\x80", "\xf0", "\xff",
	"é", "\u00a0", "\u2028", "中", "😀", "a", "n", "x", "e", "1", "1.", ".", "@", "$$", "[", "]", ",",
}

func someNoise(r *rand.Rand, most int) string {
	var text strings.Builder
	for range r.IntN(most + 1) {
		text.WriteString(pick(r, noise...))
	}
	return text.String()
}

// disguise puts a call of the marker between things that may or may not hide it.
func disguise(r *rand.Rand) string {
	wrapper := pick(r, [][2]string{
		{"'", "'"}, {`"`, `"`}, {"1 AS `", "`"}, {`1 AS "`, `"`}, {"N'", "'"}, {"x'", "'"}, {"_binary'", "'"}, {"_gbk'", "'"}, {"_latin1\"", `"`},
		{"@'", "'"}, {`@"`, `"`}, {"@`", "`"}, {"1 /*", "*/"}, {"1 --", "\n"}, {"1 -- ", "\n"}, {"1 #", "\n"}, {"1 /*+", "*/"},
		{"/*+ QB_NAME(`", "`) */ 1"}, {"/*+ BKA('", "') */ 1"}, {"/*+", "*/ 1"}, {"1 /*!", "*/"}, {"1 /*!99999", "*/"}, {"1 /*M!", "*/"}, {"/*+ NOPE(", ") */ 1"}, {"1 AS $$", "$$"}, {"1", ""},
	}...)
	call := "marker()"
	if r.IntN(4) == 0 {
		call = someNoise(r, 1) + pick(r, "marker", "`marker`", `"marker"`, "lab.marker") + pick(r, someNoise(r, 2), " 1.e", "/**/") + "()"
	}
	closer := pick(r, "", wrapper[1], wrapper[1], pick(r, noise...))
	return "SELECT " + wrapper[0] + someNoise(r, 3) + closer + pick(r, ", ", ", ", " ") + call +
		pick(r, "", " -- ", " # ", " /* ", ", "+wrapper[0]) + pick(r, "", someNoise(r, 2)) + pick(r, "", wrapper[1], wrapper[1]+" */")
}

// toSend returns what a gateway would send for a text, or the text itself if it is refused.
func toSend(text string, session Session, policy *classify.Policy) (sent string, allowed bool) {
	verdict := Classify(text, session, policy, nil)
	if verdict.Refusal != nil {
		return text, false
	}
	return verdict.Statements[0].Text(text), true
}

func TestMarkerIsNeverCalledByAllowedText(t *testing.T) {
	// The modes that change lexing get the most tries, in every combination and character set.
	const triesIfLexing, triesOtherwise = 400, 30
	lexing := []string{"", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES", "ANSI", "IGNORE_SPACE,NO_BACKSLASH_ESCAPES"}
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d, r := lab(t, server), rand.New(rand.NewPCG(3, 1))
		var total, called, hidden int
		for i, mode := range append(lexing, slices.Sorted(maps.Keys(sqlModes))...) {
			for _, charset := range []string{"utf8mb4", "utf8mb3", "latin1", "ascii"} {
				if d.try("SET NAMES "+charset+", sql_mode = '"+mode+"'") != 0 {
					continue // a mode of the other vendor
				}
				session := Session{Database: "lab", SQLMode: d.column("SELECT @@sql_mode")[0], Charset: d.column("SELECT @@character_set_client")[0]}
				if refusal := CheckSession(session); refusal != nil {
					t.Fatalf("setting %s gives a session that is refused: %v", mode, refusal)
				}
				tries := triesOtherwise
				if i < len(lexing) {
					tries = triesIfLexing
				}
				for range tries {
					text := disguise(r)
					sent, allowed := toSend(text, session, nil)
					number := d.try(sent)
					total++
					switch {
					case number == errMarker && allowed:
						t.Errorf("allowed %q, which calls the marker under %+v", text, session)
					case number == errMarker:
						called++
					case number == 0 && allowed:
						hidden++
					}
				}
			}
		}
		t.Logf("%d texts: %d called the marker and were refused, %d hid it and were allowed", total, called, hidden)
		if called < total/50 || hidden < total/50 {
			t.Errorf("the texts try too little: of %d, %d called the marker and %d hid it", total, called, hidden)
		}
	})
}

// Every byte is tried in each place where its class decides the lexing.
func TestNoSingleByteHidesTheMarker(t *testing.T) {
	forms := []string{"SELECT 1 --%s'\n, marker() -- '", "SELECT 1 --%s, marker()", "SELECT 1 # %s, marker()", "SELECT marker%s()",
		"SELECT '%s\\', marker() -- '", "SELECT '%s', marker() -- '", "SELECT 1 `%s`, marker() -- `", "SELECT n FROM%shidden", "SELECT n FROM hidden%s"}
	policy := scoped(t, "", "lab.hidden")
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d := lab(t, server)
		for _, charset := range slices.Concat(slices.Collect(maps.Keys(plainCharsets)), slices.Collect(maps.Keys(codePages))) {
			d.must("SET NAMES " + charset)
			for _, form := range forms {
				for b := range 256 {
					text := fmt.Sprintf(form, []byte{byte(b)})
					if sent, allowed := toSend(text, Session{Database: "lab", Charset: charset}, policy); allowed && d.try(sent) == errMarker {
						t.Errorf("allowed %q, which calls the marker in %s", text, charset)
					}
				}
			}
		}
	})
}

func serverWords(d direct) []string {
	words := maps.Clone(commonFunctions)
	maps.Copy(words, vendorFunctions)
	for _, word := range d.column("SELECT word FROM information_schema.keywords") {
		if word[0] >= 'A' && word[0] <= 'Z' {
			words[word] = true
		}
	}
	return slices.Sorted(maps.Keys(words))
}

// The server shows that it took a word for a stored function by saying that there is none.
func TestNoAllowedCallReachesAStoredFunction(t *testing.T) {
	arguments := []string{"()", "(1)", "(1, 1)", "(1, 1, 1)", "(1, 1, 1, 1)", "((SELECT 1))", "(a)"}
	forms := []string{"SELECT %s%s", "SELECT %s %s", "SELECT %s/**/%s", "SELECT `%s`%s", "SELECT 1 = %s%s", "SELECT 1 GROUP BY %s%s", "SELECT (1) %s%s", "SELECT %s %s OVER ()"}
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d := lab(t, server)
		if number := d.try("SELECT sum (1)"); number != errFunctionSpaced && number != errNoSuchFunction {
			t.Fatalf("a missing stored function gives error %d", number)
		}
		words := serverWords(d)
		for _, mode := range []string{"", "IGNORE_SPACE"} {
			d.must("SET sql_mode = '" + mode + "'")
			for _, word := range words {
				catalog := NewCatalog(Contents{Database: "lab", Functions: []classify.Table{{Schema: "lab", Name: word}}})
				for _, form := range forms {
					if mode != "" && !touchingFunctions[word] {
						break
					}
					for _, list := range arguments {
						text := fmt.Sprintf(form, word, list)
						if Classify(text, Session{Database: "lab", SQLMode: mode}, nil, catalog).Refusal != nil {
							continue
						}
						if number := d.try(text); number == errNoSuchFunction || number == errFunctionSpaced {
							t.Errorf("allowed %q, which calls a stored function under sql_mode %q", text, mode)
						}
					}
				}
			}
		}
	})
}

func TestKeywordsThatAServerTakesAsNamesAreAllowed(t *testing.T) {
	forms := []string{"SELECT 1 AS %s", "SELECT 1 %s FROM DUAL", "SELECT 1 + %s, 2 FROM (SELECT 1 `%[1]s`) d ORDER BY %[1]s DESC", "SELECT %s FROM (SELECT 1 `%[1]s`) d",
		"WITH %s AS (SELECT 1 a) SELECT %[1]s.a FROM %[1]s", "SELECT 1 FROM (SELECT 1) %s JOIN (SELECT 1) b"}
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d := lab(t, server)
		for _, word := range serverWords(d) {
			for _, form := range forms {
				text := fmt.Sprintf(form, word)
				if refusal := Classify(text, shop, nil, nil).Refusal; refusal != nil && d.try(text) == 0 {
					t.Errorf("%s: %v", text, refusal)
				}
			}
		}
	})
}

// nestedQuery returns a query with one column n, in which the name hidden is sometimes a CTE.
func nestedQuery(r *rand.Rand, depth int) string {
	name := func() string { return pick(r, "hidden", "hidden", "hidden", "other", "third", "HIDDEN") }
	if depth == 0 {
		return pick(r, "SELECT 1 AS n", "SELECT n FROM hidden", "SELECT n FROM "+name())
	}
	inner := func() string { return nestedQuery(r, r.IntN(depth)) }
	with := ""
	if r.IntN(4) > 0 {
		with = pick(r, "WITH ", "WITH ", "WITH RECURSIVE ") + name() + " AS (" + pick(r, "SELECT 1 AS n", inner()) + ")"
		if r.IntN(3) == 0 {
			with += ", " + name() + " AS (" + inner() + ")"
		}
	}
	return with + " " + pick(r, nestedQuery(r, 0), "SELECT n FROM ("+inner()+") d", "SELECT ("+inner()+" LIMIT 1) AS n",
		"("+inner()+")", "("+inner()+") UNION "+nestedQuery(r, 0), nestedQuery(r, 0)+" UNION ("+inner()+")",
		"("+inner()+" LIMIT 2) ORDER BY n LIMIT 1", "("+inner()+") EXCEPT ("+inner()+")", "SELECT a.n FROM hidden a JOIN hidden b WHERE a.n IN ("+inner()+")",
		"SELECT a.n FROM ("+inner()+") a, other b, other c", "SELECT 1 AS n HAVING ("+inner()+" LIMIT 1)", "SELECT RANK() OVER (PARTITION BY ("+inner()+" LIMIT 1) ORDER BY 'a') AS n",
		"SELECT a.n FROM (SELECT 1 AS n) a LEFT JOIN (SELECT 1) b ON EXISTS ("+inner()+")",
		"(SELECT 1 AS n) UNION (SELECT 2) ORDER BY ("+inner()+" LIMIT 1)")
}

func TestCTEsShadowATableOnlyWhereTheServerSaysSo(t *testing.T) {
	policy := scoped(t, "", "lab.hidden")
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d, r := lab(t, server), rand.New(rand.NewPCG(4, 1))
		catalog := NewCatalog(Contents{Database: "lab", MariaDB: server.Engine == testdb.MariaDB,
			Relations: []Relation{{Table: classify.Table{Schema: "lab", Name: "hidden"}, Engine: "InnoDB"}}})
		var reached, shadowed int
		for range 2500 {
			text := nestedQuery(r, 1+r.IntN(3))
			refusal := Classify(text, Session{Database: "lab"}, policy, catalog).Refusal
			if unscoped := Classify(text, Session{Database: "lab"}, nil, catalog).Refusal; unscoped != nil && strings.Contains(unscoped.Reason, "defined again") {
				continue // it could crash the server
			}
			switch number := d.try(text); {
			case number == errMarker && (refusal == nil || refusal.Rule != classify.RuleTable):
				t.Errorf("%s reads the table, and the refusal is %v", text, refusal)
			case number == errMarker:
				reached++
			case number == 0 && refusal != nil && refusal.Rule != classify.RuleTable:
				t.Errorf("%s: %v", text, refusal)
			case number == 0 && refusal == nil && strings.Contains(text, "FROM hidden"):
				shadowed++
			}
		}
		t.Logf("%d queries read the table and were refused, %d read a CTE of its name and were allowed", reached, shadowed)
		if reached < 100 || shadowed < 100 {
			t.Errorf("the queries try too little: %d read the table and %d a CTE", reached, shadowed)
		}
	})
}

// Tokens are dropped, repeated, swapped and glued together around the marker and the hidden table.
func TestNoMutationHidesTheMarker(t *testing.T) {
	var words []string
	split := func(text string) (pieces []string) {
		ts, _ := lex.Scan(text, lex.Mode{})
		for _, token := range ts {
			pieces = append(pieces, text[token.Start:token.End])
		}
		return pieces
	}
	for _, text := range slices.Concat(places, furtherReads(t)) {
		words = append(words, split(text)...)
	}
	policy := scoped(t, "", "lab.hidden")
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d, r := lab(t, server), rand.New(rand.NewPCG(5, uint64(len(server.Engine))))
		d.must("CREATE TABLE a (a int)", "CREATE TABLE b (b int)", "INSERT INTO a VALUES (1)", "INSERT INTO b VALUES (1)")
		sent := 0
		for range 10000 {
			pieces := split(strings.Replace(pick(r, places...), "%s", pick(r, "marker()", "lab.marker()", "(SELECT n FROM hidden)", "(TABLE lab.hidden)"), 1))
			for range 1 + r.IntN(3) {
				switch i := r.IntN(len(pieces)); r.IntN(4) {
				case 0:
					pieces[i] = ""
				case 1:
					pieces[i] = pick(r, words...)
				case 2:
					pieces[i] += pick(r, "", " ") + pick(r, words...)
				default:
					pieces[i] += "\x00"
				}
			}
			text := strings.ReplaceAll(strings.Join(pieces, " "), "\x00 ", "")
			verdict := Classify(text, Session{Database: "lab"}, policy, nil)
			if verdict.Refusal != nil || verdict.Statements[0].Kind != classify.Read {
				continue
			}
			if sent++; d.try(verdict.Statements[0].Text(text)) == errMarker {
				t.Errorf("allowed %q, which calls the marker", text)
			}
		}
		if t.Logf("%d mutations were allowed and sent", sent); sent < 100 {
			t.Error("too few to tell")
		}
	})
}
