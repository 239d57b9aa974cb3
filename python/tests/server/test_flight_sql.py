"""Arrow Flight SQL, through ADBC and through pyarrow's plain Flight client."""

import threading
import time
from datetime import date
from decimal import Decimal

import adbc_driver_flightsql.dbapi as adbc
import pyarrow as pa
import pytest
from pyarrow import flight


def connect(server, user="admin", autocommit=True, **options):
    login = {"username": user, "password": server.password if user == "admin" else user}
    return adbc.connect(server.urls["flight"], db_kwargs=options or login, autocommit=autocommit)


@pytest.fixture
def cursor(server):
    with connect(server) as connection, connection.cursor() as opened:
        yield opened


def rows(cursor, sql, parameters=None):
    cursor.execute(sql, parameters)
    return cursor.fetchall()


def field(number, value):
    """A short protobuf field of bytes."""
    value = value.encode() if isinstance(value, str) else value
    assert len(value) < 1 << 14
    length = [len(value)] if len(value) < 128 else [len(value) & 127 | 128, len(value) >> 7]
    return bytes([number << 3 | 2, *length]) + value


def message(name, body):
    return field(1, f"type.googleapis.com/arrow.flight.protocol.sql.{name}") + field(2, body)


def descriptor(name, body=b""):
    return flight.FlightDescriptor.for_command(message(name, body))


class Plain:
    """A client that makes each call apart."""

    def __init__(self, server, user="admin", **options):
        self.client = flight.connect(server.urls["flight"])
        password = server.password if user == "admin" else user
        bearer = self.client.authenticate_basic_token(user, password)
        self.options = flight.FlightCallOptions(headers=[bearer], **options)

    def info(self, name, body=b""):
        return self.client.get_flight_info(descriptor(name, body), self.options)

    def run(self, sql):
        return self.info("CommandStatementQuery", field(1, sql))

    def read(self, info):
        return self.client.do_get(info.endpoints[0].ticket, self.options).read_all()

    def act(self, name, body):
        return [it.body.to_pybytes() for it in self.client.do_action((name, body), self.options)]

    def append(self, table, schema):
        command = descriptor(
            "CommandStatementIngest", field(1, b"\x08\x02\x10\x02") + field(2, table)
        )
        return self.client.do_put(command, schema, self.options)[0]


def test_statements_run_once_and_settings_hold(server, cursor):
    table = server.table("n INT")
    assert rows(cursor, f"INSERT INTO {table} VALUES (1), (2)") == [(2,)]
    assert server.sql(f"SELECT count(*) FROM {table}") == [[2]]
    hour = "SELECT extract(hour FROM TIMESTAMPTZ '2026-01-01 00:00:00Z')"
    cursor.execute("SET TIME ZONE 'Asia/Tokyo'")
    assert rows(cursor, hour) == [(9,)]
    with connect(server) as connection, connection.cursor() as other:
        assert rows(other, hour) == [(0,)]


def test_parameters_bind_a_row_or_a_batch(server, cursor):
    table = server.table("n BIGINT NOT NULL, name TEXT, day DATE, price DECIMAL(9, 2)")
    given = [(1, "it's", date(2026, 1, 2), Decimal("1.50")), (2, None, None, None)]
    insert, select = (
        f"INSERT INTO {table} VALUES (?, ?, ?, ?)",
        f"SELECT * FROM {table} WHERE n = $1",
    )
    cursor.executemany(insert, given)
    assert cursor.rowcount == 2
    assert [rows(cursor, select, (n,)) for n in [1, 2, 3]] == [given[:1], given[1:], []]
    assert rows(cursor, select, pa.record_batch({"n": [2, 1]})) == given[::-1]
    assert cursor.adbc_prepare(select + " ").types == [pa.int64()]
    assert cursor.adbc_execute_schema(f"SELECT name FROM {table}").types == [pa.string()]

    with pytest.raises(adbc.Error, match="NULL"):
        cursor.executemany(insert, [(3, "a", None, None), (None, "b", None, None)])
    assert server.sql(f"SELECT count(*) FROM {table}") == [[2]]


def test_ingest_modes(server, cursor):
    data, count = pa.table({"n": [1, 2], "tags": [["a"], None]}), 'SELECT count(*) FROM "in gest"'
    with pytest.raises(adbc.Error, match="no table"):
        cursor.adbc_ingest("in gest", data, mode="append")
    for mode, total in [("create", 2), ("append", 4), ("create_append", 6), ("replace", 2)]:
        assert cursor.adbc_ingest("in gest", data, mode=mode) == 2
        assert rows(cursor, count) == [(total,)]
    with pytest.raises(adbc.Error, match="already"):
        cursor.adbc_ingest("in gest", data, mode="create")
    with pytest.raises(adbc.Error, match="temporary"):
        cursor.adbc_ingest("in gest", data, mode="replace", temporary=True)
    assert rows(cursor, 'SELECT * FROM "in gest" ORDER BY n') == [(1, ["a"]), (2, None)]
    empty = pa.RecordBatch.from_pylist([], data.schema)
    assert cursor.adbc_ingest("ingested_empty", empty) == 0
    assert rows(cursor, "SELECT * FROM ingested_empty") == []


