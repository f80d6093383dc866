package upstream

import (
	"context"

	"github.com/selectgate/selectgate/classify"
)

// A Follower stands for a session in the audit log. It judges texts as the gateway would in that
// session's state, and runs nothing. The followers of one database are not safe for concurrent use.
type Follower interface {
	Judge(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error)
	// Follow takes on what a call did to the session.
	Follow(statements []classify.Statement, params []string, failed bool)
	// Assume looks up names in these schemas from now on. The log does not hold what a client chose at its login.
	Assume(schemas []string)
}

// A Memo keeps verdicts for followers, whose S is the dialect's session. Unlike a catalog it also keeps
// those on tables that do not exist, each of which costs a question to the database.
type Memo[S comparable] struct {
	verdicts map[memoKey[S]]*classify.Verdict
	bytes    int
}

type memoKey[S comparable] struct {
	sql     string
	session S
	policy  *classify.Policy
}

const memoBytes = 16 << 20

// Judge returns what judge has returned for the same arguments, or calls it.
func (m *Memo[S]) Judge(ctx context.Context, sql string, session S, policy *classify.Policy,
	judge func(context.Context, string, S, *classify.Policy) (*classify.Verdict, error),
) (*classify.Verdict, error) {
	key := memoKey[S]{sql, session, policy}
	if verdict := m.verdicts[key]; verdict != nil {
		return verdict, nil
	}
	verdict, err := judge(ctx, sql, session, policy)
	if err != nil {
		return nil, err
	}
	if m.bytes += 1000 + 3*len(sql) + 50*len(verdict.Columns); m.bytes > memoBytes || m.verdicts == nil {
		m.verdicts, m.bytes = map[memoKey[S]]*classify.Verdict{}, 0
	}
	m.verdicts[key] = verdict
	return verdict, nil
}
