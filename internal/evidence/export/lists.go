package export

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// These are the short lists that a screen shows. Each keeps its calls brief, so its memory has a bound.

func newestFirst(a, b evidence.Call) int { return cmp.Compare(b.Seq, a.Seq) }

// Latest returns the last n calls that a scan selects before a record number, newest first and unverified.
func Latest(ctx context.Context, snapshot *logfile.Snapshot, scan evidence.Scan, before int64, n int) (calls []evidence.Call, err error) {
	var stretch ring[evidence.Call]
	scan.Call = func(call *evidence.Call) error {
		stretch.add(brief(call), n-len(calls))
		return nil
	}
	err = scan.Backward(ctx, snapshot, before, func() bool {
		calls, stretch = append(calls, stretch.items...), ring[evidence.Call]{}
		return len(calls) < n
	})
	slices.SortFunc(calls, newestFirst)
	return calls, err
}

// Slowest returns the n calls that ran longest of those that a scan selects, the slowest first.
func Slowest(ctx context.Context, snapshot *logfile.Snapshot, scan evidence.Scan, n int) (calls []evidence.Call, log logfile.Summary, err error) {
	scan.Call = func(call *evidence.Call) error {
		at, _ := slices.BinarySearchFunc(calls, call.Duration, func(kept evidence.Call, d time.Duration) int { return cmp.Compare(d, kept.Duration) })
		if at < n {
			calls = slices.Insert(calls[:min(len(calls), n-1)], at, brief(call))
		}
		return nil
	}
	log, err = scan.Run(ctx, snapshot)
	return calls, log, err
}

var errEnough = errors.New("enough has been read")

// Around returns a call among the n before it and the n after it in its session, in order.
func Around(ctx context.Context, snapshot *logfile.Snapshot, middle *evidence.Call, n int, progress func(done, total int64)) (calls []evidence.Call, err error) {
	scan := evidence.Scan{Filter: evidence.Filter{Sessions: []string{middle.Session}, Prepares: middle.Prepare}, Progress: progress}
	if id, err := ulid.ParseStrict(middle.Session); err == nil && id.Timestamp().Before(middle.Time) {
		scan.Filter.Since = id.Timestamp().Add(-time.Minute)
	}
	later := 0
	scan.Call = func(call *evidence.Call) error {
		calls = append(calls, brief(call))
		if call.Seq <= middle.Seq {
			calls = calls[max(len(calls)-n-1, 0):]
		} else if later++; later == n {
			return errEnough
		}
		return nil
	}
	scan.Event = func(event *evidence.Event) error {
		if event.Type == "logout" && event.Seq > middle.Seq {
			return errEnough
		}
		return nil
	}
	if _, err := scan.Run(ctx, snapshot); err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	return calls, nil
}

// A Refusal stands for the calls of one agent that one rule has refused or stopped, and that have one shape.
type Refusal struct {
	Calls  int64
	Latest evidence.Call
	// Mixed is set if the calls are of any shape: the rule does not look at the text, or there were too many shapes.
	Mixed bool
}

// blind are the rules that do not depend on what a call says.
var blind = []string{"rate", "budget", "halted", "audit", "upstream"}

// Refusals groups the refused and the stopped calls that a scan selects, the most frequent first. Probes are left out.
func Refusals(ctx context.Context, snapshot *logfile.Snapshot, scan evidence.Scan) ([]*Refusal, logfile.Summary, error) {
	type key struct{ agent, rule, shape string }
	all := map[key]*Refusal{}
	scan.Call = func(call *evidence.Call) error {
		if call.Rule == "" || call.Probe {
			return nil
		}
		latest := brief(call)
		k := key{own(call.Agent), own(call.Rule), own(cmp.Or(call.Fingerprint, call.SQL))}
		if slices.Contains(blind, call.Rule) || all[k] == nil && len(all) >= maxGroups {
			k.shape = ""
		}
		if all[k] == nil {
			all[k] = &Refusal{Mixed: k.shape == ""}
		}
		all[k].Calls++
		all[k].Latest = latest
		return nil
	}
	log, err := scan.Run(ctx, snapshot)
	return slices.SortedFunc(maps.Values(all), func(a, b *Refusal) int {
		return cmp.Or(cmp.Compare(b.Calls, a.Calls), newestFirst(a.Latest, b.Latest))
	}), log, err
}
