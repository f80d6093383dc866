package postgres

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A transaction is the client's, as the client sees it. The zero value is none. Statements outside
// BEGIN and COMMIT have one too, which ends at Sync.
type transaction struct {
	// block is set by BEGIN.
	block bool
	// failed is set by an error after which the server would accept only ROLLBACK.
	failed bool
	// lost is set if the server's transaction has gone, and with it something that the client relies on.
	lost       bool
	settings   journal
	savepoints []savepoint

	// began is when the server's transaction began. It is zero while the server has none for this one:
	// until the first statement that needs it, and after Release.
	began time.Time
	// queried is set once the server may have taken a snapshot.
	queried bool
	// timeoutsMoved is set once the server's timeouts may differ from the login's.
	timeoutsMoved bool
	// cut is set if the unnamed portal still had rows when the server's transaction went.
	cut bool
}

type savepoint struct {
	name string
	// settings is how long the transaction's journal was.
	settings int
}

// The server knows a savepoint by its depth. The client's name for it is never sent.
func savepointName(depth int) string { return "selectgate_" + strconv.Itoa(depth) }

var errLost = classify.Refuse(classify.RuleUpstream,
	"the connection to the database was interrupted, and this transaction's snapshot or cursors went with it; send ROLLBACK and start again")

var errCut = classify.Refuse(classify.RuleTimeout,
	"the rest of this result is gone, since its transaction was idle or open for too long, or was interrupted; run the query again, and fetch without long pauses")

// change records a change of setting that has been made.
func (tx *transaction) change(setting classify.Setting) {
	from := 0
	if n := len(tx.savepoints); n > 0 {
		from = tx.savepoints[n-1].settings
	}
	tx.settings = tx.settings.add(from, setting)
}

// maxJournal bounds the memory of a transaction's settings and savepoints: about 10,000 of them.
const maxJournal = 1 << 20

// checkRoom refuses to let the transaction grow by these settings, or by a savepoint, if it is full.
func (tx *transaction) checkRoom(more journal) error {
	if tx.settings.size()+more.size()+entrySize*len(tx.savepoints) > maxJournal {
		return classify.Refuse(classify.RuleBudget, "this transaction has too many savepoints or settings; release some, or end it")
	}
	return nil
}

// enter adds to the batch what it takes for the server to be inside the client's transaction.
func (c *Conn) enter() {
	if !c.tx.began.IsZero() {
		return
	}
	c.tx.began = time.Now()
	c.link.addKept(begin)
	done := 0
	for depth, savepoint := range c.tx.savepoints {
		c.replay(c.tx.settings[done:savepoint.settings])
		c.link.addOwn("SAVEPOINT " + savepointName(depth))
		done = savepoint.settings
	}
	c.replay(c.tx.settings[done:])
}

// end ends the client's transaction. The server's is rolled back either way; committing means only
// that the settings are made again afterwards.
func (c *Conn) end(commit bool) {
	ended := c.tx
	c.tx = transaction{}
	c.dropPortals(0)
	var lasting journal
	for _, change := range ended.settings {
		if commit && !change.Local && !isMode(change.Name) {
			lasting, c.settings = append(lasting, change), c.settings.add(0, change)
		}
	}
	if c.link == nil || ended.began.IsZero() && len(lasting) == 0 {
		return
	}
	if !ended.began.IsZero() {
		c.link.addKept(rollback)
	}
	c.replay(lasting)
	_ = c.housekeep() // closing the link rolls back as well, and the next one gets the settings
}

// Sync ends a series of statements, of which the last may have failed, and returns the transaction
// status for the client.
func (c *Conn) Sync(failed bool) (status byte) {
	switch {
	case !c.tx.block:
		c.end(!failed && !c.tx.lost)
		return 'I'
	case c.tx.failed || c.tx.lost:
		return 'E'
	default:
		return 'T'
	}
}

// Transaction describes what the server holds open for the session.
func (c *Conn) Transaction() upstream.Transaction {
	if c.tx.began.IsZero() {
		return upstream.Transaction{}
	}
	return upstream.Transaction{Began: c.tx.began, IdleLimit: c.timeout(idleTimeout), TimeLimit: c.timeout(transactionTimeout)}
}

// Release rolls the server's transaction back, if it can be begun again without the client's knowing.
func (c *Conn) Release() bool {
	if !c.resumable() {
		return false
	}
	c.forgetServerTransaction()
	c.link.addKept(rollback)
	_ = c.housekeep() // closing the link releases it as well
	return true
}

// resumable reports whether a new transaction on the server would serve the client as well as this
// one. Under READ COMMITTED each statement has a snapshot of its own, so only open cursors matter.
//
// The unnamed portal is not one of those. Drivers leave it suspended whenever they want only the first
// rows (asyncpg's fetchrow, JDBC's setMaxRows), and one that does come back for more gets errCut.
func (c *Conn) resumable() bool {
	if c.tx.failed && len(c.tx.savepoints) == 0 {
		return true // all that it can do is end
	}
	for name, p := range c.portals {
		if p.open && (name != "" || !p.started) || p.declared {
			return false
		}
	}
	return !c.tx.queried || slices.Contains([]string{"read committed", "read uncommitted"}, strings.ToLower(c.isolation()))
}

func (c *Conn) isolation() string {
	if level, ok := c.tx.settings.last(isolation); ok && !level.Reset {
		return valueOf(level)
	}
	// A default that was changed within the transaction does not apply to it.
	if level, ok := c.settings.last(defaultIsolation); ok && !level.Reset {
		return valueOf(level)
	}
	return c.login.isolation
}

func (c *Conn) forgetServerTransaction() {
	c.tx.began, c.tx.queried, c.tx.timeoutsMoved = time.Time{}, false, false
	if p := c.portals[""]; p != nil && p.open {
		c.tx.cut = true
	}
	c.dropPortals(0)
}
