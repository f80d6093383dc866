package grants

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/xdg-go/scram"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/upstream"
)

func (w *writer) postgres() {
	login, limits := w.quote(w.target.User), w.agent.Limits
	schemas := w.schemas()
	w.line("BEGIN;")
	w.line("SET LOCAL client_encoding = 'UTF8';")
	if w.create {
		w.line("CREATE ROLE %s LOGIN PASSWORD '%s' NOSUPERUSER NOCREATEDB NOCREATEROLE NOREPLICATION NOBYPASSRLS;", login, verifier(w.target.Password))
	}
	w.line("ALTER ROLE %s SET default_transaction_read_only = on;", login)
	w.line("%s", TimeoutSQL(w.Product, login, limits))
	w.line("ALTER ROLE %s SET idle_in_transaction_session_timeout = '%ds';", login, (limits.IdleInTransactionTimeout+limits.StatementTimeout)/time.Second+5)
	w.line("%s", BoundSQL(login, "lock_timeout"))
	w.line("GRANT CONNECT ON DATABASE %s TO %s;", w.quote(w.target.Database), login)

	opened := map[string]bool{}
	open := func(schema string) {
		if !opened[schema] {
			opened[schema] = true
			w.line("GRANT USAGE ON SCHEMA %s TO %s;", w.quote(schema), login)
		}
	}
	for _, schema := range schemas {
		open(schema.name)
		owners := map[string]bool{}
		for _, relation := range schema.readable {
			if owners[relation.Owner] = true; !schema.whole {
				w.line("GRANT %s ON TABLE %s TO %s;", w.privilege(relation.Table), w.quote(relation.Schema, relation.Name), login)
			}
		}
		if schema.whole {
			w.line("GRANT SELECT ON ALL TABLES IN SCHEMA %s TO %s;", w.quote(schema.name), login)
			for _, owner := range slices.Sorted(maps.Keys(owners)) {
				w.ifPermitted(fmt.Sprintf("ALTER DEFAULT PRIVILEGES FOR ROLE %s IN SCHEMA %s GRANT SELECT ON TABLES TO %s;", w.quote(owner), w.quote(schema.name), login),
					"The login will not be able to read tables that are made later. To change that, have their owner run:")
			}
		}
	}
	for _, function := range w.Functions {
		if !w.leftOut(function.Arguments) { // the server has quoted these
			open(function.Schema)
			w.line("GRANT EXECUTE ON FUNCTION %s(%s) TO %s;", w.quote(function.Schema, function.Name), function.Arguments, login)
		}
	}
	w.ifPermitted(BoundSQL(login, "temp_file_limit"),
		"The login has no temp_file_limit. On a managed service, set it in the parameters of the server. Otherwise have a superuser run:")
	w.line("COMMIT;")
}

// ifPermitted writes a statement that not every administrator may run. One who may not gets a warning
// with the advice and the statement, and keeps the rest of the script. The advice holds no quote.
func (w *writer) ifPermitted(statement, advice string) {
	tag := "sql" // which must not be in a name
	for strings.Contains(statement, "$"+tag) {
		tag += "_"
	}
	w.line("DO $%sblock$ DECLARE statement text := $%[1]s$%s$%[1]s$;", tag, statement)
	w.line("BEGIN EXECUTE statement; EXCEPTION WHEN insufficient_privilege THEN")
	w.line("  RAISE WARNING '%s %%', statement;", advice)
	w.line("END $%sblock$;", tag)
}

// verifier returns a password as PostgreSQL stores it, since the server may log the statement.
func verifier(password dsn.Secret) string {
	const iterations = 4096
	salt := rand.Text()
	client, _ := scram.SHA256.NewClientUnprepped("", string(password), "")                           // only preparing can fail
	keys, _ := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: salt, Iters: iterations}) // a salt and a password this long pass even in FIPS mode
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", iterations, encode([]byte(salt)), encode(keys.StoredKey), encode(keys.ServerKey))
}

// grantWildcards are those of a database's name in a grant on all its tables.
var grantWildcards = strings.NewReplacer("_", `\_`, "%", `\%`)

func (w *writer) mysql() {
	// The host is that of the present account, which the gateway's connections are known to match.
	login := w.quote(w.target.User) + "@" + w.quote(w.Host)
	schemas := w.schemas()
	w.line("SET NAMES utf8mb4;")
	if w.create {
		w.line("CREATE USER %s IDENTIFIED BY '%s';", login, string(w.target.Password))
	}
	if timeout := TimeoutSQL(w.Product, login, w.agent.Limits); w.Product == upstream.MariaDB {
		w.line("%s", timeout)
	} else {
		w.comment("MySQL has no timeout for one login, only a global one, which limits every user's SELECT. If that suits this server:")
		w.comment("  %s", timeout)
	}
	if slices.ContainsFunc(w.Relations, func(r upstream.Relation) bool { return r.View && r.Readable }) {
		w.comment("SHOW VIEW lets the gateway see what a view reads. Under a table scope it refuses a view that it cannot see into.")
	}
	for _, schema := range schemas {
		if w.leftOut(schema.name) {
			continue
		}
		if name := schema.name; schema.whole {
			if !w.LiteralGrants {
				name = grantWildcards.Replace(name)
			}
			w.line("GRANT SELECT, SHOW VIEW ON %s.* TO %s;", w.quote(name), login)
			continue
		}
		for _, relation := range schema.readable {
			privileges := w.privilege(relation.Table)
			if relation.View {
				privileges += ", SHOW VIEW"
			}
			if !w.leftOut(strings.Join(append([]string{relation.Name}, w.columns[relation.Table]...), ", ")) {
				w.line("GRANT %s ON %s TO %s;", privileges, w.quote(relation.Schema, relation.Name), login)
			}
		}
	}
	for _, function := range w.Functions {
		if !w.leftOut(function.Schema + "." + function.Name) {
			w.line("GRANT EXECUTE ON FUNCTION %s TO %s;", w.quote(function.Schema, function.Name), login)
		}
	}
}

// leftOut reports, and notes in the script, that a name has a character which cannot be escaped and
// which a terminal or the database's command-line client might act on.
func (w *writer) leftOut(name string) bool {
	unsafe := strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || !unicode.IsPrint(r) })
	if unsafe {
		w.comment("Left out, as it cannot be printed safely: %+q. Grant it by hand.", name)
	}
	return unsafe
}
