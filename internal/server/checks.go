package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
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

// checkAgents passes each agent's faults to found, one call at a time, as soon as its own databases have answered.
func checkAgents(ctx context.Context, cfg *config.Config, agents []string, found func(agent string, faults []policy.Fault)) {
	checker := policy.NewChecker(cfg)
	defer checker.Close()
	var checking sync.WaitGroup
	var mu sync.Mutex
	for _, name := range agents {
		checking.Go(func() {
			faults := checker.Check(ctx, cfg.Agents[name])
			mu.Lock()
			defer mu.Unlock()
			found(name, faults)
		})
	}
	checking.Wait()
}

// worthWarning leaves out what is usual, and what only follows from a database that is down.
func worthWarning(fault policy.Fault) bool { return fault.Kind == policy.Unmatched }

// unsettled reports whether a later round may find otherwise, and has to.
func unsettled(fault policy.Fault) bool { return fault.Kind == policy.Unchecked }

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
			if worthWarning(fault) {
				warnings = append(warnings, fault.String())
			}
		}
	}
	return warnings, found, errors.Join(refusals...)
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
	learn := func(agent string, faults []policy.Fault) {
		if ctx.Err() != nil {
			return
		}
		for _, fault := range faults {
			if worthWarning(fault) && !slices.Contains(known[agent], fault) {
				s.log.Warn(fault.String())
			}
		}
		known[agent] = faults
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
func (s *Server) inspectAtStart(cfg *config.Config) {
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
