package export

import (
	"regexp"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
)

// personalName matches the last part of a column's name, in lower case, if it suggests personal data or a secret.
var personalName = regexp.MustCompile(`(e_?mail|phone|passw|passport|birth|salary|secret|api_?key|address|(first|last|full|sur|given|family)_?name|` +
	`card_?(no|num)|credit_?card|(tax|national)_?(id|no|num)|social_?security|post_?code|postal|zip_?code|[._](ssn|dob|iban|cvv|token|mobile|zip|street)(_|$))[^.]*$`)

// maxJudged bounds the columns whose answer is remembered.
const maxJudged = 50_000

// A sensitivity tells which columns a report lists: those that a policy has so far denied to any agent
// or masked for one, and those with a personal name.
type sensitivity struct {
	policies evidence.Policies
	// read holds the hashes and the patterns that have been taken up.
	read     map[string]bool
	patterns []classify.ColumnPattern
	judged   map[string]bool
}

func (s *sensitivity) learn(hash string) {
	if s.read[hash] || s.policies[hash] == nil {
		return
	}
	s.read[hash] = true
	for _, part := range s.policies[hash] {
		for _, text := range part.Read().Protected {
			if pattern, err := classify.ParseColumnPattern(text); err == nil && !s.read[text] {
				s.read[text], s.patterns = true, append(s.patterns, pattern)
				clear(s.judged)
			}
		}
	}
}

func (s *sensitivity) covers(column string) bool {
	sensitive, judged := s.judged[column]
	if !judged {
		sensitive = personalName.MatchString(strings.ToLower(column)) || evidence.MatchesColumn(s.patterns, column)
		if len(s.judged) < maxJudged && len(column) <= maxName {
			s.judged[strings.Clone(column)] = sensitive
		}
	}
	return sensitive
}
