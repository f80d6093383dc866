package mcp

import (
	"context"
	"net"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

// A Request answers one request of MCP's streamable HTTP, whose login has been proved. There is no MCP
// session: each request brings its login, so there is none that another login could take over, and any
// gateway of a fleet can answer.
type Request struct {
	// Target has the login and the database, and Dial connects to the gateway's own front for them. So
	// a tool call logs in and passes the gate exactly as it does from stdio.
	Target dsn.Target
	Dial   func() (net.Conn, error)
	// Policy decides which tools are offered.
	Policy       *classify.Policy
	MaxBodyBytes int64
	Version      string
}

func (q Request) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := newServer(q.Target, func(context.Context, string, string) (net.Conn, error) { return q.Dial() }, 1)
	s.queries, s.noFreeSQL = q.Policy.Queries, q.Policy.NoFreeSQL
	tools, err := s.tools(r.Context(), q.Version)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return tools }, &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, MaxRequestBodyBytes: q.MaxBodyBytes,
		// That check of Host would turn away a proxy on this machine. A rebound page has an Origin, and no login.
		DisableLocalhostProtection: true,
	}).ServeHTTP(w, r)
}
