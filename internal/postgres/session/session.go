// Package session is what a PostgreSQL client believes: its settings, prepared statements,
// transaction and cursors. It is a state machine, and does no I/O.
//
// A client's BEGIN, COMMIT, SAVEPOINT and SET never reach the server. They change the session, which
// gives a link the State to bring the server into before each of the client's other statements. So
// any link can serve any session, and the server sees BEGIN READ ONLY and ROLLBACK and never COMMIT.
// The errors and warnings made here are those that the server would give.
package session

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Session is not safe for concurrent use.
type Session struct {
	login Login
	// committed holds the settings that outlast the transaction.
	committed  settings
	tx         transaction
	statements map[string]*Statement
	portals    map[string]*Portal
	// closes counts the statements that have been closed.
	closes int
	// newHold is the one that the last commit made, until it is taken.
	newHold *Hold

	// listed is State.Settings for the present settings and listedFor, or nil if that is to be worked out.
	listed    []Setting
	listedFor upstream.Timeouts
	// spelt is the present settings as the classifier takes them, or empty if that is to be worked out.
	spelt string
	// told holds the parameter statuses as the client has them. news is set if they may have changed.
	told map[string]string
	news bool
}

// Defaults are what the server gives the upstream login, for the settings that the gateway goes by.
type Defaults struct {
	User, Encoding, SearchPath, Isolation string
	LockTimeout                           time.Duration
}

// A Login is how a session starts, and what RESET returns to. It is never changed, so sessions can share it.
type Login struct {
	Defaults
	settings settings
	// statuses are the server's parameter statuses under those settings.
	statuses map[string]string
}

// NewLogin lays a client's startup settings over the defaults. It is not ready until it is Confirmed.
func NewLogin(defaults Defaults, startup []classify.Setting) Login {
	login := Login{Defaults: defaults, settings: settings{
		clientEncoding: {text: defaults.Encoding}, SearchPath: {text: defaults.SearchPath},
	}}
	for _, change := range startup {
		login.settings[change.Name] = valueOf(change, nil)
	}
	return login
}

// State returns what the server must accept for the login to stand.
func (l Login) State(limits upstream.Timeouts) State { return New(l).state(limits) }

// Confirmed completes the login with what the server reported in its State.
func (l Login) Confirmed(reported map[string]string) Login {
	l.statuses, l.settings = maps.Clone(reported), maps.Clone(l.settings)
	for name, v := range l.settings {
		l.settings[name] = v.confirmed(name, reported)
	}
	return l
}

// New returns a session that has done nothing yet.
func New(login Login) *Session {
	s := &Session{
		login: login, committed: login.settings,
		statements: map[string]*Statement{}, portals: map[string]*Portal{}, told: map[string]string{},
	}
	s.startOver()
	return s
}

// User returns the upstream role that the session's texts are judged for.
func (s *Session) User() string { return s.login.User }

// Application returns the client's application_name.
func (s *Session) Application() string { return s.tx.now[applicationName].text }

// Encoding returns the client's encoding.
func (s *Session) Encoding() string { return s.tx.now[clientEncoding].text }

// Changed returns the parameter statuses that have changed since it was last called.
func (s *Session) Changed() map[string]string {
	if !s.news {
		return nil
	}
	s.news = false
	changed := map[string]string{}
	for name, status := range s.login.statuses {
		if v := s.tx.now[strings.ToLower(name)]; v.reported {
			status = v.status
		}
		if told, ok := s.told[name]; !ok || told != status {
			s.told[name], changed[name] = status, status
		}
	}
	return changed
}

// Fail lets an error fail the client's transaction if it would on a direct connection, and returns
// it. The gateway's own refusals do not, since some clients never roll back.
func (s *Session) Fail(err error) error {
	if _, own := errors.AsType[*classify.Refusal](err); err != nil && !own {
		s.tx.failed = true
	}
	return err
}

// A State is what the server's transaction must be like for the session's next statement.
type State struct {
	// Held is set for the link of a Hold, whose transaction stays as it is and must survive any error.
	Held bool
	// Isolation is always given. Deferrable is empty unless the client has chosen.
	Isolation, Deferrable string
	Savepoints            int
	// Settings are in force from then on. They are sorted, and must not be changed.
	Settings []Setting
	// Running, if not nil, takes the place of Settings while the statement runs. Of two with one name the later counts.
	Running []Setting
	// Encoding and Timeout are the client_encoding and statement_timeout that the statement runs with.
	Encoding string
	Timeout  time.Duration
	// ClosedPortals are those that the server still has and the client has closed.
	ClosedPortals []string
	// Closes differs from its last value if a Statement has been closed since.
	Closes int
}

// A Setting is a name in lower case, and a value in UTF-8 as SHOW would give it.
type Setting struct{ Name, Value string }

func (s *Session) state(limits upstream.Timeouts) State {
	if s.listed == nil || s.listedFor != limits {
		s.listed, s.listedFor = s.tx.now.list(limits, s.login.LockTimeout), limits
	}
	return State{
		Isolation: s.isolation(), Deferrable: cmp.Or(s.tx.deferrable, s.committed[defaultDeferrable].text),
		Savepoints: len(s.tx.savepoints), Settings: s.listed, Closes: s.closes,
		Encoding: s.Encoding(), Timeout: upstream.Lower(limits.Statement, s.StatementTimeout()),
	}
}

// Enter returns the State for a statement that is about to be sent. From then on the server has a
// transaction for the session, until the client ends it or Released is called.
func (s *Session) Enter(limits upstream.Timeouts) State {
	if s.tx.began.IsZero() {
		s.tx.began = time.Now()
	}
	state := s.state(limits)
	state.Running = s.tx.now.running(state.Settings, limits)
	// The server reads a name in the present encoding. One that is not ASCII waits for its own.
	s.tx.closedPortals = slices.DeleteFunc(s.tx.closedPortals, func(name string) bool {
		if s.checkName(name) != nil {
			return false
		}
		state.ClosedPortals = append(state.ClosedPortals, name)
		return true
	})
	return state
}

// ForEstimate returns the State in which to ask for a statement's cost. The client's settings could
// bring any estimate to zero, so only those stay that decide what its text means.
func (s State) ForEstimate() State {
	s.Running = slices.DeleteFunc(slices.Concat(s.Settings, s.Running), func(setting Setting) bool {
		// Row security or a view may read one that the operator has allowed. pgvector's change its estimates.
		custom := strings.Contains(setting.Name, ".") && !strings.HasPrefix(setting.Name, "hnsw.") && !strings.HasPrefix(setting.Name, "ivfflat.")
		return !custom && !isTimeout(setting.Name) && !slices.Contains(meaningSettings, setting.Name)
	})
	return s
}
