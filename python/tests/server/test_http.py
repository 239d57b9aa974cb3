"""The HTTP interface, through curl."""

import csv
import gzip
import io
import json
import socket
import subprocess
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# Fails after megabytes of rows have been sent.
FAILS_LATE = "SELECT value, 1 / (150000 - value) AS n FROM range(200000)"
IN_ORDER = "datafusion.execution.target_partitions=1"


@dataclass
class Reply:
    exit_status: int
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body, parse_float=Decimal)

    def error(self):
        return self.status, self.json()["error"]["code"]

    def message(self):
        return self.json()["error"]["message"]


def curl(server, path, body=None, *flags, user="admin", headers=()):
    arguments = [
        "curl",
        "-s",
        "--noproxy",
        "*",
        "-w",
        "%{stderr}%{http_code} %{header_json}",
        *flags,
    ]
    if user:
        arguments += ["-u", f"admin:{server.password}" if user == "admin" else f"{user}:{user}"]
    if body is not None:
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
        arguments += ["--data-binary", "@-"]
    for header in headers:
        arguments += ["-H", header]
    done = subprocess.run([*arguments, server.urls["http"] + path], input=body, capture_output=True)
    status, headers = done.stderr.decode().split(" ", 1)
    headers = {name: values[0] for name, values in json.loads(headers).items()}
    return Reply(done.returncode, int(status), headers, done.stdout)


def post_rows(server, table, body, content_type, *headers, options="", **rest):
    headers = [f"Content-Type: {content_type}", *headers]
    return curl(server, f"/v1/tables/{table}/rows{options}", body, headers=headers, **rest)


@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2-prior-knowledge"])
def test_a_small_answer_comes_whole_with_its_length(server, version):
    reply = curl(server, "/v1/sql", "SELECT 1 AS a, 'é\"' AS a2, NULL AS b, [1, 2] AS c;", version)
    assert reply.json() == {"columns": ["a", "a2", "b", "c"], "rows": [[1, 'é"', None, [1, 2]]]}
    assert int(reply.headers["content-length"]) == len(reply.body)


READERS = {
    "json": lambda body: [row[0] for row in json.loads(body)["rows"]],
    "jsonl": lambda body: [json.loads(line)["value"] for line in body.splitlines()],
    "csv": lambda body: [
        int(row["value"]) for row in csv.DictReader(io.StringIO(body.decode()), strict=True)
    ],
    "arrow": lambda body: pa.ipc.open_stream(body).read_all()["value"].to_pylist(),
}


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("rows", [0, 3, 100_000])
def test_every_format_at_every_size(server, format, rows):
    reply = curl(server, f"/v1/sql?format={format}", f"SELECT * FROM range({rows})")
    assert reply.exit_status == 0
    assert READERS[format](reply.body) == list(range(rows))


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("version", ["--http1.0", "--http1.1"])
def test_a_late_error_never_looks_like_a_whole_answer(server, format, version):
    reply = curl(server, f"/v1/sql?format={format}&{IN_ORDER}", FAILS_LATE, version)
    assert reply.status == 200 and b"division by zero" in reply.body[-200:]
    assert reply.exit_status != 0 or version == "--http1.0"
    with pytest.raises((ValueError, OSError, csv.Error)):
        READERS[format](reply.body)


def test_numbers_stay_exact(server):
    sql = """SELECT 9007199254740993, CAST('12345678901234567890.123456789' AS DECIMAL(38, 9)), 0.1,
             CAST('NaN' AS DOUBLE) AS nan, CAST('-inf' AS DOUBLE) AS low"""
    assert curl(server, "/v1/sql", sql).json()["rows"] == [
        [9007199254740993, Decimal("12345678901234567890.123456789"), Decimal("0.1"), "NaN", "-inf"]
    ]


