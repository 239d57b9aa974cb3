"""Every type over the Postgres wire: as results, as parameters, and through COPY."""

import asyncio
import math
import random
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from postgres_clients import Wire, connect, connect_asyncpg, psql, sqlstate

UTC = timezone.utc
WIDE = Decimal("-" + "9" * 56 + "." + "0" * 19 + "1")
AWKWARD = ["", "NULL", "\\N", "\\.", 'a,"b"\\{c}', " é\t\r\n🐦 "]

# A column's type, and values that it must keep exactly.
PLAIN = {
    "BOOLEAN": [True, False],
    "TINYINT": [-128, 127],
    "SMALLINT UNSIGNED": [65535],
    "INT": [-(2**31), 0],
    "INT UNSIGNED": [2**32 - 1],
    "BIGINT": [-(2**63), 2**63 - 1],
    "BIGINT UNSIGNED": [2**64 - 1, 0, 10000],
    "REAL": [1.5, math.inf],
    "DOUBLE": [0.1, 1e300, 5e-324, -math.inf, 3.0],
    "DECIMAL(10, 3)": [Decimal("-0.001"), Decimal("0.000"), Decimal("1000000.500")],
    "DECIMAL(38, 0)": [Decimal("9" * 38)],
    "DECIMAL(76, 20)": [WIDE],
    "TEXT": AWKWARD,
    "BYTEA": [b"", b"\0\xff\\x"],
    "DATE": [date(1, 1, 2), date(1969, 12, 31), date(9999, 12, 30)],
    "TIME": [time(0), time(23, 59, 59, 999990)],
    "TIMESTAMP": [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2025, 1, 2)],
    "TIMESTAMP(6)": [datetime(9999, 1, 1, 0, 0, 0, 1)],
    "TIMESTAMPTZ": [datetime(1890, 1, 1, tzinfo=UTC), datetime(2025, 7, 1, 1, 2, 3, 4, UTC)],
    "INTERVAL": [timedelta(0), timedelta(days=-3, seconds=3661.5), timedelta(days=1)],
    "INT[]": [[], [1, None, -3]],
    "TEXT[]": [[*AWKWARD, None]],
    "BYTEA[]": [[b'"\\', b""]],
    "DECIMAL(10, 2)[]": [[Decimal("1.50"), Decimal("-22.25")]],
    "TIMESTAMPTZ[]": [[datetime(2025, 7, 1, tzinfo=UTC), None]],
}

# These travel as JSON: the type, a value in SQL, and the text.
NESTED = [
    ("INT[][]", "[[1, NULL], [], NULL, [3]]", "[[1,null],[],null,[3]]"),
    (
        "STRUCT<a DOUBLE, b TEXT, c BOOLEAN>",
        "{a: 'NaN'::DOUBLE, b: '\"\\', c: true}",
        r'{"a":"NaN","b":"\"\\","c":true}',
    ),
    (
        "STRUCT<n BIGINT UNSIGNED, day DATE>[]",
        "[{n: 18446744073709551615, day: DATE '2025-01-02'}]",
        '[{"n":18446744073709551615,"day":"2025-01-02"}]',
    ),
    ("MAP(INT, TEXT[])", "MAP {2: ['x'], 10: ['y']}", '{"2":["x"],"10":["y"]}'),
]


@pytest.fixture
def pg(server):
    with connect(server, options="-c TimeZone=Europe/Amsterdam") as connection:
        yield connection


@pytest.mark.parametrize("column", PLAIN)
def test_values_come_back_as_they_went(server, pg, column):
    table, values = server.table(f"n INT, v {column}"), [*PLAIN[column], None]
    select = f"SELECT v FROM {table} ORDER BY n"
    for style in "tb":
        pg.cursor().executemany(f"INSERT INTO {table} VALUES (%s, %{style})", enumerate(values))
        for binary in [False, True]:
            assert [v for (v,) in pg.execute(select, binary=binary)] == values
        for n, value in enumerate(values[:-1]):
            found = pg.execute(f"SELECT n FROM {table} WHERE v = %{style}", [value])
            assert found.fetchall() == [(n,)]
        pg.execute(f"TRUNCATE {table}")

    async def with_asyncpg():
        other = await connect_asyncpg(server)
        await other.executemany(f"INSERT INTO {table} VALUES ($1, $2)", list(enumerate(values)))
        assert [row["v"] for row in await other.fetch(select)] == values
        await other.close()

    asyncio.run(with_asyncpg())


