import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.Statement;

/** A login with no free SQL. The arguments must be refused. */
final class Named {
  public static void main(String[] args) throws Exception {
    try (Connection c = Report.connect(Report.NAME, ""); Statement s = c.createStatement()) {
      calls(c);
      s.setEscapeProcessing(false);
      for (int i = 0; i < args.length; i++) {
        String sql = args[i];
        Report.emit("refused", "statement " + i, Report.errorOf(() -> s.execute(sql)).getMessage());
      }
      calls(c);
    }
    try (Connection c = Report.connect(Report.NAME, Report.POSTGRES ? "prepareThreshold=-1" : "useServerPrepStmts=true")) {
      c.setAutoCommit(false);
      calls(c);
    }
  }

  private static void calls(Connection c) throws Exception {
    try (PreparedStatement s = c.prepareStatement("CALL name_of(?, ?)")) {
      // pgJDBC changes to a named statement and binary results at the fifth use.
      for (int i = 0; i < 6; i++) {
        s.setInt(1, 3);
        s.setString(2, "Zoë's \\ ?; -- 😀");
        Report.same("call", () -> {
          ResultSet result = s.executeQuery();
          Report.columns(result.getMetaData());
          String name = Report.rows(result).get(0).get(0);
          return c.isValid(30) ? name : "not valid";
        });
      }
    }
  }
}
