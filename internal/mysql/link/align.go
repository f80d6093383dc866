package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
)

// server is what the link knows of the server's session, as it will be when what is queued has run.
type server struct {
	// status is from the server's latest answer.
	status uint16
	// used is set once a session may have left something that outlasts a rollback.
	used bool
	// guarded is set once the session has been made read-only.
	guarded bool
	// lacksVariables is set until a session that has taken the link has given it its user variables.
	lacksVariables bool

	database string
	// refusedDatabase is the server's answer to the last change of database, if that has failed.
	refusedDatabase error
	lexing          session.Lexing
	settings        session.Settings
	autocommit      bool
	isolation       string
	timeout         time.Duration

	// level is the isolation level of the transaction. It is empty if a new one must be begun.
	level string
	// holding is set once that transaction may hold a lock or a snapshot.
	holding bool
	// disturbed is set once the gateway has sent anything after the client's last statement.
	disturbed bool

	prepared map[*session.Statement]prepared
}

// Disturbed reports whether the server's last statement is no longer the client's.
func (l *Link) Disturbed() bool { return l.disturbed }

// Take makes the link a session's own, with nothing of its last user's. Align must follow.
func (l *Link) Take() {
	l.save()
	l.reset()
	l.used, l.lacksVariables = true, true
}

// Clear rids the link of all that its last user has left, and readies it for state, without waiting.
func (l *Link) Clear(state session.State) {
	l.reset()
	l.enter(&state)
	l.post()
}

func (l *Link) reset() {
	if !l.used {
		return
	}
	// This rolls back, and frees every lock, variable and prepared statement. It leaves the current
	// database, and FOUND_ROWS(), which the query overwrites.
	l.command(protocol.COM_RESET_CONNECTION, "", nil)
	l.say("SELECT 1 LIMIT 0")
	l.server = server{database: l.database, disturbed: true}
}

// Align brings the server to where a client's statement may be sent. It waits until the server has
// confirmed its read-only transaction, and whatever decides what a text means. Other changes go in the
// same write as the statement. Its error is the server's refusal of the database, or else the link is closed.
func (l *Link) Align(ctx context.Context, state session.State) error {
	if len(l.owed) > 0 && l.level != "" { // the status flags are on their way
		if err := l.wait(ctx, l.collect); err != nil {
			return err
		}
	}
	if l.status&session.ReadOnly != session.ReadOnly {
		if l.holding {
			return l.wait(ctx, l.confirm) // which fails
		}
		l.level = ""
	}
	l.refusedDatabase = nil
	if !l.enter(&state) {
		return nil
	}
	if err := l.wait(ctx, l.confirm); err != nil {
		return err
	}
	return l.refusedDatabase
}

func (l *Link) confirm() error {
	if err := l.collect(); err != nil {
		return err
	}
	if l.status&session.ReadOnly != session.ReadOnly {
		return errors.New("the server does not confirm a read-only transaction")
	}
	return nil
}

// enter queues what it takes for the server to be in a state, and reports whether that needs confirming.
// As a rule it is nothing.
func (l *Link) enter(state *session.State) (confirm bool) {
	if l.lacksVariables && len(state.Variables) > 0 {
		l.command(protocol.COM_QUERY, state.Variables.SQL(), func(_ *proto.Table, refusal error) error {
			if refusal != nil {
				return session.ErrVariables
			}
			return nil
		})
		confirm = true
	}
	l.lacksVariables = false
	// After a reset, the variables that describe the database are the server's until it is entered again.
	if state.Database != "" && (state.Database != l.database || l.lexing == session.Lexing{}) {
		l.use(state.Database)
		confirm = true
	}
	confirm = confirm || l.lexing != state.Lexing
	// Turning autocommit on would commit, so the transaction is rolled back first. The client's has ended by then.
	renew := l.level == "" || state.Autocommit && !l.autocommit || !l.holding && l.level != state.Level
	if renew {
		l.say("ROLLBACK")
	}
	if !l.guarded || l.isolation != state.Isolation {
		l.say("SET SESSION TRANSACTION READ ONLY, ISOLATION LEVEL " + state.Isolation)
	}
	if changes := l.changes(state); len(changes) > 0 {
		l.say(changes.SQL())
	}
	l.guarded, l.lexing, l.settings = true, state.Lexing, state.Settings
	l.autocommit, l.isolation, l.timeout = state.Autocommit, state.Isolation, state.Timeout
	if renew {
		l.begin(state.Level, "")
	}
	return confirm || renew
}

// changes lists the variables that differ from a state's, with the values that they are to have.
func (l *Link) changes(state *session.State) (changes session.Settings) {
	set := func(name, literal string) {
		changes = append(changes, session.Setting{Name: session.SystemVariable + name, Literal: literal})
	}
	if !l.guarded {
		set("completion_type", "0")
		if l.Login.MariaDB { // these would take the empty transaction between two calls for one that is held
			set("idle_transaction_timeout", "0")
			set("idle_readonly_transaction_timeout", "0")
		}
	}
	if !l.guarded || l.autocommit != state.Autocommit {
		set("autocommit", map[bool]string{true: "ON", false: "OFF"}[state.Autocommit])
	}
	switch {
	case l.timeout == state.Timeout:
	case l.Login.MariaDB:
		set("max_statement_time", fmt.Sprintf("%.6f", max(state.Timeout, time.Microsecond).Seconds()))
	default:
		set("max_execution_time", fmt.Sprint(max(state.Timeout.Milliseconds(), 1)))
	}
	if l.lexing != state.Lexing {
		changes = append(changes, state.Lexing.Settings()...)
	}
	if slices.Equal(l.settings, state.Settings) {
		return changes
	}
	for _, old := range l.settings {
		if !slices.ContainsFunc(state.Settings, func(s session.Setting) bool { return s.Name == old.Name }) {
			changes = append(changes, session.Setting{Name: old.Name, Literal: session.Default})
		}
	}
	return append(changes, state.Settings...)
}

// use queues a change of database. The server reads the name in the client's character set.
func (l *Link) use(name string) {
	if !ascii.Is(name) {
		l.say("SET NAMES utf8mb4")
		l.lexing = session.Lexing{}
	}
	was := l.database
	l.database = name
	l.command(protocol.COM_INIT_DB, name, func(_ *proto.Table, refusal error) error {
		if refusal != nil {
			l.database, l.refusedDatabase = was, refusal
		}
		return nil
	})
}

func (l *Link) begin(level, modifier string) {
	l.say("SET TRANSACTION ISOLATION LEVEL "+level, "START TRANSACTION READ ONLY"+modifier)
	l.level, l.holding = level, false
}

// Assume notes what a client's SET has made of the server's session.
func (l *Link) Assume(lexing session.Lexing, settings session.Settings) {
	l.lexing, l.settings = lexing, settings
}

// Snapshot replaces the transaction, which Align has confirmed, with one that takes its snapshot at once.
func (l *Link) Snapshot(ctx context.Context) error {
	l.say("ROLLBACK")
	l.begin(l.level, ", WITH CONSISTENT SNAPSHOT")
	l.holding = true
	return l.wait(ctx, l.confirm)
}

const rollBackAndChain = "ROLLBACK AND CHAIN"

// Rollback ends the server's transaction if it may hold anything, without waiting.
func (l *Link) Rollback() {
	if l.holding && !l.closed {
		l.say(rollBackAndChain)
		l.holding = false
		l.post()
	}
}
