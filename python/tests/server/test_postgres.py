"""The Postgres wire: logging in, statements, transactions, settings and cancellation."""

import asyncio
import struct
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
from postgres_clients import Wire, connect, connect_asyncpg, login, psql, run, sqlstate

SYNC = (b"S", b"")


@pytest.fixture
def pg(server):
    with connect(server) as connection:
        yield connection


def one(connection, *statement):
    return connection.execute(*statement).fetchone()[0]


def parse(text, name=b""):
    return b"P", name + b"\0" + text.encode() + b"\0\0\0"


def bind(portal=b"", statement=b""):
    return b"B", portal + b"\0" + statement + b"\0" + bytes(6)


def execute(portal=b"", rows=0):
    return b"E", portal + b"\0" + struct.pack("!i", rows)


def query(text):
    return b"Q", text.encode() + b"\0"


def test_a_wrong_password_and_an_unknown_user_look_alike(server):
    for user in ["admin", "nobody"]:
        with pytest.raises(psycopg.OperationalError, match=f'failed for user "{user}"'):
            connect(server, user, "wrong")
    with connect(server, require_auth="scram-sha-256") as pg:
        assert one(pg, "SELECT current_user") == "admin"


def test_tls_is_required_once_it_is_configured(start_server):
    server = start_server(tls=True)
    with pytest.raises(psycopg.OperationalError, match="only TLS"):
        connect(server, sslmode="disable")
    with connect(server, sslmode="verify-full", sslrootcert=server.ca) as pg:
        rows = pg.execute("SELECT * FROM generate_series(1, 50000)").fetchall()
        assert pg.pgconn.ssl_in_use and len(rows) == 50000


def test_rights_apply(server):
    table, user = server.table("n INT"), server.user()
    with connect(server, user) as pg:
        assert sqlstate(pg, f"SELECT * FROM {table}") in ["42501", "42P01"]
        server.sql(f"GRANT SELECT ON {table} TO {user}")
        assert one(pg, f"SELECT count(*) FROM {table}") == 0
        assert sqlstate(pg, f"INSERT INTO {table} VALUES (1)") == "42501"
        assert pg.info.parameter_status("is_superuser") == "off"


@pytest.mark.parametrize(
    "greeting, code",
    [
        (struct.pack("!ii", 1 << 30, 3 << 16), "54000"),
        (struct.pack("!i", 3), "08P01"),
        (struct.pack("!ii", 8, 2 << 16), "0A000"),
        (struct.pack("!ii", 9, 3 << 16) + b"\0", "28000"),
        (struct.pack("!ii", 12, 3 << 16) + b"user", "08P01"),
    ],
)
def test_a_bad_greeting_is_refused(server, greeting, code):
    with Wire(server, logged_in=False) as wire:
        wire.socket.sendall(greeting)
        assert wire.replies() == [f"E {code}"]


def test_bad_messages_get_errors(server):
    with Wire(server) as wire:
        for kind in b"PBDEC":
            wire.send((bytes([kind]), b"\0"), SYNC)
            assert wire.replies() == ["E 08P01", "Z I"]
        wire.send((b"Q", b"SELECT '\xff'\0"))
        assert wire.replies() == ["E 22021", "Z I"]
        wire.socket.sendall(b"Q" + struct.pack("!i", 1 << 30))
        assert wire.replies() == ["E 54000"]


@pytest.mark.parametrize(
    "statement, code",
    [
        ("SELEC 1", "42601"),
        ("SELECT 'open", "42601"),
        ("SELECT * FROM nowhere", "42P01"),
        ("SELECT nothing", "42703"),
        ("SELECT nothing()", "42883"),
        ("SELECT 1 / 0", "22012"),
        ("SELECT 9223372036854775807 + 1", "22003"),
        ("SELECT 'x'::INT", "22P02"),
        ("SHOW nothing", "42704"),
        ("FETCH nothing", "34000"),
        ("EXECUTE nothing", "26000"),
        ("SELECT " + "(" * 500 + "version()" + ")" * 500, "54000"),
    ],
    ids=lambda text: text[:30],
)
def test_errors_have_sqlstates(pg, statement, code):
    assert sqlstate(pg, statement) == code
    assert one(pg, "SELECT 1") == 1


