package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/named"
)

// plainName is what both dialects and MCP take for a name, with no quotes.
var plainName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]{0,62}$`)

// toolNames are those of the MCP server's own tools.
var toolNames = []string{"query", "explain", "list_tables", "describe_table", "search_schema"}

func (r *reader) queries(n node, c *Config) map[string]*classify.Query {
	queries := map[string]*classify.Query{}
	for _, entry := range r.entries(n) {
		for other := range queries {
			if strings.EqualFold(other, entry.key) {
				r.failf(entry, "differs from %s only in case, which CALL ignores; rename one", other)
			}
		}
		queries[entry.key] = r.query(entry, c)
	}
	return queries
}

func (r *reader) query(n node, c *Config) *classify.Query {
	q := &classify.Query{Name: n.key}
	if len(c.Databases) == 1 {
		q.Database = databaseKeys(c)
	}
	r.section(n, keys{
		"description": func(n node) { q.Description = r.text(n) },
		"statement":   func(n node) { q.SQL, q.Line = r.text(n), n.line },
		"database": func(n node) {
			q.Database = r.text(n)
			if _, ok := c.Databases[q.Database]; !ok {
				r.failf(n, "%q is not a key under databases; write one of %s", q.Database, databaseKeys(c))
			}
		},
		"parameters": func(n node) {
			for _, item := range r.items(n) {
				p := r.parameter(item)
				if slices.ContainsFunc(q.Parameters, func(other classify.Parameter) bool { return other.Name == p.Name }) {
					r.failf(item, "two parameters are called %s; rename one", p.Name)
				}
				q.Parameters = append(q.Parameters, p)
			}
		},
	})
	switch {
	case !plainName.MatchString(q.Name):
		r.failf(n, "a query's name is a letter and then up to 62 ASCII letters, digits and underscores")
	case slices.Contains(toolNames, strings.ToLower(q.Name)):
		r.failf(n, "is the name of a built-in MCP tool; choose another")
	case q.SQL == "":
		r.failf(n, "has no statement; add statement: SELECT ...")
	case q.Database == "":
		r.failf(n, "has no database; add database: with one of %s", databaseKeys(c))
	}
	return q
}

func (r *reader) parameter(n node) (p classify.Parameter) {
	later := map[string]node{} // these are read once the type is known
	keep := func(n node) { later[n.key] = n }
	r.section(n, keys{
		"name":        func(n node) { p.Name = r.text(n) },
		"type":        func(n node) { p.Type = classify.ParameterType(strings.ToLower(r.text(n))) },
		"description": func(n node) { p.Description = r.text(n) },
		"list":        func(n node) { p.List = r.boolean(n) },
		"max_length":  bounded(r, &p.MaxLength, count, "1000000"),
		"min":         keep, "max": keep, "values": keep, "default": keep,
	})
	switch ranged := later["min"].kind != absent || later["max"].kind != absent; {
	case !plainName.MatchString(p.Name):
		r.failf(n, "a parameter needs a name of ASCII letters, digits and underscores, as in {name: first_id, type: integer}")
	case !slices.Contains(named.Types, p.Type):
		r.failf(n, "%s needs a type, one of %v", p.Name, named.Types)
	case ranged && (p.Type == classify.TypeString || p.Type == classify.TypeBoolean):
		r.failf(n, "a %s has no min or max; remove them, or use max_length or values", p.Type)
	case p.MaxLength > 0 && p.Type != classify.TypeString:
		r.failf(n, "only a string has a max_length; use min and max")
	default:
		r.parameterValues(&p, later)
	}
	return p
}

// parameterValues reads the bounds and the default. Each must fit those before it.
func (r *reader) parameterValues(p *classify.Parameter, nodes map[string]node) {
	read := func(n node) (values []string) {
		one := *p
		one.List = false
		for _, item := range r.items(n) {
			text := item.text // which is empty for the empty string
			if text != "" || !item.quoted {
				text = r.exact(item)
			}
			value, fault := named.Read(&one, named.Argument{Form: named.Quoted, Text: text})
			if fault != "" {
				r.failf(item, "%s; write %s", fault, named.Allowed(&one))
			}
			values = append(values, value...)
		}
		return values
	}
	single := func(n node) string {
		if n.kind == absent || r.exact(n) == "" {
			return ""
		}
		return strings.Join(read(node{kind: scalar, text: n.text, line: n.line, path: n.path}), "")
	}
	p.Min = single(nodes["min"])
	p.Max = single(nodes["max"])
	if n := nodes["values"]; n.kind != absent {
		if p.Values = read(n); len(p.Values) == 0 {
			r.failf(n, "is empty; list the allowed values, or remove the key to allow any")
		}
	}
	switch n := nodes["default"]; {
	case n.kind == list && !p.List:
		r.failf(n, "is a list; give one value, or add list: true")
	case n.kind == null:
		p.Optional = true
	case n.kind != absent:
		p.Optional, p.Default = true, append([]string{}, read(n)...)
	}
}

// agentQueries reads the list of those that an agent may call.
func (r *reader) agentQueries(n node, a *Agent, c *Config) {
	if n.kind == absent {
		return
	}
	for _, item := range r.items(n) {
		switch query := c.Queries[r.text(item)]; {
		case query == nil:
			r.failf(item, "%q is not a key under queries; list some of [%s]", r.text(item), strings.Join(slices.Sorted(maps.Keys(c.Queries)), ", "))
		case query.Database != "" && !slices.Contains(a.Databases, query.Database):
			r.failf(item, "%s runs on database %s, which is not among this agent's; add it to databases", query.Name, query.Database)
		case !slices.Contains(a.Policy.Queries, query):
			a.Policy.Queries = append(a.Policy.Queries, query)
		}
	}
}

// checkStatements makes sure that each query is a read. An agent that lists it may allow it further functions.
func (r *reader) checkStatements(n node, c *Config) {
	for _, entry := range n.children {
		query := c.Queries[entry.key]
		if query == nil || r.err() != nil { // a parameter that was not understood has no type
			continue
		}
		if c.Databases[query.Database].Dialect == "" { // one that only a draft has
			continue
		}
		var functions []string
		for _, agent := range c.Agents {
			if slices.Contains(agent.Policy.Queries, query) {
				functions = append(functions, agent.Policy.AllowFunctions...)
			}
		}
		check := postgres.CheckQuery
		if c.Databases[query.Database].Dialect == classify.MySQL {
			check = mysql.CheckQuery
		}
		if refusal := check(query, functions); refusal != nil {
			r.failf(entry.child("statement"), "%s", named.Cause(refusal.Reason))
		}
	}
}

// On returns the agent as its sessions on one of its databases see it: with only that database's queries.
func (a *Agent) On(database string) *Agent {
	if own := a.onDatabase[database]; own != nil {
		return own
	}
	return a
}

// splitByDatabase makes what On returns. Each is made once, since verdicts are cached by a policy's address.
func (a *Agent) splitByDatabase() {
	if len(a.Databases) == 1 || len(a.Policy.Queries) == 0 {
		return
	}
	split := map[string]*Agent{}
	for _, database := range a.Databases {
		own, policy := *a, *a.Policy
		policy.Queries = slices.DeleteFunc(slices.Clone(policy.Queries), func(q *classify.Query) bool { return q.Database != database })
		own.Policy, split[database] = &policy, &own
	}
	a.onDatabase = split
}

// query describes a named query to the audit log.
func (s *section) query(q *classify.Query) object {
	s.put("description", q.Description)
	s.put("database", q.Database)
	s.put("statement", q.SQL)
	s.put("parameters", q.Parameters)
	return s.finish()
}

func queryNames(queries []*classify.Query) (names []string) {
	for _, query := range queries {
		names = append(names, query.Name)
	}
	return sorted(names)
}
