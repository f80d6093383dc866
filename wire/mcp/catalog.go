package mcp

import (
	"context"
	"strconv"
)

// A catalog is a dialect's queries about tables. They go through the gateway like any other.
type catalog struct {
	// tables takes text that names must contain, and gives the fields of a table.
	tables string
	// find takes a schema, which may be empty, and a name. It gives the fields of a table, then the
	// schema and the name as stored. The next six take those.
	find string
	// columns gives a name, a type, whether it is nullable, a default, a comment, and whether * leaves it out.
	columns string
	// labels gives a column's name and one value of its enum. It is empty where the type spells them out.
	labels string
	// keys and moreKeys give one definition to a row.
	keys, moreKeys string
	// references and referencedBy give the rows that foreignKeys reads.
	references, referencedBy string

	// tableSearch gives the fields of a table, and columnSearch those of a foundColumn.
	tableSearch, columnSearch searchable
}

type table struct {
	Name          string `json:"name" jsonschema:"as it is written in SQL"`
	Kind          string `json:"kind"`
	EstimatedRows *count `json:"estimated_rows,omitempty" jsonschema:"from the database's statistics, which can be far off"`
	Comment       string `json:"comment,omitempty"`
}

func tableIn(row []value) table {
	t := table{Name: textOf(row[0]), Kind: textOf(row[1]), Comment: textOf(row[3])}
	if estimate, err := strconv.ParseFloat(textOf(row[2]), 64); err == nil {
		t.EstimatedRows = new(count(estimate))
	}
	return t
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
