package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
)

func evidenceCommands() []*cobra.Command {
	return []*cobra.Command{doctorCommand(), grantsCommand(), conformCommand(), scorecardCommand()}
}

// An agentSource is where a command finds the one agent that it is about.
type agentSource struct {
	*configSource
	name string
}

func agentSourceFlags(cmd *cobra.Command, usage string) *agentSource {
	source := &agentSource{configSource: configFlag(cmd)}
	cmd.Flags().StringVar(&source.name, "agent", "", usage)
	return source
}

func (s *agentSource) loadAgent() (*config.Config, *config.Agent, error) {
	cfg, err := s.load()
	if err != nil {
		return nil, nil, err
	}
	switch agent, names := cfg.Agents[s.name], strings.Join(slices.Sorted(maps.Keys(cfg.Agents)), ", "); {
	case agent != nil:
		return cfg, agent, nil
	case names == "":
		return nil, nil, usagef("%s has no agent; add one with `selectgate agent add NAME`", cfg.Path)
	case s.name == "":
		return nil, nil, usagef("give --agent, with one of: %s", names)
	default:
		return nil, nil, usagef("%s has no agent %q; it has: %s", cfg.Path, s.name, names)
	}
}
