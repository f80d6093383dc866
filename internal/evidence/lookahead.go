package evidence

import (
	"errors"
	"io"
	"maps"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

const (
	lookaheadRecords = 1 << 18
	lookaheadBytes   = 24 << 20
)

type outcome struct {
	result, rule, message string
	rows, bytes, micros   int64
	weight                int // roughly the memory that it holds
}

func outcomeOf(r *logfile.Record, line []byte) outcome {
	return outcome{r.Outcome, r.Rule, r.Error, r.Rows, r.Bytes, r.Micros, len(line) + 100}
}

// A lookahead finds outcomes with a second reader, so that calls come out in the order in which they
// began however late they end. It keeps only the outcomes of intents below a horizon, and starts
// again from the first intent past it. That bounds its memory, and costs a second reading of the log
// plus, for each horizon, the distance to its slowest call's outcome.
type lookahead struct {
	reader   *logfile.Reader
	horizon  int64
	found    map[int64]outcome
	weight   int
	position int64 // the number of the last record read
	ended    bool  // no outcome can follow for the intents before position
	record   logfile.Record
}

func newLookahead(files []logfile.File) *lookahead {
	return &lookahead{reader: logfile.NewReader(files, logfile.Position{}), found: map[int64]outcome{}}
}

// find returns the outcome of the intent seq, which lies at a position. Intents are asked for in order.
func (l *lookahead) find(seq int64, at logfile.Position) (outcome, bool, error) {
	// Jumping over a long stretch that the filter left out is cheaper than reading it.
	if seq >= l.horizon || seq > l.position && (l.ended || seq > l.position+1000) {
		l.reader.Seek(at)
		clear(l.found)
		l.horizon, l.weight, l.ended = seq+lookaheadRecords, 0, false
	}
	for {
		if found, ok := l.found[seq]; ok {
			delete(l.found, seq)
			l.weight -= found.weight
			return found, true, nil
		}
		if l.ended {
			return outcome{}, false, nil
		}
		if err := l.advance(seq); err != nil {
			return outcome{}, false, err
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
	if intent, ok := head.Intent(); ok && wanted <= intent && intent < l.horizon && l.record.Decode(line.Bytes) == nil {
		found := outcomeOf(&l.record, line.Bytes)
		l.found[intent] = found
		l.weight += found.weight
	}
	for l.weight > lookaheadBytes && l.horizon > wanted+1 {
		l.horizon, l.weight = wanted+(l.horizon-wanted)/2, 0
		maps.DeleteFunc(l.found, func(intent int64, _ outcome) bool { return intent < wanted || intent >= l.horizon })
		for _, kept := range l.found {
			l.weight += kept.weight
		}
	}
	return nil
}
