package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/operator/policy/personal"
)

// Learned is the narrowest block under which an agent's allowed calls still pass.
type Learned struct {
	Agent string
	Block Block
	// Calls counts those that it rests on, from First to Last.
	Calls       int64
	First, Last time.Time
	// Refused counts the calls that were refused, and Outdated those that the present policy refuses. Nothing is learned from either.
	Refused, Outdated int64
	// Unjudged are among Calls. They count by the tables and columns that were logged.
	Unjudged []*Unjudged
	// Lost are calls that any list of tables would refuse, unless it vouched for a view.
	Lost []*Unjudged
	// Notes say what else the log does not show.
	Notes []string
}

// ErrNothingToLearn is an agent with no allowed call in the period.
var ErrNothingToLearn = errors.New("the log has no allowed call of this agent in that period, so there is nothing to learn from")

// Learn works out the block for options.Agent, which cfg must have. It reads no rows.
func Learn(ctx context.Context, cfg *config.Config, options LogOptions) (*Learned, error) {
	written, err := cfg.Written(options.Agent)
	if err != nil {
		return nil, err
	}
	agent := cfg.Agents[options.Agent]
	l := &learner{
		history: newHistory(cfg), learned: &Learned{Agent: agent.Name, Block: Block{keys: written, notes: map[string]string{}}},
		agent: agent, present: withAnyToken(agent.Policy), catalogChosen: written["catalog"] != nil,
		read: map[tableAt]bool{}, through: map[tableAt]string{}, called: map[string]bool{}, doubts: doubts{}, lost: doubts{},
	}
	defer l.close()
	if err := l.begin(ctx); err != nil {
		return nil, err
	}
	if err := l.walk(ctx, options, func(c *loggedCall) error { return l.call(ctx, c) }); err != nil {
		return nil, err
	}
	if l.learned.Calls == 0 {
		return nil, ErrNothingToLearn
	}
	if err := l.finish(ctx); err != nil {
		return nil, err
	}
	if _, err := cfg.ParseDraft([]byte(l.learned.YAML()), "the learned block"); err != nil {
		return nil, fmt.Errorf("the result would not load: %w", err)
	}
	return l.learned, nil
}

// A learner starts with every restriction that it could suggest, and gives up each that changes the
// classifier's verdict on a call. So it needs to know no rule of its own about *, views or functions.
type learner struct {
	*history
	learned       *Learned
	agent         *config.Agent
	catalogChosen bool
	// scoped is present with a list of tables, which closes what the gateway cannot see into. trial is
	// scoped under the restrictions that are left.
	present, scoped, trial *classify.Policy
	restrictions           []restriction
	read                   map[tableAt]bool
	// through has the view or the query for whose sake a table is in read, if no call named it.
	through      map[tableAt]string
	called       map[string]bool
	doubts, lost doubts

	used                            usage
	peakUsed                        spending
	peakRows, peakBytes, peakLength int64
}

type tableAt struct {
	db *liveDatabase
	classify.Table
}

// A restriction takes a function out of functions.allow, or else denies a column.
type restriction struct {
	function string
	table    tableAt
	column   classify.ColumnPattern
	reason   string
}

func (l *learner) begin(ctx context.Context) error {
	l.scoped = l.present
	if len(l.present.AllowTables) == 0 {
		l.scoped = new(*l.present)
		l.scoped.AllowTables = []classify.Pattern{everyTable}
	}
	for _, function := range l.present.AllowFunctions {
		l.restrictions = append(l.restrictions, restriction{function: function})
	}
	for _, key := range l.agent.Databases {
		db, err := l.databases.get(ctx, key)
		if err != nil {
			return err
		}
		for _, listing := range db.listings {
			for _, listed := range listing.Columns {
				guess, sensitive := personal.Examine(listed, nil)
				if !sensitive || !inScope(l.present, listing.Table) {
					continue
				}
				column := classify.Column{Table: listing.Table, Name: listed.Name}
				if pattern, err := classify.ParseColumnPattern(columnPattern(column)); err == nil && !scope.DeniesColumn(l.present, column) {
					l.restrictions = append(l.restrictions, restriction{table: tableAt{db, listing.Table}, column: pattern, reason: guess.Reason})
				}
			}
		}
	}
	l.trial = l.under(l.restrictions)
	return nil
}