def test_command_tags(pg):
    for statement, tag in [
        ("CREATE TABLE tagged (n INT)", "CREATE TABLE"),
        ("INSERT INTO tagged VALUES (1), (2)", "INSERT 0 2"),
        ("SELECT * FROM tagged", "SELECT 2"),
        ("CREATE OR REPLACE TABLE tagged AS SELECT 1 AS n", "SELECT 1"),
        ("TRUNCATE tagged", "TRUNCATE TABLE"),
        ("DROP TABLE tagged", "DROP TABLE"),
        ("SHOW server_version", "SHOW"),
        ("DISCARD ALL", "DISCARD ALL"),
        ("-- nothing\n;", None),
    ]:
        assert pg.execute(statement).statusmessage == tag


def test_several_statements_are_one_transaction(server, pg):
    table = server.table("n INT")
    insert = f"INSERT INTO {table} VALUES"
    assert sqlstate(pg, f"{insert} (1); SELECT 1 / 0; {insert} (2)") == "22012"
    assert sqlstate(pg, f"{insert} (3); COMMIT; {insert} (4); {insert} ('x')") == "22P02"
    pg.execute(f"{insert} (5); SELECT ';'; {insert} (6)")
    pg.execute(f"{insert} (7); BEGIN; {insert} (8)")
    assert pg.info.transaction_status.name == "INTRANS"
    pg.execute("ROLLBACK")
    assert server.sql(f"SELECT n FROM {table} ORDER BY n") == [[3], [5], [6]]


def test_transaction_status(server):
    table = server.table("n INT")
    with connect(server, autocommit=False) as pg:
        pg.execute(f"INSERT INTO {table} VALUES (%s)", [1])
        assert server.sql(f"SELECT * FROM {table}") == []
        with pytest.raises(psycopg.errors.DivisionByZero), pg.transaction():
            pg.execute(f"INSERT INTO {table} VALUES (2)")
            pg.execute("SELECT 1 / 0")
        pg.commit()
        pg.execute(f"INSERT INTO {table} VALUES (3)")
        assert sqlstate(pg, "SET extra_float_digits = 0") == "22023"
        assert pg.info.transaction_status.name == "INERROR"
        for statement in ["SELECT 1", "SHOW timezone", "SELECT * FROM pg_class"]:
            assert sqlstate(pg, statement) == "25P02"
        assert pg.execute("COMMIT").statusmessage == "ROLLBACK"
    assert server.sql(f"SELECT * FROM {table}") == [[1]]


def test_a_batch_before_one_sync_is_one_commit(server, pg):
    table = server.table("n INT NOT NULL")
    insert = f"INSERT INTO {table} VALUES (%s)"
    with pytest.raises(psycopg.errors.NotNullViolation):
        pg.cursor().executemany(insert, [[1], [None], [2]])
    before = one(pg, "CHECKPOINT")
    pg.cursor().executemany(insert, [[n] for n in range(200)])
    assert one(pg, "CHECKPOINT") - before < 10
    assert server.sql(f"SELECT count(*), sum(n) FROM {table}") == [[200, 19900]]


def test_portals_suspend_and_errors_skip_to_sync(server):
    with Wire(server) as wire:
        three = parse("SELECT * FROM generate_series(1, 3)", b"three")
        wire.send(three, bind(b"a", b"three"), bind(b"b", b"three"), (b"D", b"Pa\0"))
        wire.send(execute(b"a", 2), execute(b"b", 1), execute(b"a", 2), SYNC)
        assert wire.replies() == [*"122TDDsDsD", "C SELECT 1", "Z I"]
        wire.send(execute(b"b"), parse("SELECT 1"), bind(), execute(), SYNC)
        assert wire.replies() == ["E 34000", "Z I"]
        wire.send(three, SYNC, (b"C", b"Sthree\0"), three, (b"D", b"Sthree\0"), SYNC)
        assert wire.replies() + wire.replies() == ["E 42P05", "Z I", *"31tT", "Z I"]
        wire.send(parse(""), bind(), (b"D", b"P\0"), execute(), SYNC)
        assert wire.replies() == [*"12nI", "Z I"]
        wire.send(parse("SELECT 1; SELECT 2"), bind(), execute(), SYNC)
        assert wire.replies()[-2][0] == "E"


