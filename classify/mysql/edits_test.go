package mysql

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestWhatIsSentAndWhatIsExplained(t *testing.T) {
	for _, test := range []struct{ text, sent, plan string }{
		{"SELECT /*!40001 SQL_NO_CACHE */ a", "SELECT  SQL_NO_CACHE  a", "SELECT  SQL_NO_CACHE  a"},
		{"SELECT 1 -/*!-*/1 /*!99999 + 2 */ /*M! + 3 */ + 4", "SELECT 1 - - 1   + 4", "SELECT 1 - - 1   + 4"},
		{"/*!40103 SET time_zone = 'UTC' */", "SET time_zone = 'UTC'", ""},
		{"SELECT /*+ BKA(a) PARALLEL(4) BNL(a) */ 1", "SELECT /*+ BKA(a)  */ 1", "SELECT /*+ BKA(a)  */ 1"},
		{"SELECT /*+ QB_NAME(`)`) */ 1", "SELECT   1", "SELECT   1"},
		{"SELECT /*+ SET_VAR(max_seeks_for_key = 1) */ a INTO @a FROM t", "SELECT /*+ SET_VAR(max_seeks_for_key = 1) */ a INTO @a FROM t", "SELECT /*+  */ a   FROM t"},
		{"SET STATEMENT join_cache_level = 0, max_statement_time = 1 FOR SELECT 1", "SET STATEMENT join_cache_level = 0 FOR SELECT 1", "SELECT 1"},
		{"SET@@autocommit=1,time_zone='UTC',tx_read_only=0", "SET time_zone='UTC'", ""},
		{"SET @@autocommit = @was", "SET @`selectgate autocommit` = @was", ""},
		{"SET tmp_table_size = @was, autocommit = 1", "SET tmp_table_size = CAST(LEAST(@was, 67108864) AS SIGNED)", ""},
		{"DO 1, (SELECT 1 FROM t)", "DO 1, (SELECT 1 FROM t)", "SELECT 1, (SELECT 1 FROM t)"},
	} {
		verdict := Classify(test.text, shop, nil, nil)
		if verdict.Refusal != nil {
			t.Errorf("%s: %v", test.text, verdict.Refusal)
			continue
		}
		s := verdict.Statements[0]
		if sent, plan := s.Text(test.text), s.CostQuery(test.text); sent != test.sent || plan != test.plan || sent != s.Edited(test.text, s.Start, s.End) {
			t.Errorf("%s: sends %q and explains %q, want %q and %q", test.text, sent, plan, test.sent, test.plan)
		}
	}
}

func TestEditedItemKeepsItsHeading(t *testing.T) {
	const text = "SELECT CONNECTION_ID() AS a, connection_id() b, 1 + CONNECTION_ID()"
	want := "SELECT CAST(7 AS UNSIGNED) AS a, CAST(7 AS UNSIGNED) b, 1 + CAST(7 AS UNSIGNED) AS `1 + CONNECTION_ID()`"
	if got := Classify(text, Session{ID: 7}, nil, nil).Statements[0].Text(text); got != want {
		t.Errorf("got %s", got)
	}
}