// under returns the scoped policy with some restrictions.
func (l *learner) under(restrictions []restriction) *classify.Policy {
	if len(restrictions) == 0 {
		return l.scoped
	}
	policy := *l.scoped
	policy.AllowFunctions, policy.DenyColumns = slices.Clone(policy.AllowFunctions), slices.Clone(policy.DenyColumns)
	for _, r := range restrictions {
		if r.function != "" {
			policy.AllowFunctions = slices.DeleteFunc(policy.AllowFunctions, func(name string) bool { return name == r.function })
		} else {
			policy.DenyColumns = append(policy.DenyColumns, classify.DeniedColumn{Pattern: r.column})
			policy.ScopedCatalog = policy.ScopedCatalog || !l.catalogChosen // as the configuration would have it
		}
	}
	return &policy
}

func (l *learner) call(ctx context.Context, c *loggedCall) error {
	switch {
	case c.Verdict == evidence.Refused:
		l.learned.Refused++
		return nil
	case c.hopeless():
		l.count(c, c.presumed())
		return nil
	case c.db == nil || !slices.Contains(l.agent.Databases, c.Database):
		l.learned.Outdated++
		return nil
	}
	verdict, doubt, err := c.judge(ctx, l.scoped)
	if err != nil {
		return err
	}
	if doubt == "" && verdict.Refusal == nil {
		l.count(c, verdict)
		return l.admit(c.db, verdict, func(policy *classify.Policy) (*classify.Verdict, error) { return c.judgeInSession(ctx, policy) })
	}
	if doubt == "" {
		present, err := c.judgeInSession(ctx, l.present)
		switch {
		case err != nil:
			return err
		case present.Refusal == nil:
			if reason := Doubt(verdict.Refusal.Reason); l.lost[reason] != nil || len(l.lost) < maxGroups {
				l.lost.add(reason, c)
			}
		case c.Policy == l.cfg.Hash:
			doubt = doubtChanged
		default:
			l.learned.Outdated++
			return nil
		}
	}
	return l.byLoggedNames(ctx, c, doubt)
}