@pytest.mark.parametrize(
    "value",
    [
        *[
            "null",
            "true",
            '"it\'s"',
            "-9223372036854775808",
            "18446744073709551615",
            "0.1",
            "1e300",
        ],
        *[
            "100000000000000000000",
            "0.12345678901234567890123",
            "[1, null, 2.5]",
            "[9007199254740993, 0.5]",
            "[[0.1], [0.12345678901234567890123, -7]]",
            '[["a"], []]',
            "[]",
        ],
    ],
)
def test_a_parameter_comes_back_as_it_was_sent(server, value):
    for sql, params in [("SELECT $1", f"[{value}]"), ("SELECT $it", f'{{"it": {value}}}')]:
        reply = curl(server, "/v1/sql", f'{{"sql": "{sql}", "params": {params}}}')
        assert reply.json().get("rows") == [[json.loads(value, parse_float=Decimal)]], reply


def test_parameters_fit_the_columns_that_they_meet(server):
    table = server.table("price DECIMAL(30, 20), at TIMESTAMP")
    values = [19.99, "2026-01-02 03:04:05"]
    insert = {"sql": f"INSERT INTO {table} VALUES (?, ?)", "params": values}
    assert curl(server, "/v1/sql", insert).json() == {"columns": ["count"], "rows": [[1]]}
    select = {
        "sql": f"SELECT price FROM {table} WHERE price = $1 AND at = $2",
        "params": values,
    }
    assert curl(server, "/v1/sql", select).json()["rows"] == [[Decimal("19.99")]]


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/sql", "SELEC 1", (400, "syntax")),
        ("/v1/sql", "SELECT * FROM nowhere", (400, "no_such_table")),
        ("/v1/sql", "SELECT 1 / value FROM range(3)", (400, "invalid")),
        ("/v1/sql", "SELECT * FROM '/etc/hostname.csv'", (403, "forbidden")),
        ("/v1/sql", b"SELECT '\xff'", (400, "invalid")),
        ("/v1/sql", "; ;", (400, "invalid")),
        ("/v1/sql", {"query": "SELECT 1"}, (400, "invalid")),
        ("/v1/sql", {"sql": "SELECT $1", "params": [[1, "a"]]}, (400, "invalid")),
        ("/v1/sql", '{"sql": "SELECT $1", "params": [1e999999999999]}', (400, "invalid")),
        pytest.param(
            "/v1/sql",
            '{"sql": "SELECT $1", "params": ' + "[" * 100_000 + "]" * 100_000 + "}",
            (400, "invalid"),
            id="deep",
        ),
        pytest.param("/v1/sql", "SELECT 1" + " " * (9 << 20), (413, "too_large"), id="long"),
        ("/v1/sql?format=xml", "SELECT 1", (400, "invalid")),
        ("/v1/sql?fromat=csv", "SELECT 1", (400, "invalid")),
        (
            "/v1/sql?timeout=50ms",
            "SELECT max(value) FROM range(1000000000000000)",
            (504, "timed_out"),
        ),
        ("/v1/sql", None, (405, "invalid")),
        ("/v2", None, (404, "invalid")),
        ("/v1/tables/nowhere/rows?format=csv", "a\n1\n", (404, "no_such_table")),
    ],
)
def test_errors_are_json(server, path, body, expected):
    assert curl(server, path, body).error() == expected


def test_rows_of_bare_separators_are_kept_unless_declined(server):
    path = f"/v1/tables/{server.table('a INT, b INT')}/rows?format=csv"
    for option, count in [("", 2), ("&keep_empty_rows=false", 1)]:
        assert curl(server, path + option, "a,b\n1,2\n,\n").json() == {"count": count}


