package server

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/wire"
)

// HTTP stands for listen.http where ports are listed by their protocol.
const HTTP classify.Dialect = "http"

// answerTime is how long a client has to take its answer.
const answerTime = 10 * time.Second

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
	tools := &mcpRoute{gate: s.gate, version: version, inlets: inlets, requests: map[requester]int64{}}
	routes := http.NewServeMux()
	routes.Handle("/mcp", tools)
	routes.Handle("/mcp/{database...}", tools)
	routes.Handle("POST /tokens", s.asIssuer(s.issueToken))
	routes.Handle("DELETE /tokens/{user...}", s.asIssuer(revokeToken))
	return wire.HTTP(s.ctx, routes), inner
}

// logIn ends a request's handshake with verify, or returns an error with its status. Without a handshake
// the request has no login, and advice says how to give one.
func logIn[T any](conn *wire.Conn, handshake *gate.Handshake, verify func(*gate.Handshake, context.Context, string) (T, error), password, advice string) (who T, status int, err error) {
	if err := conn.CheckTLS(); err != nil { // before a client is invited to send a password
		if handshake != nil {
			handshake.Reject(err)
		}
		return who, http.StatusForbidden, err
	}
	if handshake == nil {
		return who, http.StatusUnauthorized, errors.New(advice)
	}
	conn.Answered()
	who, err = verify(handshake, conn.Login(), password)
	switch refusal, refused := errors.AsType[*classify.Refusal](err); {
	case refused && refusal.Rule == classify.RuleDatabase:
		return who, http.StatusNotFound, err
	case refused:
		return who, http.StatusTooManyRequests, err
	case err != nil:
		return who, http.StatusUnauthorized, err
	case !conn.LoggedIn():
		return who, http.StatusRequestTimeout, errors.New("the login took too long; try again")
	}
	return who, http.StatusOK, nil
}

// signed returns an error's text with the gateway's name before it, once.
func signed(err error) string {
	return "selectgate: " + strings.TrimPrefix(err.Error(), "selectgate: ")
}
