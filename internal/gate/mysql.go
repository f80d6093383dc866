package gate

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

type (
	// MySQLOptions are what a client asks for in its handshake.
	MySQLOptions = mysql.Options
	// A MySQLStatement is a prepared statement of one session.
	MySQLStatement = mysql.Statement
)

func openMySQL(target dsn.Target, log *zap.Logger) database { return mysql.Open(target, log) }

// MySQLVersion returns the version to greet a client with, or "" if no MySQL database has ever been
// reached. A client names its database only after the greeting, so this is the first by name that has.
func (g *Gate) MySQLVersion(ctx context.Context) string {
	const patience = 2 * time.Second // the client's time to log in is running
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	databases := g.inForce.Load().databases
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		if db, ok := databases[name].(*mysql.Database); ok {
			if version := db.Version(ctx); version != "" {
				return version
			}
		}
	}
	return ""
}

// A MySQLSession is the session of a MySQL client. Its calls write a successful answer to out, or the
// start of one; the error that they return is the front's to write.
type MySQLSession struct {
	*Session
	conn *mysql.Conn
}

// OpenMySQL ends the handshake. proved says whether the client's response matched Hash.
func (h *Handshake) OpenMySQL(ctx context.Context, proved bool, options MySQLOptions) (*MySQLSession, error) {
	s := &MySQLSession{}
	var err error
	s.Session, err = h.open(ctx, proved, func(ctx context.Context, opening *Session) (connection, error) {
		server, ok := opening.database.(*mysql.Database)
		if !ok {
			return nil, upstream.Unreachable
		}
		conn, err := server.Connect(ctx, options, s.kill)
		if err != nil {
			return nil, err
		}
		s.conn = conn
		return conn, nil
	})
	if err != nil {
		return nil, err
	}
	s.conn.SetAlias(s.actor.Database)
	return s, nil
}

// kill serves KILL QUERY, which reaches the sessions of the same agent and no others.
func (s *MySQLSession) kill(id uint64) error {
	q := question{Kind: askKillQuery, Name: s.Agent(), Database: s.actor.Database, ID: id, Age: time.Since(s.running.since)}
	if s.gate.killQueryHere(q) {
		return nil
	}
	if elsewhere, _ := s.gate.fleet.find(q); elsewhere.Found {
		return nil
	}
	return classify.Refuse(classify.RuleStatement, "KILL QUERY stops only this agent's own connections, and none of them has that id")
}

// Status returns the status flags for an answer that the front writes itself.
func (s *MySQLSession) Status() uint16 { return s.conn.Status() }

// noted lets the connection know of a call's error, for SHOW WARNINGS.
func (s *MySQLSession) noted(err error) error {
	if err != nil {
		s.conn.Failed(err)
	}
	return err
}

// text makes a call that is judged as sql.
func (s *MySQLSession) text(sql string, params []audit.Param, run func(*upstream.Run) error) error {
	req := request{sql: sql, params: params, size: int64(len(sql)), run: run,
		classify: func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
			return s.conn.Classify(ctx, sql, policy)
		}}
	for _, param := range params {
		req.size += int64(len(param.Text))
	}
	return s.noted(s.call(&req))
}

// Query serves COM_QUERY.
func (s *MySQLSession) Query(sql string, out *proto.Writer) error {
	if sql == RemarksQuery && s.actor.Application == MCPApplication {
		return s.listRemarks(out)
	}
	return s.text(sql, nil, func(run *upstream.Run) error { return s.conn.Query(run, sql, out) })
}

// UseDatabase serves COM_INIT_DB, as the statement that does the same.
func (s *MySQLSession) UseDatabase(name string, out *proto.Writer) error {
	return s.Query("USE "+backquote(name), out)
}

// FieldList serves COM_FIELD_LIST, which is judged as the statement that tells the same.
func (s *MySQLSession) FieldList(table, pattern string, out *proto.Writer) error {
	var params []audit.Param
	if pattern != "" {
		params = []audit.Param{{Text: pattern}}
	}
	sql := "/* COM_FIELD_LIST */ SHOW COLUMNS FROM " + backquote(table)
	return s.text(sql, params, func(run *upstream.Run) error { return s.conn.FieldList(run, sql, table, pattern, out) })
}

