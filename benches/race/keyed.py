"""Times look-ups by key on a table that sums its rows: at rest, and under constant updates.

Fulmar has an aggregating table, and ClickHouse a SummingMergeTree that is read with FINAL. Popular
keys are both updated and asked for more often. DuckDB checks that each answer is what its key came
to at some moment of the query.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import duckdb
import numpy as np
import pyarrow as pa

import engines
from dataset import skewed
from race import apart
from servers import Figures
from videos import VIDEOS

BATCH_ROWS = 1000
WARM_UP_S = 3
WHOLE = "SELECT count(*), sum(plays), max(watch_ms) FROM {}"


class Engine(Protocol):
    source: str

    def __init__(self, setup: engines.Setup) -> None: ...

    def insert(self, rows: pa.Table) -> None: ...

    def optimize(self) -> None: ...

    def query(self, sql: str) -> pa.Table: ...


class Fulmar(engines.Fulmar):
    source = "totals"

    def __init__(self, setup: engines.Setup) -> None:
        super().__init__(setup)
        self.query(
            "CREATE TABLE totals (video_id BIGINT, plays BIGINT, watch_ms BIGINT) "
            "WITH (key = 'video_id', merge = 'plays sum, watch_ms sum')"
        )

    def insert(self, rows: pa.Table) -> None:
        self.db.insert("totals", rows)

    def optimize(self) -> None:
        self.query("OPTIMIZE TABLE totals")


class ClickHouse(engines.ClickHouse):
    """With small granules, which suit look-ups. Unlike Fulmar, it does not sync its inserts."""

    source = "totals FINAL"

    def __init__(self, setup: engines.Setup) -> None:
        super().__init__(setup)
        self.query(
            "CREATE TABLE totals (video_id Int64, plays Int64, watch_ms Int64) "
            "ENGINE = SummingMergeTree ORDER BY video_id SETTINGS index_granularity = 1024, "
            "min_compress_block_size = 8192"
        )

    def insert(self, rows: pa.Table) -> None:
        insert = "INSERT INTO totals SELECT * FROM Python(rows)"
        self.connection().query(insert, tables={"rows": rows})

    def optimize(self) -> None:
        self.query("OPTIMIZE TABLE totals FINAL")


ENGINES: dict[str, type[Engine]] = {"fulmar": Fulmar, "clickhouse": ClickHouse}


def popular_keys(rng: np.random.Generator, keys: int, size: int) -> np.ndarray:
    """The popular ones lie all over the table."""
    return np.array(skewed(rng, keys, size, 3) * 1_000_003 % keys)


def batches_of(args: argparse.Namespace) -> list[pa.Table]:
    """The first has every key, and the others are updates."""
    rng = np.random.default_rng(1)

    def rows(keys: np.ndarray) -> pa.Table:
        plays, watch_ms = (rng.integers(1, most, len(keys)) for most in (20, 1_000_000))
        return pa.table({"video_id": keys, "plays": plays, "watch_ms": watch_ms})

    count = int((WARM_UP_S + args.seconds) * args.rate / BATCH_ROWS)
    updates = (popular_keys(rng, args.keys, BATCH_ROWS) for _ in range(count))
    return [rows(np.arange(args.keys)), *map(rows, updates)]


@dataclass
class Trial:
    engine: Engine
    args: argparse.Namespace
    # The last batch that was begun, and the last that was acknowledged.
    begun: int = 0
    done: int = 0
    look_ups: list[dict[str, int]] = field(default_factory=list)
    wholes: list[tuple[int, tuple[int, ...]]] = field(default_factory=list)

    def update(self, batches: list[pa.Table]) -> float:
        """Returns the rows that it managed a second."""
        began, rate = time.perf_counter(), self.args.rate
        while self.done + 1 < len(batches):
            elapsed = time.perf_counter() - began
            if elapsed > WARM_UP_S + self.args.seconds:
                break
            time.sleep(max(self.done * BATCH_ROWS / rate - elapsed, 0))
            self.begun += 1
            self.engine.insert(batches[self.begun])
            self.done += 1
        return self.done * BATCH_ROWS / (time.perf_counter() - began)

    def look_up(self, seconds: float) -> Figures:
        rng = np.random.default_rng(len(self.look_ups))
        keys = itertools.cycle(popular_keys(rng, self.args.keys, 200_000).tolist())
        times_ms: list[float] = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end or len(times_ms) < 2:
            key, after = next(keys), self.done
            sql = f"SELECT plays, watch_ms FROM {self.engine.source} WHERE video_id = {key}"
            began = time.perf_counter()
            answer = self.engine.query(sql)
            times_ms.append(1000 * (time.perf_counter() - began))
            (row,) = answer.to_pylist()
            self.look_ups.append(row | {"video_id": key, "earliest": after, "latest": self.begun})
        return Figures.of(times_ms, sum(times_ms) / 1000)

    def whole_ms(self) -> float:
        """No update may be under way."""
        times_ms = []
        for _ in range(5):
            began = time.perf_counter()
            answer = self.engine.query(WHOLE.format(self.engine.source))
            times_ms.append(1000 * (time.perf_counter() - began))
            self.wholes.append((self.done, tuple(column[0].as_py() for column in answer.columns)))
        return statistics.median(times_ms)


def count_wrong(trial: Trial, batches: list[pa.Table]) -> int:
    referee = duckdb.connect()
    numbered = (b.append_column("batch", pa.repeat(n, len(b))) for n, b in enumerate(batches))
    referee.register("deltas", pa.concat_tables(numbered).combine_chunks())
    referee.register("answers", pa.Table.from_pylist(trial.look_ups))
    unexplained = """
        WITH steps AS (
            SELECT video_id, batch, sum(plays) AS plays, sum(watch_ms) AS watch_ms
            FROM deltas WHERE video_id IN (SELECT video_id FROM answers) GROUP BY ALL),
        states AS (
            SELECT video_id, sum(plays) OVER past AS plays, sum(watch_ms) OVER past AS watch_ms,
                   batch AS since, lead(batch, 1, 1e9) OVER past AS replaced
            FROM steps WINDOW past AS (PARTITION BY video_id ORDER BY batch))
        SELECT count(*) FROM answers LEFT JOIN states USING (video_id, plays, watch_ms)
        WHERE since IS NULL OR since > latest OR replaced <= earliest"""
    wrong: int = referee.execute(unexplained).fetchall()[0][0]
    totals = """(SELECT sum(plays) AS plays, sum(watch_ms) AS watch_ms FROM deltas
                 WHERE batch <= $1 GROUP BY video_id)"""
    for batch, answer in set(trial.wholes):
        wrong += referee.execute(WHOLE.format(totals), [batch]).fetchall() != [answer]
    return wrong


def run(name: str, folder: Path, args: argparse.Namespace) -> dict[str, Any]:
    engine, batches = (
        ENGINES[name](engines.Setup(VIDEOS, folder, folder, False, {})),
        batches_of(args),
    )
    engine.insert(batches[0])
    engine.optimize()
    trial = Trial(engine, args)
    trial.look_up(WARM_UP_S)
    figures: dict[str, Any] = {"at rest": trial.look_up(args.seconds / 4)}
    figures["whole at rest"] = trial.whole_ms()
    with ThreadPoolExecutor(1) as thread:
        rate = thread.submit(trial.update, batches)
        trial.look_up(WARM_UP_S)
        figures["updated"] = trial.look_up(args.seconds)
    figures |= {"rate": rate.result(), "whole updated": trial.whole_ms()}
    return figures | {"wrong": count_wrong(trial, batches)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--rate", type=int, default=50_000, help="updated rows a second")
    parser.add_argument("--seconds", type=float, default=24, help="of look-ups under updates")
    parser.add_argument(
        "--folder", type=Path, help="on the disk to use; by default a temporary one"
    )
    args = parser.parse_args()
    print(f"{'':24}{'per s':>10}{'p50 ms':>10}{'p99 ms':>10}{'whole ms':>10}{'updates/s':>11}")
    results = {}
    for name in args.engines:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            figures = results[name] = apart(run, name, Path(folder), args)
        for state, rate in [("at rest", 0), ("updated", figures["rate"])]:
            whole_ms = figures[f"whole {state}"]
            print(f"{f'{name}, {state}':24}{figures[state]}{whole_ms:10.1f}{rate:11,.0f}")
        if figures["wrong"]:
            print(f"WRONG: {figures['wrong']} answers of {name}")
    if ours := results.get("fulmar"):
        updated_ms = ours["updated"].p50_ms
        print(f"under updates, {updated_ms / ours['at rest'].p50_ms:.2f} times as long as at rest")
        if theirs := results.get("clickhouse"):
            print(f"and {theirs['updated'].p50_ms / updated_ms:.1f}x as fast as ClickHouse")
    return int(any(figures["wrong"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
