package mcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/wire"
)

const (
	// spareBytes is room in a request for all but its statement and parameters, whose JSON may be twice their size.
	spareBytes = 64 << 10
	// spareTime is what a request gets beyond the agent's statement_timeout, and deliveryTime what its answer gets.
	spareTime    = time.Minute
	deliveryTime = 10 * time.Second
)

// A handler serves MCP's streamable HTTP. It keeps no MCP session: each request brings its login, so
// there is none that another login could take over, and any gateway of a fleet can answer.
type handler struct {
	gate    *gate.Gate
	version string
	enter   func(classify.Dialect, netip.AddrPort) (net.Conn, error)

	mu sync.Mutex
	// requests counts those in progress.
	requests map[requester]int64
}

// A requester is an agent, or with user one of its logins.
type requester struct{ agent, user string }

// Handler answers the requests that [wire.HTTP] passes it, for the path value "database" or else the
// agent's first. enter connects to the gateway's own front for a dialect, on behalf of a client. So a
// tool call logs in and passes the gate exactly as it does from stdio.
func Handler(g *gate.Gate, version string, enter func(classify.Dialect, netip.AddrPort) (net.Conn, error)) http.Handler {
	return &handler{gate: g, version: version, enter: enter, requests: map[requester]int64{}}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn := wire.ConnOf(r)
	visitor, target, status, err := h.logIn(conn, r)
	if err != nil {
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Bearer realm="selectgate"`)
		}
		http.Error(w, err.Error(), status)
		return
	}
	limits := visitor.Agent.Limits
	for _, bound := range []struct {
		requester
		most int64
	}{{requester{visitor.Agent.Name, target.User}, visitor.MaxConnections}, {requester{agent: visitor.Agent.Name}, limits.MaxConnections}} {
		defer h.count(bound.requester, -1)
		if h.count(bound.requester, +1) > bound.most {
			refusal := classify.Refuse(classify.RuleRate, "%d requests are in progress (max_connections); retry when one has ended", bound.most)
			http.Error(w, refusal.Error(), http.StatusTooManyRequests)
			return
		}
	}

	deadline := time.Now().Add(limits.StatementTimeout + spareTime)
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	_ = conn.SetWriteDeadline(deadline.Add(deliveryTime)) // on a closed socket, writes fail anyway
	dial := func(context.Context, string, string) (net.Conn, error) {
		return h.enter(visitor.Dialect, conn.Address())
	}
	s := newServer(target, dial, 1)
	s.queries, s.noFreeSQL = visitor.Agent.Policy.Queries, visitor.Agent.Policy.NoFreeSQL
	tools, err := s.tools(ctx, h.version)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return tools }, &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, MaxRequestBodyBytes: 2*limits.MaxStatementBytes + spareBytes,
		// That check of Host would turn away a proxy on this machine. A rebound page has an Origin, and no login.
		DisableLocalhostProtection: true,
	}).ServeHTTP(w, r.WithContext(ctx))
}

// logIn returns where the request's tool calls are to connect, or an error with its status.
func (h *handler) logIn(conn *wire.Conn, r *http.Request) (_ gate.Visitor, _ dsn.Target, status int, err error) {
	fail := func(status int, err error) (gate.Visitor, dsn.Target, int, error) {
		return gate.Visitor{}, dsn.Target{}, status, err
	}
	scheme, login, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	user, password, found := strings.Cut(strings.TrimSpace(login), ":")
	if !found || !strings.EqualFold(scheme, "Bearer") {
		if err := conn.CheckTLS(); err != nil { // before the client is invited to send a password
			return fail(http.StatusForbidden, err)
		}
		return fail(http.StatusUnauthorized, errors.New("selectgate: send the header Authorization: Bearer USER:PASSWORD, with the login of an agent or a token"))
	}
	handshake := h.gate.Hello(gate.Client{Address: conn.Address(), User: user, Database: r.PathValue("database"), Application: application})
	if err := conn.CheckTLS(); err != nil {
		handshake.Reject(err)
		return fail(http.StatusForbidden, err)
	}
	conn.Answered()
	visitor, err := handshake.Verify(conn.Login(), password)
	switch refusal, refused := errors.AsType[*classify.Refusal](err); {
	case refused && refusal.Rule == classify.RuleDatabase:
		return fail(http.StatusNotFound, err)
	case refused:
		return fail(http.StatusTooManyRequests, err)
	case err != nil:
		return fail(http.StatusUnauthorized, fmt.Errorf("selectgate: %w", err))
	case !conn.LoggedIn():
		return fail(http.StatusRequestTimeout, errors.New("selectgate: the login took too long; try again"))
	}
	return visitor, dsn.Target{
		Dialect: visitor.Dialect, Host: "127.0.0.1", Port: 1, TLS: dsn.TLS{Mode: "disable"}, // enter takes no address
		User: user, Password: dsn.Secret(password), Database: visitor.Database,
	}, 0, nil
}

func (h *handler) count(key requester, change int64) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	count := h.requests[key] + change
	if h.requests[key] = count; count == 0 {
		delete(h.requests, key)
	}
	return count
}
