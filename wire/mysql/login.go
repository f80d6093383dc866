package mysql

import (
	"cmp"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/wire"
)

// offered are the gateway's capabilities. Among those left out are LOCAL_FILES, compression and query
// attributes. LONG_PASSWORD turns MariaDB's extensions off, so a greeting as MariaDB goes without it.
const offered = protocol.CLIENT_LONG_PASSWORD | protocol.CLIENT_FOUND_ROWS | protocol.CLIENT_LONG_FLAG |
	protocol.CLIENT_CONNECT_WITH_DB | protocol.CLIENT_IGNORE_SPACE | protocol.CLIENT_PROTOCOL_41 |
	protocol.CLIENT_INTERACTIVE | protocol.CLIENT_SSL | protocol.CLIENT_TRANSACTIONS | protocol.CLIENT_SECURE_CONNECTION |
	protocol.CLIENT_MULTI_STATEMENTS | protocol.CLIENT_MULTI_RESULTS | protocol.CLIENT_PS_MULTI_RESULTS |
	protocol.CLIENT_PLUGIN_AUTH | protocol.CLIENT_CONNECT_ATTRS | protocol.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA |
	protocol.CLIENT_SESSION_TRACK | protocol.CLIENT_DEPRECATE_EOF

const (
	// unknownVersion greets a client while no database has been reached, whose login then fails.
	unknownVersion = "8.4.0-selectgate"
	// maxLoginPacket has room for the 64 KiB of attributes that servers allow.
	maxLoginPacket = 66 << 10
	scrambleSize   = 20
	// defaultCollation is utf8mb4_general_ci, which both servers have. Some clients adopt it.
	defaultCollation = 45

	errSecureTransportRequired = 3159
)

// A login is a connection on its way to being a client.
type login struct {
	conn     *wire.Conn
	out      *proto.Writer
	scramble []byte
}

// logIn returns nil if the client was turned away, which it has then been told.
func logIn(g *gate.Gate, conn *wire.Conn, id uint32) *client {
	l := login{conn: conn, out: proto.NewWriter(conn, 256), scramble: []byte(rand.Text()[:scrambleSize])}
	c, err := l.run(g, id)
	if err != nil {
		if failure := loginError(err); failure != nil {
			l.out.Fail(failure)
			_ = l.out.Flush() // the connection ends either way
		}
	}
	return c
}

// loginError returns what to tell the client, or nil if the connection itself has failed.
func loginError(err error) *proto.Error {
	_, refused := errors.AsType[*classify.Refusal](err)
	_, worded := errors.AsType[*proto.Error](err)
	switch {
	case refused, worded:
		return proto.ErrorFor(err)
	case errors.Is(err, wire.ErrPlaintext):
		return proto.Errorf(errSecureTransportRequired, "%v", err)
	case errors.Is(err, proto.ErrMalformed):
		return proto.Errorf(protocol.ER_HANDSHAKE_ERROR, "Bad handshake")
	default:
		return framingError(err)
	}
}

func (l *login) run(g *gate.Gate, id uint32) (*client, error) {
	ctx := l.conn.Login()
	version := cmp.Or(g.MySQLVersion(ctx), unknownVersion)
	hello, err := l.greet(version, id)
	if err != nil {
		return nil, err
	}
	handshake := g.Hello(gate.Client{
		Dialect: classify.MySQL, Conn: l.conn.Socket(), Address: l.conn.Address(),
		User: hello.user, Database: hello.database, Application: cmp.Or(hello.program, hello.driver),
	})
	proved := false
	if err = l.conn.CheckTLS(); err == nil {
		proved, err = l.prove(&hello, handshake.Hash())
	}
	if err != nil {
		handshake.Reject(err)
		return nil, err
	}
	l.conn.Answered()
	session, err := handshake.OpenMySQL(ctx, proved, gate.MySQLOptions{
		ID: id, Collation: hello.collation, Database: hello.database, SessionTrack: hello.has(protocol.CLIENT_SESSION_TRACK),
		MultiStatements: hello.has(protocol.CLIENT_MULTI_STATEMENTS), IgnoreSpace: hello.has(protocol.CLIENT_IGNORE_SPACE),
		ExtendedMetadata: hello.extensions&proto.ExtendedMetadata != 0,
	})
	if errors.Is(err, gate.ErrLogin) {
		return nil, accessDenied(hello, l.conn.Address().Addr().String())
	}
	if err != nil {
		return nil, err
	}
	if !l.conn.LoggedIn() {
		session.Close()
		return nil, classify.Refuse(classify.RuleTimeout, "the login took too long; connect again")
	}
	c := &client{
		session: session, statements: map[uint32]*statement{},
		in: proto.NewReader(l.conn, readBuffer), out: proto.NewWriter(l.conn, writeBuffer),
	}
	c.out.Sequence, c.out.NoEOF = l.out.Sequence, hello.has(protocol.CLIENT_DEPRECATE_EOF)
	c.out.MariaDB = strings.Contains(version, "MariaDB")
	c.holdsBack = hello.driver == missesErrors
	if hello.plugin == protocol.AUTH_CACHING_SHA2_PASSWORD {
		c.out.Frame([]byte{protocol.MORE_DATE_HEADER, protocol.CACHE_SHA2_FAST_AUTH})
	}
	return c, c.ok(nil)
}

