package login

import (
	"fmt"
	"slices"
)

// maxRevocations bounds how many past passwords are remembered. Those in force are always kept.
const maxRevocations = 10000

// A revocation bars an agent for as long as it has the password that was revoked. So a new password
// is the way back, and going back to an old configuration does not let the old password in.
type revocation struct {
	Agent string `json:"agent"`
	// Password is a fingerprint, or empty if the agent had no password.
	Password string `json:"password"`
	// Key made the fingerprint, if another gateway did.
	Key []byte `json:"key,omitempty"`
}

func (s *Store) fingerprint(agent *Login) string {
	if !agent.hasPassword() {
		return ""
	}
	return agent.Hash.Fingerprint(s.key)
}

func (s *Store) bars(r revocation, agent *Login) bool {
	if r.Key != nil && agent.hasPassword() {
		return r.Password == agent.Hash.Fingerprint(r.Key)
	}
	return r.Password == s.fingerprint(agent)
}

func (s *Store) isRevoked(agent *Login) bool {
	return slices.ContainsFunc(s.revoked, func(r revocation) bool {
		return r.Agent == agent.Agent && s.bars(r, agent)
	})
}

func (s *Store) forgetOutdatedRevocations() {
	before := len(s.revoked)
	excess := before - maxRevocations
	s.revoked = slices.DeleteFunc(s.revoked, func(r revocation) bool {
		agent := s.agents[r.Agent]
		switch {
		case agent != nil && s.bars(r, agent):
			return false
		case agent != nil && r.Password == "": // it has come back with a password
			return true
		default:
			excess--
			return excess >= 0
		}
	})
	s.unsaved = s.unsaved || len(s.revoked) != before
}

// Revoke ends a token, given its user name, or an agent's password and all its tokens. If it returns
// both a login and an error, the revocation is in force but is not yet on disk.
func (s *Store) Revoke(user string) (*Login, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	login := s.revoke(user)
	if login == nil {
		return nil, fmt.Errorf("there is no agent or live token %q; `selectgate agent list` shows them", user)
	}
	return login, s.save()
}

func (s *Store) revoke(user string) *Login {
	s.mu.Lock()
	defer s.mu.Unlock()
	agent := s.agents[user]
	if agent == nil {
		token := s.tokens[user]
		s.endTokens(func(t *Login) bool { return t == token })
		return token
	}
	agent.live.Store(false)
	s.endTokens(func(t *Login) bool { return t.Agent == user })
	if !s.isRevoked(agent) {
		s.revoked = append(s.revoked, revocation{Agent: user, Password: s.fingerprint(agent)})
	}
	return agent
}
