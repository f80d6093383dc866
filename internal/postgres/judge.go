package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
)

// session returns the state in which the server would read a text now.
func (c *Conn) session() pgclassify.Session {
	return pgclassify.Session{
		Encoding:        c.Encoding(),
		SearchPath:      c.setting(searchPath, c.login.searchPath),
		LoginSearchPath: c.login.searchPath,
		User:            c.login.user,
	}
}

// JudgeQuery judges the text of a Query message.
func (c *Conn) JudgeQuery(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error) {
	return c.judge(ctx, sql, c.session(), policy)
}

// JudgeStep judges a step. A prepared statement is judged anew each time, so that no change of policy,
// search path or catalog can be outlived.
func (c *Conn) JudgeStep(ctx context.Context, step *Step, policy *classify.Policy) (*classify.Verdict, error) {
	verdict, err := c.judge(ctx, step.SQL(), step.session, policy)
	if err != nil || verdict.Refusal != nil || !step.messages.Bind || verdict.Statements[0].Kind != classify.SetConfig {
		return verdict, err
	}
	bound := *verdict
	bound.Statements = slices.Clone(verdict.Statements)
	bound.Statements[0].Settings, bound.Refusal = c.bindSettings(step, verdict.Statements[0].Settings)
	return &bound, nil
}

// judge classifies a text together with the texts that its FETCH and EXECUTE statements stand for.
func (c *Conn) judge(ctx context.Context, sql string, session pgclassify.Session, policy *classify.Policy) (*classify.Verdict, error) {
	verdict, err := c.classify(ctx, sql, session, policy)
	if err != nil || verdict.Refusal != nil {
		return verdict, err
	}
	shared := true // with the catalog's cache, until it has been copied
	for i, s := range verdict.Statements {
		var behind *classify.Verdict
		if cursor := c.portals[s.Name]; s.Kind == classify.Fetch && cursor != nil && cursor.sql != "" {
			behind, err = c.classify(ctx, cursor.sql, cursor.session, policy)
		} else if prepared := c.statements[s.Name]; s.Kind == classify.Execute && prepared != nil {
			behind, err = c.classify(ctx, prepared.sql, c.sessionOf(prepared), policy)
		} else {
			continue
		}
		if err != nil {
			return nil, err
		}
		if shared {
			own := *verdict
			own.Statements = slices.Clone(own.Statements)
			verdict, shared = &own, false
		}
		verdict.Tables = union(verdict.Tables, behind.Tables)
		if behind.Refusal != nil {
			verdict.Refusal = &classify.Refusal{Rule: behind.Refusal.Rule, Reason: behind.Refusal.Reason}
			return verdict, nil
		}
		verdict.Statements[i].CatalogOnly = behind.Statements[0].CatalogOnly
	}
	return verdict, nil
}

func (c *Conn) classify(ctx context.Context, sql string, session pgclassify.Session, policy *classify.Policy) (*classify.Verdict, error) {
	verdict, err := c.database.catalog.Classify(ctx, sql, session, policy)
	if err != nil && ctx.Err() == nil {
		c.database.log.Warn("cannot read the upstream's catalog", zap.Error(err))
	}
	return verdict, err
}

// sessionOf returns the state in which a prepared statement runs: the server keeps the text as it
// first read it, but looks its names up again on the present search path.
func (c *Conn) sessionOf(s *statement) pgclassify.Session {
	session := c.session()
	session.Encoding = s.encoding
	return session
}

// bindSettings judges the values that set_config gets from parameters.
func (c *Conn) bindSettings(step *Step, settings []classify.Setting) (bound []classify.Setting, _ *classify.Refusal) {
	for _, setting := range settings {
		switch i := setting.Param - 1; {
		case i < 0:
		case i >= len(step.messages.Values) || !slices.Contains([]uint32{0, pgtype.TextOID, pgtype.VarcharOID}, step.paramType(i)):
			// A cast from another type could change the value after it has been judged.
			return nil, classify.Refuse(classify.RuleSetting, "the value for set_config must be a parameter of type text")
		case step.messages.Values[i] == nil:
			setting = classify.Setting{Name: setting.Name, Reset: true, Local: setting.Local}
		default:
			judged, ignored, refusal := pgclassify.Setting(setting.Name, pgclassify.Decode(string(step.messages.Values[i]), c.Encoding()))
			if ignored {
				refusal = classify.Refuse(classify.RuleSetting, "%s cannot be changed by set_config; leave it as it is", setting.Name)
			}
			if refusal != nil {
				return nil, refusal
			}
			judged.Local = setting.Local
			setting = judged
		}
		bound = append(bound, setting)
	}
	return bound, nil
}

func union(a, b []classify.Table) []classify.Table {
	both := slices.Concat(a, b)
	slices.SortFunc(both, classify.Table.Compare)
	return slices.Compact(both)
}
