package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/configedit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// configure writes a configuration whose database is never reached, and makes its state folder.
func configure(t *testing.T, stateDir string) *config.Config {
	dir := t.TempDir()
	path := filepath.Join(dir, "selectgate.yaml")
	text := fmt.Sprintf("state_dir: %s\ndatabases: {shop: {dsn: 'postgres://reader@/shop?host=%s'}}\nagents:\n  wren: {databases: [shop]}\n", stateDir, dir)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	must(t, os.MkdirAll(cfg.StateDir, 0o700))
	return cfg
}

func listen(t *testing.T, cfg *config.Config) *Server {
	log, err := audit.Open(cfg.StateDir, audit.Options{})
	must(t, err)
	g, err := gate.New(cfg, log, zap.NewNop())
	must(t, err)
	server, err := Listen(cfg.StateDir, g, nil, zap.NewNop())
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(server.Close(), g.Close(), log.Close())) })
	return server
}

func TestTheSocketIsPrivateAndReplacesAStaleOneAtAnyDepth(t *testing.T) {
	for name, stateDir := range map[string]string{"short": "s", "long": strings.Repeat("folder with a long name/", 12)} {
		t.Run(name, func(t *testing.T) {
			cfg := configure(t, stateDir)
			wantNotRunning := func() {
				t.Helper()
				if err := Record(t.Context(), cfg.StateDir, audit.Event{Type: "export"}); !errors.Is(err, ErrNotRunning) {
					t.Fatalf("got %v", err)
				}
			}
			wantNotRunning()
			crashed := new(Server)
			must(t, withSocketPath(cfg.StateDir, crashed.bind))
			must(t, crashed.listener.Close())
			wantNotRunning()

			server := listen(t, cfg)
			info, err := os.Stat(server.path)
			if must(t, err); info.Mode().Perm() != 0o600 {
				t.Errorf("mode %v", info.Mode())
			}
			must(t, Record(t.Context(), cfg.StateDir, audit.Event{Type: "export"}))
			must(t, server.Close())
			wantNotRunning()
		})
	}
}

func TestAHaltReachesAGatewayWhoseSocketOrStateFolderWasRemoved(t *testing.T) {
	t.Parallel()
	cfg := configure(t, "s")
	server := listen(t, cfg)
	for _, remove := range []func() error{
		func() error { return os.Remove(server.path) },
		func() error { return os.Rename(cfg.StateDir, cfg.StateDir+".old") },
	} {
		must(t, remove())
		dbtest.Eventually(t, "a halt to arrive", func() bool {
			_, err := Send(t.Context(), cfg.StateDir, Request{Action: Halt})
			return err == nil
		})
	}
}

func TestOnlyTheGatewaysUserAndRootMayControlIt(t *testing.T) {
	for uid, want := range map[int]bool{0: true, 998: true, 1000: false} {
		if got := (peer{uid: uid}).mayControl(998); got != want {
			t.Errorf("uid %d: %v", uid, got)
		}
	}
}

func TestRecordTakesOnlyItsOwnTypesAndNamesTheRealOperator(t *testing.T) {
	cfg := configure(t, "state")
	listen(t, cfg)
	for kind, want := range map[string]bool{"export": true, "scorecard": true, "halt": false, "login": false, "agent_add": false, "": false} {
		if err := Record(t.Context(), cfg.StateDir, audit.Event{Type: kind, Operator: "someone else"}); (err == nil) != want {
			t.Errorf("%q: %v", kind, err)
		}
	}
	me, err := user.Current()
	must(t, err)
	events, err := evidence.Events(cfg.StateDir, evidence.Filter{})
	must(t, err)
	recorded := 0
	for _, event := range events {
		if event.Operator == "someone else" {
			t.Errorf("the log has %+v", event)
		} else if strings.HasPrefix(event.Operator, me.Username) {
			recorded++
		}
	}
	if recorded != 2 {
		t.Errorf("the log has %+v", events)
	}
}

