package login

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

// A fixture is a store with a wall clock that can be set while the monotonic one runs on.
type fixture struct {
	*Store
	t      *testing.T
	dir    string
	offset time.Duration
	config map[string]*config.Agent
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), config: map[string]*config.Agent{
		"plain":  {Password: "plain-secret"},
		"hashed": {PasswordHash: dsn.Secret(credential.New("hashed-secret").Encode())},
		"bare":   {},
	}}
	f.restart()
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// restart is as abrupt as kill -9: a Store has nothing to close.
func (f *fixture) restart() {
	f.t.Helper()
	var err error
	f.Store, err = open(f.dir, func() time.Time { return time.Now().Add(f.offset) })
	f.must(err)
	f.must(f.Configure(f.config))
}

func (f *fixture) set(name string, agent *config.Agent) {
	f.t.Helper()
	if f.config[name] = agent; agent == nil {
		delete(f.config, name)
	}
	f.must(f.Configure(f.config))
}

func (f *fixture) issue(agent string) (*Login, string) {
	f.t.Helper()
	token, password, err := f.Issue(Grant{Agent: agent, Principal: "ticket-7", TTL: time.Hour})
	f.must(err)
	return token, password
}

func (f *fixture) revoke(user string) {
	f.t.Helper()
	_, err := f.Revoke(user)
	f.must(err)
}

func (f *fixture) wantLogin(user, password string, want bool) {
	f.t.Helper()
	login, known := f.Lookup(user)
	if got := login.Hash.CheckPassword(password); got != want || known != f.Valid(login) || got && !known {
		f.t.Fatalf("%s: password accepted = %v, known = %v, valid = %v", user, got, known, f.Valid(login))
	}
}

func TestSaltsDoNotTellRealUsersFromOthers(t *testing.T) {
	f := newFixture(t)
	token, _ := f.issue("plain")
	salts := map[credential.Salt]string{}
	for _, user := range []string{"plain", "hashed", "bare", token.User, "nobody", ""} {
		login, _ := f.Lookup(user)
		salts[login.Hash.Salt()] = user
	}
	if len(salts) != 6 {
		t.Fatalf("salts are shared: %v", salts)
	}
	for _, change := range []func(){f.restart, func() { f.revoke("plain"); f.revoke("hashed") }, f.restart} {
		change()
		for salt, user := range salts {
			if login, _ := f.Lookup(user); login.Hash.Salt() != salt {
				t.Errorf("the salt of %q changed", user)
			}
		}
	}
}

func TestAReloadEndsOnlyTheLoginsThatItChanges(t *testing.T) {
	f := newFixture(t)
	f.wantLogin("bare", "", false)
	plain, _ := f.Lookup("plain")
	hashed, _ := f.Lookup("hashed")
	token, password := f.issue("hashed")

	f.set("plain", &config.Agent{PasswordHash: dsn.Secret(credential.New("plain-secret").Encode())})
	f.set("hashed", &config.Agent{Password: "new"})
	if !f.Valid(plain) || f.Valid(hashed) || !f.Valid(token) {
		t.Errorf("valid: same password %v, changed password %v, token %v", f.Valid(plain), f.Valid(hashed), f.Valid(token))
	}
	if err := f.Configure(map[string]*config.Agent{"x": {PasswordHash: "junk"}}); err == nil || !f.Valid(plain) {
		t.Errorf("a bad configuration gave %v, and left valid = %v", err, f.Valid(plain))
	}

	f.set("hashed", nil)
	f.set("hashed", &config.Agent{Password: "new"})
	f.wantLogin(token.User, password, false)
	f.restart()
	f.wantLogin(token.User, password, false)
}

func TestATokenIsStoredAsAHashAndOutlastsARestart(t *testing.T) {
	f := newFixture(t)
	token, password := f.issue("bare")
	f.restart()
	f.wantLogin(token.User, password, true)
	if got, _ := f.Lookup(token.User); got.Agent != "bare" || got.Account != "bare" || got.Principal != "ticket-7" || !got.Expires.Equal(token.Expires) {
		t.Errorf("got %+v", got)
	}
	content, err := os.ReadFile(filepath.Join(f.dir, FileName))
	if f.must(err); strings.Contains(string(content), password) {
		t.Error("the password is in the file")
	}
}

