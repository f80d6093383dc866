package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func auditShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show CALL",
		Short:   "Show one call in full, with its agent's policy as it was in force",
		Example: "  selectgate audit show 01KJMA0FM0Y6A0EN45HDNC2PTF",
		Args:    cobra.ExactArgs(1),
	}
	stateDir := logFlags(cmd)
	redact := cmd.Flags().Bool("redact", false, "remove literals and parameters")
	asJSON := cmd.Flags().Bool("json", false, "print the call as 'audit export' does, with policy_in_force")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := export.ParseCallID(args[0])
		if err != nil {
			return usageError{err}
		}
		dir, err := stateDir()
		if err != nil {
			return err
		}
		snapshot, err := logfile.Snap(dir)
		if err != nil {
			return err
		}
		show, erase := progressOn(cmd.ErrOrStderr())
		found, inForce, log, err := evidence.FindCall(cmd.Context(), snapshot, id, show)
		if erase(); err != nil {
			return err
		} else if found == nil {
			return export.NotInLog("the call "+id.String(), &log)
		}
		if *redact {
			export.Redact(found)
		}
		write := export.WriteCallInFull
		if *asJSON {
			write = export.WriteCallWithPolicy
		}
		if err := write(cmd.OutOrStdout(), found, inForce); err != nil {
			return err
		}
		return doubt(&log)
	}
	return cmd
}

var policyHash = regexp.MustCompile(`^[0-9a-f]{16,32}$`)

func auditPolicyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy HASH",
		Short:   "Print the configuration with that hash, as it was in force, with no secret in it",
		Example: "  selectgate audit policy 3f1c9b7e0a5d4c213f1c9b7e0a5d4c21 --agent wren",
		Args:    cobra.ExactArgs(1),
	}
	stateDir := logFlags(cmd)
	agents := cmd.Flags().StringSlice("agent", nil, "only what applies to the agent `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		hash := strings.ToLower(strings.TrimSpace(args[0]))
		if !policyHash.MatchString(hash) {
			return usagef("%q is not a policy's hash; that has 32 hex digits, and is the field policy of a call", args[0])
		}
		dir, err := stateDir()
		if err != nil {
			return err
		}
		policies := evidence.Policies{}
		log, err := scanLog(cmd, dir, evidence.Scan{Policies: policies})
		if err != nil {
			return err
		}
		found := policies[hash]
		if found == nil {
			return fmt.Errorf("%w. If a call names it, the hash is opaque: the release that wrote that call kept no policies", export.NotInLog("the policy "+hash, &log))
		}
		for _, agent := range *agents {
			if len(found.Only([]string{agent})) == 1 {
				return fmt.Errorf("that policy has no agent %q", agent)
			}
		}
		if len(*agents) > 0 {
			found = found.Only(*agents)
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), json.RawMessage(found.Document()))
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), export.PolicyText(found))
		}
		if err != nil {
			return err
		}
		return doubt(&log)
	}
	return cmd
}

// doubt is the error for what was read from a damaged log.
func doubt(log *logfile.Summary) error {
	if log.Damage == nil {
		return nil
	}
	return fmt.Errorf("the log is damaged, so this may be wrong: %s", export.Printable(log.Damage.Error()))
}