func accessDenied(hello response, host string) error {
	using := "YES"
	if len(hello.proof) == 0 {
		using = "NO"
	}
	return proto.Errorf(protocol.ER_ACCESS_DENIED_ERROR, "Access denied for user '%.64s'@'%s' (using password: %s)", hello.user, host, using)
}

// exchange sends a packet, and reads the client's reply.
func (l *login) exchange(packet []byte) ([]byte, error) {
	l.out.Frame(packet)
	if err := l.out.Flush(); err != nil {
		return nil, err
	}
	return l.read()
}

func (l *login) read() ([]byte, error) {
	return proto.ReadExactly(l.conn, &l.out.Sequence, maxLoginPacket)
}

// greet sends the greeting and returns the client's response, having started TLS if it asks.
func (l *login) greet(version string, id uint32) (response, error) {
	capabilities, extensions := offered, uint32(0)
	if strings.Contains(version, "MariaDB") {
		capabilities, extensions = offered&^protocol.CLIENT_LONG_PASSWORD, proto.ExtendedMetadata
	}
	greeting := append([]byte{protocol.ClassicProtocolVersion}, version+"\x00"...)
	greeting = binary.LittleEndian.AppendUint32(greeting, id)
	greeting = append(append(greeting, l.scramble[:8]...), 0)
	greeting = binary.LittleEndian.AppendUint16(greeting, uint16(capabilities&0xffff))
	greeting = binary.LittleEndian.AppendUint16(append(greeting, defaultCollation), protocol.SERVER_STATUS_AUTOCOMMIT)
	greeting = binary.LittleEndian.AppendUint16(greeting, uint16(capabilities>>16))
	greeting = binary.LittleEndian.AppendUint32(append(append(greeting, scrambleSize+1), proto.Mark...), extensions)
	greeting = append(append(greeting, l.scramble[8:]...), "\x00"+protocol.AUTH_CACHING_SHA2_PASSWORD+"\x00"...)
	packet, err := l.exchange(greeting)
	if err == nil && asksForTLS(packet) {
		if err = l.conn.StartTLS(); err == nil {
			packet, err = l.read()
		}
	}
	if err != nil {
		return response{}, err
	}
	return parseResponse(packet, extensions)
}

// proofSizes has the password plugins that are served.
var proofSizes = map[string]int{protocol.AUTH_NATIVE_PASSWORD: sha1.Size, protocol.AUTH_CACHING_SHA2_PASSWORD: sha256.Size}

// prove checks the client's proof, asking for another if it has none in a form that is served. What is
// sent depends on the client's packets alone, so it says nothing of the user. The stored hash always
// serves caching_sha2_password's fast path, so the password itself is never asked for.
func (l *login) prove(hello *response, hash credential.Hash) (bool, error) {
	size, served := proofSizes[hello.plugin]
	if (!served || len(hello.proof) != size) && hello.has(protocol.CLIENT_PLUGIN_AUTH) {
		if !served {
			hello.plugin = protocol.AUTH_CACHING_SHA2_PASSWORD
		}
		var err error
		if hello.proof, err = l.exchange([]byte("\xfe" + hello.plugin + "\x00" + string(l.scramble) + "\x00")); err != nil {
			return false, err
		}
	}
	if hello.plugin == protocol.AUTH_NATIVE_PASSWORD {
		return hash.CheckNative(l.scramble, hello.proof), nil
	}
	// Some drivers hash the NUL after the scramble too, and count on a server to fall back to RSA.
	exact, withNUL := hash.CheckSHA2(l.scramble, hello.proof), hash.CheckSHA2([]byte(string(l.scramble)+"\x00"), hello.proof)
	return exact || withNUL, nil
}
