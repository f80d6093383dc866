// Package postgres judges PostgreSQL text: it allows reads and the session commands that clients
// need, and refuses everything else.
//
// It parses with the server's own grammar and visits every node. Statements, nodes, functions and
// settings are each on an allow-list. It does no I/O, so a verdict depends only on the arguments of
// [Classify].
package postgres

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// A Session is the part of a session's state that changes what a text means.
type Session struct {
	// Encoding is client_encoding as the server reports it. Empty means UTF8.
	Encoding string
	// SearchPath is search_path as SHOW gives it, in UTF-8.
	SearchPath string
	// LoginSearchPath is what RESET returns the search path to.
	LoginSearchPath string
	// User is the upstream login, which "$user" stands for.
	User string
	// Settings lists the settings that the client has changed, as [Settings] writes them. It matters only
	// under a mask or filter. The end of a transaction can undo a change, so the statements that follow
	// one in a message must be judged again when their turn comes.
	Settings string
}

// Classify judges one message, given in the session's encoding. With a nil catalog it knows only
// what a new PostgreSQL 18 database holds, and takes an empty search path for the default one. It
// then knows no table's columns, so the verdict lacks the edits that would hide any.
func Classify(sql string, session Session, policy *classify.Policy, catalog *Catalog) *classify.Verdict {
	verdict, _, _ := Judge(sql, session, policy, catalog)
	return verdict
}

// Judge is [Classify] for a caller that can look up what the catalog lacks and ask again, and that
// caches verdicts. Unless the text is refused, unread yields the offsets in sql of integer constants
// whose values no rule has read.
func Judge(sql string, session Session, policy *classify.Policy, catalog *Catalog) (verdict *classify.Verdict, gaps Gaps, unread iter.Seq[int]) {
	offline := catalog == nil
	if offline {
		catalog = builtInCatalog()
		session.SearchPath = cmp.Or(session.SearchPath, "public")
		session.LoginSearchPath = cmp.Or(session.LoginSearchPath, "public")
	}
	source, refusal := newSource(sql, session.Encoding)
	if refusal != nil {
		return &classify.Verdict{Refusal: refusal}, Gaps{}, nil
	}
	parsed, fingerprint, refusal := syntax.Parse(source.text, catalog.Version)
	if refusal != nil {
		return &classify.Verdict{Refusal: refusal, Fingerprint: fingerprint}, Gaps{}, nil
	}
	if policy == nil {
		policy = &classify.Policy{}
	}
	j := judge{source: source, session: session, policy: policy, catalog: catalog, offline: offline}
	j.setPath(session.SearchPath)
	var statements []classify.Statement
	for raw := range parsed.Children() {
		statements = append(statements, j.statement(raw))
	}
	switch {
	case j.refusal != nil:
		statements = nil
	case len(statements) == 0:
		statements = []classify.Statement{{Kind: classify.Empty, End: len(sql)}}
	}
	slices.SortFunc(j.tables, classify.Table.Compare)
	slices.SortFunc(j.gaps.Relations, classify.Table.Compare)
	j.gaps.Relations, j.gaps.Used = slices.Compact(j.gaps.Relations), sorted(j.gaps.Used)
	verdict = &classify.Verdict{Refusal: j.refusal, Statements: statements, Tables: slices.Compact(j.tables), Fingerprint: fingerprint}
	verdict.Query = named.Called(j.called)
	j.report(verdict)
	return verdict, j.gaps, unreadIntegers(parsed, source)
}

// unreadIntegers yields the offsets, in the client's text, of the digits of the tree's unread integers.
func unreadIntegers(parsed syntax.Node, source source) iter.Seq[int] {
	return func(yield func(int) bool) {
		if source.widened { // the tree's offsets are not the client's
			return
		}
		for at := range parsed.UnreadIntegers() {
			if at < 0 { // the grammar made it up
				continue
			}
			if strings.HasPrefix(source.sent[at:], "-") {
				at++
			}
			if !yield(at) {
				return
			}
		}
	}
}

// A judge holds the state of one message. It goes on after a refusal, so that the verdict names
// every table and the gaps are complete.
type judge struct {
	source  source
	session Session
	policy  *classify.Policy
	catalog *Catalog
	// offline is set if the catalog is the built-in one, and entry if the text is the operator's.
	offline, entry bool

	// path is the search path in force, with pg_catalog in its place. It is nil where it cannot be
	// known, and then a name must be acceptable in every schema that has it.
	path []string
	// lastPath is the last one that was known.
	lastPath []string
	// moved is set once the message has changed the path, and prepared holds the statements that it
	// has prepared since the last change.
	moved    bool
	prepared map[string]bool
	// recoded is set once the message has changed the client's encoding, and ended once it has
	// ended a transaction, which may undo such a change.
	recoded, ended bool
	// resolved and overloads remember what names mean under path.
	resolved  map[classify.Table][]*Relation
	overloads map[classify.Table][]*Function
	steps     int
	// met and exposures hold what the policy makes of each relation.
	met       map[*Relation]*table
	exposures map[*Relation]*scope.Relation
	// changed holds the session's settings, once they are needed.
	changed map[string]string

	// called lists the named queries that the message calls. written is set while the statement of one is judged.
	called  []string
	written bool

	query   query
	refusal *classify.Refusal
	tables  []classify.Table
	gaps    Gaps
}

// refuse records a refusal at a node, unless there is one already.
func (j *judge) refuse(at syntax.Node, rule classify.Rule, format string, args ...any) {
	if j.refusal == nil {
		j.reject(at, classify.Refuse(rule, format, args...))
	}
}

// reject is refuse for a refusal that has been made already.
func (j *judge) reject(at syntax.Node, refusal *classify.Refusal) {
	if j.refusal == nil {
		j.refusal = refusal
		j.refusal.Position = j.source.position(at.Location())
	}
}

// maxSteps bounds the work that is not in proportion to the text: names times schemas, and
// suspicious columns times the tables that they may belong to.
const maxSteps = 2_000_000

// spend takes steps from the message's allowance, and refuses it if they are not there.
func (j *judge) spend(steps int) bool {
	if j.steps += steps; j.steps > maxSteps {
		j.refuse(nil, classify.RuleSize, "the text has too many names to check; split it into smaller statements")
		return false
	}
	return true
}
