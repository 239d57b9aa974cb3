import java.math.BigDecimal;
import java.sql.*;
import java.util.StringJoiner;

/** Prints what Debian's JDBC driver gets from a server. The argument names a table to fill. */
public class Jdbc {
    public static void main(String[] arguments) throws SQLException {
        var variables = System.getenv();
        var url = "jdbc:postgresql://%s:%s/fulmar".formatted(variables.get("PGHOST"), variables.get("PGPORT"));
        try (var connection = DriverManager.getConnection(url, variables.get("PGUSER"), variables.get("PGPASSWORD"))) {
            describe(connection.getMetaData());
            writeAndRead(connection, arguments[0]);
        }
    }

    static void describe(DatabaseMetaData data) throws SQLException {
        System.out.println("schemas:" + list(data.getSchemas(), "TABLE_SCHEM"));
        System.out.println("catalogs:" + list(data.getCatalogs(), "TABLE_CAT"));
        var tables = data.getTables(null, "public", "shown%", new String[] {"TABLE", "VIEW"});
        System.out.println("tables:" + list(tables, "TABLE_NAME", "TABLE_TYPE"));
        var columns = data.getColumns(null, "public", "shown", "%");
        System.out.println("columns:" + list(columns, "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE"));
        System.out.println("keys and indexes:"
                + list(data.getPrimaryKeys(null, "public", "shown"), "COLUMN_NAME")
                + list(data.getImportedKeys(null, "public", "shown"), "FKCOLUMN_NAME")
                + list(data.getIndexInfo(null, "public", "shown", false, true), "INDEX_NAME")
                + list(data.getProcedures(null, "public", "%"), "PROCEDURE_NAME")
                + list(data.getFunctions(null, "public", "%"), "FUNCTION_NAME")
                + list(data.getUDTs(null, "public", "%", null), "TYPE_NAME"));
        var hasTypes = list(data.getTypeInfo(), "TYPE_NAME").contains(" int8 ");
        System.out.println("has types: " + (hasTypes && !data.getSQLKeywords().isEmpty()));
    }

    static void writeAndRead(Connection connection, String table) throws SQLException {
        connection.setAutoCommit(false);
        var time = Timestamp.valueOf("2025-01-02 03:04:05.5");
        var insert = connection.prepareStatement("INSERT INTO " + table + " VALUES (?, ?, ?, ?, ?)");
        for (int n = 0; n < 20; n++) {
            insert.setInt(1, n);
            insert.setTimestamp(2, time);
            insert.setTimestamp(3, time);
            insert.setDate(4, Date.valueOf("2025-01-02"));
            insert.setBigDecimal(5, new BigDecimal("12.3"));
            insert.addBatch();
        }
        System.out.println("inserted: " + java.util.Arrays.stream(insert.executeBatch()).sum());
        connection.commit();

        // After five runs the driver names the statement, and asks for binary.
        var select = connection.prepareStatement("SELECT * FROM " + table + " WHERE n = ? AND zoned = ?");
        for (int run = 0; run < 8; run++) {
            select.setLong(1, 7);
            select.setTimestamp(2, time);
            var row = select.executeQuery();
            while (row.next() && run % 7 == 0) {
                System.out.printf("%d/%s/%s/%s/%s%n", row.getInt(1), row.getTimestamp(2),
                        row.getTimestamp(3), row.getDate(4), row.getBigDecimal(5));
            }
        }
        var paged = connection.createStatement();
        paged.setFetchSize(3);
        var numbers = list(paged.executeQuery("SELECT n FROM " + table), "n");
        System.out.println("fetched: " + numbers.trim().split(" ").length);
        connection.commit();

        connection.setReadOnly(true);
        connection.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
        try {
            paged.execute("TRUNCATE " + table);
        } catch (SQLException error) {
            System.out.println("error: " + error.getSQLState());
        }
    }

    static String list(ResultSet rows, String... columns) throws SQLException {
        var text = new StringBuilder();
        while (rows.next()) {
            var row = new StringJoiner("/", " ", "");
            for (var column : columns) {
                row.add(rows.getString(column));
            }
            text.append(row);
        }
        return text.toString();
    }
}
