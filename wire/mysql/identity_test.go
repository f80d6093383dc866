package mysql_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestConnectionIDIsTheOneFromTheLogin(t *testing.T) {
	each(t, testgate.Setup{Limits: "max_cost: 100000"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		for range 2 { // a verdict that holds one session's id must not serve the next
			through, beside := gated(t, g, withEOF), direct(t, server, withEOF)
			id := fmt.Sprint(through.GetConnectionID())
			through.want(id, "SELECT CONNECTION_ID()")
			through.want(id, "SELECT connection_id( ) FROM orders WHERE id = ?", 1)
			through.run("SET @id = CONNECTION_ID()")
			through.want(id+" 1", "SELECT @id, `CONNECTION_ID()` = @id FROM (SELECT CONNECTION_ID()) t")
			var columns [2][]string
			for i, s := range []session{through, beside} {
				result, err := s.Execute("SELECT CONNECTION_ID(), CONCAT('id ', connection_id( )), CONNECTION_ID() AS named")
				if err != nil {
					t.Fatal(err)
				}
				for _, field := range result.Fields {
					columns[i] = append(columns[i], fmt.Sprintf("%s: type %d, flags %#x", field.Name, field.Type, field.Flag))
				}
			}
			if !slices.Equal(columns[0], columns[1]) {
				t.Errorf("got %q, want %q", columns[0], columns[1])
			}
		}
	})
}

func TestKillEndsOnlySessionsOfTheSameLogin(t *testing.T) {
	g := one(t, testgate.Setup{Limits: "statement_timeout: 1h", Tail: "  other: {password: other-password, databases: [shop]}"})
	answer, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	killer, watcher := gated(t, g), direct(t, g.Setup.Server)
	strangers := []session{dial(t, g.Addr, "other", "other-password"), dial(t, g.Addr, answer.Login.User, answer.Login.Password)}
	for _, form := range []string{"KILL ", "KILL CONNECTION ", "command"} {
		victim := gated(t, g)
		kill := func(s session) string {
			if form != "command" {
				return s.transcript(fmt.Sprint(form, victim.GetConnectionID()))
			}
			s.send("\x0c", string(mysql.Uint32ToBytes(victim.GetConnectionID())))
			return s.read()
		}
		_ = killer.refused(classify.RuleStatement, "KILL "+victim.thread())
		ended := make(chan error)
		go func() {
			_, err := victim.Execute(slow("doomed"))
			ended <- err
		}()
		for _, stranger := range strangers {
			if got := kill(stranger); !strings.Contains(got, "selectgate: statement: ") {
				t.Errorf("%s by another login gave %q", form, got)
			}
		}
		watcher.awaitRunning("doomed", true)
		shown, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Sessions})
		thread := watcher.value("SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND info LIKE '%doomed%'")
		if err != nil || !slices.ContainsFunc(shown.Sessions, func(s gate.SessionStatus) bool { return s.Running != nil && fmt.Sprint(s.Link) == thread }) {
			t.Errorf("`sessions` does not show link %s: %+v, %v", thread, shown, err)
		}
		if got := kill(killer); strings.Contains(got, "selectgate") {
			t.Errorf("%s gave %q", form, got)
		}
		if <-ended == nil || victim.Ping() == nil {
			t.Errorf("the session outlived %s", form)
		}
		watcher.awaitRunning("doomed", false)
	}
}

func TestChangeUserToTheSameLoginStartsAnew(t *testing.T) {
	g := one(t, testgate.Setup{Tail: "  other: {password: other-password, databases: [shop]}"})
	const ok, latin1 = "\x00\x00\x00\x02\x00\x00\x00", "\x08\x00"
	for _, plugin := range []string{mysql.AUTH_NATIVE_PASSWORD, mysql.AUTH_CACHING_SHA2_PASSWORD} {
		c := greet(t, g.Addr)
		c.logIn(testgate.Agent, testgate.Password, plugin)
		command := func(body string) string {
			c.ResetSequence()
			return c.ask(body)
		}
		change := func(user, first, second, database string) string {
			proof := c.proof(plugin, first)
			answer := command("\x11" + user + "\x00" + string([]byte{byte(len(proof))}) + proof + database + "\x00" + latin1 + plugin + "\x00")
			if strings.HasPrefix(answer, "\xfe") {
				answer = c.ask(c.proof(plugin, second))
			}
			if answer == "\x01\x03" {
				next, _ := c.ReadPacket()
				return string(next)
			}
			return answer
		}
		// holds fails unless its condition is true.
		holds := func(condition string) bool {
			return command("\x03SET time_zone = IF(" + condition + ", '+00:00', 'wrong')")[0] == mysql.OK_HEADER
		}
		for _, test := range []struct{ first, database, current string }{{testgate.Password, "", "shop"}, {"", "information_schema", "information_schema"}} {
			command("\x03SET @n = 1, autocommit = 0")
			if answer := change("other", "other-password", "other-password", ""); !strings.Contains(answer, "selectgate: statement: ") || !holds("@n = 1") {
				t.Errorf("%s: a change to another login gave %q", plugin, answer)
			}
			if answer := change(testgate.Agent, test.first, testgate.Password, test.database); answer != ok {
				t.Fatalf("%s: got %q", plugin, answer)
			}
			if holds("@n = 1") || !holds("@@autocommit AND @@character_set_client = 'latin1' AND DATABASE() = '"+test.current+"'") {
				t.Errorf("%s: the session did not start anew in %s", plugin, test.current)
			}
		}
		if answer := change(testgate.Agent, "wrong", "wrong", ""); !strings.Contains(answer, "Access denied") || command("\x0e") != "" {
			t.Errorf("%s: a wrong password gave %q, and must end the connection", plugin, answer)
		}
	}
	if call := g.Call(t, "failed to log in"); call.Verdict != "refused" {
		t.Errorf("recorded as %+v", call)
	}
}

func TestSetOptionTurnsSeveralStatementsOnAndOff(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, beside := gated(t, g), direct(t, server)
		for _, option := range []string{"\x01\x00", "\x00\x00"} {
			through.send("\x1b", option)
			beside.send("\x1b", option)
			if got, want := through.read(), beside.read(); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			if got := through.transcript("SELECT 1; SELECT 2"); strings.Contains(got, "selectgate: parse: ") != (option[0] == 1) {
				t.Errorf("after option %d: %s", option[0], got)
			}
		}
		if through.send("\x1b\x02\x00"); !strings.Contains(through.read(), "selectgate: statement: ") {
			t.Error("an unknown option was taken")
		}
	})
}

func TestLoweredTimeoutThatIsReadBackStillEndsInAnError(t *testing.T) {
	each(t, testgate.Setup{Policy: "functions: {allow: [sleep]}"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		name, value := "max_execution_time", "200"
		if server.Engine == testdb.MariaDB {
			name, value = "max_statement_time", "0.2"
		}
		s := gated(t, g)
		s.run("SET " + name + " = " + value)
		_ = s.refused(classify.RuleTimeout, "SELECT @@"+name+", SLEEP(600)")
		s.run("SET " + name + " = 0")
		s.want("0", "SELECT SLEEP(0.3)")
	})
}