def test_an_ingested_column_of_nulls_can_be_filled_later(cursor):
    cursor.adbc_ingest("ingested_nulls", pa.table({"note": [None]}))
    cursor.adbc_ingest("ingested_nulls", pa.table({"note": ["a"]}), mode="append")
    assert rows(cursor, "SELECT * FROM ingested_nulls ORDER BY note") == [("a",), (None,)]


def test_batches_may_be_larger_than_a_default_message(server):
    data = pa.table({"text": [f"{n:04}" * 1000 for n in range(5000)]})
    plain, table = Plain(server), server.table("text TEXT")
    with plain.append(table, data.schema) as writer:
        writer.write_table(data)
    small = {"adbc.flight.sql.client_option.with_max_msg_size": str(4 << 20)}
    with (
        connect(server, username="admin", password=server.password, **small) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(f"SELECT * FROM {table} ORDER BY text")
        assert cursor.fetch_arrow_table() == data


def test_a_message_is_limited_after_decompression_too(start_server):
    server = start_server("--max-body", "100KB")
    table, data = server.table("n BIGINT"), pa.table({"n": [0] * 20_000})
    for compression in [None, "zstd"]:
        plain = Plain(server, write_options=pa.ipc.IpcWriteOptions(compression=compression))
        refused = pytest.raises(pa.ArrowException, match="too large|more than")
        with refused, plain.append(table, data.schema) as writer:
            writer.write_table(data)
    with plain.append(table, data.schema) as writer:
        writer.write_table(data.slice(0, 10))
    assert server.sql(f"SELECT count(*) FROM {table}") == [[10]]


def test_an_upload_that_is_given_up_adds_nothing(server):
    table, data = server.table("n BIGINT"), pa.table({"n": [1]})
    writer = Plain(server, timeout=0.3).append(table, data.schema)
    writer.write_table(data)
    time.sleep(0.5)
    with pytest.raises(flight.FlightTimedOutError):
        writer.close()
    server.sql(f"INSERT INTO {table} VALUES (2)")
    assert server.sql(f"SELECT * FROM {table}") == [[2]]


def test_transactions(server):
    table = server.table("n BIGINT")
    count = f"SELECT count(*) FROM {table}"
    with connect(server, autocommit=False) as connection, connection.cursor() as cursor:
        for end, kept in [(connection.rollback, 0), (connection.commit, 3)]:
            cursor.executemany(f"INSERT INTO {table} VALUES (?)", [(1,), (2,)])
            cursor.adbc_ingest(table, pa.table({"n": [3]}), mode="append")
            assert (rows(cursor, count), server.sql(count)) == ([(3,)], [[0]])
            end()
            assert server.sql(count) == [[kept]]
        cursor.execute(f"INSERT INTO {table} VALUES (4)")
    assert server.sql(count) == [[3]]


def test_a_failed_transaction_does_not_seem_to_commit(server):
    table = server.table("n BIGINT")
    with connect(server, autocommit=False) as connection, connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {table} VALUES (1)")
        with pytest.raises(adbc.Error):
            cursor.execute(f"INSERT INTO {table} VALUES ('one')")
        with pytest.raises(adbc.Error, match="rolled back"):
            connection.commit()
    assert server.sql(f"SELECT * FROM {table}") == []


def test_metadata_shows_only_what_the_user_may_see(server):
    seen, hidden, user = server.table("n INT, name TEXT"), server.table("n INT"), server.user()
    server.sql(f"GRANT READ ON {seen} TO {user}")
    with connect(server, user) as connection:
        assert connection.adbc_get_info()["vendor_name"] == "Fulmar"
        assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
        assert connection.adbc_get_table_schema(seen).types == [pa.int32(), pa.string()]
        [catalog] = connection.adbc_get_objects().read_all().to_pylist()
        [schema] = catalog["catalog_db_schemas"]
        [table] = schema["db_schema_tables"]
        assert table["table_name"] == seen
        assert [column["column_name"] for column in table["table_columns"]] == ["n", "name"]
        with pytest.raises(adbc.Error):
            connection.adbc_get_table_schema(hidden)
    plain = Plain(server, user)
    assert "BIGINT" in plain.read(plain.info("CommandGetXdbcTypeInfo"))["type_name"].to_pylist()
    for name, columns in [("CommandGetPrimaryKeys", 6), ("CommandGetImportedKeys", 13)]:
        assert plain.read(plain.info(name, field(3, seen))).shape == (0, columns)


def test_every_call_needs_credentials(server):
    client, command = flight.connect(server.urls["flight"]), descriptor("CommandGetCatalogs")
    for headers in [
        [],
        [(b"authorization", b"Bearer x")],
        [(b"authorization", b"Bearer session-x")],
    ]:
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.get_flight_info(command, flight.FlightCallOptions(headers=headers))
    with pytest.raises(flight.FlightUnauthenticatedError):
        client.authenticate_basic_token("admin", "wrong")


def test_a_token_has_a_session_until_it_is_dropped(server):
    user = server.user()
    [[token]] = server.sql(f"CREATE TOKEN app FOR {user}")
    header = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
    with connect(server, **header) as connection, connection.cursor() as cursor:
        cursor.execute("SET TIME ZONE '+02:00'")
        assert rows(cursor, "SELECT extract(hour FROM TIMESTAMPTZ '2026-01-01 00:00:00Z')") == [
            (2,)
        ]
    plain = Plain(server, user)
    info = plain.run("SELECT 1")
    server.sql(f"DROP USER {user}")
    with pytest.raises(flight.FlightUnauthenticatedError):
        plain.read(info)


def test_tickets_and_handles_are_useless_to_another_user(server):
    owner, other = Plain(server), Plain(server, server.user())
    info = owner.run("SELECT 42 AS n")
    with pytest.raises(pa.ArrowInvalid, match="ticket is unknown"):
        other.read(info)
    assert other.act("CancelFlightInfo", field(1, info.serialize())) == [b"\x08\x03"]
    assert owner.read(info).to_pydict() == {"n": [42]}
    with pytest.raises(pa.ArrowInvalid, match="ticket is unknown"):
        owner.read(info)

    request = message("ActionCreatePreparedStatementRequest", field(1, "SELECT 43 AS n"))
    [result] = owner.act("CreatePreparedStatement", request)
    handle = field(1, result.split(b"Result", 1)[1].split(b"\x0a\x20", 1)[1][:32])
    with pytest.raises(pa.ArrowInvalid, match="statement is unknown"):
        other.info("CommandPreparedStatementQuery", handle)
    other.act("ClosePreparedStatement", message("ActionClosePreparedStatementRequest", handle))
    assert owner.read(owner.info("CommandPreparedStatementQuery", handle)).to_pydict() == {
        "n": [43]
    }


def test_a_query_is_cancelled_by_an_action_or_by_leaving(server):
    plain = Plain(server)
    info = plain.run("SELECT * FROM range(1000000000000000)")
    reader = plain.client.do_get(info.endpoints[0].ticket, plain.options)
    reader.read_chunk()
    assert plain.act("CancelFlightInfo", field(1, info.serialize())) == [b"\x08\x01"]
    with pytest.raises(pa.ArrowException, match="cancelled"):
        list(reader)

    query, is_running = server.endless_query()
    with connect(server) as connection, connection.cursor() as cursor:
        threading.Thread(
            target=lambda: (server.wait_until(is_running), cursor.adbc_cancel())
        ).start()
        with pytest.raises((adbc.Error, OSError), match="(?i)cancel"):
            rows(cursor, query)
        server.wait_until(lambda: not is_running())


def test_a_late_error_reaches_the_client(cursor):
    with pytest.raises((adbc.Error, pa.ArrowException, OSError), match="division by zero"):
        rows(cursor, "SELECT 1 / (150000 - value) FROM range(200000)")


def test_an_idle_session_expires(start_server):
    plain = Plain(start_server("--session-timeout", "100ms"))
    with pytest.raises(flight.FlightUnauthenticatedError, match="session has ended"):
        for pause_s in [0.3, 1, 3, 10]:
            time.sleep(pause_s)
            plain.read(plain.run("SELECT 1"))


@pytest.mark.parametrize("shakes_hands", [True, False])
def test_an_idle_transaction_is_undone_and_nothing_commits_in_its_place(start_server, shakes_hands):
    server = start_server("--set", "fulmar.idle_timeout=200ms", "--session-timeout", "2s")
    table, plain = server.table("n INT"), Plain(server)
    if not shakes_hands:
        basic = (b"authorization", server.basic().encode())
        plain.options = flight.FlightCallOptions(headers=[basic])
    plain.read(plain.run("SET fulmar.idle_timeout = '1h'"))
    for statement in ["BEGIN", f"INSERT INTO {table} VALUES (1)", "RESET fulmar.idle_timeout"]:
        plain.read(plain.run(statement))
    with pytest.raises(flight.FlightError, match="idle for 200ms"):
        for pause_s in [1, 1.5, 1.8]:
            time.sleep(pause_s)
            plain.read(plain.run("SELECT 1"))
    with pytest.raises((flight.FlightError, pa.ArrowException)):
        plain.run(f"INSERT INTO {table} VALUES (2)")
    for statement in ["ROLLBACK", f"INSERT INTO {table} VALUES (3)"]:
        plain.read(plain.run(statement))
    assert server.sql(f"FROM {table}") == [[3]]
