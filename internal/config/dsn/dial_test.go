package dsn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func parsed(t *testing.T, text string) Target {
	t.Helper()
	target, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return target.Tracked()
}

// visit connects to servers that behave as their names say, and returns those that it tried.
func visit(ctx context.Context, target Target) (string, error) {
	var tried []string
	_, err := Connect(ctx, target, 5*time.Second, func(ctx context.Context, one Target) (bool, error) {
		tried = append(tried, one.Host)
		switch kind := strings.TrimRight(one.Host, "12"); {
		case kind == "down":
			return false, errors.New("connection refused")
		case kind == "frozen":
			<-ctx.Done()
			return false, ctx.Err()
		case kind == "rejecting":
			return false, Rejection{errors.New("wrong password")}
		case one.SessionAttrs != "" && one.SessionAttrs != kind:
			return false, ErrWrongRole
		}
		return true, nil
	})
	return strings.Join(tried, " "), err
}

func TestServersAreTriedAsByLibpq(t *testing.T) {
	for _, c := range []struct{ hosts, attrs, tried, failure string }{
		{"down,primary,standby", "any", "down primary", ""},
		{"primary,down,standby", "standby", "primary down standby", ""},
		{"primary1,standby,primary2", "prefer-standby", "primary1 standby", ""},
		{"down,primary1,primary2", "prefer-standby", "down primary1 primary2 primary1", ""},
		{"primary", "prefer-standby", "primary", ""},
		{"standby,down", "primary", "standby down", "standby:5432: the server is not what target_session_attrs asks for down:5432: connection refused"},
		{"rejecting,primary", "any", "rejecting", "rejecting:5432: wrong password"},
	} {
		target := parsed(t, "postgres://u@"+c.hosts+"/x?target_session_attrs="+c.attrs)
		tried, err := visit(t.Context(), target)
		health := target.Health()
		if tried != c.tried || (err == nil) != (c.failure == "") || (err == nil) != (health.Server.Host != "") || err != nil && health.LastError != c.failure {
			t.Errorf("%+v: tried %q, got %v and %+v", c, tried, err, health)
		}
	}
}

func TestAFrozenServerCostsOneTimeoutAndIsThenTriedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := parsed(t, "postgres://u@frozen,primary/x?connect_timeout=2&target_session_attrs=prefer-standby")
		for _, step := range []struct {
			after, took time.Duration
			tried       string
		}{{0, 2 * time.Second, "frozen primary primary"}, {0, 0, "primary primary"}, {passOver, 2 * time.Second, "frozen primary primary"}} {
			time.Sleep(step.after)
			began := time.Now()
			if tried, err := visit(t.Context(), target); err != nil || tried != step.tried || time.Since(began) != step.took {
				t.Errorf("%+v: tried %q in %v, %v", step, tried, time.Since(began), err)
			}
		}
	})
}

// A vault holds the one password that its server accepts, and a source of that password.
type vault struct {
	t        *testing.T
	dir      string
	target   Target
	accepted Secret
}

// commandVault runs a script, which counts its runs.
func commandVault(t *testing.T, hosts, script string) *vault {
	v := &vault{t: t, dir: t.TempDir(), target: parsed(t, "postgres://u@"+hosts+"/x")}
	v.target.PasswordCommand = []string{"sh", "-c", `cd "$0" && echo >> runs && ` + script, v.dir}
	return v
}

func (v *vault) store(text string, accepted Secret) {
	if v.accepted = accepted; os.WriteFile(filepath.Join(v.dir, "secret"), []byte(text), 0o600) != nil {
		v.t.Fatal("cannot write the secret")
	}
}

func (v *vault) connect() error {
	_, err := Connect(v.t.Context(), v.target, time.Minute, func(_ context.Context, one Target) (bool, error) {
		if one.Host == "down" {
			return false, errors.New("connection refused")
		} else if one.Password != v.accepted {
			return false, Rejection{errors.New("wrong password")}
		}
		return true, nil
	})
	return err
}

func (v *vault) want(step string, runs int, failure string) {
	v.t.Helper()
	err := v.connect()
	counted, _ := os.ReadFile(filepath.Join(v.dir, "runs"))
	if (err == nil) != (failure == "") || !strings.Contains(fmt.Sprint(err), failure) || len(counted) != runs {
		v.t.Errorf("%s: got %v after %d runs, want %q after %d", step, err, len(counted), failure, runs)
	}
}

func (v *vault) age() {
	for _, f := range v.target.history.passwords {
		f.began = f.began.Add(-passwordAge)
	}
}

func TestThePasswordCommandRunsWhenItsPasswordIsRejectedOrOld(t *testing.T) {
	v := commandVault(t, "db", "cat secret")
	v.want("no password yet", 1, "exit status 1")
	v.store(" one \r\n", " one ")
	var crowd sync.WaitGroup
	for range 20 {
		crowd.Go(func() {
			if err := v.connect(); err != nil {
				t.Error(err)
			}
		})
	}
	crowd.Wait()
	v.want("kept", 2, "")
	v.store("two", "two")
	v.want("rotated", 3, "")
	v.age()
	v.want("old", 4, "")
	v.store("", "two")
	v.age()
	v.want("the old one serves while the command fails", 5, "")
	if health := v.target.Health(); !strings.Contains(health.LastError, "printed no password") {
		t.Errorf("the health is %+v", health)
	}
	v.store("two", "three")
	v.want("wrong", 6, "wrong password")
}

func TestThePasswordCommandIsAskedForEachServer(t *testing.T) {
	v := commandVault(t, "down,db:7", `echo "$SELECTGATE_USER@$SELECTGATE_HOST:$SELECTGATE_PORT"`)
	v.accepted = "u@db:7"
	v.want("two hosts", 2, "")
}

func TestWhatAPasswordCommandPrintsIsInNoError(t *testing.T) {
	for script, want := range map[string]string{
		"echo hunter2; echo hunter2 >&2; exit 3": "exit status 3", "echo hunter2; echo hunter2": "one line", "yes hunter2": "64 KiB",
	} {
		v := commandVault(t, "db", script)
		if err := v.connect(); !Rejected(err) || !strings.Contains(err.Error(), want) || strings.Contains(fmt.Sprint(err, v.target.Health()), "hunter2") {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestARotatedFileGivesItsPasswordAndNothingElse(t *testing.T) {
	v := &vault{t: t, dir: t.TempDir(), target: parsed(t, "postgres://u:one@db/x"), accepted: "one"}
	v.target.File = filepath.Join(v.dir, "secret")
	v.want("the file is gone", 0, "")
	v.store("\uFEFFpostgres://u:two@db/x\r\n", "two")
	v.want("rotated", 0, "")
	v.store("postgres://u:three@elsewhere/x", "three")
	v.want("another server", 0, "selectgate reload")
}
