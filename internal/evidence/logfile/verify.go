package logfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/mod/sumdb/note"
)

// The kinds of damage.
const (
	Edited      = "edited"
	Deleted     = "deleted"
	Reordered   = "reordered"
	Inserted    = "inserted"
	FileMissing = "file missing"
	Truncated   = "truncated"
	Forged      = "forged checkpoint"
	Rewritten   = "rewritten"
	Unprovable  = "not provable"
)

// Damage is something wrong with a log.
type Damage struct {
	Kind   string `json:"kind"`
	Record int64  `json:"record"`
	File   string `json:"file,omitempty"`
	Line   int64  `json:"line,omitempty"`
	Detail string `json:"detail"`
	// Resumed, unless zero, is the first record of the next file, where checking went on.
	Resumed int64 `json:"resumed,omitempty"`
}

func (d *Damage) Error() string {
	place := ""
	if d.Line > 0 {
		place = fmt.Sprintf(" (%s, line %d)", d.File, d.Line)
	}
	return fmt.Sprintf("record %d%s: %s: %s", d.Record, place, d.Kind, d.Detail)
}

// Trust is what a verifier knows from outside the log's folder.
type Trust struct {
	// Key is the log's public key. If it is empty, the one in the folder is believed.
	Key string
	// Checkpoint is a signed checkpoint that the log must extend, or empty.
	Checkpoint string
}

// maxListed bounds the further damage and the losses in a Summary.
const maxListed = 100

// A Summary describes a log.
type Summary struct {
	Key   string `json:"key"`
	Files int    `json:"files"`
	// The log holds the records from First up to, not including, End.
	First int64 `json:"first"`
	End   int64 `json:"end"`
	Calls int64 `json:"calls"`
	// Signed is the size of the largest checkpoint. Records after it have only their checksums.
	Signed   int64  `json:"signed"`
	Earliest string `json:"earliest"`
	Latest   string `json:"latest"`
	// TornBytes counts an unfinished last line, which a crash or a write in progress leaves.
	TornBytes int `json:"torn_bytes"`
	// Recoveries counts the crashes and failed writes that the log has noted.
	Recoveries int `json:"recoveries"`
	// Rotations are the times at which the key was changed.
	Rotations []time.Time `json:"rotations,omitempty"`
	// Losses are the gateway's own notes of files that were taken from under it.
	Losses []string `json:"losses,omitempty"`
	// Damage is the first that was found. The rest of its file is passed over, and later files are checked.
	Damage        *Damage   `json:"damage"`
	FurtherDamage []*Damage `json:"further_damage,omitempty"`
	// Intact counts the records that were found to match a signature.
	Intact int64 `json:"intact"`
}

// A Verifier reads the lines of a snapshot in order, and remembers the damage.
type Verifier struct {
	Summary
	Tree Tree

	files []File
	from  int // the index of the first file that it reads
	keys  *Keyring
	// trusted is set once a signature has matched that rests on the key given, and not only on earlier ones.
	trusted bool
	awaited []awaited
	file    int
	line    int64
	latest  []byte
	// broken is the damage for which lines are being passed over. It is final if there is no key to go on with.
	broken *Damage
	// detached is set until the tree has been taken from a file's first record.
	detached bool
	// The earliest and latest times of the records that no checkpoint covers, checkpoints aside.
	unsignedFrom, unsignedTo []byte
	// Retention has announced the removal of all before this record. An announcement counts only once
	// it is signed, or anyone who can append a line could excuse a removal.
	announced, retained int64
}

// An awaited checkpoint comes from outside the records, and is compared when the tree has its size.
type awaited struct {
	Checkpoint
	name     string
	compared bool
}

