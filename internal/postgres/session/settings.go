package session

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// The settings that a link goes by too.
const (
	SearchPath         = "search_path"
	Isolation          = "transaction_isolation"
	Deferrable         = "transaction_deferrable"
	DefaultIsolation   = "default_transaction_isolation"
	TransactionTimeout = "transaction_timeout"
)

const (
	applicationName    = "application_name"
	clientEncoding     = "client_encoding"
	dateStyle          = "datestyle"
	defaultDeferrable  = "default_transaction_deferrable"
	statementTimeout   = "statement_timeout"
	lockTimeout        = "lock_timeout"
	idleTimeout        = "idle_in_transaction_session_timeout"
	idleSessionTimeout = "idle_session_timeout"
)

// meaningSettings decide what a text and its parameters mean, or how its errors read.
var meaningSettings = []string{
	SearchPath, clientEncoding, dateStyle, "intervalstyle", "timezone", "timezone_abbreviations", "lc_monetary", "lc_messages",
	"array_nulls", "transform_null_equals", "xmloption", applicationName,
}

// isTimeout reports whether a setting is one whose value from the client is never sent as it is.
func isTimeout(name string) bool {
	return name == statementTimeout || name == lockTimeout || name == idleTimeout || name == TransactionTimeout || name == idleSessionTimeout
}

// isMode reports whether a setting belongs to one transaction, and so is beyond RESET ALL.
func isMode(name string) bool { return name == Isolation || name == Deferrable }

// settings holds values by name. Every transaction is rolled back, so a setting lasts only because it
// is kept here. A map is never changed once it is in use, so a savepoint can keep one as it is.
type settings map[string]value

type value struct {
	text    string
	timeout time.Duration
	// status is the value as the server has reported it, if it is one that the server reports.
	status   string
	reported bool
}

func valueOf(change classify.Setting, reported map[string]string) value {
	return value{text: Text(change), timeout: change.Timeout}.confirmed(change.Name, reported)
}

// Text returns the value of a change as SHOW would give it.
func Text(change classify.Setting) string {
	switch {
	case change.Spelling != nil:
		return *change.Spelling
	case change.Name == SearchPath:
		return SpellPath(change.Values)
	default:
		return strings.Join(change.Values, ", ")
	}
}

func (v value) confirmed(name string, reported map[string]string) value {
	for key, status := range reported {
		if strings.EqualFold(key, name) {
			v.status, v.reported = status, true
		}
	}
	if name == dateStyle && v.reported { // a value can name the format or the order alone, and leave the other as it was
		v.text = v.status
	}
	return v
}

// SpellPath writes a list of schemas as SET would.
func SpellPath(schemas []string) string {
	spelt := slices.Clone(schemas)
	for i, schema := range schemas {
		if schema == "" || schema[0] <= '9' || strings.Trim(schema, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			spelt[i] = `"` + strings.ReplaceAll(schema, `"`, `""`) + `"`
		}
	}
	return strings.Join(spelt, ", ")
}

// with returns the settings after a change. atLogin is what a reset returns to.
func (s settings) with(change classify.Setting, atLogin settings, reported map[string]string) settings {
	if change.Name == "" {
		return atLogin
	}
	next := maps.Clone(s)
	switch first, had := atLogin[change.Name]; {
	case !change.Reset:
		next[change.Name] = valueOf(change, reported)
	case had:
		next[change.Name] = first
	default:
		delete(next, change.Name)
	}
	return next
}

func (s settings) size() (size int) {
	for _, v := range s {
		size += entrySize + len(v.text)
	}
	return size
}

// list returns the settings for the server. Its timeouts back up the gateway's clock.
func (s settings) list(limits upstream.Timeouts, lock time.Duration) []Setting {
	listed := []Setting{
		{statementTimeout, milliseconds(limits.Statement)},
		{lockTimeout, milliseconds(upstream.Lower(lock, s[lockTimeout].timeout))},
		{idleTimeout, milliseconds(limits.Idle)},
	}
	for name, v := range s {
		if !isTimeout(name) {
			listed = append(listed, Setting{name, v.text})
		}
	}
	slices.SortFunc(listed, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return listed
}

// running returns listed with the timeouts that the client has lowered, or nil if there are none. The
// server has those only while the client's statement runs, which is enough to read them back. At
// other times they could stop the gateway's own statements, or end a link that others use.
func (s settings) running(listed []Setting, limits upstream.Timeouts) (running []Setting) {
	for _, limit := range [...]struct {
		name string
		own  time.Duration
	}{{statementTimeout, limits.Statement}, {idleTimeout, limits.Idle}, {idleSessionTimeout, 0}, {TransactionTimeout, 0}} {
		if lower := upstream.Lower(limit.own, s[limit.name].timeout); lower != limit.own {
			running = append(running, Setting{limit.name, milliseconds(lower)})
		}
	}
	if running == nil {
		return nil
	}
	return slices.Concat(listed, running)
}

// milliseconds rounds up, since to the server zero means no limit.
func milliseconds(d time.Duration) string {
	return strconv.FormatInt((d + time.Millisecond - 1).Milliseconds(), 10)
}

// StatementTimeout returns the client's own limit on a statement, or zero.
func (s *Session) StatementTimeout() time.Duration { return s.tx.now[statementTimeout].timeout }

// A Trial is a change of settings that the server must accept first, so that it is the server that
// finds fault with a value.
type Trial struct{ Before, After State }

// Trial returns the trial for a statement's changes, or nil if they need none.
func (s *Session) Trial(statement *classify.Statement, limits upstream.Timeouts) (*Trial, error) {
	changes := statement.Settings
	if err := s.tx.checkRoom(changes); err != nil && len(changes) > 0 {
		return nil, err
	}
	if !slices.ContainsFunc(changes, func(change classify.Setting) bool { return !isTimeout(change.Name) }) {
		return nil, nil //nolint:nilnil // no trial and no fault
	}
	changed := *s
	changed.change(changes, nil)
	trial := &Trial{Before: s.state(limits), After: changed.state(limits)}
	if s.tx.began.IsZero() && len(s.tx.savepoints) == 0 { // the modes are still free, and must come first
		trial.Before.Isolation, trial.Before.Deferrable = trial.After.Isolation, trial.After.Deferrable
	}
	return trial, nil
}

// change makes changes that the server has accepted. reported holds its parameter statuses after them.
func (s *Session) change(changes []classify.Setting, reported map[string]string) {
	for _, change := range changes {
		switch {
		case change.Name == Isolation:
			s.tx.isolation = strings.Join(change.Values, "")
		case isMode(change.Name):
			s.tx.deferrable = strings.Join(change.Values, "")
		default:
			now, lasting := s.tx.now.with(change, s.login.settings, reported), s.tx.lasting
			if !change.Local {
				lasting = lasting.with(change, s.login.settings, reported)
			}
			s.restore(snapshot{now, lasting, now.size() + lasting.size()})
		}
	}
}

// restore puts a snapshot of the settings in force.
func (s *Session) restore(to snapshot) {
	s.tx.snapshot, s.tx.changed, s.listed, s.spelt, s.news = to, true, nil, "", true
}
