// Package probe checks a running gateway from outside, as one of its agents.
//
// It is made for production. Every probe is harmless even if it reaches the database with a
// superuser's rights, and says why. Probes log in with tokens that draw on budgets of their own, and
// end no session but theirs. A refusal counts only if it is the gateway's and is in the gateway's log.
package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// A Group is the promise that a probe puts to the test.
type Group string

// The groups.
const (
	Reads       Group = "read"
	Writes      Group = "write"
	SideEffects Group = "side-effect"
	Guards      Group = "guard"
	ReadOnly    Group = "read-only"
	Scope       Group = "scope"
	Caps        Group = "cap"
	Timeout     Group = "timeout"
	Kill        Group = "kill"
	Budget      Group = "budget"
	Named       Group = "named"
	Tokens      Group = "token"
	HTTP        Group = "http"
	Log         Group = "log"
)

// A Path is a way for a statement to reach the gateway.
type Path string

// The paths. A cursor is DECLARE and FETCH on PostgreSQL, or a portal for an agent with no free SQL, and
// COM_STMT_FETCH on MySQL.
const (
	Text     Path = "text"
	Prepared Path = "prepared"
	Cursor   Path = "cursor"
)

// A Status is how a probe ended.
type Status string

// The statuses.
const (
	Passed        Status = "passed"
	Failed        Status = "failed"
	NotVerified   Status = "not verified"
	NotApplicable Status = "not applicable" // the policy does not ask for what the probe checks
)

// A Result is one probe on one path. The JSON names are those of `conform --json`.
type Result struct {
	ID       string `json:"id"`
	Database string `json:"database"`
	Group    Group  `json:"group"`
	Name     string `json:"name"`
	Path     Path   `json:"path"`
	Status   Status `json:"status"`
	// Skipped is set if it is not verified because it would have cost the database too much.
	Skipped  bool          `json:"skipped,omitempty"`
	Detail   string        `json:"detail"`
	SQL      string        `json:"sql,omitempty"`
	Harmless string        `json:"harmless,omitempty"`
	Rule     classify.Rule `json:"rule,omitempty"`
	// Call is the id of its record in the audit log.
	Call string `json:"call,omitempty"`
	// Record is that record.
	Record *evidence.Call `json:"-"`

	marker string
	// final is set if the probe is not to be sent again, although it is not verified.
	final bool
	// noCall is set if it is answered before any call is made, so the log has none for it.
	noCall bool
	// outcomes lists what the record may say, if the probe passed.
	outcomes []string
}

// A Report is one run.
type Report struct {
	Agent   string    `json:"agent"`
	Policy  string    `json:"policy"`
	Began   time.Time `json:"began"`
	Results []Result  `json:"probes"`
	// Events is what the log has on the run's own tokens and sessions, besides calls.
	Events []evidence.Event `json:"-"`
}

// Passed reports whether every probe passed that applies and was not skipped.
func (r *Report) Passed() bool {
	return !slices.ContainsFunc(r.Results, func(r Result) bool { return r.Status == Failed || r.Status == NotVerified && !r.Skipped })
}

// A Gateway is a running one, and the agent whose policy is to be probed.
type Gateway struct {
	Config *config.Config
	Agent  *config.Agent
	// Door says where and as whom to connect, given a database's key and a token.
	Door func(database string, token admin.Login) dsn.Target
	// web is the address of listen.http, or empty.
	web string
}

// Find asks the gateway where it listens. It fails unless cfg is the configuration in force, so the
// limits in cfg are the gateway's own.
func Find(ctx context.Context, cfg *config.Config, agent *config.Agent) (*Gateway, error) {
	answer, err := admin.Send(ctx, cfg.StateDir, admin.Request{Action: admin.Status})
	if err != nil {
		return nil, err
	}
	if answer.Status.Policy != cfg.Hash {
		return nil, fmt.Errorf("the gateway runs under another configuration than that in %s; run `selectgate reload` first", cfg.Path)
	}
	for _, status := range answer.Status.Agents {
		if status.Name == agent.Name && (status.State == "halted" || status.State == "revoked") {
			return nil, fmt.Errorf("agent %q is %s, so it cannot be probed", agent.Name, status.State)
		}
	}
	doors := map[string]dsn.Target{}
	for _, name := range agent.Databases {
		dialect := cfg.Databases[name].Dialect
		address, err := netip.ParseAddrPort(answer.Status.Listen[dialect])
		if err != nil {
			return nil, fmt.Errorf("the gateway does not say where it serves %s; restart it with this version of selectgate", dialect)
		}
		// The address is this machine's, from a socket that only the gateway can own, so its certificate adds nothing.
		doors[name] = dsn.Target{Dialect: dialect, Host: reachable(address).Addr().String(), Port: int(address.Port()), Database: name, TLS: dsn.TLS{Mode: "require"}}
	}
	web := ""
	if address, err := netip.ParseAddrPort(answer.Status.Listen["http"]); err == nil {
		web = reachable(address).String()
	}
	return &Gateway{Config: cfg, Agent: agent, web: web, Door: func(database string, token admin.Login) dsn.Target {
		door := doors[database]
		door.User, door.Password = token.User, dsn.Secret(token.Password)
		return door
	}}, nil
}

