package mysql

import (
	"fmt"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// mask returns the expression that stands for a column. None of the named masks can fail or warn, so
// they need no fence. Each has the column itself as one branch of an IF, which gives it the column's
// type and collation.
func (j *judge) mask(entry *Entry, column *Column, mask *classify.Mask) (string, *classify.Refusal) {
	switch {
	case j.seen.analyzes:
		return "", classify.Refuse(classify.RuleStatement, "the plan of a query that runs could show the masked column %s; use plain EXPLAIN", classify.Column{Table: entry.Table, Name: column.Name})
	case j.seen.explains: // a planner reads a row that a unique key selects, and prints its real values
		return "CONCAT(RAND())", nil
	}
	name := backquote(column.Name)
	if mask.Kind == classify.MaskSQL {
		expression, refusal := j.operatorSQL(entrySQL{entry, "mask", mask.SQL, mask.Line})
		return asTypeOf(column, expression), refusal
	}
	value := name
	if column.baseType() == "char" { // which PAD_CHAR_TO_FULL_LENGTH would lengthen
		value = "RTRIM(" + name + ")"
	}
	stars := fmt.Sprintf("IF(%s IS NULL, %[1]s, _utf8mb4'***')", name)
	switch {
	case mask.Kind == classify.MaskNullify || !column.isText():
		return "IF(0, " + name + ", NULL)", nil
	case mask.Kind == classify.MaskEmail: // LOCATE would go by the collation, and find a look-alike of @
		domain := "SUBSTRING_INDEX(" + value + ", _utf8mb4'@', -1)"
		return fmt.Sprintf("IF(LENGTH(%s) < LENGTH(%s), CONCAT(_utf8mb4'***@', %[1]s), %[3]s)", domain, value, stars), nil
	case mask.Kind == classify.MaskLast4:
		return fmt.Sprintf("IF(CHAR_LENGTH(%s) > 4, CONCAT(_utf8mb4'***', RIGHT(%[1]s, 4)), %s)", value, stars), nil
	default:
		return stars, nil
	}
}

// asTypeOf converts an operator's expression to the column's type, as far as a cast can.
func asTypeOf(column *Column, expression string) string {
	withSize, _, _ := strings.Cut(column.Type, " ")
	var target string
	switch base := column.baseType(); {
	case column.isText() && column.Charset != "":
		return fmt.Sprintf("CONVERT(%s USING %s) COLLATE %s", expression, column.Charset, column.Collation)
	case column.isInteger():
		if target = "SIGNED"; strings.Contains(column.Type, "unsigned") {
			target = "UNSIGNED"
		}
	case base == "decimal", base == "time", column.kind() == dateValue:
		target = strings.Replace(withSize, "timestamp", "datetime", 1)
	default:
		return expression
	}
	return fmt.Sprintf("CAST(%s AS %s)", expression, target)
}