func TestNoClockExtendsOrRevivesAToken(t *testing.T) {
	const day = 24 * time.Hour
	// Each story starts with a token of one hour, and must end with it dead.
	for name, story := range map[string]func(f *fixture, alive func()){
		"it expires": func(_ *fixture, alive func()) {
			time.Sleep(time.Hour - time.Second)
			alive()
			time.Sleep(time.Second)
		},
		"it expires while the gateway is stopped": func(f *fixture, _ func()) {
			time.Sleep(time.Hour)
			f.restart()
		},
		"set back": func(f *fixture, alive func()) {
			f.offset = -day
			time.Sleep(time.Hour - time.Second)
			alive()
			time.Sleep(time.Second)
		},
		"set forward, then back": func(f *fixture, _ func()) {
			f.offset = day
			f.must(f.Sweep())
			f.offset = 0
		},
		"set back after it expired, then a restart": func(f *fixture, _ func()) {
			time.Sleep(time.Hour)
			f.must(f.Sweep())
			f.offset = -30 * time.Minute
			f.restart()
		},
		"set back, then a restart": func(f *fixture, alive func()) {
			f.offset = -day
			time.Sleep(50 * time.Minute)
			f.must(f.Sweep())
			f.restart()
			alive()
			time.Sleep(10 * time.Minute)
		},
		"set back while the gateway is stopped": func(f *fixture, _ func()) {
			time.Sleep(50 * time.Minute)
			f.must(f.Sweep())
			f.offset = -40 * time.Minute
			f.restart()
			time.Sleep(10 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				token, password := f.issue("plain")
				story(f, func() { f.wantLogin(token.User, password, true) })
				f.wantLogin(token.User, password, false)
			})
		})
	}
}

func TestRevokingATokenLeavesTheRest(t *testing.T) {
	f := newFixture(t)
	gone, gonePassword := f.issue("plain")
	kept, keptPassword := f.issue("plain")
	f.revoke(gone.User)
	for range 2 {
		f.wantLogin(gone.User, gonePassword, false)
		f.wantLogin(kept.User, keptPassword, true)
		f.wantLogin("plain", "plain-secret", true)
		f.restart()
	}
	if login, err := f.Revoke(gone.User); login != nil || err == nil {
		t.Errorf("revoking it again gave %v, %v", login, err)
	}
}

func TestARevokedAgentComesBackOnlyWithANewPassword(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"plain", "bare"} {
		token, password := f.issue(name)
		f.revoke(name)
		f.wantLogin(token.User, password, false)
		f.restart()
		f.wantLogin(name, "plain-secret", false)
		if _, _, err := f.Issue(Grant{Agent: name, TTL: time.Hour}); err == nil || !strings.Contains(err.Error(), "revoked") {
			t.Errorf("a token for %s: %v", name, err)
		}
		f.set(name, &config.Agent{Password: "new"})
		f.wantLogin(name, "new", true)
		f.wantLogin(token.User, password, false)
	}
	f.set("plain", nil)
	f.set("plain", &config.Agent{PasswordHash: dsn.Secret(credential.New("plain-secret").Encode())})
	f.wantLogin("plain", "plain-secret", false)
	f.set("bare", &config.Agent{})
	f.issue("bare")
}

func TestWithoutADiskRevokingWorksAndIssuingDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.must(os.RemoveAll(f.dir))
		if login, err := f.Revoke("plain"); login == nil || err == nil {
			t.Errorf("got %v, %v", login, err)
		}
		f.wantLogin("plain", "plain-secret", false)
		if _, _, err := f.Issue(Grant{Agent: "bare", TTL: time.Hour}); err == nil || len(f.List()[0].Tokens) > 0 {
			t.Errorf("got %v, and %v", err, f.List())
		}
		f.must(os.Mkdir(f.dir, 0o700))
		time.Sleep(retryInterval)
		f.must(f.Sweep())
		f.restart()
		f.wantLogin("plain", "plain-secret", false)
	})
}

func TestBadGrantsAreRefused(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct {
		grant Grant
		want  string
	}{
		{Grant{Agent: "nobody", TTL: time.Hour}, "no agent"},
		{Grant{Agent: "plain"}, "life"},
		{Grant{Agent: "plain", TTL: MaxTTL + 1}, "life"},
		{Grant{Agent: "plain", TTL: time.Hour, Principal: "a\nb"}, "principal"},
		{Grant{Agent: "plain", TTL: time.Hour, Principal: strings.Repeat("a", 257)}, "principal"},
	} {
		if _, _, err := f.Issue(c.grant); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: %v", c.grant, err)
		}
	}
}

func TestADamagedFileStopsTheStart(t *testing.T) {
	f := newFixture(t)
	f.must(os.Truncate(filepath.Join(f.dir, FileName), 20))
	if _, err := Open(f.dir); err == nil || !strings.Contains(err.Error(), "logins.json is damaged") {
		t.Errorf("got %v", err)
	}
}
