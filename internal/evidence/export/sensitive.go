package export

import (
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/operator/policy/personal"
	"github.com/selectgate/selectgate/internal/upstream"
)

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
		name := column[strings.LastIndexByte(column, '.')+1:]
		_, named := personal.Examine(upstream.ListedColumn{Name: cut(name, maxName), Type: upstream.TextType}, nil)
		sensitive = named || evidence.MatchesColumn(s.patterns, column)
		if len(s.judged) < maxJudged && len(column) <= maxName {
			s.judged[strings.Clone(column)] = sensitive
		}
	}
	return sensitive
}
