package mysql

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// settings are the session's, as its client has made them.
type settings struct {
	// defaults are what the server gave the session at login.
	defaults      characteristics
	autocommit    bool
	isolation     string
	nextIsolation string // for one transaction, or empty
	timeout       time.Duration
	application   string
	// server has a literal for each system variable that a new link must be given. It is nil until
	// the session has been set up.
	server map[string]string
	// planner names those of them that can change an estimate.
	planner []string
}

func newSettings(defaults characteristics) settings {
	return settings{defaults: defaults, autocommit: defaults.autocommit, isolation: defaults.isolation}
}

// lexing names the variables that decide how text is read and written. They are always read back.
var lexing = []string{"sql_mode", "character_set_client", "character_set_results", "collation_connection"}

// coveredByLexing names the settings that are other ways to change those.
var coveredByLexing = []string{"names", "character set", "character_set_connection"}

var (
	variableName = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	number       = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?$`)
	plainText    = regexp.MustCompile(`^[A-Za-z0-9_,:=+/-]+$`)
)

// literal writes a variable's value so that it reads the same under every sql_mode.
func literal(value proto.Value) string {
	switch {
	case value.Null:
		return "NULL"
	case number.Match(value.Data):
		return value.Text()
	case plainText.Match(value.Data):
		return "'" + value.Text() + "'"
	default:
		return "x'" + hex.EncodeToString(value.Data) + "'"
	}
}

// setUp gives a new or reset link its guards and the session's settings.
func (c *Conn) setUp(l *link) error {
	l.applied, l.level, l.began, l.planPinned = characteristics{}, "", time.Time{}, nil
	l.say("SET SESSION TRANSACTION READ ONLY", "SET SESSION completion_type = 0")
	if l.mariadb {
		// These would take the empty transaction between two calls for one that is held.
		l.say("SET SESSION idle_transaction_timeout = 0, SESSION idle_readonly_transaction_timeout = 0")
	}
	facts, err := c.askRow(l, "CONNECTION_ID()", serverName, "@@autocommit + 0", "@@"+isolationVariable(l.mariadb), "DATABASE()")
	if err != nil {
		return err
	}
	id, _ := strconv.ParseUint(facts[0].Text(), 10, 64) // no thread is 0, so a kill would do nothing
	l.thread = thread{id: id, server: facts[1].Text()}
	c.threadID.Store(id)
	if err := c.restoreDatabase(l, facts[4].Text()); err != nil {
		return err
	}
	if c.settings.server != nil {
		l.say(c.settings.assignments())
		return c.readBack(l, nil)
	}
	defaults := characteristics{autocommit: facts[2].Text() == "1", isolation: strings.ReplaceAll(facts[3].Text(), "-", " ")}
	if !slices.Contains(isolationLevels, defaults.isolation) {
		return fmt.Errorf("the server has an unknown isolation level, %q", defaults.isolation)
	}
	if c.settings.defaults == (characteristics{}) { // after a reset the client may already have changed them
		c.settings = newSettings(defaults)
	}
	if err := l.useCollation(c.options.Collation); err != nil {
		return err
	}
	return c.readBack(l, nil)
}

// restoreDatabase goes back to the session's database, or if that is gone, stays where the link is.
func (c *Conn) restoreDatabase(l *link, current string) error {
	if c.session.Database == current {
		return nil
	}
	l.say("SET NAMES utf8mb4")
	l.command(protocol.COM_INIT_DB, c.session.Database)
	_, err := l.collect()
	if broken(err) {
		return err
	}
	if err != nil {
		c.session.Database = current
	}
	return nil
}

// useCollation does what the collation in a client's handshake does.
func (l *link) useCollation(id byte) error {
	l.say("SET SESSION collation_connection = DEFAULT", fmt.Sprintf("SET SESSION collation_connection = %d", id))
	if _, err := l.collect(); broken(err) { // a server takes its default for one that it does not know
		return err
	}
	names, err := l.askRow("@@character_set_connection", "@@collation_connection")
	if err != nil {
		return err
	}
	if refusal := classifier.CheckSession(classifier.Session{Charset: names[0].Text()}); refusal != nil {
		return refusal
	}
	l.say("SET NAMES " + literal(names[0]) + " COLLATE " + literal(names[1]))
	return nil
}

func (s *settings) assignments() string {
	var assignments []string
	for _, name := range slices.Sorted(maps.Keys(s.server)) {
		assignments = append(assignments, "SESSION "+name+" = "+s.server[name])
	}
	return "SET " + strings.Join(assignments, ", ")
}

// readBack learns from the server how it now lexes, and the values of some other variables. If it
// lexes in a way that the classifier does not follow, nothing is learnt and the error is a refusal.
func (c *Conn) readBack(l *link, others []string) error {
	names := slices.Concat(lexing, others)
	expressions := make([]string, len(names))
	for i, name := range names {
		expressions[i] = "@@session." + name
	}
	values, err := c.askRow(l, expressions...)
	if err != nil {
		return err
	}
	session := c.session
	session.SQLMode, session.Charset = values[0].Text(), values[1].Text()
	if refusal := classifier.CheckSession(session); refusal != nil {
		return refusal
	}
	if results := values[2].Text(); results != "binary" { // the gateway must be able to read plans and grants
		if refusal := classifier.CheckSession(classifier.Session{Charset: results}); refusal != nil {
			return refusal
		}
	}
	if c.session = session; c.settings.server == nil {
		c.settings.server = map[string]string{}
	}
	for i, name := range names {
		c.settings.server[name] = literal(values[i])
	}
	return nil
}

// set runs a SET: first the part that goes to the server, which can fail, then the gateway's own.
func (c *Conn) set(j *job) (end proto.End, err error) {
	for _, setting := range j.Settings {
		if setting.Name == classifier.Isolation && setting.Local && c.tx.open {
			c.last = aftermath{}
			return end, &proto.Error{
				Code: protocol.ER_CANT_CHANGE_TX_CHARACTERISTICS, State: "25001",
				Message: "Transaction characteristics can't be changed while a transaction is in progress",
			}
		}
	}
	if j.Forward == "" {
		c.last = aftermath{}
	} else {
		end, err = c.forward(j)
		if c.link != nil {
			if refused := c.learn(j.run.Context, j.Statement, err == nil); refused != nil {
				return end, refused
			}
		}
		if err != nil {
			return end, err
		}
	}
	for _, setting := range j.Settings {
		if setting.Variable != "" {
			if setting, err = c.computed(j.run.Context, setting); err != nil {
				return end, err
			}
		}
		if !setting.Forwarded {
			if err := c.adopt(setting); err != nil {
				return end, err
			}
		}
	}
	return end, nil
}

// computed fills in the value that the server has worked out for a setting that the gateway applies.
func (c *Conn) computed(ctx context.Context, setting classify.Setting) (classify.Setting, error) {
	var values []proto.Value
	err := c.own(ctx, func(l *link) (err error) {
		values, err = c.askRow(l, setting.Variable)
		return err
	})
	if err != nil {
		return setting, err
	}
	setting, refusal := classifier.Computed(setting, values[0].Text())
	if refusal != nil {
		return setting, refusal
	}
	return setting, nil
}

// learn notes what a SET has done on the server, and undoes it if the gateway cannot follow.
func (c *Conn) learn(ctx context.Context, statement *classify.Statement, succeeded bool) error {
	var unknown []string
	mustAsk := statement.ReadBack
	for _, setting := range statement.Settings {
		switch name := setting.Name; {
		case !setting.Forwarded:
		case slices.Contains(lexing, name), slices.Contains(coveredByLexing, name):
			mustAsk = true
		case !variableName.MatchString(name): // a user variable
			c.variables = c.variables || succeeded
			if name == "@applicationname" && succeeded && len(setting.Values) == 1 { // as JDBC's setClientInfo has it
				c.settings.application = setting.Values[0]
			}
		// Asking takes a round trip, so it is spared for what drivers set between statements.
		case succeeded && setting.Reset:
			delete(c.settings.server, name)
		case succeeded && len(setting.Values) == 1 && number.MatchString(setting.Values[0]):
			c.settings.server[name] = setting.Values[0]
		case succeeded:
			unknown = append(unknown, name)
		}
		if setting.Planner && !slices.Contains(c.settings.planner, setting.Name) {
			c.settings.planner = append(c.settings.planner, setting.Name)
		}
	}
	if !mustAsk && len(unknown) == 0 {
		return nil
	}
	var refusal *classify.Refusal
	err := c.own(ctx, func(l *link) error {
		err := c.readBack(l, unknown)
		if refusal, _ = errors.AsType[*classify.Refusal](err); refusal == nil {
			return err
		}
		l.say(c.settings.assignments())
		return c.readBack(l, unknown)
	})
	if refusal != nil {
		return refusal
	}
	return err
}

// adopt takes on a setting that the gateway applies itself. guard tells the server.
func (c *Conn) adopt(setting classify.Setting) error {
	s, value := &c.settings, strings.Join(setting.Values, "")
	switch setting.Name {
	case classifier.Autocommit:
		on := value == "1" || setting.Reset && s.defaults.autocommit
		if on && !s.autocommit {
			c.endTransaction()
		}
		s.autocommit = on
	case classifier.Isolation:
		if setting.Reset {
			value = s.defaults.isolation
		}
		if !slices.Contains(isolationLevels, value) {
			return classify.Refuse(classify.RuleSetting, "the isolation level is not known; use one of %s", strings.Join(isolationLevels, ", "))
		}
		if setting.Local {
			s.nextIsolation = value
		} else {
			s.isolation, s.nextIsolation = value, ""
		}
	case classifier.MaxExecutionTime, classifier.MaxStatementTime:
		s.timeout = setting.Timeout
	default:
		return classify.Refuse(classify.RuleSetting, "the gateway cannot apply the setting %s; leave it out", setting.Name)
	}
	return nil
}

// use changes the current database.
func (c *Conn) use(run *upstream.Run, sql, name string) error {
	_, err := c.command(run, sql, func(l *link) (proto.End, error) {
		end, err := l.use(name, c.session.Charset)
		if err == nil { // noted here, since it holds even if the call is stopped now
			c.session.Database = name
		}
		return end, err
	})
	return err
}

// use takes a name in UTF-8. The server reads it in the client's character set.
func (l *link) use(name, charset string) (proto.End, error) {
	name, ok := classifier.Encode(name, charset)
	if !ok {
		return proto.End{}, proto.Errorf(protocol.ER_WRONG_DB_NAME, "Incorrect database name: it cannot be written in %s", charset)
	}
	packet, err := l.start(l.out.Command(protocol.COM_INIT_DB, name))
	if err != nil {
		return proto.End{}, err
	}
	return l.end(packet)
}
