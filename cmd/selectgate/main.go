// Command selectgate is a read-only SQL gateway for PostgreSQL and MySQL.
//
// This package holds the commands and their wiring. The logic lives in the packages that it calls.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(run()) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "selectgate",
		Short:         "A read-only SQL gateway for PostgreSQL and MySQL",
		Example:       "  selectgate serve --upstream postgres://reader@localhost/shop",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(setupCommands()...)
	root.AddCommand(controlCommands()...)
	root.AddCommand(auditCommand(), policyCommand(), consoleCommand())
	root.AddCommand(evidenceCommands()...)
	root.AddCommand(deployCommands()...)
	return root
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)

	// Cobra checks flags and arguments before this hook, so an error before it is one of usage.
	started := false
	root := rootCommand()
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	case !started:
		fmt.Fprintf(os.Stderr, "selectgate: %v\nRun '%s --help' for usage.\n", err, command.CommandPath())
		return 2
	}
	fmt.Fprintf(os.Stderr, "selectgate: %v\n", err)
	if _, ok := errors.AsType[usageError](err); ok {
		return 2
	}
	return 1
}

// errReported ends a command with status 1 when it has already said why.
var errReported = errors.New("failed")

// A usageError is a wrong command line or configuration, and ends the command with status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