def test_cursors(server, pg):
    with pg.transaction(), pg.cursor("numbers") as cursor:
        cursor.execute("SELECT * FROM generate_series(1, 50000) WHERE value > %s ORDER BY 1", [2])
        assert cursor.fetchmany(2) == [(3,), (4,)]
        cursor.scroll(10000)
        assert cursor.fetchone() == (10005,)
    script = """
        DECLARE held CURSOR WITH HOLD FOR VALUES (1), (2), (3);
        FETCH NEXT FROM held; FETCH ALL IN held; CLOSE held;
        PREPARE added(int, date) AS SELECT $1 + 1, $2;
        EXECUTE added(2 * 3, '2025-01-02'); DEALLOCATE added;
    """
    assert psql(server, script) == [
        *["DECLARE CURSOR", "1", "2", "3", "CLOSE CURSOR"],
        *["PREPARE", "7|2025-01-02", "DEALLOCATE"],
    ]


def test_what_drivers_send_on_connecting(server):
    script = """
        SET extra_float_digits = 3; SET application_name TO 'a; b'; SET DateStyle = ISO, MDY;
        SET client_encoding = 'UTF8'; SET search_path TO "$user", public;
        SHOW TRANSACTION ISOLATION LEVEL; SHOW application_name;
        BEGIN READ ONLY; SHOW transaction_read_only; COMMIT;
        SELECT t.typname, e.typname FROM pg_type t JOIN pg_type e ON e.oid = t.typelem
        WHERE t.oid = 1016;
        SET TIME ZONE 'Asia/Kolkata'; SELECT TIMESTAMPTZ '2025-01-02 03:04:05.5Z';
    """
    assert psql(server, script) == [
        *["SET"] * 5,
        *["repeatable read", "a; b", "BEGIN", "on", "COMMIT", "_int8|int8"],
        *["SET", "2025-01-02 08:34:05.5+05:30"],
    ]


@pytest.mark.parametrize(
    "setting",
    [
        "client_encoding = 'LATIN1'",
        "DateStyle = 'German'",
        "IntervalStyle = iso_8601",
        "search_path = elsewhere",
        "standard_conforming_strings = off",
        "bytea_output = 'escape'",
        "server_version = '9'",
        "TIME ZONE 'Mars/Olympus'",
        "ROLE somebody",
    ],
)
def test_a_setting_that_would_not_be_obeyed_is_refused(pg, setting):
    assert sqlstate(pg, f"SET {setting}")


def test_settings_belong_to_a_connection_and_follow_its_transactions(server, pg):
    options = r"-c TimeZone=GMT-09:00 --application-name=a\ b -c default_transaction_read_only=on"
    with connect(server, options=options) as other:
        zone = lambda: other.info.parameter_status("TimeZone")  # noqa: E731
        assert (zone(), one(other, "SHOW application_name")) == ("+09:00", "a b")
        assert sqlstate(other, "CREATE TABLE unwritten (n INT)") == "25006"
        other.execute("SET timezone = 'Europe/Oslo'")
        assert (zone(), one(pg, "SHOW timezone")) == ("Europe/Oslo", "UTC")
        other.execute("BEGIN; SET LOCAL TIME ZONE -8")
        assert zone() == "-08:00"
        other.execute("COMMIT; BEGIN; SET TIME ZONE 'UTC'; ROLLBACK")
        assert zone() == "Europe/Oslo"
        assert one(other, "SELECT set_config('timezone', %s, false)", ["utc"]) == "utc"
        assert zone() == "UTC"
        other.execute("DISCARD ALL")
        assert zone() == "+09:00"


