package link

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/postgres/session"
)

// server is what the link knows of the server's session, as it will be when the batch has run.
type server struct {
	// fromDSN are the operator's settings, which come before a session's, and guards come after both.
	fromDSN, guards []session.Setting

	inTransaction bool
	// isolation and deferrable are the open transaction's.
	isolation, deferrable string
	// now is in force, and kept is what a rollback returns to. unsure is set if now may be wrong.
	now, kept settings
	unsure    bool
	// toKeep are the settings of the last statement that ran. The next is likely to want the same.
	toKeep []session.Setting

	prepared map[string]prepared
	// closes is State.Closes when prepared was last cleared of closed statements.
	closes int
	// used is set once a session may have left something that outlasts a rollback.
	used bool
}

// settings are those that the link has made. They are never changed, only replaced.
type settings struct {
	asked  []session.Setting
	values map[string]string
}

// unset stands for a setting that was made and has been reset. No value holds a NUL.
const unset = "\x00"

// prepared is a client's statement as the server has it. Its object is nil if it must not be used.
type prepared struct {
	object *session.Statement
	text   string
}

// enter adds to the batch what it takes for the server to be inside the session's transaction.
func (l *Link) enter(state *session.State) {
	if state.Held {
		return
	}
	begins := !l.inTransaction
	if begins {
		l.addKept(begin)
		l.inTransaction, l.isolation, l.deferrable = true, l.defaultIsolation(), ""
	}
	if state.Isolation != l.isolation {
		l.addOwn(l.setStatement(session.Isolation, state.Isolation))
	}
	if state.Deferrable != l.deferrable && state.Deferrable != "" {
		l.addOwn(l.setStatement(session.Deferrable, state.Deferrable))
	}
	l.isolation, l.deferrable = state.Isolation, state.Deferrable
	if !begins {
		return
	}
	if l.shared() {
		for _, sql := range startAfresh {
			l.addOwn(sql)
		}
	}
	for depth := range state.Savepoints {
		l.addOwn("SAVEPOINT " + savepointName(depth+1))
	}
}

// startAfresh hides what the last user of a shared connection has left: a role, a tenant's id, a
// temporary table with the name of a real one. The rollback gives it all back.
var startAfresh = []string{"RESET ALL", "RESET SESSION AUTHORIZATION", "RESET ROLE", "DISCARD TEMP"}

// defaultIsolation returns the level that a transaction begins with, or "" if that is not known.
func (l *Link) defaultIsolation() string {
	if level, ok := l.kept.values[session.DefaultIsolation]; ok && level != unset {
		return level
	}
	if l.shared() || len(l.fromDSN) > 0 && l.kept.values == nil { // a proxy may have dropped the DSN's
		return ""
	}
	return l.Defaults.Isolation
}

// The server knows a savepoint by its depth. The client's name for it is never sent.
func savepointName(depth int) string { return "selectgate_" + strconv.Itoa(depth) }

// assign adds to the batch what it takes to put settings in force. As a rule that is nothing.
func (l *Link) assign(asked []session.Setting) {
	if !l.unsure && slices.Equal(l.now.asked, asked) {
		return
	}
	values := map[string]string{}
	for name := range l.now.values {
		values[name] = unset
	}
	for _, setting := range slices.Concat(l.fromDSN, asked, l.guards) {
		values[setting.Name] = setting.Value
	}
	if major, _, _ := strings.Cut(l.reported["server_version"], "."); len(major) < 2 || major < "17" {
		delete(values, session.TransactionTimeout) // the gateway alone has it
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if was, ok := l.now.values[name]; l.unsure || !ok || was != values[name] {
			l.addOwn(l.setStatement(name, values[name]))
		}
	}
	l.now, l.unsure = settings{asked, values}, false
}

// setStatement writes a change in ASCII, so that it means the same in whatever encoding is in force.
func (l *Link) setStatement(name, value string) string {
	if value == unset {
		return "RESET " + identifier(name)
	}
	values := []string{value}
	if name == session.SearchPath {
		// SET spells the list in its own way, and a client may read it back. But set_config takes a
		// snapshot, after which the isolation level is fixed, so it serves only where it must.
		path, _, refusal := pgclassify.Setting(name, value)
		if refusal != nil || session.SpellPath(path.Values) != value {
			return "SELECT pg_catalog.set_config('search_path', " + l.literal(value) + ", false)"
		}
		values = path.Values
	}
	for i := range values {
		values[i] = l.literal(values[i])
	}
	return "SET " + identifier(name) + " = " + strings.Join(values, ", ")
}

