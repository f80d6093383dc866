package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func auditKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Print the public key that verifies the log and its bundles, or change it",
		Long: "Print the public key that verifies the log and its bundles. With --rotate, a new key first takes\n" +
			"over, vouched for by the old one. A public key goes on verifying the whole log after it is replaced.",
		Example: "  selectgate audit key > audit.pub\n  selectgate audit key --rotate",
		Args:    cobra.NoArgs,
	}
	stateDir := logFlags(cmd)
	rotate := cmd.Flags().Bool("rotate", false, "change the signing key, whether or not the gateway runs")
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with each change of key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := stateDir()
		if err != nil {
			return err
		}
		keys, err := readKeyring(dir)
		if err == nil && *rotate {
			bare := func() (*config.Config, error) { return &config.Config{StateDir: dir}, nil }
			if _, err = admin.Do(cmd.Context(), dir, bare, admin.Request{Action: admin.RotateKey}); err == nil {
				keys, err = readKeyring(dir)
			}
		}
		if err != nil {
			return err
		}
		return printKeys(cmd, keys, *asJSON)
	}
	return cmd
}

func readKeyring(stateDir string) (*logfile.Keyring, error) {
	snapshot, err := logfile.Snap(stateDir)
	if errors.Is(err, logfile.ErrNoLog) {
		return nil, fmt.Errorf("%w; the gateway makes the key when it first starts", err)
	} else if err != nil {
		return nil, err
	}
	if _, err := snapshot.Published(); err != nil {
		return nil, err
	}
	return snapshot.Keyring()
}

func printKeys(cmd *cobra.Command, keys *logfile.Keyring, asJSON bool) error {
	type rotation struct {
		Time        time.Time `json:"time"`
		Record      int64     `json:"record"`
		PreviousKey string    `json:"previous_key"`
	}
	var rotations []rotation
	for i, handover := range keys.Handovers {
		rotations = append(rotations, rotation{handover.Time, handover.Size, keys.Keys[i]})
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), struct {
			Key       string     `json:"key"`
			Rotations []rotation `json:"rotations,omitempty"`
		}{keys.Current(), rotations})
	}
	if n := len(rotations); n > 0 {
		cmd.PrintErrf("This is key %d of the log, in use since %s. The earlier ones still verify it.\n", n+1, rotations[n-1].Time.Format(time.RFC3339))
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), keys.Current())
	return err
}
