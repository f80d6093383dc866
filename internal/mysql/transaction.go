package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A transaction is the client's, as it sees it. The server's can end and begin again beneath it.
type transaction struct {
	open      bool
	isolation string
	// snapshot is set once it has read under REPEATABLE READ, after which a new one would show.
	snapshot bool
	// savepoints exist only here: with nothing to undo, the server need not hear of them.
	savepoints []string
}

// characteristics are the settings that the gateway passes to the server in its own words.
type characteristics struct {
	autocommit bool
	isolation  string
	timeout    time.Duration
}

const (
	repeatableRead   = "REPEATABLE READ"
	serializable     = "SERIALIZABLE"
	rollBackAndChain = "ROLLBACK AND CHAIN"
	// guarded is what the status flags must say before a client's statement is sent.
	guarded = protocol.SERVER_STATUS_IN_TRANS | protocol.SERVER_STATUS_IN_TRANS_READONLY
	// serverMargin puts the server's timer after the gateway's. The server's can end a statement in
	// what looks like success, so it must never be the first.
	serverMargin = time.Second
)

var isolationLevels = []string{"READ UNCOMMITTED", "READ COMMITTED", repeatableRead, serializable}

// Status returns the status flags of the session as its client knows it.
func (c *Conn) Status() (status uint16) {
	if c.settings.autocommit {
		status |= protocol.SERVER_STATUS_AUTOCOMMIT
	}
	if c.tx.open {
		status |= guarded
	}
	if strings.Contains(c.session.SQLMode, "NO_BACKSLASH_ESCAPES") { // drivers quote by this flag
		status |= protocol.SERVER_STATUS_NO_BACKSLASH_ESCAPED
	}
	return status
}

// isolation returns the level of the client's transaction, or of its next if none is open.
func (c *Conn) isolation() string {
	level := cmp.Or(c.tx.isolation, c.settings.nextIsolation, c.settings.isolation)
	if level == serializable { // which would turn every read into a locking read
		return repeatableRead
	}
	return level
}

func (c *Conn) wanted(timeout time.Duration) characteristics {
	return characteristics{c.settings.autocommit, c.settings.isolation, timeout + serverMargin}
}

// isGuarded reports whether guard would find nothing to tell the server. Nothing may be owed.
func (c *Conn) isGuarded(l *link, timeout time.Duration) bool {
	return l.status&guarded == guarded && l.applied == c.wanted(timeout) && l.level == c.isolation() && l.planPinned == nil
}

// guard returns once the server has said that it is in a read-only transaction of the right kind.
func (c *Conn) guard(l *link, timeout time.Duration) error {
	if _, err := l.collect(); err != nil {
		return err
	}
	c.restorePlanFormat(l)
	wanted := c.wanted(timeout)
	// Turning autocommit on would commit, so an unused transaction is rolled back around any change.
	// One that is in use never meets that change, which ends the client's transaction first.
	renew := l.began.IsZero() && (l.applied != wanted || l.level != c.isolation() || l.status&guarded != guarded)
	if renew {
		l.say("ROLLBACK")
	}
	if l.applied != wanted {
		l.apply(wanted)
	}
	if renew {
		l.begin(c.isolation(), "")
	}
	return l.confirm()
}

func (l *link) apply(wanted characteristics) {
	autocommit, timeout := "OFF", fmt.Sprintf("max_execution_time = %d", wanted.timeout.Milliseconds())
	if wanted.autocommit {
		autocommit = "ON"
	}
	if l.mariadb {
		timeout = fmt.Sprintf("max_statement_time = %.3f", wanted.timeout.Seconds())
	}
	l.say("SET SESSION TRANSACTION ISOLATION LEVEL "+wanted.isolation, "SET SESSION autocommit = "+autocommit+", SESSION "+timeout)
	l.applied = wanted
}

func (l *link) begin(level, modifier string) {
	l.say("SET TRANSACTION ISOLATION LEVEL "+level, "START TRANSACTION READ ONLY"+modifier)
	l.level = level
}

func (l *link) confirm() error {
	if _, err := l.collect(); err != nil {
		return err
	}
	if l.status&guarded != guarded {
		return errors.New("the server does not confirm a read-only transaction")
	}
	return nil
}

// rollBack ends the server's transaction if it has been used. guard reads the answer.
func (c *Conn) rollBack() {
	l := c.link
	if l == nil || l.began.IsZero() {
		return
	}
	l.began = time.Time{}
	l.say(rollBackAndChain)
	c.flush()
}

// endsItsTransaction reports whether the rollback can share a write with the statement: it is due
// whatever the answer, and takes nothing with it. On MySQL it would take the warnings.
func (c *Conn) endsItsTransaction(j *job) bool {
	return c.link.mariadb && c.settings.autocommit && !c.tx.open && !j.execution.Cursor
}

