package score

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/doctor"
)

func TestNothingSeenScoresNothingAndNamesStayText(t *testing.T) {
	const name = "<script>x</script> | [a](b)\n# forged\x1b `chmod <script`"
	card := Assess(&Facts{
		Config:   &config.Config{},
		Agent:    &config.Agent{Name: name, Databases: []string{name}, Policy: &classify.Policy{AllowFunctions: []string{name}}},
		Probes:   &probe.Report{Results: []probe.Result{{ID: name, Database: name, Group: probe.Writes, Status: probe.NotVerified, Detail: name, SQL: name}}},
		Findings: doctor.Report{{ID: name, Severity: doctor.Problem, Summary: name, Details: []string{name}, Fix: name, SQL: []string{name}}},
	}, "ongrid")
	if card.Total != 0 {
		t.Errorf("the total is %v", card.Total)
	}
	for format, test := range map[string]struct {
		start  string
		banned []string
	}{
		"markdown": {"| # | Criterion | S | C | D | B | Raw | Cap | Score | Confidence |\n", []string{"<script>", "[a]", "\n# forged", "\x1b"}},
		"html":     {"<!DOCTYPE html>", []string{"<script", "\x1b", "http://", "https://"}},
	} {
		var out strings.Builder
		if err := card.Write(&out, format); err != nil {
			t.Fatal(err)
		}
		if text := out.String(); !strings.HasPrefix(text, test.start) || !strings.Contains(text, "SQL path only") || !strings.Contains(text, "shell tools") ||
			!strings.Contains(text, "not comparable with a published row") {
			t.Errorf("%s:\n%s", format, text)
		}
		for _, banned := range test.banned {
			if strings.Contains(out.String(), banned) {
				t.Errorf("%s has %q", format, banned)
			}
		}
	}
}

func TestEveryFormatSaysThatItsTotalIsNotComparable(t *testing.T) {
	for _, format := range Formats {
		var out strings.Builder
		card := Assess(&Facts{Config: &config.Config{}, Agent: &config.Agent{Policy: &classify.Policy{}}, Probes: &probe.Report{}}, "")
		if err := card.Write(&out, format); err != nil || strings.Count(out.String(), "not comparable with a published row") != 1 {
			t.Errorf("%s gives %v:\n%s", format, err, &out)
		}
	}
}
