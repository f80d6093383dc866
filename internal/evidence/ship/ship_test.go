package ship_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/tlog"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/ship"
	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
)

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func TestOnlyWhatOTLPAllowsIsRetried(t *testing.T) {
	t.Parallel()
	for status, retried := range map[int]bool{
		429: true, 502: true, 503: true, 504: true,
		401: false, 404: false, 408: false, 500: false, 302: false, 307: false,
		200: false, // with a body that is not OTLP's
		202: false, // with an empty web page
	} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			dir, c, elsewhere := t.TempDir(), newCollector(t), newCollector(t)
			write(t, dir, "SELECT 1")
			c.behave(func(w http.ResponseWriter, _ *http.Request, _ func()) {
				c.answer.Store(nil)
				w.Header().Set("Location", elsewhere.URL+"/v1/logs")
				switch status {
				case http.StatusOK:
					w.Header().Set("Content-Type", "text/html")
				case http.StatusAccepted:
					w.Header().Set("Content-Type", "text/html")
					w.WriteHeader(status)
					return
				case http.StatusTooManyRequests:
					w.Header().Set("Retry-After", "1")
				}
				w.WriteHeader(status)
				_, _ = w.Write(field(2, []byte("no use for "+token[:16]+"...")))
			})
			shipper, _ := start(t, dir, c)
			if !retried {
				await(t, "it stops", func() bool { return saved(t, dir).Stopped })
				shipper.Drain()
				at := saved(t, dir)
				if at.Next != 0 || len(c.asked()) != 1 || !strings.Contains(at.Failure, fmt.Sprint(status)) || strings.Contains(at.Failure, "hunter") {
					t.Fatalf("%d requests, and the cursor is %+v", len(c.asked()), at)
				}
				start(t, dir, c)
			}
			caughtUp(t, dir)
			c.holds(t, stored(t, dir))
			if asked := c.asked(); len(asked) != 2 || len(elsewhere.asked()) > 0 || status == 429 && asked[1].Sub(asked[0]) < time.Second {
				t.Errorf("requests at %v, and %d redirected", asked, len(elsewhere.asked()))
			}
		})
	}
}

func TestPartialSuccessIsNotRetriedAndHoldsRetention(t *testing.T) {
	t.Parallel()
	for _, rejected := range []byte{0, 2} {
		dir, c := t.TempDir(), newCollector(t)
		write(t, dir, "SELECT 1")
		shipAll(t, dir, c)
		from := saved(t, dir).Next
		c.behave(func(w http.ResponseWriter, _ *http.Request, _ func()) {
			_, _ = w.Write(field(1, append([]byte{8, rejected}, field(2, []byte("too old for "+token))...)))
		})
		for range 2 {
			write(t, dir, "SELECT 2")
			if said := shipAll(t, dir, c).All(); len(said) != 1 || !strings.Contains(fmt.Sprint(said[0].ContextMap()), "too old") {
				t.Errorf("the operator was told %v", said)
			}
		}
		at := saved(t, dir)
		if rejected == 0 {
			from = at.Next
		}
		if len(c.asked()) != 3 || at.Rejected != 2*int64(rejected) || at.Held() != from {
			t.Errorf("%d requests, and the cursor is %+v", len(c.asked()), at)
		}
	}
}

func TestHugeRecordsAndBacklogsArriveWholeInSmallRequests(t *testing.T) {
	t.Parallel()
	dir, c := t.TempDir(), newCollector(t)
	write(t, dir, append(slices.Repeat([]string{"SELECT '\xff\x00'"}, 5000), strings.Repeat("€", 16<<20/3), "SELECT 2")...)
	c.behave(func(_ http.ResponseWriter, r *http.Request, keep func()) {
		if keep(); len(c.asked()) == 5 {
			<-r.Context().Done()
		}
	})
	shipper, _ := start(t, dir, c)
	await(t, "the huge record is under way", func() bool { return len(c.asked()) == 5 })
	shipper.Stop()
	shipAll(t, dir, c)
	c.holds(t, stored(t, dir))
}

// limitTo makes a collector answer 413 to a request of more bytes.
func (c *collector) limitTo(bytes int64) {
	c.behave(func(w http.ResponseWriter, r *http.Request, keep func()) {
		if r.ContentLength > bytes {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		} else {
			keep()
		}
	})
}

