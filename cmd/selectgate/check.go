package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/textfile"
	"github.com/selectgate/selectgate/internal/operator/setup"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --dialect postgres|mysql [SQL]",
		Short: "Say whether SQL would be allowed, with no database",
		Long: "Prints the verdict on SQL, or on standard input, and exits 1 if it is refused.\n" +
			"It knows the built-in functions only; a running gateway also learns your extensions and views.",
		Example: "  selectgate check --dialect postgres 'SELECT * FROM orders'\n" +
			"  selectgate check --config selectgate.yaml --agent wren --json < query.sql",
		Args: cobra.MaximumNArgs(1),
	}
	source := configFlag(cmd)
	dialectName := cmd.Flags().String("dialect", "", "`postgres|mysql`; with --agent, that of its first database by default")
	agent := cmd.Flags().String("agent", "", "apply the policy of the agent `NAME`, not the default one")
	database := cmd.Flags().String("database", "", "the `NAME` of the session's database")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		checker, err := chooseChecker(source, *dialectName, *agent, *database)
		if err != nil {
			return usageError{err}
		}
		if source.flag != "" && *agent == "" {
			fmt.Fprintln(cmd.ErrOrStderr(), "selectgate: without --agent, the default policy applies and --config is not read")
		}
		sql := strings.Join(args, "")
		if len(args) == 0 {
			// There is nothing to clean up, and Ctrl-C should end a wait for input.
			signal.Reset(os.Interrupt, syscall.SIGTERM)
			if sql, err = readSQL(cmd.InOrStdin(), checker.MaxBytes); err != nil {
				return fmt.Errorf("reading standard input: %w", err)
			}
		}
		verdict := checker.Check(sql)
		if odd := checker.OddSpace(sql, verdict); odd != "" && verdict.Refusal != nil {
			verdict.Refusal = classify.Refuse(verdict.Refusal.Rule, "%s", odd)
		} else if odd != "" {
			fmt.Fprintln(cmd.ErrOrStderr(), "selectgate:", odd)
		}
		if err := printCheck(cmd.OutOrStdout(), verdict, *asJSON); err != nil || verdict.Refusal == nil {
			return err
		}
		return errReported
	}
	return cmd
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
}

func printCheck(w io.Writer, verdict *classify.Verdict, asJSON bool) error {
	report := checkReport{Verdict: "allowed", Tables: []string{}, Fingerprint: verdict.Fingerprint}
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
	if asJSON {
		return printJSON(w, report)
	}
	// Names come from the SQL, and must not steer the terminal or forge a line.
	_, err := fmt.Fprintln(w, strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '\uFFFD'
	}, line))
	return err
}
