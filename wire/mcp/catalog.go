package mcp

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A catalog is a dialect's queries about tables. They go through the gateway like any other.
type catalog struct {
	// tables takes text that names must contain, and gives the fields of a table.
	tables string
	// find takes a schema, which may be empty, and a name. It gives the fields of a table, then the
	// schema and the name as stored, which columns and keys take.
	find string
	// columns gives the fields of a columnDefinition.
	columns string
	// Each of keys gives one definition to a row.
	keys []string
}

type table struct {
	Name          string `json:"name" jsonschema:"as it is written in SQL"`
	Kind          string `json:"kind"`
	EstimatedRows value  `json:"estimated_rows,omitempty" jsonschema:"from the database's statistics, which can be far off"`
	Comment       string `json:"comment,omitempty"`
}

func tableIn(row []value) table {
	return table{Name: textOf(row[0]), Kind: textOf(row[1]), EstimatedRows: row[2], Comment: textOf(row[3])}
}

type listArguments struct {
	Contains string `json:"contains,omitempty" jsonschema:"list only the tables whose names contain this, in any case"`
}

type listResult struct {
	preface
	Tables []table `json:"tables"`
}

// mostTables is lower than mostRows, since the names of the fields are repeated for each.
const mostTables = 300

func (s *server) listTables(ctx context.Context, arguments listArguments) (*listResult, error) {
	p := newPage(mostTables)
	if err := s.connected(ctx, func(conn connection) error { return conn.read(ctx, s.tables, []value{arguments.Contains}, p) }); err != nil {
		return nil, err
	}
	result := &listResult{preface: prefaceOf("Narrow the list with `contains`.", p), Tables: []table{}}
	for _, row := range p.rows {
		result.Tables = append(result.Tables, tableIn(row))
	}
	return result, nil
}

type describeArguments struct {
	Table string `json:"table" jsonschema:"its name as list_tables gives it; the schema and quotes may be left out"`
}

type columnDefinition struct {
	column
	Nullable bool   `json:"nullable"`
	Default  string `json:"default,omitempty"`
	Comment  string `json:"comment,omitempty"`
}

type describeResult struct {
	preface
	table
	Columns []columnDefinition `json:"columns"`
	Keys    []string           `json:"keys" jsonschema:"primary, unique and foreign keys, and indexes"`
}

const (
	mostColumns = 300
	mostKeys    = 100
)

func (s *server) describeTable(ctx context.Context, arguments describeArguments) (*describeResult, error) {
	schema, name := splitName(arguments.Table)
	if name == "" {
		return nil, errors.New("table is missing or empty; give a name from list_tables")
	}
	found, columns, keys := newPage(1), newPage(mostColumns), newPage(mostKeys)
	err := s.connected(ctx, func(conn connection) error {
		if err := conn.read(ctx, s.find, []value{schema, name}, found); err != nil {
			return err
		}
		if len(found.rows) == 0 {
			return fmt.Errorf("there is no table or view %q; list_tables gives their names", arguments.Table)
		}
		if err := mayRead(ctx, conn, tableIn(found.rows[0])); err != nil {
			return err
		}
		stored := found.rows[0][4:]
		if err := conn.read(ctx, s.columns, stored, columns); err != nil {
			return err
		}
		for _, query := range s.keys {
			if err := conn.read(ctx, query, stored, keys); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	result := &describeResult{
		preface: prefaceOf("Query information_schema for the rest.", columns, keys, found),
		table:   tableIn(found.rows[0]), Columns: []columnDefinition{}, Keys: []string{},
	}
	for _, row := range columns.rows {
		result.Columns = append(result.Columns, columnDefinition{
			column: column{textOf(row[0]), textOf(row[1])}, Nullable: row[2] == "YES", Default: textOf(row[3]), Comment: textOf(row[4]),
		})
	}
	for _, row := range keys.rows {
		result.Keys = append(result.Keys, textOf(row[0]))
	}
	return result, nil
}

// mayRead asks the gateway, since the catalog also describes tables that are out of scope. A model
// learns of that here, before it writes a query. The name was quoted by the database.
func mayRead(ctx context.Context, conn connection, t table) error {
	err := conn.read(ctx, "SELECT 1 FROM "+t.Name+" LIMIT 0", nil, newPage(1))
	if answer, ok := errors.AsType[serverError](err); ok && !answer.refusal() {
		return nil // a view that is broken or not yet filled still has columns
	}
	return err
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
