// Package classify holds what the dialects' classifiers share: the verdict on a client's text, the
// rules that a refusal can name, and the policy that a verdict is made under.
//
// Nothing in this package or below it does I/O. A verdict depends only on the text, the policy, the
// session's state and a snapshot of the catalog, and whatever is not known to be a read is refused.
package classify

import "time"

// A Dialect is a family of servers that share a protocol and a grammar.
type Dialect string

// The dialects. MariaDB is a MySQL.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
)

// A Verdict is the judgement on one message. It is never changed once made, so it can be cached.
type Verdict struct {
	// Refusal is nil if every statement is allowed. One refused statement refuses them all.
	Refusal *Refusal
	// Statements lists the allowed statements in order. Text with none has one of kind Empty.
	Statements []Statement
	// Tables lists the tables that the text names, resolved where possible, sorted and without
	// repeats. A refusal keeps those that were seen.
	Tables []Table
	// Columns lists the columns of Tables that the text reads, with * expanded. Where the classifier
	// is unsure it lists too many. Masked lists those of them that are under a mask.
	Columns, Masked []Column
	// Filtered lists those of Tables that are under a row filter, and Behind the tables that are
	// reached through views. All four are sorted and without repeats.
	Filtered, Behind []Table
	// Query is the named query that the text calls. Several have commas between them.
	Query string
	// Fingerprint is equal for texts that differ only in their literals. It serves to group calls
	// in reports, and is too coarse to decide anything by.
	Fingerprint string
}

// A Kind tells the gateway what a statement does to the session.
type Kind uint8

// The kinds of allowed statement.
const (
	Empty          Kind = iota + 1 // nothing but space, comments and semicolons
	Read                           // SELECT, VALUES, TABLE, SHOW, EXPLAIN, COPY TO STDOUT: leaves no state behind
	Begin                          // with its modes in Settings; READ WRITE is dropped
	Commit                         // see Chain
	Rollback                       // see Chain
	Savepoint                      // of Name
	Release                        // of savepoint Name
	RollbackTo                     // savepoint Name
	Set                            // SET or RESET, of Settings; these are empty for a SET that the gateway ignores
	SetConfig                      // a SELECT whose only effect is Settings, through set_config
	Discard                        // Name is "all", "plans", "sequences" or "temp"
	Declare                        // of cursor Name
	Fetch                          // FETCH or MOVE in cursor Name
	CloseCursor                    // Name, or all of them if Name is empty
	Prepare                        // of statement Name
	Execute                        // of prepared statement Name, also under EXPLAIN
	Deallocate                     // Name, or all of them if Name is empty
	Use                            // of database Name
	KillQuery                      // of the connection whose id is Name
	KillConnection                 // whose id is Name
)

// A Statement is one allowed statement of a message.
type Statement struct {
	Kind Kind
	// Start and End are byte offsets into the client's text, as the client encoded it.
	Start, End int
	// Prefix, on MySQL, is the number of bytes from Start to the statement that follows SET STATEMENT ... FOR.
	Prefix int
	// Name is the savepoint, cursor, prepared statement, database or connection that Kind speaks of.
	Name string
	// Tag is PostgreSQL's command tag for the kinds that the gateway answers itself, such as "RESET".
	// For KillQuery and KillConnection it is the name of the result's column.
	Tag string
	// Settings are what the statement changes, in order.
	Settings []Setting
	// Variables, on MySQL, are the user variables that the statement may assign, as the client has spelt them.
	Variables []string
	// References are the places where the statement names a table, in the order of the text.
	References []Reference
	// Edits turn the client's text into what the server gets; see [Statement.Text]. They are in the
	// order of the text, lie between Start and End, and do not overlap.
	Edits []Edit
	// Plan is the query whose planner estimate stands for this statement's cost, in the client's
	// encoding and ready to follow EXPLAIN. It is empty if the statement runs no query. It is either
	// the client's whole statement, to which [Statement.CostQuery] applies Edits, or has them applied.
	Plan string
	// Params is the highest parameter number that the statement expects from the protocol.
	Params int
	// Named, on PostgreSQL, is set for the CALL of a named query.
	Named bool
	// Arguments are those of the parameters that a named query takes.
	Arguments []Argument
	// Chain is set by AND CHAIN.
	Chain bool
	// Binary is set for a cursor that is declared BINARY.
	Binary bool
	// Hold is set for a cursor that is declared WITH HOLD.
	Hold bool
	// Header is set for a COPY whose first line names the columns, and so is no row.
	Header bool
	// CatalogOnly is set if the statement reads the system catalog and no other source of rows.
	CatalogOnly bool
	// Forward, on MySQL, is the text to send in place of the statement, in the client's encoding.
	// For Set it holds the assignments that are Forwarded, and is empty if there are none. For Read
	// it is empty unless the statement holds a version comment, a hint that is not known or a request for
	// a time limit, none of which is sent. It has Edits applied.
	Forward string
	// ReadBack is set if the statement may change how the server lexes those that follow. It is
	// then the last of its message, and the session's state must be read from the server after it.
	ReadBack bool
	// Grants is set for SHOW GRANTS, whose result may hold a password hash.
	Grants bool
	// Diagnostics is set if the statement reads what the one before left behind: its warnings,
	// errors or row counts.
	Diagnostics bool
	// Traits are further facts that only MySQL needs.
	Traits Traits
}

// A Setting is one allowed change to a session's settings.
type Setting struct {
	// Name is in lower case. With Reset, an empty name means all settings.
	Name string
	// Values is the new value in UTF-8: one item, or for search_path one per schema, unquoted.
	Values []string
	// Spelling, if not nil, is a search_path as set_config or a startup packet gave it. The server keeps that as it is.
	Spelling *string
	// Timeout is the value of a setting that is a time limit. Zero asks for no limit of the client's own.
	Timeout time.Duration
	// Param, if not zero, is the number of the parameter that will bring the value.
	Param int
	// Reset returns the setting to its value at login.
	Reset bool
	// Local limits the change to the transaction.
	Local bool
	// Forwarded is set if the change is part of the statement's Forward and needs nothing more from
	// the gateway. Values is then empty unless the value is a constant.
	Forwarded bool
	// Variable, on MySQL, is set in place of Values if the server computes the value of a setting that is
	// not Forwarded. It is the user variable, ready to follow SELECT, in which Forward leaves that value.
	Variable string
	// Planner, on MySQL, is set if the setting can change an estimate, so that max_cost must be judged without it.
	Planner bool
}
