package export

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
)

// Outcomes lists how a call can end.
var Outcomes = []string{evidence.OK, evidence.Refused, "error", "timeout", "cancelled", "overflow", "truncated", evidence.Unknown}

// ParseFilter reads a selection of calls, or of events, as an operator has typed it. The keys are the
// names of the flags of `audit export`.
func ParseFilter(given url.Values, events bool, now time.Time) (filter evidence.Filter, err error) {
	filter.Verdict, filter.Text, filter.Prepares = given.Get("verdict"), given.Get("text"), given.Get("prepares") == "true"
	if given.Has("since") {
		if filter.Since, err = ParseTime(given.Get("since"), now, false); err != nil {
			return filter, fmt.Errorf("--since: %w", err)
		}
	}
	if given.Has("until") {
		if filter.Until, err = ParseTime(given.Get("until"), now, true); err != nil {
			return filter, fmt.Errorf("--until: %w", err)
		}
	}
	var tables, columns []string
	for flag, list := range map[string]*[]string{
		"agent": &filter.Agents, "principal": &filter.Principals, "database": &filter.Databases, "session": &filter.Sessions,
		"table": &tables, "column": &columns, "call": &filter.Calls, "rule": &filter.Rules, "outcome": &filter.Outcomes,
	} {
		if *list, err = readList(flag, given[flag]); err != nil {
			return filter, err
		}
	}
	if text := given.Get("min-duration"); given.Has("min-duration") && (*config.Duration)(&filter.MinDuration).Set(text) != nil {
		return filter, fmt.Errorf("--min-duration is a time such as 500ms or 2s, not %q", text)
	}
	if err := cmp.Or(checkWords("rule", filter.Rules, Rules()), checkWords("outcome", filter.Outcomes, Outcomes)); err != nil {
		return filter, err
	}
	for i, text := range filter.Calls {
		id, err := ParseCallID(text)
		if err != nil {
			return filter, err
		}
		filter.Calls[i] = id.String()
	}
	for _, text := range tables {
		pattern, err := classify.ParsePattern(text)
		if err != nil {
			return filter, fmt.Errorf("--table: %w", err)
		}
		filter.Tables = append(filter.Tables, pattern)
	}
	for _, text := range columns {
		if !strings.Contains(text, ".") {
			text = "*." + text
		}
		pattern, err := classify.ParseColumnPattern(text)
		if err != nil {
			return filter, fmt.Errorf("--column: %w", err)
		}
		filter.Columns = append(filter.Columns, pattern)
	}
	switch {
	case given.Has("verdict") && filter.Verdict != evidence.Allowed && filter.Verdict != evidence.Refused:
		return filter, fmt.Errorf("--verdict is allowed or refused, not %q", filter.Verdict)
	case given.Has("text") && filter.Text == "":
		return filter, errors.New("--text is empty; leave the flag out to select all")
	case !filter.Until.IsZero() && !filter.Since.Before(filter.Until):
		return filter, fmt.Errorf("--since is not before --until (%s)", &evidence.Filter{Since: filter.Since, Until: filter.Until})
	case events && (filter.CallsOnly() || filter.Prepares):
		return filter, errors.New("only the period, --agent, --principal, --database and --session go with --events; the other filters select calls")
	}
	return filter, nil
}

// ParseCallID takes an id in either case, also with the end of the refusal that it was copied from.
func ParseCallID(text string) (ulid.ULID, error) {
	id, err := ulid.ParseStrict(strings.Trim(strings.TrimPrefix(strings.Trim(text, " ("), "call "), " )."))
	if err != nil {
		return id, fmt.Errorf("%q is not a call's id; that has 26 letters and digits, and ends each refusal's message", text)
	}
	return id, nil
}

// checkWords keeps a misspelt word from passing for proof that there were no such calls.
func checkWords(flag string, given, known []string) error {
	for _, word := range given {
		if !slices.Contains(known, word) {
			return fmt.Errorf("--%s is one of %s, not %q", flag, strings.Join(known, ", "), word)
		}
	}
	return nil
}

// ParseTime reads a bound of a period: RFC 3339, a date or a time in UTC, or an age such as 24h or
// 90d. A date that ends a period includes that day.
func ParseTime(text string, now time.Time, end bool) (time.Time, error) {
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
			return nil, fmt.Errorf(`--principal %s could be one name or several; repeat the flag for several, or write one as '"%[1]s"'`, value)
		}
		for _, item := range list {
			if item = strings.TrimSpace(item); item == "" { // as from an unset shell variable
				return nil, fmt.Errorf("--%s %q has an empty name; leave the flag out to select all", flag, value)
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
