// Package login knows who may log in: the configuration's agents, and the tokens made for them.
//
// Someone without the password cannot tell a real user name from an invented one. A login that has
// ended never becomes valid again, whatever the clock does while the gateway runs. Only hashes are stored.
package login

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// FileName is the store's file in the state folder.
const FileName = "logins.json"

const fileVersion = 1

// A Login is a user name with its password's hash. It is never changed once made.
type Login struct {
	User  string
	Agent string
	// Principal is a token's own, or empty for the agent's.
	Principal string
	// Account names the budget that it draws on.
	Account string
	Hash    credential.Hash
	// Expires is zero for an agent's own password.
	Expires time.Time
	Values  Values
	Narrowing
	// Issuer is the one that asked for a token, or empty if an operator did.
	Issuer string

	// applied keeps what Apply made last, so that a token's sessions share their cached verdicts.
	applied atomic.Pointer[appliedAgent]
	// live is cleared, for good, when the login ends. A decoy has none.
	live *atomic.Bool
	// deadline is Expires on the monotonic clock. Whichever comes first ends a token.
	deadline time.Time
}

// IsToken reports whether the login is a token, and not an agent's own password.
func (l *Login) IsToken() bool { return !l.Expires.IsZero() }

// ProbePrefix starts the Account of a token that checks a deployment. Only the control socket can choose an account.
const ProbePrefix = "\tprobe "

// IsProbe reports whether the login is such a token.
func (l *Login) IsProbe() bool { return strings.HasPrefix(l.Account, ProbePrefix) }

func newLive() *atomic.Bool {
	live := new(atomic.Bool)
	live.Store(true)
	return live
}

// A Store holds the logins of one state folder, whose lock the caller must hold to change them.
// It is safe for concurrent use.
type Store struct {
	path string
	wall func() time.Time
	// key makes the fingerprints. It never changes, so neither do they.
	key []byte
	// saltKey makes the salts. It is the same key, until a fleet has given its own.
	saltKey atomic.Pointer[[]byte]

	// changing is held through a change and its save, and guards the fields below it. The maps also
	// need mu to be written, so that Lookup never waits for the disk.
	changing   sync.Mutex
	unsaved    bool
	savedAt    time.Time
	saveErr    error
	revoked    []revocation // oldest first
	configured map[string]*config.Agent
	// ended has the tokens that were ended early, with their expiry. A fleet may still hold them.
	ended map[string]time.Time

	mu sync.RWMutex
	// agents has every configured agent. One with no password, or a revoked one, is not live.
	agents map[string]*Login
	tokens map[string]*Login
}

type savedStore struct {
	Key     []byte               `json:"key"`
	Saved   time.Time            `json:"saved"`
	Tokens  []savedToken         `json:"tokens"`
	Revoked []revocation         `json:"revoked"`
	SaltKey []byte               `json:"salt_key,omitempty"`
	Ended   map[string]time.Time `json:"ended,omitempty"`
	// WithTerms are kept apart, so that a release which knows none drops them rather than take them for plain tokens.
	WithTerms []savedToken `json:"tokens_with_terms,omitempty"`
}

type savedToken struct {
	User      string    `json:"user"`
	Agent     string    `json:"agent"`
	Principal string    `json:"principal"`
	Account   string    `json:"account"`
	Hash      string    `json:"hash"`
	Expires   time.Time `json:"expires"`
	Values    Values    `json:"values,omitempty"`
	Narrowing
	Issuer string `json:"issuer,omitempty"`
	// Left is how long it had to live when saved. After the clock was set back, Expires overstates that.
	Left time.Duration `json:"left_ns"`
}

// hasTerms reports whether a token has values, a narrowing or an issuer.
func (l *Login) hasTerms() bool { return len(l.Values) > 0 || l.Narrows() || l.Issuer != "" }

func (l *Login) saved(left time.Duration) savedToken {
	return savedToken{
		User: l.User, Agent: l.Agent, Principal: l.Principal, Account: l.Account, Hash: l.Hash.Encode(), Expires: l.Expires,
		Values: l.Values, Narrowing: l.Narrowing, Issuer: l.Issuer, Left: left,
	}
}

func (t savedToken) login(left time.Duration) (*Login, error) {
	hash, err := credential.Parse(t.Hash)
	return &Login{
		User: t.User, Agent: t.Agent, Principal: t.Principal, Account: t.Account, Hash: hash, Expires: t.Expires,
		Values: t.Values, Narrowing: t.Narrowing, Issuer: t.Issuer, live: newLive(), deadline: time.Now().Add(left),
	}, err
}

// Open reads the saved tokens and revocations. Configure must follow.
func Open(stateDir string) (*Store, error) { return open(stateDir, time.Now) }

func open(stateDir string, wall func() time.Time) (*Store, error) {
	s, err := read(stateDir, wall)
	if err != nil || !s.unsaved {
		return s, err
	}
	return s, s.save()
}

// Inspect reads a state folder without writing to it, for List.
func Inspect(stateDir string, agents map[string]*config.Agent) ([]Agent, error) {
	s, err := read(stateDir, time.Now)
	if err != nil {
		return nil, err
	}
	if err := s.configure(agents); err != nil {
		return nil, err
	}
	return s.List(), nil
}

