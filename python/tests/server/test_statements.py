"""Materialized views, changes of type, retention and AS OF through each protocol."""

import asyncio
import json

import adbc_driver_flightsql.dbapi as adbc
import psycopg
import pytest
from postgres_clients import connect, connect_asyncpg, sqlstate
from test_flight_sql import connect as connect_by_flight
from test_resume import post


def script(table):
    """Each statement, with its command tag and its rows."""
    view, totals = f"{table}_view", f"{table}_totals"
    grouped = f"SELECT k, sum(n) AS total FROM {table} GROUP BY k"
    return [
        (f"INSERT INTO {table} VALUES ('1', 2), ('1', 3)", "INSERT 0 2", None),
        (f"CREATE MATERIALIZED VIEW {view} AS {grouped}", "CREATE MATERIALIZED VIEW", None),
        (f"REFRESH MATERIALIZED VIEW {view}", "REFRESH MATERIALIZED VIEW", None),
        (f"SELECT * FROM {view}", "SELECT 1", [["1", 5]]),
        (f"ALTER TABLE {table} ALTER COLUMN n TYPE BIGINT", "ALTER TABLE", None),
        (f"ALTER TABLE {table} ALTER COLUMN k TYPE INT USING k::INT + 1", "ALTER TABLE", None),
        (f"SELECT * FROM {view}", "SELECT 1", [[2, 5]]),
        (
            f"CREATE TABLE {totals} WITH (key = 'k', merge = 'n sum') AS SELECT * FROM {table}",
            "SELECT 2",
            None,
        ),
        (f"SELECT * FROM {totals}", "SELECT 1", [[2, 5]]),
        (f"DROP MATERIALIZED VIEW {view}", "DROP MATERIALIZED VIEW", None),
        ("ALTER DATABASE SET (retention = '2 hours')", "ALTER DATABASE", None),
        ("ALTER DATABASE RESET (retention)", "ALTER DATABASE", None),
    ]


@pytest.fixture
def table(server):
    return server.table("k TEXT, n INT")


@pytest.fixture
def past(server, table):
    """A version at which the table had one row, and the time of that."""
    server.sql(f"INSERT INTO {table} VALUES ('old', 1)")
    [[version]] = server.sql("CHECKPOINT")
    [[time]] = server.sql("SELECT now()")
    server.sql(f"UPDATE {table} SET k = 'new'")
    return version, time


@pytest.mark.parametrize("prepare", [False, True])
def test_psycopg(server, table, prepare):
    with connect(server) as pg:
        for statement, tag, rows in script(table):
            cursor = pg.execute(statement, prepare=prepare)
            assert cursor.statusmessage == tag
            assert (cursor.description and [list(row) for row in cursor]) == rows


def test_asyncpg(server, table):
    async def run():
        pg = await connect_asyncpg(server)
        for text, tag, rows in script(table):
            statement = await pg.prepare(text)
            assert [list(row) for row in await statement.fetch()] == (rows or [])
            assert statement.get_statusmsg() == tag
        await pg.close()

    asyncio.run(run())


def test_flight(server, table):
    with connect_by_flight(server) as connection, connection.cursor() as cursor:
        for statement, _, rows in script(table):
            cursor.execute(statement)
            found = [list(row) for row in cursor.fetchall()]
            assert rows is None or found == rows


def test_http(server, table):
    for statement, _, rows in script(table):
        found = server.sql(statement)
        assert rows is None or found == rows


def test_as_of_takes_parameters(server, table, past):
    async def by_asyncpg(sql, value):
        pg = await connect_asyncpg(server)
        found = await pg.fetchval(sql, value)
        await pg.close()
        return found

    with connect(server) as pg:
        instant = pg.execute("SELECT %s::TIMESTAMPTZ", [past[1]]).fetchone()[0]
    for clause, plain, typed in [("VERSION", past[0], past[0]), ("TIMESTAMP", past[1], instant)]:
        sql = f"SELECT k FROM {table} {clause} AS OF $1"
        assert server.sql(json.dumps({"sql": sql, "params": [plain]})) == [["old"]]
        assert asyncio.run(by_asyncpg(sql, typed)) == "old"
        with connect(server) as pg:
            for value in [plain, typed]:
                assert pg.execute(sql.replace("$1", "%s"), [value]).fetchall() == [("old",)]
        with connect_by_flight(server) as connection, connection.cursor() as cursor:
            cursor.execute(sql, [typed])
            assert cursor.fetchall() == [("old",)]


def test_a_session_reads_one_version(server, table, past):
    sql = f"SELECT k FROM {table}"
    assert b"old" in post(server, sql, **{"fulmar.version": past[0]})[1]
    with connect(server) as pg:
        pg.execute(f"SET fulmar.version = {past[0]}")
        assert pg.execute(sql).fetchall() == [("old",)]
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            pg.execute(f"DELETE FROM {table}")
        pg.execute("RESET fulmar.version")
        assert pg.execute(sql).fetchall() == [("new",)]


def test_an_expired_version_has_a_code_of_its_own(server, table, past):
    server.sql("VACUUM RETAIN 0 HOURS")
    sql = f"SELECT k FROM {table} VERSION AS OF {past[0]}"
    assert post(server, sql)[0] == 410
    with connect(server) as pg:
        assert sqlstate(pg, sql) == "72000"
    with (
        connect_by_flight(server) as connection,
        connection.cursor() as cursor,
        pytest.raises(adbc.Error, match="FailedPrecondition"),
    ):
        cursor.execute(sql)
