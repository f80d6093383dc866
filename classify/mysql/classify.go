package mysql

import (
	"encoding/hex"
	"hash/fnv"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/named"
)

const maxStatements = 1000

// Classify judges one message, given in the session's character set. A nil policy is the default one.
//
// A nil catalog judges by the text alone: views are not followed, no stored function is known, and
// the session's database stands for the configured one. If that is empty too, any database but the
// server's own passes.
func Classify(sql string, session Session, policy *classify.Policy, catalog *Catalog) *classify.Verdict {
	verdict, _ := Judge(sql, session, policy, catalog)
	return verdict
}

// Judge is [Classify] for a caller that caches verdicts. Unless the text is refused, unread yields
// the offsets in sql of numbers whose values no rule has read.
func Judge(sql string, session Session, policy *classify.Policy, catalog *Catalog) (verdict *classify.Verdict, unread iter.Seq[int]) {
	j := newJudge(sql, session, policy, catalog)
	verdict = &classify.Verdict{}
	if verdict.Refusal = CheckSession(session); verdict.Refusal != nil {
		return verdict, nil
	}
	all, cuts, err := lex.Unwrap(sql, j.mode, catalog.server())
	verdict.Fingerprint = fingerprint(sql, all)
	verdict.Statements, verdict.Refusal = j.message(all, cuts, err)
	if verdict.Refusal == nil && slices.ContainsFunc(cuts, func(cut lex.Cut) bool { return cut.Whole }) {
		// What this server skips is not sent, but is judged too: a text is not a read on one server and a write on the next.
		server, other := catalog.server(), newJudge(sql, session, policy, catalog)
		server.Any = true
		if _, verdict.Refusal = other.message(lex.Unwrap(sql, j.mode, server)); verdict.Refusal != nil {
			verdict.Statements, j = nil, other
		}
	}
	j.report(verdict)
	return verdict, unreadNumbers(all)
}

// report fills in what the text reads.
func (j *judge) report(verdict *classify.Verdict) {
	sorted := func(tables []classify.Table) []classify.Table {
		slices.SortFunc(tables, classify.Table.Compare)
		return slices.Compact(tables)
	}
	verdict.Tables, verdict.Filtered, verdict.Behind = sorted(slices.Collect(maps.Keys(j.tables))), sorted(j.filtered), sorted(j.behind)
	verdict.Columns = slices.SortedFunc(maps.Keys(j.columns), classify.Column.Compare)
	for _, column := range verdict.Columns {
		if j.columns[column] {
			verdict.Masked = append(verdict.Masked, column)
		}
	}
	verdict.Query = named.Called(j.called)
	for _, other := range j.included {
		verdict.Include(other)
	}
}

// unreadNumbers yields the numbers of the statements that are queries. The rules see a query through
// its copy, which has no number's digits. A hint is one token, so what it holds is not among them.
// Only SLEEP's argument is read.
func unreadNumbers(all tokens) iter.Seq[int] {
	return func(yield func(int) bool) {
		for ts := range all.split(";") {
			for i, token := range ts {
				if token.Kind == lex.Number && queryWords[ts[0].Key] && ts.at(i-2).Key != "SLEEP" && !yield(token.Start) {
					return
				}
			}
		}
	}
}

// A judge holds the state of one call of Classify.
type judge struct {
	sql     string
	session Session // a USE changes its Database for the statements that follow
	policy  *classify.Policy
	catalog *Catalog
	home    string // the configured database
	mode    lex.Mode
	// ignoreSpace and pipesConcat are the sql_modes that change the grammar but not the tokens.
	ignoreSpace, pipesConcat bool

	// view, if not nil, collects the tables and functions that are met, and none is judged.
	view *definition

	tables           map[classify.Table]bool
	columns          map[classify.Column]bool // true if masked
	filtered, behind []classify.Table
	called           []string            // the named queries
	included         []*classify.Verdict // on their statements
	covers           map[classify.Table]*cover
	unwrapping       edits // those that take the version comments out of the whole text
	// The work so far: tokens handed to the parser, names matched with sources, and bytes written by the policy.
	copied, lookups, spliced int
	seen                     seen
}

