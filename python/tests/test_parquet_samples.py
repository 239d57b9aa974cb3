"""Files from many writers, in the folder FULMAR_PARQUET_SAMPLES, read as pyarrow reads them."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FOLDER = os.environ.get("FULMAR_PARQUET_SAMPLES")
SAMPLES = sorted(Path(FOLDER).glob("*.parquet")) if FOLDER else []


def values(column):
    """The rows as text, in which NaN equals NaN and -0.0 differs from 0.0."""
    try:
        return [repr(value) for value in column.to_pylist()]
    except OverflowError:  # A timestamp beyond Python's years.
        return values(column.cast(as_counts(column.type)))


def as_counts(struct):
    return pa.struct(
        [(f.name, pa.int64() if pa.types.is_timestamp(f.type) else f.type) for f in struct]
    )


@pytest.mark.skipif(not SAMPLES, reason="set FULMAR_PARQUET_SAMPLES to a folder of Parquet files")
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_registers_and_reads_as_in_pyarrow(db, path):
    quoted = "'" + str(path).replace("'", "''") + "'"
    db.sql(f"CREATE TABLE t AS SELECT * FROM {quoted} LIMIT 0")
    db.sql(f"ALTER TABLE t ADD FILES {quoted}")
    db.sql("SET datafusion.execution.target_partitions = 1")
    expected = pq.read_table(path)
    # The first run decodes the file, and a later one reads the column cache.
    for source in [quoted, "t", "t", "t"]:
        ours = pa.table(db.sql(f"SELECT * FROM {source}"))
        if path.stem == "int96_from_spark":
            # pyarrow wraps these years around, to fit them into nanoseconds.
            assert ours[0].cast(pa.int64()).to_pylist() == [
                1704141296123456,
                1704070800000000,
                253402225200000000,
                1735599600000000,
                None,
                9089380393200000000,
            ]
        else:
            assert ours.column_names == expected.column_names
            for name in expected.column_names:
                assert values(ours[name]) == values(expected[name]), name
    assert db.sql("SELECT count(*) FROM t").fetchall() == [(expected.num_rows,)]
