// Package session is what a MySQL client believes: its database, settings, user variables, prepared
// statements and transaction, and what its last statement left behind. It is a state machine, and does no I/O.
//
// A client's BEGIN, COMMIT, SAVEPOINT, autocommit and time limits never reach the server. They change
// the session, which gives a link the State to bring the server into before each of the client's other
// statements. So any link can serve any session, and the server sees ROLLBACK and never COMMIT.
// The errors made here are those that the server would give.
package session

import (
	"slices"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Handshake is the part of a client's login that the server must be told at its own.
type Handshake struct {
	Collation                     byte
	IgnoreSpace, ExtendedMetadata bool
}

// Options are what a client has asked for in its login, and been told.
type Options struct {
	Handshake
	// ID is the connection id that the client was greeted with.
	ID uint32
	// Database is the name that the client gave, if any. It does not choose the session's.
	Database string
	// Alias is the database's name in the configuration, which USE takes as well as its own.
	Alias                         string
	MultiStatements, SessionTrack bool
	// GreetedAsMariaDB need not agree with the server, since a client names its database after the greeting.
	GreetedAsMariaDB bool
}

// A Login is how the server starts a session for one Handshake, and what a reset returns to.
type Login struct {
	MariaDB    bool
	Database   string
	Lexing     Lexing
	Autocommit bool
	Isolation  string
}

// A Session is not safe for concurrent use.
type Session struct {
	options  Options
	login    Login
	database string
	// toldDatabase is the one that a client with session tracking takes to be current.
	toldDatabase string

	lexing        Lexing
	settings      Settings
	autocommit    bool
	isolation     string
	nextIsolation string // for one transaction, or empty
	timeout       time.Duration
	application   string
	variables     variables

	tx transaction
	// began is when the server's transaction was first used. While it is zero, that holds nothing.
	began time.Time
	// lostSnapshot and lostVariables say what went with a link, until the client has been told.
	lostSnapshot, lostVariables bool

	last  last
	found foundRows

	statements map[*Statement]struct{}
	heldBytes  int64 // of the statements' text
	cursors    int
}

// New returns a session that has done nothing yet.
func New(options Options, login Login) *Session {
	return &Session{
		options: options, login: login, database: login.Database, toldDatabase: options.Database,
		lexing: login.Lexing, autocommit: login.Autocommit, isolation: login.Isolation,
		found: foundRows{place: inSession}, statements: map[*Statement]struct{}{},
	}
}

// Reset returns the session to how it was after its login. As on a server, the current database
// and FOUND_ROWS() stay. The session must have given up its link.
func (s *Session) Reset() {
	s.endCursors()
	fresh := New(s.options, s.login)
	fresh.database, fresh.toldDatabase, fresh.found = s.database, s.toldDatabase, s.found
	*s = *fresh
}

// LogInAgain starts the session anew, with what the server gives for another Handshake. It must have given up its link.
func (s *Session) LogInAgain(handshake Handshake, login Login) {
	s.endCursors()
	s.options.Handshake = handshake
	*s = *New(s.options, login)
}

// AllowSeveral says whether the client may send several statements in one message.
func (s *Session) AllowSeveral(allowed bool) { s.options.MultiStatements = allowed }

// Application returns the name that the client has given itself since its login, if any.
func (s *Session) Application() string { return s.application }

// Database returns the current database.
func (s *Session) Database() string { return s.database }

// ReadOnly are the status flags of a read-only transaction.
const ReadOnly = protocol.SERVER_STATUS_IN_TRANS | protocol.SERVER_STATUS_IN_TRANS_READONLY

// Status returns the status flags of the session as its client knows it.
func (s *Session) Status() (status uint16) {
	if s.autocommit {
		status |= protocol.SERVER_STATUS_AUTOCOMMIT
	}
	if s.tx.open {
		status |= ReadOnly
	}
	if strings.Contains(s.lexing.SQLMode, "NO_BACKSLASH_ESCAPES") { // drivers quote by this flag
		status |= protocol.SERVER_STATUS_NO_BACKSLASH_ESCAPED
	}
	return status
}

// A State is what the server's session must be like for the client's next statement. Its lists must not be changed.
type State struct {
	Database string
	Lexing   Lexing
	Settings Settings
	// Variables are given only to a link that has just changed hands.
	Variables  Settings
	Autocommit bool
	// Isolation is the session's level, and Level that of its transaction.
	Isolation, Level string
	// Timeout is for the server's own timer.
	Timeout time.Duration
}

// serverMargin puts the server's timer after the gateway's. The server's can end a statement in what
// looks like success, so it must not be the first.
const serverMargin = time.Second

// State returns the State for a step, or with nil for no statement in particular.
func (s *Session) State(step *Step, limits upstream.Timeouts) State {
	state := State{
		Database: s.database, Lexing: s.lexing, Settings: s.settings, Variables: s.variables.values,
		Autocommit: s.autocommit, Isolation: s.isolation, Level: s.level(), Timeout: limits.Statement + serverMargin,
	}
	switch {
	case step == nil:
		return state
	case step.Kind == classify.Use:
		state.Database = step.Name
	case step.Prepared != nil && step.Prepared.database != "": // with none, each table in the text named its own
		state.Database = step.Prepared.database
	}
	// The client's own limit would also stop the gateway's statements, so the server has it only while it may be read.
	if asked := s.Timeout(step); step.Traits.ReadsTimeout && asked > 0 && asked <= limits.Statement {
		state.Timeout = asked
	}
	return state
}

// AtLogin returns the State that the session began in. The next client is likely to begin in the same.
func (s *Session) AtLogin(limits upstream.Timeouts) State {
	return New(s.options, s.login).State(nil, limits)
}

// ForEstimate returns the State in which to ask for a statement's cost. The client's planner settings
// could bring any estimate to zero, so they give way to the server's.
func (s State) ForEstimate() State {
	s.Settings = slices.Clone(s.Settings)
	for i := range s.Settings {
		if s.Settings[i].Planner {
			s.Settings[i].Literal = Default
		}
	}
	return s
}

// A Judge classifies a text in a state. Its error is for the client. Its verdict is shared, and must not be changed.
type Judge func(sql string, state myclassify.Session) (*classify.Verdict, error)

func (s *Session) lexical() myclassify.Session {
	var changed []string
	for _, setting := range s.settings {
		if setting.Literal != Default {
			changed = append(changed, strings.TrimPrefix(setting.Name, SystemVariable))
		}
	}
	return myclassify.Session{
		Changed:  strings.Join(changed, " "),
		Database: s.database, Alias: s.options.Alias, SQLMode: s.lexing.SQLMode, Charset: s.lexing.Client, MultiStatements: s.options.MultiStatements,
	}
}

// JudgeQuery judges the text of a COM_QUERY.
func (s *Session) JudgeQuery(sql string, judge Judge) (*classify.Verdict, error) {
	return s.judge(sql, s.lexical(), judge)
}

// JudgeStatement judges a prepared statement as it would now run. That is done anew each time, so that
// no change of policy, sql_mode or catalog can be outlived.
func (s *Session) JudgeStatement(statement *Statement, judge Judge) (*classify.Verdict, error) {
	state := s.lexical()
	state.Database, state.MultiStatements = statement.database, false
	return s.judge(statement.sql, state, judge)
}

// judge gives the classifier the session's id only for a text that asks for it, so that all other
// verdicts can be shared between sessions.
func (s *Session) judge(sql string, state myclassify.Session, judge Judge) (*classify.Verdict, error) {
	verdict, err := judge(sql, state)
	if err != nil || !slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool { return s.Traits.ReadsID }) {
		return verdict, err
	}
	state.ID = s.options.ID
	return judge(sql, state)
}
