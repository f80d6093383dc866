package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// This file is the allow-list of what the audit log is told of a configuration: what decides who may
// read what, and how much, and what becomes of the record. A new key of that kind needs one line here.
// No credential, header or command may ever get one.

// describe sets Policy and Hash. root is the file, if there is one.
func (c *Config) describe(root node, variables *variables) {
	top := newSection(root, variables)
	top.put("tls.allow_plaintext", c.TLS.AllowPlaintext)
	top.put("audit.literals", either(c.Audit.Redact, "redact", "keep"))
	top.put("audit.errors", either(c.Audit.KeepErrors, "keep", "redact"))
	top.put("audit.retention", c.Audit.Retention)
	if endpoint, err := url.Parse(c.OTLP.Endpoint); err == nil && endpoint.Host != "" {
		top.put("audit.otlp.endpoint", endpoint.Scheme+"://"+endpoint.Host) // its path can be a secret
	}
	agents, databases := object{}, object{}
	for name, agent := range c.Agents {
		s := newSection(root.child("agents", name), variables)
		s.defaults = node{kind: mapping, children: []node{root.child("limits")}}
		agents[name] = s.agent(agent)
	}
	for name, target := range c.Databases {
		databases[name] = newSection(root.child("databases", name), variables).database(target)
	}
	queries := object{}
	for name, query := range c.Queries {
		queries[name] = newSection(root.child("queries", name), variables).query(query)
	}
	issuers := object{}
	for name, issuer := range c.Issuers {
		issuers[name] = newSection(root.child("issuers", name), variables).issuer(issuer)
	}
	document := top.finish()
	if len(issuers) > 0 {
		document["issuers"] = issuers
	}
	if len(queries) > 0 {
		document["queries"] = queries
	}
	document["agents"], document["databases"] = agents, databases
	text, _ := json.Marshal(document)      // of strings, numbers and lists
	parts, _ := policy.Split(string(text)) // of an object
	c.Policy, c.Hash = string(text), parts.Hash()
}

func (s *section) agent(a *Agent) object {
	p, l := a.Policy, a.Limits
	masks, filters, denied := object{}, map[string][]string{}, []string{}
	for _, mask := range p.Masks {
		masks[mask.Pattern.String()] = either[any](mask.Kind == classify.MaskSQL, object{"sql": mask.SQL}, mask.Kind)
	}
	for _, filter := range p.Filters {
		filters[filter.Pattern.String()] = sorted(append(filters[filter.Pattern.String()], filter.SQL))
	}
	for _, column := range p.DenyColumns {
		denied = append(denied, column.Pattern.String())
	}
	s.put("principal", a.Principal)
	s.put("databases", a.Databases) // in their order, since the first is the default
	s.put("tables.allow", sorted(p.AllowTables))
	s.put("tables.deny", sorted(p.DenyTables))
	s.put("tables.trust", sorted(p.TrustTables))
	s.put("columns.deny", sorted(denied))
	s.put("columns.mask", masks)
	s.put("rows", filters)
	s.put("queries", queryNames(p.Queries))
	s.put("free_sql", either(p.NoFreeSQL, "false", ""))
	s.put("catalog", either(p.ScopedCatalog, "scoped", "open"))
	s.put("functions.allow", sorted(p.AllowFunctions))
	s.put("settings.allow", sorted(p.AllowSettings))

	s.put("limits.statement_timeout", l.StatementTimeout)
	s.put("limits.idle_in_transaction_timeout", l.IdleInTransactionTimeout)
	s.put("limits.max_transaction_time", l.MaxTransactionTime)
	s.put("limits.max_prepared", l.MaxPrepared)
	s.put("limits.max_rows", l.MaxRows)
	s.put("limits.max_bytes", l.MaxBytes)
	s.put("limits.on_overflow", either(l.Truncate, "truncate", "error"))
	s.put("limits.max_statement_bytes", l.MaxStatementBytes)
	s.put("limits.max_cost", l.MaxCost)
	s.put("limits.max_session_memory", cmp.Or(l.MaxSessionMemory, classify.DefaultSessionMemory))
	s.budgets("limits.", l)
	if l.PerToken != nil {
		s.budgets("limits.per_token.", l.OfToken())
	}
	return s.finish()
}

