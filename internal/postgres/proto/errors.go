package proto

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
)

// An Error is one that the database gave, or that it would have given had it been asked.
type Error struct{ pgproto3.ErrorResponse }

func (e *Error) Error() string { return e.Message + " (SQLSTATE " + e.Code + ")" }

// Errorf makes an error in the database's manner. Its message is formatted as by fmt.Sprintf.
func Errorf(code, format string, args ...any) *Error {
	message := strings.ReplaceAll(fmt.Sprintf(format, args...), "\x00", `\0`) // a NUL would end the field
	return &Error{pgproto3.ErrorResponse{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: code, Message: message}}
}

var sqlStates = map[classify.Rule]string{
	classify.RuleParse:     "42601",
	classify.RuleWrite:     "25006",
	classify.RuleStatement: "42501",
	classify.RuleFunction:  "42501",
	classify.RuleSetting:   "42501",
	classify.RuleTable:     "42501",
	classify.RuleColumn:    "42501",
	classify.RuleArgument:  "22023",
	classify.RuleDatabase:  "42501",
	classify.RuleSize:      "54001",
	classify.RuleRows:      "54000",
	classify.RuleBytes:     "54000",
	classify.RuleCost:      "54000",
	classify.RuleTimeout:   "57014",
	classify.RuleRate:      "53400",
	classify.RuleBudget:    "53400",
	classify.RuleHalted:    "57P03",
	classify.RuleAudit:     "58030",
	classify.RuleUpstream:  "08006",
}

// ErrorOf puts an error in the protocol's form, for a client with the given encoding.
func ErrorOf(err error, encoding string) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	refusal, ok := errors.AsType[*classify.Refusal](err)
	if !ok { // the text of an unexpected error could name the upstream
		return Errorf("XX000", "selectgate: internal error")
	}
	// A refusal quotes names in UTF-8, and a driver fails on a message that it cannot decode.
	message := strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf && encoding != "UTF8" {
			return '?'
		}
		return r
	}, refusal.Error())
	e := Errorf(sqlStates[refusal.Rule], "%s", message)
	e.Position = int32(refusal.Position) //nolint:gosec // within max_statement_bytes
	return e
}

// ForClient reports whether err was made to be shown to a client.
func ForClient(err error) bool {
	_, own := errors.AsType[*Error](err)
	_, refusal := errors.AsType[*classify.Refusal](err)
	return own || refusal
}