def test_decimals_of_every_shape(pg):
    chance = random.Random(4)
    for _ in range(40):
        digits = "".join(chance.choices("0001239", k=chance.randint(1, 40)))
        value = Decimal(f"{chance.choice('+-')}{digits}e{chance.randint(-30, 30)}")
        for binary in [False, True]:
            assert pg.execute("SELECT %t, %b AS b", [value] * 2, binary=binary).fetchone() == (
                value,
                value,
            )


def test_text_is_as_postgres_writes_it(server):
    cases = {
        "'NaN'::DOUBLE": "NaN",
        "'-inf'::REAL": "-Infinity",
        "1e20::DOUBLE": "1e+20",
        "1.5e-7::DOUBLE": "1.5e-07",
        "0.1::REAL": "0.1",
        "arrow_cast(1200, 'Decimal128(5, -2)')": "1200",
        "INTERVAL '14 months -3 days 4 hours'": "1 year 2 mons -3 days +04:00:00",
        "arrow_cast(-90061, 'Duration(Second)')": "-25:01:01",
        "arrow_cast(-719528, 'Date32')": "0001-01-01 BC",
        "TIMESTAMP '1969-12-31 23:59:59.999999999'": "1969-12-31 23:59:59.999999",
        "arrow_cast('x', 'Dictionary(Int8, Utf8)')": "x",
        "arrow_cast([1, 2], 'FixedSizeList(2, UInt8)')": "{1,2}",
        "['a b', NULL, 'null']": '{"a b",NULL,"null"}',
        **{value: text for _, value, text in NESTED},
    }
    assert psql(server, "".join(f"SELECT {value};" for value in cases)) == list(cases.values())


