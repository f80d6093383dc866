package evidence

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A bundle is a checkpoint followed by the whole tree that it signs, from left to right: each chosen
// record as it is stored, and in place of the others the hashes of the largest subtrees that hold no
// chosen record. Together these are the inclusion proofs of all the records, with no hash repeated,
// and both writing and checking them take one pass and constant memory.
//
// The same lines prove that the log extends an older checkpoint, if no subtree reaches across that
// checkpoint's size: a verifier then has the older root when it has got that far.

// A frame is a line of a bundle that is not a record.
type frame struct {
	Version    int       `json:"v"`
	Kind       string    `json:"kind"`
	Selection  string    `json:"selection"`
	Checkpoint string    `json:"checkpoint"`
	Keys       []string  `json:"keys"`
	First      int64     `json:"first"`
	Level      int       `json:"level"`
	Hash       tlog.Hash `json:"hash"`
}

const (
	kindBundle = "bundle"
	kindProof  = "proof"
)

// line returns the frame's one valid spelling, in the space of an empty buffer.
func (f *frame) line(buffer []byte) []byte {
	version := 1
	if f.Kind == kindBundle && len(f.Keys) > 0 { // all else is readable by the first release
		version = 2
	}
	line := logfile.AppendKind(fmt.Appendf(buffer, `{"v":%d`, version), f.Kind)
	if f.Kind == kindBundle {
		line = logfile.AppendText(logfile.AppendText(line, "selection", f.Selection), "checkpoint", f.Checkpoint)
	} else {
		line = logfile.AppendNumber(logfile.AppendNumber(line, "first", f.First), "level", int64(f.Level))
		line = logfile.AppendText(line, "hash", f.Hash.String())
	}
	if version == 2 {
		line = logfile.AppendStrings(logfile.AppendKey(line, "keys"), f.Keys)
	}
	return logfile.Seal(line, 0)
}

// spells reports whether line is exactly the frame. Nothing signs any further member, and a reader of
// the bundle could take it for a record's.
func (f *frame) spells(line []byte) bool { return string(f.line(nil)) == string(line)+"\n" }

// A BundleSummary describes a bundle.
type BundleSummary struct {
	Checkpoint logfile.Checkpoint `json:"checkpoint"`
	// Selection is the exporter's own account of its filter. Nothing signs it.
	Selection string `json:"selection"`
	Records   int64  `json:"records"`
	Calls     int64  `json:"calls"`
	Events    int64  `json:"events"`
	// Extends is the size of the older checkpoint that the log is proved to extend, if one was given.
	Extends int64 `json:"extends,omitempty"`
	// Omitted counts the records under the checkpoint that are present only as hashes.
	Omitted  int64  `json:"omitted"`
	Earliest string `json:"earliest"`
	Latest   string `json:"latest"`
}

func (s *BundleSummary) count(head *logfile.Head) {
	s.Records++
	switch string(head.Kind) {
	case logfile.KindIntent:
		s.Calls++
	case logfile.KindEvent:
		s.Events++
	}
	if s.Earliest == "" || string(head.Time) < s.Earliest {
		s.Earliest = string(head.Time)
	}
	if string(head.Time) > s.Latest {
		s.Latest = string(head.Time)
	}
}

// WriteBundle writes the signed calls that scan.Filter selects, or with events its events, and their
// agents' policies. With no filter it writes every signed record.
// It fails if the part of the log that it reads is damaged, or does not
// extend scan.Trust.Checkpoint.
func WriteBundle(ctx context.Context, out io.Writer, snapshot *logfile.Snapshot, scan Scan, events bool) (BundleSummary, logfile.Summary, error) {
	checkpoint, err := snapshot.Published()
	if err != nil {
		return BundleSummary{}, logfile.Summary{}, err
	}
	keys, _ := snapshot.Keyring() // Published has made it before
	w := &bundleWriter{out: bufio.NewWriterSize(out, 128<<10), chosen: map[int64]bool{}}
	if scan.Trust.Checkpoint != "" {
		older, err := openOlder(keys, scan.Trust.Checkpoint, checkpoint)
		if err != nil {
			return BundleSummary{}, logfile.Summary{}, err
		}
		w.Extends = older.Size
	}
	w.Checkpoint, w.Selection = checkpoint, strings.ToValidUTF8(scan.Filter.String(), "?")
	switch {
	case events:
		w.Selection = joinWords("events", w.Selection)
		scan.Event = func(event *Event) error { w.chosen[event.Seq] = false; return nil }
	case w.Selection == "":
		w.all, w.Selection = true, "every record"
	default:
		w.Selection = joinWords("calls", w.Selection)
		scan.Call = func(call *Call) error { w.chosen[call.Seq] = call.ended; return nil }
	}
	if !w.all {
		if w.policies, err = newPolicyChoice(ctx, snapshot, scan.Filter, events); err != nil {
			return BundleSummary{}, logfile.Summary{}, err
		}
	}
	w.write(frame{Kind: kindBundle, Selection: w.Selection, Checkpoint: checkpoint.Note, Keys: keys.Before(checkpoint.Size)})
	scan.line, scan.reach = w.take, w.Extends
	log, err := scan.Run(ctx, snapshot)
	if err == nil && log.Damage != nil {
		err = fmt.Errorf("the log is damaged at %w; only a period, and a checkpoint, from after the damage can be bundled", log.Damage)
	}
	if err != nil {
		return BundleSummary{}, log, err
	}
	w.closeGap()
	w.Omitted = checkpoint.Size - w.Records
	return w.BundleSummary, log, w.out.Flush()
}

