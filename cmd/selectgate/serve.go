package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/operator/setup"
	"github.com/selectgate/selectgate/internal/server"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: "Runs the gateway until SIGTERM or Ctrl-C, and then gives running calls 10 seconds. SIGHUP reloads the configuration.\n" +
			"With --upstream it needs no file, and prints a DSN for an agent, the same at every start.",
		Example: "  selectgate serve --upstream postgres://reader:secret@localhost/shop\n" +
			"  selectgate serve --config selectgate.yaml",
		Args: cobra.NoArgs,
	}
	source, upstream := configFlag(cmd), upstreamFlags(cmd)
	stateDir := cmd.Flags().String("state-dir", "", "with --upstream, the `FOLDER` for the audit log and keys (default ~/.local/state/selectgate)")
	asJSON := cmd.Flags().Bool("json", false, "print the agent's DSN and the operational log as JSON lines")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := serveConfig(source, upstream, *stateDir)
		if err != nil {
			return err
		}
		options := server.Options{Log: server.NewLog(cmd.ErrOrStderr(), *asJSON), Version: buildVersion()}
		return server.Run(cmd.Context(), cfg, options, func(gateway *server.Server) error {
			if cfg.Path != "" {
				return nil
			}
			return printAgentDSN(cmd.OutOrStdout(), cfg, gateway, *asJSON)
		})
	}
	return cmd
}

func serveConfig(source *configSource, upstream *upstreamSource, stateDir string) (*config.Config, error) {
	switch {
	case !upstream.given() && cmp.Or(upstream.listen, stateDir) != "":
		return nil, usagef("--listen and --state-dir go with --upstream; with a configuration file, set listen and state_dir there")
	case !upstream.given():
		return source.load()
	case source.flag != "":
		return nil, usagef("give either --upstream or --config; with --upstream no file's policy would apply")
	}
	target, err := upstream.target()
	if err != nil {
		return nil, err
	}
	if stateDir == "" {
		if stateDir, err = setup.UserStateDir(); err != nil {
			return nil, usagef("%w; give --state-dir", err)
		}
	}
	return setup.Upstream(target, stateDir, upstream.listen)
}

func printAgentDSN(w io.Writer, cfg *config.Config, gateway *server.Server, asJSON bool) error {
	agent := cfg.Agents[setup.Agent]
	target := cfg.Databases[agent.Databases[0]]
	line := dsn.ClientURL(target.Dialect, gateway.Address(target.Dialect), agent.Name, string(agent.Password), target.Database)
	if asJSON {
		return json.NewEncoder(w).Encode(map[string]string{"agent": agent.Name, "dsn": line, "state_dir": cfg.StateDir})
	}
	_, err := fmt.Fprintln(w, line)
	return err
}
