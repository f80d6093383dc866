package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

var outcomes = []string{evidence.OK, evidence.Refused, "error", "timeout", "cancelled", "overflow", "truncated", evidence.Unknown}

// filterFlags gives a command the flags that select calls and events, and returns what reads them.
func filterFlags(cmd *cobra.Command, period bool) func(events bool) (evidence.Filter, error) {
	var filter evidence.Filter
	var since, until, minDuration string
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
	flags.StringArrayVar(&filter.Calls, "call", nil, "only the call `ID`")
	flags.StringArrayVar(&filter.Rules, "rule", nil, "only calls refused or ended by `RULE`, such as write")
	flags.StringArrayVar(&filter.Outcomes, "outcome", nil, "only calls with the `OUTCOME`: "+strings.Join(outcomes, ", "))
	flags.StringVar(&minDuration, "min-duration", "", "only calls that ran for `DURATION` or longer, such as 500ms")
	flags.BoolVar(&filter.Prepares, "prepares", false, "add the statements that were prepared without an error")
	return func(events bool) (_ evidence.Filter, err error) {
		now := time.Now()
		if flags.Changed("since") {
			if filter.Since, err = parseTime(since, now, false); err != nil {
				return filter, usagef("--since: %w", err)
			}
		}
		if flags.Changed("until") {
			if filter.Until, err = parseTime(until, now, true); err != nil {
				return filter, usagef("--until: %w", err)
			}
		}
		for flag, list := range map[string]*[]string{
			"agent": &filter.Agents, "principal": &filter.Principals, "database": &filter.Databases, "session": &filter.Sessions,
			"table": &tables, "column": &columns, "call": &filter.Calls, "rule": &filter.Rules, "outcome": &filter.Outcomes,
		} {
			if *list, err = readList(flag, *list); err != nil {
				return filter, err
			}
		}
		if flags.Changed("min-duration") {
			if (*config.Duration)(&filter.MinDuration).Set(minDuration) != nil {
				return filter, usagef("--min-duration is a time such as 500ms or 2s, not %q", minDuration)
			}
		}
		if err := cmp.Or(checkWords("rule", filter.Rules, export.Rules()), checkWords("outcome", filter.Outcomes, outcomes)); err != nil {
			return filter, err
		}
		for i, text := range filter.Calls {
			id, err := readCallID(text)
			if err != nil {
				return filter, err
			}
			filter.Calls[i] = id.String()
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

// checkWords keeps a misspelt word from passing for proof that there were no such calls.
func checkWords(flag string, given, known []string) error {
	for _, word := range given {
		if !slices.Contains(known, word) {
			return usagef("--%s is one of %s, not %q", flag, strings.Join(known, ", "), word)
		}
	}
	return nil
}

// parseTime reads a bound of a period: RFC 3339, a date or a time in UTC, or an age such as 24h or
// 90d. A date that ends a period includes that day.
func parseTime(text string, now time.Time, end bool) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		if end {
			day = day.AddDate(0, 0, 1)
		}
		return day, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if when, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return when.UTC(), nil
		}
	}
	var age config.Duration
	if age.Set(text) == nil && age > 0 {
		return now.UTC().Add(-time.Duration(age)), nil
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write a date (2026-01-31, in UTC), RFC 3339 (2026-01-31T09:00:00+01:00) or an age (24h, 90d)", text)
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
