import java.io.ByteArrayInputStream;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.sql.Timestamp;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/** pgJDBC or MariaDB Connector/J: metadata, prepared statements, fetch size, maximum rows, timeouts and cancelling. */
final class WithJdbc {
  // Alone in a select list, MySQL's SLEEP reports success when it is interrupted.
  private static final String SLOW = Report.POSTGRES ? "SELECT pg_sleep(20)" : "SELECT id FROM customers WHERE SLEEP(2 + id)";

  public static void main(String[] args) throws Exception {
    try (Connection c = Report.connect(Report.NAME, "")) {
      metadata(c.getMetaData());
      statements(c, "");
      session(c);
      Report.same("query timeout", () -> timeout(c));
      Report.same("cancel", () -> cancel(c));
    }
    try (Connection c = Report.connect(Report.NAME, Report.POSTGRES ? "prepareThreshold=-1&autosave=always" : "useServerPrepStmts=true")) {
      statements(c, "on the server: ");
    }
  }

  private static void metadata(DatabaseMetaData m) {
    String db = Report.NAME;
    String schema = Report.SCHEMA;
    Map<String, Callable<ResultSet>> listings = new TreeMap<>();
    listings.put("catalogs", m::getCatalogs);
    listings.put("schemas", m::getSchemas);
    listings.put("types", m::getTypeInfo);
    listings.put("tables", () -> m.getTables(db, schema, "%", null));
    listings.put("every column, past the cap", () -> m.getColumns(null, null, "%", "%"));
    listings.put("primary keys", () -> m.getPrimaryKeys(db, schema, "orders"));
    listings.put("imported keys", () -> m.getImportedKeys(db, schema, "orders"));
    listings.put("exported keys", () -> m.getExportedKeys(db, schema, "customers"));
    listings.put("cross reference", () -> m.getCrossReference(db, schema, "customers", db, schema, "orders"));
    listings.put("indexes", () -> m.getIndexInfo(db, schema, "orders", false, true));
    listings.put("row identifier", () -> m.getBestRowIdentifier(db, schema, "orders", 0, true));
    listings.put("functions", () -> m.getFunctions(db, schema, "%"));
    listings.put("function columns", () -> m.getFunctionColumns(db, schema, "net", "%"));
    listings.put("procedures", () -> m.getProcedures(db, schema, "%"));
    listings.put("procedure columns", () -> m.getProcedureColumns(db, schema, "clear_orders", "%"));
    listings.put("table privileges", () -> m.getTablePrivileges(db, schema, "orders"));
    listings.put("column privileges", () -> m.getColumnPrivileges(db, schema, "orders", "%"));
    listings.put("user types", () -> m.getUDTs(db, schema, "%", null));
    listings.forEach((name, listing) -> Report.same(name, () -> Report.rows(listing.call()).stream().map(String::valueOf).sorted().toList()));
    Report.same("product", () -> List.of(m.getDatabaseProductName(), m.getDatabaseProductVersion(), m.getSQLKeywords(),
        m.getMaxColumnNameLength(), m.getDefaultTransactionIsolation(), m.storesLowerCaseIdentifiers()));
  }