// openOlder reads a checkpoint that the latest is to extend.
func openOlder(keys *logfile.Keyring, signed string, latest logfile.Checkpoint) (logfile.Checkpoint, error) {
	older, err := keys.Open(signed)
	// The size comes first, since a newer checkpoint may be signed by a key that these do not lead to yet.
	if size := logfile.ClaimedSize(signed); size > latest.Size {
		return older, fmt.Errorf("the checkpoint given covers %d records and this one only %d: it is the newer, or the log was cut short", size, latest.Size)
	} else if err != nil {
		return older, fmt.Errorf("the checkpoint given does not match the key: %w", err)
	}
	return older, nil
}

func joinWords(first, rest string) string {
	if rest == "" {
		return first
	}
	return first + ": " + rest
}

type bundleWriter struct {
	BundleSummary
	out     *bufio.Writer
	all     bool
	started bool
	// chosen holds the record just selected, and the selected intents whose outcome is still to come.
	chosen   map[int64]bool
	policies *policyChoice
	gap      []frame // the subtrees since the last chosen record
}

func (w *bundleWriter) take(head *logfile.Head, line []byte) error {
	if !w.started {
		w.started = true
		if err := w.skipEarlier(line); err != nil {
			return err
		}
	}
	awaitsOutcome, chosen := w.chosen[head.Seq]
	if chosen && !awaitsOutcome {
		delete(w.chosen, head.Seq)
	}
	if intent, ok := head.Intent(); ok && w.chosen[intent] {
		delete(w.chosen, intent)
		chosen = true
	}
	if !w.all && head.Is(logfile.KindPolicy) {
		chosen = w.policies.takes(line)
	}
	switch {
	case head.Seq >= w.Checkpoint.Size:
		return nil
	case !chosen && !w.all:
		w.skip(frame{Kind: kindProof, First: head.Seq, Hash: tlog.RecordHash(line)})
		return nil
	}
	w.closeGap()
	w.count(head)
	_, _ = w.out.Write(line) // a bufio.Writer repeats its error
	return w.out.WriteByte('\n')
}

// skipEarlier stands the first file's peaks in for the records before it.
func (w *bundleWriter) skipEarlier(line []byte) error {
	var header logfile.Record
	if err := header.Decode(line); err != nil {
		return err
	}
	first := int64(0)
	for level := logfile.MaxLevel; level >= 0; level-- {
		if header.Seq&(1<<level) == 0 {
			continue
		}
		hash, err := tlog.ParseHash(header.Peaks[len(w.gap)]) // the verifier has counted them
		if err != nil {
			return err
		}
		w.gap = append(w.gap, frame{Kind: kindProof, First: first, Level: level, Hash: hash})
		first += 1 << level
	}
	return nil
}

// skip adds a subtree to the gap, and merges it with its left sibling if that is in the gap too, and
// on the same side of the older checkpoint.
func (w *bundleWriter) skip(right frame) {
	for len(w.gap) > 0 {
		left := w.gap[len(w.gap)-1]
		if left.Level != right.Level || left.First&(1<<left.Level) != 0 || left.First < w.Extends && w.Extends <= right.First {
			break
		}
		right.First, right.Level, right.Hash = left.First, left.Level+1, tlog.NodeHash(left.Hash, right.Hash)
		w.gap = w.gap[:len(w.gap)-1]
	}
	w.gap = append(w.gap, right)
}

func (w *bundleWriter) closeGap() {
	for _, subtree := range w.gap {
		w.write(subtree)
	}
	w.gap = w.gap[:0]
}

func (w *bundleWriter) write(f frame) {
	_, _ = w.out.Write(f.line(w.out.AvailableBuffer())) // a bufio.Writer repeats its error
}

// ErrBadBundle is the cause of every error that is the fault of a bundle's content.
var ErrBadBundle = errors.New("the bundle does not verify")