@pytest.mark.parametrize(
    "column, text, code",
    [
        ("INT", "1.5", "22P02"),
        ("TINYINT", "300", "22"),
        ("DECIMAL(5, 1)", "1.25", "22"),
        ("DECIMAL(5, 1)", "1e999999999", "22"),
        ("REAL", "1e50", "22P02"),
        ("DATE", "2025-02-30", "22P02"),
        ("INT[]", "{1,", "22P02"),
        ("INT[][]", "[[1.5]]", "22P02"),
        ("STRUCT<a INT>", '{"b": 1}', "22P02"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(server, pg, column, text, code):
    table = server.table(f"v {column}")
    assert sqlstate(pg, f"INSERT INTO {table} VALUES (%s)", [text]).startswith(code)
    with pytest.raises(psycopg.DataError), pg.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        copy.write_row([text])
    assert server.sql(f"SELECT * FROM {table}") == []


def test_a_time_is_read_in_the_zone_of_the_session(pg):
    late = datetime(2025, 1, 1, 23, 30, tzinfo=UTC)
    assert pg.execute("SELECT date_part('day', %s)", [late]).fetchone() == (2,)
    for text in ["2025-01-02 00:30:00", "2025-01-01T23:30:00Z", "2025-01-01 14:00:00 -0930"]:
        assert pg.execute("SELECT %s::TIMESTAMPTZ", [text]).fetchone() == (late,)


def test_a_parameter_is_never_sql(pg):
    text = "'; SELECT current_user --"
    assert pg.execute("SELECT %s", [text]).fetchall() == [(text,)]
    assert pg.execute("SELECT 1 FROM pg_class WHERE relname = %s", [text]).fetchall() == []


@pytest.fixture(scope="module")
def everything(server):
    """A table with every type, and the definition of its columns."""
    kinds = [*PLAIN, *(column for column, _, _ in NESTED)]
    columns = ", ".join(["n INT"] + [f"c{index} {kind}" for index, kind in enumerate(kinds)])
    table, nested = server.table(columns), ", ".join(value for _, value, _ in NESTED)
    with connect(server) as pg:
        for n in range(len(AWKWARD)):
            row = [n] + [values[n % len(values)] for values in PLAIN.values()]
            pg.execute(f"INSERT INTO {table} VALUES ({'%s, ' * len(row)} {nested})", row)
        pg.execute(f"INSERT INTO {table} (n) VALUES (99)")
    return table, columns


@pytest.mark.parametrize(
    "options",
    [
        "",
        "(DELIMITER '|', NULL 'none', HEADER)",
        "CSV HEADER",
        "(FORMAT csv, QUOTE '''', ESCAPE '\\', DELIMITER ';')",
        "(FORMAT binary)",
    ],
)
def test_copy_out_and_in_again(server, pg, everything, options):
    source, target = everything[0], server.table(everything[1])
    with pg.cursor().copy(f"COPY {source} TO STDOUT {options}") as copy:
        data = b"".join(copy)
    with Wire(server) as wire:
        # A piece may end anywhere.
        pieces = [(b"d", data[at : at + 1]) for at in range(len(data))]
        wire.send((b"Q", f"COPY {target} FROM STDIN {options}\0".encode()), *pieces, (b"c", b""))
        assert wire.replies() == ["G", "C COPY 7", "Z I"]
    rows = [server.sql(f"SELECT * FROM {table} ORDER BY n") for table in [source, target]]
    assert rows[0] == rows[1]


def test_copy_agrees_with_clients(server, pg):
    table = server.table("n INT, t TEXT, kept INT DEFAULT 7")
    rows = list(enumerate([*AWKWARD, None] * 3000))
    for options in ["", "(FORMAT binary)"]:
        with pg.cursor().copy(f"COPY {table} (n, t) FROM STDIN {options}") as copy:
            copy.set_types(["int4", "text"])
            for row in rows:
                copy.write_row(row)
        out = f"COPY (SELECT n, t FROM {table} WHERE kept = 7 ORDER BY n) TO STDOUT {options}"
        with pg.cursor().copy(out) as copy:
            copy.set_types(["int4", "text"])
            assert list(copy.rows()) == rows
        pg.execute(f"TRUNCATE {table}")

    async def with_asyncpg():
        other = await connect_asyncpg(server)
        assert await other.copy_records_to_table(table, records=[(0, "a", 1)]) == "COPY 1"
        await other.close()

    asyncio.run(with_asyncpg())
    script = f'COPY {table} FROM STDIN CSV;\n1,"",\n2,"a\n""b""",3\n\\.\n'
    script += f"COPY {table} FROM STDIN;\n3\t\\x41\\101\\t\t\\N\n\\.\n"
    script += f"\\copy (SELECT * FROM {table} ORDER BY n) TO STDOUT\n"
    assert psql(server, script) == [
        *["COPY 2", "COPY 1"],
        *["0\ta\t1", "1\t\t\\N", '2\ta\\n"b"\t3', "3\tAA\\t\t\\N"],
    ]


@pytest.mark.parametrize(
    "ending, code",
    [
        ([(b"d", b"1\n"), (b"c", b"")], "22P04"),
        ([(b"d", b"1,2,3\n"), (b"c", b"")], "22P04"),
        ([(b"d", b'1,"open\n'), (b"c", b"")], "22P04"),
        ([(b"d", b"x,y\n"), (b"c", b"")], "22P02"),
        ([(b"d", b"1,\xff\n"), (b"c", b"")], "22021"),
        ([(b"f", b"the client gave up\0")], "57014"),
    ],
)
def test_a_copy_that_fails_adds_nothing(server, ending, code):
    table = server.table("n INT, t TEXT")
    with Wire(server) as wire:
        start = (b"Q", f"COPY {table} FROM STDIN CSV\0".encode())
        wire.send(start, (b"d", b"1,a\n" * 20000), *ending, (b"Q", b"SELECT 1\0"))
        assert wire.replies() == ["G", f"E {code}", "Z I"]
        assert wire.replies() == ["T", "D", "C SELECT 1", "Z I"]
    assert server.sql(f"SELECT count(*) FROM {table}") == [[0]]
