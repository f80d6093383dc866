package main

import (
	"bufio"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

const maxTailLines = 10000

func auditTailCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "tail",
		Short:   "Show the latest calls, and follow new ones as they end",
		Example: "  selectgate audit tail --agent wren --verdict refused",
		Args:    cobra.NoArgs,
	}
	stateDir, filter, flags := logFlags(cmd), filterFlags(cmd, false), cmd.Flags()
	lines := flags.IntP("lines", "n", 10, "begin with up to `N` recent lines")
	follow := flags.BoolP("follow", "f", true, "wait for more; --follow=false ends after the recent lines")
	events := flags.Bool("events", false, "show logins, configuration changes and operators' actions in place of calls")
	redact := flags.Bool("redact", false, redactHelp)
	asJSON := flags.Bool("json", false, "print each as 'audit export' does")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *lines < 0 || *lines > maxTailLines {
			return usagef("--lines is from 0 to %d; for more, use `selectgate audit export`", maxTailLines)
		}
		var tail evidence.Tail
		if tail.Filter, err = filter(*events); err != nil {
			return err
		}
		dir, err := stateDir()
		if err != nil {
			return err
		}
		appendCall, appendEvent := export.AppendCallText, export.AppendEventText
		if *asJSON {
			appendCall, appendEvent = export.AppendCall, export.AppendEvent
		}
		out := tailOutput{Writer: bufio.NewWriter(cmd.OutOrStdout()), keep: *lines}
		tail.CaughtUp = func() (bool, error) { return *follow, out.caughtUp() }
		if *events {
			tail.Event = func(event *evidence.Event) error {
				if *redact {
					export.RedactEvent(event)
				}
				return out.add(appendEvent(nil, event))
			}
		} else {
			tail.Call = func(call *evidence.Call) error {
				shown := *call
				if *redact {
					export.Redact(&shown)
				}
				return out.add(appendCall(nil, &shown))
			}
		}
		return tail.Run(cmd.Context(), dir)
	}
	return cmd
}

// A tailOutput passes on only the last few of the lines that were in the log at the start.
type tailOutput struct {
	*bufio.Writer
	keep    int
	backlog [][]byte
	live    bool
}

func (t *tailOutput) add(line []byte) error {
	if t.live {
		_, err := t.Write(line)
		return err
	}
	t.backlog = append(t.backlog, line)
	t.backlog = t.backlog[max(0, len(t.backlog)-t.keep):]
	return nil
}

func (t *tailOutput) caughtUp() error {
	for _, line := range t.backlog {
		_, _ = t.Write(line) // Flush repeats the error
	}
	t.backlog, t.live = nil, true
	return t.Flush()
}
