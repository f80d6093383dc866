package gate

import (
	"context"
	"errors"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// An Issuer has proved its password. Issuers are no logins, and no login is an issuer: neither
// password opens the other's door.
type Issuer struct {
	*config.Issuer
	gate   *Gate
	client string
}

// VerifyIssuer is Verify for a client that says it is an issuer.
func (h *Handshake) VerifyIssuer(ctx context.Context, password string) (Issuer, error) {
	issuer := Issuer{gate: h.gate, client: h.client.Address.String()}
	err := h.gate.slowly(ctx, h.client, func() bool {
		issuer.Issuer = h.gate.Config().Issuers[h.client.User]
		return issuer.Issuer != nil && issuer.HasPassword(password)
	})
	if err != nil {
		h.Reject(err)
		return Issuer{}, err
	}
	return issuer, nil
}

// operator is what the log calls the issuer. No user of the operating system has a colon in its name.
func (i Issuer) operator() string { return "issuer:" + i.Name }

// Issue makes a token within the issuer's rate. Past that it returns a *classify.Refusal.
func (i Issuer) Issue(grant login.Grant) (*login.Login, string, error) {
	if refusal := i.admit(); refusal != nil {
		return nil, "", refusal
	}
	grant.Issuer, grant.Account = i.Name, ""
	return i.gate.issue(i.operator(), i.client, grant)
}

func (i Issuer) admit() *classify.Refusal {
	account := i.gate.ledger.IssuerAccount(i.Issuer)
	if refusal := account.Connect(); refusal != nil { // which reads what the rest of a fleet has spent
		return refusal
	}
	defer account.Disconnect()
	return account.Admit()
}

// ErrNoToken is the same for a token that does not exist and for another issuer's.
var ErrNoToken = errors.New("this issuer has no live token of that name")

// Revoke ends one of the issuer's own tokens. It has no rate, since it only takes access away.
func (i Issuer) Revoke(user string) (Effect, error) {
	if token := i.gate.logins.Token(user); token == nil || token.Issuer != i.Name {
		return Effect{}, ErrNoToken
	}
	return i.gate.revoke(i.operator(), i.client, user, "")
}