def test_settings_last_for_one_request(server):
    hour = "SELECT extract(hour FROM TIMESTAMPTZ '2026-01-01 00:00:00Z')"
    connection = server.http()
    for path, sql, expected in [
        ("/v1/sql?timezone=Asia/Tokyo&priority=low", hour, 9),
        ("/v1/sql", hour, 0),
        ("/v1/sql", f"SET TIME ZONE 'Europe/Oslo'; {hour}", 1),
        ("/v1/sql", hour, 0),
    ]:
        connection.request("POST", path, sql, {"Authorization": server.basic()})
        assert json.load(connection.getresponse())["rows"] == [[expected]]
    connection.request("POST", "/v1/sql", hour)
    assert connection.getresponse().status == 401


def test_a_transaction_is_whole_in_one_request_or_refused(server):
    table = server.table("n INT")
    insert = f"INSERT INTO {table} VALUES (1)"
    for sql in ["BEGIN", "COMMIT", "ROLLBACK", "SET TIME ZONE 'UTC'", f"{insert}; BEGIN; {insert}"]:
        assert "a session of its own" in curl(server, "/v1/sql", sql).message()
    failed = curl(server, "/v1/sql", f"BEGIN; {insert}; SELECT nope; COMMIT")
    assert failed.message().startswith("in statement 3: ")
    assert server.sql(f"BEGIN; {insert}; {insert}; COMMIT; SELECT count(*) FROM {table}") == [[2]]


def test_everyone_says_who_they_are(server):
    table, user = server.table("n INT"), server.user()
    for path, body in [
        ("/v1/sql", "SELECT 1"),
        (f"/v1/tables/{table}/rows", ""),
        ("/metrics", None),
    ]:
        for flags in [[], ["-u", "admin:wrong"], ["-u", "nobody:x"], ["--oauth2-bearer", "x"]]:
            reply = curl(server, path, body, *flags, user=None)
            assert reply.error() == (401, "unauthenticated")
            assert reply.headers["www-authenticate"].startswith("Basic")
    assert curl(server, "/health", user=None).json() == {"status": "ready"}
    assert b"/v1/sql" in curl(server, "/", user=None).body

    [[token]] = server.sql(f"CREATE TOKEN app FOR {user}")
    read = ("/v1/sql", f"SELECT * FROM {table}", "--oauth2-bearer", token)
    assert curl(server, *read, user=None).error() == (403, "forbidden")
    server.sql(f"GRANT READ ON {table} TO {user}")
    assert curl(server, *read, user=None).status == 200
    assert post_rows(server, table, "n\n1\n", "text/csv", user=user).error() == (403, "forbidden")
    server.sql(f"DROP TOKEN app FOR {user}")
    assert curl(server, *read, user=None).status == 401


def test_another_site_cannot_use_a_remembered_password(server):
    for headers, status in [
        (["Origin: http://elsewhere.example"], 403),
        (["Origin: null"], 403),
        (["Sec-Fetch-Site: same-site"], 403),
        ([f"Origin: {server.urls['http']}"], 200),
        (["Origin: https://proxy.example", "Sec-Fetch-Site: same-origin"], 200),
    ]:
        assert curl(server, "/v1/sql", "SELECT 1", headers=headers).status == status


def test_a_refusal_says_when_to_come_back(server):
    user = server.user("RATE LIMIT 1")
    replies = (curl(server, "/v1/sql", "SELECT 1", user=user) for _ in range(200))
    refusal = next(reply for reply in replies if reply.status != 200)
    assert refusal.error() == (429, "rate_limited") and int(refusal.headers["retry-after"]) >= 1


def test_leaving_cancels_the_query(server):
    query, is_running = server.endless_query()
    connection = server.http()
    connection.request("POST", "/v1/sql", query, {"Authorization": server.basic()})
    server.wait_until(is_running)
    connection.close()
    server.wait_until(lambda: not is_running())


def test_rows_stream_before_the_query_ends(server):
    connection, sql = server.http(), "SELECT * FROM range(1000000000000000)"
    connection.request("POST", "/v1/sql?format=csv", sql, {"Authorization": server.basic()})
    assert connection.getresponse().read(12) == b"value\n0\n1\n2\n"
    connection.close()