// NewVerifier checks s.Files[from:]. With from above zero, it believes that the earlier files exist.
func NewVerifier(s *Snapshot, from int, trust Trust) *Verifier {
	v := &Verifier{files: s.Files, from: from, file: from - 1}
	v.Key, v.Files = cmp.Or(trust.Key, s.PublicKey), len(s.Files)-from
	if v.Files > 0 {
		v.First = s.Files[from].First
	}
	_, err := note.NewVerifier(v.Key)
	if err != nil {
		v.damaged(FileMissing, 0, "%s is missing or holds no public key", filepath.Join(s.Dir, PublicKeyFile))
		return v
	}
	if v.keys, err = NewKeyring(v.Key, s.Handovers); err != nil {
		v.damaged(Forged, 0, "%v", err)
		return v
	}
	for _, handover := range v.keys.Handovers {
		v.Rotations = append(v.Rotations, handover.Time)
	}
	if s.Checkpoint == "" {
		v.note(FileMissing, 0, "%s is missing or empty, so the log's length is unknown", filepath.Join(s.Dir, CheckpointFile))
	} else if !v.await(s.Checkpoint, "the log's checkpoint file") {
		v.keys, v.broken = nil, v.Damage // the key is likely the wrong one, and every file would say the same
	}
	if trust.Checkpoint != "" && v.keys != nil {
		v.await(trust.Checkpoint, "the checkpoint given")
	}
	return v
}

func (v *Verifier) await(signed, name string) bool {
	checkpoint, err := v.keys.Open(signed)
	if err != nil {
		v.note(Forged, 0, "%s does not match the key: %v", name, err)
	} else if checkpoint.Size > 0 {
		v.awaited = append(v.awaited, awaited{Checkpoint: checkpoint, name: name})
	}
	return err == nil
}

// note reports damage that does not keep the next line from being checked.
func (v *Verifier) note(kind string, record int64, format string, args ...any) {
	v.list(&Damage{Kind: kind, Record: record, Detail: fmt.Sprintf(format, args...)})
}

func (v *Verifier) list(damage *Damage) {
	if v.Damage == nil {
		v.Damage = damage
	} else if len(v.FurtherDamage) < maxListed {
		v.FurtherDamage = append(v.FurtherDamage, damage)
	}
}

// damaged reports damage that has no line of its own, and passes over the rest of the file.
func (v *Verifier) damaged(kind string, record int64, format string, args ...any) {
	if v.broken == nil {
		v.broken = &Damage{Kind: kind, Record: record, Detail: fmt.Sprintf(format, args...)}
		v.list(v.broken)
	}
}

// damagedHere reports damage at the line being checked.
func (v *Verifier) damagedHere(kind, format string, args ...any) {
	if v.broken == nil {
		v.damaged(kind, v.Tree.size, format, args...)
		v.broken.File, v.broken.Line = filepath.Base(v.files[v.file].Path), v.line
	}
}