// byLoggedNames learns from a call without its text. It may have called any function.
func (l *learner) byLoggedNames(ctx context.Context, c *loggedCall, doubt Doubt) error {
	if l.count(c, c.presumed()); doubt != "" && !c.Prepare {
		l.doubts.add(doubt, c)
	}
	if kept := slices.DeleteFunc(l.restrictions, func(r restriction) bool { return r.function != "" }); len(kept) < len(l.restrictions) {
		l.restrictions, l.trial = kept, l.under(kept)
	}
	for _, query := range c.standIns(true) {
		judge := func(policy *classify.Policy) (*classify.Verdict, error) {
			return c.followers.fresh.Judge(ctx, query, policy)
		}
		verdict, err := judge(l.scoped)
		if err == nil && verdict.Refusal == nil {
			err = l.admit(c.db, verdict, judge)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admit notes what an allowed text reads, and keeps only the restrictions under which it reads the same.
func (l *learner) admit(db *liveDatabase, wanted *classify.Verdict, judge func(*classify.Policy) (*classify.Verdict, error)) (err error) {
	for _, table := range wanted.Tables {
		l.read[tableAt{db, table}] = true
	}
	passes := func(policy *classify.Policy) bool {
		verdict, failure := judge(policy)
		if failure != nil {
			err = failure
			return true // which ends the search
		}
		return verdict.Refusal == nil && slices.Equal(verdict.Columns, wanted.Columns)
	}
	if l.trial == l.scoped || passes(l.trial) {
		return err
	}
	// Few restrictions are in the way as a rule, so they are found by halves.
	var kept []restriction
	var keep func(some []restriction)
	keep = func(some []restriction) {
		if with := slices.Concat(kept, some); passes(l.under(with)) {
			kept = with
		} else if len(some) > 1 {
			keep(some[:len(some)/2])
			keep(some[len(some)/2:])
		}
	}
	keep(l.restrictions)
	l.restrictions, l.trial = kept, l.under(kept)
	return err
}

// count adds a call to those that the block rests on, and to the peaks.
func (l *learner) count(c *loggedCall, verdict *classify.Verdict) {
	if c.Prepare {
		return
	}
	if l.learned.Calls++; l.learned.First.IsZero() {
		l.learned.First = c.Time
	}
	l.learned.Last = c.Time
	for _, name := range c.queries() {
		l.called[strings.Clone(name)] = true
	}
	rows, bytes := c.result(verdict)
	l.peakRows, l.peakBytes, l.peakLength = max(l.peakRows, rows), max(l.peakBytes, bytes), max(l.peakLength, int64(c.Duration))
	if c.Rule == string(classify.RuleBytes) { // the row that was too large is not in the count
		l.peakBytes = max(l.peakBytes, l.agent.Limits.MaxBytes)
	}
	l.used.advance(c.Time)
	l.used.spend(c.cost(verdict))
	for i := range l.used {
		l.peakUsed[i] = max(l.peakUsed[i], l.used[i].total)
	}
}

// finish writes what was learned into the block. Whatever else the agent has stays as it is.
func (l *learner) finish(ctx context.Context) error {
	block := &l.learned.Block
	l.learned.Unjudged, l.learned.Lost = l.doubts.list(), l.lost.list()
	l.learned.Notes = unseenGateways(l.cfg)
	if err := l.addQueries(ctx); err != nil {
		return err
	}
	if err := l.addSources(ctx); err != nil {
		return err
	}
	l.writeTables(block)

	unused := func(name string) bool {
		return slices.ContainsFunc(l.restrictions, func(r restriction) bool { return r.function == name })
	}
	block.setList("functions", "allow", slices.DeleteFunc(slices.Clone(l.present.AllowFunctions), unused))
	denied := block.list("columns", "deny")
	for _, r := range l.restrictions {
		if entry := literally(r.column.String()); r.function == "" && l.read[r.table] && !slices.Contains(denied, entry) {
			denied, block.notes["columns.deny."+entry] = append(denied, entry), "never read, and "+r.reason
		}
	}
	block.setList("columns", "deny", denied)

	peaks := map[*limit]int64{&maxRows: l.peakRows, &maxBytes: l.peakBytes, &statementTimeout: l.peakLength}
	for i := range budgets {
		peaks[&budgets[i].limit] = l.peakUsed[i]
	}
	for limit, peak := range peaks {
		if value, note, lower := limit.learn(peak, &l.agent.Limits); lower {
			block.section("limits")[limit.key], block.notes["limits."+limit.key] = value, note
		}
	}
	return nil
}

// addQueries keeps open what the agent's named queries need, also those that it never called.
// The operator wrote each for it, and one that cannot run is a fault in the configuration.
func (l *learner) addQueries(ctx context.Context) error {
	for _, query := range l.present.Queries {
		if l.called[query.Name] {
			continue
		}
		l.learned.Block.notes["queries."+query.Name] = "never called; what it reads stays open until you remove it"
		db := l.databases.open[query.Database]
		judge := func(policy *classify.Policy) (*classify.Verdict, error) {
			return db.Judge(ctx, callOf(query, db.dialect), policy)
		}
		verdict, err := judge(l.scoped)
		if err == nil && verdict.Refusal == nil {
			l.readThrough(db, verdict.Tables, "the query "+query.Name)
			err = l.admit(db, verdict, judge)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addSources counts as read what lies behind each view, since a view is readable only if its sources are.
func (l *learner) addSources(ctx context.Context) error {
	free := *l.scoped
	free.NoFreeSQL = false
	for _, view := range l.readTables() {
		if listing := view.db.listed[view.Table]; listing == nil || !listing.View || l.named(view.Table) {
			continue
		}
		verdict, err := view.db.Judge(ctx, "SELECT 1 FROM "+view.db.quote(view.Table), &free)
		if err != nil {
			return err
		}
		l.readThrough(view.db, verdict.Behind, "the view "+view.String())
	}
	return nil
}

func (l *learner) readThrough(db *liveDatabase, tables []classify.Table, what string) {
	for _, table := range tables {
		if at := (tableAt{db, table}); !l.read[at] {
			l.read[at], l.through[at] = true, what
		}
	}
}

func (l *learner) readTables() []tableAt {
	return slices.SortedFunc(maps.Keys(l.read), func(a, b tableAt) int { return cmp.Or(a.Compare(b.Table), strings.Compare(a.db.key, b.db.key)) })
}
