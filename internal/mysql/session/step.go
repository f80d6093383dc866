package session

import (
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Step is one statement of a call, as a link takes it.
type Step struct {
	upstream.Plan
	// Prepared is set if the statement is a prepared one, and Execution if it is to run.
	Prepared  *Statement
	Execution proto.Execution
	// Result is what the rows count against.
	Result *upstream.Result
	// Ends is set if the server's transaction can end with the step, whatever its answer.
	Ends bool
	// ServerLexing is the server's after a SET: see ReadBack.
	ServerLexing Lexing

	// status has the flags for the client, as they are before the step.
	status uint16
	// readsData is set if the step may read a table, and so take a snapshot.
	readsData bool
	// runs is not set for a step that only prepares, describes or fetches.
	runs     bool
	computed map[string]string
}

// Forwarded reports whether the server is sent a statement's text.
func Forwarded(statement *classify.Statement) bool {
	return statement.Kind == classify.Read || statement.Kind == classify.Set && statement.Forward != ""
}

// Command returns the step for a command about the statement at index of a verdict, which does not run it.
func (s *Session) Command(recorded upstream.Recorded, verdict *classify.Verdict, index int) *Step {
	statement := &verdict.Statements[index]
	step := &Step{Plan: recorded.Plan(statement), Result: &upstream.Result{CatalogOnly: statement.CatalogOnly}, Ends: !s.tx.open, status: s.Status()}
	if index < len(verdict.Statements)-1 {
		step.status |= protocol.SERVER_MORE_RESULTS_EXISTS
	}
	return step
}

// Step returns the step that runs the statement at index of a verdict.
func (s *Session) Step(recorded upstream.Recorded, verdict *classify.Verdict, index int) *Step {
	step := s.Command(recorded, verdict, index)
	step.runs, step.readsData = true, !step.CatalogOnly && (len(verdict.Tables) > 0 || step.Traits.CallsAllowed)
	step.Ends = step.Ends && (s.autocommit || !step.readsData)
	return step
}

// Timeout returns the client's own limit for a step, or zero.
func (s *Session) Timeout(step *Step) time.Duration {
	for _, setting := range step.Settings {
		if setting.Local && setting.Timeout > 0 {
			return setting.Timeout
		}
	}
	return s.timeout
}

// resultFlags are the status flags that speak of one result and not of the session.
const resultFlags = protocol.SERVER_STATUS_NO_GOOD_INDEX_USED | protocol.SERVER_STATUS_NO_INDEX_USED | protocol.SERVER_QUERY_WAS_SLOW |
	protocol.SERVER_STATUS_CURSOR_EXISTS | protocol.SERVER_STATUS_LAST_ROW_SEND | protocol.SERVER_STATUS_METADATA_CHANGED

// AfterColumns turns the packet that ends a result's columns into what the client is to see.
func (step *Step) AfterColumns(end proto.End) proto.End {
	end.Status = end.Status&resultFlags | step.status
	return end
}

// Ending turns the last packet of a step that has succeeded into what the client is to see.
func (s *Session) Ending(step *Step, end proto.End) proto.End {
	end.Status = end.Status&resultFlags | step.status&protocol.SERVER_MORE_RESULTS_EXISTS | s.Status()
	if s.options.SessionTrack && !end.Rows {
		end.Changes = s.changes(step)
	}
	return end
}

// An Outcome is how far the server got with a step.
type Outcome struct {
	proto.End
	// Sent is set if the server was sent the step's own text, and Completed if it reported success, even
	// if the client is not to have the result.
	Sent, Completed bool
	// Killed is set if the server was told to stop.
	Killed bool
	// RolledBack is set if the server has ended the transaction by itself, as on a deadlock.
	RolledBack bool
	// Conditions is the answer to SHOW WARNINGS, if there are some and the server will not keep them.
	Conditions *proto.Table
	// Cursor has the columns of the cursor that was opened, if one was.
	Cursor []proto.Column
}

// Ran brings the session up to date with the outcome of a step that ended in err.
func (s *Session) Ran(step *Step, outcome *Outcome, err error) {
	s.noteLast(step, outcome, err)
	if !outcome.Sent || !step.runs {
		step.readsData = false
	} else {
		s.noteFoundRows(step, err)
		s.variables.unseen = s.variables.unseen || step.Traits.CallsAllowed
		for _, name := range step.Variables {
			s.variables.assigned(name)
		}
	}
	if outcome.Killed {
		s.found = foundRows{place: lost}
	}
	if outcome.Cursor != nil {
		step.Prepared.cursor = &cursor{result: step.Result, columns: outcome.Cursor}
		s.cursors++
	}
	if outcome.Status&protocol.SERVER_STATUS_LAST_ROW_SEND != 0 && step.Prepared != nil {
		s.EndCursor(step.Prepared)
	}
	s.followServer(step, outcome)
}

// Used notes that the server has accepted the database of a USE.
func (s *Session) Used(step *Step) {
	s.database = step.Name
	s.answered()
}
