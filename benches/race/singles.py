"""Times what the race does not: registering files, small inserts, and a count without its index.
Run race.py first."""

import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import fulmar
from cold import STORE


def median_ms(db: fulmar.Database, statements: Iterable[str]) -> float:
    times = []
    for sql in statements:
        began = time.perf_counter()
        db.sql(sql)
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, fulmar.connect(Path(folder, "db")) as db:
        for part in range(1000):
            numbers = range(1000 * part, 1000 * (part + 1))
            rows = pa.table({"n": numbers, "text": [str(n) for n in numbers]})
            pq.write_table(rows, Path(folder, f"{part}.parquet"))
        db.sql("CREATE TABLE t (n BIGINT, text VARCHAR)")
        add = f"ALTER TABLE t ADD FILES '{folder}/*.parquet'"
        print(f"registering 1,000 files: {median_ms(db, [add]):.1f} ms")
        inserts = (f"INSERT INTO t VALUES ({n}, 'new')" for n in range(500))
        print(f"a durable insert of one row: {median_ms(db, inserts):.3f} ms")
    with fulmar.connect(STORE) as db:
        count = "SELECT count(*) FROM views WHERE array_has(experiments, {})"
        for indexes in ("true", "false"):
            db.sql(f"SET fulmar.inverted_indexes = {indexes}")
            median_ms(db, map(count.format, range(8001, 12000, 270)))  # a warm-up, on other values
            counts = map(count.format, range(8000, 12000, 270))
            print(f"a rare count, indexes {indexes}: {median_ms(db, counts):.3f} ms")


if __name__ == "__main__":
    main()
