import datetime as dt
import multiprocessing
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fulmar

ENDLESS = "SELECT max(value) FROM generate_series(1, 1000000000000000)"


@pytest.fixture
def people(db):
    db.sql("CREATE TABLE people (id BIGINT NOT NULL, name TEXT)")
    return db


def rows_of(db):
    return db.sql("SELECT * FROM people ORDER BY id").fetchall()


def test_a_result_converts_any_number_of_times_and_outlives_its_database(people):
    assert people.sql("INSERT INTO people VALUES (1, 'Åse'), (2, NULL)").fetchall() == [(2,)]
    result = people.sql("SELECT * FROM people ORDER BY id")
    people.close()
    expected = {"id": [1, 2], "name": ["Åse", None]}
    assert (len(result), result.columns) == (2, ["id", "name"])
    assert result.fetchall() == [(1, "Åse"), (2, None)]
    assert pa.table(result).to_pydict() == result.to_arrow().to_pydict() == expected
    assert result.to_polars().to_dict(as_series=False) == expected
    assert result.to_pandas().fillna("-").to_dict("list") == {"id": [1, 2], "name": ["Åse", "-"]}
    assert "| 2  | NULL |" in repr(result)


def test_empty_results_keep_their_columns(people):
    assert pa.table(people.sql("SELECT id FROM people")).schema.types == [pa.int64()]
    assert people.sql("DROP TABLE people").fetchall() == []


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        2**64 - 1,
        10**30,
        1.5,
        "'); DROP TABLE people; --",
        b"\x00\xff",
        Decimal("-12.50"),
        dt.date(2024, 2, 29),
        dt.time(1, 2, 3, 4),
        dt.datetime(2024, 2, 29, 1, 2, 3, 4),
        dt.datetime(2024, 2, 29, 1, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        dt.timedelta(days=1, microseconds=1),
        [1, 2],
        np.int32(7),
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_went_in(db, value):
    assert db.sql("SELECT ? AS v", [value]).fetchall() == [(value,)]


def test_parameters_by_position_and_by_name(people):
    people.sql("INSERT INTO people VALUES ($2, $1)", ("Ann", 1))
    assert people.sql("SELECT name FROM people WHERE id = $id", {"id": 1}).fetchall() == [("Ann",)]
    for params in ([], [object()], [10**40]):
        with pytest.raises(fulmar.Error):
            people.sql("SELECT ?", params)
    with pytest.raises(TypeError, match="list, a tuple or a dict"):
        people.sql("SELECT ?", "a")


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        pa.record_batch,
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, index=[7, 3]),
        lambda columns: pa.record_batch(columns).to_struct_array(),
    ],
)
def test_insert_takes_whatever_exports_arrow(people, make):
    assert people.insert("people", make({"name": ["Ann", None], "id": [1, 2]})) == 2
    assert rows_of(people) == [(1, "Ann"), (2, None)]


def test_insert_reads_a_stream_on_the_calling_thread(people):
    source = sqlite3.connect(":memory:")
    ids = (source.execute("SELECT ?", [n]).fetchone() for n in range(5))
    batches = (pa.record_batch({"id": list(row)}) for row in ids)
    reader = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches)
    assert people.insert("people", reader) == 5


def test_an_insert_that_fails_adds_nothing(people):
    def batches():
        yield pa.record_batch({"id": [1]})
        raise ValueError("the source broke")

    broken = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
    for data, message in [
        (broken, "the source broke"),
        (pa.table({"id": [1, None]}), "id"),
        (pa.table({"id": [1], "age": [2]}), "age"),
        (pa.array([1]), "not a table"),
        (pa.chunked_array([[1]]), "not a table"),
    ]:
        with pytest.raises(fulmar.Error, match=message):
            people.insert("people", data)
    with pytest.raises(TypeError, match="does not export Arrow"):
        people.insert("people", "rows")
    assert rows_of(people) == []


def test_errors_are_raised_at_once_with_their_kind(db):
    for statement in ["SELEC 1", "SELECT * FROM nowhere", "SELECT 1 / value FROM range(2)"]:
        with pytest.raises(fulmar.Error) as raised:
            db.sql(statement)
        assert raised.value.kind == "invalid"
    db.close()
    with pytest.raises(fulmar.Error) as raised:
        db.sql("SELECT 1")
    assert raised.value.kind == "closed"


