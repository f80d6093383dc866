package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/named"
)

// learnQueries asks the gateway which named queries the login has, and whether it has free SQL.
func (s *server) learnQueries(ctx context.Context, conn connection) error {
	listing := &page{maxRows: math.MaxInt32 - 1, whole: true}
	err := conn.read(ctx, "CALL "+named.Listing+"()", nil, listing)
	if refusal, ok := errors.AsType[serverError](err); ok && strings.HasPrefix(refusal.message, "selectgate: statement: ") {
		return nil // an older gateway, which has none
	} else if err != nil {
		return fmt.Errorf("listing the named queries: %w", err)
	}
	for _, row := range listing.rows {
		query := &classify.Query{Name: textOf(row[0]), Description: textOf(row[1])}
		if err := json.Unmarshal([]byte(textOf(row[2])), &query.Parameters); err != nil {
			return fmt.Errorf("reading the parameters of %s: %w", query.Name, err)
		}
		s.queries, s.noFreeSQL = append(s.queries, query), textOf(row[3]) == "false"
	}
	return nil
}

// offerQueries adds a tool for each named query. The gateway checks its arguments.
func (s *server) offerQueries(serving context.Context, tools *sdk.Server) (err error) {
	for _, query := range s.queries {
		schema := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
		for _, p := range query.Parameters {
			schema.Properties[p.Name], schema.PropertyOrder = schemaOfParameter(&p), append(schema.PropertyOrder, p.Name)
			if !p.Optional {
				schema.Required = append(schema.Required, p.Name)
			}
		}
		tool := sdk.Tool{Name: query.Name, Description: query.Description, InputSchema: schema}
		err = errors.Join(err, addTool(serving, tools, tool, func(ctx context.Context, given map[string]value) (*queryResult, error) {
			return s.callQuery(ctx, query, given)
		}))
	}
	return err
}

func (s *server) callQuery(ctx context.Context, query *classify.Query, given map[string]value) (*queryResult, error) {
	var placeholders []string
	var params []parameter
	for i, p := range query.Parameters {
		argument := given[p.Name] // NULL stands for the default
		if items, isList := argument.([]any); isList && p.List {
			argument = string(encode(items))
			if s.target.Dialect == classify.Postgres {
				argument = arrayOf(items)
			}
		}
		placeholders, params = append(placeholders, s.placeholder(i+1)), append(params, argument)
		delete(given, p.Name)
	}
	if len(given) > 0 {
		return nil, fmt.Errorf("%s has no parameter %.64q; see the tool's schema", query.Name, slices.Min(slices.Collect(maps.Keys(given))))
	}
	mark := `"` // the name has none, and may be a keyword
	if s.target.Dialect == classify.MySQL {
		mark = "`"
	}
	return s.run(ctx, "", statement{SQL: "CALL " + mark + query.Name + mark + "(" + strings.Join(placeholders, ", ") + ")", Params: params}, mostRows)
}

var itemEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// arrayOf writes a list as PostgreSQL does. An item that is no scalar becomes NULL, which the gateway refuses.
func arrayOf(items []any) string {
	texts := make([]string, len(items))
	for i, item := range items {
		switch item.(type) {
		case string, bool, json.Number:
			texts[i] = `"` + itemEscaper.Replace(textOf(item)) + `"`
		default:
			texts[i] = "NULL"
		}
	}
	return "{" + strings.Join(texts, ",") + "}"
}

// schemaOfParameter puts in the description what some hosts reject in a schema, such as an enum of numbers.
func schemaOfParameter(p *classify.Parameter) *jsonschema.Schema {
	item := *p
	item.List = false
	schema := &jsonschema.Schema{Type: string(p.Type), Description: named.Allowed(&item)}
	switch p.Type {
	case classify.TypeDate, classify.TypeTimestamp:
		schema.Type = "string"
	case classify.TypeInteger, classify.TypeNumber:
		schema.Minimum, schema.Maximum = bound(p.Min), bound(p.Max)
	case classify.TypeString:
		for _, allowed := range p.Values {
			schema.Enum = append(schema.Enum, allowed)
		}
		if p.MaxLength > 0 {
			schema.MaxLength = new(int(p.MaxLength))
		}
	case classify.TypeBoolean:
	}
	if p.List {
		schema = &jsonschema.Schema{Type: "array", Items: schema, MaxItems: new(named.MaxItems), Description: "a list"}
	}
	if p.Description != "" {
		schema.Description = p.Description + " (" + schema.Description + ")"
	}
	if len(p.Default) > 0 {
		schema.Description += ". Default: " + strings.Join(p.Default, ", ")
	}
	return schema
}

func bound(text string) *float64 {
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return &number
	}
	return nil
}
