package session

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// A Setting is a variable and its value, both as SET takes them under any sql_mode and character set.
type Setting struct {
	Name, Literal string
	// Planner is set if the variable can change an estimate.
	Planner bool
}

const (
	// SystemVariable starts the Name of one.
	SystemVariable = "@@session."
	// Default is the Literal of the server's own value.
	Default = "DEFAULT"
)

// Settings are in the order in which they were made, since one can change another. They are never changed, only replaced.
type Settings []Setting

// With returns the settings after a change.
func (s Settings) With(change Setting) Settings {
	return append(slices.DeleteFunc(slices.Clone(s), func(old Setting) bool { return old.Name == change.Name }), change)
}

// SQL returns the statement that makes them.
func (s Settings) SQL() string {
	items := make([]string, len(s))
	for i, setting := range s {
		if items[i] = setting.Name; setting.Literal != "" {
			items[i] += " = " + setting.Literal
		}
	}
	return "SET " + strings.Join(items, ", ")
}

// Lexing holds the variables that decide how text is read and written. They are always read back from the server.
type Lexing struct {
	SQLMode, Client, Collation string
	// Results is empty for NULL.
	Results string
}

var lexingVariables = []string{"@@session.sql_mode", "@@session.character_set_client", "@@session.collation_connection", "@@session.character_set_results"}

// coveredByLexing names the settings that change only those.
var coveredByLexing = []string{
	"sql_mode", "names", "character set", "character_set_client", "character_set_connection", "character_set_results", "collation_connection",
}

func lexingOf(values []proto.Value) Lexing {
	return Lexing{values[0].Text(), values[1].Text(), values[2].Text(), values[3].Text()}
}

// Settings returns the assignments that put it in force.
func (l Lexing) Settings() Settings {
	settings := make(Settings, len(lexingVariables))
	for i, text := range [...]string{l.SQLMode, l.Client, l.Collation, l.Results} {
		settings[i] = Setting{Name: lexingVariables[i], Literal: literal(proto.Value{Data: []byte(text), Null: i > 0 && text == ""})}
	}
	// Only NAMES gives the results a collation, as a login does. It shows in the description of each column.
	if l.Results == l.Client && strings.HasPrefix(l.Collation, l.Client+"_") {
		return Settings{settings[0], {Name: "NAMES " + settings[1].Literal + " COLLATE " + settings[2].Literal}}
	}
	return settings
}

// Check refuses a way of lexing that the classifier does not follow, or in which the gateway could not read plans and grants.
func (l Lexing) Check() *classify.Refusal {
	if refusal := myclassify.CheckSession(myclassify.Session{SQLMode: l.SQLMode, Charset: l.Client}); refusal != nil || l.Results == "binary" {
		return refusal
	}
	return myclassify.CheckSession(myclassify.Session{Charset: l.Results})
}

const (
	digits  = "0123456789"
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
)

// madeOf reports whether text has some characters, and only those of a set.
func madeOf(text, set string) bool { return text != "" && strings.Trim(text, set) == "" }

func isNumber(text string) bool { return madeOf(strings.Replace(text, ".", "", 1), digits) }

// literal writes a system variable's value.
func literal(value proto.Value) string {
	switch text := string(value.Data); {
	case value.Null:
		return "NULL"
	case isNumber(strings.TrimPrefix(text, "-")):
		return text
	case madeOf(text, letters+digits+",:=+/-"):
		return "'" + text + "'"
	default:
		return "x'" + hex.EncodeToString(value.Data) + "'"
	}
}

// Learn returns the question that fills in a Login, of which MariaDB is known, on a connection that is new.
func (l *Login) Learn() Question {
	facts := slices.Concat([]string{"DATABASE()", "@@autocommit + 0", "@@" + isolationVariable(l.MariaDB)}, lexingVariables)
	return selectBytes(facts, func(values []proto.Value) error {
		l.Database, l.Autocommit, l.Lexing = values[0].Text(), values[1].Text() == "1", lexingOf(values[3:])
		l.Isolation = strings.ReplaceAll(values[2].Text(), "-", " ")
		if !slices.Contains(isolationLevels, l.Isolation) {
			return fmt.Errorf("the server has an unknown isolation level, %q", l.Isolation)
		}
		return nil
	})
}

// LoginCovers reports whether a server's init_connect sets nothing but what a Login holds. A reset does not
// run init_connect again, so with any other a link cannot be made as good as new.
func LoginCovers(initConnect string) bool {
	uncovered := func(s classify.Setting) bool {
		return !slices.Contains(coveredByLexing, s.Name) && s.Name != myclassify.Autocommit && (s.Name != myclassify.Isolation || s.Local)
	}
	// The classifier takes nothing after a SET NAMES. A cut inside quotes leaves a piece that it refuses.
	for piece := range strings.SplitSeq(initConnect, ";") {
		verdict := myclassify.Classify(piece, myclassify.Session{}, &classify.Policy{}, nil)
		if verdict.Refusal != nil || len(verdict.Tables) > 0 || slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool {
			return s.Kind != classify.Empty && s.Kind != classify.Set || len(s.Variables) > 0 || slices.ContainsFunc(s.Settings, uncovered)
		}) {
			return false
		}
	}
	return true
}