def test_rows_survive_and_one_connection_writes_at_a_time(people, tmp_path):
    people.sql("INSERT INTO people VALUES (1, 'Ann')")
    with fulmar.connect(str(tmp_path / "db"), {"fulmar.cache_size": "16MB"}) as second:
        assert rows_of(second) == [(1, "Ann")]
        with pytest.raises(fulmar.Error) as raised:
            second.sql("INSERT INTO people VALUES (2, 'Bo')")
        assert raised.value.kind == "locked"
        people.close()
        second.sql("INSERT INTO people VALUES (2, 'Bo')")
    with pytest.raises(fulmar.Error, match="fulmar.nope"):
        fulmar.connect(tmp_path / "db", {"fulmar.nope": 1})


def test_a_connection_that_is_dropped_lets_another_write(tmp_path):
    for n in range(5):
        fulmar.connect(tmp_path / "db").sql(f"CREATE TABLE t{n} AS SELECT 1 AS n")
    assert len(fulmar.connect(tmp_path / "db").sql("SELECT * FROM system.tables")) == 5


def test_threads_share_a_connection_and_see_their_own_writes(people):
    def write_then_read(n):
        people.insert("people", pa.table({"id": [n]}))
        return people.sql("SELECT id FROM people WHERE id = ?", [n]).fetchall()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(write_then_read, range(64))) == [[(n,)] for n in range(64)]


@pytest.mark.parametrize("partitions", [1, 4])
def test_ctrl_c_cancels_a_query_while_other_threads_run(db, partitions):
    db.sql(f"SET datafusion.execution.target_partitions = {partitions}")
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer needs the GIL to send its signal.
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        db.sql(ENDLESS)
    assert db.sql("SELECT 1").fetchall() == [(1,)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_must_connect_again(people, tmp_path):
    people.sql("INSERT INTO people VALUES (1, 'Ann')")

    def child():
        with pytest.raises(fulmar.Error, match="forked"):
            rows_of(people)
        assert rows_of(fulmar.connect(tmp_path / "db")) == [(1, "Ann")]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_slices_of_nested_columns_keep_their_rows(db):
    db.sql("CREATE TABLE t (s STRUCT<a STRUCT<b BIGINT>>, l STRUCT<a STRUCT<b BIGINT>>[])")
    values = [{"a": {"b": n}} for n in range(6)]
    values[2] = None
    pairs = pa.array([[value, value] for value in values], pa.list_(pa.array(values).type, 2))
    table = pa.table({"s": values, "l": pairs}).slice(1, 3)
    db.insert("t", table)
    db.insert("t", table.to_batches()[0].to_struct_array().slice(1))
    expected = [(value, [value, value]) for value in values[1:4] + values[2:4]]
    assert db.sql("SELECT * FROM t").fetchall() == expected


def test_a_polars_column_of_nothing_but_none_is_null(db):
    db.sql("CREATE TABLE t (n BIGINT, l BIGINT[], s STRUCT<a TEXT>)")
    db.insert("t", pl.DataFrame({"n": [None], "l": [[None]], "s": [{"a": None}]}))
    assert db.sql("SELECT * FROM t").fetchall() == [(None, [None], {"a": None})]


def test_a_panic_is_an_ordinary_error(db):
    db.sql("CREATE TABLE t (a BIGINT)")

    class Mismatched:
        """Its schema has a column that its array lacks, which Arrow's import asserts against."""

        def __arrow_c_array__(self):
            schema = pa.schema({"a": pa.int64(), "b": pa.int64()}).__arrow_c_schema__()
            return schema, pa.record_batch({"a": [1]}).__arrow_c_array__()[1]

    with pytest.raises(fulmar.Error) as raised:
        db.insert("t", Mismatched())
    assert raised.value.kind == "internal"


def test_a_transaction_takes_in_sql_and_insert(people):
    for end, kept in [("ROLLBACK", []), ("COMMIT", [(1, "a"), (2, "b")])]:
        people.sql("BEGIN")
        people.sql("INSERT INTO people VALUES (1, 'a')")
        people.insert("people", pa.table({"id": [2], "name": ["b"]}))
        people.sql(end)
        assert rows_of(people) == kept