func read(stateDir string, wall func() time.Time) (*Store, error) {
	s := &Store{
		path:    filepath.Join(stateDir, FileName),
		wall:    func() time.Time { return wall().Round(0) },
		savedAt: time.Now(),
		tokens:  map[string]*Login{},
	}
	saved := savedStore{Ended: map[string]time.Time{}}
	if err := statefile.Read(s.path, fileVersion, &saved); err != nil {
		return nil, fmt.Errorf("reading the logins: %w; restore the file, or delete it, which ends every token and lifts every revocation", err)
	}
	if s.key, s.revoked = saved.Key, saved.Revoked; s.key == nil {
		s.key, s.unsaved = make([]byte, sha256.Size), true
		rand.Read(s.key)
	}
	if s.ended = saved.Ended; saved.SaltKey == nil {
		saved.SaltKey = s.key
	}
	s.saltKey.Store(&saved.SaltKey)
	downtime := s.wall().Sub(saved.Saved)
	for _, t := range slices.Concat(saved.Tokens, saved.WithTerms) {
		token, err := t.login(t.Left - downtime)
		if err != nil {
			return nil, fmt.Errorf("reading the token %q in %s: %w", t.User, s.path, err)
		}
		// If the clock went back while the gateway was stopped, nothing says how old the tokens are.
		if downtime < 0 || downtime >= t.Left {
			s.unsaved = true
			continue
		}
		s.tokens[t.User] = token
	}
	return s, nil
}

// save writes the file. The caller holds changing.
func (s *Store) save() error {
	saved := savedStore{Key: s.key, Saved: s.wall(), Revoked: s.revoked, SaltKey: *s.saltKey.Load(), Ended: s.ended}
	for _, t := range s.tokens {
		list := &saved.Tokens
		if t.hasTerms() {
			list = &saved.WithTerms
		}
		if s.Valid(t) {
			*list = append(*list, t.saved(min(time.Until(t.deadline), t.Expires.Sub(saved.Saved))))
		}
	}
	err := statefile.Write(s.path, fileVersion, saved)
	if err != nil {
		err = fmt.Errorf("saving the logins: %w", err)
	}
	s.unsaved, s.savedAt, s.saveErr = err != nil, time.Now(), err
	return err
}

// Configure puts the agents in force. The logins of an agent that is gone end, tokens included, and
// so do a password that has changed and the tokens of an issuer that is gone. After an error nothing has changed.
func (s *Store) Configure(agents map[string]*config.Agent) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.configure(agents); err != nil {
		return err
	}
	if s.unsaved {
		_ = s.save() // a full disk must not keep a removed agent in; Sweep tries again, and reports
	}
	return nil
}

func (s *Store) configure(agents map[string]*config.Agent) error {
	logins := make(map[string]*Login, len(agents))
	for name, agent := range agents {
		hash, err := s.hash(name, agent)
		if err != nil {
			return fmt.Errorf("agent %q: password_hash: %w", name, err)
		}
		logins[name] = &Login{User: name, Agent: name, Account: name, Hash: hash, live: newLive()}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for name, old := range s.agents {
		if next := logins[name]; next != nil && s.fingerprint(next) == s.fingerprint(old) {
			next.live = old.live
		} else {
			old.live.Store(false)
		}
	}
	s.agents, s.configured = logins, agents
	s.enforceRevocations()
	return nil
}

// enforceRevocations ends the logins that are revoked or have lost their password. The caller holds both locks.
func (s *Store) enforceRevocations() {
	s.forgetOutdatedRevocations()
	for _, login := range s.agents {
		if !login.hasPassword() || s.isRevoked(login) {
			login.live.Store(false)
		}
	}
	s.endTokens(func(t *Login) bool { return !s.mayHaveToken(t.Agent, t.Issuer) })
}

// mayHaveToken reports whether the agent is in force, and with it the issuer, if there is one.
func (s *Store) mayHaveToken(agent, issuer string) bool {
	login := s.agents[agent]
	return login != nil && !s.isRevoked(login) && (issuer == "" || slices.Contains(s.configured[agent].Issuers, issuer))
}

func (s *Store) hash(name string, agent *config.Agent) (credential.Hash, error) {
	switch {
	case agent.PasswordHash != "":
		return credential.Parse(string(agent.PasswordHash))
	case agent.Password != "":
		// With a random salt, a restart would change it for real users and not for decoys.
		return credential.NewSalted(string(agent.Password), s.salt(name)), nil
	default:
		return credential.Hash{}, nil
	}
}

func (l *Login) hasPassword() bool { return l.Hash != credential.Hash{} }

func (s *Store) salt(user string) credential.Salt {
	mac := hmac.New(sha256.New, *s.saltKey.Load())
	mac.Write([]byte("salt of " + user))
	return credential.Salt(mac.Sum(nil))
}

// Lookup returns the login of that name. If there is none that is valid, it returns false and a
// decoy, which no password matches. Go through the whole handshake with it all the same.
func (s *Store) Lookup(user string) (*Login, bool) {
	s.mu.RLock()
	login := s.agents[user]
	if login == nil {
		login = s.tokens[user]
	}
	s.mu.RUnlock()

	// The decoy is made either way, so that both answers take as long. A revoked agent keeps its salt.
	salt := s.salt(user)
	if login != nil && login.hasPassword() {
		salt = login.Hash.Salt()
	}
	decoy := &Login{User: user, Hash: credential.Decoy(salt)}
	if !s.Valid(login) {
		return decoy, false
	}
	return login, true
}

// Token returns the valid token with that user name, or nil. It is not for a handshake.
func (s *Store) Token(user string) *Login {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if token := s.tokens[user]; s.Valid(token) {
		return token
	}
	return nil
}

// Valid reports whether a login that Lookup returned is still good. It takes no lock.
func (s *Store) Valid(login *Login) bool {
	if login == nil || login.live == nil {
		return false
	}
	if login.IsToken() && (time.Until(login.deadline) <= 0 || !s.wall().Before(login.Expires)) {
		login.live.Store(false)
	}
	return login.live.Load()
}
