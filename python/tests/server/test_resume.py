"""Resume tokens over HTTP and Flight SQL, and `fulmar sql --connect` across broken connections."""

import csv
import http.client
import json
import signal
import socket
import subprocess
from urllib.parse import urlencode

import pyarrow as pa
import pytest
from proxy import Proxy
from pyarrow import flight
from test_flight_sql import Plain, field

# More than a kept plan sorts into one batch.
ROWS = 8400
SMALL_BATCHES = "datafusion.execution.batch_size"


def fill(server, rows=ROWS):
    """A table with ties, and each row twice."""
    table = server.table("n BIGINT, tie BIGINT, pad TEXT")
    columns = "value / 2, value / 2 % 7, repeat('x', 100)"
    server.sql(f"INSERT INTO {table} SELECT {columns} FROM range({rows})")
    return table


@pytest.fixture(scope="module")
def table(server):
    return fill(server)


def post(server, sql, port=None, **options):
    """The status, what arrived of the body, and whether that is all."""
    connection = http.client.HTTPConnection(server.host, port or server.http_port, timeout=60)
    path = "/v1/sql?" + urlencode({SMALL_BATCHES: 100, **options})
    connection.request("POST", path, sql.encode(), {"Authorization": server.basic()})
    response, body = connection.getresponse(), b""
    try:
        while piece := response.read1():
            body += piece
        return response.status, body, not response.length
    except http.client.IncompleteRead:
        return response.status, body, False
    finally:
        connection.close()


def whole_lines(body):
    return body[: body.rfind(b"\n") + 1].decode().splitlines()


def arrow_rows(body):
    rows = []
    try:
        for batch in pa.ipc.open_stream(body):
            rows += [list(row.values()) for row in batch.to_pylist()]
    except (OSError, pa.ArrowInvalid):
        pass
    return rows


def json_rows(body):
    if not body.endswith(b"]}\n"):
        body = body[: body.rfind(b"],[")] + b"]]}"
    return json.loads(body)["rows"]


READERS = {
    "csv": lambda body: list(csv.reader(whole_lines(body)))[1:],
    "jsonl": lambda body: [list(json.loads(line).values()) for line in whole_lines(body)],
    "json": json_rows,
    "arrow": arrow_rows,
}


@pytest.mark.parametrize("format", READERS)
def test_http_continues_a_response_that_was_cut(server, format):
    table, read = fill(server), READERS[format]
    sql = f"SET TIME ZONE 'Asia/Tokyo'; SELECT * FROM {table} ORDER BY tie DESC OFFSET 5"
    whole = read(post(server, sql, format=format, resume="start")[1])
    assert len(whole) == ROWS - 5 and whole[-1][-1] == "end"
    kept, token = [], "start"
    with Proxy(server.http_port, budget=300_000) as proxy:
        while token != "end":
            status, body, is_whole = post(server, sql, proxy.port, format=format, resume=token)
            rows = read(body)
            last = max(at for at, row in enumerate(rows) if row[-1])
            kept, token = kept + rows[: last + 1], rows[last][-1]
            assert status == 200 and (token == "end" or not is_whole)
            server.sql(f"DELETE FROM {table} WHERE n % 10 = {proxy.cuts}")
            server.sql(f"OPTIMIZE TABLE {table}" if proxy.cuts == 1 else "CHECKPOINT")
    assert proxy.cuts > 2 and [row[:-1] for row in kept] == [row[:-1] for row in whole]


def test_arrow_sends_each_string_once(server, table):
    _, body, _ = post(server, f"SELECT pad FROM {table} ORDER BY tie", format="arrow")
    assert ROWS * 100 < len(body) < ROWS * 150


def test_http_says_why_it_cannot(start_server):
    server = start_server()
    table = fill(server, 300)
    sql = f"SELECT n FROM {table} ORDER BY n"
    token = json.loads(post(server, sql, resume="start")[1])["rows"][99][-1]
    server.sql(f"DELETE FROM {table} WHERE n = 1")
    server.sql("VACUUM RETAIN 0 HOURS")
    for text, resume, status, cause in [
        (f"SELECT n FROM {table}", "start", 400, "ORDER BY"),
        (f"TRUNCATE {table}; {sql}", "start", 400, "only SET"),
        (f"SELECT n AS _resume FROM {table} ORDER BY 1", "start", 400, "rename"),
        (sql, "end", 400, "whole"),
        (sql, token[:-1], 400, "damaged"),
        (sql, token * 50, 413, "1024"),
        (sql + " DESC", token, 400, "another query"),
        (sql, token, 410, "version_expired"),
    ]:
        answer = post(server, text, resume=resume)
        assert answer[0] == status and cause in answer[1].decode(), answer
    assert server.sql(f"SELECT count(*) FROM {table}") == [[298]]
    empty = post(server, f"{sql} LIMIT 0", resume="start", format="csv")
    assert empty == (200, b"n,_resume\n", True)


def flight_chunks(server, sql, resume):
    client = Plain(server)
    bearer = client.client.authenticate_basic_token("admin", server.password)
    client.options = flight.FlightCallOptions(headers=[bearer, (b"fulmar-resume", resume)])
    info = client.info("CommandStatementQuery", field(1, sql))
    reader = client.client.do_get(info.endpoints[0].ticket, client.options)
    return [(chunk.data["n"].to_pylist(), chunk.app_metadata) for chunk in reader]


