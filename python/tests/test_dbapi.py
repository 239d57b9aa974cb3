"""`fulmar.dbapi`."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest

import fulmar
from fulmar import dbapi

INSERT = "INSERT INTO t (id, name) VALUES (?, ?)"


@pytest.fixture
def connection(db):
    db.sql("CREATE TABLE t (id INT NOT NULL, name TEXT, price DECIMAL(6, 2), at TIMESTAMPTZ)")
    connection = dbapi.connect(db)
    yield connection
    connection.close()


def committed(db):
    return [n for (n,) in db.sql("SELECT id FROM t ORDER BY id").fetchall()]


def test_rows_are_described_and_fetched(connection):
    cursor = connection.cursor()
    assert (cursor.description, cursor.rowcount) == (None, -1)
    cursor.executemany(INSERT, ((n, f"#{n}") for n in range(5)))
    assert (cursor.description, cursor.rowcount) == (None, 5)
    with pytest.raises(dbapi.ProgrammingError):
        cursor.fetchone()
    assert cursor.execute("UPDATE t SET price = $p WHERE id < 2", {"p": 1.5}).rowcount == 2
    cursor.execute("SELECT * FROM t ORDER BY id")
    assert [column[0] for column in cursor.description] == ["id", "name", "price", "at"]
    codes = [column[1] for column in cursor.description]
    assert codes == [dbapi.NUMBER, dbapi.STRING, dbapi.NUMBER, dbapi.DATETIME]
    assert codes[0] != dbapi.STRING
    assert (cursor.description[2][4:], cursor.rowcount) == ((6, 2, True), 5)
    assert cursor.fetchone() == (0, "#0", Decimal("1.50"), None)
    assert [len(cursor.fetchmany()), len(cursor.fetchmany(2)), len(list(cursor))] == [1, 2, 1]
    assert (cursor.fetchone(), cursor.fetchall()) == (None, [])
    values = (dbapi.Binary(b"\0"), dbapi.Date(2026, 5, 1), dbapi.Time(12, 30, 0))
    assert connection.execute("SELECT ?, ?, ?", values).fetchall() == [values]


def test_a_write_begins_a_transaction_and_a_read_does_not(db, connection):
    assert connection.execute("SELECT * FROM t").fetchall() == []
    db.sql("INSERT INTO t (id) VALUES (1)")
    connection.execute("/* first */ " + INSERT, (2, "two"))
    assert (committed(db), connection.execute("SELECT * FROM t").rowcount) == ([1], 2)
    connection.rollback()
    connection.execute(INSERT, (3, "three"))
    connection.commit()
    connection.execute(INSERT, (4, "four"))
    connection.close()
    assert committed(db) == [1, 3]
    dbapi.connect(db, autocommit=True).execute(INSERT, (5, "five"))
    assert committed(db) == [1, 3, 5]


def test_a_with_block_commits_unless_it_fails_and_closes(tmp_path):
    with dbapi.connect(tmp_path / "db") as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE t AS SELECT 1 AS id")
    for use in connection.cursor, connection.commit, cursor.fetchall:
        with pytest.raises(dbapi.InterfaceError):
            use()
    with pytest.raises(KeyError), dbapi.connect(tmp_path / "db") as connection:
        connection.execute("DELETE FROM t")
        raise KeyError
    assert committed(fulmar.connect(tmp_path / "db")) == [1]


@pytest.mark.parametrize(
    ("sql", "raised"),
    [
        ("SELEC 1", dbapi.ProgrammingError),
        ("SELECT 'unended", dbapi.ProgrammingError),
        ("SELECT * FROM nowhere", dbapi.ProgrammingError),
        ("SELECT ?", dbapi.ProgrammingError),
        ("SELECT 1 / 0", dbapi.DataError),
        ("SELECT 'x'::INT", dbapi.DataError),
        ("INSERT INTO t (id) VALUES (NULL)", dbapi.IntegrityError),
        ("SELECT * FROM t FOR UPDATE", dbapi.NotSupportedError),
    ],
)
def test_errors_have_their_classes(connection, sql, raised):
    with pytest.raises(raised) as caught:
        connection.execute(sql)
    assert isinstance(caught.value, dbapi.DatabaseError)
    assert caught.value.kind in ("invalid", "unsupported")


def test_a_commit_that_fails_says_so(db, connection):
    connection.execute(INSERT, (1, "one"))
    with pytest.raises(dbapi.DataError):
        connection.execute("SELECT 1 / 0")
    with pytest.raises(dbapi.InternalError):
        connection.commit()
    db.sql("INSERT INTO t (id) VALUES (2)")
    connection.execute("DELETE FROM t")
    db.sql("UPDATE t SET id = 3")
    with pytest.raises(dbapi.OperationalError) as caught:
        connection.commit()
    assert (caught.value.kind, committed(db)) == ("conflict", [3])


@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("last", [(None, "null"), (1, "two", "many"), (1,)])
def test_executemany_adds_all_or_none(db, connection, autocommit, last):
    connection.autocommit = autocommit
    connection.execute(INSERT, (-1, "before"))
    with pytest.raises(dbapi.DatabaseError):
        connection.cursor().executemany(INSERT, [(n, "") for n in range(2050)] + [last])
    connection.commit()
    assert committed(db) == [-1]


def test_executemany_runs_a_plain_insert_for_many_rows_at_once(db, connection):
    rows = [(n, "it's ?" if n % 2 else None) for n in range(5000)]
    assert connection.cursor().executemany(INSERT + ";", rows).rowcount == 5000
    assert len(db.sql("SELECT * FROM system.queries WHERE query LIKE 'INSERT%'")) == 3
    assert connection.execute("SELECT id, name FROM t ORDER BY id").fetchall() == rows
    union = "INSERT INTO t (id) SELECT -1 UNION ALL VALUES (?)"
    assert connection.cursor().executemany(union, [(1,), (2,)]).rowcount == 4
    assert connection.cursor().executemany("DELETE FROM t WHERE id = ?", [[-1], [9]]).rowcount == 3


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_and_polars_read_through_it(connection):
    at = dt.datetime(2026, 5, 1, 12, tzinfo=dt.timezone.utc)
    connection.execute("INSERT INTO t VALUES (1, 'one', 1.5, ?), (2, NULL, 2, ?)", (at, at))
    query = "SELECT id, name, at FROM t WHERE id = ?"
    expected = [{"id": 1, "name": "one", "at": at}]
    assert pd.read_sql(query, connection, params=(1,)).to_dict("records") == expected
    assert [len(part) for part in pd.read_sql("FROM t", connection, chunksize=1)] == [1, 1]
    options = {"parameters": (1,)}
    assert pl.read_database(query, connection, execute_options=options).to_dicts() == expected
    assert pl.read_database("SELECT id FROM t WHERE id > 2", connection).columns == ["id"]


def test_autocommit_cannot_hide_an_open_transaction(connection):
    connection.execute(INSERT, (1, "one"))
    with pytest.raises(dbapi.InterfaceError, match="commit or roll back"):
        connection.autocommit = True
