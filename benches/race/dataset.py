"""What the race needs to know of a data set."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: int
    # Writes one sub-folder of Parquet files per table, given a folder, rows and a seed.
    generate: Callable[[Path, int, int], None]
    # Given that folder and a seed, makes a function that draws the values named in the queries.
    parameters: Callable[[Path, int], Callable[[], dict[str, Any]]]
    sort_keys: dict[str, list[str]]
    # Each table's columns and indexes, and what follows its ORDER BY.
    clickhouse_tables: dict[str, tuple[str, str]]
    duckdb_indexes: dict[str, str]
    # For each table, a condition that a scattered 1% of its rows meet, in SQL that all engines read.
    deleted: dict[str, str]


def skewed(rng: np.random.Generator, distinct: int, size: int, power: float) -> np.ndarray:
    """Draws from 0..distinct, small numbers far more often."""
    return (distinct * rng.random(size) ** power).astype(np.int64)


def pick(rng: np.random.Generator, values: pa.Array, size: int, nulls: float = 0) -> pa.Array:
    mask = rng.random(size) < nulls
    return values.take(pa.array(skewed(rng, len(values), size, 2.5), mask=mask))


def write_sorted(rows: pa.Table, keys: list[str], folder: Path, part: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        rows.sort_by([(key, "ascending") for key in keys]),
        folder / f"{part:02}.parquet",
        compression="zstd",
        row_group_size=131_072,
        write_page_index=True,
    )
