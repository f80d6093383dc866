package fleet_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/fleettest"
)

func TestKillingTheStoreStopsCallsUntilItReturns(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	p := plan{db: database(t, classify.Postgres), url: store.URL(), proxies: "127.0.0.1"}
	a, b := p.start(t), p.start(t)
	front := balance(t, a, b)
	conn := front.session("agent")
	query := p.sleep(t, on(t, front.session("agent")))

	store.Kill()
	killed := time.Now()
	// What was leased carries calls through a short outage. Only a machine that stalls can miss that.
	if err := on(t, conn)("SELECT 1"); err != nil && time.Since(killed) < fleet.Grace/2 {
		t.Errorf("a call just after the kill: %v", err)
	}
	if effect := a.do(admin.Halt, "other").Effect; !strings.Contains(effect.NotShared, store.Address) {
		t.Errorf("without the store, a halt's effect is %+v", effect)
	}
	_, err := a.try(admin.Resume, "other")
	wantError(t, err, "nothing was resumed")
	_, err = a.try(admin.Issue, "agent")
	wantError(t, err, "no token was made")

	time.Sleep(time.Until(killed.Add(fleet.Grace))) // the promise is about this very moment
	wantError(t, on(t, conn)("SELECT 1"), cutOff)
	query.ends(cutOff)
	wantError(t, front.visit("agent", "agent-password"), cutOff)
	if problems := b.do(admin.Status, "").Status.Problems; len(problems) == 0 || !strings.HasPrefix(problems[0], "every call is refused") {
		t.Errorf("the problems are %q", problems)
	}
	ready, err := http.Get("http://" + b.metrics + "/readyz")
	must(t, err)
	if ready.Body.Close(); ready.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("/readyz says %s", ready.Status)
	}

	must(t, store.Revive())
	dbtest.Eventually(t, "the same session to be served again", func() bool { return on(t, conn)("SELECT 1") == nil })
	dbtest.Eventually(t, "the halt to be shared", func() bool { return len(b.do(admin.Status, "").Status.Halts) == 1 })
	front.await("other", halted)
	dbtest.Eventually(t, "the gateways to hear each other", func() bool { return len(a.do(admin.Status, "").Status.Gateways) == 2 })
}

func TestAStoreThatRestartsQuicklyFailsNoLogin(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	cable := newCable(t, store)
	g := plan{db: database(t, classify.Postgres), url: cable.url}.start(t)
	cable.shut()
	command(t, store, "FLUSHALL")
	visited := make(chan error, 1)
	go func() { visited <- g.visit("agent", "agent-password") }()
	dbtest.Eventually(t, "the outage to be noticed", func() bool { return len(g.do(admin.Status, "").Status.Problems) > 1 })
	cable.awaitAttempts(t)
	cable.plug()
	must(t, <-visited)
}

func TestAnEmptyStoreLiftsNothingAndRefundsNothing(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	p := plan{db: database(t, classify.Postgres), url: store.URL(), limits: "rows_per_hour: 300"}
	a, b, away := p.start(t), p.start(t), p.start(t)
	revoked, kept := a.do(admin.Issue, "agent").Login, a.do(admin.Issue, "agent").Login
	must(t, away.Close()) // with both tokens on its disk, and no halt
	a.do(admin.Revoke, revoked.User)
	a.do(admin.Halt, "other")
	_, err := read(a.session("agent"), 200)
	must(t, err)
	b.do(admin.Status, "")
	must(t, a.Close()) // so that only b knows what a has done

	store.Kill()
	must(t, store.Revive())
	must(t, away.start())
	newcomer := p.start(t)
	for _, g := range []*gateway{away, newcomer, b} {
		wantError(t, g.visit("other", "other-password"), halted)
		wantError(t, g.visit(revoked.User, revoked.Password), noPassword)
		g.await("agent", "")
		must(t, g.visit(kept.User, kept.Password))
	}
	if got := drain(t, newcomer.session("agent")); got > 100 || got < 80 {
		t.Errorf("with 100 rows left of the budget, a new gateway served %d", got)
	}

	// With every gateway stopped as well, their state folders are all that is left.
	for _, g := range []*gateway{away, newcomer, b} {
		must(t, g.Close())
	}
	command(t, store, "FLUSHALL")
	must(t, away.start())
	wantError(t, away.visit("other", "other-password"), halted)
	wantError(t, away.visit(revoked.User, revoked.Password), noPassword)
}

func TestWhatAKilledGatewayHeldExpiresAndWhatItSpentDoesNot(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.Postgres), url: startStore(t).URL(), limits: "rows_per_hour: 300, max_connections: 2, max_running: 1"}
	a, doomed := p.start(t), p.prepare(t)
	process := doomed.spawn()
	_, err := read(doomed.session("agent"), 100)
	must(t, err)
	p.sleep(t, on(t, doomed.session("agent")))
	a.do(admin.Status, "")
	wantError(t, a.visit("agent", "agent-password"), "max_connections")

	process.Kill()
	a.await("agent", "")
	if got := drain(t, a.session("agent")); got != 200 {
		t.Errorf("with 200 rows left of the budget, %d were served", got)
	}
	dbtest.Eventually(t, "the gateway to be forgotten", func() bool {
		status := a.do(admin.Status, "").Status
		return len(status.Gateways) == 1 && len(status.Problems) == 0
	})
	must(t, os.RemoveAll(filepath.Join(doomed.StateDir, "budgets.json"))) // as if the kill had come before any save
	doomed.spawn()
	wantError(t, doomed.visit("agent", "agent-password"), rowsSpent)
}

