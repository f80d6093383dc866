package main

import (
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

// filterFlags gives a command the flags that select calls and events, and returns what reads them.
func filterFlags(cmd *cobra.Command, period bool) func(events bool) (evidence.Filter, error) {
	flags := cmd.Flags()
	if period {
		flags.String("since", "", "from `TIME`: a date in UTC, RFC 3339 with its zone, or an age such as 24h or 90d")
		flags.String("until", "", "before `TIME`; a date includes that day")
	}
	flags.StringArray("agent", nil, "only the agent `NAME`; this and the other filters by name can be repeated, or take a list such as a,b")
	flags.StringArray("principal", nil, "only on behalf of `WHO`; repeat it for several, since a principal can hold a comma")
	flags.StringArray("database", nil, "only the database `KEY`")
	flags.StringArray("session", nil, "only the session `ID`")
	flags.StringArray("table", nil, "only calls that name a table matching `PATTERN`, or reach it through a view: orders, public.orders or public.report_*")
	flags.StringArray("column", nil, "only calls that read a column matching `PATTERN`: email, customers.email or public.customers.*")
	flags.String("verdict", "", "only calls whose `VERDICT` is allowed, or refused")
	flags.StringArray("call", nil, "only the call `ID`")
	flags.StringArray("rule", nil, "only calls refused or ended by `RULE`, such as write")
	flags.StringArray("outcome", nil, "only calls with the `OUTCOME`: "+strings.Join(export.Outcomes, ", "))
	flags.String("min-duration", "", "only calls that ran for `DURATION` or longer, such as 500ms")
	flags.String("text", "", "only calls whose SQL holds `TEXT`, in any case")
	flags.Bool("prepares", false, "add the statements that were prepared without an error")
	return func(events bool) (evidence.Filter, error) {
		given := url.Values{}
		flags.Visit(func(flag *pflag.Flag) {
			if list, ok := flag.Value.(pflag.SliceValue); ok {
				given[flag.Name] = list.GetSlice()
			} else {
				given.Set(flag.Name, flag.Value.String())
			}
		})
		filter, err := export.ParseFilter(given, events, time.Now())
		if err != nil {
			return filter, usageError{err}
		}
		return filter, nil
	}
}
