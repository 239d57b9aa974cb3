"""What Postgres's drivers and users take for granted."""

import asyncio
from contextlib import closing
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import psycopg
import psycopg2
import pytest
from postgres_clients import connect, connect_asyncpg, login, psql

LATE = datetime(2024, 1, 1, 23, 30, tzinfo=timezone.utc)


def test_psycopg2_values_come_back(server):
    table = server.table("b BYTEA, bs BYTEA[], ns INT[], x DECIMAL(30, 20), xs DECIMAL(30, 20)[]")
    long = Decimal("0.12345678901234567891")
    rows = [(b"\0\xff\\", [b"\0"], [], Decimal("1E+5"), [long]), (b"", [], [1], -long, [])]
    with closing(psycopg2.connect(**login(server), dbname="fulmar")) as pg, pg.cursor() as cursor:
        cursor.executemany(f"INSERT INTO {table} VALUES (%s, %s, %s, %s, %s)", rows)
        pg.commit()
        pg.autocommit = True
        for row in rows * 4:
            cursor.execute(f"SELECT * FROM {table} WHERE b = %s", row[:1])
            [(b, bs, *rest)] = cursor.fetchall()
            assert (bytes(b), [bytes(item) for item in bs], *rest) == row
        cursor.execute(f"SELECT count(*) FROM {table} WHERE 1 = ANY(%s)", ([],))
        assert cursor.fetchall() == [(0,)]


def copied(server, columns, options, pieces):
    table = server.table(columns)
    with connect(server) as pg:
        with pg.cursor().copy(f"COPY {table} FROM STDIN {options}") as copy:
            for piece in pieces:
                copy.write(piece)
        return pg.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
@pytest.mark.parametrize(
    ("options", "lines"),
    [("(FORMAT csv, HEADER)", ["a,b", '1,"x\r\n"', "2,y"]), ("", ["1\tx\\\r\\\n", "2\ty"])],
)
def test_copy_takes_any_line_end(server, end, options, lines):
    text = end.join(lines)
    for pieces in [[text], [text + end], list(text + end)]:
        assert copied(server, "a INT, b TEXT", options, pieces) == [(1, "x\r\n"), (2, "y")]


@pytest.mark.parametrize("text", ["a\nb\rc\n", "a\rb\nc\r"])
def test_copy_refuses_mixed_line_ends(server, text):
    with pytest.raises(psycopg.errors.BadCopyFileFormat, match="row 2.*unlike the first"):
        copied(server, "a TEXT", "", [text])


def test_copy_reads_exponents_and_times_without_seconds(server):
    text = "-1E-10\t2024-01-01 23:30+00\n1E+5\t2024-01-01 23:30\n"
    rows = copied(server, "x DECIMAL(38, 10), at TIMESTAMPTZ", "", [text])
    assert rows == [(Decimal("-1E-10"), LATE), (Decimal("1E+5"), LATE)]


def test_columns_have_the_names_that_postgres_gives(server):
    table = server.table('at TIMESTAMP, "sum(x)" INT')
    queries = {
        f"SELECT count(*), max(at)::DATE, 1, 1, '1'::INT, 2 AS \"a.b\" FROM {table}": [
            *["count", "max", "?column?", "?column?", "int4", "a.b"]
        ],
        f"SELECT date_trunc('day', at), *, at::DATE, \"sum(x)\" + 1 FROM {table}": [
            *["date_trunc", "at", "sum(x)", "at", "?column?"]
        ],
        "WITH w AS (SELECT 1 AS n) SELECT (SELECT min(n) FROM w) UNION SELECT 2": ["min"],
    }

    async def described(query):
        pg = await connect_asyncpg(server)
        attributes = (await pg.prepare(query)).get_attributes()
        await pg.close()
        return [attribute.name for attribute in attributes]

    with connect(server) as pg:
        for query, names in queries.items():
            for _ in range(3):
                assert [column.name for column in pg.execute(query).description] == names
            assert asyncio.run(described(query)) == names
    copy = f"COPY (SELECT count(*) FROM {table}) TO STDOUT (FORMAT csv, HEADER)"
    assert psql(server, copy) == ["count", "0"]


def test_times(server):
    table = server.table("at TIMESTAMPTZ")
    server.sql(f"INSERT INTO {table} VALUES ('2024-01-01 23:30Z')")
    tokyo = f"SELECT at AT TIME ZONE 'Asia/Tokyo', date(at) FROM {table}"
    assert psql(server, tokyo) == ["2024-01-02 08:30:00|2024-01-01"]

    async def later():
        pg = await connect_asyncpg(server)
        value = await pg.fetchval(f"SELECT at + $1 FROM {table}", timedelta(hours=1))
        await pg.close()
        return value

    assert asyncio.run(later()) == LATE + timedelta(hours=1)
    with connect(server) as pg:
        for minute, count in [("23:29", 1), ("23:30", 0)] * 3:
            query = f"SELECT count(*) FROM {table} WHERE at > %s"
            assert pg.execute(query, [f"2024-01-01 {minute}"]).fetchall() == [(count,)]
