package login

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/gate/fleet"
)

// The facts that a fleet holds about logins. The values are JSON.
const (
	saltFact    = "salt"     // the key that every gateway makes its salts with
	tokenFact   = "token:"   // with a user name, a savedToken
	endedFact   = "ended:"   // with a user name, when that token would have expired
	revokedFact = "revoked:" // with an agent and a fingerprint, a revocation with its Key

	// termsFact is tokenFact for a token with terms, which a release that knows none must not admit.
	termsFact = "token-with-terms:"
)

// Merge takes in a fleet's tokens and revocations. It returns those of its own that the fleet lacks,
// and the names of the facts that no longer matter. An ending always wins over a token, so a gateway
// or a store that is behind revives nothing. Sweep saves the result.
func (s *Store) Merge(facts fleet.Facts, storeNow time.Time) (missing fleet.Facts, obsolete []string, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.learnEndings(facts); err != nil {
		return nil, nil, err
	}
	if err := s.learnSalt(facts); err != nil {
		return nil, nil, err
	}
	// A token lives only while both clocks say so, and is forgotten only when neither does.
	early, late := s.wall(), storeNow
	if late.Before(early) {
		early, late = late, early
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enforceRevocations()
	s.endTokens(func(t *Login) bool { return !s.ended[t.User].IsZero() })
	// A gateway posts its revocations with its tokens. So where the store lacks one, the agent's tokens
	// there were made without knowledge of it, and a new password since then must not save them.
	unheard := map[string]bool{}
	for _, r := range s.revoked {
		unheard[r.Agent] = unheard[r.Agent] || facts[r.fact()] == ""
	}
	for name, value := range facts {
		user, isToken := strings.CutPrefix(name, tokenFact)
		if !isToken {
			user, isToken = strings.CutPrefix(name, termsFact)
		}
		if !isToken {
			continue
		}
		var t savedToken
		if err := decodeFact(name, value, &t); err != nil {
			return nil, nil, err
		}
		switch {
		case !s.ended[user].IsZero(), t.Expires.Before(early):
			obsolete = append(obsolete, name)
		case s.tokens[user] != nil, !late.Before(t.Expires):
		case unheard[t.Agent]:
			s.ended[user], s.unsaved = t.Expires, true
			obsolete = append(obsolete, name)
		case !s.mayHaveToken(t.Agent, t.Issuer): // a reload may yet bring the agent, its new password or the issuer
		default:
			token, err := t.login(t.Expires.Sub(late))
			if err != nil {
				return nil, nil, fmt.Errorf("the fleet's store has a damaged %q: %w", name, err)
			}
			s.tokens[user], s.unsaved = token, true
		}
	}
	for user, expires := range s.ended {
		if expires.Before(early) {
			delete(s.ended, user)
			obsolete = append(obsolete, endedFact+user)
		}
	}
	return s.missingFrom(facts), obsolete, nil
}

func decodeFact(name, value string, into any) error {
	if err := json.Unmarshal([]byte(value), into); err != nil {
		return fmt.Errorf("the fleet's store has a damaged %q: %w", name, err)
	}
	return nil
}

func (s *Store) learnEndings(facts fleet.Facts) error {
	known := map[string]bool{}
	for _, r := range s.revoked {
		known[r.fact()] = true
	}
	for name, value := range facts {
		if user, ok := strings.CutPrefix(name, endedFact); ok && s.ended[user].IsZero() {
			var expires time.Time
			if err := decodeFact(name, value, &expires); err != nil {
				return err
			}
			s.ended[user], s.unsaved = expires, true
		} else if strings.HasPrefix(name, revokedFact) && !known[name] {
			var r revocation
			if err := decodeFact(name, value, &r); err != nil {
				return err
			}
			s.revoked, s.unsaved = append(s.revoked, r), true
		}
	}
	return nil
}

// learnSalt makes a user's salt the same on every gateway. Were it not, a client could tell a decoy,
// whose salt would vary with the gateway, from an agent with a password_hash, whose salt would not.
func (s *Store) learnSalt(facts fleet.Facts) error {
	value, ok := facts[saltFact]
	if !ok {
		return nil
	}
	var key []byte
	if err := decodeFact(saltFact, value, &key); err != nil || bytes.Equal(key, *s.saltKey.Load()) {
		return err
	}
	s.saltKey.Store(&key)
	s.unsaved = true
	return s.configure(s.configured)
}

func (s *Store) missingFrom(facts fleet.Facts) fleet.Facts {
	missing := fleet.Facts{}
	offer := func(name string, value any) {
		if _, ok := facts[name]; !ok {
			text, _ := json.Marshal(value) // the same values have been read from JSON, or are saved as it
			missing[name] = string(text)
		}
	}
	offer(saltFact, s.saltKey.Load())
	for user, token := range s.tokens {
		kind := tokenFact
		if token.hasTerms() {
			kind = termsFact
		}
		if s.Valid(token) {
			offer(kind+user, token.saved(0))
		}
	}
	for user, expires := range s.ended {
		offer(endedFact+user, expires)
	}
	for _, r := range s.revoked {
		if r.Key == nil {
			r.Key = slices.Clone(s.key)
		}
		offer(r.fact(), r)
	}
	return missing
}

func (r revocation) fact() string { return revokedFact + r.Agent + ":" + r.Password }
