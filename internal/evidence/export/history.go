package export

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// These bound what a report shows of one policy, and of one change.
const (
	maxPolicyText = 64 << 10
	maxChanges    = 100
)

// A history follows the policy in force through a report's period.
type history struct {
	policies evidence.Policies
	// opening is the hash in force when the period began, and current that at the latest event.
	opening, current string
	steps            ring[step]
}

// A step is a start or a reload that changed the configuration, or was rejected.
type step struct {
	Seq                   int64
	Time                  time.Time
	Type, Operator, Error string
	Before, After         string
	// changed are the keys that the gateway named, which include secret ones.
	changed []string

	Opaque  bool // the log has only the hash of After
	Whole   string
	Changes []policy.Change
	More    int64
}

func (h *history) addEvent(event *evidence.Event, period *evidence.Filter) {
	if !period.Until.IsZero() && !event.Time.Before(period.Until) {
		return
	}
	before, changed := cmp.Or(h.current, event.Details["previous_policy"]), event.Details["changed"]
	h.current = event.Policy
	if event.Time.Before(period.Since) {
		h.opening = h.current
	} else if before != h.current || changed != "" || event.Error != "" {
		h.steps.add(step{
			Seq: event.Seq, Time: event.Time, Type: event.Type, Operator: event.Operator, Error: cut(event.Error, maxListedText),
			Before: before, After: h.current, changed: strings.Split(changed, ", "),
		}, maxEvents)
	}
}

// addCall finds the opening policy if retention has removed the event that brought it.
func (h *history) addCall(call *evidence.Call) {
	if h.current == "" {
		h.opening, h.current = call.Policy, call.Policy
	}
}

// tell returns the steps in order, after one for the opening policy. If narrow is set, it tells only
// of what applies to the agents given.
func (h *history) tell(narrow bool, agents []string) (told []step) {
	find := func(hash string) policy.Policy {
		if narrow {
			return h.policies[hash].Only(agents)
		}
		return h.policies[hash]
	}
	steps := slices.SortedFunc(slices.Values(h.steps.items), func(a, b step) int { return cmp.Compare(a.Seq, b.Seq) })
	if h.opening != "" {
		steps = slices.Insert(steps, 0, step{After: h.opening})
	}
	for _, s := range steps {
		switch before, after := find(s.Before), find(s.After); {
		case s.Error != "" && narrow:
			s.Error = "The reason is left out, since it may concern other agents."
		case s.Error != "":
		case after == nil:
			s.Opaque = true
		case before == nil:
			s.Whole = cut(PolicyText(after), maxPolicyText)
		default:
			if s.compare(before, after); len(s.Changes) == 0 {
				continue
			}
		}
		told = append(told, s)
	}
	return told
}

func (s *step) compare(before, after policy.Policy) {
	s.Changes = policy.Diff(before, after)
	for _, key := range s.changed {
		if strings.HasPrefix(key, "audit.otlp.") && !slices.ContainsFunc(s.Changes, func(c policy.Change) bool { return c.Key == key }) {
			s.Changes = append(s.Changes, policy.Change{Key: key, Before: "(secret)", After: "(another secret)"})
		}
	}
	shown := min(len(s.Changes), maxChanges)
	s.Changes, s.More = s.Changes[:shown], int64(len(s.Changes)-shown)
}
