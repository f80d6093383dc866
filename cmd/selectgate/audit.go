package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/evidence"
)

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "Read, export and verify the audit log, whether or not the gateway runs",
		Example: "  selectgate audit export --since 90d --agent wren --format html --output report.html",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(auditTailCommand(), auditShowCommand(), auditPolicyCommand(), auditExportCommand(), auditVerifyCommand(), auditCheckpointCommand(), auditKeyCommand())
	return cmd
}

const stateDirHelp = "read the log in the state folder `DIR`, such as a copy, with no configuration"

// logFlags gives a command the two ways of naming a log, and returns what finds its state folder.
func logFlags(cmd *cobra.Command) func() (string, error) {
	stateDirs := logsFlags(cmd)
	cmd.Flags().Lookup("state-dir").Usage = stateDirHelp
	return func() (string, error) {
		dirs, err := stateDirs()
		if err != nil {
			return "", err
		} else if len(dirs) > 1 {
			return "", usagef("%s reads one log; give --state-dir once", cmd.Name())
		}
		return dirs[0], nil
	}
}

// logsFlags is logFlags for a command that reads one log or several.
func logsFlags(cmd *cobra.Command) func() ([]string, error) {
	source := configFlag(cmd)
	dirs := cmd.Flags().StringArray("state-dir", nil, stateDirHelp+"; repeat it for several gateways")
	return func() ([]string, error) {
		switch {
		case len(*dirs) == 0:
			dir, err := source.stateDir()
			return []string{dir}, err
		case slices.Contains(*dirs, ""):
			return nil, usagef("--state-dir is empty; give a state folder")
		case cmd.Flags().Changed("config"):
			return nil, usagef("give --config or --state-dir, not both")
		}
		return *dirs, nil
	}
}

// progressOn returns a function that shows progress if w is a terminal, and one that erases it.
func progressOn(w io.Writer) (show func(done, total int64), erase func()) {
	if !isCharDevice(w) {
		return nil, func() {}
	}
	last, shown := time.Now(), false
	show = func(done, total int64) {
		if time.Since(last) > 200*time.Millisecond {
			last, shown = time.Now(), true
			fmt.Fprintf(w, "\rReading the log: %d%% of %d MB", done*100/total, total/1e6)
		}
	}
	return show, func() {
		if shown {
			fmt.Fprint(w, "\r\x1b[K")
		}
	}
}

func isCharDevice(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

func auditCheckpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Print the latest signed checkpoint",
		Long: "Print the latest signed checkpoint. Kept on another machine, it lets `audit verify --checkpoint`\n" +
			"show that the log has since been neither cut short nor rewritten.",
		Example: "  selectgate audit checkpoint > checkpoint.txt",
		Args:    cobra.NoArgs,
	}
	stateDir := logFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := stateDir()
		if err != nil {
			return err
		}
		snapshot, err := evidence.SnapSigned(cmd.Context(), dir)
		if err != nil {
			return err
		}
		checkpoint, err := snapshot.Published()
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), checkpoint)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), checkpoint.Note)
		return err
	}
	return cmd
}
