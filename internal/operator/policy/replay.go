package policy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
)

// A Fate is what becomes of a call.
type Fate string

// The fates. All but Refused are answers.
const (
	Allowed   Fate = "allowed"
	Refused   Fate = "refused"
	Truncated Fate = "truncated"
	Masked    Fate = "masked"
	Filtered  Fate = "filtered"
	// Narrowed is an answer whose * leaves out denied columns.
	Narrowed Fate = "narrowed"
	// Altered is an answer under a mask, a filter or a named query that the draft writes otherwise.
	Altered Fate = "altered"
)

// ruleLogin is the rule of a call whose agent the draft does not have. The gateway would refuse its login.
const ruleLogin classify.Rule = "login"

// A Group is logged calls with one fingerprint. The JSON names are those of `policy replay --json`.
type Group struct {
	Agent       string `json:"agent"`
	Database    string `json:"database"`
	Fingerprint string `json:"fingerprint"`
	Calls       int64  `json:"calls"`
	// SQL and Call are the text and the id of the first of them.
	SQL  string `json:"sql"`
	Call string `json:"call"`
	// Mixed marks a group that takes all further fingerprints, once there are too many to list.
	Mixed bool `json:"mixed,omitempty"`
}

// A Change is calls that would fare differently under a draft.
type Change struct {
	Group
	Before Fate `json:"before"`
	After  Fate `json:"after"`
	// Rule is that of the refusal or the cap, whether it is the new one or the old.
	Rule   classify.Rule `json:"rule"`
	Reason string        `json:"reason"`
	// Already is set if the present configuration refuses or allows the calls as the draft does.
	Already bool `json:"already,omitempty"`
}

// Unjudged counts the calls that are in doubt for one reason.
type Unjudged struct {
	Reason Doubt `json:"reason"`
	Calls  int64 `json:"calls"`
	// SQL and Call are the text and the id of the first of them.
	SQL  string `json:"sql"`
	Call string `json:"call"`
}

// A Replayed is what a draft would have done to the logged calls.
type Replayed struct {
	Calls int64 `json:"calls"`
	// Changes has the refusals first, and within each kind the largest group.
	Changes  []*Change   `json:"changes"`
	Unjudged []*Unjudged `json:"unjudged"`
	// Notes say what else the log does not show.
	Notes []string `json:"notes"`
	// Errors are the draft's entries that match nothing and would fail a reload, and Warnings the others that match nothing.
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings"`
}

// Breaks reports whether a call that was allowed would be refused, or the draft could not be put in force.
func (r *Replayed) Breaks() bool {
	return len(r.Errors) > 0 || slices.ContainsFunc(r.Changes, func(change *Change) bool { return change.After == Refused })
}

// Replay judges logged calls under the agents of a draft, and runs none. The log, the databases and
// their logins are those of cfg.
func Replay(ctx context.Context, cfg *config.Config, draft map[string]*config.Agent, options LogOptions) (*Replayed, error) {
	r := replay{history: newHistory(cfg), draft: draft, changes: map[changeKey]*Change{}, doubts: doubts{}, used: map[string]*usage{}}
	defer r.close()
	if err := r.walk(ctx, options, func(c *loggedCall) error { return r.call(ctx, c) }); err != nil {
		return nil, err
	}
	changes := slices.AppendSeq([]*Change{}, maps.Values(r.changes))
	order := []Fate{Refused, Truncated, Allowed, Masked, Narrowed, Filtered, Altered}
	slices.SortFunc(changes, func(a, b *Change) int {
		return cmp.Or(slices.Index(order, a.After)-slices.Index(order, b.After), slices.Index(order, a.Before)-slices.Index(order, b.Before),
			cmp.Compare(b.Calls, a.Calls), strings.Compare(a.Call, b.Call))
	})
	replayed := &Replayed{r.calls, changes, r.doubts.list(), []string{}, []string{}, []string{}}
	checker := NewChecker(cfg)
	defer checker.Close()
	for _, name := range slices.Sorted(maps.Keys(draft)) {
		if options.Agent != "" && options.Agent != name {
			continue
		}
		if present := cfg.Agents[name]; present != nil {
			replayed.Notes = append(replayed.Notes, unseenLimits(present, draft[name])...)
		}
		// An entry may mean a database that only the draft has, and the draft's DSNs are not used.
		if !slices.ContainsFunc(draft[name].Databases, func(key string) bool { _, known := cfg.Databases[key]; return !known }) {
			replayed.addUnmatched(checker.Check(ctx, draft[name]))
		}
	}
	replayed.Notes = append(replayed.Notes, unseenGateways(cfg)...)
	return replayed, nil
}