func isolationVariable(mariadb bool) string {
	if mariadb {
		return "tx_isolation"
	}
	return "transaction_isolation"
}

// CheckSet returns the error that a SET gets before any of it is done.
func (s *Session) CheckSet(step *Step) error {
	if !s.tx.open || !slices.ContainsFunc(step.Settings, func(s classify.Setting) bool { return s.Name == myclassify.Isolation && s.Local }) {
		return nil
	}
	s.answered()
	return &proto.Error{
		Code: protocol.ER_CANT_CHANGE_TX_CHARACTERISTICS, State: "25001",
		Message: "Transaction characteristics can't be changed while a transaction is in progress",
	}
}

// ReadBack notes what a SET has done on the server, and returns the questions that tell the rest. After
// their answers, the step has the server's lexing and the values that the server has computed.
func (s *Session) ReadBack(step *Step, succeeded bool) []Question {
	step.ServerLexing = s.lexing
	var questions []Question
	if step.ReadBack {
		questions = append(questions, selectBytes(lexingVariables, func(values []proto.Value) error {
			if step.ServerLexing = lexingOf(values); step.ServerLexing.Check() == nil {
				s.lexing = step.ServerLexing
			}
			return nil
		}))
	}
	if succeeded {
		questions = append(questions, s.noteSettings(step)...)
	}
	if questions == nil {
		return nil
	}
	return append(s.HoldFoundRows(), questions...)
}

func (s *Session) noteSettings(step *Step) (questions []Question) {
	step.computed = map[string]string{}
	for _, change := range step.Settings {
		setting := Setting{Name: SystemVariable + change.Name, Planner: change.Planner}
		switch {
		case change.Variable != "":
			questions = append(questions, selectBytes([]string{change.Variable}, func(values []proto.Value) error {
				step.computed[change.Variable] = values[0].Text()
				return nil
			}))
		case change.Name == "@applicationname" && len(change.Values) == 1: // as JDBC's setClientInfo has it
			s.application = change.Values[0]
		case !change.Forwarded, strings.HasPrefix(change.Name, "@"), slices.Contains(coveredByLexing, change.Name):
		// Asking takes a round trip, so it is spared for what drivers set between statements.
		case change.Reset && questions == nil:
			setting.Literal = Default
			s.settings = s.settings.With(setting)
		case len(change.Values) == 1 && isNumber(change.Values[0]) && questions == nil:
			setting.Literal = change.Values[0]
			s.settings = s.settings.With(setting)
		default:
			questions = append(questions, selectBytes([]string{setting.Name}, func(values []proto.Value) error {
				setting.Literal = literal(values[0])
				s.settings = s.settings.With(setting)
				return nil
			}))
		}
	}
	return questions
}

// Set does the part of a SET that is the gateway's own, after the server has done any other.
func (s *Session) Set(step *Step) error {
	if !Forwarded(step.Statement) {
		s.answered()
	} else if refusal := step.ServerLexing.Check(); refusal != nil { // the link's next use undoes it
		return refusal
	}
	for _, setting := range step.Settings {
		if setting.Variable != "" {
			var refusal *classify.Refusal
			if setting, refusal = myclassify.Computed(setting, step.computed[setting.Variable]); refusal != nil {
				return refusal
			}
		}
		if !setting.Forwarded {
			if err := s.apply(setting); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) apply(setting classify.Setting) error {
	value := strings.Join(setting.Values, "")
	switch setting.Name {
	case myclassify.Autocommit:
		on := value == "1" || setting.Reset && s.login.Autocommit
		if on && !s.autocommit {
			s.end()
		}
		s.autocommit = on
	case myclassify.Isolation:
		if setting.Reset {
			value = s.login.Isolation
		}
		if !slices.Contains(isolationLevels, value) {
			return classify.Refuse(classify.RuleSetting, "the isolation level is not known; use one of %s", strings.Join(isolationLevels, ", "))
		}
		if setting.Local {
			s.nextIsolation = value
		} else {
			s.isolation, s.nextIsolation = value, ""
		}
	case myclassify.MaxExecutionTime, myclassify.MaxStatementTime:
		s.timeout = setting.Timeout
	default:
		return classify.Refuse(classify.RuleSetting, "the gateway cannot apply the setting %s; leave it out", setting.Name)
	}
	return nil
}

// changes returns what to report of a statement that has succeeded without a result set. It covers
// what drivers stop asking for once session tracking is offered. The server's own reports would not
// do: they speak of the gateway's session, and miss what the gateway applies itself.
func (s *Session) changes(step *Step) (changes proto.Changes) {
	// They differ without a USE if the client logged in with an alias, or with no database.
	if step.Kind == classify.Use || s.database != s.toldDatabase {
		s.toldDatabase = s.database
		changes = changes.Database(s.database)
	}
	for _, setting := range step.Settings {
		switch setting.Name {
		case "names", "character set", "character_set_client":
			changes = changes.Variable("character_set_client", s.lexing.Client)
		case myclassify.Isolation:
			if !setting.Local {
				changes = changes.Variable(isolationVariable(s.options.GreetedAsMariaDB), strings.ReplaceAll(s.isolation, " ", "-"))
			}
		}
	}
	return changes
}
