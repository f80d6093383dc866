package conformance_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// Under a scoped catalog, each listing answers as it does directly on a database that has only what the agent can read.
func TestMySQLScopedCatalogShowsOnlyTheScope(t *testing.T) {
	const open = "id int PRIMARY KEY, name varchar(9) NOT NULL DEFAULT 'it''s' COMMENT 'what', vault_id int, shop_id int, made timestamp NULL DEFAULT CURRENT_TIMESTAMP, " +
		"UNIQUE KEY by_name (name, id), KEY by_shop (shop_id), KEY by_vault (vault_id), CONSTRAINT to_shop FOREIGN KEY (shop_id) REFERENCES shops (id) ON DELETE CASCADE"
	listings := []string{
		"SHOW TABLES", "SHOW FULL TABLES FROM DATABASE WHERE Table_type = 'VIEW' OR 1", "SHOW TRIGGERS", "SHOW TABLE STATUS LIKE 'vault'",
		"SHOW COLUMNS FROM people", "SHOW FULL COLUMNS FROM people LIKE '%n%'", "DESCRIBE people", "DESC people ssn", "DESC people NAME",
		"SHOW INDEX FROM people WHERE Key_name LIKE 'by_ss%'", "SHOW CREATE TABLE people", "SHOW CREATE TABLE shops",
		"SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = DATABASE()",
		"SELECT TABLES.TABLE_NAME, c.Column_Name FROM INFORMATION_SCHEMA.TABLES JOIN information_schema.columns c USING (table_schema, table_name) WHERE table_schema = DATABASE()",
		"SELECT information_schema.views.table_name FROM information_schema.views WHERE table_schema = DATABASE()",
		"SELECT table_name, index_name, column_name FROM information_schema.statistics WHERE table_schema = DATABASE()",
		"SELECT constraint_name, column_name, referenced_table_name FROM information_schema.key_column_usage WHERE table_schema = DATABASE()",
		"SELECT table_name, constraint_name FROM information_schema.table_constraints WHERE table_schema = DATABASE()",
		"SELECT constraint_name FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()",
	}
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		for _, name := range []string{"listed", "listed_clean"} {
			if err := server.CreateDatabase(t.Context(), name); err != nil {
				t.Fatal(err)
			}
			dbtest.Exec(t, server, name, "CREATE TABLE shops (id int PRIMARY KEY)", "CREATE VIEW shop_ids AS SELECT id FROM shops", "CREATE TABLE people ("+open+")")
		}
		dbtest.Exec(t, server, "listed", "CREATE TABLE vault (id int PRIMARY KEY)",
			"ALTER TABLE people ADD ssn char(9), ADD UNIQUE KEY by_ssn (name, ssn), ADD CONSTRAINT to_vault FOREIGN KEY (vault_id) REFERENCES vault (id)",
			"CREATE VIEW ssns AS SELECT ssn FROM people", "CREATE VIEW of_vault AS SELECT id FROM vault", "CREATE TRIGGER on_vault BEFORE INSERT ON vault FOR EACH ROW SET NEW.id = 1",
			"DROP USER IF EXISTS lister", "CREATE USER lister IDENTIFIED BY 'p'", "GRANT SELECT ON listed.shops TO lister",
			"GRANT SELECT (id, name, vault_id, shop_id, made) ON listed.people TO lister")
		const policy = "tables: {deny: [vault]}\ncolumns: {deny: [people.ssn]}"
		gated := myAsker(t, testgate.Start(t, testgate.Setup{Server: server, Database: "listed", Policy: policy}).URL())
		clean := myAsker(t, server.DSN("listed_clean"))
		for _, way := range []string{"text", "prepared"} {
			for _, sql := range listings {
				got, _ := gated(way, trap{SQL: strings.Replace(sql, "FROM DATABASE", "FROM listed", 1)})
				want, _ := clean(way, trap{SQL: strings.Replace(sql, "FROM DATABASE", "FROM listed_clean", 1)})
				if text := func(a answer) string { return strings.ReplaceAll(fmt.Sprint(a.Columns, a.Rows, a.Error), "_clean", "") }; text(got) != text(want) || want.Error != "" {
					t.Errorf("%s %q:\n got %s\nwant %s", way, sql, text(got), text(want))
				}
			}
		}
		for sql, want := range map[string]string{
			"SHOW DATABASES": "['information_schema' 'listed']", "SHOW TABLES LIKE '%s'": "['shop_ids' 'shops']",
			"SELECT DISTINCT table_schema FROM information_schema.columns": "['information_schema' 'listed']",
		} {
			if got, _ := gated("text", trap{SQL: sql}); fmt.Sprint(got.Rows) != want {
				t.Errorf("%s: got %v, want %s", sql, got, want)
			}
		}

		// The server refuses both of these to a login whose grants leave the denied column out.
		login := dsn.ClientURL(classify.MySQL, server.Address(), "lister", "p", "listed")
		granted := myAsker(t, testgate.Start(t, testgate.Setup{Server: server, Database: "listed", DSN: login, Policy: policy}).URL())
		for _, sql := range []string{"SELECT * FROM people", "SHOW CREATE TABLE people"} {
			if got, _ := granted("text", trap{SQL: sql}); got.Error != "" || strings.Contains(got.String(), "ssn") {
				t.Errorf("with grants on columns, %s: %v", sql, got)
			}
		}
	})
}