// seen is what has been learnt about the statement in hand.
type seen struct {
	tokens                     tokens
	catalogTables, otherTables bool
	otherRows                  bool // something besides tables that can make rows or carry data
	diagnostics                bool
	traits                     classify.Traits
	variables                  []string
	timeouts                   []classify.Setting
	references                 []classify.Reference
	edits                      edits
	changed                    bool  // see change
	unplanned                  edits // what is sent but not explained

	// These matter to a policy that hides columns or rows.
	explains, analyzes, countsExamined bool
	settings                           []string // those that the statement changes, for itself or for the session
	covered                            bool     // the policy has edited the statement
	// renamed holds the offsets of those edits, and respelt those of the columns that they would give another heading.
	renamed, respelt []int
	headed           map[int]bool // see noteHeading
	rendered         map[entrySQL]string
}

func newJudge(sql string, session Session, policy *classify.Policy, catalog *Catalog) *judge {
	j := &judge{sql: sql, session: session, policy: policy, catalog: catalog, home: session.Database, tables: map[classify.Table]bool{}, columns: map[classify.Column]bool{}}
	if policy == nil {
		j.policy = &classify.Policy{}
	}
	if catalog != nil {
		j.home = catalog.database
	}
	charset := strings.ToLower(session.Charset)
	if j.mode.Encoding = plainCharsets[charset]; codePages[charset] != nil {
		j.mode.Encoding, j.mode.IsName = lex.CodePage, nameTest(charset)
	}
	for mode := range strings.SplitSeq(session.SQLMode, ",") {
		switch strings.ToUpper(strings.TrimSpace(mode)) {
		case "ANSI":
			j.mode.ANSIQuotes, j.ignoreSpace, j.pipesConcat = true, true, true
		case "ANSI_QUOTES":
			j.mode.ANSIQuotes = true
		case "NO_BACKSLASH_ESCAPES":
			j.mode.NoBackslashEscapes = true
		case "IGNORE_SPACE":
			j.ignoreSpace = true
		case "PIPES_AS_CONCAT":
			j.pipesConcat = true
		}
	}
	return j
}

// message judges what the lexer has made of the text.
func (j *judge) message(all tokens, cuts []lex.Cut, err *lex.Error) ([]classify.Statement, *classify.Refusal) {
	if err != nil {
		return nil, j.refuseLexing(all, err)
	}
	for _, cut := range cuts {
		j.unwrapping = append(j.unwrapping, j.removal(cut.Start, cut.End))
	}
	var statements []classify.Statement
	var misplaced *classify.Refusal // held back, since what is wrong with a statement itself says more
	for ts := range all.split(";") {
		if len(ts) == 0 {
			continue
		}
		j.seen = seen{tokens: ts, edits: j.unwrapping.over(ts)}
		j.seen.changed = len(j.seen.edits) > 0
		statement, refusal := j.statement(ts)
		refusal = j.checkFreeSQL(ts, refusal)
		switch {
		case refusal != nil:
			return nil, j.refuseWhole(ts, refusal)
		case len(statements) == maxStatements:
			return nil, j.refuse(ts[0], classify.RuleSize, "the text has more than %d statements; send fewer at a time", maxStatements)
		case misplaced != nil:
		case len(statements) > 0 && !j.session.MultiStatements:
			misplaced = j.refuse(ts[0], classify.RuleParse, "only one statement can be sent at a time here; send them one by one")
		case len(statements) > 0 && statements[len(statements)-1].ReadBack:
			misplaced = j.refuse(ts[0], classify.RuleSetting, "a change of sql_mode or character set must be the last statement of its message; send what follows it separately")
		}
		statement.Start, statement.End = ts[0].Start, ts[len(ts)-1].End
		statement.Diagnostics, statement.Traits = j.seen.diagnostics, j.seen.traits
		statement.References, statement.Edits = j.seen.references, j.seen.edits
		statement.Variables = j.seen.variables
		slices.SortFunc(statement.References, func(a, b classify.Reference) int { return a.Start - b.Start })
		for _, token := range ts {
			if token.Kind == lex.Param {
				statement.Params++
			}
		}
		if j.needsSecondLook(&statement) {
			if refusal := j.secondLook(&statement); refusal != nil {
				return nil, refusal
			}
		}
		if statement.Kind == classify.Set {
			j.session.Changed += " " + strings.Join(j.seen.settings, " ")
		}
		statements = append(statements, statement)
	}
	if misplaced != nil {
		return nil, misplaced
	}
	if len(statements) == 0 {
		return []classify.Statement{{Kind: classify.Empty, End: len(j.sql)}}, nil
	}
	return statements, nil
}

