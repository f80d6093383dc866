package mysql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// scopeCreateTable answers SHOW CREATE TABLE from the catalog, if the server's own answer would
// mention something that the agent cannot read. Schema loaders parse that text, and follow each
// foreign key in it. The server also refuses it to a login that has grants on single columns.
func (j *judge) scopeCreateTable(table classify.Table) *classify.Refusal {
	if !j.policy.ScopedCatalog || j.view != nil {
		return nil
	}
	entry := j.catalog.entry(j.resolve(table))
	if entry == nil || entry.View {
		return nil
	}
	columns, keys := j.relations().hiddenParts(entry)
	if len(columns)+len(keys) == 0 && !entry.Partial {
		return nil
	}
	var lines []string
	for _, column := range entry.Columns {
		if !slices.Contains(columns, column.Name) {
			lines = append(lines, j.columnLine(entry, column))
		}
	}
	denied := j.relations().denied(entry.Table)
	for _, key := range entry.Keys {
		if hidden := key.Kind == "FOREIGN" && slices.Contains(keys, key.Name) || slices.ContainsFunc(key.Columns, denied); !hidden && !slices.Contains(key.Columns, "") {
			lines = append(lines, j.keyLine(entry, key))
		}
	}
	charset, _, _ := strings.Cut(entry.Collation, "_")
	text := fmt.Sprintf("CREATE TABLE %s (\n  %s\n) ENGINE=%s DEFAULT CHARSET=%s COLLATE=%s", j.quoteNames(entry.Name), strings.Join(lines, ",\n  "), entry.Engine, charset, entry.Collation)
	if entry.Comment != "" {
		text += " COMMENT=" + quoteText(entry.Comment)
	}
	return j.replaceStatement("SELECT " + utf8Literal(entry.Name) + " AS `Table`, " + utf8Literal(text) + " AS `Create Table`")
}

// quoteNames quotes names as the server does in this session.
func (j *judge) quoteNames(names ...string) string {
	quote, quoted := "`", make([]string, len(names))
	if j.mode.ANSIQuotes {
		quote = `"`
	}
	for i, name := range names {
		quoted[i] = quote + strings.ReplaceAll(name, quote, quote+quote) + quote
	}
	return strings.Join(quoted, ",")
}

var textEscapes = strings.NewReplacer("'", "''", `\`, `\\`, "\n", `\n`, "\r", `\r`, "\x00", `\0`)

func quoteText(text string) string { return "'" + textEscapes.Replace(text) + "'" }

var onUpdate = regexp.MustCompile(`(?i)on update (\S+)`)

func (j *judge) columnLine(entry *Entry, column Column) string {
	line := j.quoteNames(column.Name) + " " + column.Type
	if column.Collation != "" && column.Collation != entry.Collation {
		line += " CHARACTER SET " + column.Charset + " COLLATE " + column.Collation
	}
	if !column.Nullable {
		line += " NOT NULL"
	} else if column.baseType() == "timestamp" {
		line += " NULL"
	}
	// MariaDB gives a default as SQL. MySQL gives its value, or an expression that it marks as one.
	switch computed := strings.Contains(column.Extra, "DEFAULT_GENERATED"); {
	case column.Expression != "":
	case !column.HasDefault && column.Nullable:
		line += " DEFAULT NULL"
	case !column.HasDefault:
	case j.catalog.mariaDB, computed && strings.HasPrefix(column.Default, "CURRENT_TIMESTAMP"), column.baseType() == "bit":
		line += " DEFAULT " + column.Default
	case computed:
		line += " DEFAULT (" + strings.ReplaceAll(column.Default, `\'`, "'") + ")"
	default:
		line += " DEFAULT " + quoteText(column.Default)
	}
	if match := onUpdate.FindStringSubmatch(column.Extra); match != nil {
		line += " ON UPDATE " + strings.TrimSuffix(match[1], ",")
	}
	if strings.Contains(column.Extra, "auto_increment") {
		line += " AUTO_INCREMENT"
	}
	if column.isInvisible() {
		line += " INVISIBLE"
	}
	if column.Comment != "" {
		line += " COMMENT " + quoteText(column.Comment)
	}
	return line
}

func (j *judge) keyLine(entry *Entry, key Key) string {
	columns := "(" + j.quoteNames(key.Columns...) + ")"
	switch key.Kind {
	case "PRIMARY":
		return "PRIMARY KEY " + columns
	case "FOREIGN":
		target := j.quoteNames(key.Target.Name)
		if key.Target.Schema != entry.Schema {
			target = j.quoteNames(key.Target.Schema) + "." + target
		}
		line := fmt.Sprintf("CONSTRAINT %s FOREIGN KEY %s REFERENCES %s (%s)", j.quoteNames(key.Name), columns, target, j.quoteNames(key.TargetColumns...))
		for _, rule := range [][2]string{{" ON DELETE ", key.OnDelete}, {" ON UPDATE ", key.OnUpdate}} {
			if rule[1] == "CASCADE" || strings.HasPrefix(rule[1], "SET ") {
				line += rule[0] + rule[1]
			}
		}
		return line
	default:
		return strings.TrimSpace(key.Kind+" KEY ") + " " + j.quoteNames(key.Name) + " " + columns
	}
}