// VerifyBundle checks that every record in a bundle is in the tree that trust.Key or a later key has
// signed, and that this tree extends trust.Checkpoint if that is set.
func VerifyBundle(ctx context.Context, in io.Reader, trust logfile.Trust) (BundleSummary, error) {
	var check bundleCheck
	lines := logfile.NewLines(in)
	for number := 1; ctx.Err() == nil; number++ {
		line, torn, err := lines.Next()
		switch {
		case errors.Is(err, io.EOF):
			return check.finish(number == 1)
		case err != nil:
			return BundleSummary{}, fmt.Errorf("reading the bundle: %w", err)
		case torn:
			err = errors.New("it is cut short")
		case bytes.HasSuffix(line, []byte("\r")):
			err = errors.New("it ends in CRLF, as after a transfer as text; send the bundle again in an archive")
		case !logfile.Intact(line):
			err = errors.New("it does not match its checksum, so it was edited or is not part of a bundle")
		case number == 1:
			err = check.begin(line, trust)
		default:
			err = check.take(line)
			check.passOlder()
		}
		if err != nil {
			return BundleSummary{}, fmt.Errorf("%w: line %d: %w", ErrBadBundle, number, err)
		}
	}
	return BundleSummary{}, ctx.Err()
}

type bundleCheck struct {
	BundleSummary
	tree logfile.Tree
	// older is the checkpoint to be extended. rootThen is the tree's root at its size, if it ever had that.
	older    logfile.Checkpoint
	rootThen *tlog.Hash
}

func (c *bundleCheck) passOlder() {
	if c.tree.Size() == c.older.Size {
		c.rootThen = new(c.tree.Root())
	}
}

func (c *bundleCheck) begin(line []byte, trust logfile.Trust) error {
	var f frame
	if json.Unmarshal(line, &f) != nil || f.Kind != kindBundle {
		return errors.New("it is not the start of a bundle")
	} else if f.Version > logfile.Version {
		return fmt.Errorf("the bundle has format %d, which needs a later release", f.Version)
	} else if !f.spells(line) {
		return errors.New("it holds more than the start of a bundle")
	}
	c.Selection = f.Selection
	keys, err := logfile.NewKeyring(trust.Key, f.Keys)
	if err == nil {
		c.Checkpoint, err = keys.Open(f.Checkpoint)
	}
	if err == nil && !keys.Trusts(c.Checkpoint) {
		err = errors.New("it is signed by an earlier key")
	}
	if err != nil {
		return fmt.Errorf("its checkpoint does not match the key: %w", err)
	}
	if trust.Checkpoint != "" {
		c.older, err = openOlder(keys, trust.Checkpoint, c.Checkpoint)
	}
	return err
}

func (c *bundleCheck) take(line []byte) error {
	if head, ok := logfile.ParseHead(line); ok {
		if head.Seq != c.tree.Size() {
			return fmt.Errorf("record %d stands where record %d or its proof belongs", head.Seq, c.tree.Size())
		}
		c.tree.Add(line)
		c.count(&head)
		return nil
	}
	var f frame
	if json.Unmarshal(line, &f) != nil || f.Kind != kindProof || !f.spells(line) {
		return errors.New("it is neither a record nor a proof")
	}
	if f.First != c.tree.Size() || !c.tree.Graft(f.Level, f.Hash) {
		return fmt.Errorf("the proof does not continue from record %d", c.tree.Size())
	}
	return nil
}

func (c *bundleCheck) finish(empty bool) (BundleSummary, error) {
	switch {
	case empty:
		return BundleSummary{}, fmt.Errorf("%w: it is empty", ErrBadBundle)
	case c.tree.Size() != c.Checkpoint.Size:
		return BundleSummary{}, fmt.Errorf("%w: it accounts for %d records, but its checkpoint covers %d", ErrBadBundle, c.tree.Size(), c.Checkpoint.Size)
	case c.tree.Root() != c.Checkpoint.Root:
		return BundleSummary{}, fmt.Errorf("%w: its records and proofs are not those that were signed", ErrBadBundle)
	case c.older.Size > 0 && c.rootThen == nil:
		return BundleSummary{}, fmt.Errorf("%w: it holds no proof that the log extends the checkpoint given; ask for one that is exported with that --checkpoint", ErrBadBundle)
	case c.older.Size > 0 && *c.rootThen != c.older.Root:
		return BundleSummary{}, fmt.Errorf("%w: the log was rewritten: its first %d records are not those of the checkpoint given", ErrBadBundle, c.older.Size)
	}
	c.Omitted, c.Extends = c.Checkpoint.Size-c.Records, c.older.Size
	return c.BundleSummary, nil
}

// SnapSigned is logfile.Snap, but first gives a running gateway time to sign what it has written.
func SnapSigned(ctx context.Context, stateDir string) (*logfile.Snapshot, error) {
	snapshot, err := logfile.Snap(stateDir)
	if err != nil || len(snapshot.Files) == 0 {
		return snapshot, err
	}
	reader := logfile.NewReader(snapshot.Files, logfile.Position{File: len(snapshot.Files) - 1})
	defer reader.Close()
	end := snapshot.Files[len(snapshot.Files)-1].First
	for line, err := reader.Next(); err == nil && !line.Torn; line, err = reader.Next() {
		end++
	}
	// A gateway signs every second. After a crash nothing will, and the wait just runs out.
	for range 30 {
		if checkpoint, err := snapshot.Published(); err != nil || checkpoint.Size >= end {
			break
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
		if snapshot, err = logfile.Snap(stateDir); err != nil {
			return nil, err
		}
	}
	return snapshot, nil
}
