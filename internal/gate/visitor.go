package gate

import (
	"context"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// A Visitor has proved a login and opened no session. It can do nothing with this but learn where to open one.
type Visitor struct {
	// Agent is as its sessions on that database would see it.
	Agent *config.Agent
	// Database is the key of the one that it asked for.
	Database string
	Dialect  classify.Dialect
	// MaxConnections is the login's own part of the agent's.
	MaxConnections int64
}

// Verify ends a handshake whose client has sent its password itself and has no dialect, as over HTTP.
// A failure is slowed and recorded as any other. It returns ErrLogin or a *classify.Refusal.
func (h *Handshake) Verify(ctx context.Context, password string) (Visitor, error) {
	visitor, err := h.verify(ctx, password)
	if err != nil {
		h.Reject(err)
	}
	return visitor, err
}

func (h *Handshake) verify(ctx context.Context, password string) (Visitor, error) {
	loaded, agent, err := h.authenticate(ctx, h.Hash().CheckPassword(password))
	if err != nil {
		return Visitor{}, err
	}
	name, refusal := loaded.pickDatabase(h.login.Databases(agent), h.client)
	if refusal != nil {
		return Visitor{}, refusal
	}
	own := agent.Limits
	if h.login.IsToken() {
		own = own.OfToken()
	}
	return Visitor{Agent: h.login.Apply(agent.On(name)), Database: name, Dialect: loaded.Databases[name].Dialect, MaxConnections: own.MaxConnections}, nil
}
