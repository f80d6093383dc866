package postgres

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/upstream"
)

// The settings that the gateway goes by itself.
const (
	applicationName    = "application_name"
	clientEncoding     = "client_encoding"
	dateStyle          = "datestyle"
	searchPath         = "search_path"
	isolation          = "transaction_isolation"
	deferrable         = "transaction_deferrable"
	defaultIsolation   = "default_transaction_isolation"
	statementTimeout   = "statement_timeout"
	lockTimeout        = "lock_timeout"
	idleTimeout        = "idle_in_transaction_session_timeout"
	transactionTimeout = "transaction_timeout"
	idleSessionTimeout = "idle_session_timeout"
)

// isTimeout reports whether a setting is one whose value from the client is never sent as it is.
func isTimeout(name string) bool {
	return name == statementTimeout || name == lockTimeout || name == idleTimeout || name == transactionTimeout || name == idleSessionTimeout
}

// isMode reports whether a setting belongs to one transaction, and so is beyond RESET ALL.
func isMode(name string) bool { return name == isolation || name == deferrable }

// A journal lists changes of settings in the order they were made. Every transaction is rolled back,
// so a setting lasts only because the gateway keeps it here and makes it again.
type journal []classify.Setting

// add appends a change. It drops the entries from index from on that the change makes pointless.
func (j journal) add(from int, change classify.Setting) journal {
	kept := slices.DeleteFunc(j[from:], func(earlier classify.Setting) bool {
		return covers(change.Name, earlier.Name) && (earlier.Local || !change.Local)
	})
	return append(j[:from+len(kept)], change)
}

// covers reports whether a change to one setting, or with no name to all, bears on another.
func covers(changed, name string) bool { return changed == name || changed == "" && !isMode(name) }

// last returns the latest change that bears on a setting.
func (j journal) last(name string) (classify.Setting, bool) {
	for i := len(j) - 1; i >= 0; i-- {
		if covers(j[i].Name, name) {
			return j[i], true
		}
	}
	return classify.Setting{}, false
}

func (j journal) timeout(name string) time.Duration {
	change, _ := j.last(name)
	return change.Timeout
}

// size is roughly the memory that the journal holds.
func (j journal) size() (size int) {
	for _, change := range j {
		size += entrySize
		for _, value := range change.Values {
			size += len(value) + 16
		}
	}
	return size
}

const entrySize = 100

// current returns the client's value of a setting, if it has given one that is still in force.
func (c *Conn) current(name string) (classify.Setting, bool) {
	change, ok := c.tx.settings.last(name)
	if !ok {
		change, ok = c.settings.last(name)
	}
	if !ok || change.Reset {
		return c.startup.last(name)
	}
	return change, true
}

func (c *Conn) setting(name, otherwise string) string {
	if change, ok := c.current(name); ok {
		return valueOf(change)
	}
	return otherwise
}

func (c *Conn) timeout(name string) time.Duration {
	change, _ := c.current(name)
	return change.Timeout
}

// valueOf returns a setting's value as SHOW gives it.
func valueOf(setting classify.Setting) string {
	if setting.Name == searchPath {
		return pgclassify.SearchPath(setting.Values)
	}
	return strings.Join(setting.Values, ", ")
}

// replay adds to the batch the statements that make the changes.
func (c *Conn) replay(changes journal) {
	for _, change := range changes {
		if !isTimeout(change.Name) {
			c.link.addOwn(setStatement(change, c.link.reported["server_encoding"]))
		}
	}
}

// setStatement writes a change in ASCII, so that it means the same in whatever encoding is in force.
func setStatement(change classify.Setting, serverEncoding string) string {
	if change.Name == "" {
		return "RESET ALL"
	}
	var sql strings.Builder
	sql.WriteString("SET ")
	if change.Local {
		sql.WriteString("LOCAL ")
	}
	sql.WriteString(`"` + strings.ReplaceAll(change.Name, `"`, `""`) + `" = `)
	if change.Reset {
		return sql.String() + "DEFAULT"
	}
	sql.WriteString("E'")
	for i, value := range change.Values {
		if i > 0 {
			sql.WriteString("', E'")
		}
		for value != "" {
			r, size := utf8.DecodeRuneInString(value)
			switch {
			case r >= ' ' && r <= '~' && r != '\'' && r != '\\':
				sql.WriteRune(r)
			case size > 1 && serverEncoding != "SQL_ASCII":
				fmt.Fprintf(&sql, `\U%08x`, r)
			default:
				size = 1
				fmt.Fprintf(&sql, `\x%02x`, value[0])
			}
			value = value[size:]
		}
	}
	return sql.String() + "'"
}

// timeouts are the server's own, which back up the gateway's clock.
type timeouts struct{ statement, lock, idle time.Duration }

// serverTimeouts works them out from the limits, what the client asked for, and the login's lock_timeout.
func serverTimeouts(limits *config.Limits, asked func(name string) time.Duration, lock time.Duration) timeouts {
	return timeouts{
		statement: upstream.Lower(limits.StatementTimeout, asked(statementTimeout)),
		lock:      upstream.Lower(lock, asked(lockTimeout)),
		// The gateway releases an idle transaction itself, so the server's turn comes later. To the
		// server, a transaction is already idle while a slow client is still reading.
		idle: limits.IdleInTransactionTimeout + limits.StatementTimeout + patience,
	}
}

// pinTimeouts adds to the batch what it takes to put the right timeouts in force for the next
// statement. Usually they are those of the login, and that is nothing. Once they have been anything
// else they are set for the rest of the transaction, since ROLLBACK TO can bring an old value back.
func (c *Conn) pinTimeouts(limits *config.Limits) {
	want := serverTimeouts(limits, c.timeout, c.login.timeouts.lock)
	if want != c.login.timeouts || c.tx.timeoutsMoved {
		c.tx.timeoutsMoved = true
		c.link.addOwn("SET LOCAL " + statementTimeout + " = " + milliseconds(want.statement))
		c.link.addOwn("SET LOCAL " + lockTimeout + " = " + milliseconds(want.lock))
		c.link.addOwn("SET LOCAL " + idleTimeout + " = " + milliseconds(want.idle))
	}
}
