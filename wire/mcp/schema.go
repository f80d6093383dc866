package mcp

import (
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// schemaOf describes a tool's arguments or result with one plain type for each property. Some hosts
// reject a list of types, and with it the whole server.
func schemaOf[T any]() (*jsonschema.Schema, error) {
	schema, err := jsonschema.For[T](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[parameter](): {Type: "string"},
		reflect.TypeFor[count]():     {Type: "integer"},
		reflect.TypeFor[value]():     {Description: "a string, number, boolean or null"},
	}})
	simplify(schema)
	return schema, err
}

// simplify takes out the null that a Go slice or pointer could be. It also lets objects have further members,
// which the same hosts insist on; the arguments are checked as they are decoded.
func simplify(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	if types := slices.DeleteFunc(slices.Clone(schema.Types), func(name string) bool { return name == "null" }); len(types) == 1 {
		schema.Type, schema.Types = types[0], nil
	}
	schema.AdditionalProperties = nil
	simplify(schema.Items)
	for _, property := range schema.Properties {
		simplify(property)
	}
}
