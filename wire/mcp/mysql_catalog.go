package mcp

const (
	mysqlNamed   = ` WHERE table_schema = ? AND table_name = ?`
	mysqlComment = `IF(table_type LIKE '%VIEW', '', table_comment)`
	mysqlListed  = ` FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type <> 'SEQUENCE'`
	mysqlExplain = "EXPLAIN FORMAT=TRADITIONAL "
)

var mysqlTableFields = `SELECT ` + mysqlName("") + `, IF(table_type LIKE '%VIEW', 'view', 'table'), table_rows, ` + mysqlComment

var mysqlDialect = dialect{
	name: "MySQL or MariaDB", placeholders: "? for each", connect: connectMySQL, explain: mysqlExplain,
	placeholder: func(int) string { return "?" },
	catalog: catalog{
		tables: mysqlTableFields + mysqlListed + ` AND LOCATE(LOWER(?), LOWER(table_name)) > 0 ORDER BY table_name`,
		find: mysqlTableFields + `, table_schema, table_name FROM information_schema.tables
WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ? LIMIT 1`,
		// MariaDB gives the word NULL for a column that has no default.
		columns: `SELECT column_name, column_type, is_nullable, NULLIF(column_default, 'NULL'), column_comment, IF(extra LIKE '%INVISIBLE%', 'YES', 'NO')
FROM information_schema.columns` + mysqlNamed + ` ORDER BY ordinal_position`,
		keys: `SELECT CONCAT(CASE WHEN index_name = 'PRIMARY' THEN 'PRIMARY KEY' WHEN non_unique = 0 THEN 'UNIQUE' ELSE 'INDEX' END,
  ' (', GROUP_CONCAT(COALESCE(column_name, 'an expression') ORDER BY seq_in_index SEPARATOR ', '), ')')
FROM information_schema.statistics` + mysqlNamed + ` GROUP BY index_name, non_unique ORDER BY index_name = 'PRIMARY' DESC, index_name`,
		moreKeys: `SELECT CONCAT('FOREIGN KEY (', GROUP_CONCAT(column_name ORDER BY ordinal_position SEPARATOR ', '), ') REFERENCES ',
  IF(referenced_table_schema = DATABASE(), '', CONCAT(referenced_table_schema, '.')), referenced_table_name,
  '(', GROUP_CONCAT(referenced_column_name ORDER BY ordinal_position SEPARATOR ', '), ')')
FROM information_schema.key_column_usage` + mysqlNamed + ` AND referenced_table_name IS NOT NULL
GROUP BY constraint_name, referenced_table_schema, referenced_table_name ORDER BY constraint_name`,
		references: mysqlForeignKeys("", "referenced_", "referenced_table_name IS NOT NULL"),
		// Without the last condition, MariaDB would open every table on the server.
		referencedBy: mysqlForeignKeys("referenced_", "", "table_schema = DATABASE()"),
		tableSearch: searchable{
			listing: mysqlTableFields + mysqlListed,
			order:   "table_name", name: mysqlText("table_name"), comment: mysqlText(mysqlComment), parent: "''",
		},
		columnSearch: searchable{
			listing: `SELECT ` + mysqlName("") + `, column_name, column_type, column_comment FROM information_schema.columns WHERE table_schema = DATABASE()`,
			order:   "table_name, ordinal_position", name: mysqlText("column_name"), comment: mysqlText("column_comment"), parent: mysqlText("table_name"),
		},
	},
}

// mysqlName quotes the table that two columns of information_schema name.
func mysqlName(prefix string) string {
	return "CONCAT('`', REPLACE(" + prefix + "table_schema, '`', '``'), '`.`', REPLACE(" + prefix + "table_name, '`', '``'), '`')"
}

// mysqlText lets the catalog's columns, whose collations differ, be joined and compared with any word.
func mysqlText(expression string) string {
	return "CONVERT(" + expression + " USING utf8mb4) COLLATE utf8mb4_general_ci"
}

// mysqlForeignKeys takes the prefixes that key_column_usage gives to the named table's side and to the other.
func mysqlForeignKeys(own, other, condition string) string {
	return `SELECT ` + mysqlName(other) + `, constraint_name, ` + own + `column_name, ` + other + `column_name FROM information_schema.key_column_usage
WHERE ` + own + `table_schema = ? AND ` + own + `table_name = ? AND ` + condition + ` ORDER BY 1, 2, ordinal_position`
}
