package gate

import (
	"context"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

func openPostgres(target dsn.Target, log *zap.Logger) database { return postgres.Open(target, log) }

// A PostgresSession puts the PostgreSQL protocol's requests into the pipeline. Answers are written
// to the Writer that it was opened with; errors are returned, for the front to write.
type PostgresSession struct {
	*Session
	conn *postgres.Conn
	out  *proto.Writer
}

// A StartupSetting is a setting from the client's startup packet, as the client wrote it.
type StartupSetting struct{ Name, Value string }

// OpenPostgres ends the handshake. proved says whether the client has shown that it knows the password.
func (h *Handshake) OpenPostgres(ctx context.Context, proved bool, startup []StartupSetting, out *proto.Writer) (*PostgresSession, error) {
	s := &PostgresSession{out: out}
	var err error
	s.Session, err = h.open(ctx, proved, func(ctx context.Context, db database, limits *config.Limits) (connection, error) {
		var settings []classify.Setting
		for _, asked := range startup {
			setting, ignored, refusal := pgclassify.Setting(asked.Name, asked.Value)
			if refusal != nil {
				return nil, refusal
			}
			if !ignored {
				settings = append(settings, setting)
			}
		}
		server, ok := db.(*postgres.Database)
		if !ok {
			return nil, upstream.Unreachable
		}
		var err error
		s.conn, err = server.Connect(ctx, settings, limits)
		return s.conn, err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Query makes the call of a Query message.
func (s *PostgresSession) Query(sql string) error {
	return s.call(&request{
		sql: sql, size: int64(len(sql)),
		classify: func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
			return s.conn.JudgeQuery(ctx, sql, policy)
		},
		run: func(run *upstream.Run) error { return s.conn.RunQuery(run, sql, s.out) },
	})
}

// Step makes, or goes on with, the call of a step of the extended protocol.
func (s *PostgresSession) Step(messages *proto.Step) error {
	var step *postgres.Step
	req := &request{
		prepare: !messages.Bind && !messages.Execute,
		classify: func(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
			return s.conn.JudgeStep(ctx, step, policy)
		},
		run: func(run *upstream.Run) error { return s.conn.RunStep(run, step, s.out) },
	}
	// One hold of the connection, so that the patrol cannot release what the step has found.
	s.busy.Lock()
	defer s.settle()
	step, err := s.conn.Resolve(messages)
	if err != nil {
		return err
	}
	req.sql, req.params, req.fetches = step.SQL(), step.Params(), step.Fetches()
	req.size = int64(len(req.sql))
	for _, value := range messages.Values {
		req.size += int64(len(value))
	}
	return s.pipeline(req)
}

// Refuse records and returns the refusal of a message that the front does not pass on. start is as
// much of it as is fit for the log, and size is the whole. reason is nil for one that is too long.
func (s *PostgresSession) Refuse(start string, size int64, reason *classify.Refusal) error {
	return s.refuse(start, size, reason)
}

// CloseStatement closes a prepared statement.
func (s *PostgresSession) CloseStatement(name string) {
	s.busy.Lock()
	defer s.settle()
	s.conn.CloseStatement(name)
}

// ClosePortal closes a portal.
func (s *PostgresSession) ClosePortal(name string) {
	s.busy.Lock()
	defer s.settle()
	s.conn.ClosePortal(name)
}

// Sync ends a series of requests, of which the last may have failed. It returns the parameter statuses
// that have changed, and the transaction status.
func (s *PostgresSession) Sync(failed bool) (changed map[string]string, status byte) {
	s.busy.Lock()
	defer s.settle()
	status = s.conn.Sync(failed)
	return s.conn.Changed(), status
}

// Encoding returns the client's encoding.
func (s *PostgresSession) Encoding() string {
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.conn.Encoding()
}
