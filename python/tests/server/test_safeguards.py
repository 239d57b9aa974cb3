"""What keeps one client from harming the server or the others."""

import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from postgres_clients import connect, sqlstate

DEEP_TYPE = "List(" * 2000 + "Int32" + ")" * 2000
WIDE = "(SELECT repeat('x', 2000000) AS x FROM pg_namespace LIMIT 1) AS wide"


def running(server, text):
    listed = server.sql("SELECT query_id, query FROM system.queries WHERE state = 'running'")
    return [number for number, query in listed if text in query]


@pytest.mark.skipif(os.cpu_count() < 2, reason="the one thread would be held")
def test_a_call_that_cannot_be_interrupted_holds_up_nobody_else(start_server):
    server = start_server("--set", "fulmar.small_query=1h", "--shutdown-grace", "100ms")
    query = "SELECT levenshtein(repeat('a', {0}), repeat('b', {0}))"
    with connect(server) as pg, ThreadPoolExecutor() as pool:
        for _ in range(8):
            assert pg.execute(query.format(3), prepare=False).fetchone() == (3,)
        held = pool.submit(pg.execute, query.format(31000))
        server.wait_until(lambda: running(server, "31000"))
        assert server.stop() == 0
        assert isinstance(held.exception(), psycopg.OperationalError)


@pytest.mark.parametrize(
    ("query", "refusal"),
    [
        (f"SELECT arrow_cast(NULL, '{DEEP_TYPE}') FROM pg_namespace", "levels of lists"),
        (f"SELECT array_to_string(range(20000), x) FROM {WIDE}", "128 MiB"),
        (f"SELECT concat({', '.join('x' * 100)}) FROM {WIDE}", "128 MiB"),
        (f"SELECT format('{'%s' * 100}', {', '.join('x' * 100)}) FROM {WIDE}", "128 MiB"),
        (f"SELECT {' || '.join('x' * 100)} FROM {WIDE}", "128 MiB"),
        (f"SELECT {', '.join('1' * 5000)} FROM pg_namespace", "expressions in one SELECT"),
    ],
    ids=range(6),
)
def test_the_catalog_has_the_same_limits(server, query, refusal):
    with connect(server) as pg, pytest.raises(psycopg.Error, match=refusal):
        pg.execute(query)


def test_a_query_of_the_catalog_is_admitted_and_stopped_like_any(server):
    endless = "SELECT count(*) FROM pg_type, generate_series(1, 777000000000) g(v) WHERE v % 3 = 7"
    with connect(server) as pg, ThreadPoolExecutor() as pool:
        killed = pool.submit(sqlstate, pg, endless)
        server.wait_until(lambda: running(server, "777000000000"))
        server.sql(f"KILL QUERY {running(server, '777000000000')[0]}")
        assert killed.result() == "57014"
        pg.execute("SET statement_timeout = 200")
        assert sqlstate(pg, endless) == "57014"
        pg.execute("RESET statement_timeout")
        assert pg.execute("SELECT count(*) FROM pg_namespace").fetchone() == (3,)
    limited = connect(server, server.user("RATE LIMIT 1"))
    with limited, pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
        for _ in range(100):
            limited.execute("SELECT 1 FROM pg_namespace")


def test_a_token_that_is_given_as_a_name_is_not_logged(server):
    [[token]] = server.sql(f"CREATE TOKEN misplaced FOR {(user := server.user())}")
    connection = server.http()
    connection.request("POST", "/v1/sql", "SELECT 1", {"Authorization": server.basic(token, "x")})
    assert connection.getresponse().status == 401
    for name in [token, user]:
        with pytest.raises(psycopg.OperationalError):
            connect(server, name, "wrong")
    failures = [line for line in server.log.read_text().splitlines() if "a login failed" in line]
    assert user in failures[-1] and token[7:20] not in server.log.read_text()


@pytest.mark.parametrize(
    ("change", "code"), [("REVOKE READ ON {0} FROM {1}", "42501"), ("DROP USER {1}", "28000")]
)
def test_a_cursor_ends_with_the_right_to_its_rows(server, change, code):
    table, other, user = server.table("n INT"), server.table("n INT"), server.user()
    server.sql(
        f"INSERT INTO {table} VALUES (1), (1), (1); GRANT READ ON {table}, {other} TO {user}"
    )
    with connect(server, user) as pg:
        # The later ones have a cached plan.
        for name in "abcd":
            pg.execute(f"DECLARE {name} CURSOR WITH HOLD FOR SELECT n FROM {table}")
        server.sql(f"REVOKE READ ON {other} FROM {user}")
        assert pg.execute("FETCH 1 FROM a").fetchall() == [(1,)]
        server.sql(change.format(table, user))
        assert [sqlstate(pg, f"FETCH 1 FROM {name}") for name in "abcd"] == [code] * 4


def test_connections_are_left_for_other_users_and_for_admin(start_server):
    server = start_server("--max-connections", "8")
    with connect(server) as admin:
        for name in ["ann", "bob"]:
            admin.execute(f"CREATE USER {name} PASSWORD '{name}'")
        held = [connect(server, "ann") for _ in range(6)]
        for name, refusal in [("ann", "one user may have 6"), ("bob", "are for superusers")]:
            with pytest.raises(psycopg.OperationalError, match=refusal):
                connect(server, name)
        held.append(connect(server))
    for connection in held:
        connection.close()


@pytest.mark.parametrize(
    ("flags", "script"),
    [
        ([], "SET idle_in_transaction_session_timeout = 50; BEGIN"),
        (["--set", "fulmar.max_idle_timeout=50ms"], "DECLARE c CURSOR WITH HOLD FOR SELECT 1"),
    ],
)
def test_a_connection_that_holds_memory_may_not_idle(start_server, flags, script):
    server = start_server(*flags)
    with connect(server) as harmless:
        holder = connect(server)
        holder.execute(script)
        sessions = "SELECT count(*) FROM system.sessions WHERE protocol = 'postgres'"
        server.wait_until(lambda: server.sql(sessions) == [[1]])
        with pytest.raises(psycopg.Error, match="idle for 50ms"):
            holder.execute("SELECT 1")
        assert harmless.execute("SELECT 1").fetchone() == (1,)
