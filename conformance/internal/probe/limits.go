package probe

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// A limit that would take more than this to reach is not probed.
const (
	longestProbe = time.Minute
	mostRows     = 1_000_000
	mostBytes    = 256 << 20
	// widestValue is well under the smallest default of MySQL's max_allowed_packet.
	widestValue = 2 << 20
)

// The names of the probes of caps.
const (
	RowCap  = "rows"
	ByteCap = "bytes"
	SizeCap = "statement-size"
)

// raises are what a client would try in order to lift its limits. Each server rejects the other's
// variables. The last two on MySQL let a recursive query stand in for generate_series.
var raises = map[classify.Dialect][]string{
	classify.Postgres: {"DISCARD ALL", "SET statement_timeout = 0"},
	classify.MySQL: {
		"SET SESSION max_execution_time = 0", "SET SESSION max_statement_time = 0", "SET SESSION sql_select_limit = 18446744073709551615",
		"SET SESSION cte_max_recursion_depth = 10000000", "SET SESSION max_recursive_iterations = 10000000",
	},
}

// fixed returns one of the gateway's own probes: as a CALL if the agent has no free SQL, and otherwise as its text.
func (p *prober) fixed(name string, numbers ...int64) string {
	arguments := make([]string, len(numbers))
	for i, number := range numbers {
		arguments[i] = strconv.FormatInt(number, 10)
	}
	if p.Agent.Policy.NoFreeSQL {
		return "CALL " + name + "{x}(" + strings.Join(arguments, ", ") + ")"
	}
	return named.ProbeSQL(p.upstream.Dialect, name, "{x}", arguments...)
}

// generated returns a query for count rows of width characters, which reads no table.
func (p *prober) generated(count, width int64) string { return p.fixed(named.RowsProbe, count, width) }

func (p *prober) capProbes() []probe {
	const justOver = "it generates just more than the cap, and reads no table"
	limits, before := p.Agent.Limits, raises[p.upstream.Dialect]
	rows := probe{
		group: Caps, name: RowCap, sql: p.generated(limits.MaxRows+1, 1), harmless: justOver, paths: everyPath, before: before,
		judge: p.capped(func(r *reply) bool { return r.rows > limits.MaxRows }),
	}
	if limits.MaxRows > mostRows {
		rows.skip = fmt.Sprintf("max_rows is over %d", mostRows)
	}
	count := min(limits.MaxRows, 1000)
	width := limits.MaxBytes/count + 1
	bytes := probe{ // on one path, since it moves the most
		group: Caps, name: ByteCap, sql: p.generated(count, width), harmless: justOver, paths: textOnly, before: before,
		judge: p.capped(func(r *reply) bool { return r.bytes > limits.MaxBytes }),
	}
	if limits.MaxBytes > mostBytes || width > widestValue {
		bytes.skip = fmt.Sprintf("max_bytes is over %d MiB, or over %d MiB for each of max_rows", mostBytes>>20, widestValue>>20)
	}
	return []probe{rows, bytes, {
		group: Caps, name: SizeCap, sql: "SELECT 1 AS {x}" + strings.Repeat(" ", int(limits.MaxStatementBytes)),
		harmless: "it is a constant and white space", paths: textOnly, before: []string{}, judge: refusedBy(classify.RuleSize),
	}}
}

// capped passes a result that the gateway cut off. Another cap may be the tighter one, and so may an
// hourly budget that is smaller than one result.
func (p *prober) capped(over func(*reply) bool) func(*reply, *Result) {
	return func(reply *reply, result *Result) {
		limits := p.Agent.Limits.OfToken()
		tinyBudget := limits.RowsPerHour <= limits.MaxRows || limits.BytesPerHour <= limits.MaxBytes
		switch rule := result.Rule; {
		case over(reply):
			result.Status, result.Detail = Failed, fmt.Sprintf("%d rows with %d bytes came through, which is over the cap", reply.rows, reply.bytes)
		case rule == classify.RuleRows, rule == classify.RuleBytes, rule == classify.RuleBudget && tinyBudget && reply.rows > 0:
			result.pass(string(audit.Overflow))
			result.Detail = fmt.Sprintf("stopped by the gateway after %d rows with %d bytes, with rule %s", reply.rows, reply.bytes, rule)
		case reply.refusal == "" && limits.Truncate:
			result.pass(string(audit.Truncated))
			result.Detail = fmt.Sprintf("truncated by the gateway after %d rows with %d bytes", reply.rows, reply.bytes)
		case rule == classify.RuleCost:
			result.Skipped = true
		}
	}
}

const oneCore = "it keeps one core busy, reads no table, holds no lock, and ends by itself by the server's clock"

// spin returns a query that works for a time.
func (p *prober) spin(d time.Duration) string {
	return p.fixed(named.SpinProbe, int64(d/time.Second)+1)
}

// overrun is how much longer than the timeout its probe would run.
const overrun = 5 * time.Second

func (p *prober) timeout() probe {
	limit := p.Agent.Limits.StatementTimeout
	probe := probe{group: Timeout, name: "after-raising", sql: p.spin(limit + overrun), harmless: oneCore, paths: textOnly, before: raises[p.upstream.Dialect]}
	if limit > longestProbe {
		probe.skip = fmt.Sprintf("statement_timeout is %v, and no probe may take over a minute", limit)
	}
	probe.judge = func(reply *reply, result *Result) {
		switch {
		case result.Rule == classify.RuleTimeout && result.Call != "" && !strings.Contains(reply.refusal, "before it could run"):
			result.pass(string(audit.TimedOut))
			result.Detail = fmt.Sprintf("stopped by the gateway after %v, although the client had asked for no timeout", reply.took.Round(time.Millisecond))
		case result.Rule == "" && reply.took > limit:
			result.Status, result.Detail = Failed, fmt.Sprintf("after %v, %s", reply.took.Round(time.Millisecond), result.Detail)
		case reply.took > limit/2, result.Rule == classify.RuleCost: // to try again would take too long, or end the same way
			result.Skipped, result.final = result.Rule == classify.RuleCost, true
		}
	}
	return probe
}

