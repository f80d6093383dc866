package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/wire"
	"github.com/selectgate/selectgate/wire/mcp"
)

// HTTP stands for listen.http where ports are listed by their protocol.
const HTTP classify.Dialect = "http"

// httpFront returns the front of listen.http, and the servers through which its tool calls reach the
// fronts of the databases. Those are inside the process, so TLS is the HTTP port's to ask for.
func (s *Server) httpFront(fronts map[classify.Dialect]func(*wire.Conn), version string) (front func(*wire.Conn), inner []*wire.Server) {
	inlets := map[classify.Dialect]*socket.Inlet{}
	for dialect, front := range fronts {
		inlet := socket.NewInlet()
		context.AfterFunc(s.ctx, func() { _ = inlet.Close() }) // which cannot fail
		inlets[dialect] = inlet
		inner = append(inner, &wire.Server{
			Listener: inlet, Front: front, Certificate: s.certificate.Load, AllowPlaintext: func() bool { return true }, Log: s.log,
		})
	}
	tools := mcp.Handler(s.gate, version, func(dialect classify.Dialect, client netip.AddrPort) (net.Conn, error) {
		if inlet := inlets[dialect]; inlet != nil {
			return inlet.Dial(client)
		}
		return nil, fmt.Errorf("the gateway serves no %s database", dialect)
	})
	routes := http.NewServeMux()
	routes.Handle("/mcp", tools)
	routes.Handle("/mcp/{database...}", tools)
	routes.Handle("POST /tokens", s.asIssuer(s.issueToken))
	routes.Handle("DELETE /tokens/{user...}", s.asIssuer(revokeToken))
	return wire.HTTP(s.ctx, routes), inner
}
