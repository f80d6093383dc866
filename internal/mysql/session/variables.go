package session

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// variables is what the session knows of its user variables.
type variables struct {
	// values are those that have been read from the server, and can be given to another link.
	values Settings
	// unread names those that may have been assigned since.
	unread []string
	// bound is set once there is a name that cannot be carried over. The session then keeps its link.
	bound bool
	// unfit is set if the unread ones were found too large or of an unusual type, until one is assigned again.
	unfit bool
	// unseen is set once a function of functions.allow has run on this link. It may have set any, or taken a lock.
	unseen bool
}

// What is carried from link to link is sent at each change, so it is kept small.
const (
	maxVariables     = 100
	maxVariableBytes = 64 << 10
)

// onlyOnLink reports whether some are known to the server alone.
func (v *variables) onlyOnLink() bool { return v.bound || len(v.unread) > 0 }

// assigned notes a variable as a statement has spelt it. Only a name of plain characters means the same
// in every character set and sql_mode.
func (v *variables) assigned(spelt string) {
	name := strings.ToLower(spelt[1:])
	if len(name) > 2 && strings.ContainsAny(name[:1], "`'\"") {
		name = name[1 : len(name)-1]
	}
	const maxName = 64
	v.unfit = false
	switch quoted := "@`" + name + "`"; {
	case slices.Contains(v.unread, quoted):
	case !madeOf(name, letters+digits+"$.- ") || len(name) > maxName || strings.HasSuffix(name, " ") || len(v.unread) == maxVariables:
		v.bound = true
	default:
		v.unread = append(v.unread, quoted)
	}
}

// ReadVariables returns the questions that let the session do without its link, if that is all it takes.
func (s *Session) ReadVariables() []Question {
	v := &s.variables
	if len(v.unread) == 0 || v.bound || v.unfit || !s.Resumable() || s.cursors > 0 {
		return nil
	}
	var expressions []string
	for _, name := range v.unread {
		expressions = append(expressions, "IF(0, "+name+", NULL)", // which has its type, and not its size
			fmt.Sprintf("LEFT(%s, %d)", asBytes(name), maxVariableBytes+1), asBytes("CHARSET("+name+")"), asBytes("COLLATION("+name+")"))
	}
	return append(s.HoldFoundRows(), selectRow(expressions, func(columns []proto.Column, values []proto.Value) error {
		carried := v.values
		for i, name := range v.unread {
			value, ok := typedLiteral(name, columns[4*i].Type(), values[4*i+1], values[4*i+2].Text(), values[4*i+3].Text())
			carried, v.unfit = carried.With(Setting{Name: name, Literal: value}), v.unfit || !ok
		}
		size := 0
		for _, variable := range carried {
			size += len(variable.Literal) / 2
		}
		if v.unfit = v.unfit || size > maxVariableBytes || len(carried) > maxVariables; !v.unfit {
			v.values, v.unread = carried, nil
		}
		return nil
	}))
}

// typedLiteral writes a user variable's value so that it keeps its type and collation.
func typedLiteral(name string, t proto.Type, value proto.Value, charset, collation string) (_ string, ok bool) {
	text := string(value.Data)
	if value.Null {
		text = "NULL"
	}
	numeric := value.Null || madeOf(text, digits+"+-.e")
	switch t.Code {
	case protocol.MYSQL_TYPE_LONG, protocol.MYSQL_TYPE_LONGLONG:
		if t.Unsigned {
			return "CAST(" + text + " AS UNSIGNED)", numeric
		}
		return "CAST(" + text + " AS SIGNED)", numeric
	case protocol.MYSQL_TYPE_DOUBLE:
		if !value.Null {
			text = "'" + text + "'"
		}
		return "CAST(" + text + " AS DOUBLE)", numeric
	case protocol.MYSQL_TYPE_NEWDECIMAL:
		if strings.Contains(text, ".") {
			return text, numeric
		}
		return "CAST(" + text + " AS DECIMAL(65))", numeric
	}
	collate := " COLLATE `" + collation + "`"
	text = "_" + charset + " x'" + hex.EncodeToString(value.Data) + "'" + collate
	if value.Null { // on MySQL a NULL keeps the collation of the value before it
		text += ", " + name + " = CONVERT(NULL USING " + charset + ")" + collate
	}
	isString := t.IsBlob() || t.Code == protocol.MYSQL_TYPE_VAR_STRING || t.Code == protocol.MYSQL_TYPE_STRING || t.Code == protocol.MYSQL_TYPE_NULL
	return text, isString && madeOf(charset+collation, letters+digits)
}

// ErrVariables is a link's error if the server has refused the variables of a State.
var ErrVariables = classify.Refuse(classify.RuleUpstream, "the session's user variables could not be given to another connection to the database; set them again and retry")

// ForgetVariables drops the user variables, which the client has been told are lost.
func (s *Session) ForgetVariables() { s.variables = variables{} }