// addUnmatched notes misspelt entries, which change no verdict and so would pass for harmless.
func (r *Replayed) addUnmatched(faults []Fault) {
	for _, fault := range faults {
		if fault.Kind == Unmatched && fault.Vital {
			r.Errors = append(r.Errors, fault.String())
		} else if fault.Kind == Unmatched {
			r.Warnings = append(r.Warnings, fault.String())
		}
	}
}

type replay struct {
	*history
	draft   map[string]*config.Agent
	calls   int64
	changes map[changeKey]*Change
	doubts  doubts
	used    map[string]*usage
}

type changeKey struct {
	agent, database, fingerprint string
	before, after                Fate
	rule                         classify.Rule
	mixed                        bool
}

func (r *replay) call(ctx context.Context, c *loggedCall) error {
	agent := r.draft[c.Agent]
	if c.Prepare && c.Verdict == evidence.Allowed || agent == nil && r.cfg.Agents[c.Agent] == nil {
		return nil
	}
	r.calls++
	switch {
	case c.Verdict == evidence.Refused && r.raisesItsLimit(c, agent):
		r.doubts.add(doubtStopped, c)
		return nil
	case c.Verdict == evidence.Refused:
		return r.refusedCall(ctx, c, agent)
	case c.hopeless():
		return nil
	default:
		return r.allowedCall(ctx, c, agent)
	}
}

// verdict is all that the gateway would decide before it runs the call. agent is nil if there is none.
func (r *replay) verdict(ctx context.Context, c *loggedCall, agent *config.Agent) (*classify.Verdict, Doubt, error) {
	var refusal *classify.Refusal
	switch {
	case agent == nil:
		refusal = classify.Refuse(ruleLogin, "the draft has no such agent")
	case c.db != nil && !slices.Contains(agent.Databases, c.Database):
		refusal = classify.Refuse(classify.RuleDatabase, "database %q is not open to this agent", c.Database)
	case c.size() > agent.Limits.MaxStatementBytes:
		refusal = classify.Refuse(classify.RuleSize, "the call has %d bytes, and max_statement_bytes is %d", c.size(), agent.Limits.MaxStatementBytes)
	case c.session.login != nil:
		return c.judge(ctx, r.policyOf(agent.On(c.Database), c.session.login))
	default:
		// With an unknown token there is a verdict only if its values make no difference.
		policy := agent.On(c.Database).Policy
		verdict, doubt, err := c.judge(ctx, policy)
		if verdict == nil || verdict.Refusal == nil || !policy.FollowsSettings() {
			return verdict, doubt, err
		}
		if verdict, doubt, err = c.judge(ctx, r.anyToken(policy)); verdict != nil && verdict.Refusal == nil {
			return nil, doubtToken, nil
		}
		return verdict, doubt, err
	}
	return &classify.Verdict{Refusal: refusal}, "", nil
}

// decidedByPolicy has the rules whose refusals a draft can lift. Those marked false are also given for
// a session's state, which the log does not hold.
var decidedByPolicy = map[classify.Rule]bool{
	classify.RuleTable: true, classify.RuleColumn: true, classify.RuleFunction: true,
	classify.RuleDatabase: false, classify.RuleSize: false, classify.RuleSetting: false, classify.RuleStatement: false, classify.RuleArgument: false,
}

