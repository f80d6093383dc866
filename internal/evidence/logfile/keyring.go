package logfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
)

// A handover is the last checkpoint that a key signs. It has two more lines: that key, and the next.
const (
	keyLine     = "key "
	nextKeyLine = "next-key "
)

// HandOver returns the handover from a signer, whose public key is key, to the key that follows.
func (t *Tree) HandOver(signer note.Signer, key, next string, now time.Time) ([]byte, error) {
	return t.Sign(signer, now, keyLine+key, nextKeyLine+next)
}

// A Keyring holds the keys that a log has had. Each is good only for the checkpoints of its own time,
// so a key that is stolen after its handover cannot sign for later records.
type Keyring struct {
	// Keys are oldest first. Handovers[i] leads from Keys[i] to Keys[i+1].
	Keys      []string
	Handovers []Checkpoint

	verifiers []note.Verifier
	trusted   int // an index into Keys
}

// NewKeyring checks a chain of handovers, of which the trusted key must be a link.
func NewKeyring(trusted string, handovers []string) (*Keyring, error) {
	k, key := &Keyring{}, trusted
	if len(handovers) > 0 {
		key = noteLine(handovers[0], 4, keyLine)
	}
	for i := 0; ; i++ {
		verifier, err := note.NewVerifier(key)
		if err != nil || i > 0 && verifier.Name() != k.verifiers[0].Name() {
			return nil, fmt.Errorf("key %d of the log is not a public key of it", i+1)
		}
		k.Keys, k.verifiers = append(k.Keys, key), append(k.verifiers, verifier)
		if i == len(handovers) {
			break
		}
		handover, err := OpenCheckpoint(handovers[i], verifier)
		if err != nil || noteLine(handovers[i], 4, keyLine) != key || k.inForce(handover.Size) != i {
			return nil, fmt.Errorf("key %d of the log is not vouched for by the one before", i+2)
		}
		k.Handovers, key = append(k.Handovers, handover), noteLine(handovers[i], 5, nextKeyLine)
	}
	if k.trusted = slices.Index(k.Keys, trusted); k.trusted < 0 {
		return nil, errors.New("the key is none of those that the log has had")
	}
	return k, nil
}

// noteLine returns what follows a prefix on one line of a note, or is empty.
func noteLine(signed string, index int, prefix string) string {
	lines := strings.SplitN(signed, "\n", index+2)
	if index >= len(lines) || !strings.HasPrefix(lines[index], prefix) {
		return ""
	}
	return lines[index][len(prefix):]
}

// Current returns the key that signs now.
func (k *Keyring) Current() string { return k.Keys[len(k.Keys)-1] }

// inForce returns the index of the key that signs a tree of so many records.
func (k *Keyring) inForce(size int64) int {
	index, _ := slices.BinarySearchFunc(k.Handovers, size, func(h Checkpoint, size int64) int { return cmp.Compare(h.Size, size) })
	return index
}

// Before returns the handovers that lead to the key which signs a tree of so many records.
func (k *Keyring) Before(size int64) (handovers []string) {
	for _, handover := range k.Handovers[:k.inForce(size)] {
		handovers = append(handovers, handover.Note)
	}
	return handovers
}

// Open checks a checkpoint against the key of its time, and reads it.
func (k *Keyring) Open(signed string) (Checkpoint, error) {
	return OpenCheckpoint(signed, k.verifiers[k.inForce(ClaimedSize(signed))])
}

// ClaimedSize returns how many records a checkpoint says that it covers, before its signature is checked.
func ClaimedSize(signed string) int64 {
	size, _ := strconv.ParseInt(noteLine(signed, 1, ""), 10, 64) // OpenCheckpoint refuses any that is not a number
	return size
}

// Trusts reports whether a checkpoint that Open has returned is signed by the trusted key or a later
// one. Anyone can make up an earlier key that names the trusted one as its successor.
func (k *Keyring) Trusts(checkpoint Checkpoint) bool { return k.inForce(checkpoint.Size) >= k.trusted }
