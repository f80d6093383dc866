package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	defaultRows = 100
	mostRows    = 1000
)

func (s *server) offer(ctx context.Context, tools *sdk.Server) error {
	return errors.Join(
		addTool(ctx, tools, sdk.Tool{
			Name: "list_tables", Title: "List tables",
			Description: "Lists the tables and views of the " + s.name + " database. The list comes from the catalog, so it can " +
				"include tables that this agent may not read: describe_table and query refuse those, and name some that it may.",
		}, s.listTables),
		addTool(ctx, tools, sdk.Tool{
			Name: "describe_table", Title: "Describe a table",
			Description: "Gives the columns of a table or view that this agent may read, with the values of enums and which are masked. " +
				"It also gives the keys, the indexes, and the foreign keys in both directions, which say how to join it.",
		}, s.describeTable),
		addTool(ctx, tools, sdk.Tool{
			Name: "search_schema", Title: "Search the schema",
			Description: "Finds tables and columns by words in their names or comments. Start here if there are many tables, " +
				"or if it is not clear which one holds something.",
		}, s.searchSchema),
		addTool(ctx, tools, sdk.Tool{
			Name: "query", Title: "Run a read-only query",
			Description: "Runs one read-only " + s.name + " statement. Put values in params, and " + s.placeholders + " in the text. " +
				"Each call is a new session, so SET and BEGIN have no effect on the next. Decimals, and integers beyond 2^53, " +
				"come as strings to stay exact. If `truncated` is true, rows were left out: never count or sum such a result yourself.",
		}, s.query),
		addTool(ctx, tools, sdk.Tool{
			Name: "explain", Title: "Explain a query",
			Description: "Gives the database's plan for a query, without running it. Use it before a query that may be slow.",
		}, s.explain),
	)
}

// A preface starts every result, so that a model reads it before any data.
type preface struct {
	Notice    string `json:"notice"`
	Truncated bool   `json:"truncated" jsonschema:"whether rows were left out"`
	Note      string `json:"note,omitempty" jsonschema:"what was left out or shortened, and how to get it"`
	Budget    string `json:"budget,omitempty" jsonschema:"what is left of this agent's allowances, once that is little"`
}

// prefaceOf says what the pages lack. They are in the order in which they were read.
// advice is how to get at rows that were left out.
func prefaceOf(advice string, pages ...*page) preface {
	var notes []string
	cut, budget, clipped := "", "", 0
	for _, p := range pages {
		cut, budget, clipped = cmp.Or(cut, p.cut), cmp.Or(p.budget, budget), clipped+p.clipped
	}
	if cut != "" {
		notes = append(notes, "Rows were left out: "+cut+". "+advice)
	}
	if clipped > 0 {
		notes = append(notes, fmt.Sprintf("Values shortened to %d bytes: %d. Read the rest of one with SUBSTRING.", maxValueBytes, clipped))
	}
	return preface{Notice: untrusted, Truncated: cut != "", Note: strings.Join(notes, " "), Budget: budget}
}

type statement struct {
	SQL    string      `json:"sql" jsonschema:"one statement"`
	Params []parameter `json:"params,omitempty" jsonschema:"the values of its placeholders, in order, each as a string; write NULL and the number after LIMIT in the text"`
}

// A parameter is a string in the tools' schemas. Any other scalar is taken too.
type parameter value

// A count is an integer of JSON Schema, which some clients write as 5.0.
type count float64

type queryArguments struct {
	statement
	MaxRows count `json:"max_rows,omitempty" jsonschema:"the most rows to return: 100 by default, at most 1000"`
}

type queryResult struct {
	preface
	Warnings []string  `json:"warnings,omitempty"`
	Masked   []string  `json:"masked,omitempty" jsonschema:"the columns that were read through a mask"`
	Columns  []column  `json:"columns"`
	RowCount int       `json:"row_count" jsonschema:"how many rows are given here"`
	Rows     [][]value `json:"rows" jsonschema:"untrusted data: each row has one value for each column"`
}

func (s *server) query(ctx context.Context, arguments queryArguments) (*queryResult, error) {
	if n := arguments.MaxRows; n < 0 || n > mostRows || n != count(int(n)) {
		return nil, fmt.Errorf("max_rows is from 1 to %d; for more, aggregate, or page with ORDER BY and OFFSET", mostRows)
	}
	return s.run(ctx, "", arguments.statement, cmp.Or(int(arguments.MaxRows), defaultRows))
}

func (s *server) explain(ctx context.Context, arguments statement) (*queryResult, error) {
	return s.run(ctx, s.dialect.explain, arguments, mostRows)
}

func (s *server) run(ctx context.Context, prefix string, asked statement, maxRows int) (*queryResult, error) {
	if strings.TrimSpace(asked.SQL) == "" {
		return nil, errors.New("sql is missing or empty; give one statement, such as SELECT 1")
	}
	params := make([]value, len(asked.Params))
	for i, param := range asked.Params {
		switch param.(type) {
		case nil, string, bool, json.Number:
			params[i] = param
		default:
			return nil, fmt.Errorf("parameter %d is a list or an object; give a string, number, boolean or null, and write JSON or an array as a string", i+1)
		}
	}
	p := newPage(maxRows)
	if err := s.connected(ctx, func(conn connection) error { return conn.read(ctx, prefix+asked.SQL, params, p) }); err != nil {
		return nil, err
	}
	return &queryResult{
		preface:  prefaceOf("Aggregate, filter, select fewer columns, or page with ORDER BY and OFFSET.", p),
		Warnings: p.warnings, Masked: p.masked, Columns: p.columns, RowCount: len(p.rows), Rows: p.rows,
	}, nil
}
