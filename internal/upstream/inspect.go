package upstream

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/selectgate/selectgate/classify"
)

// A Product is a kind of server, where the dialect does not say enough.
type Product string

// The products.
const (
	PostgreSQL Product = "PostgreSQL"
	MySQL      Product = "MySQL"
	MariaDB    Product = "MariaDB"
)

// An Inspection is what the upstream login is, seen without any of the gateway's settings.
type Inspection struct {
	Product Product
	// Version is the server's own text, and Major and Minor are its first two numbers.
	Version      string
	Major, Minor int
	Encrypted    bool
	// Login is the role or account, quoted for SQL.
	Login string
	// Timeout is the server's own limit on a statement of this login, or zero.
	Timeout time.Duration
	// QueriesPerHour is the server's own quota on this login, or zero.
	QueriesPerHour int64
	// Unbounded names further limits that the server offers and the login does not have.
	Unbounded []string
	Powers    []Power
	// Doors names other databases that admit the login, and in which it can touch no table.
	Doors []string
	// Hidden describes objects that run code which the gateway would refuse if it saw the call.
	Hidden []string
	// Secrets names the settings that the login can read and that may hold a credential.
	Secrets []string
}

// A Reach is a kind of harm that a login could do if the gateway failed.
type Reach string

// The kinds of harm.
const (
	Writes         Reach = "write"
	Administers    Reach = "administer"
	Files          Reach = "files"
	Programs       Reach = "programs"
	OtherServers   Reach = "servers"
	OtherDatabases Reach = "databases"
)

// A Power is one thing that a login can do besides reading its database.
type Power struct {
	Reach Reach
	// What follows "the login", as in "is a superuser".
	What string
	// Revoke is the statement that takes it away, or empty if the login has to be replaced.
	Revoke string
}

// An Inventory is what a login for one policy needs to be granted.
type Inventory struct {
	Product Product
	// Host is the host part of the present login's MySQL account.
	Host string
	// LiteralGrants is set if _ and % are no wildcards in the database of a MySQL grant.
	LiteralGrants bool
	// Relations holds every table and view that the present login can see, in order.
	Relations []Relation
	// Partial is set if the login is granted single tables on MySQL, which then hides any others from it.
	Partial bool
	// Functions holds those that functions.allow names and that can be granted.
	Functions []Function
}

// A Relation is a table or a view.
type Relation struct {
	classify.Table
	View bool
	// Owner is empty on MySQL.
	Owner string
	// Readable is set if the gateway would let the policy read it.
	Readable bool
	// Withheld is set if PostgreSQL would not let the present login read it.
	Withheld bool
}

// A Function is a stored function.
type Function struct {
	Schema, Name string
	// Arguments is PostgreSQL's list of their types, as SQL.
	Arguments string
}

// Names are what the entries of a policy can match. The database's own come before the server's.
type Names struct {
	Tables    []classify.Table
	Functions []Function
}

// Quote writes names as one qualified identifier. On PostgreSQL, a character that a terminal would act
// on or hide is escaped; MySQL has no way to do so.
func Quote(dialect classify.Dialect, names ...string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		if dialect == classify.MySQL {
			quoted[i] = "`" + strings.ReplaceAll(name, "`", "``") + "`"
			continue
		}
		quoted[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
		if strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
			escaped := []byte("U&")
			for _, r := range quoted[i] {
				if unicode.IsPrint(r) && r != '\\' {
					escaped = append(escaped, string(r)...)
				} else {
					escaped = fmt.Appendf(escaped, `\+%06X`, r)
				}
			}
			quoted[i] = string(escaped)
		}
	}
	return strings.Join(quoted, ".")
}