func (l *Link) literal(value string) string {
	text := []byte("E'")
	for value != "" {
		r, size := utf8.DecodeRuneInString(value)
		switch {
		case r >= ' ' && r <= '~' && r != '\'' && r != '\\':
			text = append(text, byte(r))
		case size > 1 && l.reported["server_encoding"] != "SQL_ASCII":
			text = fmt.Appendf(text, `\U%08x`, r)
		default:
			size, text = 1, fmt.Appendf(text, `\x%02x`, value[0])
		}
		value = value[size:]
	}
	return string(text) + "'"
}

func identifier(name string) string {
	quoted := `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	if ascii.Is(name) {
		return quoted
	}
	escaped := []byte("U&")
	for _, r := range quoted {
		if r < utf8.RuneSelf && r != '\\' {
			escaped = append(escaped, byte(r))
		} else {
			escaped = fmt.Appendf(escaped, `\+%06X`, r)
		}
	}
	return string(escaped)
}

// tidy adds to the batch the closing of what the client has closed.
func (l *Link) tidy(state *session.State) {
	for _, name := range state.ClosedPortals {
		l.addClose('P', name)
	}
	if l.closes == state.Closes {
		return
	}
	l.closes = state.Closes
	for name, held := range l.prepared {
		if held.object == nil || held.object.Closed {
			l.drop(name)
		}
	}
}

// drop adds to the batch the closing of a statement, if the server has it.
func (l *Link) drop(name string) {
	if _, has := l.prepared[name]; has {
		l.addDrop(name)
	}
	delete(l.prepared, name)
}

func (l *Link) addDrop(name string) {
	if l.shared() || !ascii.Is(name) { // a pooler may keep a Close to itself, and the name must be read as it was meant
		l.addOwn("DEALLOCATE " + identifier(name))
	} else {
		l.addClose('S', name)
	}
}

// failed notes that the server has skipped the rest of a batch.
func (l *Link) failed() {
	l.unsure = true
	l.addClose('P', ownPortal)
}

const unlockAll = "pg_catalog.pg_advisory_unlock_all()"

// addRollback adds the end of the transaction to the batch, and returns what the server is like once
// that has run. A link that is the gateway's alone then keeps the settings for the next.
func (l *Link) addRollback() (after server) {
	before := l.server
	if l.shared() && l.used {
		for name := range l.prepared {
			l.addDrop(name)
		}
		if l.canUnlock { // a view's function may have taken a lock that outlasts the rollback
			l.addOwn("SELECT " + unlockAll)
		}
		l.prepared, l.used = map[string]prepared{}, false
	}
	l.addKept(rollback)
	l.inTransaction, l.now, l.unsure = false, l.kept, false
	if !l.shared() && l.toKeep != nil {
		l.assign(l.toKeep)
		l.kept = l.now
	}
	after, l.server = l.server, before
	return after
}

// InTransaction reports whether the server has a transaction open.
func (l *Link) InTransaction() bool { return l.inTransaction }

// Rollback ends the server's transaction, if there is one, without waiting.
func (l *Link) Rollback() {
	if !l.inTransaction || l.closed {
		return
	}
	if l.shared() && l.used && l.unsure {
		// Nothing can be cleared in a transaction that has failed, and the pooler must not get the server back yet.
		l.addOwn("ROLLBACK AND CHAIN")
	}
	l.server = l.addRollback()
	l.post()
}

// Clear rids the link of all that its last user has left, without waiting.
func (l *Link) Clear() {
	l.Rollback()
	if !l.used || l.closed {
		return
	}
	l.addOwn("DISCARD ALL") // which must be the only statement of its batch
	l.post()
	l.server = server{fromDSN: l.fromDSN, guards: l.guards, prepared: map[string]prepared{}}
	l.prepareKept()
}

// Keep readies the link to be left alone in its transaction, without waiting.
func (l *Link) Keep(state session.State) {
	l.assign(state.Settings)
	l.post()
}

// Mirror does to the server's transaction what the client has done to its savepoint at depth.
func (l *Link) Mirror(kind classify.Kind, depth int) {
	command := map[classify.Kind]string{classify.Savepoint: "SAVEPOINT ", classify.Release: "RELEASE ", classify.RollbackTo: "ROLLBACK TO "}[kind]
	l.unsure = l.unsure || kind == classify.RollbackTo
	l.addOwn(command + savepointName(depth))
	l.insist()
}

// Try has the server accept a change of settings, and returns its parameter statuses after that. They
// last until the link's next use. The transaction is left open.
func (l *Link) Try(trial *session.Trial) (reported map[string]string, err error) {
	for _, state := range [...]*session.State{&trial.Before, &trial.After} {
		l.enter(state)
		l.assign(state.Settings)
	}
	if err = l.ask(); err != nil {
		l.isolation, l.deferrable = trial.Before.Isolation, trial.Before.Deferrable
	}
	return l.reported, err
}
