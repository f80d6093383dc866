package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// ErrDamaged means that a log does not verify. The error that wraps it names the first damage.
var ErrDamaged = errors.New("the audit log is damaged")

// Trust is what a reader knows from outside the log's folder. Whoever controls the host can replace
// the whole folder, so only these can expose a log that was cut short or signed anew.
type Trust struct {
	// Key is a public key of the log. If it is empty, the one in the folder is believed.
	Key string
	// Checkpoint, if set, is a signed checkpoint that the log must extend.
	Checkpoint string
}

// An Entry is a record as it was written. Exactly one of Intent, Outcome and Event is set.
type Entry struct {
	Number int64
	Time   time.Time
	// Call is the id that an intent shares with its outcome, which comes later or, after a crash, never.
	Call    string
	Intent  *Intent
	Outcome *Outcome
	Event   *Event
}

// Verify checks the log of a state folder against its signatures, and returns the number of the first
// record that has no signature yet. It takes no lock, so a gateway may be writing.
func Verify(ctx context.Context, stateDir string, trust Trust) (signed int64, err error) {
	return Read(ctx, stateDir, trust, nil)
}

// Read is Verify, and passes each entry to visit, in order, until that fails. A signature follows the
// records that it covers, so an entry is proved only once Read returns nil, and only below signed.
func Read(ctx context.Context, stateDir string, trust Trust, visit func(Entry) error) (signed int64, err error) {
	snapshot, err := logfile.Snap(stateDir)
	if err != nil {
		return 0, err
	}
	verifier := logfile.NewVerifier(snapshot, 0, logfile.Trust(trust))
	err = verifier.Run(ctx, func(line logfile.Line, _ *logfile.Head) error {
		var record logfile.Record
		if visit == nil || line.Torn || record.Decode(line.Bytes) != nil {
			return nil
		}
		if entry, ok := entryOf(&record); ok {
			return visit(entry)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	summary := verifier.Finish()
	if summary.Damage != nil {
		return 0, fmt.Errorf("%w at %w", ErrDamaged, summary.Damage)
	}
	return summary.Signed, nil
}

func entryOf(r *logfile.Record) (entry Entry, ok bool) {
	entry = Entry{Number: r.Seq, Time: r.Time, Call: r.Call}
	switch r.Kind {
	case logfile.KindIntent, logfile.KindPrepare:
		entry.Intent = &Intent{
			Call: r.Call, Actor: Actor(r.Actor), Prepare: r.Kind == logfile.KindPrepare, SQL: r.SQL, Omitted: r.Omitted,
			Fingerprint: r.Fingerprint, Tables: r.Tables, Columns: r.Columns, Masked: r.Masked, Filtered: r.Filtered, Behind: r.Behind, Query: r.Query,
			Policy: r.Policy, Rule: r.Rule, Error: r.Error,
		}
		for _, param := range r.Params {
			entry.Intent.Params = append(entry.Intent.Params, Param(param))
		}
	case logfile.KindOutcome:
		entry.Outcome = &Outcome{
			Result: Result(r.Outcome), Rule: r.Rule, Error: r.Error, Rows: r.Rows, Bytes: r.Bytes, Duration: time.Duration(r.Micros) * time.Microsecond,
		}
	case logfile.KindEvent:
		entry.Event = &Event{Type: r.Type, Actor: Actor(r.Actor), Operator: r.Operator, Policy: r.Policy, Error: r.Error, Details: r.Details}
	default:
		return Entry{}, false
	}
	return entry, true
}
