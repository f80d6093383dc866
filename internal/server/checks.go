package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// A configuration can be valid and still wrong about its databases. A reload asks them before it takes
// effect. A start serves at once and asks in the background, as does a reload for what got no answer.

const (
	// reloadPatience bounds a reload's questions, and roundPatience one round in the background.
	reloadPatience = 10 * time.Second
	roundPatience  = time.Minute
	// The pause between rounds doubles from the first of these to the second.
	firstPause, longestPause = 250 * time.Millisecond, 10 * time.Second
)

// faults holds what is wrong with each agent's policy, by the agent's name.
type faults map[string][]policy.Fault

// checkAgents passes each agent's faults to found, one call at a time, as soon as its own databases have
// answered: first those of its names, and then with those of its masks and filters added.
func checkAgents(ctx context.Context, cfg *config.Config, agents []string, found func(agent string, faults []policy.Fault)) {
	checker := policy.NewChecker(cfg)
	defer checker.Close()
	var checking sync.WaitGroup
	var mu sync.Mutex
	for _, name := range agents {
		checking.Go(func() {
			var faults []policy.Fault
			for _, check := range []func(context.Context, *config.Agent) []policy.Fault{checker.Check, checker.Try} {
				faults = append(faults, check(ctx, cfg.Agents[name])...)
				mu.Lock()
				found(name, faults)
				mu.Unlock()
			}
		})
	}
	checking.Wait()
}

// worthWarning leaves out what is usual, and what only follows from a database that is down.
func worthWarning(fault policy.Fault) bool {
	return fault.Kind == policy.Unmatched || fault.Kind == policy.Broken
}

// unchecked returns a warning if some of an agent's entries could not be checked, with the first cause.
func unchecked(faults []policy.Fault) (warning string, ok bool) {
	for _, fault := range faults {
		if fault.Kind == policy.Unchecked {
			return fmt.Sprintf("agents.%s: its entries %s", fault.Agent, fault.What), true
		}
	}
	return "", false
}

// unsettled reports whether a later round may find otherwise, and has to.
func unsettled(fault policy.Fault) bool { return fault.Kind == policy.Unchecked || fault.Vital }

// block returns why an agent with these faults may run nothing, or nil. An outage does not block an
// agent whose vital entries have matched before.
func (s *Server) block(cfg *config.Config, agent string, faults []policy.Fault) (why *classify.Refusal) {
	vital := policy.VitalEntries(cfg, cfg.Agents[agent])
	for _, fault := range faults {
		switch {
		case fault.Vital && fault.Kind == policy.Unmatched:
			delete(s.matched, agent)
			return gate.BlockUnmatched
		case fault.Vital && s.matched[agent] != vital:
			why = gate.BlockUnchecked
		}
	}
	if why == nil {
		s.matched[agent] = vital
	}
	return why
}

// vet returns an error if the databases show that a new configuration must not be put in force.
func (s *Server) vet(old, cfg *config.Config) (warnings []string, found faults, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, reloadPatience)
	defer cancel()
	names, found := slices.Sorted(maps.Keys(cfg.Databases)), faults{}
	logins := make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { logins[i] = inspect.Ping(ctx, cfg.Databases[name]) })
	}
	checkAgents(ctx, cfg, slices.Collect(maps.Keys(cfg.Agents)), func(agent string, faults []policy.Fault) { found[agent] = faults })
	asking.Wait()

	var refusals []error
	for i, name := range names {
		switch err := logins[i]; {
		case dsn.Rejected(err) && !cfg.Databases[name].SameLogin(old.Databases[name]):
			refusals = append(refusals, fmt.Errorf("databases.%s: the new DSN does not work: %w", name, err))
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("database %q cannot be reached, and its clients are refused until it can: %v", name, err))
		}
	}
	for _, agent := range slices.Sorted(maps.Keys(found)) {
		for _, fault := range found[agent] {
			if fault.Vital && fault.Kind == policy.Unmatched {
				refusals = append(refusals, fmt.Errorf("%s:%d: %s", cfg.Path, fault.Line, fault))
			} else if worthWarning(fault) {
				warnings = append(warnings, fault.String())
			}
		}
		if warning, ok := unchecked(found[agent]); ok && errors.Join(logins...) == nil { // an outage has its own warning
			warnings = append(warnings, warning)
		}
	}
	return warnings, found, errors.Join(refusals...)
}

