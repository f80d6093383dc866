// Package gate is the one pipeline between the fronts and the databases.
//
// A front proves a login through a Handshake and gets a session. All that it can then do is make
// calls, and each call takes the steps of Session.pipeline: bound, classify, admit, record, run, count,
// record the outcome. A front has no other way to a database, and never learns where one is.
package gate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// A Gate holds the agents, their sessions and what they share.
type Gate struct {
	audit    *audit.Log
	log      *zap.Logger
	ledger   *budget.Ledger
	logins   *login.Store
	throttle *login.Throttle
	halts    *halts
	tally    tally
	pings    pings
	observer Observer
	fleet    *membership // nil for a single gateway
	lost     []string    // see reportLost

	cancelByKey atomic.Pointer[func([8]byte) bool]

	// configuring orders reloads. Calls read inForce without it.
	configuring sync.Mutex
	inForce     atomic.Pointer[loadedConfig]

	mu       sync.Mutex
	sessions map[string]*Session // by id
	closing  bool
	open     sync.WaitGroup // counts sessions
	// addresses says where each protocol is served.
	addresses map[classify.Dialect]string

	stopPatrol func()
}

// A loadedConfig is one configuration, with the databases that it names.
type loadedConfig struct {
	*config.Config
	databases map[string]database
}

// New opens the budgets, logins and halts in the state folder. The caller keeps the audit log, and
// closes it after the gate.
func New(cfg *config.Config, auditLog *audit.Log, log *zap.Logger) (*Gate, error) {
	g := &Gate{audit: auditLog, log: log, throttle: login.NewThrottle(), sessions: map[string]*Session{}}
	err := g.reportLost(cfg.Hash, cfg.StateDir)
	if err != nil {
		return nil, err
	}
	if g.halts, err = openHalts(cfg.StateDir); err != nil {
		return nil, fmt.Errorf("reading halts: %w", err)
	}
	if g.logins, err = login.Open(cfg.StateDir); err != nil {
		return nil, fmt.Errorf("reading logins: %w", err)
	}
	g.inForce.Store(&loadedConfig{})
	if err := g.Configure(cfg); err != nil {
		return nil, err
	}
	if g.ledger, err = budget.Open(cfg.StateDir); err != nil {
		return nil, fmt.Errorf("reading budgets: %w", err)
	}
	if err := g.joinFleet(); err != nil {
		return nil, errors.Join(err, g.ledger.Close())
	}
	g.stopPatrol = g.startPatrol()
	return g, nil
}

// Config returns the configuration in force.
func (g *Gate) Config() *config.Config { return g.inForce.Load().Config }

// Configure puts a configuration in force. Open sessions come under it at their next call.
func (g *Gate) Configure(cfg *config.Config) error {
	g.configuring.Lock()
	defer g.configuring.Unlock()
	if _, err := g.audit.AddPolicy(cfg.Policy); err != nil {
		return err
	}
	if err := g.logins.Configure(cfg.Agents); err != nil {
		return fmt.Errorf("configuring logins: %w", err)
	}
	old, next := g.inForce.Load(), &loadedConfig{Config: cfg, databases: map[string]database{}}
	for name, target := range cfg.Databases {
		if kept, ok := old.databases[name]; ok && sameDatabase(old.Databases[name], target) {
			kept.Retarget(target)
			next.databases[name] = kept
		} else {
			next.databases[name] = openDatabase(target, g.log.With(zap.String("database", name)))
		}
	}
	g.audit.Configure(cfg.Audit.Redact, cfg.Audit.Retention, cfg.OTLP.Endpoint != "")
	g.inForce.Store(next)
	g.fleet.reconsider()
	for name, db := range old.databases {
		if next.databases[name] != db {
			db.Close()
		}
	}
	return nil
}

// Close ends every session, waits until their calls have their outcomes, and saves its state.
func (g *Gate) Close() error {
	g.mu.Lock()
	g.closing = true
	g.mu.Unlock()
	for _, s := range g.allSessions() {
		s.end(errShuttingDown)
	}
	g.open.Wait()
	g.stopPatrol()
	g.pings.stop()
	g.flushTally()
	for _, db := range g.inForce.Load().databases {
		db.Close()
	}
	g.fleet.leave()
	return errors.Join(g.Upkeep(), g.ledger.Close())
}

var errShuttingDown = classify.Refuse(classify.RuleHalted, "the gateway is shutting down; connect again in a few seconds")

func (g *Gate) addSession(s *Session) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closing {
		return errShuttingDown
	}
	g.sessions[s.actor.Session] = s
	g.open.Add(1)
	return nil
}

func (g *Gate) removeSession(s *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.sessions, s.actor.Session)
	g.open.Done()
}

func (g *Gate) allSessions() []*Session {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.sessions))
}

// Warnings looks at each database and says what its operator should know: that it cannot be reached,
// or that its login could do harm if the gateway failed.
func (g *Gate) Warnings(ctx context.Context) []string {
	databases := g.inForce.Load().databases
	names := slices.Sorted(maps.Keys(databases))
	warnings := make([]string, len(names))
	var looking sync.WaitGroup
	for i, name := range names {
		looking.Go(func() {
			switch powers, err := databases[name].Powers(ctx); {
			case err != nil:
				warnings[i] = fmt.Sprintf("database %q cannot be reached, and its clients are refused until it can: %v", name, err)
			case powers != "":
				warnings[i] = fmt.Sprintf("the upstream login of database %q is privileged: it %s. selectgate refuses writes, "+
					"but views, operators and casts can run code that it cannot see. Give it a login that can only SELECT", name, powers)
			}
		})
	}
	looking.Wait()
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}