func TestARequestThatIsTooLargeIsSentInSmallerOnes(t *testing.T) {
	t.Parallel()
	dir, c := t.TempDir(), newCollector(t)
	c.limitTo(100_000)
	write(t, dir, slices.Repeat([]string{strings.Repeat("x", 20_000)}, 60)...) // two batches
	said := shipAll(t, dir, c)
	c.holds(t, stored(t, dir))
	if warned := said.FilterMessageSnippet("too large").Len(); warned == 0 || len(c.asked()) > 40 || c.duplicates > 0 {
		t.Errorf("%d warnings, %d requests and %d duplicates", warned, len(c.asked()), c.duplicates)
	}
}

func TestARecordThatIsRejectedForGoodArrivesShortened(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, sql string
		status    int
		hasStart  bool
	}{
		{"too large", "SELECT '" + strings.Repeat("€", 100_000), http.StatusRequestEntityTooLarge, true},
		{"too large, with 400", "SELECT '" + strings.Repeat("€", 100_000), http.StatusBadRequest, true},
		{"in parts that are too large", "SELECT '" + strings.Repeat("€", 700_000), http.StatusRequestEntityTooLarge, true},
		{"for what it says", "SELECT 'forbidden'", http.StatusBadRequest, false},
	} {
		dir, receiver := t.TempDir(), newCollector(t)
		receiver.behave(func(w http.ResponseWriter, r *http.Request, keep func()) {
			if body, _ := io.ReadAll(r.Body); len(body) > 250_000 || bytes.Contains(body, []byte("forbidden")) {
				w.WriteHeader(c.status)
			} else {
				keep()
			}
		})
		others := slices.Repeat([]string{"SELECT 2"}, 300)
		write(t, dir, slices.Concat(others, []string{c.sql}, others)...)
		said := shipAll(t, dir, receiver)

		want, got := slices.Collect(bytes.Lines(stored(t, dir))), slices.Collect(bytes.Lines(receiver.text))
		at := slices.IndexFunc(want, func(line []byte) bool { return bytes.Contains(line, []byte(c.sql)) })
		var short struct {
			Shortened bool
			Seq       int
			Leaf      tlog.Hash
			SQL       string
		}
		check(t, json.Unmarshal(got[at], &short))
		if !short.Shortened || short.Seq != at || short.Leaf != tlog.RecordHash(bytes.TrimSpace(want[at])) || strings.HasSuffix(short.SQL, "€…") != c.hasStart {
			t.Errorf("%s: record %d arrived as %s", c.name, at, got[at])
		}
		want[at] = got[at]
		receiver.holds(t, bytes.Join(want, nil))
		if cursor := saved(t, dir); cursor.Shortened != 1 || cursor.Stopped || said.FilterMessageSnippet("shortened").Len() != 1 || len(receiver.asked()) > 40 {
			t.Errorf("%s: after %d requests the cursor is %+v", c.name, len(receiver.asked()), cursor)
		}
	}
}

func TestAReceiverThatRejectsEverythingStopsShippingAndNothingIsSkipped(t *testing.T) {
	t.Parallel()
	dir, c := t.TempDir(), newCollector(t)
	c.behave(func(w http.ResponseWriter, _ *http.Request, _ func()) { w.WriteHeader(http.StatusBadRequest) })
	write(t, dir, "SELECT 1", "SELECT 2")
	shipper, _ := start(t, dir, c)
	await(t, "it stops", func() bool { return saved(t, dir).Stopped })
	shipper.Drain()
	if at := saved(t, dir); at.Next != 0 || at.Shortened != 0 || !strings.Contains(at.Failure, "400") || len(c.asked()) > 8 {
		t.Fatalf("after %d requests the cursor is %+v", len(c.asked()), at)
	}
	c.answer.Store(nil)
	shipAll(t, dir, c)
	c.holds(t, stored(t, dir))
}

func TestOnlyWhatIsSignedIsShipped(t *testing.T) {
	t.Parallel()
	dir, c := t.TempDir(), newCollector(t)
	write(t, dir, "SELECT 1")
	signed := stored(t, dir)
	unsigned := logfile.AppendLine(bytes.Clone(signed), int64(bytes.Count(signed, []byte("\n"))), time.Now(), logfile.AppendKind(nil, logfile.KindEvent))
	check(t, os.WriteFile(files(t, dir)[0].Path, unsigned, 0o600))
	shipAll(t, dir, c)
	c.holds(t, signed)
}

