package gate

import (
	"context"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream/fair"
)

// Parsing takes up to some hundred times a text's size in memory. So long texts take turns, across
// all the databases of the process.
const (
	longText = 16 << 10
	hugeText = 128 << 10
)

var longTurns, hugeTurns = fair.NewTurns(4), fair.NewTurns(1)

// parse is the session's upstream.Parser. It is called only during a call.
func (s *Session) parse(ctx context.Context, size int, parse func()) error {
	c := s.current
	if size >= longText {
		turns := longTurns
		if size >= hugeText {
			turns = hugeTurns
		}
		began := time.Now()
		err := turns.Take(ctx, s.actor.Agent)
		c.waited += time.Since(began)
		if err != nil && timedOut(ctx) {
			return classify.Refuse(classify.RuleRate, "long statements take turns to be parsed, and this one's did not come in time; retry, or send a shorter one")
		} else if err != nil {
			return err
		}
		defer turns.Give()
	}
	began := time.Now()
	parse()
	if !c.recorded { // once it is, it is running, and all of that time is charged
		s.account.SpendTime(time.Since(began))
	}
	return nil
}
