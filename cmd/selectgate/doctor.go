package main

import (
	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/doctor"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the databases' logins, the state folder and the agents, and say how to mend them",
		Long: "Check each database, what its login could do if the gateway failed, the state folder, the log and the agents.\n" +
			"It changes nothing, works whether or not the gateway runs, and exits 1 if it finds a problem.",
		Example: "  selectgate doctor\n  selectgate doctor --agent wren --json",
		Args:    cobra.NoArgs,
	}
	source := agentSourceFlags(cmd, "check only what concerns the agent `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var cfg *config.Config
		var only *config.Agent
		if cmd.Flags().Changed("agent") {
			cfg, only, err = source.loadAgent()
		} else {
			cfg, err = source.load()
		}
		if err != nil {
			return err
		}
		report := doctor.Run(cmd.Context(), cfg, only)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), map[string]doctor.Report{"findings": report})
		} else {
			err = report.Print(cmd.OutOrStdout())
		}
		if err == nil && report.Count(doctor.Problem) > 0 {
			return errReported
		}
		return err
	}
	return cmd
}
