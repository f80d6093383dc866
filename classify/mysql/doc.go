// Package mysql decides whether a text is a read on MySQL and MariaDB. It does no I/O.
//
// A text passes three checks. A lexer that follows the servers splits it into tokens, and every
// name before a parenthesis is judged as a function there. Statements about the session (SET, SHOW,
// transactions) are matched whole against a small grammar. Queries, and every expression inside the
// other statements, go to TiDB's parser as a cleaned copy, and each node of the tree must be on an
// allow-list. The server gets the client's own text, with the statement's Edits made.
//
// # What a caller must do with a verdict
//
// Send statements one at a time, as [classify.Statement.Text] gives them, on a connection without multi-statements.
//
//   - Empty: there is nothing to run.
//   - Read: send it. Settings holds at most time limits, with Local set, which count for this statement alone.
//   - Set: send it if Forward is not empty, and act on each Setting that is not Forwarded: those are
//     named by the constants below. For one with a Variable, read that and pass it to [Computed] first.
//     All the statement's parameters are in Forward. With ReadBack, read the state from the server
//     afterwards, also after an error, and pass it to [CheckSession].
//   - Begin, Commit, Rollback, Savepoint, Release, RollbackTo, Use, KillQuery and KillConnection: never
//     send the text; act on Name (UTF-8, unquoted), Chain and Settings. If a Use fails, stop: what
//     follows it was judged in the new database.
//
// Every way of asking for READ ONLY or READ WRITE is accepted and yields no Setting.
package mysql

// The settings that the gateway applies itself. Any may have Reset, for DEFAULT, in place of a value.
const (
	// Autocommit has the value "0" or "1".
	Autocommit = "autocommit"
	// Isolation has the value "READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ" or
	// "SERIALIZABLE". With Local it is for the next transaction only.
	Isolation = "transaction_isolation"
	// MaxExecutionTime is MySQL's time limit. Its value is in Timeout.
	MaxExecutionTime = "max_execution_time"
	// MaxStatementTime is MariaDB's time limit. Its value is in Timeout.
	MaxStatementTime = "max_statement_time"
	// ConsistentSnapshot, on a Begin, stands for WITH CONSISTENT SNAPSHOT and has no value.
	ConsistentSnapshot = "consistent_snapshot"
)
