package inspect

import (
	"context"
	"fmt"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// confined does work in a transaction of its own that cannot write.
func (d *Database) confined(ctx context.Context, work func(inspector) error) error {
	in, err := dialBare(ctx, d.target)
	if err != nil {
		return err
	}
	defer in.close()
	if err := in.confine(ctx); err != nil {
		return err
	}
	return work(in)
}

// namesQuery puts the database's own objects, whose OIDs are the higher ones, first.
const namesQuery = `
SELECT kind, nspname, name FROM (
	SELECT 'table', relnamespace, relname, oid FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'
	UNION ALL
	SELECT 'function', pronamespace, proname, oid FROM pg_proc
) AS objects(kind, namespace, name, id) JOIN pg_namespace n ON n.oid = namespace ORDER BY id < 16384, 2, 3`

// Names lists every relation and function.
func (d *Database) Names(ctx context.Context) (*upstream.Names, error) {
	names := &upstream.Names{}
	return names, d.confined(ctx, func(in inspector) error {
		rows, err := in.rows(ctx, namesQuery)
		if err != nil {
			return fmt.Errorf("listing names: %w", err)
		}
		for _, row := range rows {
			if row[0] == "table" {
				names.Tables = append(names.Tables, classify.Table{Schema: row[1], Name: row[2]})
			} else {
				names.Functions = append(names.Functions, upstream.Function{Schema: row[1], Name: row[2]})
			}
		}
		return nil
	})
}

// MayHide is always false: PostgreSQL's catalog shows every login every name.
func (*Database) MayHide(context.Context, classify.Table) (bool, error) { return false, nil }

// HasUnlisted is always false: the built-in functions are in the catalog too.
func (*Database) HasUnlisted(context.Context, string) (bool, error) { return false, nil }
