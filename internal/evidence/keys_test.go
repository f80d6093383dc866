package evidence

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/mod/sumdb/note"
	"pgregory.net/rapid"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func copyOf(t *testing.T, dir string) string {
	copied := t.TempDir()
	check(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// extend adds a file with some calls of wren's, under a new key if rotate is set.
func extend(t *testing.T, dir, sql string, calls int, rotate bool) {
	log := open(t, dir, audit.Options{})
	if rotate {
		check(t, log.RotateKey("ann"))
	}
	for range calls {
		call(log, audit.Intent{Actor: audit.Actor{Agent: "wren"}, SQL: sql}, audit.OK)
	}
	check(t, log.Close())
}

func provingBundle(t *testing.T, dir string, filter Filter, older string) ([]byte, error) {
	var out bytes.Buffer
	_, _, err := WriteBundle(t.Context(), &out, must(logfile.Snap(dir)), Scan{Filter: filter, Trust: logfile.Trust{Checkpoint: older}}, false)
	return out.Bytes(), err
}

func TestAnOldKeyCannotSignForLaterRecords(t *testing.T) {
	dir := threeFiles(t)
	first, stolen := keyOf(must(logfile.Snap(dir))), copyOf(t, dir)
	extend(t, dir, "true", 1, true)
	second := keyOf(must(logfile.Snap(dir)))
	extend(t, stolen, "false", 9, false)
	if damageOf(dir, first) != nil || damageOf(dir, second) != nil || damageOf(stolen, second) == nil {
		t.Error("a key does not verify the log, or the new key verifies the thief's")
	}
	if got := damageOf(dir, logfile.Trust{Key: first.Key, Checkpoint: must(logfile.Snap(stolen)).Checkpoint}); got == nil || got.Kind != logfile.Forged {
		t.Errorf("a checkpoint that the old key signed after its handover: %v", got)
	}
}

// Anyone can make a key that hands over to the log's. What only that key has signed proves nothing.
func TestAMadeUpEarlierKeyProvesNothing(t *testing.T) {
	forged := threeFiles(t)
	snapshot := must(logfile.Snap(forged))
	signer := must(note.NewSigner(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(forged, "audit.key")))))))
	_, victim, _ := note.GenerateKey(rand.Reader, signer.Name())
	verifier := logfile.NewVerifier(snapshot, 0, logfile.Trust{})
	check(t, verifier.Run(t.Context(), func(logfile.Line, *logfile.Head) error { return nil }))
	keys := []string{string(must(verifier.Tree.HandOver(signer, snapshot.PublicKey, victim, time.Now())))}

	start, rest, _ := bytes.Cut(bundleOf(t, forged, Filter{}, false), []byte("\n"))
	bundle := append((&frame{Kind: kindBundle, Checkpoint: snapshot.Checkpoint, Keys: keys}).line(nil), rest...)
	if _, err := VerifyBundle(t.Context(), bytes.NewReader(bundle), logfile.Trust{Key: victim}); err == nil || !strings.Contains(err.Error(), "earlier key") {
		t.Errorf("in the place of %s: %v", start, err)
	}
	header := logfile.AppendStrings(logfile.AppendKey(logfile.AppendKind(nil, logfile.KindFile), "keys"), keys)
	header = logfile.AppendStrings(logfile.AppendKey(header, "peaks"), verifier.Tree.Peaks())
	check(t, os.WriteFile(pathOf(forged, 33), logfile.AppendLine(nil, 33, time.Now(), header), 0o600))
	if got := damageOf(forged, logfile.Trust{Key: victim}); got == nil || !strings.Contains(got.Detail, "only earlier keys") {
		t.Errorf("the log: %v", got)
	}
}

func TestBundleProvesThatTheLogExtendsAnyOlderCheckpoint(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		rapid.SyncTest(r, func(r *rapid.T) {
			dir := t.TempDir()
			log := open(t, dir, audit.Options{FileBytes: 4 << 10})
			trust := keyOf(must(logfile.Snap(dir)))
			var filter Filter
			steps := rapid.IntRange(1, 6).Draw(r, "steps")
			keepAt, sinceAt, rotateAt := rapid.IntRange(0, steps-1).Draw(r, "keep"), rapid.IntRange(0, 8).Draw(r, "since"), rapid.IntRange(0, 12).Draw(r, "rotate")
			for step := range steps {
				for _, agent := range rapid.SliceOfN(rapid.SampledFrom([]string{"wren", "lark", "lark"}), 0, 9).Draw(r, "calls") {
					call(log, audit.Intent{Actor: audit.Actor{Agent: agent}}, audit.OK)
				}
				if step == rotateAt {
					check(t, log.RotateKey("ann"))
				}
				time.Sleep(1100 * time.Millisecond)
				if synctest.Wait(); step == keepAt {
					trust.Checkpoint = must(logfile.Snap(dir)).Checkpoint
				}
				if step == sinceAt {
					filter.Since = time.Now()
				}
			}
			check(t, log.Close())
			filter.Agents = []string{"wren"}
			bundle := must(provingBundle(t, dir, filter, trust.Checkpoint))
			got, err := VerifyBundle(t.Context(), bytes.NewReader(bundle), trust)
			if err != nil || got.Extends == 0 || bytes.Contains(bundle, []byte(`{"v":2`)) != (rotateAt < steps) {
				r.Fatalf("got %+v, %v, for:\n%s", got, err, bundle)
			}
		})
	})
}

func TestACheckpointFromAfterABundleAndARotationIsCalledNewer(t *testing.T) {
	dir := threeFiles(t)
	trust, bundle := keyOf(must(logfile.Snap(dir))), must(provingBundle(t, dir, Filter{}, ""))
	log := open(t, dir, audit.Options{})
	check(t, log.RotateKey("ann"))
	check(t, log.Close())
	trust.Checkpoint = must(logfile.Snap(dir)).Checkpoint
	if _, err := VerifyBundle(t.Context(), bytes.NewReader(bundle), trust); err == nil || !strings.Contains(err.Error(), "it is the newer") {
		t.Errorf("got %v", err)
	}
}

func TestBundleOfAHistoryThatWasSignedAgainFails(t *testing.T) {
	dir := threeFiles(t)
	rewritten, cutShort := copyOf(t, dir), copyOf(t, dir)
	extend(t, dir, "damning", 2, false)
	extend(t, rewritten, "harmless", 2, false)
	kept, ownCheckpoint := keyOf(must(logfile.Snap(dir))), must(logfile.Snap(rewritten)).Checkpoint
	kept.Checkpoint = must(logfile.Snap(dir)).Checkpoint
	extend(t, dir, "later", 9, false)
	extend(t, rewritten, "later", 9, false)

	lark := Filter{Agents: []string{"lark"}}
	for _, other := range []string{rewritten, cutShort} {
		if _, err := provingBundle(t, other, lark, kept.Checkpoint); err == nil {
			t.Error("a log that does not extend the checkpoint was bundled with it")
		}
	}
	for want, bundle := range map[string][]byte{
		"rewritten": must(provingBundle(t, rewritten, lark, ownCheckpoint)),
		"cut short": bundleOf(t, cutShort, lark, false),
		"no proof":  bundleOf(t, dir, lark, false),
	} {
		if _, err := VerifyBundle(t.Context(), bytes.NewReader(bundle), kept); !errors.Is(err, ErrBadBundle) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
	must(VerifyBundle(t.Context(), bytes.NewReader(bundleOf(t, dir, Filter{}, false)), kept))
}
