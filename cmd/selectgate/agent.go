package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/configedit"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "agent",
		Short:   "Add, list, revoke and remove agents, and make short-lived logins",
		Example: "  selectgate agent add wren --database shop\n  selectgate agent token wren --ttl 15m --principal ticket-4711",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: selectgate agent add, list, remove, revoke or token")
		},
	}
	cmd.AddCommand(agentAddCommand(), agentListCommand(), agentRemoveCommand(), agentRevokeCommand(), agentTokenCommand())
	return cmd
}

func (c *control) printLogin(l admin.Login) error {
	if c.json {
		return printJSON(c.OutOrStdout(), l)
	}
	return admin.PrintLogin(c.OutOrStdout(), l)
}

func agentAddCommand() *cobra.Command {
	c := newEditor(&cobra.Command{
		Use:   "add NAME",
		Short: "Add an agent to the configuration, and print its DSN once",
		Long: "Add an agent to the configuration file with a generated password, of which only a hash is kept, and reload the gateway.\n" +
			"With --rotate, give an agent that exists a new password instead. That also lifts a revocation.",
		Example: "  selectgate agent add wren --database shop --deny public.secrets\n  selectgate agent add wren --rotate",
		Args:    cobra.ExactArgs(1),
	})
	var agent configedit.Agent
	c.Flags().StringSliceVar(&agent.Databases, "database", nil, "`NAME` of a database that it may read; needed if there are several")
	c.Flags().StringVar(&agent.Principal, "principal", "", "`WHO` it acts for, unless a token says")
	c.Flags().StringArrayVar(&agent.Allow, "allow", nil, "a `PATTERN` for tables.allow; may be repeated")
	c.Flags().StringArrayVar(&agent.Deny, "deny", nil, "a `PATTERN` for tables.deny; may be repeated")
	rotate := c.Flags().Bool("rotate", false, "give an existing agent a new password, and keep its policy")
	c.RunE = func(_ *cobra.Command, args []string) error {
		if *rotate && len(agent.Databases)+len(agent.Principal)+len(agent.Allow)+len(agent.Deny) > 0 {
			return usagef("--rotate changes only the password; edit the file to change the agent's policy")
		}
		if _, err := c.source.load(); err != nil {
			return err
		}
		agent.Name = args[0]
		added, err := admin.Add(c.Context(), c.source.path(), agent, *rotate)
		if _, ok := errors.AsType[configedit.Error](err); ok {
			return usageError{err}
		} else if err != nil {
			return err
		}
		c.warn(added.Warnings)
		if err := c.printLogin(added.Login); err != nil {
			return err
		}
		switch {
		case errors.Is(added.ReloadErr, admin.ErrNotRunning):
			c.notef("the gateway is not running; the login works once it starts")
		case added.ReloadErr != nil:
			c.notef("the file was changed, but the login may not work until `selectgate reload` succeeds: %v", added.ReloadErr)
			return errReported
		}
		return nil
	}
	return c.Command
}

func agentRemoveCommand() *cobra.Command {
	c := newEditor(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Take an agent out of the configuration, and end its sessions and tokens",
		Long:    "Revoke an agent, take it out of the configuration file and reload the gateway. The rest of the file stays as it is.",
		Example: "  selectgate agent remove wren",
		Args:    cobra.ExactArgs(1),
	})
	c.RunE = func(_ *cobra.Command, args []string) error {
		if _, err := c.source.load(); err != nil {
			return err
		}
		removed, err := admin.Remove(c.Context(), c.source.path(), args[0])
		if _, ok := errors.AsType[configedit.Error](err); ok {
			return usageError{err}
		} else if err != nil {
			return err
		}
		c.warn(removed.Warnings)
		if err := c.report(removed.Effect, fmt.Sprintf("Removed %q. Sessions ended: %d.", args[0], removed.Effect.Sessions)); err != nil {
			return err
		}
		if removed.ReloadErr != nil && !errors.Is(removed.ReloadErr, admin.ErrNotRunning) {
			c.notef("the agent is revoked and out of the file, but the reload failed: %v", removed.ReloadErr)
			return errReported
		}
		return nil
	}
	return c.Command
}

func agentListCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:     "list",
		Short:   "List the agents and their tokens",
		Example: "  selectgate agent list\n  selectgate agent list --json",
		Args:    cobra.NoArgs,
	})
	c.RunE = func(*cobra.Command, []string) error {
		answer, err := c.do(admin.Request{Action: admin.Agents})
		switch {
		case err != nil:
			return err
		case c.json:
			return printJSON(c.OutOrStdout(), answer.Agents)
		}
		return admin.PrintAgents(c.OutOrStdout(), answer.Agents)
	}
	return c.Command
}

func agentRevokeCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:   "revoke NAME",
		Short: "End an agent's password and tokens, or one token, and their sessions",
		Long: "Given an agent's name, end its password, all its tokens and their sessions. `agent add NAME --rotate` lets it back in.\n" +
			"Given a token's user name, end only that token and its sessions.",
		Example: "  selectgate agent revoke wren\n  selectgate agent revoke wren-k3v7q2m5xw4d",
		Args:    cobra.ExactArgs(1),
	})
	reason := c.Flags().String("reason", "", "`TEXT` for the audit log")
	c.RunE = func(_ *cobra.Command, args []string) error {
		return c.act(admin.Request{Action: admin.Revoke, Name: args[0], Reason: *reason})
	}
	return c.Command
}

func agentTokenCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:   "token NAME",
		Short: "Make a login that expires, under an agent's policy and budgets",
		Long: "Make a login that expires. It has the agent's policy, shares its budgets, and puts its own principal in the audit log.\n" +
			"--query and --table only narrow that policy. Its sessions end when it expires or is revoked.",
		Example: "  selectgate agent token wren --ttl 15m --principal ticket-4711 --json\n  selectgate agent token support --set customer=42 --query my_orders",
		Args:    cobra.ExactArgs(1),
	})
	grant := login.Grant{TTL: login.DefaultTTL}
	c.Flags().Var((*config.Duration)(&grant.TTL), "ttl", "how long it lasts, from 1s to 30d")
	c.Flags().StringVar(&grant.Principal, "principal", "", "`WHO` it acts for (default: the agent's principal)")
	set := c.Flags().StringArray("set", nil, "`KEY=VALUE` for token('KEY') in the agent's row filters, masks and queries; may be repeated")
	c.Flags().StringArrayVar(&grant.Queries, "query", nil, "`NAME` of a query that it may call; may be repeated. Without --table it then has no free SQL")
	c.Flags().StringArrayVar(&grant.Tables, "table", nil, "a `PATTERN` for the only tables that it may read; may be repeated")
	c.RunE = func(_ *cobra.Command, args []string) error {
		values, err := login.ParseValues(*set)
		if err != nil {
			return usagef("--set: %w", err)
		}
		if err := grant.Check(); err != nil {
			return usageError{err}
		}
		answer, err := c.do(admin.Request{Action: admin.Issue, Name: args[0], TTL: grant.TTL, Principal: grant.Principal, Values: values, Narrowing: grant.Narrowing})
		if err != nil {
			return err
		}
		return c.printLogin(answer.Login)
	}
	return c.Command
}
