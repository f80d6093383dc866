package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/wire"
)

// maxGrantBytes is room for the largest token that can be made.
const maxGrantBytes = 64 << 10

// An issuerRoute returns a status with what is to be sent as JSON, which may be an error or nil.
type issuerRoute func(gate.Issuer, *http.Request) (status int, answer any)

// asIssuer serves a route to those who log in as an issuer, and reads nobody else's body.
func (s *Server) asIssuer(route issuerRoute) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := wire.ConnOf(r)
		name, password, given := r.BasicAuth()
		var handshake *gate.Handshake
		if given {
			handshake = s.gate.Hello(gate.Client{Address: conn.Address(), User: name, Application: "/tokens"})
		}
		issuer, status, err := logIn(conn, handshake, (*gate.Handshake).VerifyIssuer, password, "log in with HTTP Basic, as one of the configuration's issuers")
		var answer any = err
		if err == nil {
			status, answer = route(issuer, r)
		}
		if err, failed := answer.(error); failed {
			answer = map[string]string{"error": signed(err)}
		}
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Basic realm="selectgate"`)
		}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Content-Type", "application/json")
		_ = conn.SetWriteDeadline(time.Now().Add(answerTime)) // on a closed socket, writes fail anyway
		if w.WriteHeader(status); answer != nil {
			_ = json.NewEncoder(w).Encode(answer) // which fails only if the client has gone
		}
	})
}

func (s *Server) issueToken(issuer gate.Issuer, r *http.Request) (status int, answer any) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxGrantBytes+1))
	if err != nil {
		return http.StatusBadRequest, fmt.Errorf("reading the request: %w", err)
	} else if len(body) > maxGrantBytes {
		return http.StatusRequestEntityTooLarge, fmt.Errorf("the request is longer than %d bytes", maxGrantBytes)
	}
	cfg := s.gate.Config()
	grant, err := readGrant(body, issuer.MaxTTL)
	if err != nil {
		return http.StatusBadRequest, err
	}
	if cfg.Agents[grant.Agent] == nil || !slices.Contains(issuer.Agents, grant.Agent) {
		return http.StatusForbidden, fmt.Errorf("this issuer makes tokens only for %s", strings.Join(issuer.Agents, ", "))
	}
	token, password, err := issuer.Issue(grant)
	if _, wrong := errors.AsType[login.GrantError](err); wrong {
		return http.StatusBadRequest, err
	} else if refusal, refused := errors.AsType[*classify.Refusal](err); refused && refusal.Rule == classify.RuleRate {
		return http.StatusTooManyRequests, err
	} else if err != nil {
		return http.StatusServiceUnavailable, err
	}
	return http.StatusCreated, admin.NewToken(cfg, s.gate.Addresses(), token, password)
}

// readGrant refuses an unknown key and a list that is null, since a narrowing that went unread would
// give a token more than was meant.
func readGrant(body []byte, maxTTL time.Duration) (login.Grant, error) {
	var asked struct {
		Agent, TTL, Principal string
		Set                   map[string]tokenValue
		Queries, Tables       givenList
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&asked)
	if err == nil && (!json.Valid(body) || !utf8.Valid(body)) {
		err = errors.New("it is not one value in UTF-8")
	} else if err == nil && asked.Agent == "" {
		err = errors.New("it names no agent")
	}
	if err != nil {
		return login.Grant{}, fmt.Errorf(`cannot read the request (%w); send JSON such as {"agent": "support", "ttl": "10m", "set": {"customer": "42"}, "queries": ["my_orders"]}`, err)
	}
	grant := login.Grant{
		Agent: asked.Agent, Principal: asked.Principal, TTL: min(login.DefaultTTL, maxTTL), Values: login.Values{},
		Narrowing: login.Narrowing{Queries: asked.Queries, Tables: asked.Tables},
	}
	for key, value := range asked.Set {
		grant.Values[key] = string(value)
	}
	if asked.TTL != "" {
		if err := (*config.Duration)(&grant.TTL).Set(asked.TTL); err != nil {
			return grant, fmt.Errorf("cannot read the ttl; %w", err)
		}
	}
	if grant.TTL > maxTTL {
		return grant, fmt.Errorf("the ttl is over this issuer's max_ttl of %v", maxTTL)
	}
	return grant, grant.Check()
}

// A tokenValue is a JSON string, or a number as it is written.
type tokenValue string

func (v *tokenValue) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, (*string)(v))
	}
	return json.Unmarshal(text, (*json.Number)(v))
}

// A givenList is nil only if its key is left out. null makes an empty one.
type givenList []string

func (l *givenList) UnmarshalJSON(text []byte) error {
	var items []string
	err := json.Unmarshal(text, &items)
	*l = append(givenList{}, items...)
	return err
}

func revokeToken(issuer gate.Issuer, r *http.Request) (status int, answer any) {
	switch effect, err := issuer.Revoke(r.PathValue("user")); {
	case err != nil:
		return http.StatusNotFound, err
	case effect.NotSaved+effect.NotRecorded+effect.NotShared != "":
		return http.StatusAccepted, effect
	default:
		return http.StatusNoContent, nil
	}
}
