package logfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
)

// ErrNoLog is the error for a state folder in which no gateway has run.
var ErrNoLog = errors.New("there is no audit log")

// ErrTooLong is the error for a line over MaxLine.
var ErrTooLong = errors.New("the line is longer than any record")

// A File is one file of records, as long as it was when listed.
type File struct {
	Path  string
	First int64 // the number of its first record, by its name
	Size  int64
	// Journaled is set by Snap for the last file. Size and every Reader count it as part of the file.
	Journaled Copy
	// tornAt, unless zero, is the start of a line in which a power failure has left a hole.
	tornAt int64
}

// A Snapshot is a log as it stood at one moment. A gateway may go on writing to it.
type Snapshot struct {
	Dir string
	// PublicKey and Checkpoint are the contents of those files, or empty if they are missing.
	PublicKey, Checkpoint string
	Files                 []File
	// Handovers are the changes of key, unverified, as the latest file gives them.
	Handovers []string
}

// Snap lists the log of a state folder. It takes no lock and writes nothing.
func Snap(stateDir string) (*Snapshot, error) {
	s := &Snapshot{Dir: Dir(stateDir)}
	// The checkpoint comes first, so that the files hold all that it covers.
	var checkpointErr, keyErr, listErr error
	s.Checkpoint, checkpointErr = ReadSmall(filepath.Join(s.Dir, CheckpointFile))
	s.PublicKey, keyErr = ReadSmall(filepath.Join(s.Dir, PublicKeyFile))
	s.PublicKey = strings.TrimSpace(s.PublicKey)
	s.Files, listErr = List(s.Dir)
	for _, file := range slices.Backward(s.Files) {
		if header, err := file.Header(); err == nil {
			s.Handovers = header.Keys
			break
		}
	}
	if len(s.Files) > 0 {
		published, _ := s.Published() // a bad one is for verification to report
		listErr = s.Files[len(s.Files)-1].mend(s.Dir, published.Size)
	}
	for _, err := range []error{listErr, checkpointErr, keyErr} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
	}
	if len(s.Files) == 0 && s.Checkpoint == "" {
		return nil, fmt.Errorf("%w in %s", ErrNoLog, s.Dir)
	}
	return s, nil
}

// Keyring returns the log's keys, believing the public key in its folder.
func (s *Snapshot) Keyring() (*Keyring, error) {
	if _, err := note.NewVerifier(s.PublicKey); err != nil {
		return nil, fmt.Errorf("%s is missing or holds no public key", filepath.Join(s.Dir, PublicKeyFile))
	}
	return NewKeyring(s.PublicKey, s.Handovers)
}

// Published returns the checkpoint in the log's folder, if a key of the Keyring has signed it.
func (s *Snapshot) Published() (Checkpoint, error) {
	keys, err := s.Keyring()
	if err != nil {
		return Checkpoint{}, err
	}
	checkpoint, err := keys.Open(s.Checkpoint)
	if err != nil {
		return Checkpoint{}, fmt.Errorf("%s is missing or damaged: %w", filepath.Join(s.Dir, CheckpointFile), err)
	}
	return checkpoint, nil
}

// ReadSmall reads a key or a checkpoint, cut at a size that neither reaches.
func ReadSmall(path string) (string, error) {
	text, err := readStart(path, 64<<10)
	return string(text), err
}

func readStart(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read from
	return io.ReadAll(io.LimitReader(file, limit))
}

// List returns the files of records in a log's folder, oldest first.
func List(dir string) ([]File, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		first, err := strconv.ParseInt(strings.TrimSuffix(entry.Name(), ".jsonl"), 10, 64)
		if err != nil || first < 0 || FileName(first) != entry.Name() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // retention has just removed it
		} else if err != nil {
			return nil, err
		}
		files = append(files, File{Path: path, First: first, Size: info.Size()})
	}
	return files, nil
}

// Header returns a file's first record, unverified.
func (f File) Header() (Record, error) {
	reader := NewReader([]File{f}, Position{})
	defer reader.Close()
	var header Record
	line, err := reader.Next()
	if err == nil {
		err = header.Decode(line.Bytes)
	}
	if err == nil && (header.Kind != KindFile || !Intact(line.Bytes)) {
		err = ErrMalformed
	}
	if err != nil {
		return Record{}, fmt.Errorf("reading the first record of %s: %w", f.Path, err)
	}
	return header, nil
}

