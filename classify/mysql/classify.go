package mysql

import "github.com/selectgate/selectgate/classify"

// A Catalog is a snapshot of what a server holds.
type Catalog struct{}

// Classify judges one message.
func Classify(_ string, _ Session, _ *classify.Policy, _ *Catalog) *classify.Verdict {
	return &classify.Verdict{Refusal: classify.Refuse(classify.RuleStatement, "no statement is on the allow-list")}
}
