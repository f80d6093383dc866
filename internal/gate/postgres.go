package gate

import (
	"context"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

func openPostgres(target dsn.Target, log *zap.Logger) database { return postgres.Open(target, log) }

// A PostgresSession puts the PostgreSQL protocol's requests into the pipeline. Answers go to the
// front that it was opened with; errors are returned, for that to write.
type PostgresSession struct {
	*Session
	conn *postgres.Conn
	out  *postgresResults
}

// OpenPostgres ends the handshake. proved says whether the client has shown that it knows the password.
func (h *Handshake) OpenPostgres(ctx context.Context, proved bool, startup []proto.Setting, front proto.Front) (*PostgresSession, error) {
	s := new(PostgresSession)
	var err error
	s.Session, err = h.open(ctx, proved, func(ctx context.Context, opening *Session) (connection, error) {
		var settings []classify.Setting
		for _, asked := range startup {
			setting, ignored, refusal := pgclassify.SettingUnder(opening.agent.Policy, asked.Name, asked.Value)
			if refusal != nil {
				return nil, refusal
			}
			if !ignored {
				settings = append(settings, setting)
			}
		}
		db, ok := opening.database.(*postgres.Database)
		if !ok {
			return nil, upstream.Unreachable
		}
		var err error
		s.conn, err = db.Connect(ctx, opening.Agent(), settings, serverTimeouts(&opening.agent.Limits))
		return s.conn, err
	})
	if err != nil {
		return nil, err
	}
	s.out = &postgresResults{Front: front, session: s}
	return s, nil
}

// Query makes the call of a Query message.
func (s *PostgresSession) Query(sql string) error {
	return s.call(&request{
		sql: sql, size: int64(len(sql)),
		classify: func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
			return s.conn.JudgeQuery(sql, s.conn.Judge(ctx, policy))
		},
		run: func(run *upstream.Run) error { return s.conn.RunQuery(run, sql, s.out) },
	})
}

// Step makes, or goes on with, the call of a step of the extended protocol.
func (s *PostgresSession) Step(messages *proto.Step) error {
	// The session stays locked from here, so that the patrol cannot release what the step has found.
	s.lock()
	defer s.unlock()
	step, err := s.conn.Resolve(messages)
	if err != nil {
		return err
	}
	req := &request{
		sql: step.SQL(), params: step.Params(), size: int64(len(step.SQL())),
		prepare: !messages.Bind && !messages.Execute, fetches: step.Fetches(),
		classify: func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
			return s.conn.JudgeStep(step, policy, s.conn.Judge(ctx, policy))
		},
		run: func(run *upstream.Run) error { return s.conn.RunStep(run, step, s.out) },
	}
	for _, value := range messages.Values {
		req.size += int64(len(value))
	}
	defer s.sendRemarks()
	return s.pipeline(req)
}

// Refuse records and returns the refusal of a message that the front does not pass on. start is as
// much of it as is fit for the log, and size is the whole. reason is nil for one that is too long.
func (s *PostgresSession) Refuse(start string, size int64, reason *classify.Refusal) error {
	return s.refuse(start, size, reason)
}

// CloseStatement closes a prepared statement.
func (s *PostgresSession) CloseStatement(name string) {
	s.lock()
	defer s.unlock()
	s.conn.CloseStatement(name)
}

// ClosePortal closes a portal.
func (s *PostgresSession) ClosePortal(name string) {
	s.lock()
	defer s.unlock()
	s.conn.ClosePortal(name)
}

// Sync ends a series of requests, of which the last may have failed. It returns the parameter statuses
// that have changed, and the transaction status.
func (s *PostgresSession) Sync(failed bool) (changed map[string]string, status byte) {
	s.lock()
	defer s.unlock()
	status = s.conn.Sync(failed)
	return s.conn.Changed(), status
}

// Encoding returns the client's encoding.
func (s *PostgresSession) Encoding() string {
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.conn.Encoding()
}

// postgresResults counts what a link yields for the running call, and hands it to the front.
type postgresResults struct {
	proto.Front
	session *PostgresSession
}

func (r *postgresResults) meter() *meter { return &r.session.current.meter }

func (r *postgresResults) Admit(result *upstream.Result, row proto.Row) error {
	switch {
	case r.Gone():
		return ErrClientGone
	case row.Framing:
		return asError(r.meter().Extra(result, int64(row.Size)))
	default:
		return asError(r.meter().Row(result, int64(row.Size)))
	}
}

func (r *postgresResults) Notice(result *upstream.Result, notice proto.Reply) error {
	if refusal := r.meter().Extra(result, int64(len(notice.Body))); refusal != nil {
		return refusal
	}
	r.Reply(notice)
	return nil
}

func (r *postgresResults) Failure(failure *proto.Error) error {
	if refusal := r.meter().Extra(new(upstream.Result), int64(len(failure.Message)+len(failure.Detail))); refusal != nil {
		return proto.Errorf(failure.Code, "%s", refusal.Error())
	}
	return failure
}

func (r *postgresResults) Truncates(result *upstream.Result) bool { return r.meter().Truncates(result) }

func (r *postgresResults) Truncate(result *upstream.Result) bool {
	reason := r.meter().Truncate(result)
	if reason == nil {
		return false
	}
	warning := proto.ErrorOf(r.session.current.sign(reason), r.session.conn.Encoding())
	warning.Code = "01000"
	r.Cut(warning)
	return true
}
