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
	l := login{conn: conn, out: proto.NewWriter(conn), scramble: []byte(rand.Text()[:scrambleSize])}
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
		Dialect: classify.MySQL, Conn: l.conn.Socket(), ID: id, Address: l.conn.Address(),
		User: hello.user, Database: hello.database, Application: cmp.Or(hello.program, hello.driver),
	})
	proved := false
	if err = l.conn.CheckTLS(); err == nil {
		proved, err = prove(&hello, handshake.Hash(), l.scramble, l.exchange)
	}
	if err != nil {
		handshake.Reject(err)
		return nil, err
	}
	l.conn.Answered()
	c := &client{
		hello: hello, hash: handshake.Hash(), scramble: l.scramble, host: l.conn.Address().Addr().String(),
		statements: map[uint32]*statement{}, holdsBack: hello.driver == missesErrors,
	}
	options := gate.MySQLOptions{
		Database: hello.database, SessionTrack: hello.has(protocol.CLIENT_SESSION_TRACK),
		MultiStatements: hello.has(protocol.CLIENT_MULTI_STATEMENTS), GreetedAsMariaDB: strings.Contains(version, "MariaDB"),
	}
	options.Collation, options.IgnoreSpace = hello.collation, hello.has(protocol.CLIENT_IGNORE_SPACE)
	options.ExtendedMetadata = hello.extensions&proto.ExtendedMetadata != 0
	c.session, err = handshake.OpenMySQL(ctx, proved, options, &c.answers)
	if errors.Is(err, gate.ErrLogin) {
		return nil, accessDenied(hello, c.host)
	}
	if err != nil {
		return nil, err
	}
	if !l.conn.LoggedIn() {
		c.session.Close()
		return nil, classify.Refuse(classify.RuleTimeout, "the login took too long; connect again")
	}
	c.in, c.out = proto.NewReader(l.conn, readBuffer), proto.NewWriter(l.conn)
	c.out.Sequence, c.out.NoEOF, c.out.MariaDB = l.out.Sequence, hello.has(protocol.CLIENT_DEPRECATE_EOF), options.GreetedAsMariaDB
	c.answers.Writer = c.out
	c.acceptProof(&hello)
	return c, c.ok(nil)
}

func (c *client) acceptProof(hello *response) {
	if hello.plugin == protocol.AUTH_CACHING_SHA2_PASSWORD {
		c.out.Frame([]byte{protocol.MORE_DATE_HEADER, protocol.CACHE_SHA2_FAST_AUTH})
	}
}

// changeUser serves COM_CHANGE_USER, by which pools reset a connection. The client must name the login
// that it has, and prove it again. After a wrong password the connection ends, so that none can be guessed here.
func (c *client) changeUser(f proto.Fields) error {
	again, err := parseChangeUser(f, c.hello)
	if err != nil || again.user != c.hello.user {
		return c.refuse("COM_CHANGE_USER", "it can only name the login that the session has, so connect again")
	}
	proved := verify(&again, c.hash, c.scramble)
	if !proved && again.has(protocol.CLIENT_PLUGIN_AUTH) { // some drivers wait to be asked, or have kept no scramble
		again.proof = nil
		if proved, err = prove(&again, c.hash, c.scramble, c.exchange); err != nil {
			return errors.Join(proto.Errorf(protocol.ER_HANDSHAKE_ERROR, "Bad handshake"), errHangUp)
		}
	}
	if !proved {
		_ = c.refuse("COM_CHANGE_USER that failed to log in", "connect again") // for the record
		return errors.Join(accessDenied(again, c.host), errHangUp)
	}
	if err := c.startOver(c.session.LogInAgain(again.collation)); err != nil {
		return err
	}
	c.acceptProof(&again)
	if again.database == "" {
		return c.ok(nil)
	}
	return c.session.UseDatabase(again.database)
}

// exchange sends a packet in the middle of a command, and reads the client's reply.
func (c *client) exchange(packet []byte) (reply []byte, err error) {
	c.out.Frame(packet)
	if err = c.out.Flush(); err == nil {
		c.in.Sequence = c.out.Sequence
		reply, _, err = c.in.Packet(maxLoginPacket)
		c.out.Sequence = c.in.Sequence
	}
	return reply, err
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
func prove(hello *response, hash credential.Hash, scramble []byte, exchange func([]byte) ([]byte, error)) (bool, error) {
	size, served := proofSizes[hello.plugin]
	if (!served || len(hello.proof) != size) && hello.has(protocol.CLIENT_PLUGIN_AUTH) {
		if !served {
			hello.plugin = protocol.AUTH_CACHING_SHA2_PASSWORD
		}
		var err error
		if hello.proof, err = exchange([]byte("\xfe" + hello.plugin + "\x00" + string(scramble) + "\x00")); err != nil {
			return false, err
		}
	}
	return verify(hello, hash, scramble), nil
}

func verify(hello *response, hash credential.Hash, scramble []byte) bool {
	if hello.plugin == protocol.AUTH_NATIVE_PASSWORD {
		return hash.CheckNative(scramble, hello.proof)
	}
	// Some drivers hash the NUL after the scramble too, and count on a server to fall back to RSA.
	exact, withNUL := hash.CheckSHA2(scramble, hello.proof), hash.CheckSHA2([]byte(string(scramble)+"\x00"), hello.proof)
	return exact || withNUL
}
