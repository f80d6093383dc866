package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestEveryCommandAndFlagOfTheReleaseIsStillThere(t *testing.T) {
	wantLines(t, "testdata/release/commands.txt", commandLines(rootCommand()))
}

func TestEveryExportedGoNameOfTheReleaseIsStillThere(t *testing.T) {
	wantLines(t, "testdata/release/go-names.txt", goNames(t))
}

// wantLines allows additions, and nothing else.
func wantLines(t *testing.T, listing string, present []string) {
	released, err := os.ReadFile(listing)
	if err != nil || len(released) == 0 {
		t.Fatalf("%s is empty: %v", listing, err)
	}
	for line := range strings.Lines(string(released)) {
		if line = strings.TrimSpace(line); !slices.Contains(present, line) {
			t.Errorf("gone or changed: %s", line)
		}
	}
}

// commandLines lists a command and those under it, each with its aliases and flags.
func commandLines(cmd *cobra.Command) []string {
	if !cmd.HasParent() {
		cmd.InitDefaultCompletionCmd()
	}
	lines := []string{cmd.CommandPath()}
	for _, alias := range cmd.Aliases {
		lines = append(lines, cmd.CommandPath()+" is also "+alias)
	}
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			line := cmd.CommandPath() + " --" + flag.Name
			if flag.NoOptDefVal == "" {
				line += " VALUE"
			}
			if lines = append(lines, line); flag.Shorthand != "" {
				lines = append(lines, line+" is also -"+flag.Shorthand)
			}
		})
	}
	for _, child := range cmd.Commands() {
		lines = append(lines, commandLines(child)...)
	}
	return lines
}

// goNames lists what another module can import, with types and the values of constants.
func goNames(t *testing.T) (lines []string) {
	const module = "github.com/selectgate/selectgate/"
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", module+"audit/...", module+"classify/...", module+"conformance/...", module+"wire/...")
	list.Stderr = os.Stderr
	packages, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(packages)) {
		path, compiled, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.Contains(path, "/internal/") {
			continue
		}
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(compiled) }).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, describeObject(strings.TrimPrefix(path, module)+"."+name, object)...)
			}
		}
	}
	return lines
}

func describeObject(name string, object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s %s = %s", name, typeText(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return describeType(name, object.Type())
	}
	return []string{name + " " + typeText(object.Type())}
}

func describeType(name string, named types.Type) (lines []string) {
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, name+" struct")
		for field := range underlying.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" "+typeText(field.Type()))
			}
		}
	case *types.Interface: // a further method would break its implementations
		lines = append(lines, fmt.Sprintf("%s interface of %d methods", name, underlying.NumMethods()))
	default:
		lines = append(lines, name+" "+typeText(underlying))
	}
	for _, receiver := range []types.Type{named, types.NewPointer(named)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if line := name + "." + method.Obj().Name() + " " + typeText(method.Type()); method.Obj().Exported() && !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// typeText leaves out what a caller cannot depend on: parameters' names, and where an internal package lies.
func typeText(typ types.Type) string {
	if signature, ok := typ.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var list []*types.Var
			for v := range tuple.Variables() {
				list = append(list, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(list...)
		}
		typ = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(typ, (*types.Package).Name)
}
