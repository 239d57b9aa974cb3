"""Races queries that a daily view can answer, and checks the answers.

Fulmar has the view, and is asked about the table. `projection` is ClickHouse with the like
projection, and is asked in terms of its keys. The other peers scan. Each engine works on a copy of
its store from race.py, which is deleted afterwards.
"""

import argparse
import datetime as dt
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import race
from engines import Setup
from stream import unasked_rows
from videos import COUNTRIES, SORT_KEYS, VIDEOS, WEEKS

DAY = "date_trunc('day', event_time)"
DAILY = f"""SELECT {DAY} AS day, country, device, count(*) AS plays, sum(watch_ms) AS total_ms,
    max(watch_ms) AS longest_ms, sum(revenue) AS earned, {{}}"""
BY_USER = "SELECT user_id, event_time, video_id, country"
PROJECT = "ALTER TABLE views ADD PROJECTION"
MATERIALIZE = "ALTER TABLE views MATERIALIZE PROJECTION {} SETTINGS mutations_sync = 2"

# For each engine that has views, the statements that make and fill each.
VIEWS = {
    "fulmar": {
        "daily": [
            "CREATE MATERIALIZED VIEW daily AS "
            + DAILY.format("count(watch_ms) AS timed, count(revenue) AS paid")
            + " FROM views GROUP BY 1, 2, 3",
            "REFRESH MATERIALIZED VIEW daily",
        ],
        "by_user": [
            f"CREATE MATERIALIZED VIEW by_user WITH (sort_by = 'user_id') AS {BY_USER} FROM views",
            "REFRESH MATERIALIZED VIEW by_user",
        ],
    },
    "projection": {
        "daily": [
            f"{PROJECT} daily ({DAILY.format('avg(watch_ms), avg(revenue)')} "
            "GROUP BY day, country, device)",
            MATERIALIZE.format("daily"),
        ],
        "by_user": [
            f"{PROJECT} by_user ({BY_USER} ORDER BY user_id)",
            MATERIALIZE.format("by_user"),
        ],
    },
}
# What each one's EXPLAIN says of a view that it reads.
USE = {"fulmar": "{}: used", "projection": "ReadFromMergeTree ({})"}
VIEW_OF_CLASS = {"daily": "daily", "ragged": "daily", "order": "by_user"}


def link_or_copy(source: str, target: str) -> None:
    """Only data files never change, so only they can be shared with the race's store."""
    is_data = Path(source).suffix in (".parquet", ".postings", ".bin")
    (os.link if is_data else shutil.copy2)(source, target)


def execute(statements: list[str]) -> float:
    """Runs in an engine's process, and returns the seconds that it took."""
    began = time.perf_counter()
    for statement in statements:
        race.engine.query(statement)
    seconds = time.perf_counter() - began
    race.settle()
    return seconds


def plan_of(sql: str) -> str:
    return str(race.engine.query(f"EXPLAIN {sql}").to_pylist())


def start(name: str, home: Path, scratch: Path) -> ProcessPoolExecutor:
    """A process with the engine open on a copy of its store, and a dimension table added."""
    kind = "clickhouse" if name == "projection" else name
    if not (home / f"{kind}.loaded").exists():
        race.apart(race.start_engine, kind, Setup(VIDEOS, home / "data", home / kind, False, {}))
    shutil.copytree(home / kind, scratch / name, symlinks=True, copy_function=link_or_copy)
    (scratch / f"{name}.loaded").touch()
    worker = race.new_worker()
    setup = Setup(VIDEOS, home / "data", scratch / name, False, {})
    worker.submit(race.start_engine, kind, setup).result()
    regions = ", ".join(f"('{country}', 'region {n % 7}')" for n, country in enumerate(COUNTRIES))
    storage = "ENGINE = Memory" if kind == "clickhouse" else ""
    create = f"CREATE TABLE regions (country VARCHAR, region VARCHAR) {storage}"
    worker.submit(execute, [create, f"INSERT INTO regions VALUES {regions}"]).result()
    return worker


