package fleet

import "time"

const (
	claimsKey = "claims:" // with an account's name, a hash of its Claims
	// claimsSeconds is how long an account outlasts its latest claim. It is more than any budget's span.
	claimsSeconds = "7200"
)

// Claims are what the gateways have spent and hold of one account, by their ids.
type Claims map[string]string

// A Change is what a gateway writes to one account. With only a name, it just reads.
type Change struct {
	Account string
	// Own replaces this gateway's claim.
	Own string
	// Lost are others' claims, to be put back unless their owners have done so.
	Lost Claims
	// Spent are the ids of others whose claims have run out.
	Spent []string
}

// Exchange makes the changes and reads the accounts, in one step. So of two gateways that claim the
// same thing at once, the later sees the earlier's claim. It also returns the store's time.
func (s *Store) Exchange(changes []Change) ([]Claims, time.Time, error) {
	var writes, reads []command
	for _, change := range changes {
		key, before := s.prefix+claimsKey+change.Account, len(writes)
		if change.Own != "" {
			writes = append(writes, command{"HSET", key, s.self.ID, change.Own})
		}
		for id, claim := range change.Lost {
			writes = append(writes, command{"HSETNX", key, id, claim})
		}
		for _, id := range change.Spent {
			writes = append(writes, command{"HDEL", key, id})
		}
		if len(writes) > before {
			writes = append(writes, command{"EXPIRE", key, claimsSeconds})
		}
		reads = append(reads, command{"HGETALL", key})
	}
	replies, err := s.do(append(append(writes, reads...), command{"TIME"})...)
	if err != nil {
		return nil, time.Time{}, err
	}
	accounts := make([]Claims, len(changes))
	for i := range accounts {
		if accounts[i], err = replies[len(writes)+i].AsStrMap(); err != nil {
			return nil, time.Time{}, s.explain(err)
		}
	}
	now, err := storeTime(replies[len(replies)-1])
	return accounts, now, s.explain(err)
}