def test_flight_has_tokens_in_the_metadata_of_messages(server):
    table = fill(server, 20_000)
    sql = f"SELECT n, repeat(pad, 4) FROM {table} ORDER BY tie"
    chunks = flight_chunks(server, sql, b"start")
    tokens = {at: token for at, (_, token) in enumerate(chunks) if token}
    # A batch of these rows takes more than one message.
    assert 1 < len(tokens) < len(chunks) and len(chunks) - 1 in tokens
    for at, token in tokens.items():
        rest = flight_chunks(server, sql, token.to_pybytes())
        assert [n for ns, _ in rest for n in ns] == [n for ns, _ in chunks[at + 1 :] for n in ns]
    with pytest.raises(pa.ArrowInvalid, match="damaged"):
        flight_chunks(server, sql, b"nonsense")


@pytest.fixture
def client(command, server):
    """Starts the command line."""

    def start(urls, script, *flags):
        flags = [*flags, *(f"--connect={url}" for url in urls), f"--set={SMALL_BATCHES}=100"]
        return subprocess.Popen(
            [command, "sql", "-c", script, *flags],
            env={"FULMAR_PASSWORD": server.password},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    with process:
        return process.stdout.read(), process.stderr.read(), process.wait(60)


@pytest.mark.parametrize("format", ["table", "csv", "json", "jsonl"])
def test_the_command_line_prints_the_same_through_cuts(client, server, table, format):
    hour = "extract(hour FROM '2026-01-01T00:00:00Z'::TIMESTAMPTZ) AS hour"
    script = f"""
        SET TIME ZONE 'Asia/Tokyo';
        BEGIN; SET TRANSACTION READ ONLY; COMMIT;
        SELECT *, {hour} FROM {table} ORDER BY tie;
        SELECT n, pad FROM {table} ORDER BY n LIMIT 900;
        SELECT {hour}"""
    wanted = finish(client([server.urls["http"]], script, "--format", format))
    with Proxy(server.http_port, budget=150_000) as proxy:
        printed, notes, status = finish(client([proxy.url], script, "--format", format))
    assert wanted[1:] == ("", 0) and wanted[0].count("x" * 100) == ROWS + 900
    assert (printed, status) == (wanted[0], 0) and proxy.cuts > 4 and "trying again" in notes


def test_it_restores_only_the_last_value_of_a_setting(client, start_server):
    server = start_server()
    table = fill(server, 3000)
    script = f"""
        SET fulmar.version = 1; RESET fulmar.version; VACUUM RETAIN 0 HOURS;
        SELECT n, pad FROM {table} ORDER BY n"""
    with Proxy(server.http_port, budget=150_000) as proxy:
        printed, notes, status = finish(client([proxy.url], script, "--format=csv"))
    assert (status, printed.count("x" * 100)) == (0, 3000) and proxy.cuts > 0, notes


@pytest.mark.parametrize(
    ("ending", "reason"), [("", "ORDER BY"), ("ORDER BY random()", "random()")]
)
def test_it_says_when_the_output_is_incomplete(client, server, table, ending, reason):
    script = f"SELECT * FROM {table} {ending}"
    printed, notes, status = finish(client([server.urls["http"]], script, "--format=csv"))
    assert (printed.count("\n"), notes, status) == (ROWS + 1, "", 0)
    with Proxy(server.http_port, budget=150_000) as proxy:
        printed, notes, status = finish(client([proxy.url], script, "--format=csv"))
    assert 1 < printed.count("\n") < ROWS and status == 1
    assert "the output is incomplete" in notes and reason in notes


def test_it_repeats_no_write_and_leaves_no_transaction_half_done(client, server, table):
    written = server.table("n INT")
    with Proxy(server.http_port, fatal=b"count=2") as proxy:
        _, notes, status = finish(client([proxy.url], f"INSERT INTO {written} VALUES (1), (2)"))
    assert status == 1 and "may or may not have taken effect" in notes

    script = f"""
        BEGIN; INSERT INTO {written} VALUES (3);
        SELECT * FROM {table} ORDER BY n LIMIT 5000;
        INSERT INTO {written} VALUES (4); COMMIT"""
    with Proxy(server.http_port, budget=150_000) as proxy:
        _, notes, status = finish(client([proxy.url], script, "--format=csv"))
    assert status == 1 and "transaction" in notes
    assert server.sql(f"SELECT n FROM {written} ORDER BY n") == [[1], [2]]


@pytest.mark.parametrize("how", ["restarted", "replaced", "stopped", "gone"])
def test_it_outlasts_its_server(client, start_server, how):
    first = start_server("--shutdown-grace=10ms")
    table = fill(first, 3000)
    # More than the connection's buffers hold.
    script = f"SELECT n, repeat(pad, 100) FROM {table} ORDER BY tie; INSERT INTO {table} VALUES (1, 1, '')"
    wanted, _, _ = finish(client([first.urls["http"]], script.split(";")[0], "--format=csv"))
    with socket.create_server((first.host, 0)) as reserved:
        spare = f"{first.host}:{reserved.getsockname()[1]}"
    patience = "--retry-for=" + ("300ms" if how == "gone" else "60s")
    process = client([spare, first.urls["http"]], script, "--format=csv", patience)
    printed = process.stdout.read(1000)
    first.sql(f"DELETE FROM {table} WHERE n > 10")
    first.stop(signal.SIGTERM if how == "stopped" else signal.SIGKILL)
    if how == "gone":
        rest, notes, status = finish(process)
        assert status == 1 and "the output is incomplete" in notes and "300ms" in notes
        assert wanted.startswith(printed + rest) and rest.endswith("\n")
        return
    address = f"{first.host}:{first.http_port}" if how == "restarted" else spare
    second = start_server("--http", address, db=first.db)
    rest, notes, status = finish(process)
    assert status == 0 and "trying again" in notes, notes
    assert printed + rest == wanted
    assert second.sql(f"SELECT count(*) FROM {table}") == [[23]]
