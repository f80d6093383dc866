package classify

import (
	"strings"
	"testing"
	"unicode/utf8"
)

const message = "SELECT 'é'; SELECT 'ü' FROM t WHERE id = 12 AND oops"

func editedStatement() *Statement {
	start, table, number := strings.LastIndex(message, "SELECT"), strings.Index(message, "t WHERE"), strings.Index(message, "12")
	return &Statement{Start: start, End: len(message), Plan: message[start:], Edits: []Edit{
		{Start: table, End: table, Text: "(SELECT 'ß' FROM t WHERE id = ", CopyStart: number, CopyEnd: number + 2},
		{Start: table, End: table + 1, Text: ") t"},
	}}
}

func TestTextAppliesTheEdits(t *testing.T) {
	const want = "SELECT 'ü' FROM (SELECT 'ß' FROM t WHERE id = 12) t WHERE id = 12 AND oops"
	s := editedStatement()
	if text, cost := s.Text(message), s.CostQuery(message); text != want || cost != want {
		t.Errorf("got %q and %q, want %q", text, cost, want)
	}
	if got := s.Text(strings.ReplaceAll(message, "12", "34")); got != strings.ReplaceAll(want, "12", "34") {
		t.Errorf("other digits gave %q", got)
	}
	if got := s.Edited(message, strings.Index(message, "WHERE"), len(message)); got != "WHERE id = 12 AND oops" {
		t.Errorf("a part without edits gave %q", got)
	}
	s.Forward, s.Plan = "SET @a = 1", "SELECT 1"
	if text, cost := s.Text(message), s.CostQuery(message); text != s.Forward || cost != s.Plan {
		t.Errorf("composed texts gave %q and %q", text, cost)
	}
	plain := &Statement{End: len("SELECT 'é'")}
	if text, cost := plain.Text(message), plain.CostQuery(message); text != "SELECT 'é'" || cost != "" {
		t.Errorf("a statement without edits or plan gave %q and %q", text, cost)
	}
}

func TestPositionsPointIntoTheClientsText(t *testing.T) {
	s := editedStatement()
	text := s.Text(message)
	for _, unicode := range []bool{true, false} {
		position := func(in, of string) int {
			if before, _, _ := strings.Cut(in, of); unicode {
				return utf8.RuneCountInString(before) + 1
			}
			return strings.Index(in, of) + 1
		}
		for _, sent := range []string{text, text[len("SELECT "):]} {
			for fault, want := range map[string]string{"'ü'": "'ü'", "'ß'": "t WHERE", "12)": "12", "oops": "oops"} {
				if got := s.Position(message, sent, position(sent, fault), unicode); got != position(message, want) {
					t.Errorf("unicode %t: %s in %q is at %d, want %d", unicode, fault, sent, got, position(message, want))
				}
			}
		}
	}
	if got := s.Position(message, text, 1000, false); got != len(message)+1 {
		t.Errorf("the end is at %d", got)
	}
	if s.Position(message, text, 0, true) != 0 || s.Position(message, "SELECT * FROM ONLY t", 3, true) != 0 {
		t.Error("a position was made up")
	}
}
