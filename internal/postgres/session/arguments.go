package session

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/postgres/proto"
)

// builtInTypes is only read, so it is safe to share.
var builtInTypes = pgtype.NewMap()

// checkArguments judges the values that a named query gets from parameters.
func (s *Session) checkArguments(step *Step, places []classify.Argument) *classify.Refusal {
	for _, place := range places {
		i := place.Param - 1
		if i >= len(step.Messages.Values) {
			return named.Refuse(place, "is missing")
		}
		argument := named.Argument{Form: named.Null}
		if value := step.Messages.Values[i]; value != nil {
			oid, ok := typeOfArgument(place.Parameter, step.paramType(i))
			if !ok { // the cast to its own type could change the value after it has been judged
				return named.Refuse(place, "is bound as the wrong type")
			}
			text := string(value)
			if step.Messages.Binary(i) {
				text = proto.Readable(oid, value)
			}
			if place.Parameter.List && strings.HasPrefix(text, "[") { // which the server would take for an array's bounds
				return named.Refuse(place, "must be bound as an array")
			}
			argument = named.Argument{Form: named.Quoted, Text: pgclassify.Decode(text, s.Encoding())}
		}
		if _, refusal := named.Check(place, argument); refusal != nil {
			return refusal
		}
	}
	return nil
}

// typeOfArgument returns the type that the server reads a value as, and whether that suits the parameter.
func typeOfArgument(p *classify.Parameter, declared uint32) (uint32, bool) {
	own, others := pgclassify.TypeOf(p)
	oidOf := func(name string) uint32 {
		if p.List {
			name = "_" + name
		}
		if known, ok := builtInTypes.TypeForName(name); ok {
			return known.OID
		}
		return 0
	}
	if declared == 0 || declared == pgtype.UnknownOID {
		return oidOf(own), true
	}
	suits := slices.ContainsFunc(append(others, own), func(name string) bool { return oidOf(name) == declared })
	return declared, suits || declared == pgtype.TextOID || declared == pgtype.VarcharOID
}
