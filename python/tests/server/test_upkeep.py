"""Table options and VACUUM through each protocol."""

import asyncio

from postgres_clients import connect, connect_asyncpg
from test_flight_sql import connect as connect_adbc


def test_vacuum_reports_through_every_protocol(server):
    table = server.table("n INT")
    server.sql(f"INSERT INTO {table} SELECT value FROM range(100)")
    deleted = iter(range(100))

    def vacuum():
        server.sql("CHECKPOINT")
        server.sql(f"DELETE FROM {table} WHERE n = {next(deleted)}")
        return f"VACUUM {table} RETAIN 0 HOURS"

    async def by_asyncpg():
        pg = await connect_asyncpg(server)
        try:
            return await pg.fetchrow(vacuum())
        finally:
            await pg.close()

    firsts = [server.sql(vacuum())[0], asyncio.run(by_asyncpg())]
    with connect(server) as pg:
        for prepare in (False, True):
            cursor = pg.execute(vacuum(), prepare=prepare)
            assert cursor.statusmessage == "VACUUM"
            firsts.append(cursor.fetchone())
    with connect_adbc(server) as flight, flight.cursor() as cursor:
        cursor.execute(vacuum())
        firsts.append(cursor.fetchone())
    assert [tuple(first)[:2] for first in firsts] == [("rewritten", 1)] * 5


def test_a_transform_runs_in_a_server(server):
    table = server.table("n INT")
    server.sql(f"INSERT INTO {table} VALUES (1), (2)")
    with connect(server) as pg:
        option = "compact_with = 'SELECT sum(n) FROM rows'"
        altered = pg.execute(f"ALTER TABLE {table} SET ({option})", prepare=True)
        assert altered.statusmessage == "ALTER TABLE"
    server.sql("CHECKPOINT")
    server.wait_until(lambda: server.sql(f"SELECT n FROM {table}") == [[3]])
