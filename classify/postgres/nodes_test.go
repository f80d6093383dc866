package postgres

import (
	"testing"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// The walk descends into every field that the tree has. What it could still get wrong is the type of
// a structure that the parser leaves unlabelled, so those are held against the parser's definitions.
func TestEveryFieldOfAnAllowedNodeHasItsTrueType(t *testing.T) {
	messages := pg.File_pg_query_proto.Messages()
	defined := map[string]bool{"[]": true}
	for i := range messages.Len() {
		message := messages.Get(i)
		name := string(message.Name())
		defined[name] = true
		for k := range message.Fields().Len() {
			field := message.Fields().Get(k)
			key := field.JSONName()
			if 'A' <= key[0] && key[0] <= 'Z' && name != "Node" {
				t.Errorf("%s.%s would be taken for a type", name, key)
			}
			if field.Message() == nil || !allowedNodes[name] {
				continue
			}
			actual := string(field.Message().Name())
			if key == "arg" && actual == "JsonValueExpr" { // as plain to the walk as JsonKeyValue
				actual = "JsonKeyValue"
			}
			if actual != "Node" && fieldTypes[key] != actual {
				t.Errorf("%s.%s is a %s, but fieldTypes says %q", name, key, actual, fieldTypes[key])
			}
			if name == "WithClause" && key != "ctes" {
				t.Errorf("walkWith skips WithClause.%s", key)
			}
		}
	}
	for name := range allowedNodes {
		if !defined[name] {
			t.Errorf("the parser has no node %s", name)
		}
	}
}

func TestListedFunctionsAndCatalogsExist(t *testing.T) {
	catalog := builtInCatalog()
	check := func(name string) {
		if len(catalog.Functions[name]) == 0 {
			t.Errorf("there is no function %s", name)
		}
	}
	for name := range harmlessVolatile {
		check(name)
	}
	for name := range harmfulStable {
		check(name)
	}
	for name, twin := range twins {
		if check(name); sensitiveCatalogs[systemSchema+"."+twin] == "" {
			t.Errorf("%s is not a sensitive catalog", twin)
		}
	}
	relations := map[string]bool{}
	for table := range catalog.Relations {
		relations[table.String()] = true
	}
	for name := range sensitiveCatalogs {
		if !relations[name] {
			t.Errorf("there is no catalog %s", name)
		}
	}
}