func TestBadRequestsAreAnsweredAndHoldNobodyUp(t *testing.T) {
	cfg := configure(t, "state")
	listen(t, cfg)
	silent, err := dial(t.Context(), cfg.StateDir)
	must(t, err)
	defer silent.Close()
	for request, want := range map[string]string{
		"":                                "not JSON",
		"halt\n":                          "not JSON",
		`{"version":2,"action":"halt"}`:   "version 2",
		`{"version":1,"action":"drop"}`:   "does not know",
		`{"version":1,"action":"record"}`: "no event",
		`{"version":1,"action":"halt","reason":"` + strings.Repeat("x", maxRequestBytes) + `"}`: "at most",
	} {
		conn, err := dial(t.Context(), cfg.StateDir)
		must(t, err)
		_, _ = conn.Write([]byte(request)) // the gateway need not read it all
		_ = conn.(*net.UnixConn).CloseWrite()
		var answer Answer
		if must(t, errors.Join(json.NewDecoder(conn).Decode(&answer), conn.Close())); !strings.Contains(answer.Error, want) {
			t.Errorf("%.40q: %q", request, answer.Error)
		}
	}
	answer, err := Send(t.Context(), cfg.StateDir, Request{Action: Status})
	if must(t, err); answer.Status.Halted {
		t.Error("a bad request took effect")
	}
}

func TestAStoppedGatewayIsHaltedWithoutItsConfigurationOrItsLog(t *testing.T) {
	cfg := configure(t, "state")
	unreadable := func() (*config.Config, error) { return nil, errors.New("a variable is not set") }
	must(t, os.WriteFile(filepath.Join(cfg.StateDir, "audit"), nil, 0o600)) // where the log's folder should be
	answer, err := Do(t.Context(), cfg.StateDir, unreadable, Request{Action: Halt})
	if must(t, err); !answer.Stopped || !strings.Contains(answer.Effect.NotRecorded, "audit log") {
		t.Errorf("got %+v", answer)
	}
	if _, err := Do(t.Context(), cfg.StateDir, unreadable, Request{Action: Resume}); err == nil {
		t.Error("resumed with no record")
	}
	if _, err := Do(t.Context(), cfg.StateDir+"-mistyped", unreadable, Request{Action: Halt}); err == nil {
		t.Error("halted a gateway that has neither configuration nor state")
	}
	must(t, os.Remove(filepath.Join(cfg.StateDir, "audit")))
	if !listen(t, cfg).gate.Status().Halted {
		t.Error("the halt was lost")
	}
}

func TestADamagedFileOfHaltsStopsTheStart(t *testing.T) {
	cfg := configure(t, "state")
	must(t, os.WriteFile(filepath.Join(cfg.StateDir, "halts.json"), nil, 0o600))
	if _, err := gate.New(cfg, nil, zap.NewNop()); err == nil || !strings.Contains(err.Error(), "halts.json is damaged") {
		t.Errorf("got %v", err)
	}
}

func TestAgentsAddedAtOnceAreAllKept(t *testing.T) {
	cfg := configure(t, "state")
	var adding sync.WaitGroup
	for i := range 5 {
		adding.Go(func() {
			if _, err := Add(t.Context(), cfg.Path, configedit.Agent{Name: fmt.Sprint("agent", i)}, false); err != nil {
				t.Error(err)
			}
		})
	}
	adding.Wait()
	after, err := config.Load(cfg.Path)
	if must(t, err); len(after.Agents) != 6 {
		t.Errorf("agents %v", after.Agents)
	}
}

func TestWhatAnAgentWroteCannotDriveTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\x07\x9b\x00z"
	var out strings.Builder
	must(t, PrintSessions(&out, []gate.SessionStatus{{Application: "\r\n\t" + hostile, Running: &gate.RunningCall{SQL: "SELECT\n\t'é'," + hostile}}}))
	const escaped = `a\x1b[2J\u009b\u202e\a` + "\uFFFD" + `\x00z`
	if text := out.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, `\r\n\t`+escaped) || !strings.Contains(text, "SELECT 'é',"+escaped) {
		t.Errorf("printed %q", text)
	}
}

func TestSessionsAsJSONAreExactAndCannotDriveTheTerminal(t *testing.T) {
	const hostile = "é\x1b\x7f\u009b\u202e\U000e0041"
	var out strings.Builder
	must(t, PrintSessionsJSON(&out, []gate.SessionStatus{{Application: hostile}}))
	var sessions []gate.SessionStatus
	must(t, json.Unmarshal([]byte(out.String()), &sessions))
	if sessions[0].Application != hostile || strings.ContainsAny(out.String(), strings.TrimPrefix(hostile, "é")) {
		t.Errorf("printed %q", &out)
	}
}