// text returns a run of tokens as the client wrote it.
func (j *judge) text(ts ...lex.Token) string { return j.sql[ts[0].Start:ts[len(ts)-1].End] }

// value returns a name or string unquoted, in UTF-8.
func (j *judge) value(token lex.Token) string {
	return Decode(lex.Unquote(j.sql, token, j.mode), j.session.Charset)
}

// refuse makes a refusal that points at a token.
func (j *judge) refuse(token lex.Token, rule classify.Rule, format string, args ...any) *classify.Refusal {
	refusal := classify.Refuse(rule, format, args...)
	refusal.Position = j.position(token)
	return refusal
}

func (j *judge) position(token lex.Token) int {
	if j.mode.Encoding == lex.UTF8 {
		return utf8.RuneCountInString(j.sql[:token.Start]) + 1
	}
	return utf8.RuneCountInString(Decode(j.sql[:token.Start], j.session.Charset)) + 1
}

// syntaxError refuses the statement from a token on. The zero token is the end of the text.
func (j *judge) syntaxError(token lex.Token) *classify.Refusal {
	if token.Kind == 0 {
		return j.refuse(lex.Token{Start: len(j.sql)}, classify.RuleParse, "the statement ends too early; complete it")
	}
	return j.refuse(token, classify.RuleParse, "syntax error at character %d, near '%s'; correct it, using MySQL's syntax", j.position(token), j.near(token.Start))
}

func (j *judge) near(offset int) string {
	return excerpt(Decode(j.sql[offset:min(offset+200, len(j.sql))], j.session.Charset))
}

// end refuses whatever is left of a statement that should be over.
func (j *judge) end(rest tokens) *classify.Refusal {
	if len(rest) > 0 {
		return j.syntaxError(rest[0])
	}
	return nil
}

func (j *judge) refuseLexing(before tokens, err *lex.Error) *classify.Refusal {
	place := lex.Token{Start: err.Offset}
	switch {
	case writeWords[before.at(0).Key]:
		return j.refuseWhole(before, j.refuseStatement(before[0]))
	case err.Fault == lex.TooLarge:
		return j.refuse(place, classify.RuleSize, "%s", err.Reason)
	default:
		return j.refuse(place, classify.RuleParse, "%s, near '%s'", err.Reason, j.near(err.Offset))
	}
}

// fingerprint hashes the tokens, with every literal, or list of them, as one placeholder.
func fingerprint(sql string, all tokens) string {
	shape := make([]byte, 0, min(len(sql)+len(all), 4096))
	for i := 0; i < len(all); i++ {
		switch token := all[i]; {
		case token.IsLiteral():
			for all.at(i+1).Key == "," && all.at(i+2).IsLiteral() {
				i += 2
			}
			shape = append(shape, '?')
		case token.Key == ";" && i == len(all)-1:
			continue
		case token.Key != "":
			shape = append(shape, token.Key...)
		default:
			shape = append(shape, sql[token.Start:token.End]...)
		}
		shape = append(shape, 0)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(shape) // a hash's Write never fails
	return hex.EncodeToString(hash.Sum(nil))
}
