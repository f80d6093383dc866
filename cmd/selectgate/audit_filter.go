package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
)

// filterFlags gives a command the flags that select calls and events, and returns what reads them.
func filterFlags(cmd *cobra.Command, period bool) func(events bool) (evidence.Filter, error) {
	var filter evidence.Filter
	var since, until string
	var tables, columns []string
	flags := cmd.Flags()
	if period {
		flags.StringVar(&since, "since", "", "from `TIME`: a date in UTC, RFC 3339 with its zone, or an age such as 24h or 90d")
		flags.StringVar(&until, "until", "", "before `TIME`; a date includes that day")
	}
	flags.StringArrayVar(&filter.Agents, "agent", nil, "only the agent `NAME`; this and the other filters by name can be repeated, or take a list such as a,b")
	flags.StringArrayVar(&filter.Principals, "principal", nil, "only on behalf of `WHO`; repeat it for several, since a principal can hold a comma")
	flags.StringArrayVar(&filter.Databases, "database", nil, "only the database `KEY`")
	flags.StringArrayVar(&filter.Sessions, "session", nil, "only the session `ID`")
	flags.StringArrayVar(&tables, "table", nil, "only calls that name a table matching `PATTERN`, or reach it through a view: orders, public.orders or public.report_*")
	flags.StringArrayVar(&columns, "column", nil, "only calls that read a column matching `PATTERN`: email, customers.email or public.customers.*")
	flags.StringVar(&filter.Verdict, "verdict", "", "only calls whose `VERDICT` is allowed, or refused")
	flags.BoolVar(&filter.Prepares, "prepares", false, "add the statements that were prepared without an error")
	return func(events bool) (_ evidence.Filter, err error) {
		now := time.Now()
		if flags.Changed("since") {
			if filter.Since, err = evidence.ParseTime(since, now, false); err != nil {
				return filter, usagef("--since: %w", err)
			}
		}
		if flags.Changed("until") {
			if filter.Until, err = evidence.ParseTime(until, now, true); err != nil {
				return filter, usagef("--until: %w", err)
			}
		}
		for flag, list := range map[string]*[]string{
			"agent": &filter.Agents, "principal": &filter.Principals, "database": &filter.Databases, "session": &filter.Sessions,
			"table": &tables, "column": &columns,
		} {
			if *list, err = readList(flag, *list); err != nil {
				return filter, err
			}
		}
		for _, text := range tables {
			pattern, err := classify.ParsePattern(text)
			if err != nil {
				return filter, usagef("--table: %w", err)
			}
			filter.Tables = append(filter.Tables, pattern)
		}
		for _, text := range columns {
			if !strings.Contains(text, ".") {
				text = "*." + text
			}
			pattern, err := classify.ParseColumnPattern(text)
			if err != nil {
				return filter, usagef("--column: %w", err)
			}
			filter.Columns = append(filter.Columns, pattern)
		}
		switch {
		case flags.Changed("verdict") && filter.Verdict != evidence.Allowed && filter.Verdict != evidence.Refused:
			return filter, usagef("--verdict is allowed or refused, not %q", filter.Verdict)
		case !filter.Until.IsZero() && !filter.Since.Before(filter.Until):
			return filter, usagef("--since is not before --until (%s)", &evidence.Filter{Since: filter.Since, Until: filter.Until})
		case events && (filter.CallsOnly() || filter.Prepares):
			return filter, usagef("only the period, --agent, --principal, --database and --session go with --events; the other filters select calls")
		}
		return filter, nil
	}
}

// readList returns the items of a flag that can be repeated, or given a list with commas.
func readList(flag string, values []string) (items []string, err error) {
	for _, value := range values {
		list := splitList(value)
		if flag == "principal" && len(list) > 1 { // which is free text, such as cn=ann,ou=sales
			return nil, usagef(`--principal %s could be one name or several; repeat the flag for several, or write one as '"%[1]s"'`, value)
		}
		for _, item := range list {
			if item = strings.TrimSpace(item); item == "" { // as from an unset shell variable
				return nil, usagef("--%s %q has an empty name; leave the flag out to select all", flag, value)
			}
			// A pattern reads its own quotes.
			if last := len(item) - 1; flag != "table" && flag != "column" && last > 0 && item[0] == '"' && item[last] == '"' {
				item = item[1:last]
			}
			items = append(items, item)
		}
	}
	return items, nil
}

// splitList cuts at the commas that are outside double quotes and backquotes.
func splitList(text string) (items []string) {
	var quote rune
	start := 0
	for i, c := range text {
		switch {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"', c == '`':
			quote = c
		case c == ',':
			items, start = append(items, text[start:i]), i+1
		}
	}
	return append(items, text[start:])
}
