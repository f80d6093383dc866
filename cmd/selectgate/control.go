package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func controlCommands() []*cobra.Command {
	return []*cobra.Command{
		statusCommand(), sessionsCommand(), killCommand(), haltCommand(), resumeCommand(), reloadCommand(), agentCommand(),
	}
}

// A control is a command that talks to the gateway.
type control struct {
	*cobra.Command
	source *configSource
	json   bool
	// stateDir takes the place of the configuration's.
	stateDir string
}

// newEditor makes a control that changes the configuration, and so cannot do without it.
func newEditor(cmd *cobra.Command) *control {
	c := &control{Command: cmd, source: configFlag(cmd)}
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	return c
}

func newControl(cmd *cobra.Command) *control {
	c := newEditor(cmd)
	cmd.Flags().StringVar(&c.stateDir, "state-dir", "", "the gateway's state `FOLDER`, if the configuration cannot say")
	return c
}

func (c *control) do(request admin.Request) (*admin.Answer, error) {
	stateDir, err := c.findStateDir()
	if errors.Is(err, config.ErrStateDirUnknown) {
		// The file may never have named one. A gateway in the default folder knows whether it is meant.
		request.Config, _ = filepath.Abs(c.source.path()) // the file has just been read, so it has such a path
		if answer, sendErr := admin.Send(c.Context(), config.DefaultStateDir, request); !errors.Is(sendErr, admin.ErrNotRunning) {
			return answer, sendErr
		}
	}
	if err != nil {
		return nil, usagef("%w; name the state folder with --state-dir", err)
	}
	answer, err := admin.Do(c.Context(), stateDir, c.source.load, request)
	if err != nil {
		return nil, err
	}
	c.warn(answer.Warnings)
	if answer.Stopped && request.Action != admin.Agents {
		c.notef("no gateway is running with the state folder %s; this holds when one starts", stateDir)
	}
	return answer, nil
}

func (c *control) findStateDir() (string, error) {
	switch {
	case c.stateDir != "":
		return filepath.Abs(c.stateDir)
	case c.Flags().Changed("state-dir"):
		return "", errors.New("--state-dir is empty")
	}
	return c.source.stateDir()
}

func (c *control) warn(warnings []string) {
	for _, warning := range warnings {
		c.notef("warning: %s", admin.Printable(warning))
	}
}

func (c *control) notef(format string, args ...any) {
	c.PrintErrln("selectgate: " + fmt.Sprintf(format, args...))
}

// report prints what an action did, and warns of what the disk would not take. That is no failure:
// the action is in force.
func (c *control) report(effect gate.Effect, said string) error {
	c.warn(admin.Shortfalls(effect))
	if c.json {
		return printJSON(c.OutOrStdout(), effect)
	}
	_, err := fmt.Fprintln(c.OutOrStdout(), said)
	return err
}

// act carries out a kill, a halt, a resume or a revocation, and reports it.
func (c *control) act(request admin.Request) error {
	answer, err := c.do(request)
	if err != nil {
		return err
	}
	if request.Action == admin.Resume {
		for _, halt := range answer.Halts {
			c.notef("still halted: %s", admin.DescribeHalt(halt))
		}
	}
	return c.report(answer.Effect, admin.DescribeEffect(request, answer.Effect))
}

func statusCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:     "status",
		Short:   "Show halts, each agent's use against its budgets, and each database's health",
		Example: "  selectgate status\n  selectgate status --json",
		Args:    cobra.NoArgs,
	})
	c.RunE = func(*cobra.Command, []string) error {
		answer, err := c.do(admin.Request{Action: admin.Status})
		switch {
		case err != nil:
			return err
		case c.json:
			return printJSON(c.OutOrStdout(), answer.Status)
		}
		return admin.PrintStatus(c.OutOrStdout(), answer.Status)
	}
	return c.Command
}

func sessionsCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:     "sessions",
		Short:   "Show who is connected, what they are running and for how long",
		Example: "  selectgate sessions\n  selectgate sessions --json",
		Args:    cobra.NoArgs,
	})
	c.RunE = func(*cobra.Command, []string) error {
		answer, err := c.do(admin.Request{Action: admin.Sessions})
		if err == nil && answer.Unheard != "" {
			c.notef("warning: this is not the whole fleet: %s", answer.Unheard)
		}
		switch {
		case err != nil:
			return err
		case c.json:
			return admin.PrintSessionsJSON(c.OutOrStdout(), answer.Sessions)
		}
		return admin.PrintSessions(c.OutOrStdout(), answer.Sessions)
	}
	return c.Command
}

func killCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:     "kill SESSION",
		Short:   "End one session and cancel what it is running",
		Long:    "End one session and cancel what it is running. The agent can connect again; to keep it out, use halt or agent revoke.",
		Example: "  selectgate kill 01JB8ZQ4V6N3T9XK2M5R7WYC0D",
		Args:    cobra.ExactArgs(1),
	})
	c.RunE = func(_ *cobra.Command, args []string) error {
		return c.act(admin.Request{Action: admin.Kill, Name: args[0]})
	}
	return c.Command
}

// agentFlag adds --agent. Its function returns the name, which is empty for all.
func (c *control) agentFlag(usage string) func() (name string, err error) {
	agent := c.Flags().String("agent", "", usage)
	return func() (string, error) {
		if *agent == "" && c.Flags().Changed("agent") { // as from an unset shell variable
			return "", usagef("--agent is empty; leave it out to mean the whole gateway")
		}
		return *agent, nil
	}
}

func haltCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:   "halt",
		Short: "Cancel running work and refuse new calls, for all agents or one",
		Long: "Cancel running work on the server and refuse new calls and logins, for all agents or one.\n" +
			"A halt lasts until resume, also across a restart, and can be set while the gateway is stopped.",
		Example: "  selectgate halt\n  selectgate halt --agent wren --reason 'paging through customers'",
		Args:    cobra.NoArgs,
	})
	agent := c.agentFlag("halt only the agent with this `NAME`")
	reason := c.Flags().String("reason", "", "`TEXT` for the audit log and status; agents do not see it")
	c.RunE = func(*cobra.Command, []string) error {
		name, err := agent()
		if err != nil {
			return err
		}
		return c.act(admin.Request{Action: admin.Halt, Name: name, Reason: *reason})
	}
	return c.Command
}

func resumeCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:     "resume",
		Short:   "Lift a halt",
		Long:    "Lift the halt of the whole gateway, or with --agent that of one agent. Each is lifted on its own.",
		Example: "  selectgate resume\n  selectgate resume --agent wren",
		Args:    cobra.NoArgs,
	})
	agent := c.agentFlag("lift the halt of the agent with this `NAME`")
	reason := c.Flags().String("reason", "", "`TEXT` for the audit log")
	c.RunE = func(*cobra.Command, []string) error {
		name, err := agent()
		if err != nil {
			return err
		}
		return c.act(admin.Request{Action: admin.Resume, Name: name, Reason: *reason})
	}
	return c.Command
}

func reloadCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:   "reload",
		Short: "Have the gateway read its configuration again",
		Long: "Have the gateway read its configuration again, as SIGHUP does. Open sessions come under it at their next call.\n" +
			"If the file is not valid, or a database rejects its new DSN, the old configuration stays in force.",
		Example: "  selectgate reload --config /etc/selectgate/selectgate.yaml",
		Args:    cobra.NoArgs,
	})
	c.RunE = func(*cobra.Command, []string) error {
		answer, err := c.do(admin.Request{Action: admin.Reload})
		switch _, badConfig := errors.AsType[admin.ConfigError](err); {
		case badConfig:
			return usagef("the old configuration stays in force: %w", err)
		case err != nil:
			return err
		case c.json:
			return printJSON(c.OutOrStdout(), struct {
				Policy   string   `json:"policy"`
				Warnings []string `json:"warnings,omitempty"`
			}{answer.Policy, answer.Warnings})
		}
		_, err = fmt.Fprintf(c.OutOrStdout(), "Reloaded. The policy in force is %s.\n", answer.Policy)
		return err
	}
	return c.Command
}