// Run checks every line, and then passes it to each with its head. That is nil for a line that is no
// record. Damage does not stop it.
func (v *Verifier) Run(ctx context.Context, each func(Line, *Head) error) error {
	reader := NewReader(v.files, Position{File: v.from})
	defer reader.Close()
	var head Head
	for {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var ok bool
		if head, ok = v.check(line); ok {
			err = each(line, &head)
		} else {
			err = each(line, nil)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
}

// check returns the line's head, if it has one, even after damage.
func (v *Verifier) check(line Line) (Head, bool) {
	head, ok := ParseHead(line.Bytes)
	ok = ok && !line.Torn
	if line.File != v.file && v.keys != nil {
		v.enter(line.File, ok && head.Seq == v.files[line.File].First && Intact(line.Bytes))
	}
	if d := v.broken; d != nil {
		if ok && head.Seq == d.Record && d.Kind == Deleted {
			d.Kind, d.Detail = Reordered, "it comes after records with higher numbers"
		}
		return head, ok
	}
	v.line++
	switch want := v.Tree.size; {
	case line.Torn && (line.File < len(v.files)-1 || v.line == 1):
		v.damagedHere(Truncated, "the file ends in the middle of this record")
	case line.Torn:
		v.TornBytes = len(line.Bytes)
	case !Intact(line.Bytes):
		v.damagedHere(Edited, "the line does not match its checksum")
	case !ok && !bytes.HasPrefix(line.Bytes, []byte(`{"v":1,`)):
		v.damagedHere(Unprovable, "the line is not of format 1 to %d; if a later release wrote it, verify with that", Version)
	case !ok:
		v.damagedHere(Edited, "the line is not a record")
	case head.Seq > want:
		v.damagedHere(Deleted, "record %d stands in its place", head.Seq)
	case head.Seq < want:
		v.damagedHere(Inserted, "record %d appears here again", head.Seq)
	case head.Is(KindFile) != (v.line == 1) || v.line == 1 && head.Seq != v.files[v.file].First:
		v.damagedHere(Edited, "the file does not begin where its name and its first record say")
	case v.lostAfterSync(head.Seq):
		v.damagedHere(Truncated, "the file has lost this record after it was synced there, and only the journal holds it")
	default:
		v.accept(&head, line.Bytes)
	}
	return head, ok
}

// lostAfterSync reports whether the journal stands in for a record that no power failure can have
// taken, since a checkpoint is published only when its records are synced in their files. To pass that
// would let anyone hide signed records from the tools that read only those files.
func (v *Verifier) lostAfterSync(seq int64) bool {
	held := &v.files[v.file].Journaled
	return held.Lost > 0 && held.FirstLost == seq && slices.ContainsFunc(v.awaited, func(a awaited) bool { return a.Size > seq })
}

// enter begins a file. After damage, checking goes on here: the file's first record gives the tree
// of all before it, and the next signature vouches for that.
func (v *Verifier) enter(file int, beginsAsNamed bool) {
	first := v.files[file].First
	v.passEmpty(file)
	if file != v.from && beginsAsNamed && first > v.Tree.size {
		v.damaged(FileMissing, v.Tree.size, "records %d to %d are gone: a file was removed or cut short", v.Tree.size, first-1)
	}
	if v.broken != nil || file == v.from {
		if v.broken != nil {
			v.broken.Resumed = first
		}
		v.broken, v.detached, v.Signed, v.Tree.size = nil, true, first, first
		v.announced, v.unsignedFrom, v.unsignedTo = v.retained, nil, nil
	}
	v.file, v.line = file, 0
}

// passEmpty reports a file that has given no line, if there is one before the next.
func (v *Verifier) passEmpty(next int) {
	if next > v.file+1 {
		empty := v.files[v.file+1]
		v.damaged(Truncated, empty.First, "%s is empty", filepath.Base(empty.Path))
	}
}

func (v *Verifier) accept(head *Head, line []byte) {
	switch string(head.Kind) {
	case KindIntent:
		v.Calls++
	case KindFile, KindCheckpoint, KindEvent:
		var record Record
		if err := record.Decode(line); err != nil {
			v.damagedHere(Edited, "the line is not a record")
		} else {
			v.inspect(&record)
		}
	}
	if v.broken != nil {
		return
	}
	if v.Earliest == "" {
		v.Earliest = string(head.Time)
	}
	if bytes.Compare(head.Time, v.latest) > 0 {
		v.latest = append(v.latest[:0], head.Time...)
	}
	if !head.Is(KindCheckpoint) {
		if len(v.unsignedFrom) == 0 || bytes.Compare(head.Time, v.unsignedFrom) < 0 {
			v.unsignedFrom = append(v.unsignedFrom[:0], head.Time...)
		}
		if bytes.Compare(head.Time, v.unsignedTo) > 0 {
			v.unsignedTo = append(v.unsignedTo[:0], head.Time...)
		}
	}
	v.Tree.Add(line)
	v.compareAwaited()
}

func (v *Verifier) inspect(record *Record) {
	switch {
	case record.Kind == KindFile:
		v.inspectFile(record)
	case record.Kind == KindCheckpoint:
		checkpoint, err := v.keys.Open(record.Note)
		if err != nil {
			v.damagedHere(Forged, "%v", err)
		} else if checkpoint.Size != record.Seq {
			v.damagedHere(Forged, "it was signed for record %d", checkpoint.Size)
		} else {
			v.compare(checkpoint, "the checkpoint that follows them")
		}
	case record.Type == EventRecovered:
		v.Recoveries++
		if d := record.Details; d["cause"] == CauseLoss && len(v.Losses) < maxListed {
			v.Losses = append(v.Losses, fmt.Sprintf("at %s, %s records from number %s: %s", d["since"], d["records_lost"], d["first_lost"], record.Error))
		}
	case record.Type == EventRetention:
		if kept, err := strconv.ParseInt(record.Details[FirstKept], 10, 64); err == nil {
			v.announced = max(v.announced, kept)
		}
	}
}

// inspectFile checks a file's first record against the records and the keys that came before.
func (v *Verifier) inspectFile(header *Record) {
	tree, err := TreeAt(header.Seq, header.Peaks)
	switch {
	case !slices.Equal(header.Keys, v.keys.Before(header.Seq+1)):
		v.damagedHere(Forged, "its changes of key are not those of the log's last file")
	case v.detached && err != nil:
		v.damagedHere(Edited, "%v", err)
	case v.detached:
		v.Tree, v.detached = tree, false
		v.compareAwaited()
	case !slices.Equal(header.Peaks, v.Tree.Peaks()):
		v.rewritten("the next file's first record")
	}
	if n := len(header.Keys); v.broken == nil && n > 0 && v.keys.Handovers[n-1].Size == header.Seq {
		v.compare(v.keys.Handovers[n-1], "the old key's last signature")
	}
}

func (v *Verifier) compareAwaited() {
	for i := range v.awaited {
		if a := &v.awaited[i]; a.Size == v.Tree.size {
			a.compared = true
			v.compare(a.Checkpoint, a.name)
		}
	}
}

func (v *Verifier) compare(checkpoint Checkpoint, name string) {
	if checkpoint.Root != v.Tree.Root() {
		v.rewritten(name)
	} else if v.broken == nil {
		v.Intact += checkpoint.Size - v.Signed
		v.trusted = v.trusted || v.keys.Trusts(checkpoint)
		v.Signed, v.retained = checkpoint.Size, v.announced
		v.unsignedFrom, v.unsignedTo = v.unsignedFrom[:0], v.unsignedTo[:0]
	}
}

// rewritten reports a change by someone who also corrected the checksums. It lies somewhere after
// the last signature that held.
func (v *Verifier) rewritten(witness string) {
	first := min(v.Signed, v.Tree.size-1)
	v.damaged(Rewritten, max(first, 0), "the records up to %d do not match %s; the change is at record %d or later, or that checkpoint is of another history",
		v.Tree.size-1, witness, first)
}

// maxUnsigned is the longest time that the unsigned end may span. A gateway signs every second.
const maxUnsigned = time.Minute

// Finish is called after Run, and returns the result. It bounds the unsigned end, or anyone
// could take the signatures out of a log, change it, and have it pass for the end of a crash.
func (v *Verifier) Finish() Summary {
	v.FinishAfterCrash()
	if v.broken != nil {
		return v.Summary
	}
	if !v.trusted && !v.keys.Trusts(Checkpoint{}) {
		v.note(Forged, v.First, "only earlier keys than the one given have signed this log")
	}
	if v.from == 0 && v.First > v.retained {
		v.note(FileMissing, v.retained, "records %d to %d are gone, and no retention record accounts for them", v.retained, v.First-1)
	}
	for _, a := range v.awaited {
		switch {
		case a.compared || a.Size > v.End:
		case a.Size >= v.First:
			v.note(Unprovable, a.Size, "%s ends among the records that could not be checked", a.name)
		case v.from == 0:
			v.note(Unprovable, a.Size, "%s ends before record %d, the first that is kept; use a newer one", a.name, v.First)
		}
	}
	if len(v.unsignedFrom) > 0 {
		from, fromErr := time.Parse(TimeLayout, string(v.unsignedFrom))
		to, toErr := time.Parse(TimeLayout, string(v.unsignedTo))
		if fromErr != nil || toErr != nil || to.Sub(from) > maxUnsigned {
			v.note(Unprovable, v.Signed, "the last %d records run from %s to %s with no signature, although a gateway signs every second: "+
				"the signatures were removed, or else its clock jumped or its disk stalled", v.End-v.Signed, v.unsignedFrom, v.unsignedTo)
		}
	}
	return v.Summary
}

// FinishAfterCrash is Finish for a gateway that is starting. It leaves out what concerns earlier
// files, and puts no bound on the unsigned end: a clock that jumped just before a crash must not keep
// the gateway from starting.
func (v *Verifier) FinishAfterCrash() Summary {
	v.passEmpty(len(v.files))
	for _, a := range v.awaited {
		if a.Size > v.Tree.size {
			v.damaged(Truncated, v.Tree.size, "the log has %d records, but %s covers %d: its end was cut off or its last file removed", v.Tree.size, a.name, a.Size)
		}
	}
	v.End, v.Latest = v.Tree.size, string(v.latest)
	return v.Summary
}
