"""Times the race's queries in `db.session_context()` beside `db.sql`, and checks that they agree.

"plan" is a data frame up to its physical plan, and "run" is the rest. With --wrapped, each frame
has a further step, so that its run is planned anew and cannot use the plan cache.
Run race.py first.
"""

import argparse
import statistics
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

import pyarrow as pa
from datafusion import lit

import fulmar
from race import DATASETS, WARM_UPS, add_data_arguments, fill_in, home_of, rows_of, same_rows

# What crossing the boundary costs a query that reads nothing.
FLOOR = {"nothing": {"sql": "SELECT 1"}}


def in_database(db: fulmar.Database, sql: str) -> tuple[pa.Table, list[float]]:
    began = time.perf_counter()
    rows = pa.table(db.sql(sql))
    return rows, [time.perf_counter() - began]


def in_context(context: Any, sql: str, is_wrapped: bool) -> tuple[pa.Table, list[float]]:
    began = time.perf_counter()
    frame = context.sql(sql)
    frame = frame.filter(lit(True)) if is_wrapped else frame
    plan = frame.execution_plan()
    planned = time.perf_counter()
    batches = [batch.to_pyarrow() for batch in context.execute(plan, 0)]
    ended = time.perf_counter()
    return pa.Table.from_batches(batches, frame.schema()), [planned - began, ended - planned]


def compare(db: fulmar.Database, queries: list[str], is_wrapped: bool) -> tuple[list[float], bool]:
    """The median milliseconds of `db.sql`, "plan" and "run", and whether all the answers agreed."""
    context, times, agree = db.session_context(), [], True
    for turn, sql in enumerate(queries):
        # The second to run finds its rows in the processor's cache, so they take turns.
        first = in_database(db, sql) if turn % 2 else None
        rows, seconds = in_context(context, sql, is_wrapped)
        expected, own_seconds = first or in_database(db, sql)
        agree &= same_rows(rows_of(rows), rows_of(expected))
        times.append(own_seconds + seconds)
    return [1000 * statistics.median(it) for it in zip(*times[WARM_UPS:], strict=True)], agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=DATASETS, default="videos")
    parser.add_argument("--wrapped", action="store_true")
    add_data_arguments(parser)
    parser.set_defaults(runs=20)
    args = parser.parse_args()
    dataset = DATASETS[args.data]
    home = home_of(dataset, args)
    draw = dataset.parameters(home / "data", args.seed)
    classes = tomllib.loads(Path(__file__).with_name(f"{dataset.name}.toml").read_text())
    failed = False
    print(f"{'median ms per query':30}{'db.sql':>10}{'plan':>10}{'run':>10}{'run / db.sql':>14}")
    with fulmar.connect(home / "fulmar") as db:
        for kind in ["floor", *(args.only or classes)]:
            for title, query in (FLOOR if kind == "floor" else classes[kind]).items():
                values = [draw() for _ in range(WARM_UPS + args.runs)]
                queries = fill_in(query.get("fulmar", query["sql"]), values)
                (own, plan, run), agree = compare(db, queries, args.wrapped)
                line = f"{f'{kind}.{title}':30}{own:10.3f}{plan:10.3f}{run:10.3f}{run / own:13.2f}x"
                print(line + ("" if agree else "  WRONG"), flush=True)
                failed |= not agree
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