def test_facts_of_the_connection_work_beside_data(server, pg):
    table = server.table("version TEXT, pg_views INT")
    pg.execute(f"INSERT INTO {table} VALUES (current_user, 1), ('version()', 2)")
    cursor = pg.execute(
        f"SELECT current_schema(), version, current_database(), pg_catalog.version() LIKE 'Post%',"
        f" current_setting('TimeZone') AS zone, (SELECT max(pg_views) FROM {table} o"
        f" WHERE o.version = t.version) AS most FROM {table} t ORDER BY pg_views"
    )
    assert [column.name for column in cursor.description[:2]] == ["current_schema", "version"]
    assert cursor.fetchall() == [
        ("public", "admin", "fulmar", True, "UTC", 1),
        ("public", "version()", "fulmar", True, "UTC", 2),
    ]
    two = "SELECT current_setting('transaction_isolation'), current_setting('nothing', true)"
    assert pg.execute(two).fetchall() == [("repeatable read", None)]
    assert one(pg, "SELECT pg_backend_pid()") == pg.info.backend_pid
    pg.execute("SET application_name = 'it''s \\'")
    assert one(pg, "SELECT current_setting('application_name')") == "it's \\"


def test_cancel_requests_and_time_outs(server, pg):
    endless, is_running = server.endless_query()
    with ThreadPoolExecutor() as pool:
        code = pool.submit(sqlstate, pg, endless)
        server.wait_until(is_running)
        with Wire(server, logged_in=False) as wire:
            wire.send((b"", struct.pack("!iii", 80877102, pg.info.backend_pid, 0)))
            assert wire.replies() == []
        assert is_running()
        pg.cancel_safe()
        assert code.result() == "57014"
    pg.execute("SET statement_timeout = 50")
    assert sqlstate(pg, endless) == "57014"


def test_a_disconnect_cancels(server):
    endless, is_running = server.endless_query()
    with Wire(server) as wire:
        wire.send(query(endless))
        server.wait_until(is_running)
    server.wait_until(lambda: not is_running())


def test_an_endless_result_streams(server, pg):
    rows = pg.cursor().stream("SELECT * FROM generate_series(1, 1000000000000)")
    assert [next(rows) for _ in range(3)] == [(1,), (2,), (3,)]
    rows.close()
    assert one(pg, "SELECT 1") == 1


def test_shutdown_tells_idle_clients(start_server):
    server = start_server()
    with Wire(server) as wire:
        assert server.stop() == 0
        assert wire.replies() == ["E 57P01"]


def test_asyncpg_prepares_again_after_a_table_changes(server):
    table = server.table("n INT")

    async def check():
        pg = await connect_asyncpg(server)
        await pg.executemany(f"INSERT INTO {table} VALUES ($1)", [[n] for n in range(120)])
        async with pg.transaction():
            assert await pg.fetchval("SELECT * FROM generate_series(1, 1000000000000)") == 1
            rows = [row["n"] async for row in pg.cursor(f"SELECT n FROM {table} ORDER BY n")]
        assert rows == list(range(120))
        statement = await pg.prepare(f"SELECT max(n) FROM {table}")
        assert await pg.fetchval(f"SELECT max(n) FROM {table}") == 119
        server.sql(f"CREATE OR REPLACE TABLE {table} AS SELECT 'text' AS n")
        assert await pg.fetchval(f"SELECT max(n) FROM {table}") == "text"
        with pytest.raises(asyncpg.InvalidCachedStatementError):
            await statement.fetchval()
        await pg.close()
        async with asyncpg.create_pool(**login(server), min_size=1, max_size=1) as pool:
            await pool.execute("SET TIME ZONE 'Asia/Tokyo'")
            assert await pool.fetchval("SHOW timezone") == "UTC"

    asyncio.run(check())


@pytest.mark.parametrize("mode", ["simple", "extended", "prepared"])
def test_pgbench(server, tmp_path, mode):
    squares, seen = server.table("n BIGINT, square BIGINT"), server.table("n INT, square INT")
    server.sql(f"INSERT INTO {squares} SELECT value, value * value FROM generate_series(1, 100)")
    script = tmp_path / "script.sql"
    script.write_text(
        f"\\set n random(1, 100)\n"
        f"SELECT sum(square) AS square FROM {squares} WHERE n = :n \\gset\n"
        f"INSERT INTO {seen} VALUES (:n, :square);\n"
    )
    run(server, "pgbench", "--no-vacuum", "-c2", "-t20", f"-M{mode}", f"-f{script}")
    assert server.sql(f"SELECT count(*) FROM {seen} WHERE square = n * n") == [[40]]
