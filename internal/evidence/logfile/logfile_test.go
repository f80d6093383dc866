package logfile

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/mod/sumdb/tlog"
)

func TestTreeAgreesWithTlog(t *testing.T) {
	var tree Tree
	var stored []tlog.Hash
	hashes := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, i := range indexes {
			found = append(found, stored[i])
		}
		return found, nil
	})
	for n := range int64(300) {
		line := fmt.Append(nil, n)
		more, _ := tlog.StoredHashes(n, line, hashes)
		stored = append(stored, more...)
		tree.Add(line)
		want, err := tlog.TreeHash(n+1, hashes)
		if err != nil || tree.Root() != want {
			t.Fatalf("at size %d: got %v, want %v, %v", n+1, tree.Root(), want, err)
		}
		if tree, err = TreeAt(n+1, tree.Peaks()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTimeHasItsLayout(t *testing.T) {
	for _, nanos := range []int{0, 999, 1000, 120_000_000, 999_999_999} {
		when := time.Date(2026, 1, 2, 3, 4, 5, nanos, time.FixedZone("", 3600))
		if got, want := string(AppendTime(nil, when)), when.UTC().Format(TimeLayout); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzStringsAgreeWithJSON(f *testing.F) {
	f.Add("a\"\\\n\r\t\x00\x7f\u0085\u2028\u202e\ufffd é😀\xff\xc3")
	f.Fuzz(func(t *testing.T, text string) {
		encoded := AppendString(nil, text)
		var standard string
		if err := json.Unmarshal(encoded, &standard); err != nil || standard != string([]rune(text)) || !utf8.Valid(encoded) {
			t.Fatalf("%q became %s: %v", text, encoded, err)
		}
		d := decoder{rest: string(encoded)}
		if got := d.text(); got != standard || d.failed || d.rest != "" || len(encoded) > StoredSize(text) {
			t.Fatalf("%s was read as %q, or is over %d bytes", encoded, got, StoredSize(text))
		}
	})
}

func FuzzDecodeAgreesWithJSON(f *testing.F) {
	f.Add(`,"agent":"a\u00e9\/","params":[null,"x",{"base64":"/w=="}],"tables":[],"rows":12`)
	f.Add(`,"added":{"later":[1.5,true]},"details":{"a":"b"},"rows":0`)
	f.Fuzz(func(t *testing.T, members string) {
		line := AppendLine(nil, 7, time.Now(), append(AppendKind(nil, KindIntent), members...))
		var got Record
		if got.Decode(line[:len(line)-1]) != nil || !utf8.Valid(line) {
			return
		}
		var want map[string]json.RawMessage
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatalf("%s was accepted, but: %v", line, err)
		}
		var agent string
		var rows int64
		_, _ = json.Unmarshal(want["agent"], &agent), json.Unmarshal(want["rows"], &rows) // absent is zero
		if got.Agent != agent || got.Rows != rows {
			t.Fatalf("%s was read as %+v", line, got)
		}
	})
}

func TestMembersOfLaterReleasesAreSkipped(t *testing.T) {
	line := AppendLine(nil, 7, time.Now(), append(AppendKind(nil, KindIntent), `,"later":{"a":[1,"}"]},"n":2,"agent":"wren"`...))
	var got Record
	if err := got.Decode(line[:len(line)-1]); err != nil || got.Agent != "wren" || got.Seq != 7 {
		t.Errorf("got %+v, %v", got, err)
	}
}
