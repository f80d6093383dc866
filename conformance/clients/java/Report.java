import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Callable;

/** The login from the environment, and the report that the Go test reads (see ../doc.go). */
final class Report {
  static final boolean POSTGRES = System.getenv("DB_DIALECT").equals("postgres");
  static final boolean GATEWAY = System.getenv("DB_GATEWAY") != null;
  static final String NAME = System.getenv("DB_NAME");
  static final String SCHEMA = POSTGRES ? "public" : null;
  static final String WRITE = "DELETE FROM orders";
  static final String OVER_THE_CAP = "SELECT * FROM readings";

  private Report() {}

  /** Options are written as in a URL. */
  static Connection connect(String database, String options) throws SQLException {
    Properties login = new Properties();
    login.put("user", System.getenv("DB_USER"));
    login.put("password", System.getenv("DB_PASSWORD"));
    String ca = System.getenv("DB_CA");
    if (POSTGRES) {
      login.put("sslmode", ca.isEmpty() ? "disable" : "verify-full");
      login.put("sslrootcert", ca);
    } else if (ca.isEmpty()) {
      login.put("allowPublicKeyRetrieval", "true");
    } else {
      login.put("useSsl", "true");
      login.put("serverSslCert", ca);
    }
    String url = "jdbc:%s://%s:%s/%s?%s".formatted(
        POSTGRES ? "postgresql" : "mariadb", System.getenv("DB_HOST"), System.getenv("DB_PORT"), database, options);
    return DriverManager.getConnection(url, login);
  }

  static void same(String name, Callable<?> check) {
    try {
      emit("same", name, check.call());
    } catch (Exception e) {
      emit("broken", name, e);
    }
  }

  static void refused(String name, Connection connection, Callable<?> action) {
    if (!GATEWAY) {
      return;
    }
    try {
      emit("refused", name, errorOf(action).getMessage());
      emit("usable", name, count(connection));
    } catch (Exception e) {
      emit("broken", name, e);
    }
  }

  static SQLException errorOf(Callable<?> action) throws Exception {
    try {
      action.call();
    } catch (SQLException e) {
      return e;
    }
    throw new IllegalStateException("no error");
  }

  static String count(Connection connection) throws SQLException {
    return query(connection, "SELECT count(*) FROM customers").get(0).get(0);
  }

  static List<List<String>> query(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      return statement.execute(sql) ? rows(statement.getResultSet()) : List.of();
    }
  }

  static List<List<String>> rows(ResultSet result) throws SQLException {
    try (result) {
      List<List<String>> rows = new ArrayList<>();
      while (result.next()) {
        List<String> row = new ArrayList<>();
        for (int i = 1; i <= result.getMetaData().getColumnCount(); i++) {
          row.add(result.getObject(i) instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : result.getString(i));
        }
        rows.add(row);
      }
      return rows;
    }
  }

  /** On PostgreSQL, several of these getters query the catalog. */
  static List<Object> columns(ResultSetMetaData meta) throws SQLException {
    List<Object> columns = new ArrayList<>();
    for (int i = 1; i <= meta.getColumnCount(); i++) {
      columns.add(List.of(meta.getColumnLabel(i), meta.getTableName(i), meta.getColumnType(i), meta.getColumnTypeName(i),
          meta.getPrecision(i), meta.getScale(i), meta.isNullable(i), meta.isAutoIncrement(i)));
    }
    return columns;
  }

  static void emit(String kind, String name, Object value) {
    System.out.println(kind + "\t" + name + "\t" + String.valueOf(value).replaceAll("\\R", " "));
  }
}
