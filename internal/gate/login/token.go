package login

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	// MaxTTL is the longest life of a token.
	MaxTTL = 30 * 24 * time.Hour
	// DefaultTTL is its life if none is asked for.
	DefaultTTL = 15 * time.Minute

	maxTokens = 10000
	// Issuers stop short of that, so that the operator can still make a token.
	maxIssuedTokens = 9000
	// So many times as many may be revoked and yet to expire.
	endedPerToken = 10

	maxPrincipalBytes = 256
	// A token's user name is the start of its agent's, then a random part. MySQL's own limit on
	// user names is 32 characters, and some tools hold to it.
	userPrefixBytes, userRandomBytes = 19, 12

	// refreshInterval is how stale the saved lifetimes may get. It bounds what a token gains from a
	// crash followed by a clock that is set back.
	refreshInterval = time.Minute
	retryInterval   = 5 * time.Second
)

// A Grant describes a token to be made.
type Grant struct {
	Agent     string
	Principal string
	// Account names the budget to draw on, if it is not the agent's.
	Account string
	TTL     time.Duration
	Values  Values
	Narrowing
	Issuer string
}

// A GrantError says why the configuration allows no such token.
type GrantError struct{ error }

// Check says what is wrong with the grant, leaving aside whether its agent exists.
func (g Grant) Check() error {
	if g.TTL < time.Second || g.TTL > MaxTTL {
		return fmt.Errorf("a token's life must be from 1s to %dh, not %s", MaxTTL/time.Hour, g.TTL)
	}
	if !oneLine(g.Principal, maxPrincipalBytes) {
		return fmt.Errorf("a principal must be one line of text, of %d bytes at most", maxPrincipalBytes)
	}
	return cmp.Or(g.Values.check(), g.check())
}

// allows is Check under the configuration in force. The caller holds changing.
func (s *Store) allows(grant Grant) error {
	switch agent := s.agents[grant.Agent]; {
	case agent == nil:
		return fmt.Errorf("there is no agent %q; `selectgate agent list` shows them", grant.Agent)
	case s.isRevoked(agent):
		return fmt.Errorf("the agent %q is revoked; `selectgate agent add NAME --rotate` gives it a new password and lifts that", grant.Agent)
	case !s.mayHaveToken(grant.Agent, grant.Issuer):
		return fmt.Errorf("%q is no issuer for the agent %q", grant.Issuer, grant.Agent)
	}
	return cmp.Or(grant.Check(), grant.fits(s.configured[grant.Agent]))
}

// Issue makes a token, and returns it with its password, which is kept nowhere.
func (s *Store) Issue(grant Grant) (token *Login, password string, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.allows(grant); err != nil {
		return nil, "", GrantError{err}
	}
	most := maxTokens
	if grant.Issuer != "" {
		most = maxIssuedTokens
	}
	s.dropEnded()
	switch {
	case len(s.tokens) >= most:
		return nil, "", fmt.Errorf("there are already %d tokens; revoke some, or give them shorter lives", len(s.tokens))
	case len(s.ended) >= endedPerToken*most:
		return nil, "", fmt.Errorf("%d tokens have been revoked and have yet to expire; wait for that, and give tokens shorter lives", len(s.ended))
	}
	prefix := strings.ToValidUTF8(grant.Agent[:min(len(grant.Agent), userPrefixBytes)], "")
	user := prefix + "-" + strings.ToLower(rand.Text()[:userRandomBytes])
	password = credential.Generate()
	token = &Login{
		User: user, Agent: grant.Agent, Principal: grant.Principal, Account: cmp.Or(grant.Account, grant.Agent),
		Hash:    credential.NewSalted(password, s.salt(user)),
		Expires: s.wall().Add(grant.TTL).UTC(), Values: maps.Clone(grant.Values), Narrowing: grant.Narrowing, Issuer: grant.Issuer,
		live: newLive(), deadline: time.Now().Add(grant.TTL),
	}
	s.mu.Lock()
	s.tokens[user] = token
	s.mu.Unlock()
	if err := s.save(); err != nil {
		token.live.Store(false)
		return nil, "", err
	}
	return token, password, nil
}

// Sweep forgets the tokens that have expired, and brings the file up to date, so that a restart
// with the clock set back does not revive them. Call it about once a second.
func (s *Store) Sweep() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.dropEnded()
	age := time.Since(s.savedAt)
	if s.saveErr != nil && age < retryInterval {
		return s.saveErr
	}
	if s.unsaved || len(s.tokens) > 0 && age >= refreshInterval || statefile.Missing(s.path) {
		return s.save()
	}
	return nil
}

func (s *Store) dropEnded() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endTokens(func(t *Login) bool { return !s.Valid(t) })
	now := s.wall()
	maps.DeleteFunc(s.ended, func(_ string, expires time.Time) bool { return expires.Before(now) })
}

// endTokens ends and forgets the tokens that match. The caller holds both locks.
func (s *Store) endTokens(match func(*Login) bool) {
	for user, token := range s.tokens {
		if match(token) {
			if s.Valid(token) {
				s.ended[user] = token.Expires
			}
			token.live.Store(false)
			delete(s.tokens, user)
			s.unsaved = true
		}
	}
}

// An Agent says how one agent can log in. The JSON names are part of `agent list --json`.
type Agent struct {
	Name        string   `json:"name"`
	Principal   string   `json:"principal"`
	Databases   []string `json:"databases"`
	HasPassword bool     `json:"has_password"`
	Revoked     bool     `json:"revoked"`
	Tokens      []Token  `json:"tokens"`
}

// A Token is a valid token, without its hash.
type Token struct {
	User      string    `json:"user"`
	Principal string    `json:"principal"`
	Expires   time.Time `json:"expires"`
	Set       Values    `json:"set,omitempty"`
	Narrowing
	Issuer string `json:"issuer,omitempty"`
}

// List returns the agents by name, each with its tokens by expiry.
func (s *Store) List() []Agent {
	s.changing.Lock()
	defer s.changing.Unlock()
	tokens := map[string][]Token{}
	for _, t := range slices.SortedFunc(maps.Values(s.tokens), func(a, b *Login) int { return a.Expires.Compare(b.Expires) }) {
		if s.Valid(t) {
			tokens[t.Agent] = append(tokens[t.Agent], Token{User: t.User, Principal: t.Principal, Expires: t.Expires, Set: t.Values, Narrowing: t.Narrowing, Issuer: t.Issuer})
		}
	}
	agents := make([]Agent, 0, len(s.agents))
	for _, name := range slices.Sorted(maps.Keys(s.agents)) {
		login := s.agents[name]
		agents = append(agents, Agent{
			Name: name, Principal: s.configured[name].Principal, Databases: s.configured[name].Databases,
			HasPassword: login.hasPassword(), Revoked: s.isRevoked(login), Tokens: append([]Token{}, tokens[name]...),
		})
	}
	return agents
}
