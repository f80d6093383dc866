package main

import (
	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/operator/demo"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show the gateway at work on a throwaway database",
		Long: "Starts a throwaway database with sample data behind a gateway, shows a read, a refused write, a mask,\n" +
			"a row filter, a cap and the verified log, then prints DSNs to try. Ctrl-C removes everything.",
		Example: "  selectgate demo\n  selectgate demo --once --dialect mysql",
		Args:    cobra.NoArgs,
	}
	unusedConfigFlag(cmd)
	once := cmd.Flags().Bool("once", false, "exit after the tour")
	dialectName := cmd.Flags().String("dialect", "", "`postgres|mysql` (default each whose server is installed)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dialect, err := dialectNamed(*dialectName)
		if err != nil {
			return err
		}
		return demo.Run(cmd.Context(), cmd.OutOrStdout(), demo.Options{Dialect: dialect, Once: *once, Version: buildVersion()})
	}
	return cmd
}
