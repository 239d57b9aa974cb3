from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

import fulmar


@pytest.fixture
def path(db):
    db.sql("CREATE TABLE t AS SELECT value AS n, 'row ' || value AS s FROM range(20000)")
    db.sql("CHECKPOINT")
    [(path,)] = db.sql("SELECT path FROM system.files").fetchall()
    return Path(path)


def test_other_engines_read_a_file_with_checksums(path):
    total = sum(range(20000))
    assert sum(pq.read_table(path)["n"].to_pylist()) == total
    assert pl.read_parquet(path)["n"].sum() == total
    assert duckdb.read_parquet(str(path)).sum("n").fetchall() == [(total,)]


def test_damage_fails_a_query_and_shows_in_the_report(db, path):
    assert db.verify()["sound"]
    contents = bytearray(path.read_bytes())
    contents[100] ^= 1
    path.write_bytes(contents)
    with pytest.raises(fulmar.Error, match=path.name) as caught:
        db.sql("SELECT sum(n) FROM t")
    assert caught.value.kind == "damaged"
    assert db.verify(quick=True)["sound"]
    [finding] = db.verify()["findings"]
    assert (finding["kind"], finding["path"], finding["table"]) == ("damaged", str(path), "t")
