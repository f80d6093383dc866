// Package config reads and checks the configuration. A Config that Load returns is whole and valid,
// has every default filled in, and is never changed afterwards.
package config

import (
	"net/netip"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

// Config is one version of the configuration.
type Config struct {
	// Path is the file that it came from, or empty.
	Path string
	// Policy is what the audit log is told of it, as JSON, and Hash identifies that. No secret goes into either.
	Policy    string
	Hash      string
	StateDir  string
	Listen    Listen
	TLS       TLS
	Audit     Audit
	Limits    Limits
	Databases map[string]dsn.Target
	Queries   map[string]*classify.Query
	Agents    map[string]*Agent
	Issuers   map[string]*Issuer
	Fleet     Fleet
	OTLP      OTLP
	// Proxies is listen.trusted_proxies.
	Proxies []netip.Prefix

	lines map[place]int
}

// Listen holds the addresses to serve on. One that is empty is not opened.
type Listen struct {
	Postgres, MySQL, HTTP, Metrics string
}

// TLS configures the clients' leg.
type TLS struct {
	CertFile, KeyFile string
	AllowPlaintext    bool
}

// Audit configures the log.
type Audit struct {
	// Redact is audit.literals: redact.
	Redact bool
	// KeepErrors is audit.errors: keep.
	KeepErrors bool
	// Retention is zero to keep everything.
	Retention time.Duration
}

// An Agent is one client identity with its policy.
type Agent struct {
	Name string
	// At most one of Password and PasswordHash is set. With neither, the agent logs in by tokens only.
	Password     dsn.Secret
	PasswordHash dsn.Secret
	Principal    string
	// Databases are keys of Config.Databases, in the order written.
	Databases []string
	Policy    *classify.Policy
	Limits    Limits
	// Issuers are the keys of Config.Issuers that may ask for its tokens.
	Issuers []string

	onDatabase map[string]*Agent // see On
}

// Limits are an agent's limits. Only MaxCost and MaxSessionMemory can be zero, which means unset.
type Limits struct {
	StatementTimeout         time.Duration
	IdleInTransactionTimeout time.Duration
	MaxTransactionTime       time.Duration
	MaxPrepared              int64
	MaxRows                  int64
	MaxBytes                 int64
	Truncate                 bool // on_overflow: truncate
	MaxStatementBytes        int64
	MaxCost                  float64
	MaxSessionMemory         int64 // the classifier takes it from the agent's Policy

	MaxConnections    int64
	MaxRunning        int64
	CallsPerMinute    int64
	RefusalsPerMinute int64
	RowsPerHour       int64
	BytesPerHour      int64
	TimePerHour       time.Duration
	LogBytesPerHour   int64

	// PerToken holds what limits.per_token sets of the last group, or is nil. See OfToken.
	PerToken *Limits
}
