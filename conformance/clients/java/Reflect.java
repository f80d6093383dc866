import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.util.List;

/** A schema loader: DatabaseMetaData lists every table and view, and then a row of each is read. */
public final class Reflect {
  private Reflect() {}

  public static void main(String[] args) throws Exception {
    try (Connection connection = Report.connect(Report.NAME, "")) {
      DatabaseMetaData meta = connection.getMetaData();
      for (List<String> row : Report.rows(meta.getTables(Report.NAME, Report.SCHEMA, "%", new String[] {"TABLE", "VIEW"}))) {
        String table = row.get(2);
        Report.same(table, () -> List.of(
            table,
            Report.rows(meta.getColumns(Report.NAME, Report.SCHEMA, table, "%")),
            Report.rows(meta.getPrimaryKeys(Report.NAME, Report.SCHEMA, table)),
            Report.rows(meta.getImportedKeys(Report.NAME, Report.SCHEMA, table)),
            Report.rows(meta.getExportedKeys(Report.NAME, Report.SCHEMA, table)),
            Report.rows(meta.getIndexInfo(Report.NAME, Report.SCHEMA, table, false, true)),
            Report.query(connection, "SELECT * FROM " + table + " LIMIT 1").size()));
      }
    }
  }
}
