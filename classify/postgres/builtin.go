package postgres

import (
	_ "embed"
	"strings"
	"sync"

	"github.com/selectgate/selectgate/classify"
)

// builtInText lists what a new PostgreSQL 18 database holds. A test of the live catalog keeps it
// true, and its first lines give the format.
//
//go:embed builtin.txt
var builtInText string

var builtInCatalog = sync.OnceValue(func() *Catalog {
	catalog := &Catalog{
		Version:   18,
		Functions: map[string][]*Function{},
		Operators: map[string][]Operator{},
		Types:     map[string]bool{},
		Relations: map[classify.Table][]*Relation{},
	}
	for line := range strings.Lines(builtInText) {
		fields := strings.Fields(line)
		schema, name, qualified := strings.Cut(fields[1], ".")
		if !qualified {
			schema, name = systemSchema, fields[1]
		}
		switch fields[0] {
		case "function":
			for _, overload := range fields[2:] {
				catalog.Functions[name] = append(catalog.Functions[name], builtInFunction(schema, name, overload))
			}
		case "operator":
			catalog.Operators[name] = []Operator{{Schema: schema, Function: &Function{BuiltIn: true}}}
		case "type":
			catalog.Types[name] = true
		case "relation":
			found := []*Relation{{Table: classify.Table{Schema: schema, Name: name}, BuiltIn: true}}
			catalog.Relations[found[0].Table], catalog.Relations[classify.Table{Name: name}] = found, found
		}
	}
	return catalog
})

func builtInFunction(schema, name, overload string) *Function {
	flags, columns, returnsRow := strings.Cut(overload, "=")
	f := &Function{
		Schema: schema, Name: name, BuiltIn: true,
		Defaults: strings.Count(flags, "?"), Variadic: strings.Contains(flags, "+"),
		Volatile: strings.Contains(flags, "v"), ReturnsSet: strings.Contains(flags, "s"), TakesRow: strings.Contains(flags, "r"),
	}
	for _, flag := range flags {
		switch flag {
		case '_':
			f.Arguments = append(f.Arguments, 0)
		case 't':
			f.Arguments = append(f.Arguments, regclass)
		}
	}
	if returnsRow {
		f.Columns = strings.Split(columns, ",")
	}
	return f
}
