package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/operator/grants"
)

func grantsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grants --agent NAME",
		Short: "Print the SQL that makes a least-privilege database login for an agent",
		Long: "Print, and never run, the SQL that makes a login which can read what the agent may and nothing more.\n" +
			"It lists the tables with the login that is configured now. The output holds a new password.",
		Example: "  selectgate grants --agent wren > login.sql\n  selectgate grants --agent wren --database shop --login wren_reader",
		Args:    cobra.NoArgs,
	}
	source := agentSourceFlags(cmd, "the agent's `NAME`")
	database := cmd.Flags().String("database", "", "only the database with this `KEY`, and not all of the agent's")
	login := cmd.Flags().String("login", "", "the new login's `NAME` (default selectgate_ and the agent's)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, agent, err := source.loadAgent()
		if err != nil {
			return err
		}
		databases := agent.Databases
		if cmd.Flags().Changed("database") {
			if !slices.Contains(databases, *database) {
				return usagef("agent %q has no database %q; it has: %s", agent.Name, *database, strings.Join(databases, ", "))
			}
			databases = []string{*database}
		}
		if cmd.Flags().Changed("login") {
			if err := grants.CheckLogin(*login); err != nil {
				return usagef("--login: %w", err)
			} else if len(databases) > 1 {
				return usagef("each database gets a login of its own, so give --database with --login")
			}
		}
		var scripts []grants.Script
		var texts []string
		for _, name := range databases {
			script, err := grants.Write(cmd.Context(), cfg, agent, name, *login)
			if err != nil {
				return err
			}
			scripts, texts = append(scripts, script), append(texts, script.SQL)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), scripts)
		}
		if len(scripts) > 1 {
			cmd.PrintErrln("selectgate: each part is for another database; --database prints one")
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), strings.Join(texts, "\n"))
		return err
	}
	return cmd
}