// rollBackBehind queues the rollback behind a statement that is queued. guard reads the answer.
func (l *link) rollBackBehind() {
	l.say(rollBackAndChain)
	l.behind = true
}

// settleBehind decides whether that rollback counts. A kill can have hit it in place of the statement,
// and after an error it can have found no transaction to take the isolation level from.
func (l *link) settleBehind(sound bool) {
	switch {
	case !l.behind:
	case sound && l.status&guarded == guarded:
		l.began = time.Time{}
	default:
		l.level = ""
	}
	l.behind = false
}

func (c *Conn) beginTransaction() {
	c.tx.open, c.tx.isolation, c.settings.nextIsolation = true, c.isolation(), ""
}

func (c *Conn) endTransaction() {
	c.tx, c.lostSnapshot = transaction{}, false
	c.rollBack()
}

// afterStatement decides whether the server's transaction outlives the statement that has just run.
func (c *Conn) afterStatement(readsData bool) {
	if c.link.status&guarded != guarded { // the server has rolled back by itself, as on a deadlock
		c.tx, c.link.began = transaction{}, time.Time{}
		return
	}
	if readsData {
		if !c.settings.autocommit && !c.tx.open {
			c.beginTransaction()
		}
		c.tx.snapshot, c.settings.nextIsolation = c.tx.isolation == repeatableRead, ""
	}
	if !c.tx.open {
		c.rollBack()
	}
}

// Transaction describes what the session holds open on the server.
func (c *Conn) Transaction() upstream.Transaction {
	if c.link == nil {
		return upstream.Transaction{}
	}
	return upstream.Transaction{Began: c.link.began}
}

// Release rolls the server's transaction back, unless the client could tell. Cursors are no
// hindrance: the server has copied their rows.
func (c *Conn) Release() bool {
	if c.tx.snapshot {
		return false
	}
	c.rollBack()
	return true
}

func (c *Conn) begin(run *upstream.Run, statement *classify.Statement) error {
	c.endTransaction()
	c.beginTransaction()
	if c.tx.isolation != repeatableRead || !slices.ContainsFunc(statement.Settings, func(s classify.Setting) bool { return s.Name == classifier.ConsistentSnapshot }) {
		return nil
	}
	err := c.ready(run)
	if err == nil {
		err = c.own(run.Context, func(l *link) error {
			l.say("ROLLBACK")
			l.begin(repeatableRead, ", WITH CONSISTENT SNAPSHOT")
			l.began = time.Now()
			return l.confirm()
		})
	}
	if err != nil {
		c.endTransaction()
		return err
	}
	c.tx.snapshot = true
	return nil
}

// finish serves COMMIT and ROLLBACK, which come to the same.
func (c *Conn) finish(chain bool) {
	level := c.isolation()
	c.endTransaction()
	if c.settings.nextIsolation = ""; chain {
		c.tx = transaction{open: true, isolation: level}
	}
}

// maxSavepointName is the servers' limit on a name, in bytes of UTF-8.
const maxSavepointName = 64 * 3

func (c *Conn) savepoint(run *upstream.Run, statement *classify.Statement) error {
	name := statement.Name
	at := slices.IndexFunc(c.tx.savepoints, func(held string) bool { return strings.EqualFold(held, name) })
	switch {
	case len(name) > maxSavepointName:
		return proto.Errorf(protocol.ER_TOO_LONG_IDENT, "Identifier name '%.100s' is too long", name)
	case statement.Kind == classify.Savepoint:
		return c.addSavepoint(run, name, at)
	case at < 0:
		return proto.Errorf(protocol.ER_SP_DOES_NOT_EXIST, "SAVEPOINT %s does not exist", name)
	case statement.Kind == classify.RollbackTo:
		at++
	}
	c.tx.savepoints = c.tx.savepoints[:at]
	return nil
}

func (c *Conn) addSavepoint(run *upstream.Run, name string, namesake int) error {
	switch {
	case namesake >= 0:
		c.tx.savepoints = slices.Delete(c.tx.savepoints, namesake, namesake+1)
	case int64(len(c.tx.savepoints)) >= run.Limits.MaxPrepared:
		return classify.Refuse(classify.RuleBudget, "this transaction already has %d savepoints (max_prepared); release some and retry", len(c.tx.savepoints))
	case !c.tx.open && c.settings.autocommit: // it ends with its own statement
		return nil
	case !c.tx.open:
		c.beginTransaction()
	}
	c.tx.savepoints = append(c.tx.savepoints, strings.Clone(name))
	return nil
}
