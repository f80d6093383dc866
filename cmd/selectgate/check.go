package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/host/textfile"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/operator/setup"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --dialect postgres|mysql [SQL]",
		Short: "Say whether SQL would be allowed, and run nothing",
		Long: "Prints the verdict on SQL, or on standard input, and exits 1 if it is refused.\n" +
			"It knows the built-in functions only; a running gateway also learns your extensions and views.\n" +
			"With --live it asks the running gateway, and prints the entries behind its verdict and the text that it would send.",
		Example: "  selectgate check --dialect postgres 'SELECT * FROM orders'\n" +
			"  selectgate check --config selectgate.yaml --agent wren --json < query.sql\n" +
			"  selectgate check --live --agent wren 'SELECT * FROM sales_by_country'",
		Args: cobra.MaximumNArgs(1),
	}
	source := configFlag(cmd)
	dialectName := cmd.Flags().String("dialect", "", "`postgres|mysql`; with --agent, that of its first database by default")
	agent := cmd.Flags().String("agent", "", "apply the policy of the agent `NAME`, not the default one")
	database := cmd.Flags().String("database", "", "the `NAME` of the session's database")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	live := cmd.Flags().Bool("live", false, "ask the running gateway, which reads the database's catalog")
	set := cmd.Flags().StringArray("set", nil, "with --live, judge for a token with this `KEY=VALUE`; may be repeated")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *live {
			return checkLive(&control{Command: cmd, source: source, json: *asJSON}, args, *agent, *database, *dialectName, *set)
		} else if len(*set) > 0 {
			return usagef("--set goes with --live")
		}
		checker, err := chooseChecker(source, *dialectName, *agent, *database)
		if err != nil {
			return usageError{err}
		}
		if source.flag != "" && *agent == "" {
			fmt.Fprintln(cmd.ErrOrStderr(), "selectgate: without --agent, the default policy applies and --config is not read")
		}
		sql, err := givenSQL(cmd, args, checker.MaxBytes)
		if err != nil {
			return err
		}
		return printCheck(cmd, policy.Judged(sql, checker.Check(sql), checker.Check), *asJSON)
	}
	return cmd
}

func checkLive(c *control, args []string, agent, database, dialectName string, set []string) error {
	dialect, err := dialectNamed(dialectName)
	if err != nil {
		return err
	}
	values, err := login.ParseValues(set)
	switch {
	case err != nil:
		return usagef("--set: %w", err)
	case agent == "":
		return usagef("--live needs --agent NAME")
	}
	sql, err := givenSQL(c.Command, args, admin.MaxCheckBytes)
	if err != nil {
		return err
	} else if len(sql) > admin.MaxCheckBytes {
		return usagef("--live takes a text of up to %d KiB", admin.MaxCheckBytes>>10)
	}
	answer, err := c.do(admin.Request{Action: admin.Check, Name: agent, SQL: []byte(sql), Database: database, Dialect: dialect, Values: values})
	if _, wrong := errors.AsType[admin.ConfigError](err); wrong {
		return usageError{err}
	} else if err != nil {
		return err
	}
	return printCheck(c.Command, answer.Explanation, c.json)
}

// givenSQL returns the argument, or else standard input.
func givenSQL(cmd *cobra.Command, args []string, maxBytes int64) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	// There is nothing to clean up, and Ctrl-C should end a wait for input.
	signal.Reset(os.Interrupt, syscall.SIGTERM)
	sql, err := readSQL(cmd.InOrStdin(), maxBytes)
	if err != nil {
		return "", fmt.Errorf("reading standard input: %w", err)
	}
	return sql, nil
}

// readSQL decodes a file, or returns more than maxBytes of one that is too long in any encoding.
func readSQL(in io.Reader, maxBytes int64) (string, error) {
	longest := 2*maxBytes + 2 // as UTF-16, with its byte-order mark
	data, err := io.ReadAll(io.LimitReader(in, longest+1))
	if err != nil || int64(len(data)) > longest {
		return string(data), err
	}
	return textfile.Decode(data)
}

func chooseChecker(source *configSource, dialectName, agent, database string) (*setup.Checker, error) {
	dialect, err := dialectNamed(dialectName)
	if err != nil {
		return nil, err
	}
	if agent == "" {
		return setup.DefaultChecker(dialect, database)
	}
	cfg, err := source.load()
	if err != nil {
		return nil, err
	}
	return setup.AgentChecker(cfg, agent, dialect, database)
}

// A checkReport is what `check --json` prints.
type checkReport struct {
	Verdict     string        `json:"verdict"`
	Rule        classify.Rule `json:"rule,omitempty"`
	Reason      string        `json:"reason,omitempty"`
	Position    int           `json:"position,omitempty"`
	Tables      []string      `json:"tables"`
	Fingerprint string        `json:"fingerprint,omitempty"`
	Because     []policy.Step `json:"because,omitempty"`
	Send        []string      `json:"send,omitempty"`
}

// printCheck returns errReported for a refusal.
func printCheck(cmd *cobra.Command, verdict *policy.Explanation, asJSON bool) (err error) {
	if verdict.Warning != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "selectgate:", verdict.Warning)
	}
	report := checkReport{Verdict: "allowed", Tables: []string{}, Fingerprint: verdict.Fingerprint, Because: verdict.Steps, Send: verdict.Send}
	for _, table := range verdict.Tables {
		report.Tables = append(report.Tables, table.String())
	}
	line := report.Verdict
	if refusal := verdict.Refusal; refusal != nil {
		report.Verdict, report.Rule, report.Reason, report.Position = "refused", refusal.Rule, refusal.Reason, refusal.Position
		line = fmt.Sprintf("refused: %s: %s", refusal.Rule, refusal.Reason)
		if refusal.Position > 0 {
			line += fmt.Sprintf(" (at character %d)", refusal.Position)
		}
	} else if len(report.Tables) > 0 {
		line += ": reads " + strings.Join(report.Tables, ", ")
	}
	lines := []string{line}
	for _, step := range report.Because {
		lines = append(lines, "  "+step.String())
	}
	for _, text := range report.Send {
		lines = append(lines, "would send: "+admin.Printable(text))
	}
	for i := range lines { // names come from the SQL, and must not steer the terminal or forge a line
		lines[i] = strings.Map(func(r rune) rune {
			if strconv.IsPrint(r) {
				return r
			}
			return '\uFFFD'
		}, lines[i])
	}
	if asJSON {
		err = printJSON(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(lines, "\n"))
	}
	if err == nil && verdict.Refusal != nil {
		return errReported
	}
	return err
}