// FirstSince returns the index of the first file that can hold a record from a time or later.
func FirstSince(files []File, since time.Time) (first int) {
	bound := string(AppendTime(nil, since))
	for i := 1; i < len(files); i++ {
		switch header, err := files[i].Header(); {
		case err != nil: // as when it was emptied; the next one tells of both
		case header.Latest == "" || header.Latest >= bound:
			return first
		default:
			first = i
		}
	}
	return first
}

// AfterLoss returns the index of the file in which the log goes on, if the gateway has noted the
// loss of the file that held record number seq, or of the one that ended just before it.
func AfterLoss(files []File, seq int64) (next int, noted bool) {
	for i, file := range files {
		if file.First < seq {
			continue
		}
		if header, err := file.Header(); err == nil {
			return i, header.Reason == ReasonLoss
		}
	}
	return 0, false
}

// A Position is the start of a line: an index into a list of files, and an offset in that file.
type Position struct {
	File   int
	Offset int64
}

// A Line is one line without its newline. Its bytes last until the next is read.
type Line struct {
	Position
	Bytes []byte
	// Torn is set if the file ends before the newline, or a power failure has left a hole in the line.
	// Bytes is then all the rest of the file.
	Torn bool
}

// A Reader gives the lines of a list of files, whatever they hold.
type Reader struct {
	files []File
	at    Position
	file  *os.File
	lines *Lines
}

// NewReader starts reading at a position.
func NewReader(files []File, at Position) *Reader {
	return &Reader{files: files, at: at, lines: NewLines(nil)}
}

// Next returns the next line, or io.EOF.
func (r *Reader) Next() (Line, error) {
	for r.at.File < len(r.files) {
		current := &r.files[r.at.File]
		if r.file == nil {
			file, err := os.Open(current.Path)
			if err != nil {
				return Line{}, fmt.Errorf("reading the audit log: %w", err)
			}
			r.file = file
			r.lines.in.Reset(current.Journaled.over(file, r.at.Offset, current.Size))
		}
		next := r.lines.Next
		if current.tornAt > 0 && r.at.Offset == current.tornAt {
			next = r.lines.rest
		}
		text, torn, err := next()
		if err == nil {
			line := Line{Position: r.at, Bytes: text, Torn: torn}
			r.at.Offset += int64(len(text)) + 1
			return line, nil
		} else if !errors.Is(err, io.EOF) {
			return Line{}, fmt.Errorf("reading %s at byte %d: %w", current.Path, r.at.Offset, err)
		}
		r.Seek(Position{File: r.at.File + 1})
	}
	return Line{}, io.EOF
}

// Seek makes the line at a position the next.
func (r *Reader) Seek(at Position) {
	r.Close()
	r.at = at
}

// Close releases the open file.
func (r *Reader) Close() {
	if r.file != nil {
		_ = r.file.Close() // only read from
		r.file = nil
	}
}

// Lines splits a stream into lines of at most MaxLine bytes.
type Lines struct{ in *bufio.Reader }

// NewLines reads from in.
func NewLines(in io.Reader) *Lines { return &Lines{bufio.NewReaderSize(in, 128<<10)} }

// Next returns a line, which lasts until the next call, and whether it lacks its newline.
func (l *Lines) Next() (line []byte, torn bool, err error) {
	line, err = l.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		long := append([]byte(nil), line...)
		for errors.Is(err, bufio.ErrBufferFull) {
			if len(long) > MaxLine {
				return nil, false, ErrTooLong
			}
			line, err = l.in.ReadSlice('\n')
			long = append(long, line...)
		}
		line = long
	}
	switch {
	case err == nil:
		return line[:len(line)-1], false, nil
	case errors.Is(err, io.EOF) && len(line) > 0:
		return line, true, nil
	}
	return nil, false, err
}

// rest returns all that is left as one torn line.
func (l *Lines) rest() (line []byte, torn bool, err error) {
	if line, err = io.ReadAll(l.in); err == nil && len(line) == 0 {
		err = io.EOF
	}
	return line, true, err
}
