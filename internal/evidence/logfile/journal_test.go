package logfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestJournalOfThisFormatIsReadAndOfALaterOneRefused(t *testing.T) {
	line := AppendLine(nil, 5, time.Unix(0, 0), AppendKind(nil, KindEvent))
	const members = `"kind":"journal","file":3,"offset":1714,"first":5`
	if got, want := (JournalHeader{File: 3, Offset: 1714, First: 5}).AppendTo(nil), Seal([]byte(`{"v":1,`+members), 0); !bytes.Equal(got, want) {
		t.Errorf("the first line is %s", got)
	}
	for first, known := range map[string]bool{`{"v":1,` + members: true, `{"v":1,` + members + `,"added":[1]`: true, `{"v":2,` + members: false} {
		header, lines, err := parseJournal(append(Seal([]byte(first), 0), line...), 3)
		if (err == nil) != known || known && (header.Offset != 1714 || !bytes.Equal(lines, line)) {
			t.Errorf("%s: got %+v, %q and %v", first, header, lines, err)
		}
	}
}

// FuzzJournal puts any bytes in the place of a file and of its journal. The journal may add to the file,
// fill its holes and replace a torn last line, and nothing else; and from wherever it is read, the
// result is the same.
func FuzzJournal(f *testing.F) {
	var lines []byte
	for seq := range int64(3) {
		lines = AppendLine(lines, seq, time.Unix(0, 0), AppendKind(nil, KindEvent))
	}
	first := bytes.IndexByte(lines, '\n') + 1
	f.Add(lines[:first+9], lines[first:], int64(first), int64(1), uint16(5))
	f.Add(append(bytes.Clone(lines[:9]), make([]byte, 400)...), append(bytes.Clone(lines), lines...), int64(0), int64(0), uint16(100))
	f.Add(lines, JournalHeader{Offset: -1}.AppendTo(nil), int64(1<<63-1), int64(0), uint16(0))
	f.Add(append(bytes.Clone(lines[:first+9]), "noise"...), lines[first:], int64(first), int64(1), uint16(5))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, stored, journal []byte, offset, seq int64, from uint16) {
		if from%8 != 0 { // or else hardly any input would have a header
			journal = append(JournalHeader{Offset: offset, First: seq}.AppendTo(nil), journal...)
		}
		file := File{Path: filepath.Join(dir, FileName(0)), Size: int64(len(stored))}
		if err := errors.Join(os.WriteFile(file.Path, stored, 0o600), os.WriteFile(filepath.Join(dir, JournalFile), journal, 0o600)); err != nil {
			t.Fatal(err)
		}
		if err := file.mend(dir, 0); err != nil && bytes.HasPrefix(journal, []byte(journalPrefix)) {
			t.Fatal(err)
		}
		whole, _ := io.ReadAll(file.Journaled.over(bytes.NewReader(stored), 0, file.Size))
		if int64(len(whole)) != file.Size || len(whole) < len(stored) {
			t.Fatalf("read %d bytes of a file of %d, with a size of %d", len(whole), len(stored), file.Size)
		}
		changed := len(whole) - len(stored)
		for i, c := range stored {
			if c != whole[i] {
				if changed++; c != 0 && bytes.IndexByte(stored[i:], '\n') >= 0 {
					t.Fatalf("byte %d was overwritten", i)
				}
			}
		}
		if changed != file.Journaled.Lost {
			t.Errorf("%d bytes were restored, and %d reported", changed, file.Journaled.Lost)
		}
		rest, _ := io.ReadAll(file.Journaled.over(bytes.NewReader(stored), int64(from), file.Size))
		if !bytes.Equal(rest, whole[min(int(from), len(whole)):]) {
			t.Errorf("from byte %d it reads %q", from, rest)
		}
	})
}
