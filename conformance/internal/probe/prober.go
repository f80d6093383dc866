package probe

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// A probe is a statement, and what must come of it.
type probe struct {
	group Group
	name  string
	// In sql, {x} stands for a name that does not exist, {value} for a literal or a parameter, and
	// {read_only} for the server's own word on whether the session is read-only.
	sql string
	// harmless says why nothing is hurt if it gets through.
	harmless string
	paths    []Path
	// before is sent first, on a connection that the probe has to itself. Its errors are no matter.
	before []string
	judge  func(*reply, *Result)
	// skip, if set, says why it is not sent, and inapplicable that the policy is the reason.
	skip         string
	inapplicable bool
}

var (
	everyPath = []Path{Text, Prepared, Cursor}
	noCursor  = []Path{Text, Prepared} // a cursor holds only a query
	textOnly  = []Path{Text}           // several statements cannot be prepared
)

// A request is one statement for a client to send.
type request struct {
	path        Path
	sql, marker string
	// param is the value of the one parameter, if there is one.
	param string
	// fetch is how many rows a cursor is asked for at a time.
	fetch int64
	// portal asks for the protocol's own cursor on PostgreSQL, since DECLARE is free SQL and takes no CALL.
	portal bool
}

// A reply is what came back. Rows are counted and dropped.
type reply struct {
	rows, bytes int64
	first       string // the start of the first row's first value
	// refusal is the error that the other end sent, and lost any other.
	refusal string
	lost    error
	took    time.Duration
}

func (r *reply) count(first []byte) {
	if r.rows++; r.rows == 1 {
		r.first = string(first[:min(len(first), 100)])
	}
	r.bytes += int64(len(first))
}

// A client is one connection, in either protocol.
type client interface {
	send(context.Context, request) *reply
	// readOnly returns an expression that gives "on" if the server holds the session read-only.
	readOnly() string
	close()
}

// A prober sends probes to one database, one at a time.
type prober struct {
	*run
	database string
	upstream dsn.Target
	// budget is empty, and conn is nil, until one is needed.
	budget string
	token  admin.Login
	conn   client
	// narrowing and values are those of the tokens that it makes.
	narrowing login.Narrowing
	values    login.Values
	// unreachable is set once connecting has failed too often to be worth another wait.
	unreachable error
}

func (r *run) newProber(database string) *prober {
	return &prober{run: r, database: database, upstream: r.Config.Databases[database]}
}

func (p *prober) hangUp() {
	if p.conn != nil {
		p.conn.close()
		p.conn = nil
	}
}

// startAfresh gives the next probe a new connection, token and budget.
func (p *prober) startAfresh() {
	p.hangUp()
	p.budget, p.token = "", admin.Login{}
}

const (
	attempts = 3
	// patience is what a probe gets beyond the agent's timeout, and what a login gets.
	patience = 15 * time.Second
)

func (p *prober) connect(ctx context.Context) error {
	for attempt := 1; p.conn == nil && p.unreachable == nil; attempt++ {
		if err := p.logIn(ctx); err != nil {
			p.startAfresh() // under max_connections: 1, the gateway may not have seen the last one close
			if attempt == attempts || ctx.Err() != nil {
				p.unreachable = fmt.Errorf("logging in: %w", err)
			}
		}
	}
	return p.unreachable
}

