package gate

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/upstream"
)

// ErrLogin is a failed login. It is the same for an unknown user and a wrong password.
var ErrLogin = errors.New("password authentication failed")

// A Client is what a front knows of a connection before its login.
type Client struct {
	Dialect classify.Dialect
	// Conn is the socket beneath any TLS. The gate never reads or writes it: it looks whether the
	// client has hung up, and sets deadlines to wake a front whose session must stop.
	Conn net.Conn
	// ID is the process id or connection id that the client is told.
	ID          uint32
	Address     netip.AddrPort
	User        string
	Database    string // empty for the agent's first
	Application string
}

// A Handshake is a login that is not yet proved.
type Handshake struct {
	gate   *Gate
	client Client
	login  *login.Login
	known  bool
}

// maxName bounds what a client can put in the log by way of a name.
const maxName = 128

// Hello starts a login. An unknown user gets a handshake like any other, which no password passes.
func (g *Gate) Hello(client Client) *Handshake {
	found, known := g.logins.Lookup(client.User)
	return &Handshake{gate: g, client: client, login: found, known: known}
}

// Hash returns what the client's proof is to be checked against.
func (h *Handshake) Hash() credential.Hash { return h.login.Hash }

// Reject records a login that the front turned away for a reason of its own, such as missing TLS.
func (h *Handshake) Reject(reason error) {
	h.gate.recordFailedLogin(h.actor(), h.client.User, reason)
}

func (h *Handshake) actor() audit.Actor {
	actor := audit.Actor{
		Client:      h.client.Address.String(),
		Application: clip(h.client.Application, maxName),
		Database:    clip(h.client.Database, maxName),
		Dialect:     string(h.client.Dialect),
	}
	if h.known {
		actor.Agent, actor.Probe = h.login.Agent, h.login.IsProbe()
	}
	return actor
}

// A connector gives a session that is being opened its connection.
type connector func(context.Context, *Session) (connection, error)

// open ends the handshake, and records how. It returns ErrLogin or a *classify.Refusal, or the
// database's own complaint about the client's settings.
func (h *Handshake) open(ctx context.Context, proved bool, connect connector) (*Session, error) {
	s, err := h.admit(ctx, proved)
	if err != nil {
		h.Reject(err)
		return nil, err
	}
	if err := s.start(ctx, connect); err != nil {
		h.Reject(err)
		s.account.Disconnect()
		return nil, err
	}
	return s, nil
}

// authenticate gives the verdict on the login, and returns its agent under the configuration in force.
func (h *Handshake) authenticate(ctx context.Context, proved bool) (r *loadedConfig, agent *config.Agent, err error) {
	err = h.gate.slowly(ctx, h.client, func() bool {
		r = h.gate.inForce.Load()
		agent = r.Agents[h.login.Agent]
		return proved && h.known && agent != nil && h.gate.logins.Valid(h.login)
	})
	return r, agent, err
}

// slowly asks whether a login is right once the client's earlier failures allow it. The wait comes before
// the answer, right or wrong, so that its length gives nothing away.
func (g *Gate) slowly(ctx context.Context, client Client, right func() bool) error {
	address := client.Address.Addr()
	if err := g.throttle.Wait(ctx, address, client.User); err != nil {
		return classify.Refuse(classify.RuleRate, "too many failed logins from this address; retry in a minute")
	}
	if !right() {
		g.throttle.Failed(address, client.User)
		return ErrLogin
	}
	g.throttle.Succeeded(address, client.User)
	return nil
}

func (h *Handshake) admit(ctx context.Context, proved bool) (*Session, error) {
	g := h.gate
	loaded, agent, err := h.authenticate(ctx, proved)
	if err != nil {
		return nil, err
	}
	g.halts.awaitCheck(ctx, agent.Name)
	if refusal := g.halts.refusal(agent.Name); refusal != nil {
		return nil, refusal
	}
	name, refusal := loaded.pickDatabase(h.login.Databases(agent), h.client)
	if refusal != nil {
		return nil, refusal
	}
	s := &Session{
		gate: g, login: h.login, socket: h.client.Conn, id: h.client.ID, actor: h.actor(),
		database: loaded.databases[name], suspended: map[*upstream.Result]*call{},
	}
	s.actor.Session, s.actor.Database = audit.NewID(), name
	s.useConfig(loaded)
	if refusal := s.account.Connect(); refusal != nil {
		return nil, refusal
	}
	return s, nil
}

// pickDatabase finds the login's database that the client means: by its key in the configuration,
// or failing that by the name that it has on its server.
func (r *loadedConfig) pickDatabase(open []string, client Client) (string, *classify.Refusal) {
	if len(open) == 0 {
		return "", classify.Refuse(classify.RuleDatabase, "the agent no longer has any of this token's queries; ask for a new token")
	}
	var names []string
	for _, name := range open {
		if client.Dialect != "" && r.Databases[name].Dialect != client.Dialect {
			continue
		}
		if name == client.Database || client.Database == "" {
			return name, nil
		}
		names = append(names, name)
	}
	for _, name := range names {
		if r.Databases[name].Database == client.Database {
			return name, nil
		}
	}
	if len(names) == 0 {
		return "", classify.Refuse(classify.RuleDatabase, "this agent has no %s database; connect to the gateway's other port", client.Dialect)
	}
	return "", classify.Refuse(classify.RuleDatabase, "database %q is not open to this agent; connect to one of: %s",
		clip(client.Database, maxName), strings.Join(names, ", "))
}

// clip shortens text to at most limit bytes, and marks the cut.
func clip(text string, limit int) string { return logfile.Clip(text, limit) }
