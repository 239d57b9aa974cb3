"""Inserting Python's own values, idempotency keys, and new columns."""

import datetime as dt
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import fulmar


def test_dicts_and_tuples_keep_their_values(db):
    db.sql(
        "CREATE TABLE t (n BIGINT UNSIGNED, f DOUBLE, s TEXT, b BYTEA, ok BOOLEAN, d DATE, "
        "local TIMESTAMP, at TIMESTAMPTZ, l DOUBLE[], p STRUCT<x INT, y TEXT>, m DECIMAL(30, 2))"
    )
    at = dt.datetime(1969, 12, 31, 23, 59, 59, 999_999, dt.timezone(dt.timedelta(hours=-5)))
    full = (2**64 - 1, 1.5, "é", b"\0", True, dt.date(1, 1, 1), at.replace(tzinfo=None), at)
    full += ([1, 2.5, None], {"x": 1, "y": None}, Decimal("1.25"))
    other = (1, 2, *[None] * 6, [], None, 10**25)
    names = db.sql("SELECT * FROM t").columns
    assert db.insert("t", [full, other]) == 2
    assert db.insert("t", [dict(zip(names, row, strict=True)) for row in (full, other)]) == 2
    assert db.insert("t", dict(zip(names, full, strict=True))) == 1
    assert db.insert("t", []) == 0
    assert db.sql("SELECT * FROM t ORDER BY n").fetchall() == [other] * 2 + [full] * 3


def test_a_missing_key_gets_its_default_row_by_row(db):
    db.sql("CREATE TABLE t (n INT, s TEXT DEFAULT 'none')")
    db.insert("t", [{"n": 1, "s": "a"}, {"n": 2}, {"s": None, "n": "3"}, {}])
    expected = [(1, "a"), (2, "none"), (3, None), (None, "none")]
    assert db.sql("SELECT * FROM t ORDER BY n").fetchall() == expected


def test_a_bad_row_is_named_and_adds_nothing(db):
    db.sql("CREATE TABLE t (n INT NOT NULL, l INT[])")
    endless = []
    endless.append(endless)
    for row, message in [
        ({"n": "x"}, "column `n` of `t`, row 10001"),
        ({"n": 1.5}, "column `n` of `t`, row 10001"),
        ({"n": None}, "column `n` of `t`, row 10001"),
        ({"n": object()}, "column `n`, row 10001"),
        ({"n": 1, "l": [1, "a"]}, "column `l` of `t`, row 10001"),
        ({"n": 1, "l": endless}, "column `l`, row 10001: it is nested"),
        ({"l": [1]}, "lack column `n`"),
        ({"n": 1, "m": 1}, "row 10001.* no column `m`"),
        ({1: 1}, "row 10001 has a key that is not text"),
    ]:
        with pytest.raises(fulmar.Error, match=message):
            db.insert("t", [{"n": 1}] * 10_000 + [row, {"n": 2}])
    with pytest.raises(fulmar.Error, match="row 2 has 1"):
        db.insert("t", [(1, None), (2,)])
    with pytest.raises(TypeError, match="row 2 is a tuple"):
        db.insert("t", [{"n": 1}, (1, None)])
    assert db.sql("SELECT count(*) FROM t").fetchall() == [(0,)]


