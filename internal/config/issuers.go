package config

import (
	"crypto/hmac"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

// An Issuer is a backend that may ask for tokens over HTTP.
type Issuer struct {
	Name string
	// Exactly one of Password and PasswordHash is set.
	Password, PasswordHash dsn.Secret
	// Agents are keys of Config.Agents.
	Agents         []string
	MaxTTL         time.Duration
	CallsPerMinute int64
}

// HasPassword reports whether that is the issuer's password.
func (i *Issuer) HasPassword(password string) bool {
	return isPassword(dsn.Secret(password), i.Password, i.PasswordHash)
}

func isPassword(given, password, passwordHash dsn.Secret) bool {
	hash, _ := credential.Parse(string(passwordHash)) // without one, no password matches
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(password))
	return given != "" && (hash.CheckPassword(string(given)) || hmac.Equal(a[:], b[:]))
}

func (r *reader) issuers(n node, c *Config) map[string]*Issuer {
	issuers := map[string]*Issuer{}
	for _, entry := range r.entries(n) {
		issuers[entry.key] = r.issuer(entry, c)
	}
	return issuers
}

func (r *reader) issuer(n node, c *Config) *Issuer {
	i := &Issuer{Name: r.name(n, n.key), MaxTTL: time.Hour, CallsPerMinute: 120}
	r.section(n, keys{
		"password":         func(n node) { i.Password = r.password(n) },
		"password_hash":    func(n node) { i.PasswordHash = r.passwordHash(n) },
		"max_ttl":          bounded(r, &i.MaxTTL, duration, "30d"),
		"calls_per_minute": bounded(r, &i.CallsPerMinute, count, "10000"),
		"agents": func(n node) {
			for _, item := range r.items(n) {
				if agent := c.Agents[r.text(item)]; agent == nil {
					r.failf(item, "%q is not a key under agents; list some of [%s]", r.text(item), strings.Join(slices.Sorted(maps.Keys(c.Agents)), ", "))
				} else {
					i.Agents, agent.Issuers = append(i.Agents, agent.Name), append(agent.Issuers, i.Name)
				}
			}
		},
	})
	switch {
	case (i.Password == "") == (i.PasswordHash == ""):
		r.failf(n, "give exactly one of password and password_hash")
	case len(i.Agents) == 0:
		r.failf(n, "has no agent; add agents: [NAME]")
	case i.MaxTTL < time.Second:
		r.failf(n.child("max_ttl"), "is shorter than any token's life; write at least 1s")
	case strings.Contains(i.Name, ":"):
		r.failf(n, "has a colon in its name, which HTTP Basic cannot send; rename it")
	case c.Agents[i.Name] != nil:
		r.failf(n, "has the name of an agent; rename one")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Agents)) {
		if a := c.Agents[name]; isPassword(a.Password, i.Password, i.PasswordHash) || isPassword(i.Password, a.Password, a.PasswordHash) ||
			i.PasswordHash != "" && i.PasswordHash == a.PasswordHash {
			r.failf(n, "has the password of the agent %s, which could then make its own tokens; give it another", name)
		}
	}
	return i
}

// issuer describes one to the audit log.
func (s *section) issuer(i *Issuer) object {
	s.put("agents", sorted(i.Agents))
	s.put("max_ttl", i.MaxTTL)
	s.put("calls_per_minute", i.CallsPerMinute)
	return s.finish()
}
