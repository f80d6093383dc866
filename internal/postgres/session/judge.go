package session

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
)

// A Judge classifies a text in a state. Its error is for the client. Its verdict is shared, and must not be changed.
type Judge func(sql string, state pgclassify.Session) (*classify.Verdict, error)

// lexical returns the state in which the server would read a text now.
func (s *Session) lexical() pgclassify.Session {
	return pgclassify.Session{
		Encoding:        s.Encoding(),
		SearchPath:      s.tx.now[SearchPath].text,
		LoginSearchPath: s.login.settings[SearchPath].text,
		User:            s.login.User,
		Settings:        s.spellSettings(),
	}
}

func (s *Session) spellSettings() string {
	if s.spelt == "" {
		values := make(map[string]string, len(s.tx.now))
		for name, v := range s.tx.now {
			values[name] = v.text
		}
		s.spelt = pgclassify.Settings(values)
	}
	return s.spelt
}

// stateFor returns the state in which a portal runs: the server keeps the query as it read it, but
// works out its remaining rows under the present settings.
func (s *Session) stateFor(portal *Portal) pgclassify.Session {
	state := portal.state
	state.Settings = s.spellSettings()
	return state
}

// stateOf returns the state in which a prepared statement runs: the server keeps the text as it
// first read it, but looks its names up again on the present search path.
func (s *Session) stateOf(statement *Statement) pgclassify.Session {
	state := s.lexical()
	state.Encoding = statement.encoding
	return state
}

// JudgeQuery judges the text of a Query message.
func (s *Session) JudgeQuery(sql string, judge Judge) (*classify.Verdict, error) {
	return s.judge(sql, s.lexical(), judge)
}

// JudgeStep judges a step. A prepared statement is judged anew each time, so that no change of policy,
// search path or catalog can be outlived.
func (s *Session) JudgeStep(step *Step, policy *classify.Policy, judge Judge) (*classify.Verdict, error) {
	verdict, err := s.judge(step.SQL(), step.state, judge)
	switch {
	case err != nil || verdict.Refusal != nil:
		return verdict, err
	case step.portal != nil && step.portal.outdated(verdict):
		refused := *verdict
		refused.Refusal = errOutdated
		return &refused, nil
	case step.Messages.Bind && len(verdict.Statements[0].Arguments) > 0:
		bound := *verdict
		bound.Refusal = s.checkArguments(step, verdict.Statements[0].Arguments)
		return &bound, nil
	case step.Messages.Bind && verdict.Statements[0].Kind == classify.SetConfig:
		bound := *verdict
		bound.Statements = slices.Clone(verdict.Statements)
		bound.Statements[0].Settings, bound.Refusal = s.bindSettings(step, policy, verdict.Statements[0].Settings)
		return &bound, nil
	default:
		return verdict, nil
	}
}

// JudgeAgain judges one of several statements in the state that those before it have left. The
// verdict on the whole message foresaw that state, but it is this one that the server will be in.
func (s *Session) JudgeAgain(text string, kind classify.Kind, whole *classify.Verdict, judge Judge) (*classify.Statement, error) {
	verdict, err := s.JudgeQuery(text, judge)
	if err = errorOf(verdict, err); err != nil {
		return nil, err
	}
	unforeseen := func(t classify.Table) bool { return !slices.Contains(whole.Tables, t) }
	if len(verdict.Statements) != 1 || verdict.Statements[0].Kind != kind || slices.ContainsFunc(verdict.Tables, unforeseen) {
		return nil, classify.Refuse(classify.RuleStatement, "an earlier statement of this message changed what a later one means; send them separately")
	}
	return &verdict.Statements[0], nil
}

// errorOf returns the error for a text that is judged a second time, and so is not where its refusal points.
func errorOf(verdict *classify.Verdict, err error) error {
	if err == nil && verdict.Refusal != nil {
		return unplaced(verdict.Refusal)
	}
	return err
}

func unplaced(refusal *classify.Refusal) *classify.Refusal {
	return &classify.Refusal{Rule: refusal.Rule, Reason: refusal.Reason}
}

var errOutdated = classify.Refuse(classify.RuleStatement,
	"the policy on this cursor's tables has changed since it was opened; close it and open it again")

// outdated reports whether the portal runs another text than would be sent now, as after a new mask.
func (p *Portal) outdated(now *classify.Verdict) bool {
	return !slices.Equal(p.judged.Edits, now.Statements[0].Edits)
}

// judge classifies a text together with the texts that its FETCH and EXECUTE statements stand for.
func (s *Session) judge(sql string, state pgclassify.Session, judge Judge) (*classify.Verdict, error) {
	verdict, err := judge(sql, state)
	if err != nil || verdict.Refusal != nil {
		return verdict, err
	}
	shared := true // until it has been copied
	for i, statement := range verdict.Statements {
		var named *classify.Verdict
		cursor, prepared := s.portals[statement.Name], s.statements[statement.Name]
		switch {
		case statement.Kind == classify.Fetch && cursor != nil && cursor.sql != "":
			named, err = judge(cursor.sql, s.stateFor(cursor))
		case statement.Kind == classify.Execute && prepared != nil:
			named, err = judge(prepared.sql, s.stateOf(prepared))
		default:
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
		verdict.Include(named)
		switch {
		case statement.Kind == classify.Execute && named.Query != "": // its arguments could be any expressions
			verdict.Refusal = classify.Refuse(classify.RuleStatement, "EXECUTE cannot run a named query; send the CALL itself")
			return verdict, nil
		case named.Refusal != nil:
			verdict.Refusal = unplaced(named.Refusal)
			return verdict, nil
		case statement.Kind == classify.Fetch && cursor.outdated(named):
			verdict.Refusal = errOutdated
			return verdict, nil
		}
		verdict.Statements[i].CatalogOnly = named.Statements[0].CatalogOnly
		verdict.Statements[i].Traits.CallsAllowed = statement.Traits.CallsAllowed || named.Statements[0].Traits.CallsAllowed
	}
	return verdict, nil
}

// bindSettings judges the values that set_config gets from parameters.
func (s *Session) bindSettings(step *Step, policy *classify.Policy, settings []classify.Setting) (bound []classify.Setting, _ *classify.Refusal) {
	values := step.Messages.Values
	for _, setting := range settings {
		switch i := setting.Param - 1; {
		case i < 0:
		case i >= len(values) || !slices.Contains([]uint32{0, pgtype.TextOID, pgtype.VarcharOID}, step.paramType(i)):
			// A cast from another type could change the value after it has been judged.
			return nil, classify.Refuse(classify.RuleSetting, "the value for set_config must be a parameter of type text")
		case values[i] == nil:
			setting = classify.Setting{Name: setting.Name, Reset: true, Local: setting.Local}
		default:
			judged, ignored, refusal := pgclassify.SettingUnder(policy, setting.Name, pgclassify.Decode(string(values[i]), s.Encoding()))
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