def written(write):
    sink = io.BytesIO()
    write(pa.table({"name": ["é", None], "n": [1, 2]}), sink)
    return sink.getvalue()


def write_arrow(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


BODIES = {
    "application/x-ndjson": '{"n": 1, "name": "é"}\n{"n": 2}\n'.encode(),
    "application/json; charset=utf-8": '[{"n": 1, "name": "é"}, {"n": 2, "name": null}]'.encode(),
    "text/csv": "name,n\r\né,1\r\n,2\r\n".encode(),
    "text/csv; charset=windows-1252": "name;n\né;1\n;2\n".encode("cp1252"),
    "text/tab-separated-values": "n\tname\n1\té\n2\t\n".encode(),
    "application/vnd.apache.arrow.stream": written(write_arrow),
    "application/vnd.apache.parquet": written(pq.write_table),
}


@pytest.mark.parametrize("content_type", BODIES)
def test_rows_are_added_in_every_format(server, content_type):
    table, body = server.table("n INT, name TEXT"), BODIES[content_type]
    assert post_rows(server, table, body, content_type).json() == {"count": 2}
    packed = gzip.compress(body[:9]) + gzip.compress(body[9:])
    assert post_rows(server, table, packed, content_type, "Content-Encoding: gzip").status == 200
    assert server.sql(f"SELECT * FROM {table} ORDER BY n") == [[1, "é"]] * 2 + [[2, None]] * 2


def test_a_refused_upload_adds_nothing(server):
    table, gzipped = server.table("n INT"), "Content-Encoding: gzip"
    for status, body, content_type, *headers in [
        (400, "n\n1\nx\n", "text/csv"),
        (400, "n\n1\n", "text/csv", "Idempotency-Key: " + "k" * 256),
        (400, "n\n1\n", "text/csv", gzipped),
        (400, gzip.compress(b"n\n1\n")[:-4], "text/csv", gzipped),
        (415, "n\n1\n", "text/csv", "Content-Encoding: br"),
        (415, "n\n1\n", "image/png"),
    ]:
        assert post_rows(server, table, body, content_type, *headers).status == status
    with socket.create_connection((server.host, server.http_port)) as cut_short:
        head = f"POST /v1/tables/{table}/rows?format=csv HTTP/1.1\r\nContent-Length: 99\r\n"
        cut_short.sendall(f"{head}Authorization: {server.basic()}\r\n\r\nn\n1\n".encode())
        cut_short.shutdown(socket.SHUT_WR)
        assert b"200 OK" not in cut_short.recv(1000)
    assert post_rows(server, table, "n\nNA\n", "text/csv", options="?null=NA").status == 200
    assert server.sql(f"SELECT * FROM {table}") == [[None]]


def test_the_body_limit_holds_after_decompression_too(start_server):
    server = start_server("--max-body", "100KB")
    table, body = server.table("n INT"), b"n\n" + b"1\n" * 60_000
    for sent, *headers in [
        (body,),
        (body, "Transfer-Encoding: chunked"),
        (gzip.compress(body), "Content-Encoding: gzip"),
    ]:
        assert post_rows(server, table, sent, "text/csv", *headers).error() == (413, "too_large")
    assert post_rows(server, table, body[:100_000], "text/csv").json() == {"count": 49_999}


def test_metrics_count_what_happens(server):
    def figures():
        lines = curl(server, "/metrics", user=user).body.decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    user = server.user()
    before = figures()
    server.sql("SELECT 1")
    curl(server, "/v1/sql", "SELECT 1", user="nobody")
    after = figures()
    for name in ["fulmar_statement_seconds_count", "fulmar_logins_failed_total"]:
        assert after[name + '{protocol="http"}'] - before[name + '{protocol="http"}'] == 1
    for word in ["connections", "cache", "memory", "memtable", "refused", "rows"]:
        assert any(word in name for name in after)
