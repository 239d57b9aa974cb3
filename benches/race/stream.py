"""Rows that stream into Fulmar's tables while it races."""

import itertools
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

BATCH_ROWS = 500
BATCHES_PER_TABLE = 200


def unasked_rows(folder: Path, keys: list[str]) -> pa.Table:
    """Some of a table's own rows, each moved to the key after its own.

    No query asks for those keys, so the referee's answers still hold. They lie among all the
    others, so no zone map spares a query the new rows.
    """
    file = pq.ParquetFile(min(folder.glob("*.parquet")))
    groups = np.linspace(0, file.num_row_groups - 1, 12, dtype=int)
    rows = file.read_row_groups(sorted(set(groups.tolist())))
    rows = rows.take(
        np.random.default_rng(1).integers(0, len(rows), BATCH_ROWS * BATCHES_PER_TABLE)
    )
    for key in keys:
        if pa.types.is_integer(rows[key].type):
            rows = rows.set_column(rows.schema.get_field_index(key), key, pc.add(rows[key], 1))
    return rows


class Stream:
    """Inserts into each table in turn, inside `with`. It rests while the peers are timed."""

    def __init__(
        self, insert: Callable[[str, pa.Table], object], tables: dict[str, pa.Table], rate: int
    ) -> None:
        turns = [
            (name, rows.slice(at * BATCH_ROWS, BATCH_ROWS))
            for at in range(BATCHES_PER_TABLE)
            for name, rows in tables.items()
        ]
        self.batches, self.insert, self.rate = itertools.cycle(turns), insert, rate
        self.stopping = threading.Event()
        self.rows, self.seconds = 0, 0.0

    def __enter__(self) -> None:
        self.stopping.clear()
        self.thread = threading.Thread(target=self.run)
        self.thread.start()
        time.sleep(1)

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.thread.join()

    def run(self) -> None:
        began, rows = time.perf_counter(), 0
        while not self.stopping.wait(began + rows / self.rate - time.perf_counter()):
            self.insert(*next(self.batches))
            rows += BATCH_ROWS
        self.rows += rows
        self.seconds += time.perf_counter() - began
