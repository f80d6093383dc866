package policy

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/export"
)

// YAML writes the block under its agent's name, which makes it a draft for Replay.
func (l *Learned) YAML() string {
	var out strings.Builder
	fmt.Fprintf(&out, "# Learned from %s. In the configuration, keep the agent's password.\nagents:\n  %s:\n", l.basis(), scalar(literally(l.Agent)))
	l.Block.write(&out, l.Block.keys, "", "    ")
	return out.String()
}

func (l *Learned) basis() string {
	return fmt.Sprintf("%s between %s and %s", export.Plural(l.Calls, "allowed call"), l.First.Format(time.RFC3339), l.Last.Format(time.RFC3339))
}

// Remarks says what the block rests on, in lines for a terminal.
func (l *Learned) Remarks() []string {
	lines := []string{"The block rests on " + l.basis() + ". What the agent needs less often than that is not in it."}
	if l.Refused > 0 {
		lines = append(lines, "Nothing was learned from "+export.Plural(l.Refused, "refused call")+".")
	}
	if l.Outdated > 0 {
		lines = append(lines, "Nothing was learned from "+export.Plural(l.Outdated, "call")+" that the present policy no longer allows.")
	}
	for _, u := range l.Unjudged {
		lines = append(lines, fmt.Sprintf("%s counted only by the logged tables and columns, and so every function stays: %s (call %s).",
			export.Plural(u.Calls, "call"), u.Reason, export.Printable(u.Call)))
	}
	for _, u := range l.Lost {
		lines = append(lines, fmt.Sprintf("WARNING: this block would refuse %s, such as %s: %s",
			export.Plural(u.Calls, "call"), export.Printable(u.Call), export.Printable(string(u.Reason))))
	}
	for _, note := range l.Notes {
		lines = append(lines, "Nothing was learned from "+note+".")
	}
	for _, path := range slices.Sorted(maps.Keys(l.Block.notes)) {
		if strings.HasPrefix(path, "limits.") {
			lines = append(lines, path+": "+l.Block.notes[path]+".")
		}
	}
	return lines
}

// maxPrinted bounds the groups under one heading on a terminal. JSON has them all.
const maxPrinted = 20

// Print writes the changes for a terminal.
func (r *Replayed) Print(w io.Writer) error {
	var out strings.Builder
	example := func(sql string) {
		const width = 200
		if letters := []rune(strings.Join(strings.Fields(sql), " ")); len(letters) > width {
			sql = string(letters[:width]) + "…"
		} else {
			sql = string(letters)
		}
		fmt.Fprintf(&out, "      %s\n", export.Printable(sql))
	}
	for rest := r.Changes; len(rest) > 0; {
		count, calls := 0, int64(0)
		for ; count < len(rest) && rest[count].heading() == rest[0].heading(); count++ {
			calls += rest[count].Calls
		}
		fmt.Fprintf(&out, "%s: %s\n", rest[0].heading(), export.Plural(calls, "call"))
		for _, change := range rest[:min(count, maxPrinted)] {
			fmt.Fprintf(&out, "  %s\n", export.Printable(change.line()))
			example(change.SQL)
		}
		if count > maxPrinted {
			fmt.Fprintf(&out, "  (and %s, which --json shows)\n", export.Plural(int64(count-maxPrinted), "more group"))
		}
		out.WriteString("\n")
		rest = rest[count:]
	}
	var unjudged int64
	for _, u := range r.Unjudged {
		unjudged += u.Calls
		fmt.Fprintf(&out, "Not judged: %s, each because %s\n", export.Plural(u.Calls, "call"), u.Reason)
		example(u.SQL)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&out, "Not judged: %s\n", export.Printable(note))
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&out, "Warning: %s\n", export.Printable(warning))
	}
	for _, fault := range r.Errors {
		fmt.Fprintf(&out, "A reload would fail, and a start would block the agent: %s\n", export.Printable(fault))
	}
	result := "No change"
	if len(r.Changes) > 0 {
		result = export.Plural(int64(len(r.Changes)), "change")
	}
	fmt.Fprintf(&out, "%s in %s", result, export.Plural(r.Calls, "logged call"))
	if unjudged > 0 {
		fmt.Fprintf(&out, ", of which %s could not be judged", export.Thousands(unjudged))
	}
	_, err := io.WriteString(w, out.String()+". Nothing was run.\n")
	return err
}

func (c *Change) heading() string {
	if c.After == Allowed && c.Before != Refused {
		return "No longer " + string(c.Before)
	}
	return "Newly " + string(c.After)
}

func (c *Change) line() string {
	line := fmt.Sprintf("%s of %s on %s", export.Plural(c.Calls, "call"), c.Agent, c.Database)
	if c.Mixed {
		line += ", with many fingerprints"
	}
	if c.Already {
		line += ", as already under the present configuration"
	}
	switch {
	case c.Before == Refused:
		return fmt.Sprintf("%s; was %s: %s", line, c.Rule, c.Reason)
	case c.After == Refused:
		return fmt.Sprintf("%s; %s: %s", line, c.Rule, c.Reason)
	case c.After == Altered:
		return line + "; the draft changes " + c.Reason
	default:
		return line + "; " + c.Reason
	}
}
