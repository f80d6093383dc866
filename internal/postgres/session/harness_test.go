package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

var timeouts = upstream.Timeouts{Statement: 30 * time.Second, Idle: time.Minute, Transaction: time.Hour}

// threeHeld is a gate that lets a session hold three things.
type threeHeld struct{ upstream.Gate }

func (threeHeld) CheckHeld(count int, _ int64) error {
	if count > 3 {
		return classify.Refuse(classify.RuleBudget, "too many")
	}
	return nil
}

// A client drives a session as package postgres does, with a server that does whatever it is sent.
type client struct {
	*Session
	t      *testing.T
	policy *classify.Policy
	// state and request are the last that a link would have been given, and trial the last Trial.
	state   State
	request *Request
	trial   *Trial
	// failure is what the server answers to the next statement.
	failure error
}

func connect(t *testing.T, startup ...string) *client {
	t.Helper()
	var settings []classify.Setting
	for pair := range slices.Chunk(startup, 2) {
		setting, _, refusal := pgclassify.Setting(pair[0], pair[1])
		if refusal != nil {
			t.Fatal(refusal)
		}
		settings = append(settings, setting)
	}
	login := NewLogin(Defaults{User: "reader", Encoding: "UTF8", SearchPath: "public", Isolation: "read committed"}, settings)
	return &client{Session: New(login.Confirmed(reportedIn(login.State(timeouts)))), t: t, policy: new(classify.Policy)}
}

func reportedIn(state State) map[string]string {
	return map[string]string{"TimeZone": cmp.Or(valueIn(state.Settings, "timezone"), "UTC"), "client_encoding": state.Encoding}
}

func valueIn(settings []Setting, name string) (value string) {
	for _, setting := range settings {
		if setting.Name == name {
			value = setting.Value
		}
	}
	return value
}

func (c *client) judge(sql string, state pgclassify.Session) (*classify.Verdict, error) {
	return pgclassify.Classify(sql, state, c.policy, nil), nil
}

// query sends each text as a Query message, and returns how the last ended: its tag or the code of
// its error, and the transaction status.
func (c *client) query(texts ...string) (ending string) {
	for _, sql := range texts {
		verdict, _ := c.JudgeQuery(sql, c.judge)
		tag, err := "", errorOf(verdict, nil)
		if err == nil {
			judged := &verdict.Statements[0]
			tag, err = c.perform(c.ResolveQuery(sql, judged, true, true), judged)
			c.CloseStatement("")
			c.ClosePortal("")
		}
		ending = c.sync(tag, err)
	}
	return ending
}

// step is query for a step of the extended protocol, and its Sync.
func (c *client) step(messages proto.Step) string {
	messages.Last = true
	step, err := c.Resolve(&messages)
	if err != nil {
		return c.sync("", err)
	}
	verdict, _ := c.JudgeStep(step, &classify.Policy{}, c.judge)
	if verdict.Refusal != nil {
		return c.sync("", verdict.Refusal)
	}
	tag, err := c.perform(step, &verdict.Statements[0])
	if step.Suspended(err != nil) != nil {
		tag = "open"
	}
	return c.sync(tag, err)
}

func (c *client) sync(tag string, err error) string {
	if failure, ok := errors.AsType[*proto.Error](c.Fail(err)); ok {
		tag = failure.Code
	} else if refusal, ok := errors.AsType[*classify.Refusal](err); ok {
		tag = "rule " + string(refusal.Rule)
	}
	return strings.TrimSpace(fmt.Sprintf("%s %c", tag, c.Sync(err != nil)))
}

func (c *client) perform(step *Step, judged *classify.Statement) (tag string, err error) {
	if err := c.Check(step, judged, threeHeld{}); err != nil {
		return "", err
	}
	if Forwarded(&step.Judged) {
		return "sent", c.forward(step)
	}
	if _, runs, err := c.Answer(step); !runs {
		return "", err
	}
	if Signals(&step.Judged) {
		return fmt.Sprintf("signal %d %q", step.Target(), step.Signalled()[0].Body[6:]), nil
	}
	var reported map[string]string
	if c.trial, err = c.Trial(&step.Judged, timeouts); err != nil {
		return "", err
	} else if c.trial != nil {
		reported = reportedIn(c.trial.After)
	}
	warning := c.Warning(&step.Judged)
	effect, err := c.Control(&step.Judged, reported)
	if warning != nil {
		effect.Tag += " warns " + warning.Code
	}
	return effect.Tag, err
}

func (c *client) forward(step *Step) (err error) {
	hold := c.HoldOf(step)
	if c.request, err = c.Request(step, upstream.Recorded{}, c.judge); err != nil {
		return err
	}
	if hold != nil {
		c.state = c.HoldState(timeouts)
	} else {
		c.state = c.Enter(timeouts)
	}
	r := c.request
	outcome := Outcome{Sent: true, Completed: c.failure == nil, Parsed: r.Parse, Bound: r.Bind, Ended: r.Ends, Ending: proto.Complete("")}
	if r.MaxRows > 0 {
		outcome.Ending.Kind = 's'
	}
	err, c.failure = c.failure, nil
	return c.Ran(step, r, &outcome, err)
}

func (c *client) want(got, want string) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("got %q, want %q", got, want)
	}
}

// inForce returns the value that the server would have for a statement sent now.
func (c *client) inForce(name string) string {
	c.t.Helper()
	if ending := c.query("SELECT 1"); !strings.HasPrefix(ending, "sent") {
		c.t.Fatalf("a query ended in %s", ending)
	}
	return valueIn(slices.Concat(c.state.Settings, c.state.Running), name)
}

func steps(script string) []string { return strings.Split(script, "; ") }