// Statistics serves COM_STATISTICS, which is judged as the statement that tells the same.
func (s *MySQLSession) Statistics(out *proto.Writer) error {
	const sql = "/* COM_STATISTICS */ SHOW GLOBAL STATUS"
	return s.text(sql, nil, func(run *upstream.Run) error { return s.conn.Statistics(run, sql, out) })
}

func backquote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// tidy makes a call that has no text of the client's. label stands for it in the log.
func (s *MySQLSession) tidy(label string, kind classify.Kind, run func(*upstream.Run) error) error {
	return s.noted(s.call(&request{sql: label, run: run,
		classify: func(context.Context, *classify.Policy) (*classify.Verdict, error) {
			return &classify.Verdict{Statements: []classify.Statement{{Kind: kind}}}, nil
		}}))
}

// Ping serves COM_PING. It writes nothing.
func (s *MySQLSession) Ping() error { return s.tidy("/* COM_PING */", classify.Empty, s.conn.Ping) }

// Reset serves COM_RESET_CONNECTION. It writes nothing. closed says whether the statements are gone,
// which they can be even after an error.
func (s *MySQLSession) Reset() (closed bool, err error) {
	err = s.tidy("/* COM_RESET_CONNECTION */", classify.Rollback, func(run *upstream.Run) error {
		closed = true
		return s.conn.Reset(run)
	})
	return closed, err
}

// prepared makes a call about a prepared statement, which is judged anew each time.
func (s *MySQLSession) prepared(statement *MySQLStatement, req *request) error {
	req.sql = statement.SQL()
	req.size += int64(len(req.sql))
	req.classify = func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
		return s.conn.ClassifyStatement(ctx, statement, policy)
	}
	return s.noted(s.call(req))
}

// Prepare serves COM_STMT_PREPARE. The client will know the statement by id.
func (s *MySQLSession) Prepare(sql string, id uint32, out *proto.Writer) (*MySQLStatement, error) {
	statement := s.conn.NewStatement(sql)
	err := s.prepared(statement, &request{prepare: true, run: func(run *upstream.Run) error { return s.conn.Prepare(run, statement, id, out) }})
	if err != nil {
		return nil, err
	}
	return statement, nil
}

// Execute serves COM_STMT_EXECUTE.
func (s *MySQLSession) Execute(statement *MySQLStatement, execution proto.Execution, out *proto.Writer) error {
	req := request{params: s.conn.Params(execution), run: func(run *upstream.Run) error { return s.conn.Execute(run, statement, execution, out) }}
	for _, param := range execution.Params {
		req.size += int64(len(param.Data))
	}
	err := s.prepared(statement, &req)
	if err != nil { // a fetch must not find the cursor of an earlier execution
		s.CloseCursor(statement)
	}
	return err
}

// Fetch serves COM_STMT_FETCH, as part of the call that opened the cursor.
func (s *MySQLSession) Fetch(statement *MySQLStatement, rows uint32, out *proto.Writer) error {
	err := s.prepared(statement, &request{fetches: statement.Cursor(), run: func(run *upstream.Run) error { return s.conn.Fetch(run, statement, rows, out) }})
	if err != nil { // the call is over, and its cursor ends with it
		s.CloseCursor(statement)
	}
	return err
}

// CloseCursor serves COM_STMT_RESET.
func (s *MySQLSession) CloseCursor(statement *MySQLStatement) {
	s.lock()
	defer s.unlock()
	s.conn.CloseCursor(statement)
}

// CloseStatement serves COM_STMT_CLOSE.
func (s *MySQLSession) CloseStatement(statement *MySQLStatement) {
	s.lock()
	defer s.unlock()
	s.conn.Close(statement)
}

// Refuse records and returns the refusal of a message that the front does not pass on. start is what
// the log should show of it, and size its whole size. One that is too large needs no reason.
func (s *MySQLSession) Refuse(start string, size int64, reason *classify.Refusal) error {
	return s.noted(s.refuse(start, size, reason))
}
