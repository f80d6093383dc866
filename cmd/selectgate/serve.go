package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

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
		return serve(cmd, cfg, *asJSON)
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

// drainTime is how long running calls may go on after a signal.
const drainTime = 10 * time.Second

func serve(cmd *cobra.Command, cfg *config.Config, asJSON bool) error {
	// Caught before the start, since by default SIGHUP ends a process, and so does a closed pipe on its output.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE)

	// Under load one thread is nearly always waiting for the log's sync, and Go is slow to lend its place to another.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}

	log := operationalLog(cmd.ErrOrStderr(), asJSON)
	gateway, err := server.Start(cmd.Context(), cfg, server.Options{Log: log, Version: buildVersion()})
	if err != nil {
		return err
	}
	if cfg.Path == "" {
		if err := printAgentDSN(cmd.OutOrStdout(), cfg, gateway, asJSON); err != nil {
			return errors.Join(err, gateway.Close())
		}
	}
	for {
		select {
		case <-cmd.Context().Done():
			ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), drainTime)
			defer cancel()
			return gateway.Shutdown(ctx)
		case <-hangups:
			_ = gateway.Reload("SIGHUP") // It logs its own failure, and the gateway goes on as it was.
		}
	}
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

// operationalLog is sampled, so that a flood of bad connections cannot fill a disk through it. The
// audit log is separate, and never is.
func operationalLog(w io.Writer, asJSON bool) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.TimeKey, format.EncodeTime, format.EncodeDuration = "time", zapcore.RFC3339TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if asJSON {
		encoder = zapcore.NewJSONEncoder(format)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), zap.InfoLevel)
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, 20, 100))
}