func (r *replay) refusedCall(ctx context.Context, c *loggedCall, agent *config.Agent) error {
	rule := classify.Rule(c.Rule)
	onlyByPolicy, liftable := decidedByPolicy[rule]
	if !liftable {
		return nil
	}
	verdict, doubt, err := r.verdict(ctx, c, agent)
	if doubt != "" && onlyByPolicy {
		r.doubts.add(doubt, c)
	}
	if verdict == nil && (doubt != doubtCut || rule != classify.RuleSize) || verdict != nil && verdict.Refusal != nil {
		return err
	}
	present, _, err := r.verdict(ctx, c, r.cfg.Agents[c.Agent])
	already := present != nil && present.Refusal == nil
	switch {
	case !onlyByPolicy && (present == nil || already):
	case verdict == nil: // it was too long and would not be now, but the log has only its start
		r.doubts.add(doubt, c)
	case already && c.session.login == nil: // its token may have been narrowed
		r.doubts.add(doubtToken, c)
	default:
		r.note(c, Refused, Allowed, rule, c.Error).Already = already
	}
	return err
}

func (r *replay) allowedCall(ctx context.Context, c *loggedCall, agent *config.Agent) error {
	verdict, doubt, err := r.verdict(ctx, c, agent)
	if err != nil {
		return err
	}
	if doubt != "" {
		return r.doubtfulCall(ctx, c, agent, doubt)
	}
	if verdict.Refusal == nil {
		if r.checkLimits(c, verdict, agent) {
			return r.compareAnswers(ctx, c, verdict, agent)
		}
		return nil
	}
	present, _, err := r.verdict(ctx, c, r.cfg.Agents[c.Agent])
	already := present != nil && present.Refusal != nil
	if already && c.Policy == r.cfg.Hash {
		r.doubts.add(doubtChanged, c)
	} else {
		r.note(c, Allowed, Refused, verdict.Refusal.Rule, verdict.Refusal.Reason).Already = already
	}
	return err
}

// doubtfulCall finds what is certain without the call's text: a table that it read is closed, the agent
// has lost that query or free SQL, or a limit is too low.
func (r *replay) doubtfulCall(ctx context.Context, c *loggedCall, agent *config.Agent, doubt Doubt) error {
	presumed := c.presumed()
	for _, query := range c.standIns(false) {
		verdict, err := c.followers.fresh.Judge(ctx, query, r.anyToken(agent.On(c.Database).Policy))
		if err != nil {
			return err
		}
		if refusal := verdict.Refusal; refusal != nil &&
			(refusal.Rule == classify.RuleTable || refusal.Rule == classify.RuleStatement && !presumed.Statements[0].CatalogOnly) {
			r.note(c, Allowed, Refused, refusal.Rule, refusal.Reason)
			return nil
		}
	}
	if r.checkLimits(c, presumed, agent) {
		r.doubts.add(doubt, c)
	}
	return nil
}