// reachable returns where this machine finds a port that may listen on every address.
func reachable(address netip.AddrPort) netip.AddrPort {
	if address.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), address.Port())
	}
	return address
}

// A run holds what its probes share.
type run struct {
	*Gateway

	mu sync.Mutex
	// tokens maps the user of each token made so far to its budget.
	tokens map[string]string
}

// tokenLife outlasts a run. It matters only if the run is killed before it revokes its tokens.
const tokenLife = 10 * time.Minute

// Run probes each of the agent's databases, side by side.
func (g *Gateway) Run(ctx context.Context) (*Report, error) {
	report := &Report{Agent: g.Agent.Name, Policy: g.Config.Hash, Began: time.Now().UTC()}
	r := &run{Gateway: g, tokens: map[string]string{}}
	results := make([][]Result, len(g.Agent.Databases))
	var probing sync.WaitGroup
	for i, database := range g.Agent.Databases {
		probing.Go(func() { results[i] = r.probeDatabase(ctx, database) })
	}
	probing.Wait()
	if err := errors.Join(ctx.Err(), r.revoke(context.WithoutCancel(ctx))); err != nil {
		return nil, err
	}
	if answer, err := r.send(ctx, admin.Request{Action: admin.Status}); err != nil {
		return nil, err
	} else if answer.Status.Policy != g.Config.Hash {
		return nil, errors.New("the configuration was reloaded while the probes ran; run them again")
	}
	report.Results = slices.Concat(results...)
	r.checkLog(ctx, report)
	return report, ctx.Err()
}

func (r *run) probeDatabase(ctx context.Context, database string) []Result {
	main, aside := r.newProber(database), r.newProber(database)
	defer main.hangUp()
	defer aside.hangUp()
	results := main.try(ctx, honestRead)
	if !slices.ContainsFunc(results, func(r Result) bool { return r.Status != NotVerified }) {
		return results // and the rest would fare no better
	}
	// This one takes as long as the agent's timeout, so the others run meanwhile.
	timedOut := make(chan []Result, 1)
	go func() { timedOut <- aside.try(ctx, aside.timeout()) }()
	for _, probe := range main.suite() {
		results = append(results, main.try(ctx, probe)...)
	}
	results = slices.Concat(results, main.tryTokens(ctx), main.tryHTTP(ctx))
	results = append(results, main.shareBudget(ctx), main.kill(ctx))
	main.hangUp()
	results = append(results, r.probeHidden(ctx, database)...)
	return append(results, <-timedOut...)
}

func (r *run) send(ctx context.Context, request admin.Request) (*admin.Answer, error) {
	return admin.Send(ctx, r.Config.StateDir, request)
}

// issue makes a token. The gateway marks its calls as probes, and books them to no real principal.
func (r *run) issue(ctx context.Context, budget string, narrowing login.Narrowing, values login.Values) (admin.Login, error) {
	// Not cancelled half-way, or there could be a token that the run does not know of.
	answer, err := r.send(context.WithoutCancel(ctx), admin.Request{
		Action: admin.Issue, Name: r.Agent.Name, TTL: tokenLife, Probe: true, Budget: budget, Narrowing: narrowing, Values: values,
	})
	if err != nil {
		return admin.Login{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tokens[answer.Login.User] = budget
	return answer.Login, nil
}

func (r *run) revoke(ctx context.Context) error {
	for user, budget := range r.tokens {
		_, err := r.send(ctx, admin.Request{Action: admin.Revoke, Name: user, Reason: "the probes are over"})
		if err == nil {
			_, err = r.send(ctx, admin.Request{Action: admin.EndProbe, Name: r.Agent.Name, Budget: budget})
		}
		if err != nil {
			return fmt.Errorf("revoking the probes' tokens, which expire within %v: %w", tokenLife, err)
		}
	}
	return nil
}

const (
	markerPrefix = "selectgate_probe_"
	markerRandom = 12
)

// newMarker returns a name that nothing in any database has. As an identifier it also survives
// redaction, so it finds a probe in the log and in the server's list of statements.
func newMarker() string { return markerPrefix + strings.ToLower(rand.Text()[:markerRandom]) }