func TestResumeLiftsOnlyTheHaltsThatWereKnown(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	p := plan{db: database(t, classify.Postgres), url: store.URL()}
	a, cable := p.start(t), newCable(t, store)
	p.url = cable.url
	b := p.start(t)
	a.do(admin.Halt, "agent")
	query := p.sleep(t, on(t, b.session("other")))

	// While b is away, a lifts the halt that both know, and halts and resumes the agent that b halts.
	cable.pull()
	if effect := b.do(admin.Halt, "other").Effect; effect.NotShared == "" || effect.Running != 1 {
		t.Errorf("away from the store, a halt's effect is %+v", effect)
	}
	query.ends(halted)
	if effect := a.do(admin.Resume, "agent").Effect; !strings.Contains(effect.NotShared, "did not answer") {
		t.Errorf("with a gateway away, a resume's effect is %+v", effect)
	}
	a.do(admin.Halt, "other")
	a.do(admin.Resume, "other")
	command(t, store, "FLUSHALL")

	cable.plug()
	for _, g := range []*gateway{b, a} {
		g.await("agent", "")
		g.await("other", halted)
	}
	dbtest.Eventually(t, "the gateways to hear each other", func() bool { return len(a.do(admin.Status, "").Status.Gateways) == 2 })
	a.do(admin.Resume, "other")
	b.await("other", "")
}

func TestAGatewayDoesNotStartWithoutItsStore(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	const password = "not-the-password"
	err := plan{db: database(t, classify.Postgres), url: "redis://:" + password + "@" + store.Address}.prepare(t).start()
	wantError(t, err, "joining the fleet: the fleet's store at "+store.Address+": WRONGPASS")
	if says(err, password) {
		t.Errorf("the password is in %v", err)
	}
}

func TestAGatewayWaitsForAStoreThatStartsAfterIt(t *testing.T) {
	t.Parallel()
	cable := newCable(t, startStore(t))
	g, started := plan{db: database(t, classify.Postgres), url: cable.url}.prepare(t), make(chan error, 1)
	cable.shut()
	go func() { started <- g.start() }()
	cable.awaitAttempts(t)
	if len(started) > 0 {
		t.Fatalf("without its store, the start ended with %v", <-started)
	}
	cable.plug()
	must(t, <-started)
	must(t, g.visit("agent", "agent-password"))
}

func TestACopiedStateFolderDoesNotDoubleTheBudget(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	first, second := open(t, store, "same"), open(t, store, "same")
	for _, member := range []*fleet.Store{first, second} {
		if _, err := member.Attend(); err != nil && !says(err, fleet.ErrSettling.Error()) {
			t.Fatal(err)
		}
	}
	_, err := first.Attend()
	wantError(t, err, "has this one's id")
}

func open(t *testing.T, store *fleettest.Store, id string) *fleet.Store {
	member, err := fleet.Open(config.Fleet{Address: store.Address, Password: dsn.Secret(store.Password)}, id)
	must(t, err)
	t.Cleanup(member.Close)
	return member
}

// storeUser is the line that docs/fleet.md gives for the store's own configuration.
const storeUser = "user selectgate on >PASSWORD ~selectgate:* &selectgate:* -@all +@connection +@transaction " +
	"+time +get +set +expire +hgetall +hset +hsetnx +hdel +publish +subscribe +unsubscribe"

func TestTheStoreOverTLSWithTheDocumentedUser(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile(filepath.Join(dbtest.Root(t), "docs/fleet.md"))
	must(t, err)
	if !strings.Contains(string(docs), storeUser) {
		t.Error("docs/fleet.md gives another user than the one tested here")
	}
	source := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	must(t, err)
	file, address := filepath.Join(t.TempDir(), "store.pem"), freeAddress(t)
	must(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	startStore(t, storeUser, "tls-auth-clients no", "tls-port "+strings.TrimPrefix(address, "127.0.0.1:"),
		fmt.Sprintf("tls-cert-file %q", file), fmt.Sprintf("tls-key-file %q", file))

	p := plan{db: database(t, classify.Postgres), url: "rediss://selectgate:PASSWORD@" + address + "/3", fleet: fmt.Sprintf("ca_file: %q", file)}
	a, b := p.start(t), p.start(t)
	must(t, b.visit("agent", "agent-password"))
	for _, action := range []admin.Action{admin.Halt, admin.Resume} {
		if effect := a.do(action, "").Effect; effect.NotShared != "" {
			t.Errorf("the effect of %s is %+v", action, effect)
		}
	}

	untrusting, err := fleet.Open(config.Fleet{Address: address, TLS: true, User: "selectgate", Password: "PASSWORD"}, "untrusting")
	must(t, err)
	defer untrusting.Close()
	_, err = untrusting.Attend()
	wantError(t, err, "certificate")
}

func TestTheFleetFollowsAFailoverOfItsStore(t *testing.T) {
	t.Parallel()
	old, next := startStore(t), startStore(t)
	command(t, next, "CONFIG", "SET", "requirepass", old.Password)
	next.Password = old.Password
	cable := newCable(t, old)
	p := plan{db: database(t, classify.Postgres), url: cable.url}
	a, b := p.start(t), p.start(t)

	// The old primary keeps its connections. It is given a primary that does not answer, so that it copies nothing.
	cable.store.Store(next)
	command(t, old, "REPLICAOF", "127.0.0.1", strings.TrimPrefix(freeAddress(t), "127.0.0.1:"))
	dbtest.Eventually(t, "the gateways to meet at the new primary", func() bool {
		status := a.do(admin.Status, "").Status
		return command(t, next, "HLEN", "selectgate:v1:0:gateways") == "2" && len(status.Gateways) == 2 && len(status.Problems) == 0
	})
	a.do(admin.Halt, "other")
	b.await("other", halted)
	b.await("agent", "")
}
