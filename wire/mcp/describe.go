package mcp

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type describeArguments struct {
	Table string `json:"table" jsonschema:"its name as list_tables gives it; the schema and quotes may be left out"`
}

type columnDefinition struct {
	column
	Nullable bool     `json:"nullable"`
	Default  string   `json:"default,omitempty"`
	Comment  string   `json:"comment,omitempty"`
	Values   []string `json:"values,omitempty" jsonschema:"of an enum or a set, spelled as they are stored"`
	Masked   bool     `json:"masked,omitempty" jsonschema:"whether every clause sees a mask in place of the real value, so that it is of no use to filter or join on"`
}

// A foreignKey is seen from the described table, whichever way it points.
type foreignKey struct {
	Table        string   `json:"table" jsonschema:"the other table, as it is written in SQL"`
	Columns      []string `json:"columns" jsonschema:"of the described table"`
	OtherColumns []string `json:"other_columns" jsonschema:"those of the other table that they are joined to, in the same order"`
}

type describeResult struct {
	preface
	table
	Columns      []columnDefinition `json:"columns"`
	Keys         []string           `json:"keys" jsonschema:"primary, unique and foreign keys, and indexes"`
	References   []foreignKey       `json:"references" jsonschema:"the foreign keys of this table"`
	ReferencedBy []foreignKey       `json:"referenced_by" jsonschema:"the foreign keys that point at it"`
}

const (
	mostColumns = 300
	mostKeys    = 100
	mostLabels  = 500
)

// A description holds the answers about one table.
type description struct {
	found, sample, columns, labels, keys, references, referencedBy *page
}

func (s *server) describeTable(ctx context.Context, arguments describeArguments) (*describeResult, error) {
	schema, name := splitName(arguments.Table)
	if name == "" {
		return nil, errors.New("table is missing or empty; give a name from list_tables")
	}
	d := description{newPage(1), newPage(1), newPage(mostColumns), newPage(mostLabels), newPage(mostKeys), newPage(mostKeys), newPage(mostKeys)}
	err := s.connected(ctx, func(conn connection) error {
		if err := conn.read(ctx, s.find, []value{schema, name}, d.found); err != nil {
			return err
		}
		if len(d.found.rows) == 0 {
			return fmt.Errorf("there is no table or view %q; list_tables gives their names", arguments.Table)
		}
		if err := sample(ctx, conn, tableIn(d.found.rows[0]), d.sample); err != nil {
			return err
		}
		for _, question := range []struct {
			sql  string
			into *page
		}{{s.columns, d.columns}, {s.labels, d.labels}, {s.keys, d.keys}, {s.moreKeys, d.keys}, {s.references, d.references}, {s.referencedBy, d.referencedBy}} {
			if question.sql == "" {
				continue
			}
			if err := conn.read(ctx, question.sql, d.found.rows[0][4:], question.into); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return d.result(), nil
}

// sample asks the gateway for no rows of the table, since the catalog also describes what is out of
// scope. The answer is a refusal, or says which columns the agent has and which are masked. The name
// was quoted by the database.
func sample(ctx context.Context, conn connection, t table, into *page) error {
	err := conn.read(ctx, "SELECT * FROM "+t.Name+" LIMIT 0", nil, into)
	if answer, ok := errors.AsType[serverError](err); ok && !answer.refusal() {
		return nil // a view that is broken or not yet filled still has columns
	}
	return err
}

func (d *description) result() *describeResult {
	result := &describeResult{
		preface: prefaceOf("Query information_schema for the rest.", d.found, d.columns, d.labels, d.keys, d.references, d.referencedBy),
		table:   tableIn(d.found.rows[0]), Columns: []columnDefinition{}, Keys: []string{},
		References: foreignKeys(d.references), ReferencedBy: foreignKeys(d.referencedBy),
	}
	labels := map[string][]string{}
	for _, row := range d.labels.rows {
		labels[textOf(row[0])] = append(labels[textOf(row[0])], textOf(row[1]))
	}
	stored := textOf(d.found.rows[0][4]) + "." + textOf(d.found.rows[0][5]) + "."
	for _, row := range d.columns.rows {
		name, kind, invisible := textOf(row[0]), textOf(row[1]), row[5] == "YES"
		denied := len(d.sample.columns) > 0 && !invisible && !slices.ContainsFunc(d.sample.columns, func(c column) bool { return c.Name == name })
		if !denied {
			result.Columns = append(result.Columns, columnDefinition{
				column: column{name, kind}, Nullable: row[2] == "YES", Default: textOf(row[3]), Comment: textOf(row[4]),
				Values: append(labels[name], labelsInType(kind)...),
				Masked: slices.ContainsFunc(d.sample.masked, func(masked string) bool { return strings.EqualFold(masked, stored+name) }),
			})
		}
	}
	for _, row := range d.keys.rows {
		result.Keys = append(result.Keys, textOf(row[0]))
	}
	return result
}

// foreignKeys joins the rows of each key: the other table, the key's name, and one pair of columns.
func foreignKeys(pairs *page) []foreignKey {
	keys := []foreignKey{}
	for i, row := range pairs.rows {
		if i == 0 || !slices.Equal(row[:2], pairs.rows[i-1][:2]) {
			keys = append(keys, foreignKey{Table: textOf(row[0])})
		}
		key := &keys[len(keys)-1]
		key.Columns, key.OtherColumns = append(key.Columns, textOf(row[2])), append(key.OtherColumns, textOf(row[3]))
	}
	return keys
}

var (
	quotedLabel  = regexp.MustCompile(`^'((?:[^'\\]|''|\\.)*)'[,)]`)
	labelEscapes = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
)

// labelsInType reads MySQL's enum('a','b') and set('a','b'). Of a type that was shortened it gives the whole labels.
func labelsInType(kind string) (labels []string) {
	word, rest, _ := strings.Cut(kind, "(")
	if word != "enum" && word != "set" {
		return nil
	}
	for match := quotedLabel.FindStringSubmatch(rest); match != nil; match = quotedLabel.FindStringSubmatch(rest) {
		labels, rest = append(labels, labelEscapes.Replace(match[1])), rest[len(match[0]):]
	}
	return labels
}

const namePart = `("(?:[^"]|"")+"|` + "`(?:[^`]|``)+`|[^.]+)"

var qualifiedName = regexp.MustCompile(`^(?:` + namePart + `\.)??` + namePart + `$`)

// splitName reads table or schema.table, with either dialect's quotes.
func splitName(text string) (schema, name string) {
	text = strings.TrimSpace(text)
	parts := qualifiedName.FindStringSubmatch(text)
	if parts == nil {
		return "", text
	}
	return unquote(parts[1]), unquote(parts[2])
}

func unquote(part string) string {
	for _, quote := range []string{`"`, "`"} {
		if len(part) > 2 && strings.HasPrefix(part, quote) && strings.HasSuffix(part, quote) {
			return strings.ReplaceAll(part[1:len(part)-1], quote+quote, quote)
		}
	}
	return part
}
