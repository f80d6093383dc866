package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/mod/sumdb/note"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func auditVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check the log or a bundle against its signatures; the status is 1 on any damage",
		Example: `  selectgate audit verify
  selectgate audit verify --checkpoint kept-elsewhere.txt --key audit.pub
  selectgate audit verify --bundle wren.bundle --key audit.pub --checkpoint last-quarter.txt
  selectgate audit verify --state-dir a --key a.pub --state-dir b --key b.pub`,
		Args: cobra.NoArgs,
	}
	stateDirs, flags := logsFlags(cmd), cmd.Flags()
	checkpoints := flags.StringArray("checkpoint", nil, "also require that the log, or the bundle's, extends the checkpoint in `FILE`; one for each log")
	bundle := flags.String("bundle", "", "check the bundle in `FILE`, not a log; needs --key and no configuration")
	keys := flags.StringArray("key", nil, "the `PUBLIC_KEY` that 'audit key' prints, or a file that holds it; one for each log")
	asJSON := flags.Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch bundling := flags.Changed("bundle"); {
		case bundling && len(*keys) != 1:
			return usagef("--bundle needs --key, once: get the output of `selectgate audit key` by another route than the bundle")
		case bundling && len(*checkpoints) > 1:
			return usagef("a bundle is checked against one --checkpoint")
		case bundling && flags.Changed("state-dir"):
			return usagef("give --bundle or --state-dir, not both; verify each by itself")
		case bundling:
			trusts, err := readTrusts(1, *keys, *checkpoints)
			if err != nil {
				return err
			}
			return verifyBundle(cmd, *bundle, trusts[0], *asJSON)
		}
		dirs, err := stateDirs()
		if err != nil {
			return err
		}
		trusts, err := readTrusts(len(dirs), *keys, *checkpoints)
		if err != nil {
			return err
		} else if len(dirs) > 1 {
			return verifyLogs(cmd, dirs, trusts, *asJSON)
		}
		return verifyLog(cmd, dirs[0], trusts[0], *asJSON)
	}
	return cmd
}

// readTrusts pairs by position and not by name, since a log's name is read from the folder in doubt.
func readTrusts(logs int, keys, checkpoints []string) (trusts []logfile.Trust, err error) {
	if len(keys) > 0 && len(keys) != logs || len(checkpoints) > 0 && len(checkpoints) != logs {
		return nil, usagef("give --key and --checkpoint once for each log, in the order of --state-dir, or not at all")
	}
	trusts = make([]logfile.Trust, logs)
	for i, key := range keys {
		if trusts[i].Key, err = readPublicKey(key); err != nil {
			return nil, err
		}
	}
	for i, path := range checkpoints {
		if trusts[i].Checkpoint, err = logfile.ReadCheckpoint(path); err != nil {
			return nil, fmt.Errorf("--checkpoint: %w", err)
		}
	}
	return trusts, nil
}

func readPublicKey(arg string) (string, error) {
	text := strings.TrimSpace(arg)
	if content, err := logfile.ReadKept(arg); err == nil {
		text = content
	}
	var printed struct{ Key string }
	if json.Unmarshal([]byte(text), &printed) == nil {
		text = printed.Key
	}
	if _, err := note.NewVerifier(text); err != nil {
		// The argument is not repeated, since it may be the private key.
		return "", usagef("--key is neither a public key nor a readable file that holds one; `selectgate audit key` prints it")
	}
	return text, nil
}

func scanLog(cmd *cobra.Command, stateDir string, scan evidence.Scan) (logfile.Summary, error) {
	snapshot, err := logfile.Snap(stateDir)
	if err != nil {
		return logfile.Summary{}, err
	}
	show, erase := progressOn(cmd.ErrOrStderr())
	defer erase()
	scan.Progress = show
	return scan.Run(cmd.Context(), snapshot)
}

func verifyLog(cmd *cobra.Command, stateDir string, trust logfile.Trust, asJSON bool) error {
	log, err := scanLog(cmd, stateDir, evidence.Scan{Trust: trust})
	if err != nil {
		return err
	}
	if asJSON {
		err = printJSON(cmd.OutOrStdout(), struct {
			Verified bool `json:"verified"`
			logfile.Summary
		}{log.Damage == nil, log})
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), export.DescribeLog(&log, trust))
	}
	if err == nil && log.Damage != nil {
		return errReported
	}
	return err
}

func verifyBundle(cmd *cobra.Command, path string, trust logfile.Trust, asJSON bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // only read from
	out := cmd.OutOrStdout()
	bundle, err := evidence.VerifyBundle(cmd.Context(), file, trust)
	if errors.Is(err, evidence.ErrBadBundle) {
		if asJSON {
			_ = printJSON(out, map[string]any{"verified": false, "error": err.Error()}) // the status is 1 either way
		} else {
			fmt.Fprintf(out, "DAMAGED: %s\n", export.Printable(err.Error()))
		}
		return errReported
	} else if err != nil {
		return err
	}
	if asJSON {
		return printJSON(out, struct {
			Verified bool `json:"verified"`
			Complete bool `json:"complete"`
			evidence.BundleSummary
		}{true, bundle.Omitted == 0, bundle})
	}
	fmt.Fprintf(out, "Verified: the bundle's %s, with %s and %s, are unchanged parts of the log %s, as signed at %s.\n",
		export.Plural(bundle.Records, "record"), export.Plural(bundle.Calls, "call"), export.Plural(bundle.Events, "event"),
		export.Printable(bundle.Checkpoint.Origin), bundle.Checkpoint.Time.Format(time.RFC3339))
	if bundle.Records > 0 {
		fmt.Fprintf(out, "They run from %s to %s.\n", export.Printable(bundle.Earliest), export.Printable(bundle.Latest))
	}
	if trust.Checkpoint != "" {
		fmt.Fprintf(out, "The log extends the checkpoint given: its first %s are as they were then.\n", export.Plural(bundle.Extends, "record"))
	}
	if bundle.Omitted == 0 {
		_, err = fmt.Fprintln(out, "Nothing was left out up to that signature. (A filtered bundle would prove only what is in it.)")
		return err
	}
	_, err = fmt.Fprintf(out, "This bundle is filtered. It proves what is in it, not that nothing was left out: it omits %s.\n"+
		"The exporter describes it as: %s. Nothing proves that description.\n", export.Plural(bundle.Omitted, "record"), export.Printable(bundle.Selection))
	return err
}