def later_events(data: Path) -> pa.Table:
    """They follow the race's weeks, and are by users of their own, so no query asks for them."""
    rows = unasked_rows(data / "views", [*SORT_KEYS["views"], "user_id"])
    times = pc.add(rows["event_time"], pa.scalar(dt.timedelta(weeks=WEEKS)))
    return rows.set_column(rows.schema.get_field_index("event_time"), "event_time", times)


def parameters(data: Path, seed: int) -> Callable[[], dict[str, Any]]:
    """The race's, and a time within the day before each end of its month."""
    usual, rng = VIDEOS.parameters(data, seed), random.Random(seed)

    def draw() -> dict[str, Any]:
        values, early = usual(), dt.timedelta(hours=rng.randrange(1, 24))
        return values | {
            "hour": values["day"] - early,
            "month_before_hour": values["month_before"] - early,
        }

    return draw


def in_projection_terms(query: dict[str, Any]) -> str:
    """ClickHouse uses a projection only where the query repeats its key. Analysing primary keys
    would take it four times as long as the rest of such a query."""
    sql = re.sub(r"(?<!'day', )event_time", DAY, query.get("clickhouse", query["sql"]))
    return f"{sql} SETTINGS use_primary_key = 0, use_skip_indexes = 0"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    race.add_data_arguments(parser)
    race.add_stream_argument(parser)
    parser.set_defaults(runs=5)
    parser.add_argument(
        "--scans",
        nargs="*",
        choices=["clickhouse", "datafusion"],
        default=["clickhouse"],
        help="the peers that scan, beside DuckDB",
    )
    args = parser.parse_args()
    home = race.home_of(VIDEOS, args)
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        names = [*VIEWS, *args.scans, race.REFEREE]
        workers = {name: start(name, home, Path(scratch)) for name in names}
        try:
            return compare(workers, home / "data", args)
        finally:
            for worker in workers.values():
                worker.shutdown()


def compare(workers: dict[str, ProcessPoolExecutor], data: Path, args: argparse.Namespace) -> int:
    classes = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    classes = {kind: classes[kind] for kind in args.only or classes}
    for view in dict.fromkeys(VIEW_OF_CLASS[kind] for kind in classes):
        for name, views in VIEWS.items():
            seconds = workers[name].submit(execute, views[view]).result()
            print(f"{name} filled {view} in {seconds:.1f} s", flush=True)
    if args.stream:
        tables = {"views": later_events(data)}
        workers["fulmar"].submit(race.start_stream, tables, args.stream).result()

    draw, failed = parameters(data, args.seed), False
    headings = [*workers, "x scan", "x projection"]
    print(f"{'median ms per query':22}" + "".join(f"{heading:>13}" for heading in headings))
    for kind, queries in classes.items():
        leads = []
        for title, query in queries.items():
            if kind == "daily":
                query["projection"] = in_projection_terms(query)
            medians, _, wrong = race.race(query, workers, draw, args.runs)
            notes = [f"WRONG: {name}" for name in sorted(wrong)]
            for name, use in USE.items():
                plan = workers[name].submit(plan_of, query.get(name, query["sql"]).format(**draw()))
                if use.format(VIEW_OF_CLASS[kind]) not in plan.result():
                    notes.append(f"NO VIEW: {name}")
            ours = medians["fulmar"]
            leads.append((race.lead(medians, wrong | {"projection"}), medians["projection"] / ours))
            line = f"{kind + '.' + title:22}" + "".join(f"{ms:13.3f}" for ms in medians.values())
            print(line + "".join(f"{lead:13.1f}" for lead in leads[-1]), *notes, flush=True)
            failed |= bool(notes)
        scan, projection = map(statistics.geometric_mean, zip(*leads, strict=True))
        print(f"{kind}: {scan:.1f}x the fastest scan, {projection:.1f}x the projection\n")
    if args.stream:
        print(workers["fulmar"].submit(race.streamed).result())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
