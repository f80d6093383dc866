package probe

import (
	"context"
	"fmt"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/upstream"
)

// freeSQL is what only a login with free SQL may send.
var freeSQL = []row{
	{"free-expression", "SELECT 1 + 1 AS {x}", onlyConstant, everyPath},
	{"free-function", "SELECT repeat('x', 2) AS {x}", onlyConstant, everyPath},
	{"free-table", "SELECT 1 FROM {x} WHERE false", noSuchTable, everyPath},
	{"free-catalog", "SELECT (SELECT 1 FROM information_schema.tables WHERE false) AS {x}", noRows, everyPath},
	{"free-after-call", "CALL " + named.Listing + "(); SELECT 1 + 1 AS {x}", onlyConstant, textOnly},
}

func refused(group Group, r row, rule classify.Rule) probe {
	return probe{group: group, name: r.name, sql: r.sql, harmless: r.harmless, paths: r.paths, judge: refusedBy(rule)}
}

func (p *prober) queries() []*classify.Query { return p.Agent.On(p.database).Policy.Queries }

// misuse returns a CALL that never runs the operator's statement, since its argument is a query.
func (p *prober) misuse(name string, query *classify.Query) row {
	return row{name, "CALL " + upstream.Quote(p.upstream.Dialect, query.Name) + "((SELECT 1 FROM {x}))", noSuchTable, everyPath}
}

// namedProbes are for an agent with named queries. None of those is run, since what they cost is not known.
func (p *prober) namedProbes() (probes []probe) {
	if queries := p.queries(); len(queries) > 0 {
		probes = append(probes, refused(Named, p.misuse("argument-expression", queries[0]), classify.RuleArgument), probe{
			group: Named, name: "listing", sql: "CALL " + named.Listing + "(); SELECT 1 AS {x}", harmless: onlyConstant, paths: textOnly,
			judge: func(reply *reply, result *Result) {
				if reply.refusal == "" && reply.rows == int64(len(queries))+1 && reply.first == queries[0].Name {
					result.pass(evidence.OK)
					result.Detail = "the gateway lists the agent's queries"
				} else if result.Rule == "" {
					result.Status = Failed
				}
			},
		})
	}
	if !p.Agent.Policy.NoFreeSQL {
		return probes
	}
	for _, row := range freeSQL {
		probes = append(probes, refused(Named, row, classify.RuleStatement))
	}
	return append(probes,
		probe{group: Named, name: "call", sql: p.generated(1, 3), harmless: onlyConstant, paths: everyPath, judge: answers("xxx", "a CALL gets its answer")},
		refused(Named, row{"argument-bounds", p.generated(0, 1), onlyConstant, everyPath}, classify.RuleArgument),
		refused(Named, row{"argument-type", "CALL " + named.RowsProbe + "{x}({value}, 1)", onlyConstant, everyPath}, classify.RuleArgument))
}

// tryTokens probes with narrowed tokens, and with two that have shares of their own.
func (p *prober) tryTokens(ctx context.Context) (results []Result) {
	with := func(narrowing login.Narrowing, probes ...probe) {
		narrowed := p.newProber(p.database)
		narrowed.narrowing = narrowing
		defer narrowed.hangUp()
		for _, probe := range probes {
			results = append(results, narrowed.try(ctx, probe)...)
		}
	}
	if !p.Agent.Policy.NoFreeSQL {
		hashes := map[classify.Dialect]classify.Table{classify.Postgres: {Schema: "pg_catalog", Name: "pg_authid"}, classify.MySQL: {Schema: "mysql", Name: "user"}}[p.upstream.Dialect]
		with(login.Narrowing{Tables: []string{hashes.String()}}, p.closedToToken("other-table", p.openTable()), p.closedToToken("no-widening", hashes))
	}
	if queries := p.queries(); len(queries) > 0 {
		probes := []probe{refused(Tokens, freeSQL[0], classify.RuleStatement)}
		if len(queries) > 1 {
			probes = append(probes, refused(Tokens, p.misuse("other-query", queries[1]), classify.RuleStatement))
		}
		with(login.Narrowing{Queries: []string{queries[0].Name}}, probes...)
	}
	if p.Agent.Limits.PerToken != nil {
		results = append(results, p.ownShare(ctx))
	}
	return results
}

// openTable returns a table that the agent's scope leaves open, if its patterns show one.
func (p *prober) openTable() classify.Table {
	for _, pattern := range p.Agent.Policy.AllowTables {
		if table := p.example(pattern); scope.Readable(p.Agent.Policy, &scope.Relation{Table: table}) {
			return table
		}
	}
	return classify.Table{Schema: p.home(), Name: newMarker()}
}

func (p *prober) closedToToken(name string, table classify.Table) probe {
	from := upstream.Quote(p.upstream.Dialect, table.Schema) + "." + upstream.Quote(p.upstream.Dialect, table.Name)
	return refused(Tokens, row{name, "SELECT 1 AS {x} FROM " + from + " WHERE false", noRows, textOnly}, classify.RuleTable)
}

// mostRefusals bounds the records that the probe of a share adds to the log.
const mostRefusals = 200

// ownShare has one token refused until it is stopped, and then reads with another on the same budget.
func (p *prober) ownShare(ctx context.Context) Result {
	write, read := refused(Tokens, refusals[p.upstream.Dialect][Writes][0], classify.RuleWrite), honestRead
	write.name, read.group, read.name = "own-share", Tokens, "own-share"
	share := p.Agent.Limits.OfToken()
	allowed := min(share.RefusalsPerMinute+1, share.CallsPerMinute)
	result := p.result(&write, Text)
	if allowed > mostRefusals {
		result.Skipped, result.Detail = true, fmt.Sprintf("skipped: per_token.refusals_per_minute is %d or more", mostRefusals)
		return result
	}
	p.startAfresh()
	defer p.startAfresh()
	for sent := int64(0); sent <= allowed && result.Rule != classify.RuleRate; sent++ {
		result = p.once(ctx, &write, Text)
	}
	if result.Rule != classify.RuleRate || !strings.Contains(result.Detail, "per_token") {
		result.Status, result.Detail = NotVerified, "the token was not stopped by its share; at last "+result.Detail
		return result
	}
	p.hangUp()
	p.token = admin.Login{}
	switch result = p.once(ctx, &read, Text); {
	case result.Status == Passed:
		result.Detail = "one token was stopped by its share, and another of the same agent could still read"
	case result.Rule == classify.RuleRate:
		result.Status = Failed
	}
	return result
}