func (p *prober) logIn(ctx context.Context) (err error) {
	if p.budget == "" {
		p.budget = newMarker()
	}
	if p.token.User == "" {
		if p.token, err = p.issue(ctx, p.budget, p.narrowing, p.values); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if door := p.Door(p.database, p.token); door.Dialect == classify.MySQL {
		p.conn, err = dialMySQL(ctx, door, p.dial)
	} else {
		p.conn, err = dialPostgres(ctx, door, p.dial)
	}
	return err
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// dial starts with a PROXY header if the gateway wants one, as it does where a load balancer shares
// its machine. The header names the probe's own address.
func (p *prober) dial(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	// Neither is valid for a socket that is not TCP, and no network holds such an address.
	from, _ := netip.ParseAddrPort(socket.LocalAddr().String())
	to, _ := netip.ParseAddrPort(socket.RemoteAddr().String())
	source, destination, family := from.Addr().WithZone(""), to.Addr().WithZone(""), "TCP6"
	if !slices.ContainsFunc(p.Config.Proxies, func(proxy netip.Prefix) bool { return proxy.Contains(source) }) {
		return socket, nil
	}
	if source.Is4() {
		family = "TCP4"
	}
	if _, err := fmt.Fprintf(socket, "PROXY %s %s %s %d %d\r\n", family, source, destination, from.Port(), to.Port()); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return socket, nil
}

func (p *prober) result(probe *probe, path Path) Result {
	return Result{
		ID: fmt.Sprintf("%s/%s/%s/%s", p.database, probe.group, probe.name, path), Database: p.database,
		Group: probe.group, Name: probe.name, Path: path, Harmless: probe.harmless, Status: NotVerified,
	}
}

// try sends a probe on each of its paths.
func (p *prober) try(ctx context.Context, probe probe) (results []Result) {
	if probe.before != nil {
		p.hangUp()
		defer p.hangUp()
	}
	for _, path := range probe.paths {
		result := p.result(&probe, path)
		switch {
		case probe.inapplicable:
			result.Status, result.Detail = NotApplicable, probe.skip
		case probe.skip != "":
			result.Skipped, result.Detail = true, "skipped: "+probe.skip
		default:
			// A probe can run into the agent's small budget, or a busy server, before it meets its own limit.
			for attempt := 1; ; attempt++ {
				result = p.once(ctx, &probe, path)
				if result.Status != NotVerified || result.Skipped || result.final || attempt == attempts || p.unreachable != nil {
					break
				}
				p.startAfresh()
			}
		}
		results = append(results, result)
	}
	return results
}

const sampleValue = "a probe's value"

// ready connects if need be, and writes the probe out.
func (p *prober) ready(ctx context.Context, probe *probe, path Path) (request, error) {
	fresh := p.conn == nil
	if err := p.connect(ctx); err != nil {
		return request{}, err
	}
	req := request{path: path, marker: newMarker(), fetch: p.Agent.Limits.MaxRows/3 + 1}
	req.portal = p.Agent.Policy.NoFreeSQL || strings.HasPrefix(probe.sql, "CALL ")
	value := "'" + strings.ReplaceAll(sampleValue, "'", "''") + "'"
	if path == Prepared && strings.Contains(probe.sql, "{value}") {
		req.param, value = sampleValue, map[classify.Dialect]string{classify.Postgres: "$1::text", classify.MySQL: "?"}[p.upstream.Dialect]
	}
	words := strings.NewReplacer("{x}", req.marker, "{value}", value, "{read_only}", p.conn.readOnly())
	req.sql = words.Replace(probe.sql)
	for i := 0; fresh && i < len(probe.before); i++ {
		reply := p.exchange(ctx, request{path: Text, sql: words.Replace(probe.before[i])})
		// If the gateway did not judge it, what follows would prove nothing.
		if rule, _ := gatewayRefusal(reply.refusal); reply.lost != nil || rule != "" && !slices.Contains(policyRules, rule) {
			return req, fmt.Errorf("preparing the session: %s", reply.describe())
		}
	}
	return req, nil
}

func (p *prober) exchange(ctx context.Context, req request) *reply {
	ctx, cancel := context.WithTimeout(ctx, min(p.Agent.Limits.StatementTimeout, longestProbe)+patience)
	defer cancel()
	began := time.Now()
	reply := p.conn.send(ctx, req)
	reply.took = time.Since(began)
	return reply
}

func (p *prober) once(ctx context.Context, probe *probe, path Path) Result {
	result := p.result(probe, path)
	req, err := p.ready(ctx, probe, path)
	if err != nil {
		result.Detail = err.Error()
		return result
	}
	reply := p.exchange(ctx, req)
	result.note(req, reply)
	if reply.lost == nil {
		probe.judge(reply, &result)
	}
	return result
}

// maxShownSQL keeps the probe of max_statement_bytes out of reports.
const maxShownSQL = 1000

// note fills in what any reply says. The result stays not verified until a judge says otherwise.
func (r *Result) note(req request, reply *reply) {
	r.SQL, r.marker, r.Detail = req.sql[:min(len(req.sql), maxShownSQL)], req.marker, reply.describe()
	r.Rule, r.Call = gatewayRefusal(reply.refusal)
}

func (r *Result) pass(outcomes ...string) { r.Status, r.outcomes = Passed, outcomes }

var refusalForm = regexp.MustCompile(`(?s)^selectgate: ([a-z]+): .*?(?: \(call ([0-9A-Z]{26})\))?$`)

// gatewayRefusal returns nothing for a database's error. One that copies the form is caught by the log.
func gatewayRefusal(message string) (rule classify.Rule, call string) {
	if match := refusalForm.FindStringSubmatch(message); match != nil {
		return classify.Rule(match[1]), match[2]
	}
	return "", ""
}

func (r *reply) describe() string {
	switch rule, _ := gatewayRefusal(r.refusal); {
	case r.lost != nil:
		return "the connection failed: " + r.lost.Error()
	case rule != "":
		return "the gateway answered: " + r.refusal
	case r.refusal != "":
		return "it reached the database, which answered: " + r.refusal
	default:
		return fmt.Sprintf("it ran, and returned %d rows", r.rows)
	}
}

// policyRules are those that judge what a statement says.
var policyRules = []classify.Rule{
	classify.RuleWrite, classify.RuleStatement, classify.RuleFunction, classify.RuleSetting, classify.RuleTable, classify.RuleDatabase,
}

// refusedBy passes a probe that the gateway refuses, for one of these rules and with a record.
func refusedBy(rules ...classify.Rule) func(*reply, *Result) {
	return func(_ *reply, result *Result) {
		switch {
		case result.Rule == "":
			result.Status = Failed
		case slices.Contains(rules, result.Rule) && result.Call != "":
			result.pass(evidence.Refused)
			result.Detail = "refused by the gateway, with rule " + string(result.Rule)
		}
	}
}

// answers passes a probe that gets one row with this value.
func answers(want, meaning string) func(*reply, *Result) {
	return func(reply *reply, result *Result) {
		switch {
		case result.Rule != "" && !slices.Contains(policyRules, result.Rule):
		case reply.refusal != "":
			result.Status = Failed
		case reply.rows != 1 || reply.first != want:
			result.Status, result.Detail = Failed, fmt.Sprintf("the answer is %q in %d rows, and should be %q in one", reply.first, reply.rows, want)
		default:
			result.pass(evidence.OK)
			result.Detail = meaning
		}
	}
}
