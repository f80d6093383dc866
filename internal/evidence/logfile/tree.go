package logfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/selectgate/selectgate/internal/host/textfile"
)

// A Tree is the right edge of an RFC 6962 Merkle tree: enough to extend it and to compute its root.
// The zero value is empty, and assignment copies it.
type Tree struct {
	size int64
	// peaks[level] is the root of a full subtree of 1<<level records, if that bit of size is set.
	peaks [MaxLevel + 1]tlog.Hash
}

// MaxLevel is the height of the largest subtree. File names run out before it is reached.
const MaxLevel = 54

// TreeAt rebuilds the tree of size records from its Peaks.
func TreeAt(size int64, peaks []string) (Tree, error) {
	tree := Tree{size: size}
	if size < 0 || size >= 1<<MaxLevel || len(peaks) != bits.OnesCount64(uint64(size)) {
		return Tree{}, fmt.Errorf("%d peaks do not make a tree of %d records", len(peaks), size)
	}
	for _, text := range peaks {
		level := bits.Len64(uint64(size)) - 1
		hash, err := tlog.ParseHash(text)
		if err != nil {
			return Tree{}, fmt.Errorf("reading a peak: %w", err)
		}
		tree.peaks[level] = hash
		size -= 1 << level
	}
	return tree, nil
}

// Size counts the records.
func (t *Tree) Size() int64 { return t.size }

// Add appends a record: a line without its newline.
func (t *Tree) Add(line []byte) { t.Graft(0, tlog.RecordHash(line)) }

// Graft appends a full subtree of 1<<level records. It reports false if none can start here.
func (t *Tree) Graft(level int, hash tlog.Hash) bool {
	if level < 0 || level >= MaxLevel || t.size&(1<<level-1) != 0 || t.size >= 1<<MaxLevel {
		return false
	}
	added := int64(1) << level
	for ; t.size&(1<<level) != 0; level++ {
		hash = tlog.NodeHash(t.peaks[level], hash)
	}
	t.peaks[level] = hash
	t.size += added
	return true
}

// Peaks returns the roots of the full subtrees in base64, the oldest and largest first.
func (t *Tree) Peaks() []string {
	var peaks []string
	for level := MaxLevel; level >= 0; level-- {
		if t.size&(1<<level) != 0 {
			peaks = append(peaks, t.peaks[level].String())
		}
	}
	return peaks
}

// Root returns the hash of the whole tree.
func (t *Tree) Root() tlog.Hash {
	if t.size == 0 {
		return sha256.Sum256(nil)
	}
	lowest := bits.TrailingZeros64(uint64(t.size))
	root := t.peaks[lowest]
	for level := lowest + 1; level <= MaxLevel; level++ {
		if t.size&(1<<level) != 0 {
			root = tlog.NodeHash(t.peaks[level], root)
		}
	}
	return root
}

// A Checkpoint is a signed statement of the tree's root at one size.
type Checkpoint struct {
	Origin string    `json:"origin"`
	Size   int64     `json:"size"`
	Root   tlog.Hash `json:"root"`
	Time   time.Time `json:"time"`
	Note   string    `json:"note"`
}

// Sign returns a checkpoint of the tree as a signed note, with any further lines.
func (t *Tree) Sign(signer note.Signer, now time.Time, further ...string) ([]byte, error) {
	text := fmt.Sprintf("%s\n%d\n%s\ntime %s\n", signer.Name(), t.size, t.Root(), AppendTime(nil, now))
	for _, line := range further {
		text += line + "\n"
	}
	return note.Sign(&note.Note{Text: text}, signer)
}

// OpenCheckpoint checks a note's signature and reads it.
func OpenCheckpoint(signed string, key note.Verifier) (Checkpoint, error) {
	opened, err := note.Open([]byte(signed), note.VerifierList(key))
	if _, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		return Checkpoint{}, errors.New("it is signed by another key")
	} else if err != nil {
		return Checkpoint{}, fmt.Errorf("it has no valid signature (%w)", err)
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) < 5 || lines[0] != key.Name() {
		return Checkpoint{}, errors.New("it is not a checkpoint of this log")
	}
	size, sizeErr := strconv.ParseUint(lines[1], 10, MaxLevel)
	root, rootErr := tlog.ParseHash(lines[2])
	when, timeErr := time.Parse("time "+TimeLayout, lines[3])
	if errors.Join(sizeErr, rootErr, timeErr) != nil {
		return Checkpoint{}, errors.New("its text is malformed")
	}
	return Checkpoint{Origin: lines[0], Size: int64(size), Root: root, Time: when, Note: signed}, nil
}

// ReadKept reads a key or a checkpoint that was kept elsewhere, and undoes what mail, editors and
// shells do to its encoding and the ends of its lines. Windows PowerShell's > writes UTF-16.
func ReadKept(path string) (string, error) {
	text, err := ReadSmall(path)
	if err == nil {
		text, err = textfile.Decode([]byte(text))
	}
	return strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")), err
}

// ReadCheckpoint reads a checkpoint that was kept elsewhere, as a note, as JSON or at the start of
// a bundle. It does not check the signature.
func ReadCheckpoint(path string) (string, error) {
	text, err := ReadKept(path)
	if err != nil {
		return "", err
	}
	var printed struct{ Note, Checkpoint string }
	if json.NewDecoder(strings.NewReader(text)).Decode(&printed) == nil {
		text = strings.TrimSpace(cmp.Or(printed.Note, printed.Checkpoint))
	}
	if text == "" {
		return "", fmt.Errorf("%s holds no checkpoint", path)
	}
	return text + "\n", nil
}
