package heyday.flink;

import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Submits the peer that heyday's benchmark races. */
public final class Sql {
  private Sql() {}

  /** Each argument is a statement. */
  public static void main(String[] statements) {
    TableEnvironment tables = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
    for (String statement : statements) {
      tables.executeSql(statement);
    }
  }
}
