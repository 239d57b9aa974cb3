"""`db.stream`."""

import signal
import subprocess
import sys
import threading

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import fulmar

# Eight petabytes.
HUGE = "SELECT value FROM range(1000000000000000)"
SILENT = f"{HUGE} WHERE value % 7 = 8"


def running(db):
    return len(db.sql("SELECT * FROM system.queries WHERE state = 'running'")) - 1


def test_batches_come_in_order_and_only_once(db):
    stream = db.stream("SELECT value AS n FROM range(?) ORDER BY n DESC", [30_000])
    assert (stream.columns, stream.schema.types) == (["n"], [pa.int64()])
    first = next(stream)
    assert isinstance(first, pa.RecordBatch) and 0 < len(first) < 30_000
    rest = pa.table(stream)
    assert first["n"].to_pylist() + rest["n"].to_pylist() == list(reversed(range(30_000)))
    with pytest.raises(fulmar.Error, match="has been read"):
        list(stream)
    with pytest.raises(fulmar.Error, match="has been read"):
        pa.table(stream)


def test_other_libraries_and_insert_read_a_stream(db):
    query = "SELECT value AS n FROM range(20000)"
    assert pl.DataFrame(db.stream(query))["n"].sum() == 199_990_000
    numbers = db.stream(query)  # noqa: F841
    assert duckdb.sql("SELECT sum(n) FROM numbers").fetchall() == [(199_990_000,)]
    db.sql("CREATE TABLE t (n BIGINT)")
    assert db.insert("t", db.stream(query)) == 20_000
    assert db.insert("t", db.stream("SELECT * FROM t")) == 20_000


def test_closing_or_dropping_cancels_the_query(db):
    with db.stream(HUGE) as stream:
        assert next(stream)["value"][0].as_py() == 0
        assert running(db) == 1
    assert running(db) == 0
    with pytest.raises(fulmar.Error, match="closed"):
        next(stream)
    reader = pa.RecordBatchReader.from_stream(db.stream(HUGE))
    assert len(reader.read_next_batch()) > 0 and running(db) == 1
    del reader
    assert running(db) == 0


def test_another_thread_can_close_a_stream_that_is_being_read(db):
    stream = db.stream(SILENT)
    threading.Timer(0.1, stream.close).start()
    with pytest.raises(fulmar.Error, match="closed"):
        next(stream)
    assert running(db) == 0


@pytest.mark.parametrize("read", [list, pa.table])
def test_ctrl_c_cancels_it(db, read):
    stream = db.stream(SILENT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            read(stream)
        except Exception:
            # pyarrow has an error of its own, and the interrupt follows.
            threading.Event().wait(5)
    assert running(db) == 0


def test_an_error_amid_the_rows_is_raised_and_never_looks_like_the_end(db):
    db.sql("SET datafusion.execution.target_partitions = 1")
    failing = "SELECT 1 / (50000 - value) FROM range(100000)"
    stream = db.stream(failing)
    assert len(next(stream)) > 0
    with pytest.raises(fulmar.Error, match="(?i)by zero"):
        list(stream)
    with pytest.raises(fulmar.Error, match="failed"):
        next(stream)
    with pytest.raises(pa.ArrowException, match="(?i)by zero"):
        pa.table(db.stream(failing))
    with pytest.raises(pa.ArrowException, match="(?i)cannot cast"):
        pa.table(db.stream("SELECT (chr(0) || value)::INT FROM range(3)"))


def test_a_stream_keeps_its_snapshot(db):
    db.sql("CREATE TABLE t AS SELECT value AS n FROM range(50000)")
    stream = db.stream("SELECT * FROM t")
    db.sql("TRUNCATE t")
    assert sum(map(len, stream)) == 50_000


def test_what_a_library_has_left_does_not_pass_for_the_whole(db):
    stream = db.stream(HUGE)
    pa.RecordBatchReader.from_stream(stream).read_next_batch()
    for read in pa.table, list:
        with pytest.raises(fulmar.Error, match="has been read"):
            read(stream)


def test_a_process_ends_while_a_library_reads_ahead(tmp_path):
    script = """
import fulmar, pyarrow, pyarrow.dataset
reader = pyarrow.RecordBatchReader.from_stream(fulmar.connect("db").stream("FROM range(500000)"))
print(len(pyarrow.dataset.Scanner.from_batches(reader).head(1)))"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=60) == b"1\n"
    )
