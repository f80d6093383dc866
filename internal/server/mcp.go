package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/remark"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/wire"
	"github.com/selectgate/selectgate/wire/mcp"
)

const (
	// spareBytes is room in a request for all but its statement and parameters, whose JSON may be twice their size.
	spareBytes = 64 << 10
	// spareTime is what a request gets beyond the agent's statement_timeout.
	spareTime = time.Minute
)

// An mcpRoute proves and bounds the requests to /mcp, for the path value "database" or else the login's first.
type mcpRoute struct {
	gate    *gate.Gate
	version string
	inlets  map[classify.Dialect]*socket.Inlet

	mu sync.Mutex
	// requests counts those in progress.
	requests map[requester]int64
}

// A requester is an agent, or with user one of its logins.
type requester struct{ agent, user string }

func (m *mcpRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn := wire.ConnOf(r)
	scheme, login, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	user, password, found := strings.Cut(strings.TrimSpace(login), ":")
	var handshake *gate.Handshake
	if found && strings.EqualFold(scheme, "Bearer") {
		handshake = m.gate.Hello(gate.Client{Address: conn.Address(), User: user, Database: r.PathValue("database"), Application: remark.Application})
	}
	visitor, status, err := logIn(conn, handshake, (*gate.Handshake).Verify, password,
		"send the header Authorization: Bearer USER:PASSWORD, with the login of an agent or a token")
	if err != nil {
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Bearer realm="selectgate"`)
		}
		http.Error(w, signed(err), status)
		return
	}
	limits := visitor.Agent.Limits
	for _, bound := range []struct {
		requester
		most int64
	}{{requester{visitor.Agent.Name, user}, visitor.MaxConnections}, {requester{agent: visitor.Agent.Name}, limits.MaxConnections}} {
		defer m.count(bound.requester, -1)
		if m.count(bound.requester, +1) > bound.most {
			refusal := classify.Refuse(classify.RuleRate, "%d requests are in progress (max_connections); retry when one has ended", bound.most)
			http.Error(w, refusal.Error(), http.StatusTooManyRequests)
			return
		}
	}

	deadline := time.Now().Add(limits.StatementTimeout + spareTime)
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	_ = conn.SetWriteDeadline(deadline.Add(answerTime)) // on a closed socket, writes fail anyway
	mcp.Request{
		Target: dsn.Target{
			Dialect: visitor.Dialect, Host: "127.0.0.1", Port: 1, TLS: dsn.TLS{Mode: "disable"}, // Dial takes no address
			User: user, Password: dsn.Secret(password), Database: visitor.Database,
		},
		Dial: func() (net.Conn, error) {
			if inlet := m.inlets[visitor.Dialect]; inlet != nil {
				return inlet.Dial(conn.Address())
			}
			return nil, fmt.Errorf("the gateway serves no %s database", visitor.Dialect)
		},
		Policy: visitor.Agent.Policy, MaxBodyBytes: 2*limits.MaxStatementBytes + spareBytes, Version: m.version,
	}.ServeHTTP(w, r.WithContext(ctx))
}

func (m *mcpRoute) count(key requester, change int64) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	count := m.requests[key] + change
	if m.requests[key] = count; count == 0 {
		delete(m.requests, key)
	}
	return count
}