// compareAnswers notes what the draft would hide that the call saw, and the reverse.
func (r *replay) compareAnswers(ctx context.Context, c *loggedCall, verdict *classify.Verdict, agent *config.Agent) error {
	compare := func(fate Fate, rule classify.Rule, hidden, shown []string) {
		if len(hidden) > 0 {
			r.note(c, Allowed, fate, rule, strings.Join(hidden, ", "))
		}
		if len(shown) > 0 {
			r.note(c, fate, Allowed, rule, strings.Join(shown, ", "))
		}
	}
	masked, filtered := spelt(verdict.Masked), spelt(verdict.Filtered)
	unmasked := lacking(c.Masked, masked)
	if len(unmasked) > 0 { // unless they are denied now
		unmasked = lacking(unmasked, lacking(unmasked, spelt(verdict.Columns)))
	}
	compare(Masked, classify.RuleColumn, lacking(masked, c.Masked), unmasked)
	compare(Filtered, classify.RuleTable, lacking(filtered, c.Filtered), lacking(c.Filtered, filtered))

	present := r.cfg.Agents[c.Agent]
	if present == nil {
		return nil
	}
	if names := rewritten(c, verdict, present.Policy, agent.Policy); len(names) > 0 {
		r.note(c, Allowed, Altered, "", strings.Join(names, ", "))
	}
	if len(present.Policy.DenyColumns)+len(agent.Policy.DenyColumns) == 0 {
		return nil
	}
	// The tables may have gained or lost columns since, so * is expanded under both policies as they are now.
	before, _, err := c.judge(ctx, r.anyToken(present.On(c.Database).Policy))
	if before != nil && before.Refusal == nil && !slices.Equal(before.Columns, verdict.Columns) {
		was, is := spelt(before.Columns), spelt(verdict.Columns)
		compare(Narrowed, classify.RuleColumn, lacking(was, is), lacking(is, was))
	}
	return err
}

// rewritten names the masks, filters and queries that apply to a call under both policies, and differ.
func rewritten(c *loggedCall, verdict *classify.Verdict, present, draft *classify.Policy) (names []string) {
	compare := func(name string, of func(*classify.Policy) []Reason) {
		was, is := of(present), of(draft)
		if len(was) > 0 && !slices.EqualFunc(was, is, func(a, b Reason) bool { return a.Value == b.Value }) {
			names = append(names, name)
		}
	}
	for _, column := range verdict.Masked {
		compare("the mask on "+column.String(), func(p *classify.Policy) []Reason { return columnReasons(p, column) })
	}
	for _, table := range verdict.Filtered {
		compare("the filter on "+table.String(), func(p *classify.Policy) []Reason { return filterReasons(p, table) })
	}
	for _, name := range c.queries() {
		compare("the query "+name, func(p *classify.Policy) (found []Reason) {
			for _, query := range p.Queries {
				if query.Name == name {
					found = append(found, Reason{Value: query.SQL})
				}
			}
			return found
		})
	}
	return names
}

const (
	// maxGroups bounds the groups that have a fingerprint of their own, and maxExample the texts in each.
	maxGroups  = 5000
	maxExample = 2000
)

func (r *replay) note(c *loggedCall, before, after Fate, rule classify.Rule, reason string) *Change {
	key := changeKey{c.Agent, c.Database, c.Fingerprint, before, after, rule, false}
	if r.changes[key] == nil && len(r.changes) >= maxGroups {
		key.fingerprint, key.mixed = "", true
	}
	change := r.changes[key]
	if change == nil {
		key.agent, key.database, key.fingerprint, key.rule = excerpt(key.agent), excerpt(key.database), excerpt(key.fingerprint), classify.Rule(excerpt(string(rule)))
		change = &Change{
			Group:  Group{Agent: key.agent, Database: key.database, Fingerprint: key.fingerprint, SQL: excerpt(c.SQL), Call: excerpt(c.Call.Call), Mixed: key.mixed},
			Before: before, After: after, Rule: key.rule, Reason: excerpt(reason),
		}
		r.changes[key] = change
	}
	change.Calls++
	return change
}

// excerpt copies a text out of its record, and cuts a long one.
func excerpt(text string) string {
	if len(text) > maxExample {
		return strings.ToValidUTF8(text[:maxExample], "") + "…"
	}
	return strings.Clone(text)
}

type doubts map[Doubt]*Unjudged

func (d doubts) add(doubt Doubt, c *loggedCall) {
	if d[doubt] == nil {
		d[doubt] = &Unjudged{Reason: doubt, SQL: excerpt(c.SQL), Call: excerpt(c.Call.Call)}
	}
	d[doubt].Calls++
}

func (d doubts) list() []*Unjudged {
	list := []*Unjudged{}
	for _, doubt := range slices.Sorted(maps.Keys(d)) {
		list = append(list, d[doubt])
	}
	return list
}
