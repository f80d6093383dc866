package catalog

import (
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

type question = verdicts.Question[mysql.Session]

// unknown is what the catalog's Unknown says of a verdict's tables. A refusal needs no more than a
// name, so it has no named.
type unknown struct{ named, behind []string }

// A cache keeps the verdicts made under one catalog.
type cache = verdicts.Cache[mysql.Session, unknown]

func newCache() *cache {
	return verdicts.New[mysql.Session, unknown](func(s mysql.Session) int { return len(s.Database) + len(s.SQLMode) })
}
