package evidence

import (
	"bytes"
	"errors"
	"io"
	"maps"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

const (
	lookaheadRecords = 1 << 18
	lookaheadBytes   = 24 << 20
)

// weightOf is roughly the memory that a kept line takes.
func weightOf(line []byte) int { return len(line) + 64 }

// A lookahead finds outcomes with a second reader, so that calls come out in the order in which they
// began however late they end. It keeps only the outcomes of intents below a horizon, and starts
// again from the first intent past it. That bounds its memory, and costs a second reading of the log
// plus, for each horizon, the distance to its slowest call's outcome.
type lookahead struct {
	reader   *logfile.Reader
	horizon  int64
	found    map[int64][]byte
	weight   int
	position int64 // the number of the last record read
	ended    bool  // no outcome can follow for the intents before position
	record   logfile.Record
}

func newLookahead(files []logfile.File) *lookahead {
	return &lookahead{reader: logfile.NewReader(files, logfile.Position{}), found: map[int64][]byte{}}
}

// find returns the outcome of the intent seq, which lies at a position, or nil. Intents are asked for
// in order, and a result lasts until the next.
func (l *lookahead) find(seq int64, at logfile.Position) (*logfile.Record, error) {
	// Jumping over a long stretch that the filter left out is cheaper than reading it.
	if seq >= l.horizon || seq > l.position && (l.ended || seq > l.position+1000) {
		l.reader.Seek(at)
		clear(l.found)
		l.horizon, l.weight, l.ended = seq+lookaheadRecords, 0, false
	}
	for {
		if found, ok := l.found[seq]; ok {
			delete(l.found, seq)
			if l.weight -= weightOf(found); l.record.Decode(found) == nil {
				return &l.record, nil
			}
		}
		if l.ended {
			return nil, nil
		}
		if err := l.advance(seq); err != nil {
			return nil, err
		}
	}
}

func (l *lookahead) advance(wanted int64) error {
	line, err := l.reader.Next()
	if errors.Is(err, io.EOF) {
		l.ended = true
		return nil
	} else if err != nil {
		return err
	}
	head, ok := logfile.ParseHead(line.Bytes)
	if !ok || line.Torn {
		return nil
	}
	l.position = head.Seq
	if head.Is(logfile.KindFile) {
		l.ended = head.Seq > wanted && l.record.Decode(line.Bytes) == nil && l.record.Reason == logfile.ReasonOpened
		return nil
	}
	if intent, ok := head.Intent(); ok && wanted <= intent && intent < l.horizon {
		l.found[intent] = bytes.Clone(line.Bytes)
		l.weight += weightOf(line.Bytes)
	}
	for l.weight > lookaheadBytes && l.horizon > wanted+1 {
		l.horizon, l.weight = wanted+(l.horizon-wanted)/2, 0
		maps.DeleteFunc(l.found, func(intent int64, _ []byte) bool { return intent < wanted || intent >= l.horizon })
		for _, kept := range l.found {
			l.weight += weightOf(kept)
		}
	}
	return nil
}
