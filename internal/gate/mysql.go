package gate

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/remark"
	"github.com/selectgate/selectgate/internal/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

type (
	// MySQLOptions are what a client asks for in its handshake.
	MySQLOptions = session.Options
	// A MySQLStatement is a prepared statement of one session.
	MySQLStatement = session.Statement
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

// A MySQLSession puts the MySQL protocol's commands into the pipeline. Answers go to the front that it
// was opened with; errors are returned, for that to write.
type MySQLSession struct {
	*Session
	conn *mysql.Conn
	out  *mysqlResults
}

// OpenMySQL ends the handshake. proved says whether the client's response matched Hash.
func (h *Handshake) OpenMySQL(ctx context.Context, proved bool, options MySQLOptions, front proto.Front) (*MySQLSession, error) {
	s := new(MySQLSession)
	var err error
	s.Session, err = h.open(ctx, proved, func(ctx context.Context, opening *Session) (connection, error) {
		db, ok := opening.database.(*mysql.Database)
		if !ok {
			return nil, upstream.Unreachable
		}
		options.ID, options.Alias = opening.id, opening.actor.Database
		var err error
		s.conn, err = db.Connect(ctx, opening.Agent(), options, serverTimeouts(&opening.agent.Limits))
		return s.conn, err
	})
	if err != nil {
		return nil, err
	}
	s.out = &mysqlResults{Front: front, session: s.Session}
	return s, nil
}

// Status returns the status flags for an answer that the front writes itself.
func (s *MySQLSession) Status() uint16 {
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.conn.Status()
}

// command is call for a session that remembers its last error, for SHOW WARNINGS.
func (s *MySQLSession) command(req *request) error {
	s.lock()
	defer s.unlock()
	return s.noted(s.pipeline(req))
}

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
			return s.conn.JudgeQuery(sql, s.conn.Judge(ctx, policy))
		}}
	for _, param := range params {
		req.size += int64(len(param.Text))
	}
	return s.command(&req)
}

// Query serves COM_QUERY.
func (s *MySQLSession) Query(sql string) error {
	if sql == remark.Query && s.actor.Application == remark.Application {
		return s.listRemarks(s.out.Front)
	}
	return s.text(sql, nil, func(run *upstream.Run) error { return s.conn.RunQuery(run, sql, s.out) })
}

// UseDatabase serves COM_INIT_DB, as the statement that does the same.
func (s *MySQLSession) UseDatabase(name string) error {
	return s.Query("USE " + upstream.Quote(classify.MySQL, name))
}

// FieldList serves COM_FIELD_LIST, which is judged as the statement that tells the same.
func (s *MySQLSession) FieldList(table, pattern string) error {
	var params []audit.Param
	if pattern != "" {
		params = []audit.Param{{Text: pattern}}
	}
	sql := "/* COM_FIELD_LIST */ SHOW COLUMNS FROM " + upstream.Quote(classify.MySQL, table)
	return s.text(sql, params, func(run *upstream.Run) error { return s.conn.FieldList(run, sql, table, pattern, s.out) })
}

// Statistics serves COM_STATISTICS, which is judged as the statement that tells the same.
func (s *MySQLSession) Statistics() error {
	const sql = "/* COM_STATISTICS */ SHOW GLOBAL STATUS"
	return s.text(sql, nil, func(run *upstream.Run) error { return s.conn.Statistics(run, sql, s.out) })
}

// tidy makes a call that has no text of the client's, and writes nothing. label stands for it in the log.
func (s *MySQLSession) tidy(label string, kind classify.Kind, run func(*upstream.Run) error) error {
	return s.command(&request{sql: "/* " + label + " */", run: run,
		classify: func(context.Context, *classify.Policy) (*classify.Verdict, error) {
			return &classify.Verdict{Statements: []classify.Statement{{Kind: kind}}}, nil
		}})
}

// Ping serves COM_PING.
func (s *MySQLSession) Ping() error { return s.tidy("COM_PING", classify.Empty, s.conn.Ping) }

