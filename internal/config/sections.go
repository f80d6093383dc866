package config

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

// top checks the top-level keys, and returns state_dir and the other sections unread.
func (r *reader) top(root node) (stateDir string, sections map[string]node) {
	stateDir, sections = DefaultStateDir, map[string]node{}
	keep := func(n node) { sections[n.key] = n }
	r.section(root, keys{
		"state_dir": func(n node) { stateDir = r.file(n, r.text(n)) },
		"listen":    keep, "tls": keep, "audit": keep, "limits": keep, "databases": keep, "agents": keep, "fleet": keep,
		"queries": keep, "issuers": keep,
	})
	return stateDir, sections
}

func (r *reader) config(root node) *Config {
	stateDir, sections := r.top(root)
	c := &Config{
		Path: r.path, StateDir: stateDir, TLS: r.tls(sections["tls"]), Limits: r.limits(sections["limits"], DefaultLimits()),
		Databases: map[string]dsn.Target{}, Agents: map[string]*Agent{}, Fleet: r.fleet(sections["fleet"]),
	}
	r.section(sections["listen"], keys{
		"postgres": func(n node) { c.Listen.Postgres = r.address(n) },
		"mysql":    func(n node) { c.Listen.MySQL = r.address(n) },
		"http":     func(n node) { c.Listen.HTTP = r.address(n) },
		"metrics":  func(n node) { c.Listen.Metrics = r.address(n) },

		"trusted_proxies": func(n node) { c.Proxies = r.proxies(n) },
	})
	r.section(sections["audit"], keys{
		"literals":  func(n node) { c.Audit.Redact = r.choice(n, "keep", "redact") },
		"errors":    func(n node) { c.Audit.KeepErrors = r.choice(n, "redact", "keep") },
		"retention": bounded(r, &c.Audit.Retention, duration, "36500d"),
		"otlp":      func(n node) { c.OTLP = r.otlp(n) },
	})
	maps.Copy(c.Databases, r.databases)
	for _, n := range r.entries(sections["databases"]) {
		c.Databases[r.name(n, n.key)] = r.database(n)
	}
	if len(c.Databases) == 0 {
		r.failf(sections["databases"], `no database is configured; add databases: {shop: {dsn: "postgres://user:password@host/shop"}}`)
	}
	c.Queries = r.queries(sections["queries"], c)
	for _, n := range r.entries(sections["agents"]) {
		c.Agents[n.key] = r.agent(n, c)
	}
	r.checkStatements(sections["queries"], c)
	c.Issuers = r.issuers(sections["issuers"], c)
	return c
}

func (r *reader) tls(n node) (t TLS) {
	r.section(n, keys{
		"cert_file":       func(n node) { t.CertFile = r.file(n, r.text(n)) },
		"key_file":        func(n node) { t.KeyFile = r.file(n, r.text(n)) },
		"allow_plaintext": func(n node) { t.AllowPlaintext = r.boolean(n) },
	})
	if (t.CertFile == "") != (t.KeyFile == "") {
		r.failf(n, "give both cert_file and key_file, or neither for a self-signed pair")
	}
	return t
}

func (r *reader) database(n node) dsn.Target {
	var inline, file, command node
	var poolSize int64
	r.section(n, keys{
		"dsn":              func(n node) { inline = n },
		"dsn_file":         func(n node) { file = n },
		"password_command": func(n node) { command = n },
		"pool":             func(n node) { r.section(n, keys{"size": bounded(r, &poolSize, count, "10000")}) },
	})
	var target dsn.Target
	var err error
	switch {
	case (inline.kind == absent) == (file.kind == absent):
		r.failf(n, "give exactly one of dsn and dsn_file")
		return target
	case file.kind != absent:
		n = file
		target, err = dsn.Parse(r.fileText(n))
		target.File = r.file(n, r.text(n))
	case inline.kind != scalar || r.variables.leads(inline.text):
		// The variable holds the DSN's own syntax.
		n = inline
		target, err = dsn.Parse(r.text(n))
	default:
		n = inline
		target, err = dsn.ParseTemplate(n.text, func(part string) string { return r.fill(n, part) })
	}
	if err == nil {
		for _, path := range []*string{&target.TLS.CAFile, &target.TLS.CertFile, &target.TLS.KeyFile} {
			*path = r.file(n, *path)
		}
		_, err = target.TLSConfig()
	}
	if err != nil {
		r.failf(n, "%v", err)
	}
	target.PoolSize = int(poolSize)
	if command.kind != absent {
		if target.PasswordCommand = r.command(command); target.Password != "" {
			r.failf(command, "the DSN has a password too; keep one of the two")
		}
	}
	return target
}

// command reads a program and its arguments. A program with a slash in its name is a path.
func (r *reader) command(n node) (words []string) {
	if n.kind == scalar && strings.ContainsAny(r.text(n), " \t") || n.kind != scalar && len(n.children) == 0 {
		r.failf(n, "no shell runs it, so write a list with the program and each argument, as in [vault, read, -field=password, db/shop]")
		return nil
	}
	for _, item := range r.items(n) {
		words = append(words, r.exact(item))
	}
	if strings.Contains(words[0], "/") {
		words[0] = r.file(n, words[0])
	}
	return words
}