  private static void statements(Connection c, String prefix) throws SQLException {
    Report.same(prefix + "values", () -> {
      try (PreparedStatement s = c.prepareStatement("SELECT * FROM samples WHERE id >= ? ORDER BY id")) {
        List<Object> found = new ArrayList<>(Report.columns(s.getMetaData()));
        // pgJDBC changes to a named statement and binary results at the fifth use.
        for (int i = 0; i < 7; i++) {
          s.setInt(1, i % 2 + 1);
          found.add(Report.rows(s.executeQuery()));
        }
        return found;
      }
    });
    Report.same(prefix + "parameters", () -> {
      try (PreparedStatement s = c.prepareStatement(
          "SELECT id FROM samples WHERE raw = ? AND body <> ? AND exact > ? AND at > ? AND length(?) = 70000")) {
        byte[] large = new byte[70_000];
        Arrays.fill(large, (byte) 0xfe);
        s.setBytes(1, new byte[] {0, -1, '\'', '\\', '\n'});
        s.setString(2, "Zoë's \\ ?; -- 😀");
        s.setBigDecimal(3, new BigDecimal("1.5"));
        s.setTimestamp(4, Timestamp.valueOf("2020-01-01 00:00:00.5"));
        s.setBinaryStream(5, new ByteArrayInputStream(large), large.length);
        return List.of(Report.rows(s.executeQuery()), s.getParameterMetaData().getParameterCount());
      }
    });
    Report.same(prefix + "escapes", () -> Report.query(c, "SELECT {fn ucase(name)}, {d '2024-02-29'} FROM customers ORDER BY id"));
    Report.same(prefix + "server error", () -> {
      SQLException e = Report.errorOf(() -> read(c, "SELECT nothing FROM orders", 0, 0));
      return List.of(e.getSQLState(), e.getErrorCode(), e.getMessage().replaceAll("conn=\\d+", ""));
    });
    for (boolean autoCommit : new boolean[] {false, true}) {
      c.setAutoCommit(autoCommit);
      String how = prefix + (autoCommit ? "alone" : "in a transaction");
      Report.same("fetch size, " + how, () -> read(c, "SELECT * FROM readings ORDER BY id LIMIT 200", 70, 0));
      Report.same("maximum rows, " + how, () -> read(c, "SELECT * FROM readings ORDER BY id", 0, 120));
      Report.same("fetch size and maximum rows, " + how, () -> read(c, "SELECT * FROM readings ORDER BY id", 70, 500));
      Report.refused("write: " + how, c, () -> read(c, Report.WRITE, 0, 0));
      Report.refused("rows: " + how, c, () -> read(c, Report.OVER_THE_CAP, 0, 0));
      Report.refused("rows: with a fetch size, " + how, c, () -> read(c, Report.OVER_THE_CAP, 70, 0));
    }
  }

  private static Object read(Connection c, String sql, int fetchSize, int maxRows) throws SQLException {
    try (PreparedStatement s = c.prepareStatement(sql)) {
      s.setFetchSize(fetchSize);
      s.setMaxRows(maxRows);
      s.execute();
      return Report.rows(s.getResultSet());
    }
  }

  private static void session(Connection c) {
    Report.same("what a pool does", () -> {
      c.setReadOnly(true);
      c.setReadOnly(false);
      c.setTransactionIsolation(Connection.TRANSACTION_SERIALIZABLE);
      c.setCatalog(Report.NAME);
      c.setSchema(Report.SCHEMA);
      c.setClientInfo("ApplicationName", "report");
      return Arrays.asList(c.isValid(30), c.getTransactionIsolation(), c.getCatalog(), c.getSchema(), c.getClientInfo("ApplicationName"));
    });
    if (!Report.POSTGRES) {
      // Where session tracking is offered, Connector/J relies on it and does not ask.
      Report.same("catalog after USE", () -> {
        try (Statement s = c.createStatement()) {
          s.execute("USE information_schema");
          String away = c.getCatalog();
          s.execute("USE " + Report.NAME);
          return List.of(away, c.getCatalog());
        }
      });
    }
    Report.same("savepoints", () -> {
      c.setAutoCommit(false);
      Savepoint point = c.setSavepoint();
      Report.errorOf(() -> Report.query(c, "SELECT nothing FROM orders"));
      c.rollback(point);
      c.releaseSavepoint(point);
      String count = Report.count(c);
      c.commit();
      c.setAutoCommit(true);
      return count;
    });
  }

  /** pgJDBC cancels an execution only once, and on a busy machine that can come before the query has begun. */
  private static SQLException untilStopped(Statement s) throws Exception {
    return Report.errorOf(() -> s.execute(SLOW) && s.execute(SLOW) && s.execute(SLOW));
  }

  private static Object timeout(Connection c) throws Exception {
    try (Statement s = c.createStatement()) {
      s.setQueryTimeout(1);
      SQLException e = untilStopped(s);
      return List.of(e.getClass(), e.getSQLState(), Report.count(c));
    }
  }

  /** The cancel is repeated, since a client cannot tell when its query has begun. */
  private static Object cancel(Connection c) throws Exception {
    ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    SQLException e;
    try (Statement s = c.createStatement()) {
      timer.scheduleWithFixedDelay(() -> {
        try {
          s.cancel();
        } catch (SQLException failure) {
          failure.printStackTrace();
        }
      }, 500, 500, TimeUnit.MILLISECONDS);
      try {
        e = untilStopped(s);
      } finally {
        timer.shutdown();
        timer.awaitTermination(1, TimeUnit.MINUTES);
      }
    }
    return List.of(e.getClass(), e.getSQLState(), e.getErrorCode(), Report.count(c));
  }
}