// AllowSeveral serves COM_SET_OPTION, which says whether a message may hold several statements.
func (s *MySQLSession) AllowSeveral(allowed bool) error {
	return s.tidy("COM_SET_OPTION", classify.Empty, func(*upstream.Run) error {
		s.conn.AllowSeveral(allowed)
		return nil
	})
}

// Reset serves COM_RESET_CONNECTION.
func (s *MySQLSession) Reset() error {
	return s.tidy("COM_RESET_CONNECTION", classify.Rollback, func(*upstream.Run) error {
		s.conn.Reset()
		return nil
	})
}

// LogInAgain serves COM_CHANGE_USER for a client that has proved the session's own login again. The
// session starts anew, under another collation unless that is zero. After an error it is as it was.
func (s *MySQLSession) LogInAgain(collation byte) error {
	return s.tidy("COM_CHANGE_USER", classify.Rollback, func(run *upstream.Run) error { return s.conn.LogInAgain(run, collation) })
}

// prepared makes a call about a prepared statement, which is judged anew each time. values are those
// of an execution. The caller has locked the session.
func (s *MySQLSession) prepared(statement *MySQLStatement, req *request, values ...proto.Value) error {
	req.sql = statement.SQL()
	req.size += int64(len(req.sql))
	req.classify = func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
		verdict, err := s.conn.JudgeStatement(statement, s.conn.Judge(ctx, policy))
		if err == nil && len(values) > 0 {
			verdict = bindArguments(verdict, values, req.params)
		}
		return verdict, err
	}
	err := s.noted(s.pipeline(req))
	if err != nil { // the call is over, and a fetch must find neither its cursor nor an earlier one
		s.conn.CloseCursor(statement)
	}
	return err
}

// Prepare serves COM_STMT_PREPARE. It writes nothing.
func (s *MySQLSession) Prepare(sql string) (statement *MySQLStatement, d proto.Description, err error) {
	s.lock()
	defer s.unlock()
	statement = s.conn.NewStatement(sql)
	err = s.prepared(statement, &request{prepare: true, run: func(run *upstream.Run) (err error) {
		d, err = s.conn.Prepare(run, statement)
		return err
	}})
	return statement, d, err
}

// Execute serves COM_STMT_EXECUTE.
func (s *MySQLSession) Execute(statement *MySQLStatement, execution proto.Execution) error {
	s.lock()
	defer s.unlock()
	req := request{params: s.conn.Params(execution), run: func(run *upstream.Run) error { return s.conn.Execute(run, statement, execution, s.out) }}
	for _, param := range execution.Params {
		req.size += int64(len(param.Data))
	}
	return s.prepared(statement, &req, execution.Params...)
}

// Fetch serves COM_STMT_FETCH, as part of the call that opened the cursor.
func (s *MySQLSession) Fetch(statement *MySQLStatement, rows uint32) error {
	s.lock()
	defer s.unlock()
	return s.prepared(statement, &request{fetches: statement.Cursor(), run: func(run *upstream.Run) error { return s.conn.Fetch(run, statement, rows, s.out) }})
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
	s.conn.CloseStatement(statement)
}

// Refuse records and returns the refusal of a message that the front does not pass on. start is what
// the log should show of it, and size its whole size. One that is too large needs no reason.
func (s *MySQLSession) Refuse(start string, size int64, reason *classify.Refusal) error {
	err := s.refuse(start, size, reason)
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.noted(err)
}

// mysqlResults counts what a link yields for the running call, and hands it to the front.
type mysqlResults struct {
	proto.Front
	session *Session
}

func (r *mysqlResults) meter() *meter { return &r.session.current.meter }

func (r *mysqlResults) Admit(result *upstream.Result, size int64) error {
	return asError(r.meter().Row(result, size))
}

func (r *mysqlResults) Oversized(result *upstream.Result, size int64) bool {
	return r.meter().Oversized(result, size)
}

func (r *mysqlResults) Extra(size int64) error {
	return asError(r.meter().Extra(new(upstream.Result), size))
}

func (r *mysqlResults) Truncate(result *upstream.Result) *classify.Refusal {
	return r.meter().Truncate(result)
}