func (r *reader) fileText(n node) string {
	data, err := readFile(r.file(n, r.text(n)))
	if err != nil {
		// The path is left out in case it is a DSN under the wrong key.
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		r.failf(n, "cannot read the file (%v); name a file that holds only the DSN", err)
	}
	text, badLine := decodeText(data)
	if badLine != 0 {
		r.failf(n, "the file is not UTF-8 or UTF-16; save it as UTF-8")
	}
	return text
}

func (r *reader) agent(n node, c *Config) *Agent {
	a := &Agent{Name: r.name(n, n.key), Policy: &classify.Policy{}, Limits: c.Limits}
	var catalog, queries node
	r.section(n, keys{
		"password":      func(n node) { a.Password = r.password(n) },
		"password_hash": func(n node) { a.PasswordHash = r.passwordHash(n) },
		"principal":     func(n node) { a.Principal = r.text(n) },
		"databases":     func(n node) { a.Databases = r.databaseNames(n, c) },
		"limits":        func(n node) { a.Limits = r.limits(n, c.Limits) },
		"tables":        func(n node) { r.tables(n, a.Policy) },
		"columns":       func(n node) { r.columns(n, a.Policy) },
		"rows":          func(n node) { a.Policy.Filters = r.filters(n) },
		"catalog":       func(n node) { catalog = n },
		"queries":       func(n node) { queries = n },
		"free_sql":      func(n node) { a.Policy.NoFreeSQL = !r.boolean(n) },
		"settings":      func(n node) { r.settings(n, a.Policy) },
		"functions": func(n node) {
			r.section(n, keys{"allow": func(n node) { a.Policy.AllowFunctions = r.functions(n) }})
		},
	})
	r.agentQueries(queries, a, c)
	a.Policy.MaxSessionMemory = a.Limits.MaxSessionMemory
	a.Policy.ScopedCatalog = r.scopedCatalog(catalog, a.Policy)
	r.checkEnforced(n, a, c, catalog)
	switch {
	case a.Password != "" && a.PasswordHash != "":
		r.failf(n, "has both password and password_hash; keep one")
	case a.Policy.NoFreeSQL && queries.kind != scalar && len(queries.children) == 0:
		r.failf(n, "has free_sql: false and no queries, so it could run nothing; add queries: [NAME]")
	case len(a.Databases) == 0:
		r.failf(n, "has no database; add databases: [%s]", cmp.Or(databaseKeys(c), "NAME"))
	}
	return a
}

var shellVariable = regexp.MustCompile(`^\$[A-Z_][A-Z0-9_]*$`)

func (r *reader) password(n node) dsn.Secret {
	if !n.quoted && shellVariable.MatchString(n.text) {
		r.failf(n, "looks like a variable without braces; write ${NAME}, or single quotes if it is the password itself")
	}
	return dsn.Secret(r.exact(n))
}

func (r *reader) passwordHash(n node) dsn.Secret {
	text := r.text(n)
	if _, err := credential.Parse(text); err != nil {
		r.failf(n, "%v", err)
	}
	return dsn.Secret(text)
}

func databaseKeys(c *Config) string { return strings.Join(slices.Sorted(maps.Keys(c.Databases)), ", ") }

func (r *reader) databaseNames(n node, c *Config) (names []string) {
	for _, item := range r.items(n) {
		name := r.text(item)
		if _, ok := c.Databases[name]; !ok {
			r.failf(item, "%q is not a key under databases; list some of [%s]", name, databaseKeys(c))
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (r *reader) tables(n node, policy *classify.Policy) {
	r.section(n, keys{
		"allow": func(n node) {
			if len(n.children) == 0 && n.kind != scalar {
				r.failf(n, "is empty, which would allow every table; list some tables, or remove the key if that is meant")
			}
			policy.AllowTables = r.patterns(n)
		},
		"deny":  func(n node) { policy.DenyTables = r.patterns(n) },
		"trust": func(n node) { policy.TrustTables = r.patterns(n) },
	})
}

// A name with a space, semicolon or single quote outside quotes is far more likely to be a list
// that lost its commas or dashes, and as a deny rule it would silently match nothing.
var (
	quotedName  = regexp.MustCompile("\"[^\"]*\"|`[^`]*`")
	runTogether = regexp.MustCompile(`[^.\s]\s+[^.\s]|[;'\[\]]`)
)

func (r *reader) patterns(n node) (patterns []classify.Pattern) {
	for _, item := range r.items(n) {
		patterns = append(patterns, r.patternsOf(item, r.text(item))...)
	}
	return patterns
}

// patternsOf returns a pattern for each way in which text can be spelt.
func (r *reader) patternsOf(n node, text string) (patterns []classify.Pattern) {
	if runTogether.MatchString(quotedName.ReplaceAllString(r.name(n, text), "x")) {
		r.failf(n, `%q is not one table; separate tables as in [a, b], and quote an unusual name as in 'public."my table"'`, text)
	}
	for _, spelling := range spellings(text) {
		pattern, err := classify.ParsePattern(spelling)
		if err != nil {
			r.failf(n, "%v", err)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

var functionName = regexp.MustCompile(`^[^.\s,*()"]+(\.[^.\s,*()"]+)?$`)

func (r *reader) functions(n node) (names []string) {
	for _, item := range r.items(n) {
		name := r.name(item, r.text(item))
		if !functionName.MatchString(name) {
			r.failf(item, "%q is not a function's name; write name or schema.name, with no arguments, quotes or wildcards", name)
		}
		names = append(names, spellings(name)...)
	}
	return names
}