// enforce puts a vetted configuration in force, and adds a warning for each agent that it blocks.
func (s *Server) enforce(cfg *config.Config, found faults, warnings []string) ([]string, error) {
	s.stopFollowing()
	// A block comes before the new policy and is lifted after it, so no call runs under an unchecked one.
	var open []string
	for _, agent := range slices.Sorted(maps.Keys(found)) {
		if why := s.block(cfg, agent, found[agent]); why != nil {
			s.gate.Block(agent, why)
			warnings = append(warnings, fmt.Sprintf("agent %q is blocked until its entries under columns and rows can be checked", agent))
		} else {
			open = append(open, agent)
		}
	}
	if err := s.gate.Configure(cfg); err != nil {
		s.follow(s.gate.Config(), faults{})
		return nil, err
	}
	for _, agent := range open {
		s.gate.Block(agent, nil)
	}
	s.follow(cfg, found)
	return warnings, nil
}

// follow checks the policies in the background until all is settled, and logs each new fault. known has
// the agents that have had a round. The channel is closed after the first round.
func (s *Server) follow(cfg *config.Config, known faults) <-chan struct{} {
	ctx, cancel := context.WithCancel(s.ctx)
	firstRound, done := make(chan struct{}), make(chan struct{})
	endRound := sync.OnceFunc(func() { close(firstRound) })
	s.stopFollowing = func() {
		cancel()
		<-done
	}
	said, blocks := map[policy.Fault]bool{}, map[string]*classify.Refusal{}
	for _, fault := range slices.Concat(slices.Collect(maps.Values(known))...) {
		said[fault] = true
	}
	learn := func(agent string, faults []policy.Fault) {
		if ctx.Err() != nil {
			return
		}
		for _, fault := range faults {
			if worthWarning(fault) && !said[fault] {
				s.log.Warn(fault.String())
				said[fault] = true
			}
		}
		_, repeated := known[agent]
		if warning, ok := unchecked(faults); ok && !repeated {
			s.log.Warn(warning)
		}
		why := s.block(cfg, agent, faults)
		if why != nil && blocks[agent] != why {
			s.log.Error(why.Reason, zap.String("agent", agent))
		} else if why == nil && blocks[agent] != nil {
			s.log.Info("the agent's entries match, and it is no longer blocked", zap.String("agent", agent))
		}
		s.gate.Block(agent, why)
		known[agent], blocks[agent] = faults, why
	}
	go func() {
		defer close(done)
		defer endRound()
		for pause := firstPause; ; pause = min(2*pause, longestPause) {
			agents := slices.DeleteFunc(slices.Collect(maps.Keys(cfg.Agents)), func(agent string) bool {
				faults, checked := known[agent]
				return checked && !slices.ContainsFunc(faults, unsettled)
			})
			if len(agents) == 0 {
				return
			}
			round, endOfRound := context.WithTimeout(ctx, roundPatience)
			checkAgents(round, cfg, agents, learn)
			endOfRound()
			endRound()
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
		}
	}()
	return firstRound
}

// inspectAtStart logs what is wrong with the databases and the policies, once they have answered.
// It is called before any client is served.
func (s *Server) inspectAtStart(cfg *config.Config) {
	for name, agent := range cfg.Agents {
		if policy.VitalEntries(cfg, agent) != "" {
			s.gate.Block(name, gate.BlockPending)
		}
	}
	firstRound := s.follow(cfg, faults{})
	s.inspecting.Go(func() {
		if warnings := s.gate.Warnings(s.ctx); s.ctx.Err() == nil {
			s.warnings = warnings
		}
		for _, warning := range s.warnings {
			s.log.Warn(warning)
		}
		<-firstRound
	})
}

// Warnings waits for the start's first look at the databases and policies, and returns what was found
// wrong with the databases. It has been logged.
func (s *Server) Warnings() []string {
	s.inspecting.Wait()
	return s.warnings
}
