package catalog

import (
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

type question = verdicts.Question[postgres.Session]

// A cache belongs to a snapshot, and holds the verdicts that needed nothing which that lacks.
type cache = verdicts.Cache[postgres.Session, struct{}]

func newCache() *cache {
	return verdicts.New[postgres.Session, struct{}](func(s postgres.Session) int { return len(s.SearchPath) + len(s.LoginSearchPath) + len(s.Settings) })
}
