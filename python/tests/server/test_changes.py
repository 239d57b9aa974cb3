"""DELETE and UPDATE through each protocol."""

from concurrent.futures import ThreadPoolExecutor

from postgres_clients import connect, sqlstate
from test_flight_sql import connect as connect_by_flight


def counters(server):
    table = server.table("id INT, n BIGINT")
    server.sql(f"INSERT INTO {table} VALUES (1, 0), (2, 0), (3, 0)")
    return table


def test_postgres_clients_get_counts(server):
    table = counters(server)
    with connect(server) as pg:
        update = pg.execute(f"UPDATE {table} SET n = %s WHERE id < %s", (7, 3))
        assert update.statusmessage == "UPDATE 2"
        assert pg.execute(f"DELETE FROM {table} WHERE n = 0").statusmessage == "DELETE 1"
        assert pg.execute(f"DELETE FROM {table} WHERE n = 0").statusmessage == "DELETE 0"
        assert sqlstate(pg, f"UPDATE {table} SET nope = 1") == "42703"
        assert pg.execute(f"SELECT sum(n) FROM {table}").fetchone() == (14,)


def test_clients_that_update_one_row_at_once_need_no_retry(server):
    table = counters(server)

    def count(_):
        with connect(server) as pg:
            for _ in range(10):
                pg.execute(f"UPDATE {table} SET n = n + %s WHERE id = 1", (1,))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    with connect(server) as pg:
        assert pg.execute(f"SELECT count(*), sum(n) FROM {table}").fetchone() == (3, 40)


def test_a_transaction_that_lost_its_row_is_told_to_retry(server):
    table = counters(server)
    with connect(server) as pg:
        pg.execute("BEGIN")
        pg.execute(f"UPDATE {table} SET n = 1 WHERE id = 1")
        server.sql(f"DELETE FROM {table} WHERE id = 1")
        assert sqlstate(pg, "COMMIT") == "40001"


def test_flight_clients_get_counts(server):
    table = counters(server)
    with connect_by_flight(server) as connection, connection.cursor() as cursor:
        cursor.executemany(f"UPDATE {table} SET n = ? WHERE id >= ?", [(5, 1), (6, 3)])
        assert cursor.rowcount == 4
        cursor.executemany(f"DELETE FROM {table} WHERE n = ?", [(5,)])
        assert cursor.rowcount == 2