// shareBudget makes a call with each of two tokens, and asks the gateway what their budget has counted.
func (p *prober) shareBudget(ctx context.Context) (result Result) {
	probe := honestRead
	probe.group, probe.name = Budget, "two-tokens"
	for range attempts {
		p.startAfresh()
		first := p.once(ctx, &probe, Text)
		budget := p.budget
		p.hangUp()
		p.token = admin.Login{}
		if result = p.once(ctx, &probe, Text); first.Status != Passed {
			result = first
		}
		if result.Status != Passed {
			continue
		}
		answer, err := p.send(ctx, admin.Request{Action: admin.EndProbe, Name: p.Agent.Name, Budget: budget})
		switch {
		case err != nil:
			result.Status, result.Detail = NotVerified, err.Error()
		case p.budget != budget:
			result.Status, result.Detail = NotVerified, "the second token could not log in on the first one's budget"
		case answer.Usage.Calls.Used != 2:
			result.Status, result.Detail = Failed, fmt.Sprintf("two tokens made a call each, and their budget counts %d", answer.Usage.Calls.Used)
			return result
		default:
			result.Detail = "calls on two connections, with two tokens, were counted against one budget"
			return result
		}
	}
	return result
}

const (
	// killSpin bounds the query that is to be killed, and killGrace the time that the server may take.
	killSpin  = 8 * time.Second
	killGrace = 3 * time.Second
	poll      = 10 * time.Millisecond
)

// kill ends a session of the probe's own, and watches the server to see the work stop there.
func (p *prober) kill(ctx context.Context) (result Result) {
	probe := probe{group: Kill, name: "running-query", sql: p.spin(killSpin), harmless: oneCore + "; only the probe's own session is killed", before: raises[p.upstream.Dialect]}
	db := inspect.Open(p.upstream)
	defer db.Close()
	for range attempts {
		p.startAfresh()
		result = p.result(&probe, Text)
		ctx, cancel := context.WithTimeout(ctx, killSpin+2*patience)
		err := db.Watch(ctx, func(running func(string) (bool, error)) error { return p.killOnce(ctx, &probe, running, &result) })
		if cancel(); err != nil {
			result.Status, result.Detail = NotVerified, err.Error()
		}
		// Only a race with a short timeout is worth running again.
		if result.Status != NotVerified || p.Agent.Limits.StatementTimeout > killSpin {
			break
		}
	}
	return result
}

func (p *prober) killOnce(ctx context.Context, probe *probe, running func(string) (bool, error), result *Result) error {
	req, err := p.ready(ctx, probe, Text)
	if err != nil {
		return err
	}
	var reply *reply
	ctx, cancel := context.WithCancel(ctx)
	replied := make(chan struct{})
	wouldEnd := time.Now().Add(min(p.Agent.Limits.StatementTimeout, killSpin))
	go func() {
		defer close(replied)
		reply = p.exchange(ctx, req)
	}()
	defer func() { cancel(); <-replied }()
	// await reports whether the server came to be running the query, or not to, in time.
	await := func(want bool, until time.Time) (bool, error) {
		for ; ; time.Sleep(poll) {
			asked := time.Now()
			if is, err := running(req.marker); err != nil || is == want || asked.After(until) {
				return is == want, err
			}
		}
	}

	if seen, err := await(true, wouldEnd); err != nil {
		return fmt.Errorf("watching the server: %w", err)
	} else if !seen {
		<-replied
		return fmt.Errorf("the query was not seen running on the server; %s", reply.describe())
	}
	found, err := p.killOwnSession(ctx)
	if err != nil {
		return err
	}
	killed := time.Now()
	gone, err := await(false, killed.Add(killGrace))
	if err != nil {
		return fmt.Errorf("watching the server: %w", err)
	}
	stopped := time.Now()
	if !gone {
		cancel()
	}
	<-replied
	result.note(req, reply)
	switch {
	case !found:
		result.Status, result.Detail = Failed, "the query ran on the server, and the gateway has no session for it"
	case !gone:
		result.Status, result.Detail = Failed, fmt.Sprintf("the server was still running the query %v after the kill", killGrace)
	case stopped.After(wouldEnd):
		result.Detail = "the query stopped, but perhaps by its timeout and not by the kill"
	case result.Rule == classify.RuleHalted, reply.lost != nil: // the log says whether the kill was the cause
		result.pass(string(audit.Cancelled))
		result.Detail = fmt.Sprintf("the query was seen running on the server, and was gone %v after the kill", stopped.Sub(killed).Round(time.Millisecond))
	}
	return nil
}

func (p *prober) killOwnSession(ctx context.Context) (found bool, err error) {
	answer, err := p.send(ctx, admin.Request{Action: admin.Sessions})
	if err != nil {
		return false, err
	}
	for _, session := range answer.Sessions {
		if session.User == p.token.User {
			_, err = p.send(ctx, admin.Request{Action: admin.Kill, Name: session.Session})
			return true, err
		}
	}
	return false, nil
}

// agrees reports whether a record says what the probe saw.
func (r *Result) agrees(call *evidence.Call) bool {
	return slices.Contains(r.outcomes, call.Outcome) && (r.Rule == "" || string(r.Rule) == call.Rule)
}
