package evidence

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// Running is the outcome that a Tail gives to a call that has not ended yet.
const Running = "running"

const (
	pollEvery = 100 * time.Millisecond
	// runningAfter is how long a call goes unreported in the hope of reporting it only once.
	runningAfter = time.Second
	// backlogBytes is how far back a Tail looks for its first calls, in whole files.
	backlogBytes = 4 << 20
	// openBytes bounds the calls that wait for an outcome.
	openBytes = 32 << 20
)

// A Tail passes calls as they end. It does not verify them.
type Tail struct {
	Filter Filter
	// Call gets a slow call twice: as Running, and when it ends. Call and Event may be nil.
	Call  func(*Call) error
	Event func(*Event) error
	// CaughtUp is called whenever all that is in the log has been passed. It returns whether to go on.
	CaughtUp func() (bool, error)
	// Progress, if set, is told how many of the files that wait to be read have been.
	Progress func(done, total int64)

	file, offset int64 // the number that the current file begins with, and the place in it
	open         map[int64]*openCall
	weight       int
}

type openCall struct {
	Call
	weight   int
	reported string // the state in which it was last passed
}

// Run follows the log of a state folder, from Filter.Since or else a little before its end, until ctx is done.
func (t *Tail) Run(ctx context.Context, stateDir string) error {
	snapshot, err := logfile.Snap(stateDir)
	if err != nil {
		return err
	}
	files, size := snapshot.Files, int64(0)
	for i := len(files) - 1; i >= 0 && size < backlogBytes; i-- {
		t.file, size = files[i].First, size+files[i].Size
	}
	if !t.Filter.Since.IsZero() && len(files) > 0 {
		t.file = files[logfile.FirstSince(files, t.Filter.Since)].First
	}
	t.open = map[int64]*openCall{}
	for {
		if err := t.read(ctx, files); err != nil {
			return err
		}
		if err := t.reportOpen(Running, time.Now().Add(-runningAfter)); err != nil {
			return err
		}
		if more, err := t.CaughtUp(); err != nil || !more {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollEvery):
		}
		if files, err = logfile.List(snapshot.Dir); err != nil {
			return err
		}
	}
}

func (t *Tail) read(ctx context.Context, files []logfile.File) error {
	current := slices.IndexFunc(files, func(f logfile.File) bool { return f.First >= t.file })
	if current < 0 {
		return nil
	} else if files[current].First != t.file {
		t.offset = 0
	}
	reader := logfile.NewReader(files, logfile.Position{File: current, Offset: t.offset})
	defer reader.Close()
	var record logfile.Record
	for ctx.Err() == nil {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if line.Torn {
			continue // it is read again when it is whole
		}
		if t.Progress != nil && line.Offset == 0 {
			t.Progress(int64(line.File-current), int64(len(files)-current))
		}
		t.file, t.offset = files[line.File].First, line.Offset+int64(len(line.Bytes))+1
		if record.Decode(line.Bytes) != nil {
			continue
		}
		if err := t.take(&record, len(line.Bytes)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tail) take(record *logfile.Record, size int) error {
	switch record.Kind {
	case logfile.KindEvent:
		if event := eventOf(record); t.Event != nil && t.Filter.selectsEvent(&event) {
			return t.Event(&event)
		}
	case logfile.KindIntent, logfile.KindPrepare:
		call := callOf(record)
		if !t.Filter.selectsIntent(&call) {
			return nil
		} else if call.Verdict == Refused {
			return t.report(&call)
		}
		open := &openCall{Call: call, weight: size + 512}
		t.open[call.Seq] = open
		if t.weight += open.weight; t.weight > openBytes {
			return t.abandon(Running)
		}
	case logfile.KindOutcome:
		if open, ok := t.open[record.Intent]; ok {
			delete(t.open, record.Intent)
			t.weight -= open.weight
			open.end(record)
			return t.report(&open.Call)
		}
	case logfile.KindFile:
		if record.Reason == logfile.ReasonOpened {
			return t.abandon(Unknown)
		}
	}
	return nil
}

func (t *Tail) report(call *Call) error {
	if t.Call == nil || !t.Filter.selectsOutcome(call) {
		return nil
	}
	return t.Call(call)
}

// reportOpen passes the open calls that began before a time, unless they were passed in that state.
func (t *Tail) reportOpen(state string, before time.Time) error {
	for _, seq := range slices.Sorted(maps.Keys(t.open)) {
		open := t.open[seq]
		if open.reported == state || !before.IsZero() && !open.Time.Before(before) {
			continue
		}
		open.Outcome, open.reported = state, state
		if err := t.report(&open.Call); err != nil {
			return err
		}
	}
	return nil
}

// abandon stops waiting for all open calls.
func (t *Tail) abandon(state string) error {
	err := t.reportOpen(state, time.Time{})
	clear(t.open)
	t.weight = 0
	return err
}
