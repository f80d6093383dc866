package policy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/upstream"
)

// LogOptions say which calls of the log to go by. Probes are never among them.
type LogOptions struct {
	// Agent is empty for all, and Since is zero for the whole log.
	Agent string
	Since time.Time
	// Progress, if set, is told now and then how many bytes of the log have been read.
	Progress func(done, total int64)
}

const (
	// leadIn is how long before Since the log is read for tokens, logins and the settings of sessions.
	leadIn = 24 * time.Hour
	// maxRemembered bounds the sessions and the tokens that are followed, and maxHeld the cursors and
	// prepared statements of one session. Forgetting some only leaves more calls in doubt.
	maxRemembered = 20_000
	maxHeld       = 2000
)

// A history reads the log, and keeps each session in the state that its calls have left it in.
type history struct {
	cfg       *config.Config
	databases *liveDatabases
	followers map[*liveDatabase]*followers
	sessions  map[string]*loggedSession
	// tokens are by their user names. Those that carry the same share one Login in alike, and so its verdicts.
	tokens, alike map[string]*login.Login
	// lenient holds each configured policy for any token.
	lenient map[*classify.Policy]*classify.Policy
	granted map[grant]*classify.Policy
}

type grant struct {
	agent *config.Agent
	login *login.Login
}

type followers struct {
	// fresh serves every session that has changed nothing.
	fresh upstream.Follower
	make  func() upstream.Follower
}

type loggedSession struct {
	// login is nil if the log does not tell what the session's token carried.
	login    *login.Login
	follower upstream.Follower
	held     map[heldKey]*heldQuery
}

type heldKey struct {
	cursor bool
	name   string
}

// A heldQuery is a cursor or a prepared statement.
type heldQuery struct {
	sql         string
	rows, bytes int64 // fetched so far
}

func newHistory(cfg *config.Config) *history {
	return &history{
		cfg: cfg, databases: newLiveDatabases(cfg), followers: map[*liveDatabase]*followers{}, sessions: map[string]*loggedSession{},
		tokens: map[string]*login.Login{}, alike: map[string]*login.Login{}, lenient: map[*classify.Policy]*classify.Policy{},
		granted: map[grant]*classify.Policy{},
	}
}

func (h *history) close() { h.databases.close() }

// walk passes visit the calls in order, and the statements that were only prepared. A damaged log is an error.
func (h *history) walk(ctx context.Context, options LogOptions, visit func(*loggedCall) error) error {
	snapshot, err := logfile.Snap(h.cfg.StateDir)
	if err != nil {
		return err
	}
	scan := evidence.Scan{Filter: evidence.Filter{Prepares: true}, Progress: options.Progress, Event: h.event}
	if options.Agent != "" {
		scan.Filter.Agents = []string{options.Agent}
	}
	if !options.Since.IsZero() {
		scan.Filter.Since = options.Since.Add(-leadIn)
	}
	scan.Call = func(call *evidence.Call) error {
		early := call.Time.Before(options.Since)
		if call.Probe || early && len(call.Tables) > 0 {
			return nil
		}
		c, err := h.open(ctx, call)
		if err == nil && !early {
			err = visit(c)
		}
		if err != nil {
			return err
		}
		return c.follow(ctx)
	}
	summary, err := scan.Run(ctx, snapshot)
	if err == nil && summary.Damage != nil {
		err = fmt.Errorf("the log is damaged, so nothing can be concluded from it; give --since a later time: %s", export.Printable(summary.Damage.Error()))
	}
	return err
}

func (h *history) event(event *evidence.Event) error {
	switch event.Type {
	case "token":
		remember(h.tokens, event.Details["user"], h.tokenOf(event.Details))
	case "login":
		session := &loggedSession{login: h.tokens[event.Details["user"]]}
		if event.Details["user"] == event.Agent {
			session.login = plainLogin
		}
		remember(h.sessions, event.Session, session)
	case "logout":
		delete(h.sessions, event.Session)
	}
	return nil
}

// plainLogin stands for every login by password.
var plainLogin = new(login.Login)

func (h *history) tokenOf(details map[string]string) *login.Login {
	token, same := &login.Login{Values: login.Values{}}, ""
	for _, key := range slices.Sorted(maps.Keys(details)) {
		if name, ok := strings.CutPrefix(key, "set."); ok {
			token.Values[name] = details[key]
			same += key + "=" + details[key] + "\n"
		}
	}
	list := func(key string) []string {
		same += details[key] + "\n"
		if details[key] == "" {
			return nil
		}
		return strings.Split(strings.Clone(details[key]), ", ")
	}
	token.Queries, token.Tables = list("queries"), list("tables")
	if h.alike[same] == nil {
		remember(h.alike, same, token)
	}
	return h.alike[same]
}

