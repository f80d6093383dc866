package evidence

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// An Export is one log's share of a merged export.
type Export struct {
	// Log is the log's name, which each of its rows is given: a record's number means nothing without it.
	Log   string
	Write func(io.Writer) error
}

// A layout is what merging has to know about a format.
type layout struct {
	// quoted is set if a row can hold line breaks between double quotes.
	quoted bool
	// column, if the format has a header, is the name's column in it.
	column string
	// The time lies between these. Times of equal length sort as text, and a shorter one is earlier.
	beforeTime, afterTime string
	// The name, led by key, goes in front of the last mark in the row.
	key, mark string
}

// layouts can search a row as text, since within a JSON string every quote is escaped. What follows
// the mark in OCSF can hold an event's details, whose keys are the gateway's own.
var layouts = map[string]layout{
	"jsonl": {beforeTime: `{"time":"`, afterTime: `"`, key: `,"log":`, mark: "}\n"},
	"csv":   {quoted: true, column: ",log", afterTime: ",", key: ",", mark: "\r\n"},
	"ocsf":  {beforeTime: `,"time":`, afterTime: ",", key: `,"log_provider":`, mark: `,"original_event_uid":`},
}

// CanMerge reports whether a format consists of rows.
func CanMerge(format string) bool {
	_, ok := layouts[format]
	return ok
}

// Merge writes the exports of several logs as one, by time, and holds one row of each in memory.
// A log's own order is kept even where its clock stepped back, and of equal times the first log's comes
// first. Every Write has returned when Merge does.
func Merge(to io.Writer, format string, exports []Export) error {
	form, ok := layouts[format]
	if !ok {
		return fmt.Errorf("the format %q cannot be merged", format)
	}
	var writing sync.WaitGroup
	defer writing.Wait()
	streams := make([]*stream, len(exports))
	for i, export := range exports {
		in, out := io.Pipe()
		defer in.Close() //nolint:errcheck // it only ends the writer
		writing.Go(func() { out.CloseWithError(export.Write(out)) })
		streams[i] = &stream{layout: form, in: bufio.NewReader(in), label: logfile.AppendString([]byte(form.key), export.Log)}
	}
	out := bufio.NewWriterSize(to, 256<<10)
	for i, s := range streams {
		if form.column != "" {
			if err := s.next(); err != nil {
				return err
			} else if i == 0 {
				_ = s.emit(out, []byte(form.column)) // a bufio.Writer repeats its error
			}
		}
		if err := s.next(); err != nil {
			return err
		}
	}
	for {
		if streams = slices.DeleteFunc(streams, func(s *stream) bool { return len(s.row) == 0 }); len(streams) == 0 {
			return out.Flush()
		}
		first := slices.MinFunc(streams, func(a, b *stream) int {
			return cmp.Or(cmp.Compare(len(a.time), len(b.time)), bytes.Compare(a.time, b.time))
		})
		if err := cmp.Or(first.emit(out, first.label), first.next()); err != nil {
			return err
		}
	}
}

// A stream is one export, at its present row.
type stream struct {
	layout
	in        *bufio.Reader
	label     []byte
	row, time []byte
}

// next leaves row empty at the end.
func (s *stream) next() error {
	s.row = s.row[:0]
	for quotes := 0; ; {
		piece, err := s.in.ReadSlice('\n')
		s.row, quotes = append(s.row, piece...), quotes+bytes.Count(piece, []byte{'"'})
		switch {
		case errors.Is(err, bufio.ErrBufferFull), err == nil && s.quoted && quotes%2 == 1:
		case err == nil, errors.Is(err, io.EOF):
			_, rest, _ := bytes.Cut(s.row, []byte(s.beforeTime))
			s.time, _, _ = bytes.Cut(rest, []byte(s.afterTime))
			return nil
		default:
			return err
		}
	}
}

func (s *stream) emit(out *bufio.Writer, label []byte) error {
	at := bytes.LastIndex(s.row, []byte(s.mark))
	if at < 0 {
		return errors.New("a row of the export is not in its format")
	}
	_, _ = out.Write(s.row[:at]) // a bufio.Writer repeats its error
	_, _ = out.Write(label)
	_, err := out.Write(s.row[at:])
	return err
}
