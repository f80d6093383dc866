package login

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

// Three gateways issue, revoke, restart and merge in a random order, while the store is emptied and
// set back to older copies.
func TestNoOrderOfMergesRevivesOrLosesAToken(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	agents := map[string]*config.Agent{"wren": {Name: "wren"}}
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		facts, older := fleet.Facts{}, fleet.Facts{}
		dirs, stores := [3]string{t.TempDir(), t.TempDir(), t.TempDir()}, [3]*Store{}
		start := func(i int) {
			var err error
			stores[i], err = Open(dirs[i])
			check(err)
			check(stores[i].Configure(agents))
		}
		merge := func(s *Store) {
			missing, obsolete, err := s.Merge(facts, time.Now())
			check(err)
			maps.Copy(facts, missing)
			for _, name := range obsolete {
				delete(facts, name)
			}
		}
		for i := range stores {
			start(i)
		}
		var users []string
		revokedOn := map[string]int{}
		for range 80 {
			i := random.IntN(len(stores))
			switch random.IntN(10) {
			case 0:
				token, _, err := stores[i].Issue(Grant{Agent: "wren", TTL: time.Hour})
				check(err)
				users = append(users, token.User)
			case 1:
				if len(users) > 0 {
					if token, _ := stores[i].Revoke(users[random.IntN(len(users))]); token != nil {
						revokedOn[token.User] = i
					}
				}
			case 2:
				check(stores[i].Sweep())
				start(i)
			case 3:
				facts, older = older, facts
			case 4:
				clear(facts)
			default:
				merge(stores[i])
			}
			for user, i := range revokedOn {
				if _, ok := stores[i].Lookup(user); ok {
					t.Fatalf("seed %d: a token came back on the gateway that revoked it", seed)
				}
			}
		}
		for i := range 2 * len(stores) {
			merge(stores[i%len(stores)])
		}
		for _, s := range stores {
			for _, user := range users {
				_, revoked := revokedOn[user]
				if _, valid := s.Lookup(user); valid == revoked {
					t.Fatalf("seed %d: a token has revoked %t and valid %t", seed, revoked, valid)
				}
			}
			if s.salt("nobody") != stores[0].salt("nobody") {
				t.Fatalf("seed %d: the salts differ", seed)
			}
		}
	}
}

func TestARevokedPasswordIsBarredOnAnotherGatewayUntilItChanges(t *testing.T) {
	wren := func(password string) map[string]*config.Agent {
		return map[string]*config.Agent{"wren": {Name: "wren", PasswordHash: dsn.Secret(credential.New(password).Encode())}}
	}
	var here, there *Store
	for _, s := range []**Store{&here, &there} {
		var err error
		if *s, err = Open(t.TempDir()); err != nil || (*s).Configure(wren("old")) != nil {
			t.Fatal(err)
		}
	}
	if _, err := here.Revoke("wren"); err != nil {
		t.Fatal(err)
	}
	facts, _, err := here.Merge(nil, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	for _, password := range []string{"old", "new", "old"} {
		if err := there.Configure(wren(password)); err != nil {
			t.Fatal(err)
		}
		if _, _, err := there.Merge(facts, time.Now()); err != nil {
			t.Fatal(err)
		}
		if _, valid := there.Lookup("wren"); valid != (password == "new") {
			t.Errorf("with the %s password, valid is %t", password, valid)
		}
	}
}

// The revocation is given on a gateway that is stopped or cut off, and the password is changed on all
// of them before it is shared.
func TestALateRevocationEndsTheTokensThatItsGatewayNeverSaw(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	facts, stores := fleet.Facts{}, [2]*Store{}
	configure := func(password string) {
		agents := map[string]*config.Agent{"wren": {Name: "wren", Password: dsn.Secret(password)}, "other": {Name: "other"}}
		for _, s := range stores {
			check(s.Configure(agents))
		}
	}
	merge := func(order ...*Store) {
		for _, s := range order {
			missing, _, err := s.Merge(facts, time.Now())
			check(err)
			maps.Copy(facts, missing)
		}
	}
	for i := range stores {
		var err error
		stores[i], err = Open(t.TempDir())
		check(err)
	}
	away, running := stores[0], stores[1]
	issue := func(agent string) string {
		token, _, err := running.Issue(Grant{Agent: agent, TTL: time.Hour})
		check(err)
		merge(running)
		return token.User
	}
	configure("old")
	merge(away, running)
	before, anothers := issue("wren"), issue("other")
	_, err := away.Revoke("wren")
	check(err)
	configure("new")
	merge(away, running)
	after := issue("wren")
	clear(facts)
	merge(running, away, running)
	for _, s := range stores {
		for user, want := range map[string]bool{before: false, anothers: true, after: true} {
			if _, valid := s.Lookup(user); valid != want {
				t.Errorf("%s: valid is %t, want %t", user, valid, want)
			}
		}
	}
}
