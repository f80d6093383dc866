package logfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// The journal is a copy of the newest lines of the last file: those written since that file was last
// synced. It is overwritten in place, which syncs much faster than a file that grows. It matters only
// after a power failure, when it may hold lines that the file has lost.
const (
	JournalFile = "journal"
	// MaxJournaled bounds the lines in the journal, in bytes.
	MaxJournaled = 1 << 20
	// maxJournalHeader is room for its first line.
	maxJournalHeader = 256
)

// A JournalHeader says where the lines that follow it belong.
type JournalHeader struct {
	// File is the number that names their file.
	File   int64 `json:"file"`
	Offset int64 `json:"offset"`
	// First is the number of the first.
	First int64 `json:"first"`
}

// AppendTo appends the journal's first line.
func (h JournalHeader) AppendTo(dst []byte) []byte {
	start := len(dst)
	dst = AppendKind(append(dst, `{"v":1`...), "journal")
	return Seal(AppendNumber(AppendNumber(AppendNumber(dst, "file", h.File), "offset", h.Offset), "first", h.First), start)
}

// A Copy is what the journal holds of a file. The zero value is nothing.
type Copy struct {
	Offset int64
	Lines  []byte
	// Lost counts the bytes of Lines that the file lacks.
	Lost int
}

// mend lets the journal in dir stand in for what f, the last file, has lost. A power failure leaves
// a file short or with zeros in it. If the two differ in any other way, the file is left as it is,
// for verification to judge.
func (f *File) mend(dir string) error {
	content, err := readStart(filepath.Join(dir, JournalFile), maxJournalHeader+MaxJournaled)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	header, lines := parseJournal(content)
	if len(lines) == 0 || header.File != f.First || header.Offset > f.Size {
		return nil
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // only read from
	stored := make([]byte, len(lines))
	if _, err := file.ReadAt(stored, header.Offset); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("reading %s: %w", f.Path, err)
	}
	lost := 0
	for i, c := range stored {
		if c == 0 { // which no record holds
			lost++
		} else if c != lines[i] {
			return nil
		}
	}
	f.Journaled = Copy{Offset: header.Offset, Lines: lines, Lost: lost}
	f.Size = max(f.Size, header.Offset+int64(len(lines)))
	return nil
}

// parseJournal returns the lines that are whole and numbered in order. What follows them is torn, or
// left from before the journal last began again.
func parseJournal(content []byte) (header JournalHeader, lines []byte) {
	first, _, _ := bytes.Cut(content, []byte{'\n'})
	if json.Unmarshal(first, &header) != nil || header.Offset < 0 {
		return header, nil
	}
	lines, ok := bytes.CutPrefix(content, header.AppendTo(nil))
	if !ok {
		return header, nil
	}
	length, next := 0, header.First
	for line := range bytes.Lines(lines) {
		record, whole := bytes.CutSuffix(line, []byte{'\n'})
		if head, ok := ParseHead(record); !whole || !ok || head.Seq != next || !Intact(record) {
			break
		}
		length, next = length+len(line), next+1
	}
	return header, lines[:length]
}

// over returns a reader of file, from an offset up to size, with the copy laid over it.
func (c Copy) over(file io.ReaderAt, from, size int64) io.Reader {
	part := func(start, end int64) io.Reader {
		start = max(start, from)
		return io.NewSectionReader(file, start, max(0, min(end, size)-start))
	}
	end := c.Offset + int64(len(c.Lines))
	within := func(at int64) int64 { return min(max(at, c.Offset), end) - c.Offset }
	return io.MultiReader(part(0, c.Offset), bytes.NewReader(c.Lines[within(min(from, size)):within(size)]), part(end, size))
}
