package postgres

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/wire"
)

const (
	scramPlain = "SCRAM-SHA-256"
	// scramPlus ties the proof to the gateway's certificate, which keeps out a man in the middle even
	// where the client cannot verify that certificate.
	scramPlus = "SCRAM-SHA-256-PLUS"
)

// login has the client prove its password, and opens its session.
func (f *front) login(conn *wire.Conn, hello *startup, key cancelKey, in *proto.Reader, answers *answers) (*gate.PostgresSession, error) {
	out := answers.out
	handshake := f.gate.Hello(gate.Client{
		Dialect: classify.Postgres, Conn: conn.Socket(), Address: conn.Address(), ID: key.processID(),
		User: hello.user, Database: hello.database, Application: hello.application,
	})
	if err := conn.CheckTLS(); err != nil {
		handshake.Reject(err)
		return nil, proto.Errorf("28000", "%v", err)
	}
	if hello.newer {
		out.Send(&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: version30, UnrecognizedOptions: hello.extensions})
	}
	signature, proved, err := converse(in, out, handshake.Hash().SCRAM(), conn.Certificate())
	if err != nil {
		return nil, err
	}
	conn.Answered()
	session, err := handshake.OpenPostgres(conn.Login(), proved, hello.settings, answers)
	if errors.Is(err, gate.ErrLogin) {
		return nil, proto.Errorf("28P01", "password authentication failed for user %+q", hello.user)
	}
	if err != nil {
		return nil, err
	}
	// Not before now: the signature would tell a guesser that it was right ahead of the gate's delay.
	out.Send(&pgproto3.AuthenticationSASLFinal{Data: []byte(signature)})
	return session, nil
}

// converse runs SCRAM up to the client's proof, and returns the gateway's signature if that is right.
func converse(in *proto.Reader, out *proto.Writer, stored scram.StoredCredentials, shown *x509.Certificate) (signature string, proved bool, err error) {
	server, err := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) { return stored, nil })
	if err != nil {
		return "", false, err
	}
	mechanisms := []string{scramPlain}
	var binding scram.ChannelBinding
	if shown != nil {
		// This fails only for a kind of certificate that RFC 5929 has no hash for.
		if binding, err = scram.NewTLSServerEndpointBinding(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{shown}}); err == nil {
			mechanisms = []string{scramPlus, scramPlain}
		}
	}

	var first pgproto3.SASLInitialResponse
	if err := ask(in, out, &pgproto3.AuthenticationSASL{AuthMechanisms: mechanisms}, &first); err != nil {
		return "", false, err
	}
	if !slices.Contains(mechanisms, first.AuthMechanism) {
		return "", false, violation("the client chose a SASL mechanism that was not offered")
	}
	conversation := server.NewConversationWithChannelBinding(binding)
	if first.AuthMechanism == scramPlus {
		conversation = server.NewConversationWithChannelBindingRequired(binding)
	}
	challenge, err := conversation.Step(string(first.Data))
	if err != nil {
		return "", false, violation("malformed SCRAM message, or one that does not fit the channel binding offered")
	}

	var final pgproto3.SASLResponse
	if err := ask(in, out, &pgproto3.AuthenticationSASLContinue{Data: []byte(challenge)}, &final); err != nil {
		return "", false, err
	}
	signature, wrong := conversation.Step(string(final.Data))
	return signature, wrong == nil && conversation.Valid(), nil
}

// ask sends an authentication request and reads the client's response.
func ask(in *proto.Reader, out *proto.Writer, request pgproto3.BackendMessage, response pgproto3.FrontendMessage) error {
	out.Send(request)
	if err := out.Flush(); err != nil {
		return err
	}
	kind, size, err := in.Next()
	if err != nil {
		return err
	}
	if kind != 'p' || size > maxSmallMessage {
		return violation("expected a SASL response, and got a message of kind %q and %d bytes", kind, size)
	}
	body, err := in.Body(size)
	if err != nil {
		return err
	}
	if response.Decode(body) != nil {
		return violation("malformed SASL response")
	}
	return nil
}
