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
	journalPrefix    = `{"v":1,"kind":"journal"`
	// sector is the least that a disk stores at once.
	sector = 512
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
	dst = append(dst, journalPrefix...)
	return Seal(AppendNumber(AppendNumber(AppendNumber(dst, "file", h.File), "offset", h.Offset), "first", h.First), start)
}

// A Copy is what the journal holds of a file. The zero value is nothing.
type Copy struct {
	Offset int64
	Lines  []byte
	// Lost counts the bytes of Lines that the file lacks. The first of them is in record number FirstLost.
	Lost      int
	FirstLost int64
}

// mend makes up for what a power failure has done to f, the last file in dir: it can be short, or have
// zeros in it, wherever it was not synced. The journal stands in for the lines that it holds, and a
// hole after those ends the file. signed counts the records that are known to have been synced. Any
// other damage is left as it is, for verification to judge.
func (f *File) mend(dir string, signed int64) error {
	path := filepath.Join(dir, JournalFile)
	content, err := readStart(path, maxJournalHeader+MaxJournaled)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // as after a clean stop
	} else if err != nil {
		return err
	}
	header, lines, err := parseJournal(content, f.First)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	} else if header.Offset > f.Size {
		return nil // the journal has begun again since the file was listed or copied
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
	from := func(offset int64) *Lines { return NewLines(io.NewSectionReader(file, offset, max(0, f.Size-offset))) }
	held, next, inTornLine := Copy{Offset: header.Offset, Lines: lines}, header.First, false
	for i, c := range lines {
		if stored[i] != c {
			// No record holds a zero. A torn last line may hold anything, and to cut it off would lose the journal's records.
			if stored[i] != 0 && !inTornLine {
				if _, inTornLine, _ = from(header.Offset + int64(i)).Next(); !inTornLine {
					return nil
				}
			}
			if held.Lost++; held.Lost == 1 {
				held.FirstLost = next
			}
		}
		if c == '\n' {
			next++
		}
	}
	end := header.Offset + int64(len(lines))
	f.Journaled, f.Size = held, max(f.Size, end)
	if offset, number, found := findHole(from(end), end, next); found && number >= signed && f.Size-offset <= MaxLine {
		f.tornAt = offset
	}
	return nil
}

// findHole returns the offset and number of the first line with a zero in it, given those of the first
// line. It counts only if the zeros run to the end of a sector, as when a later one was stored first.
// An error in reading is left for the Reader to meet.
func findHole(lines *Lines, offset, number int64) (_, _ int64, found bool) {
	for line, _, err := lines.Next(); err == nil; line, _, err = lines.Next() {
		if start := bytes.IndexByte(line, 0); start >= 0 {
			end := len(line) - len(bytes.TrimLeft(line[start:], "\x00"))
			return offset, number, (offset+int64(end))%sector == 0
		}
		offset, number = offset+int64(len(line))+1, number+1
	}
	return 0, 0, false
}

// parseJournal returns the lines for a file that are whole and numbered in order. What follows them is
// torn, or left from before the journal last began again. If the journal says nothing of that file,
// the result is no lines at the file's start.
func parseJournal(content []byte, file int64) (header JournalHeader, lines []byte, err error) {
	first, lines, _ := bytes.Cut(content, []byte{'\n'})
	if Intact(first) && !bytes.HasPrefix(first, []byte(`{"v":1,`)) {
		// To pass over it could lose records.
		return header, nil, errors.New("it is not of format 1; if a later release wrote it, use that")
	}
	if !Intact(first) || !bytes.HasPrefix(first, []byte(journalPrefix)) || json.Unmarshal(first, &header) != nil || header.File != file || header.Offset < 0 {
		return JournalHeader{File: file, First: file}, nil, nil
	}
	length, next := 0, header.First
	for line := range bytes.Lines(lines) {
		record, whole := bytes.CutSuffix(line, []byte{'\n'})
		if head, ok := ParseHead(record); !whole || !ok || head.Seq != next || !Intact(record) {
			break
		}
		length, next = length+len(line), next+1
	}
	return header, lines[:length], nil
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
