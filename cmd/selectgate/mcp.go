package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/wire/mcp"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp --dsn DSN",
		Short: "Serve a gateway's database to an MCP client, on stdio",
		Long: "Offers the tools list_tables, search_schema, describe_table, query and explain. It logs in to a gateway as an\n" +
			"agent, so that agent's policy and limits apply and every call is recorded. A database's own DSN is refused.",
		Example: "  SELECTGATE_DSN=postgres://wren:secret@127.0.0.1:6543/shop selectgate mcp",
		Args:    cobra.NoArgs,
	}
	unusedConfigFlag(cmd)
	text := cmd.Flags().String("dsn", "", "an agent's `DSN` for the gateway (default $SELECTGATE_DSN, which other users cannot see)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("dsn") {
			*text = os.Getenv("SELECTGATE_DSN")
		}
		if *text == "" {
			return usagef("give an agent's DSN in --dsn or $SELECTGATE_DSN, as in postgres://agent:password@127.0.0.1:6543/shop")
		}
		target, err := dsn.Parse(*text)
		if err == nil && (len(target.Others) > 0 || target.SessionAttrs != "" || target.ChannelBinding == "require") {
			err = errors.New("a gateway's DSN takes one host, and neither target_session_attrs nor channel_binding=require")
		}
		if err == nil {
			_, err = target.TLSConfig()
		}
		if err != nil {
			return usageError{err}
		}
		if err = mcp.Serve(cmd.Context(), target, buildVersion(), os.Stdin, os.Stdout); errors.Is(err, mcp.ErrNotGateway) {
			return usageError{err}
		}
		return err
	}
	return cmd
}