func (s *section) budgets(prefix string, l Limits) {
	s.put(prefix+"max_connections", l.MaxConnections)
	s.put(prefix+"max_running", l.MaxRunning)
	s.put(prefix+"calls_per_minute", l.CallsPerMinute)
	s.put(prefix+"refusals_per_minute", l.RefusalsPerMinute)
	s.put(prefix+"rows_per_hour", l.RowsPerHour)
	s.put(prefix+"bytes_per_hour", l.BytesPerHour)
	s.put(prefix+"time_per_hour", l.TimePerHour)
	s.put(prefix+"log_bytes_per_hour", l.LogBytesPerHour)
}

// database tells where the database is, and nothing of the login. Of a DSN with variables, it tells
// only what comes out the same without their values.
func (s *section) database(t dsn.Target) object {
	s.put("dialect", t.Dialect)
	s.put("pool.size", t.PoolSize)
	bare := t
	if written := s.written.child("dsn"); s.variables.in(written) {
		bare, _ = dsn.ParseTemplate(written.text, func(part string) string { return part }) // on an error, nothing does
	}
	if slices.Equal(bare.Servers(), t.Servers()) {
		s.put("servers", texts(t.Servers()))
	}
	if bare.Database == t.Database {
		s.put("database", t.Database)
	}
	s.withheld = append(s.withheld, t.Servers(), t.Database, t.User, t.TLS.Mode, t.SessionAttrs, t.ChannelBinding, t.Params)
	return s.finish()
}

// An object is JSON on its way to the log.
type object = map[string]any

// A section gathers one part of the description.
type section struct {
	// written is that part of the file, and defaults what applies where it lacks a key.
	written, defaults node
	variables         *variables
	members           object
	// withheld are the values that only the hash follows.
	withheld []any
}

func newSection(written node, variables *variables) *section {
	return &section{written: written, variables: variables, members: object{}}
}

// put adds the value of a key, such as tables.allow. It leaves out an empty one, so a new key changes
// only the hashes of those who use it. A value with a variable in it is given as the file has it.
func (s *section) put(key string, value any) {
	path := strings.Split(key, ".")
	written := s.written.child(path...)
	if written.kind == absent {
		written = s.defaults.child(path...)
	}
	switch v := reflect.ValueOf(value); {
	case s.variables.in(written):
		s.withheld, value = append(s.withheld, value), s.variables.asWritten(written)
	case v.IsZero(), (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0:
		return
	}
	if period, ok := value.(time.Duration); ok {
		value = inUnits(period)
	}
	members := s.members
	for _, name := range path[:len(path)-1] {
		if members[name] == nil {
			members[name] = object{}
		}
		members, _ = members[name].(object)
	}
	members[path[len(path)-1]] = value
}

func (s *section) finish() object {
	if len(s.withheld) > 0 {
		text, _ := json.Marshal(s.withheld) // of strings, numbers and lists
		s.members["withheld"] = policy.Hash(string(text))
	}
	return s.members
}

// inUnits writes a period in the largest unit that divides it.
func inUnits(period time.Duration) string {
	for _, unit := range []struct {
		time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if period%unit.Duration == 0 {
			return fmt.Sprintf("%d%s", period/unit.Duration, unit.name)
		}
	}
	return period.String()
}

func texts[T string | classify.Pattern | dsn.Server](items []T) (list []string) {
	for _, item := range items {
		list = append(list, fmt.Sprint(item))
	}
	return list
}

func sorted[T string | classify.Pattern](items []T) []string {
	return slices.Compact(slices.Sorted(slices.Values(texts(items))))
}

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// child returns the value at the end of some keys, which may be absent.
func (n node) child(keys ...string) node {
	for _, key := range keys {
		i := slices.IndexFunc(n.children, func(child node) bool { return child.key == key })
		if i < 0 {
			return node{}
		}
		n = n.children[i]
	}
	return n
}

// ChangesFrom lists the keys of the policy that differ from an older one's. Of shipping it also tells
// that a path or a header has changed, which the policy itself does not hold.
func (c *Config) ChangesFrom(old *Config) (keys []string) {
	before, _ := policy.Split(old.Policy) // describe has done so before
	after, _ := policy.Split(c.Policy)
	for _, change := range policy.Diff(before, after) {
		keys = append(keys, change.Key)
	}
	if c.OTLP.Endpoint != old.OTLP.Endpoint {
		keys = append(keys, "audit.otlp.endpoint")
	}
	if !maps.Equal(c.OTLP.Headers, old.OTLP.Headers) {
		keys = append(keys, "audit.otlp.headers")
	}
	return sorted(keys)
}
