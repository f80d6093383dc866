package gate

import (
	"encoding/binary"
	"strconv"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// bindArguments judges the values that a named query gets from parameters. texts are those values in UTF-8.
// It gives each the type of its parameter, since MySQL takes most texts for equal to the number 0.
func bindArguments(verdict *classify.Verdict, values []proto.Value, texts []audit.Param) *classify.Verdict {
	if verdict.Refusal != nil {
		return verdict
	}
	for _, place := range verdict.Statements[0].Arguments {
		var refusal *classify.Refusal
		if i := place.Param - 1; i < len(values) {
			values[i], refusal = bindArgument(place, values[i], texts[i].Text)
		} else {
			refusal = named.Refuse(place, "is missing")
		}
		if refusal != nil {
			refused := *verdict
			refused.Refusal = refusal
			return &refused
		}
	}
	return verdict
}

func bindArgument(place classify.Argument, value proto.Value, text string) (proto.Value, *classify.Refusal) {
	p, argument := place.Parameter, named.Argument{Form: named.Quoted, Text: text}
	if value.Null {
		argument.Form = named.Null
	} else if value.Code < protocol.MYSQL_TYPE_TIMESTAMP || value.Code == protocol.MYSQL_TYPE_LONGLONG {
		argument.Form = named.Bare
	}
	items, refusal := named.Check(place, argument)
	if items == nil {
		return value, refusal
	}
	bound := proto.Value{Type: proto.Type{Code: protocol.MYSQL_TYPE_VAR_STRING}, Data: []byte(myclassify.Spell(p, items))}
	switch {
	case p.List:
	case p.Type == classify.TypeString && value.Null: // the statement has the default
		return value, nil
	case p.Type == classify.TypeString: // all other values are ASCII, and this one stays in the client's character set
		bound.Data = []byte(value.Text())
	case p.Type == classify.TypeInteger, p.Type == classify.TypeBoolean:
		number, _ := strconv.ParseInt(string(bound.Data), 10, 64) // it has been checked
		bound.Code = protocol.MYSQL_TYPE_LONGLONG
		bound.Data, _ = binary.Append(nil, binary.LittleEndian, number) // which cannot fail for an int64
	case p.Type == classify.TypeNumber:
		bound.Code = protocol.MYSQL_TYPE_NEWDECIMAL
	}
	return bound, nil
}
