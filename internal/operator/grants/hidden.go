package grants

import (
	"context"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// The login must not be able to read a denied column, but it must be able to run the masks and filters.
// What those read is found by having the classifier apply them, and then judge its own text.

// forLogin returns the agent's policy as all of its tokens together would have it, with the functions
// that its masks and filters call.
func forLogin(ctx context.Context, db inspect.Database, policy classify.Policy) (*classify.Policy, error) {
	policy.NullTokens = true
	var text string
	for _, mask := range policy.Masks {
		text += mask.SQL + " "
	}
	for _, filter := range policy.Filters {
		text += filter.SQL + " "
	}
	if !strings.Contains(text, "(") {
		return &policy, nil
	}
	names, err := db.Names(ctx)
	if err != nil {
		return nil, err
	}
	text = strings.NewReplacer(" ", "", "\t", "", "\n", "", `"`, "", "`", "").Replace(strings.ToLower(text))
	for _, function := range names.Functions {
		if strings.Contains(text, strings.ToLower(function.Name)+"(") {
			policy.AllowFunctions = append(slices.Clip(policy.AllowFunctions), function.Schema+"."+function.Name)
		}
	}
	return &policy, nil
}

// leaveOutDenied narrows the grants to the columns that the agent's statements and the policy itself read.
func (w *writer) leaveOutDenied(ctx context.Context, db inspect.Database, policy *classify.Policy) error {
	if !policy.Protects() {
		return nil
	}
	read, protected := map[classify.Table][]string{}, []classify.Table{}
	for _, table := range w.readable() {
		sql := "SELECT * FROM " + w.quote(table.Schema, table.Name)
		applied, err := db.Judge(ctx, sql, policy)
		if err != nil {
			return err
		}
		if applied.Refusal != nil {
			w.comment("Left out, as the policy closes it: %+q.", applied.Refusal.Reason)
			w.setReadable(table, false)
			continue
		}
		sent := applied.Statements[0].Text(sql)
		if sent == sql {
			continue
		}
		needs, err := db.Judge(ctx, sent, &classify.Policy{AllowFunctions: policy.AllowFunctions})
		if err != nil {
			return err
		}
		if needs.Refusal != nil {
			w.comment("What the masks and filters of %+q read is not known. Grant it by hand, if it is denied to the agent.", table.String())
		}
		protected = append(protected, table)
		for _, column := range slices.Concat(applied.Columns, needs.Columns) {
			read[column.Table] = append(read[column.Table], column.Name)
		}
	}
	for _, relation := range w.Relations {
		if !relation.Readable && read[relation.Table] != nil { // as in a filter's subquery
			protected = append(protected, relation.Table)
		}
	}
	return w.narrow(ctx, db, protected, read)
}

// narrow grants each table by the columns that are read, unless the agent itself may read them all.
func (w *writer) narrow(ctx context.Context, db inspect.Database, tables []classify.Table, read map[classify.Table][]string) error {
	all, err := db.Columns(ctx, tables)
	if err != nil {
		return err
	}
	readable := w.readable()
	for _, table := range tables {
		have := all[table]
		if present := w.columns[table]; present != nil {
			have = present
		}
		kept := slices.DeleteFunc(slices.Clone(have), func(column string) bool { return !slices.Contains(read[table], column) })
		if len(kept) < len(have) || !slices.Contains(readable, table) {
			w.columns[table] = kept
			w.setReadable(table, len(kept) > 0)
		}
	}
	return nil
}

func (w *writer) setReadable(table classify.Table, readable bool) {
	w.Relations[slices.IndexFunc(w.Relations, func(r upstream.Relation) bool { return r.Table == table })].Readable = readable
}
