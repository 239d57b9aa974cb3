"""What every protocol promises to writers: keys, named faults, new columns and back-pressure."""

import io
import json
import signal

import adbc_driver_flightsql.dbapi as adbc
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from postgres_clients import connect
from pyarrow import flight
from test_flight_sql import connect as connect_adbc
from test_flight_sql import descriptor, field
from test_http import curl, post_rows

NDJSON = "application/x-ndjson"


def bodies(rows):
    """The rows in each format, by Content-Type."""
    table, arrow, parquet = pa.Table.from_pylist(rows), io.BytesIO(), io.BytesIO()
    with pa.ipc.new_stream(arrow, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    pq.write_table(table, parquet, row_group_size=2)
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    return {
        NDJSON: "\n".join(map(json.dumps, rows)),
        "application/json": json.dumps(rows),
        "text/csv": "\n".join(",".join(map(str, line)) for line in lines),
        "application/vnd.apache.arrow.stream": arrow.getvalue(),
        "application/vnd.apache.parquet": parquet.getvalue(),
    }


def count(server, table):
    return server.sql(f"SELECT count(*) FROM {table}")[0][0]


def flight_ingest(server, table, rows, key):
    """Returns the reply's headers."""
    seen = {}

    class Headers(flight.ClientMiddleware):
        def received_headers(self, headers):
            seen.update(headers)

    class Factory(flight.ClientMiddlewareFactory):
        def start_call(self, info):
            return Headers()

    client = flight.connect(server.urls["flight"], middleware=[Factory()])
    command = field(2, table)
    headers = [(b"authorization", server.basic().encode()), (b"idempotency-key", key)]
    options = flight.FlightCallOptions(headers=headers)
    writer, reader = client.do_put(
        descriptor("CommandStatementIngest", command), rows.schema, options
    )
    with writer:
        writer.write_table(rows)
        writer.done_writing()
        reader.read()
    return seen


def test_http_answers_a_retry_as_it_did_the_first_call_even_after_a_kill(start_server):
    server = start_server()
    table, sent = server.table("n INT"), bodies([{"n": 1}, {"n": 2}])
    for replayed in [None, "true", "true"]:
        for content_type, body in sent.items():
            reply = post_rows(server, table, body, content_type, f"Idempotency-Key: {content_type}")
            assert reply.json() == {"count": 2}
            assert reply.headers.get("idempotent-replayed") == replayed
        if replayed:
            server.stop(signal.SIGKILL)
            server = start_server(db=server.db)
    assert count(server, table) == 2 * len(sent)
    reply = post_rows(server, table, '{"n": 3}', NDJSON, f"Idempotency-Key: {NDJSON}")
    assert reply.status == 400 and "other contents" in reply.message()


def test_sql_over_http_takes_its_key_in_the_statement(server):
    table = server.table("n INT")
    insert = f"INSERT INTO {table} WITH (idempotency_key = 'k') VALUES (1)"
    assert curl(server, "/v1/sql", insert, headers=["Idempotency-Key: k"]).status == 400
    replies = [curl(server, "/v1/sql", insert) for _ in range(2)]
    assert [reply.headers.get("idempotent-replayed") for reply in replies] == [None, "true"]
    assert replies[0].body == replies[1].body and count(server, table) == 1


def test_flight_takes_a_key_in_a_header(server):
    table, rows = server.table("n INT"), pa.table({"n": [1, 2]})
    replies = [flight_ingest(server, table, rows, b"k") for _ in range(2)]
    assert [reply.get("idempotent-replayed") for reply in replies] == [None, ["true"]]
    assert count(server, table) == 2
    option = "adbc.flight.sql.rpc.call_header.idempotency-key"
    with connect_adbc(server) as connection:
        for mode in ["create", "replace", "append"]:
            for _ in range(2):
                with connection.cursor(adbc_stmt_kwargs={option: mode}) as cursor:
                    assert cursor.adbc_ingest(f"{table}_made", rows, mode=mode) == 2
    assert count(server, f"{table}_made") == 4


@pytest.mark.parametrize("autocommit", [True, False])
def test_postgres_takes_a_key_with_copy_and_insert(server, autocommit):
    table, notices = server.table("n INT"), []
    with connect(server) as connection, connection.cursor() as cursor:
        connection.autocommit = autocommit
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        for attempt in range(2):
            with cursor.copy(f"COPY {table} FROM STDIN (idempotency_key 'copy')") as copy:
                copy.write("1\n2\n")
            assert cursor.statusmessage == "COPY 2"
            cursor.execute(f"INSERT INTO {table} WITH (idempotency_key = %s) VALUES (%s)", ["i", 3])
            assert cursor.statusmessage == "INSERT 0 1"
            connection.commit()
            assert [notice.split(":")[0] for notice in notices] == ["repeat"] * 2 * attempt
    assert count(server, table) == 3


def test_a_bad_row_is_named_in_every_format(server):
    table = server.table("id INT, n TINYINT")
    rows = [{"id": n, "n": 1000 if n == 4 else n} for n in range(1, 6)]
    places = {NDJSON: 'line 4, column "n"', "text/csv": 'line 5, column "n"'}
    places["application/json"] = 'row 4, column "n"'
    for content_type, body in bodies(rows).items():
        place = places.get(content_type, f"column `n` of `{table}`, row 4")
        assert place in post_rows(server, table, body, content_type).message()
    refused = pytest.raises(adbc.Error, match="column `n` of .*, row 4")
    with connect_adbc(server) as connection, connection.cursor() as cursor, refused:
        cursor.adbc_ingest(table, pa.Table.from_pylist(rows), mode="append")
    refused, sql = pytest.raises(psycopg.DataError), f"COPY {table} FROM STDIN"
    with connect(server) as connection, refused as raised, connection.cursor().copy(sql) as copy:
        copy.write("".join(f"{row['id']}\t{row['n']}\n" for row in rows))
    assert "row 4" in str(raised.value) and "`n`" in str(raised.value)
    assert count(server, table) == 0


def test_a_bad_row_is_counted_through_a_long_array(server):
    body = json.dumps([{"n": n} for n in range(200_000)] + [{"n": "x"}])
    reply = post_rows(server, server.table("n INT"), body, "application/json")
    assert 'row 200001, column "n"' in reply.message()


def test_an_unknown_field_is_refused_until_the_table_opts_in(server):
    for content_type, body in bodies([{"n": 1, "price": 2.5, "day": "x"}]).items():
        table = server.table("n INT")
        reply = post_rows(server, table, body, content_type)
        assert reply.status == 400 and "price" in reply.message()
        server.sql(f"ALTER TABLE {table} SET (new_columns = true)")
        assert post_rows(server, table, body, content_type).json() == {"count": 1}
        assert server.sql(f"SELECT n, price * 2, day FROM {table}") == [[1, 5, "x"]]
    assert post_rows(server, table, '{"n": 2, "later": null}', NDJSON).json() == {"count": 1}
    assert post_rows(server, table, '{"n": 3, "later": 7}', NDJSON).json() == {"count": 1}
    assert server.sql(f"SELECT sum(later) FROM {table}") == [[7]]


def test_writers_get_a_retryable_refusal_while_flushing_fails(start_server):
    server = start_server("--set", "fulmar.memtable_size=1KB")
    table = server.table("n BIGINT")
    # No data file can be made while this stands in the place of their folder.
    (server.db / "data").write_text("")
    server.sql(f"INSERT INTO {table} SELECT * FROM range(1000)")
    reply = post_rows(server, table, '{"n": 1}', NDJSON)
    assert reply.error() == (503, "unavailable") and "retry-after" in reply.headers
    with pytest.raises(flight.FlightUnavailableError, match="memtables are full"):
        flight_ingest(server, table, pa.table({"n": [1]}), b"k")
    with connect(server) as connection, pytest.raises(psycopg.errors.InsufficientResources):
        connection.execute(f"INSERT INTO {table} VALUES (1)")
    (server.db / "data").unlink()
    server.wait_until(lambda: post_rows(server, table, '{"n": 1}', NDJSON).status == 200)
    assert count(server, table) == 1001


def test_each_json_row_that_lacks_a_key_gets_its_default(server):
    table = server.table("n INT, s TEXT NOT NULL DEFAULT 'none', m INT DEFAULT 7")
    rows = [{"n": 1, "s": "a"}, {"n": 2, "m": None}, {"n": 3}, {"n": 4, "s": "b", "m": 1}]
    assert post_rows(server, table, json.dumps(rows), "application/json").status == 200
    expected = [[1, "a", 7], [2, "none", None], [3, "none", 7], [4, "b", 1]]
    assert server.sql(f"SELECT * FROM {table} ORDER BY n") == expected
    reply = post_rows(server, table, '{"n": 5}\n{"s": null}', NDJSON)
    assert 'line 2, column "s"' in reply.message()


def test_empty_arrays_and_objects_add_no_column(server):
    table = server.table("n INT, m INT DEFAULT 7")
    server.sql(f"ALTER TABLE {table} SET (new_columns = true)")
    for body in ['{"n":1,"l":[],"o":{}}\n{"n":2,"m":null}', '{"n":3,"l":[1],"o":{"a":1}}']:
        assert "count" in curl(server, f"/v1/tables/{table}/rows?format=jsonl", body).json()
    found = server.sql(f"SELECT m, l[1], o['a'] FROM {table} ORDER BY n")
    assert [tuple(row) for row in found] == [(7, None, None), (None, None, None), (7, 1, 1)]
