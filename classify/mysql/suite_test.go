package mysql

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

var (
	// A line of a test file that is for the test program and ends with the line, or opens or closes a block.
	suiteLine      = regexp.MustCompile(`(?i)^(#|--|[{}]|(if|while)\s*\(|$)`)
	suiteDelimiter = regexp.MustCompile(`(?i)^(?:--\s*)?delimiter\s+(\S+)`)
	suiteError     = regexp.MustCompile(`(?i)^(--\s*)?error\s`)
	suiteRead      = regexp.MustCompile(`(?is)^(set\s+statement\s.*?\sfor\s+)?(\(|(select|with|values|do|show|explain|desc|describe|analyze)\b)`)
	// The refusals that the manual promises: they keep other sessions, logs, accounts and locks out of reach.
	closedOnPurpose = regexp.MustCompile(`(?i)SHOW (processlist|engine|explain|analyze|profiles?|binlog|binary|master|slave|all|relaylog|open|create|grants for|\w+_statistics) is not|` +
		`EXPLAIN FOR|VALUE FOR|: (sleep|benchmark|load_file|(get|release|is_free|is_used)_lock|release_all_locks|(next|last|set)val|last_insert_id|uuid_short|master_\w+_wait) `)
	namedFunction = regexp.MustCompile(`^(\w+) is not a built-in`)
)

// suiteStatements returns the statements of a test file that are expected to succeed.
func suiteStatements(file string) (statements []string) {
	delimiter, pending, fails := ";", "", false
	for line := range strings.Lines(file) {
		trimmed := strings.TrimSpace(line)
		if match := suiteDelimiter.FindStringSubmatch(trimmed); match != nil && pending == "" {
			delimiter = cmp.Or(strings.TrimSuffix(match[1], delimiter), match[1])
			continue
		}
		if pending == "" && suiteError.MatchString(trimmed) {
			fails = true
			continue
		}
		if pending == "" && suiteLine.MatchString(trimmed) {
			fails = fails && !strings.HasPrefix(trimmed, "--eval") && !strings.HasPrefix(trimmed, "--exec")
			continue
		}
		pending += line
		for end := statementEnd(pending, delimiter); end >= 0; end = statementEnd(pending, delimiter) {
			if !fails {
				statements = append(statements, strings.TrimSpace(pending[:end]))
			}
			if pending, fails = strings.TrimSpace(pending[end+len(delimiter):]), false; suiteLine.MatchString(pending) {
				pending = ""
			} else {
				pending += "\n"
			}
		}
	}
	return statements
}

// statementEnd finds the delimiter outside quotes, or returns -1.
func statementEnd(text, delimiter string) int {
	if !strings.Contains(text[max(len(text)-4096, 0):], delimiter) {
		return -1
	}
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quote != 0:
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '\'' || c == '"' || c == '`':
			quote = c
		case strings.HasPrefix(text[i:], delimiter):
			return i
		}
	}
	return -1
}

// follow keeps up with a SET, and reports whether the session is still one that a gateway could have.
func follow(session *Session, statement string, supported bool) bool {
	lower := strings.ToLower(statement)
	if !strings.HasPrefix(lower, "set") || strings.HasPrefix(lower, "set statement") {
		return supported
	}
	verdict := Classify(statement, *session, nil, nil)
	if verdict.Refusal != nil {
		return supported && !strings.Contains(verdict.Refusal.Reason, "is not supported")
	}
	for _, setting := range verdict.Statements[0].Settings {
		switch value := strings.Join(setting.Values, ""); setting.Name {
		case "sql_mode":
			session.SQLMode, supported = strings.TrimPrefix(value, "0"), true
		case "names", "character set", "character_set_client":
			session.Charset, supported = cmp.Or(value, "latin1"), true
		}
	}
	return supported
}

// A refusal is wrong unless the manual promises it, or the server itself cannot parse the statement
// or lacks the function. `make replay-mariadb` runs this.
func TestReadsOfMariaDBsOwnSuite(t *testing.T) {
	folder := os.Getenv("SELECTGATE_MARIADB_SUITE")
	if folder == "" {
		t.Skip("this test reads Debian's mariadb-test-data; run make replay-mariadb")
	}
	files, _ := filepath.Glob(filepath.Join(folder, "main", "*.test"))
	d, catalog := lab(t, dbtest.On(t, testdb.MariaDB)), NewCatalog(Contents{Database: "test", MariaDB: true})
	const errSyntax = 1064
	isWrong := func(statement string, session Session, refusal *classify.Refusal) bool {
		switch function := namedFunction.FindStringSubmatch(refusal.Reason); {
		case refusal.Rule == classify.RuleWrite, refusal.Rule == classify.RuleTable, refusal.Rule == classify.RuleDatabase:
			return false
		case closedOnPurpose.MatchString(refusal.Error()):
			return false
		case function != nil:
			number := d.try("SELECT " + function[1] + "()")
			return number != errNoSuchFunction && number != errFunctionSpaced
		case refusal.Rule == classify.RuleFunction && strings.Contains(refusal.Reason, "is not a built-in"): // with a database
			return false
		}
		d.try("SET NAMES " + session.Charset + ", sql_mode = '" + session.SQLMode + "'")
		prepared, err := d.conn.PrepareContext(t.Context(), statement)
		if err == nil {
			defer prepared.Close()
		}
		return errorNumber(err) != errSyntax
	}
	var reads, refused, wrong int
	for _, path := range files {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		session, supported := Session{Database: "test", Charset: "latin1", MultiStatements: true}, true
		for _, statement := range suiteStatements(string(file)) {
			if supported = follow(&session, statement, supported); !supported || !suiteRead.MatchString(statement) {
				continue
			}
			refusal := Classify(statement, session, nil, catalog).Refusal
			if refusal != nil && !isWrong(statement, session, refusal) {
				refused++
				continue
			}
			if reads++; refusal != nil {
				wrong++
				t.Logf("%s: %.150q: %.110s", filepath.Base(path), statement, refusal)
			}
		}
	}
	t.Logf("%d files: %d of %d harmless reads are wrongly refused; %d other statements are rightly refused", len(files), wrong, reads, refused)
	if reads < 10_000 || wrong*150 > reads {
		t.Errorf("want at least 10,000 reads, and at most 1 in 150 refused")
	}
}