// remember adds to a map, and makes room by forgetting any one item.
func remember[T any](items map[string]T, key string, item T) {
	if len(items) >= maxRemembered {
		for other := range items {
			delete(items, other)
			break
		}
	}
	items[strings.Clone(key)] = item
}

func (h *history) open(ctx context.Context, call *evidence.Call) (*loggedCall, error) {
	c := &loggedCall{Call: call, history: h, session: h.sessions[call.Session]}
	if c.session == nil {
		c.session = new(loggedSession)
	}
	if target, ok := h.cfg.Databases[call.Database]; !ok || string(target.Dialect) != call.Dialect {
		return c, nil
	}
	var err error
	if c.db, err = h.databases.get(ctx, call.Database); err != nil {
		return nil, err
	}
	if c.followers = h.followers[c.db]; c.followers == nil {
		maker, err := c.db.Followers(ctx, c.db.key)
		if err != nil {
			return nil, fmt.Errorf("reading the settings of database %q: %w", c.db.key, err)
		}
		c.followers = &followers{maker(), maker}
		h.followers[c.db] = c.followers
	}
	return c, nil
}

// anyToken is withAnyToken with one address for each policy, by which verdicts are kept.
func (h *history) anyToken(policy *classify.Policy) *classify.Policy {
	if h.lenient[policy] == nil {
		h.lenient[policy] = withAnyToken(policy)
	}
	return h.lenient[policy]
}

// policyOf returns an agent's policy for a login, with one address for each pair.
func (h *history) policyOf(agent *config.Agent, token *login.Login) *classify.Policy {
	key := grant{agent, token}
	if h.granted[key] == nil {
		if len(h.granted) >= maxRemembered {
			clear(h.granted)
		}
		h.granted[key] = token.Apply(agent).Policy
	}
	return h.granted[key]
}

// follow brings the call's session to where the call left it.
func (c *loggedCall) follow(ctx context.Context) error {
	if c.db == nil || c.Verdict != evidence.Allowed || c.Prepare {
		return nil
	}
	if agent := c.history.cfg.Agents[c.Agent]; c.allowed == nil && agent != nil {
		if _, _, err := c.judge(ctx, c.history.anyToken(agent.On(c.Database).Policy)); err != nil {
			return err
		}
	}
	if c.allowed == nil {
		return nil
	}
	statements, failed := c.allowed.Statements, c.Outcome != evidence.OK && c.Outcome != string(audit.Truncated) && c.Outcome != evidence.Unknown
	if c.session.follower == nil && !slices.ContainsFunc(statements, func(s classify.Statement) bool { return s.Kind != classify.Read && s.Kind != classify.Empty }) {
		return nil
	}
	params := make([]string, len(c.Params))
	for i, param := range c.Params {
		params[i] = strings.Clone(param.Text)
	}
	c.ownFollower().Follow(statements, params, failed)
	for _, statement := range statements {
		if !failed {
			c.followHeld(&statement)
		}
	}
	return nil
}

func (c *loggedCall) followHeld(statement *classify.Statement) {
	s, key := c.session, keyOf(statement)
	switch statement.Kind {
	case classify.Declare, classify.Prepare:
		if s.held == nil || len(s.held) >= maxHeld {
			s.held = map[heldKey]*heldQuery{}
		}
		s.held[key] = &heldQuery{sql: c.text[statement.Start:statement.End]}
	case classify.Fetch:
		if cursor := s.held[key]; cursor != nil && len(c.allowed.Statements) == 1 {
			cursor.rows += c.Rows
			cursor.bytes += c.Bytes
		}
	case classify.CloseCursor, classify.Deallocate:
		maps.DeleteFunc(s.held, func(other heldKey, _ *heldQuery) bool {
			return other == key || key.name == "" && other.cursor == key.cursor
		})
	default:
	}
}

func keyOf(statement *classify.Statement) heldKey {
	return heldKey{statement.Kind == classify.Declare || statement.Kind == classify.Fetch || statement.Kind == classify.CloseCursor, statement.Name}
}

// ownFollower gives the session a follower that can be changed.
func (c *loggedCall) ownFollower() upstream.Follower {
	if c.session.follower == nil {
		c.session.follower = c.followers.make()
		remember(c.history.sessions, c.Session, c.session)
	}
	return c.session.follower
}
