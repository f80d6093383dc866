package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

func deployCommands() []*cobra.Command {
	mcp := mcpCommand()
	// By the time that this runs, every command has joined the tree.
	cobra.OnInitialize(func() { addCompletions(mcp.Root()) })
	return []*cobra.Command{mcp}
}

// addCompletions tells the shell what a command's arguments and flags take. It goes by the
// placeholders of the help, so a new flag needs nothing here.
func addCompletions(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil && !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
		if strings.HasSuffix(cmd.UseLine(), " NAME [flags]") && cmd.Parent().Name() == "agent" {
			cmd.ValidArgsFunction = completeAgents
		}
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, flagCompletion(cmd, flag)) // a flag that has its own keeps it
	})
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

func flagCompletion(cmd *cobra.Command, flag *pflag.Flag) cobra.CompletionFunc {
	oneOf := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	switch placeholder, _ := pflag.UnquoteUsage(flag); {
	case flag.Name == "agent":
		return completeAgents
	case flag.Name == "format" && cmd.Name() == "export":
		return oneOf(export.Formats...)
	case placeholder == "VERDICT":
		return oneOf(evidence.Allowed, evidence.Refused)
	case strings.Contains(placeholder, "|"):
		return oneOf(strings.Split(placeholder, "|")...)
	case placeholder == "FILE", placeholder == "PUBLIC_KEY":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case placeholder == "FOLDER", placeholder == "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	default:
		return cobra.NoFileCompletions
	}
}

// completeAgents offers nothing to a user who cannot load the configuration.
func completeAgents(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	named, _ := cmd.Flags().GetString("config") // without the flag, the default file is meant
	cfg, err := (&configSource{named}).load()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return slices.Sorted(maps.Keys(cfg.Agents)), cobra.ShellCompDirectiveNoFileComp
}
