// Package policy holds an agent's policy against the live databases. It changes nothing, and reads no rows.
//
// An entry that matches nothing is valid, so loading the file cannot catch it. But a misspelt deny
// protects nothing, so a start, a reload and doctor all look for such entries here.
package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/text/unicode/norm"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// A Kind says what is wrong with an entry.
type Kind int

// The kinds of fault.
const (
	// Unmatched is an entry that matches nothing in any of the agent's databases.
	Unmatched Kind = iota + 1
	// Unseen matches nothing that the upstream login can see, and resembles nothing either. That is usual
	// for a deny on MySQL, which hides what a login has no grant for.
	Unseen
	// Unchecked matches nothing so far, and one of the databases has not answered.
	Unchecked
	// Broken is a mask or a filter that cannot be applied, or a named query that cannot be called.
	Broken
)

// A Fault is an entry of a policy that may not do what its writer meant.
type Fault struct {
	Kind  Kind
	Agent string
	// Key is the list that the entry is in, such as tables.deny.
	Key, Entry string
	// Line is known for the entries under columns and rows.
	Line int
	// Vital marks one of those with no wildcard. Its agent must run nothing unless it matches.
	Vital bool
	// What follows the entry in a sentence.
	What string
}

func (f Fault) String() string {
	if f.Line > 0 {
		f.What = fmt.Sprintf("on line %d %s", f.Line, f.What)
	}
	return fmt.Sprintf("agents.%s.%s: %q %s", f.Agent, f.Key, f.Entry, f.What)
}

// An entry is one item of a policy.
type entry struct {
	Fault
	// search looks for it in one database.
	search func(context.Context, *database) (outcome, error)
}

// An outcome is what a search has found.
type outcome struct {
	matched bool
	// unseen is set if the upstream login may lack the grant to see what is meant.
	unseen bool
	nearest
	// advice, if set, explains a known mistake.
	advice string
}

// A Checker checks the agents of one configuration. It asks each database for its names once, so it
// serves for one round. It is safe for concurrent use.
type Checker struct{ databases map[string]*database }

// A database is asked one question at a time.
type database struct {
	sync.Mutex
	inspect.Database
	key     string
	home    string
	dialect classify.Dialect
	// names is set once the database has answered, and failure once it has failed to.
	names   *names
	failure error
	columns map[classify.Table][]string
	indexed []upstream.IndexedColumn
	// trying orders the trials apart from the searches, which logins may be waiting for.
	trying sync.Mutex
}

// NewChecker connects to nothing yet. Close must follow.
func NewChecker(cfg *config.Config) *Checker {
	c := &Checker{databases: map[string]*database{}}
	for key, target := range cfg.Databases {
		c.databases[key] = &database{Database: inspect.Open(target), key: key, home: target.Database, dialect: target.Dialect, columns: map[classify.Table][]string{}}
	}
	return c
}

// Close ends the checker's connections.
func (c *Checker) Close() {
	for _, db := range c.databases {
		db.Close()
	}
}

// Indexed returns the columns of a database's indexes.
func (c *Checker) Indexed(ctx context.Context, database string) (_ []upstream.IndexedColumn, err error) {
	db := c.databases[database]
	db.Lock()
	defer db.Unlock()
	if db.indexed == nil && db.failure == nil {
		db.indexed, err = db.Indexed(ctx)
	}
	return db.indexed, cmp.Or(db.failure, err)
}

// Check returns the faults in an agent's policy. It asks no database if the policy has no entries.
func (c *Checker) Check(ctx context.Context, agent *config.Agent) (faults []Fault) {
	entries := append(tableEntries(agent), protectingEntries(agent)...)
	if len(entries) == 0 {
		return nil
	}
	// Side by side, so that databases that do not answer are waited for once.
	var listing sync.WaitGroup
	for _, key := range agent.Databases {
		listing.Go(func() { c.databases[key].list(ctx) })
	}
	listing.Wait()
	// The configuration adds the composed form of a name with accents. One of the two spellings will do.
	type spelling struct{ key, text string }
	found := map[spelling]bool{}
	for _, e := range entries {
		same := spelling{e.Key, norm.NFC.String(e.Entry)}
		if fault, ok := c.examine(ctx, agent, e); ok {
			found[same] = true
		} else {
			faults = append(faults, fault)
		}
	}
	return slices.DeleteFunc(faults, func(f Fault) bool { return found[spelling{f.Key, norm.NFC.String(f.Entry)}] })
}

func (c *Checker) examine(ctx context.Context, agent *config.Agent, e entry) (fault Fault, matched bool) {
	var all outcome
	fault = e.Fault
	for _, key := range agent.Databases {
		switch got, err := c.databases[key].search(ctx, e); {
		case err != nil:
			fault.Kind, fault.What = Unchecked, fmt.Sprintf("cannot be checked until database %q answers: %v", key, err)
		case got.matched:
			return fault, true
		default:
			all.unseen = all.unseen || got.unseen
			if got.advice != "" || all.advice == "" && got.nearer(all.nearest) {
				all.nearest, all.advice = got.nearest, got.advice
			}
		}
	}
	if fault.Kind == Unchecked {
		return fault, false
	}
	fault.Kind, fault.What = Unmatched, "matches nothing"
	if all.unseen {
		fault.Vital = false // it may well be right
		if fault.What += " that the upstream login can see"; !all.likelyTypo() && all.advice == "" {
			fault.Kind = Unseen
		}
	}
	if all.name != "" {
		fault.What += fmt.Sprintf("; the nearest is %q", all.name)
	}
	if all.advice != "" {
		fault.What += "; " + all.advice
	}
	return fault, false
}

func (db *database) list(ctx context.Context) {
	db.Lock()
	defer db.Unlock()
	if db.names == nil && db.failure == nil {
		var listed *upstream.Names
		if listed, db.failure = db.Names(ctx); db.failure == nil {
			db.names = index(listed)
		}
	}
}

func (db *database) search(ctx context.Context, e entry) (outcome, error) {
	db.Lock()
	defer db.Unlock()
	if db.failure != nil {
		return outcome{}, db.failure
	}
	return e.search(ctx, db)
}
