"""Old versions through each protocol, and in a second process."""

import json
import subprocess

import pytest
from postgres_clients import connect, sqlstate
from test_flight_sql import connect as connect_by_flight
from test_flight_sql import rows


def changed_table(server):
    """A table whose sum is now 10, and the version and time at which it was 3."""
    table = server.table("n BIGINT")
    server.sql(f"INSERT INTO {table} VALUES (1), (2)")
    [[version, time]] = server.sql("SELECT newest_version, now() FROM system.history")
    server.sql(f"UPDATE {table} SET n = 5")
    server.sql(f"OPTIMIZE TABLE {table}")
    return table, version, time


def post(server, path, text):
    connection = server.http()
    connection.request("POST", path, text.encode(), {"Authorization": server.basic()})
    response = connection.getresponse()
    answer = response.status, json.load(response)
    connection.close()
    return answer


@pytest.mark.parametrize("prepare", [False, True])
def test_postgres(server, prepare):
    table, version, time = changed_table(server)
    with connect(server) as pg:
        [instant] = pg.execute("SELECT %s::timestamptz", (time,)).fetchone()
        for clause, value in [("VERSION", version), ("TIMESTAMP", time), ("TIMESTAMP", instant)]:
            query = f"SELECT sum(n) FROM {table} {clause} AS OF %s"
            assert pg.execute(query, (value,), prepare=prepare).fetchone() == (3,)
        total = f"SELECT sum(n) FROM {table}"
        pg.execute(f"SET fulmar.version = {version}")
        assert pg.execute(total, prepare=prepare).fetchone() == (3,)
        assert sqlstate(pg, f"DELETE FROM {table}") == "25006"
        pg.execute("RESET fulmar.version")
        assert pg.execute(total, prepare=prepare).fetchone() == (10,)
        assert pg.execute("ALTER DATABASE RESET (retention)").statusmessage == "ALTER DATABASE"


def test_flight_and_http(server):
    table, version, _ = changed_table(server)
    total = f"SELECT sum(n) FROM {table}"
    with connect_by_flight(server) as connection, connection.cursor() as cursor:
        assert rows(cursor, f"{total} VERSION AS OF ?", (version,)) == [(3,)]
    assert server.sql(f"{total} VERSION AS OF {version}") == [[3]]
    assert post(server, f"/v1/sql?fulmar.version={version}", total)[1]["rows"] == [[3]]


def test_a_second_process(server, command):
    table, version, time = changed_table(server)
    old = f"{table} VERSION AS OF {version} a, {table} TIMESTAMP AS OF '{time}' b"
    query = f"SELECT sum(a.n * b.n) AS total FROM {old}"
    arguments = [command, "sql", "--db", server.db, "--format", "csv", "-c", query]
    assert subprocess.check_output(arguments, text=True) == "total\n9\n"


def test_an_expired_version_can_be_told_from_other_errors(start_server):
    server = start_server()
    table, version, _ = changed_table(server)
    with connect(server) as pg:
        pg.execute(f"SET fulmar.version = {version}")
        server.sql("VACUUM RETAIN 0 HOURS")
        assert sqlstate(pg, f"SELECT * FROM {table}") == "72000"
        pg.execute("RESET fulmar.version")
        assert pg.execute(f"SELECT sum(n) FROM {table}").fetchone() == (10,)
    status, answer = post(server, "/v1/sql", f"SELECT * FROM {table} VERSION AS OF {version}")
    assert (status, answer["error"]["code"]) == (410, "version_expired")