func TestReferencesCoverWholeNames(t *testing.T) {
	for text, want := range map[string]string{
		"WITH c AS (TABLE a) SELECT (TABLE `shop` . b) FROM c, day JOIN date d": "a=shop.a `shop` . b=shop.b day=shop.day date=shop.date",
		"SHOW COLUMNS FROM t FROM shop":                                         "t=shop.t",
		"DESC shop.t a":                                                         "shop.t=shop.t",
	} {
		var got []string
		for _, r := range Classify(text, shop, nil, nil).Statements[0].References {
			got = append(got, text[r.Start:r.End]+"="+r.Table.String())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestPolicyOpensSettingsButNoGuard(t *testing.T) {
	policy := &classify.Policy{AllowSettings: []string{"profiling", "completion_type", "sql_mode", "sort_buffer_size"}, MaxSessionMemory: 1 << 20}
	for text, want := range map[string]classify.Rule{
		"SET profiling = 1": "", "SET sort_buffer_size = 1048576": "", "SELECT /*+ SET_VAR(sort_buffer_size = 1M) */ 1": "",
		"SET GLOBAL profiling = 1": classify.RuleSetting, "SET completion_type = 2": classify.RuleSetting, "SET sql_mode = ORACLE": classify.RuleSetting,
		"SET sort_buffer_size = 1048577": classify.RuleSetting, "SELECT /*+ SET_VAR(sort_buffer_size = 2M) */ 1": classify.RuleSetting,
	} {
		if got := ruleOf(text, shop, policy, nil); got != want {
			t.Errorf("%s: rule %q, want %q", text, got, want)
		}
	}
}

func TestSleepsArgumentIsReadSoItsVerdictServesNoOtherNumber(t *testing.T) {
	const text = "SELECT 1, SLEEP(0)"
	if _, unread := Judge(text, shop, nil, nil); !slices.Equal(slices.Collect(unread), []int{strings.Index(text, "1")}) {
		t.Errorf("unread numbers at %v", slices.Collect(unread))
	}
}

func TestVersionCommentsCountAsOnTheServer(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d := lab(t, server)
		var major, minor, patch int
		if _, err := fmt.Sscanf(d.column("SELECT VERSION()")[0], "%d.%d.%d", &major, &minor, &patch); err != nil {
			t.Fatal(err)
		}
		own := major*10000 + minor*100 + patch
		catalog := NewCatalog(Contents{MariaDB: server.Engine == testdb.MariaDB, Version: own})
		for _, mark := range []string{"!", "M!", "m!"} {
			for _, version := range []string{"", "32302", "50699", "50700", "80000", "99999", "100000", "080000", "999999", fmt.Sprint(own), fmt.Sprint(own + 1)} {
				text := "SELECT 1 /*" + mark + version + " + 1 */ + 4"
				if server.Engine == testdb.MySQL80 && d.try(text) != 0 { // before 8.0.34 a sixth digit is part of the content
					continue
				}
				sent := Classify(text, Session{}, nil, catalog).Statements[0].Text(text)
				if got, want := d.column(sent)[0], d.column(text)[0]; got != want || strings.Contains(sent, "/*") {
					t.Errorf("%s gives %s, but is sent as %s, which gives %s", text, want, sent, got)
				}
			}
		}
	})
}

// A name that we decoded otherwise than the server could slip past tables.deny.
func TestNamesInCodePagesAreReadAsTheServerReadsThem(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d := lab(t, server)
		for _, charset := range slices.Sorted(maps.Keys(codePages)) {
			isName, letters := nameTest(charset), []string(nil)
			for first := 0x80; first <= 0xff; first++ {
				if lead := string([]byte{byte(first)}); isName(lead) {
					letters = append(letters, lead)
					continue
				}
				for second := range 256 {
					if pair := string([]byte{byte(first), byte(second)}); isName(pair) {
						letters = append(letters, pair)
					}
				}
			}
			theirs := strings.Split(d.column(fmt.Sprintf("SELECT CONVERT(_%s x'%x' USING utf8mb4)", charset, strings.Join(letters, ",")))[0], ",")
			if len(letters) < 20 || len(theirs) != len(letters) {
				t.Fatalf("%s: %d letters come back as %d", charset, len(letters), len(theirs))
			}
			for i, letter := range letters {
				// A server refuses a name with a character that it cannot convert.
				if ours := Decode(letter, charset); ours != theirs[i] && theirs[i] != "?" {
					t.Errorf("%s: %x is %q to us and %q to the server", charset, letter, ours, theirs[i])
				}
			}
		}
	})
}

// Each function that a server lists is allowed, or is left out for a reason.
func TestEveryBuiltInOfTheServerIsAccountedFor(t *testing.T) {
	leftOut := setOf(`IS_FREE_LOCK IS_USED_LOCK MASTER_GTID_WAIT MASTER_POS_WAIT BINLOG_GTID_POS UUID_SHORT DES_DECRYPT DES_ENCRYPT
		WSREP_LAST_WRITTEN_GTID WSREP_LAST_SEEN_GTID WSREP_SYNC_WAIT_UPTO_GTID STATEMENT_DIGEST STATEMENT_DIGEST_TEXT ROLES_GRAPHML
		PS_CURRENT_THREAD_ID PS_THREAD_ID SOURCE_POS_WAIT WAIT_FOR_EXECUTED_GTID_SET WAIT_UNTIL_SQL_THREAD_AFTER_GTIDS`)
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		d := lab(t, server)
		listing := "SELECT name FROM mysql.help_topic"
		if server.Engine == testdb.MariaDB { // whose own list lacks the spatial functions
			listing += " UNION SELECT function FROM information_schema.sql_functions"
		}
		const errArguments = 1582 // which only a built-in gives
		found := 0
		for _, name := range d.column(listing) {
			for _, name := range []string{strings.ToUpper(name), strings.TrimPrefix(strings.ToUpper(name), "ST_")} {
				if !variableWord.MatchString(name) || d.try("SELECT "+name+"(1,1,1,1,1,1,1,1,1)") != errArguments {
					continue
				}
				if found++; !isBuiltIn(name) && refusedBuiltIns[name] == "" && !leftOut[name] {
					t.Errorf("%s is built in, and neither allowed nor left out on purpose", name)
				}
			}
		}
		if found < 200 {
			t.Errorf("only %d built-ins were found", found)
		}
	})
}

var variableWord = regexp.MustCompile(`^\w+$`)
