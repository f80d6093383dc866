package evidence

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// firstStretch holds a few hundred calls. Each further stretch is twice as long, so that a search that
// goes far back does not look for late outcomes over and over.
const firstStretch = 256 << 10

// Backward passes the calls before a record number, from the end of the log to its start. It reads the
// log in stretches, passes the calls of each in the order of the log, and then asks whether to go on.
// Unlike Run it verifies nothing, which is what lets it begin in the middle of a file.
func (s *Scan) Backward(ctx context.Context, snapshot *logfile.Snapshot, before int64, more func() bool) error {
	files := snapshot.Files[logfile.FirstSince(snapshot.Files, s.Filter.Since):]
	var done, total int64
	for _, file := range files {
		total += file.Size
	}
	stretch := int64(firstStretch)
	for i := len(files) - 1; i >= 0; i-- {
		for end := files[i].Size; end > 0 && files[i].First < before; stretch = min(2*stretch, 1<<40) {
			start := max(end-stretch, 0)
			if err := s.readStretch(ctx, files[i:], start, end, before); err != nil || !more() {
				return err
			}
			if done, end = done+end-start, start; s.Progress != nil {
				s.Progress(done, total)
			}
		}
	}
	return nil
}

// readStretch takes the lines of files[0] that begin from start up to end. Outcomes may lie in the other files.
func (s *Scan) readStretch(ctx context.Context, files []logfile.File, start, end, before int64) error {
	// From one byte earlier, the first line is the rest of one that belongs to the stretch before.
	reader := logfile.NewReader(files[:1], logfile.Position{Offset: max(start-1, 0)})
	defer reader.Close()
	pass := pass{Scan: s, outcomes: newLookahead(files)}
	defer pass.outcomes.reader.Close()
	for {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) || line.Offset >= end {
			return nil
		}
		if head, ok := logfile.ParseHead(line.Bytes); ok && !line.Torn && line.Offset >= start && head.Seq < before {
			err = pass.take(&head, line)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
}
