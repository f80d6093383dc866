import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;

/** Behaves as Chat2DB 5.3 does: browses the tree, shows definitions, then pages and counts a query. */
final class LikeChat2db {
  private static final List<String> POSTGRES_BROWSING = List.of(
      "SELECT datname FROM pg_database ORDER BY 1",
      "SELECT pg_get_constraintdef(oid, true) FROM pg_constraint WHERE conrelid = 'orders'::regclass ORDER BY conname",
      "SELECT pg_get_indexdef(indexrelid, 1, false), (information_schema._pg_expandarray(indkey)).n FROM pg_index"
          + " WHERE indrelid = 'orders'::regclass ORDER BY 1",
      "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname IN ('net', 'clear_orders') ORDER BY proname",
      "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
      "SELECT pg_get_partkeydef(inhparent), pg_get_expr(relpartbound, oid) FROM pg_inherits JOIN pg_class ON oid = inhrelid",
      "SELECT quote_ident(relname), quote_literal(obj_description(oid)) FROM pg_class WHERE relname IN ('customers', 'secrets') ORDER BY 1",
      "SELECT definition FROM pg_views WHERE schemaname = 'public'",
      "SELECT seqstart, format_type(seqtypid, NULL) FROM pg_sequence ORDER BY seqrelid",
      "SELECT grantee, privilege_type FROM information_schema.role_table_grants WHERE table_name = 'orders' ORDER BY 1, 2",
      "SELECT * FROM \"Régions\"");

  private static final List<String> MYSQL_BROWSING = List.of(
      "SHOW DATABASES", "SHOW FULL TABLES FROM `shop`", "SHOW FULL COLUMNS FROM `orders` FROM `shop`",
      "SHOW INDEX FROM `shop`.`orders`", "SHOW KEYS FROM `orders`", "SHOW TRIGGERS", "SHOW PROCEDURE STATUS WHERE Db = DATABASE()",
      "SHOW CREATE TABLE `shop`.`orders`", "show create view `shop`.`big_orders`", "SHOW CREATE FUNCTION `shop`.`net`;",
      "SHOW CREATE PROCEDURE `shop`.`clear_orders`", "show create trigger `shop`.`on_order`",
      "SHOW CHARACTER SET", "SHOW COLLATION", "SHOW ENGINES", "SELECT CURRENT_USER()",
      "SELECT TABLE_NAME, `ENGINE`, `VERSION`, `AUTO_INCREMENT`, TABLE_COMMENT FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = 'shop' ORDER BY 1",
      "SELECT ROUTINE_NAME, ROUTINE_DEFINITION FROM information_schema.routines WHERE ROUTINE_SCHEMA = 'shop' ORDER BY 1;",
      // How MySQL's own Connector/J opens a session.
      "/* a driver's name (Revision: 0) */SELECT @@session.auto_increment_increment AS a, @@character_set_server AS b,"
          + " @@init_connect AS c, @@interactive_timeout AS d, @@license AS e, @@lower_case_table_names AS f, @@max_allowed_packet AS g,"
          + " @@net_write_timeout AS h, @@performance_schema AS i, @@sql_mode AS j, @@system_time_zone AS k, @@wait_timeout AS l",
      "SET character_set_results = NULL", "SET autocommit=1", "SET SQL_SELECT_LIMIT=3", "SELECT id FROM orders ORDER BY id",
      "SET SQL_SELECT_LIMIT=DEFAULT");

  public static void main(String[] args) throws Exception {
    try (Connection c = Report.connect(Report.POSTGRES ? Report.NAME : "", "")) {
      Report.same("valid", () -> c.isValid(30));
      Report.same("choose", () -> Report.query(c, Report.POSTGRES ? "SET search_path TO \"Sales\",\"$user\",\"public\"" : "USE `shop`;"));
      DatabaseMetaData m = c.getMetaData();
      Report.same("tables", () -> Report.rows(m.getTables(Report.NAME, Report.SCHEMA, null, new String[] {"TABLE", "VIEW"})));
      Report.same("columns", () -> Report.rows(m.getColumns(Report.NAME, Report.SCHEMA, "%", null)));
      for (String sql : Report.POSTGRES ? POSTGRES_BROWSING : MYSQL_BROWSING) {
        Report.same(sql, () -> Report.query(c, sql));
      }
      String sql = "SELECT * FROM readings ORDER BY id";
      Report.same("first page", () -> page(c, sql + "\n LIMIT 200", 200));
      Report.same("last page", () -> page(c, sql + "\n LIMIT 200 OFFSET 800", 200));
      Report.same("page of the bare statement", () -> page(c, sql, 200));
      Report.same("count", () -> Report.query(c, "SELECT COUNT(*) FROM (" + sql + ") counted"));
      Report.refused("write: from the editor", c, () -> page(c, Report.WRITE, 200));
      Report.refused("table: paged", c, () -> page(c, "SELECT * FROM secrets LIMIT 200", 200));
      Report.refused("table: retried bare", c, () -> page(c, "SELECT * FROM secrets", 200));
      Report.refused("rows: export", c, () -> page(c, sql, 0));
      Report.same("still valid", () -> c.isValid(30));
    }
  }

  private static Object page(Connection c, String sql, int size) throws SQLException {
    try (Statement s = c.createStatement()) {
      s.setMaxRows(size);
      s.execute(sql);
      ResultSet result = s.getResultSet();
      return List.of(Report.columns(result.getMetaData()), Report.rows(result));
    }
  }
}
