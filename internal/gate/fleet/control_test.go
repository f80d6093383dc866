package fleet_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	mysql "github.com/go-mysql-org/go-mysql/client"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func TestLoginsHoldOnEveryGateway(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.Postgres), url: startStore(t).URL()}
	a, b := p.start(t), p.start(t)

	token, kept := a.do(admin.Issue, "agent").Login, a.do(admin.Issue, "agent").Login
	must(t, b.visit(token.User, token.Password))
	if !strings.Contains(token.DSN, "@"+a.Addr+"/") {
		t.Errorf("the gateway is at %s, and its token's DSN is %s", a.Addr, token.DSN)
	}
	for _, user := range []string{"agent", token.User, "nobody"} {
		if here, there := salt(t, a, user), salt(t, b, user); here != there {
			t.Errorf("%s has the salts %s and %s", user, here, there)
		}
	}

	conn, err := a.OpenAs(t, token.User, token.Password).Conn(t.Context())
	must(t, err)
	query := p.sleep(t, on(t, conn))
	b.do(admin.Revoke, token.User)
	query.ends("revoked")
	wantError(t, a.visit(token.User, token.Password), noPassword)
	must(t, a.visit(kept.User, kept.Password))

	b.do(admin.Revoke, "agent")
	late := p.start(t)
	for _, g := range []*gateway{a, b, late} {
		wantError(t, g.visit("agent", "agent-password"), noPassword)
		wantError(t, g.visit(kept.User, kept.Password), noPassword)
		must(t, g.visit("other", "other-password"))
	}
}

// salt returns the one that SCRAM shows for a user.
func salt(t *testing.T, g *gateway, user string) string {
	conn, err := net.Dial("tcp", g.Addr)
	must(t, err)
	defer conn.Close()
	client := pgproto3.NewFrontend(conn, conn)
	var answer pgproto3.BackendMessage
	for _, message := range []pgproto3.FrontendMessage{
		&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": user}},
		&pgproto3.SASLInitialResponse{AuthMechanism: "SCRAM-SHA-256", Data: []byte("n,,n=,r=nonce")},
	} {
		client.Send(message)
		must(t, client.Flush())
		answer, err = client.Receive()
		must(t, err)
	}
	return strings.Split(string(answer.(*pgproto3.AuthenticationSASLContinue).Data), ",")[1]
}

func TestKillAndCancelReachAnotherGateway(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.Postgres), url: startStore(t).URL()}
	a, b := p.start(t), p.start(t)
	conn, err := pgconn.Connect(t.Context(), a.URL())
	must(t, err)
	run := func(query string) error { return conn.Exec(t.Context(), query).Close() }
	cancelOnB := func(secret []byte) {
		socket, err := net.Dial("tcp", b.Addr)
		must(t, err)
		defer socket.Close()
		request, err := (&pgproto3.CancelRequest{ProcessID: conn.PID(), SecretKey: secret}).Encode(nil)
		must(t, err)
		_, err = socket.Write(request)
		must(t, err)
		_, err = io.ReadAll(socket)
		must(t, err)
	}

	query := p.sleep(t, run)
	cancelOnB(binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(conn.SecretKey())+1))
	if !query.running() {
		t.Fatal("a wrong key cancelled the query")
	}
	cancelOnB(conn.SecretKey())
	query.ends("57014")

	query = p.sleep(t, run)
	sessions := b.do(admin.Sessions, "").Sessions
	if len(sessions) != 1 || sessions[0].Running == nil || sessions[0].Gateway != a.do(admin.Status, "").Status.Gateways[0].Name {
		t.Fatalf("the other gateway lists %+v", sessions)
	}
	var table strings.Builder
	must(t, admin.PrintSessions(&table, sessions))
	if lines := strings.Split(table.String(), "\n"); strings.Fields(lines[0])[1] != "GATEWAY" || strings.Fields(lines[1])[1] != sessions[0].Gateway {
		t.Errorf("the sessions are printed as\n%s", &table)
	}
	if effect := b.do(admin.Kill, sessions[0].Session).Effect; effect.Running != 1 {
		t.Errorf("the kill's effect is %+v", effect)
	}
	query.ends("ended this session")
	if events := b.Events(t); events[len(events)-1].Type != "kill" || events[len(events)-1].Session != sessions[0].Session {
		t.Errorf("the log ends with %+v", events[len(events)-1])
	}
	_, err = b.try(admin.Kill, "01JB8ZQ4V6N3T9XK2M5R7WYC0D")
	wantError(t, err, "there is no open session")
}

func TestKillQueryReachesOnlyTheSameAgentOnAnotherGateway(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.MySQL), url: startStore(t).URL()}
	a, b := p.start(t), p.start(t)
	conn, err := mysql.ConnectWithDialer(t.Context(), "tcp", a.Addr, "agent", "agent-password", "fleet",
		func(ctx context.Context, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		})
	must(t, err)
	result, err := conn.Execute("SELECT CONNECTION_ID()")
	must(t, err)
	thread, err := result.GetUint(0, 0)
	must(t, err)

	// The first connection of each gateway is the one most likely to share an id with the other's.
	same, stranger := b.session("agent"), b.session("other")
	for _, id := range []uint64{uint64(conn.GetConnectionID()), thread} {
		query := p.sleep(t, func(query string) error {
			_, err := conn.Execute(query)
			return err
		})
		kill := fmt.Sprintf("KILL QUERY %d", id)
		wantError(t, on(t, stranger)(kill), "only this login's own sessions")
		if !query.running() {
			t.Fatal("another agent stopped the query")
		}
		must(t, on(t, same)(kill))
		query.ends("1317")
	}
}

func TestWhatIsDoneToAStoppedGatewayIsSharedWhenItStarts(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.Postgres), url: startStore(t).URL(), limits: "rows_per_hour: 300"}
	a, b := p.start(t), p.start(t)
	token := a.do(admin.Issue, "agent").Login
	_, err := read(b.session("agent"), 100)
	must(t, err)
	must(t, b.Close())

	for action, name := range map[admin.Action]string{admin.Halt: "other", admin.Revoke: token.User} {
		if effect := b.do(action, name).Effect; !strings.Contains(effect.NotShared, "this gateway is stopped") {
			t.Errorf("the effect of %s is %+v", action, effect)
		}
	}
	_, err = b.try(admin.Resume, "other")
	wantError(t, err, "nothing was resumed: this gateway is stopped")

	must(t, b.start())
	a.await("other", halted)
	wantError(t, a.visit(token.User, token.Password), noPassword)
	wantError(t, b.visit(token.User, token.Password), noPassword)
	if used := a.do(admin.Status, "").Status.Agents[0].Usage.Rows.Used; used != 100 {
		t.Errorf("after a restart, 100 rows count as %d", used)
	}

	p.limits = "rows_per_hour: 400"
	b.write(p)
	b.do(admin.Reload, "")
	if problems := a.do(admin.Status, "").Status.Problems; len(problems) != 1 || !strings.Contains(problems[0], "policy differs") {
		t.Errorf("with two policies the problems are %q", problems)
	}
	cfg, err := config.Load(a.ConfigPath)
	must(t, err)
	if finding, _ := doctor.Run(t.Context(), cfg, nil).Find(doctor.Running); finding.Severity != doctor.Problem || !strings.Contains(finding.Fix, "same configuration") {
		t.Errorf("with two policies doctor finds %+v", finding)
	}
	p.url += "/1"
	b.write(p)
	_, err = b.try(admin.Reload, "")
	wantError(t, err, "fleet has changed, which takes a restart")
}