def test_rows_need_no_pyarrow(tmp_path):
    script = f"""
import datetime, sys
sys.modules["pyarrow"] = None
import fulmar
db = fulmar.connect({str(tmp_path / "db")!r})
db.sql("CREATE TABLE t (at TIMESTAMP, l INT[])")
db.insert("t", {{"at": datetime.datetime.now(), "l": [1]}})
db.sql("INSERT INTO t VALUES (?, ?)", [datetime.datetime.now(), [2]])
assert len(db.sql("SELECT * FROM t")) == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("rows", [1, 1_000_000])
def test_a_retry_adds_nothing_even_after_a_restart(tmp_path, rows):
    data = pa.table({"n": range(rows), "s": ["some text of a fair length"] * rows})
    for is_repeat, then in [(False, "SELECT 1"), (True, "CHECKPOINT"), (True, "SELECT 1")]:
        with fulmar.connect(tmp_path / "db") as db:
            db.sql("CREATE TABLE IF NOT EXISTS t (n BIGINT, s TEXT, at TIMESTAMP DEFAULT now())")
            count = db.insert("t", data, idempotency_key="k")
            assert (count, count.is_repeat) == (rows, is_repeat)
            assert db.sql("SELECT count(*) FROM t").fetchall() == [(rows,)]
            db.sql(then)


def test_a_key_belongs_to_one_write_of_one_table(db):
    for table in "tu":
        db.sql(f"CREATE TABLE {table} (a INT, b INT)")
        assert not db.insert(table, {"a": 1, "b": None}, idempotency_key="k").is_repeat
    assert db.insert("t", {"b": None, "a": 1}, idempotency_key="k").is_repeat
    with pytest.raises(fulmar.Error, match="other contents"):
        db.insert("t", {"a": None, "b": 1}, idempotency_key="k")
    with pytest.raises(fulmar.Error, match="row 1"):
        db.insert("t", {"a": "bad"}, idempotency_key="refused")
    assert not db.insert("t", {"a": 2}, idempotency_key="refused").is_repeat
    insert = "INSERT INTO t (a) WITH (idempotency_key = ?) VALUES (?)"
    assert [db.sql(insert, ["sql", 3]).is_repeat for _ in range(2)] == [False, True]
    assert db.sql("SELECT a FROM t ORDER BY a").fetchall() == [(1,), (2,), (3,)]
    db.sql("CREATE OR REPLACE TABLE t (a INT)")
    assert not db.insert("t", {"a": 1}, idempotency_key="k").is_repeat


def test_a_copy_is_repeated_even_when_its_file_is_gone(db, tmp_path):
    db.sql("CREATE TABLE t (n INT)")
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    copy = f"COPY t FROM '{tmp_path}/a.csv' (idempotency_key 'a')"
    assert not db.sql(copy).is_repeat
    (tmp_path / "a.csv").unlink()
    again = db.sql(copy)
    assert (again.is_repeat, again.fetchall()) == (True, [(2,)])


def test_a_table_that_opts_in_grows_columns(db):
    db.sql("CREATE TABLE t (n INT) WITH (new_columns = true)")
    with pytest.raises(fulmar.Error, match="row 2"):
        db.insert("t", [{"n": 1, "typo": 1}, {"n": "x"}])
    db.insert("t", [{"n": 1, "later": None}, {"N": 2, "tags": ["a"]}])
    assert db.sql("SELECT * FROM t").columns == ["n", "tags"]
    db.insert("t", pa.table({"n": [3], "later": [1.5]}))
    expected = [(1, None, None), (2, ["a"], None), (3, None, 1.5)]
    assert db.sql("SELECT * FROM t ORDER BY n").fetchall() == expected
    with pytest.raises(fulmar.Error, match="until a table has 1000"):
        db.insert("t", {f"c{n}": n for n in range(998)})
    assert db.insert("t", {f"c{n}": n for n in range(997)}) == 1


def test_rows_from_many_threads_succeed_or_fail_each_by_itself(db):
    for table in "tu":
        db.sql(f"CREATE TABLE {table} (n INT, s TEXT DEFAULT 'none')")

    def insert(n):
        row = [{"n": n}, {"n": n, "s": 1}, {"n": n, "s": 1.5}][n % 3]
        try:
            return db.insert("tu"[n % 2], {"n": "bad"} if n % 100 == 99 else row)
        except fulmar.Error as error:
            return str(error)

    with ThreadPoolExecutor(32) as threads:
        answers = list(threads.map(insert, range(1200)))
    good = [n for n in range(1200) if n % 100 != 99]
    assert [n for n, answer in enumerate(answers) if answer == 1] == good
    assert all("row 1:" in answer for answer in answers[99::100])
    found = db.sql("SELECT * FROM t UNION ALL SELECT * FROM u ORDER BY n").fetchall()
    assert found == [(n, ["none", "1", "1.5"][n % 3]) for n in good]


def test_rows_with_varying_keys_keep_their_values_and_their_numbers(db):
    names = [f"c{n}" for n in range(40)]
    columns = (f"{name} INT" + " DEFAULT -1" * (at % 2) for at, name in enumerate(names))
    db.sql(f"CREATE TABLE t (n INT, {', '.join(columns)})")
    rows = [{"n": n, names[n % 40]: n, names[n * n % 37]: None} for n in range(9000)]
    for bad, message in [({"c3": "x"}, "`c3` of `t`, row 8501"), ({"z": 1}, "row 8501.*`z`")]:
        with pytest.raises(fulmar.Error, match=message):
            db.insert("t", [*rows[:8500], bad, *rows[8500:]])
    db.insert("t", rows)
    defaults = {"n": None} | {name: -1 if at % 2 else None for at, name in enumerate(names)}
    expected = [tuple((defaults | row).values()) for row in rows]
    assert db.sql("SELECT * FROM t ORDER BY n").fetchall() == expected


def test_a_value_does_not_depend_on_its_neighbours(db):
    db.sql("CREATE TABLE t (n INT, s TEXT, l TEXT[], p STRUCT<x TEXT>)")
    values = [1, 2.5, Decimal("1.5"), Decimal("1.255"), 2**53 + 1, None, "a"]
    db.insert("t", [(n, value, [value, 0.5], {"x": value}) for n, value in enumerate(values)])
    texts = [None if value is None else str(value) for value in values]
    expected = [(text, [text, "0.5"], {"x": text}) for text in texts]
    assert db.sql("SELECT s, l, p FROM t ORDER BY n").fetchall() == expected
    db.sql("CREATE TABLE u (at TIME)")
    with pytest.raises(fulmar.Error, match="row 2: a time of day cannot keep its time zone"):
        db.insert("u", [(dt.time(1, 2),), (dt.time(1, 2, tzinfo=dt.timezone.utc),)])


@pytest.mark.parametrize("between", [0, 9000])
def test_a_new_column_has_room_for_all_the_values(db, between):
    db.sql("CREATE TABLE t (n INT) WITH (new_columns = true)")
    first = {"n": 1, "p": 10, "d": Decimal("1.5")}
    db.insert("t", [first, *[{"p": 0}] * between, {"n": 2, "p": 10.5}])
    db.insert("t", {"n": 3, "l": [], "o": {}, "d": Decimal("1200.25")})
    db.insert("t", {"n": 4, "l": [1], "o": {"a": 1}})
    assert db.sql("SELECT * FROM t WHERE n > 0 ORDER BY n").fetchall() == [
        (1, 10, Decimal("1.5"), None, None),
        (2, 10.5, None, None, None),
        (3, None, Decimal("1200.25"), None, None),
        (4, None, None, [1], {"a": 1}),
    ]


def test_a_key_compares_values_and_not_their_layout(db):
    db.sql("CREATE TABLE t (s TEXT, l INT[], p STRUCT<x INT, y INT>, b BYTEA)")
    unlike = [("p", {"x": 1}, {"y": 1}), ("l", [], None), ("l", [1], [1, None]), ("s", "", None)]
    for key, (name, one, other) in enumerate(unlike):
        db.insert("t", {name: one}, idempotency_key=str(key))
        with pytest.raises(fulmar.Error, match="other contents"):
            db.insert("t", {name: other}, idempotency_key=str(key))
    texts = pa.array(["x", "a text of more than twelve bytes"])
    alike = [texts, texts.cast(pa.string_view()), texts.dictionary_encode()]
    counts = [db.insert("t", pa.table({"s": it}), idempotency_key="k") for it in alike]
    assert [count.is_repeat for count in counts] == [False, True, True]
    insert = "INSERT INTO t (b) WITH (idempotency_key = ?) VALUES (?)"
    one, other = b"order-2027-0001", b"order-2027-0002"
    repeats = [db.sql(insert, [key, one]).is_repeat for key in (one, other, one)]
    assert repeats == [False, False, True]
    with pytest.raises(fulmar.Error, match="other contents"):
        db.sql(insert, [one, other])
