// Package audit writes, reads and verifies the gateway's durable, tamper-evident log.
//
// A Receipt for a statement exists only once its record is synced to disk. Records are appended and
// never changed; the only bytes ever cut from a file are those for which no receipt was given. A
// file whose write or sync has failed, or that another program has moved or cut, is never written
// again. One process at a time holds a log.
package audit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/redact"
)

var (
	// ErrLocked means that another process is writing to the log.
	ErrLocked = errors.New("another selectgate is using this state folder")
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("the audit log is closed")
)

// Options configure a log. The zero value keeps everything, exactly.
type Options struct {
	// Redact removes literals, parameters and the names given at a failed login before they are stored.
	Redact bool
	// Retention is the age at which whole files are removed, or zero for never.
	Retention time.Duration
	// Shipped says that the log is being shipped, so that retention removes only what is known to have left.
	Shipped bool
	// FileBytes is the size at which a new file begins. The default is 64 MiB.
	FileBytes int64
	// Warn receives what an operator should know. It must not call the log.
	Warn func(message string)
	// Sync makes a file of records, or its journal, durable. The default is fdatasync.
	Sync func(*os.File) error
	// Syncing, if set, is called before each Sync, and what it returns after. Neither may call the log.
	Syncing func() (done func())
}

// A Log is safe for many goroutines.
type Log struct {
	dir     string
	options Options // Redact, Shipped and Retention are only the first values of the fields below

	redact    atomic.Bool
	shipped   atomic.Bool
	retention atomic.Int64
	failure   atomic.Pointer[error] // written under mu
	failures  atomic.Int64
	stop      func() // ends the upkeep goroutine and waits for it

	// tending is held, before mu, for a round of upkeep, a change of key and Close. Only those write
	// beside the records. The key and its handovers change under both locks.
	tending   sync.Mutex
	key       key
	handovers []string

	// mu guards the rest. It is released during an ordinary sync, so that the next batch can gather.
	mu      sync.Mutex
	synced  sync.Cond // signals the end of a sync, good or bad
	syncing bool
	lock    *os.File // of the folder
	locked  fileID
	file    *segment
	tree    logfile.Tree // of every record appended
	durable logfile.Tree // of those that are synced, if only in the journal
	filed   logfile.Tree // of those that are synced in their files
	sealed  int64        // the tree's size after the last checkpoint record
	latest  time.Time    // the latest time in any record
	outage  outage
	// served counts the callers of the last sync, and arrived those who have come since.
	served, arrived int
	// policies are those of AddPolicy, the latest last.
	policies []knownPolicy
}

// A Receipt proves that an intent is on disk.
type Receipt struct {
	call, sql string
	seq       int64
	allowed   bool
	// values is what an error may repeat. It is kept only if the intent was redacted.
	values *redact.Call
	// params and database are what an error may repeat of a call that is stored whole.
	params   *[]Param
	database string
}

// Covers reports whether sql is exactly the text that was recorded as allowed.
func (r Receipt) Covers(sql string) bool { return r.allowed && r.sql == sql }

// Call returns the call's id.
func (r Receipt) Call() string { return r.call }

// stored returns the texts of the call that its first record holds.
func (r Receipt) stored() []string {
	texts := []string{r.sql, r.database}
	if r.params != nil {
		for _, param := range *r.params {
			texts = append(texts, param.Text)
		}
	}
	return texts
}

// NewID returns an id for a call or a session: a ULID, which sorts by time and is no secret.
func NewID() string { return ulid.Make().String() }

// Configure changes the options that a reload can change.
func (l *Log) Configure(redact bool, retention time.Duration, shipped bool) {
	l.redact.Store(redact)
	l.shipped.Store(shipped) // before the retention that it holds back
	l.retention.Store(int64(retention))
}

// Err returns nil while the log can be written. After a failure the log retries by itself.
func (l *Log) Err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Failures counts the times that the log has stopped being writable since it was opened.
func (l *Log) Failures() int64 { return l.failures.Load() }

