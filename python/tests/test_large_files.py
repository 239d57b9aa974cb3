"""A registered file is cached and indexed in parts of 2^20 rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fulmar

ROWS = 2**20 + 5000


def test_a_file_of_two_parts_gives_each_row_once(tmp_path):
    n = np.arange(ROWS)
    tags = pa.ListArray.from_arrays(np.arange(ROWS + 1, dtype=np.int32), (n % 1000).astype("int32"))
    pq.write_table(pa.table({"n": n, "tags": tags}), tmp_path / "large.parquet")
    with fulmar.connect(tmp_path / "db") as db:
        db.sql("CREATE TABLE t (n BIGINT, tags INT[])")
        db.sql(f"ALTER TABLE t ADD FILES '{tmp_path}/large.parquet'")
        for tag in range(575, 579):
            matching = n[n % 1000 == tag]
            count = db.sql("SELECT count(*) FROM t WHERE array_has(tags, ?)", [tag])
            assert count.fetchall() == [(len(matching),)]
            total = db.sql("SELECT sum(n) FROM t WHERE array_has(tags, ?)", [tag])
            assert total.fetchall() == [(matching.sum(),)]
            seam = db.sql("SELECT count(*), max(n) FROM t WHERE n > ?", [2**20 - tag])
            assert seam.fetchall() == [(ROWS - 1 - 2**20 + tag, ROWS - 1)]
