package export

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/selectgate/selectgate/internal/evidence"
)

// Printable escapes all in text that a terminal would act on or hide, line breaks included.
func Printable(text string) string { return visible(text, false) }

// visible writes control and format characters, and bytes that are not UTF-8, as Go would escape them.
func visible(text string, keepLines bool) string {
	var out []byte
	start := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if ' ' <= c && c < 0x7f || keepLines && (c == '\n' || c == '\t' || c == '\r') {
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		// The two joiners are part of ordinary Persian and Indic words, and of emoji.
		if size == 1 || !unicode.IsGraphic(r) && r != '\u200c' && r != '\u200d' {
			quoted := strconv.QuoteToASCII(text[i : i+size])
			out = append(append(out, text[start:i]...), quoted[1:len(quoted)-1]...)
			start = i + size
		}
		i += size - 1
	}
	if out == nil {
		return text
	}
	return string(out) + text[start:]
}

// maxTailText bounds each text on a line of the tail.
const maxTailText = 2000

// AppendCallText appends a call as one line for a terminal.
func AppendCallText(dst []byte, call *evidence.Call) []byte {
	result := call.Outcome
	switch {
	case call.Rule != "":
		result += " (" + call.Rule + ")"
	case call.Outcome != evidence.Running && call.Outcome != evidence.Unknown:
		result += fmt.Sprintf(", %s, %v", Plural(call.Rows, "row"), call.Duration.Round(10*time.Microsecond))
	}
	if call.Prepare {
		result = "prepare " + result
	}
	line := fmt.Sprintf("%s  %s  %s  %-22s  %s", call.Time.Format(time.RFC3339), who(call.Agent, call.Principal), call.Database,
		result, strings.Join(strings.Fields(statement(call, maxTailText)), " "))
	if len(call.Params) > 0 {
		line += "  " + cut(string(appendParams(nil, call.Params)), maxTailText)
	}
	if call.Error != "" && call.Rule == "" {
		line += "  => " + cut(call.Error, maxTailText)
	}
	return append(append(dst, Printable(line)...), '\n')
}

// AppendEventText appends an event as one line for a terminal.
func AppendEventText(dst []byte, event *evidence.Event) []byte {
	line := strings.TrimSpace(fmt.Sprintf("%s  %s  %s", event.Time.Format(time.RFC3339), event.Type, describe(event)))
	return append(append(dst, Printable(line)...), '\n')
}

func who(agent, principal string) string {
	if principal == "" {
		return agent
	}
	return agent + " for " + principal
}

// describe lists what an event holds besides its time and type.
func describe(event *evidence.Event) string {
	var parts []string
	add := func(key, value string) {
		if value != "" {
			parts = append(parts, key+"="+value)
		}
	}
	add("agent", event.Agent)
	add("principal", event.Principal)
	add("client", event.Client)
	add("database", event.Database)
	add("operator", event.Operator)
	add("error", event.Error)
	for _, key := range slices.Sorted(maps.Keys(event.Details)) {
		add(key, event.Details[key])
	}
	return cut(strings.Join(parts, "  "), maxTailText)
}

// Plural writes a count and its noun.
func Plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Thousands(n) + " " + noun
}

// Thousands writes a count with commas.
func Thousands(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