func TestADamagedRecordIsNotPassed(t *testing.T) {
	t.Parallel()
	dir, c := t.TempDir(), newCollector(t)
	write(t, dir, "SELECT 1", "SELECT 2")
	whole, path := stored(t, dir), files(t, dir)[0].Path
	check(t, os.WriteFile(path, bytes.Replace(whole, []byte("SELECT 2"), []byte("SELECT 3"), 1), 0o600))
	start(t, dir, c)
	await(t, "it is reported", func() bool { return strings.Contains(saved(t, dir).Failure, "damaged") })
	if !c.has("SELECT 1") {
		t.Error("the records before the damage were not shipped")
	}
	check(t, os.WriteFile(path, whole, 0o600))
	caughtUp(t, dir)
	c.holds(t, whole)
}

func TestALostPlaceShipsEverythingAgain(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(dir, backup string) error{
		"damaged cursor": func(dir, _ string) error { return os.WriteFile(cursor.Path(dir), []byte("{"), 0o600) },
		"new log":        func(dir, _ string) error { return os.RemoveAll(logfile.Dir(dir)) },
		"restored log": func(dir, backup string) error {
			check(t, os.RemoveAll(logfile.Dir(dir)))
			return os.CopyFS(logfile.Dir(dir), os.DirFS(backup))
		},
	} {
		dir, backup, c := t.TempDir(), t.TempDir(), newCollector(t)
		write(t, dir, "SELECT 1")
		check(t, os.CopyFS(backup, os.DirFS(logfile.Dir(dir))))
		write(t, dir, "SELECT 2")
		shipAll(t, dir, c)
		check(t, change(dir, backup))
		write(t, dir, slices.Repeat([]string{"SELECT 3"}, 20)...)
		if shipAll(t, dir, c).FilterMessageSnippet("whole log again").Len() != 1 {
			t.Errorf("%s: the operator was not told", name)
		}
		for line := range bytes.Lines(stored(t, dir)) {
			if !c.has(string(line)) {
				t.Errorf("%s: %s did not arrive", name, line)
			}
		}
	}
}

func TestRetentionRemovesOnlyWhatIsShipped(t *testing.T) {
	t.Parallel()
	dir, c := t.TempDir(), newCollector(t)
	expireUpTo := func(first int64) {
		log, err := audit.Open(dir, audit.Options{Retention: time.Nanosecond})
		check(t, err)
		await(t, "retention has run", func() bool { return files(t, dir)[0].First >= first })
		check(t, log.Close())
		if _, err := evidence.Verify(dir); err != nil || files(t, dir)[0].First != first {
			t.Fatalf("left %v, want all from %d: %v", files(t, dir), first, err)
		}
	}
	write(t, dir, "SELECT 1")
	shipAll(t, dir, c)
	shipped := stored(t, dir)
	write(t, dir, "SELECT 2")
	expireUpTo(saved(t, dir).Next)
	if said := shipAll(t, dir, c); said.Len() > 0 {
		t.Error(said.All())
	}
	c.holds(t, append(shipped, stored(t, dir)...))

	write(t, dir, "SELECT 3")
	check(t, ship.Release(dir))
	summary, err := evidence.Verify(dir)
	check(t, err)
	expireUpTo(summary.End)
	if said := shipAll(t, dir, c); said.FilterMessageSnippet("removed unshipped").Len() != 1 {
		t.Error(said.All())
	}
}

func TestShippingGoesOnAfterALossThatTheGatewayHasNoted(t *testing.T) {
	t.Parallel()
	for name, cleanUp := range map[string]func(string) error{
		"removed": os.Remove, "emptied": func(path string) error { return os.Truncate(path, 0) },
	} {
		dir, c := t.TempDir(), newCollector(t)
		write(t, dir, "SELECT 1")
		log, err := audit.Open(dir, audit.Options{})
		check(t, err)
		shipAll(t, dir, c)
		_, err = log.Intend(audit.Intent{SQL: "lost"})
		check(t, errors.Join(err, cleanUp(files(t, dir)[1].Path), log.Close()))
		write(t, dir, "SELECT 2")
		said := shipAll(t, dir, c)
		if !c.has("file lost") || !c.has("SELECT 2") || c.duplicates > 0 || said.FilterMessageSnippet("were lost").Len() != 1 {
			t.Errorf("%s: the receiver has %d duplicates in %s, and the operator was told %v", name, c.duplicates, c.text, said.All())
		}
	}
}
