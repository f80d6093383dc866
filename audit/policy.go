package audit

import (
	"slices"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// maxPolicies bounds the policies that are remembered. Only a call that is under way names an old one.
const maxPolicies = 32

type knownPolicy struct {
	hash  string
	parts policy.Policy
}

// AddPolicy makes a configuration known, and returns the hash by which records can name it. The
// document is a JSON object, and must hold no secret.
//
// Each file holds the policy before the first record that names it. So neither retention nor the loss
// of a file can take the policy from a call that is kept.
func (l *Log) AddPolicy(document string) (hash string, err error) {
	parts, err := policy.Split(document)
	if err != nil {
		return "", err
	}
	hash = parts.Hash()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.policies = slices.DeleteFunc(l.policies, func(known knownPolicy) bool { return known.hash == hash })
	l.policies = append(l.policies[max(0, len(l.policies)+1-maxPolicies):], knownPolicy{hash, parts})
	return hash, nil
}

// statePolicy appends a policy, unless the file has it or it is not known. Log.mu is held.
func (l *Log) statePolicy(now time.Time, hash string) {
	if l.file.stated[hash] {
		return
	}
	i := slices.IndexFunc(l.policies, func(known knownPolicy) bool { return known.hash == hash })
	if i < 0 {
		return
	}
	for _, part := range l.policies[i].parts {
		body := logfile.AppendText(logfile.AppendKind(nil, logfile.KindPolicy), "policy", hash)
		body = logfile.AppendText(logfile.AppendText(body, "agent", part.Agent), "database", part.Database)
		l.append(now, logfile.AppendText(body, "text", part.Text))
	}
	l.file.stated[hash] = true
}