// Intend records a call, and returns once the record is synced. It gives the call an id if it has none.
func (l *Log) Intend(intent Intent) (Receipt, error) {
	if intent.Call == "" {
		intent.Call = NewID()
	}
	receipt := Receipt{call: intent.Call, sql: intent.SQL, allowed: intent.Rule == "", database: intent.Database}
	literals := l.redact.Load()
	if literals {
		receipt.values = new(intent.values())
	} else if len(intent.Params) > 0 {
		receipt.params = new(intent.Params)
	}
	redacted := intent.redact(literals)
	var scratch [1024]byte
	var err error
	if receipt.seq, err = l.record(intent.Policy, intent.appendTo(scratch[:0], redacted)); err != nil {
		return Receipt{}, err
	}
	return receipt, nil
}

// Finish records how an allowed call ended. Readers see it at once, or when the sync that is under way
// ends, and it is synced with the next batch. While the log is failing, outcomes are held in memory.
// A refusal's receipt is ignored.
func (l *Log) Finish(receipt Receipt, outcome Outcome) {
	if !receipt.allowed {
		return
	}
	if outcome.Error != "" && (receipt.values != nil || l.redact.Load()) {
		call := redact.Call{SQL: receipt.sql}
		if receipt.values != nil {
			call = *receipt.values
		}
		call.Rule, call.Error = outcome.Rule, clip(outcome.Error)
		_, outcome.Error = redact.Literals(call)
	} else if outcome.MayHoldRows {
		outcome.Error = redact.RowData(clip(outcome.Error), receipt.stored()...)
	}
	var scratch [256]byte
	body := outcome.appendTo(scratch[:0], receipt)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Err() != nil {
		l.outage.hold(body)
		return
	}
	l.append(time.Now(), body)
	if !l.busy() {
		l.write()
	}
}

// Event records an event, and returns once it is synced.
func (l *Log) Event(event Event) error {
	// Readers believe these, so they must not come from outside.
	if event.Type == "" || event.Type == logfile.EventRetention || event.Type == logfile.EventRecovered || event.Type == logfile.EventKey {
		return fmt.Errorf("an event cannot have the type %q", event.Type)
	}
	if event.Type == logfile.EventLoginFailed && l.redact.Load() {
		redact.FailedLogin(event.Agent, &event.Database, &event.Error, &event.Details)
	}
	_, err := l.record(event.Policy, event.appendTo(nil))
	return err
}

// Close signs a last checkpoint and releases the folder. Calling it again does nothing.
func (l *Log) Close() error {
	l.stop()
	l.tending.Lock()
	defer l.tending.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitSync()
	if errors.Is(l.Err(), ErrClosed) {
		return nil
	}
	l.checkFolder()
	if l.Err() != nil {
		l.recover()
	}
	err := l.Err()
	if err == nil {
		err = l.seal()
	}
	l.failure.Store(&ErrClosed)
	l.file.close()
	if err == nil {
		_ = os.Remove(l.file.journal.Name()) // if it stays, it holds nothing that the file lacks
		err = l.publish(&l.filed)
	}
	return cmp.Or(err, l.lock.Close())
}

// record appends a record, after the policy that it names, and waits for it to be durable.
func (l *Log) record(policy string, body []byte) (seq int64, err error) {
	if len(body) > logfile.MaxLine-1024 {
		return 0, fmt.Errorf("a record of %d bytes is too large for the audit log", len(body))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.rotateIfDue()
	if err = l.Err(); err == nil {
		l.statePolicy(now, policy)
		seq = l.append(now, body)
		err = l.commit()
	}
	if err != nil {
		l.outage.rejected++
	}
	return seq, err
}

func (l *Log) warn(format string, args ...any) {
	if l.options.Warn != nil {
		l.options.Warn(fmt.Sprintf(format, args...))
	}
}
