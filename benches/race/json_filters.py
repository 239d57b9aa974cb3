"""Races filters on JSON text against ClickHouse's JSONExtract functions, and compares the answers.

`context` has a few thousand documents, which repeat. In `props`, no two are the same.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import race
from dataset import Dataset, pick, skewed, write_sorted
from engines import Setup

PART_ROWS = 1_000_000
PLANS = ["free", "starter", "team", "pro", "enterprise"]
SYSTEMS = ["android", "ios", "windows", "macos", "linux"]
COUNTRIES = [first + second for first in "BDFNS" for second in "AEIORU"]
PAGES = 2000

COUNT = "SELECT count(*) FROM events WHERE "
# Fulmar's text, and then ClickHouse's.
QUERIES = {
    "repeated.equal": (
        COUNT + "context ->> 'plan' = '{plan}'",
        COUNT + "JSONExtractString(context, 'plan') = '{plan}'",
    ),
    "repeated.nested": (
        COUNT + "context -> 'device' ->> 'os' = '{system}' AND context ->> 'country' = '{country}'",
        COUNT + "JSONExtractString(context, 'device', 'os') = '{system}' "
        "AND JSONExtractString(context, 'country') = '{country}'",
    ),
    "repeated.group_by": (
        "SELECT context ->> 'country' AS c, count(*) FROM events "
        "WHERE context ->> 'plan' = '{plan}' GROUP BY c ORDER BY c",
        "SELECT JSONExtractString(context, 'country') AS c, count(*) FROM events "
        "WHERE JSONExtractString(context, 'plan') = '{plan}' GROUP BY c ORDER BY c",
    ),
    "unique.equal": (
        COUNT + "props ->> 'plan' = '{plan}'",
        COUNT + "JSONExtractString(props, 'plan') = '{plan}'",
    ),
    "unique.rare": (
        COUNT + "props ->> 'page' = '/items/{page}'",
        COUNT + "JSONExtractString(props, 'page') = '/items/{page}'",
    ),
    "unique.has_key": (
        COUNT + "json_exists(props, 'coupon') AND id >= {page}",
        COUNT + "JSONHas(props, 'coupon') AND id >= {page}",
    ),
    "unique.number": (
        COUNT + "(props -> 'cart' ->> 'cents')::INT > {cents}",
        COUNT + "JSONExtractInt(props, 'cart', 'cents') > {cents}",
    ),
    "unique.group_by": (
        "SELECT props ->> 'plan' AS p, count(*) FROM events WHERE id >= {page} GROUP BY p ORDER BY p",
        "SELECT JSONExtractString(props, 'plan') AS p, count(*) FROM events "
        "WHERE id >= {page} GROUP BY p ORDER BY p",
    ),
}


def joined(*parts: str | pa.Array | np.ndarray) -> pa.Array:
    texts = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def generate(folder: Path, rows: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for part, start in enumerate(range(0, rows, PART_ROWS)):
        size = min(PART_ROWS, rows - start)
        plans = pick(rng, pa.array(PLANS), size)
        context = joined(
            *('{"country":"', pick(rng, pa.array(COUNTRIES), size)),
            *('","device":{"os":"', pick(rng, pa.array(SYSTEMS), size)),
            *('","version":', rng.integers(10, 18, size), '},"plan":"', plans, '"}'),
        )
        # A few documents have one more key, and a few have escapes.
        extras = pa.array(["", ',"coupon":"SPRING"', ',"query":"\\"caf\\u00e9\\""'])
        props = joined(
            *('{"session":"', rng.integers(10**11, 10**12, size)),
            *('","page":"/items/', skewed(rng, PAGES, size, 2), '","plan":"', plans),
            *('","cart":{"items":', rng.integers(0, 9, size)),
            *(',"cents":', rng.integers(0, 50_000, size), '},"load_ms":'),
            *(skewed(rng, 5000, size, 3), extras.take(rng.choice(3, size, p=[0.96, 0.03, 0.01]))),
            "}",
        )
        columns = {"id": np.arange(start, start + size), "context": context, "props": props}
        write_sorted(pa.table(columns), ["id"], folder / "events", part)


def parameters(_: Path, seed: int) -> Callable[[], dict[str, Any]]:
    rng = np.random.default_rng(seed)
    return lambda: {
        "plan": rng.choice(PLANS),
        "system": rng.choice(SYSTEMS),
        "country": rng.choice(COUNTRIES),
        "page": rng.integers(PAGES),
        "cents": rng.integers(50_000),
    }


DOCUMENTS = Dataset(
    name="json",
    rows=20_000_000,
    generate=generate,
    parameters=parameters,
    sort_keys={"events": ["id"]},
    clickhouse_tables={"events": ("id Int64, context LowCardinality(String), props String", "")},
    duckdb_indexes={},
    deleted={},
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    race.add_data_arguments(parser)
    args = parser.parse_args()
    home = race.home_of(DOCUMENTS, args)
    workers = {name: race.new_worker() for name in ("fulmar", "clickhouse")}
    for name, worker in workers.items():
        setup = Setup(DOCUMENTS, home / "data", home / name, untidy=False, settings={})
        worker.submit(race.start_engine, name, setup).result()

    draw, failed = parameters(home, args.seed), False
    print(f"{'median ms per query':24}" + "".join(f"{name:>12}" for name in workers))
    for title, texts in QUERIES.items():
        if args.only and title.partition(".")[0] not in args.only:
            continue
        runs, differs = [], False
        for _ in range(race.WARM_UPS + args.runs):
            values = draw()
            (ours, answers), (theirs, reference) = (
                worker.submit(race.run_queries, [text.format(**values)], 1).result()
                for worker, text in zip(workers.values(), texts, strict=True)
            )
            runs.append((1000 * ours, 1000 * theirs))
            differs |= not race.same_rows(answers[0], reference[0])
        ours, theirs = map(statistics.median, zip(*runs[race.WARM_UPS :], strict=True))
        verdict = "  ANSWERS DIFFER" if differs else ""
        print(f"{title:24}{ours:12.1f}{theirs:12.1f}{theirs / ours:9.2f}x{verdict}", flush=True)
        failed |= differs
    for worker in workers.values():
        worker.shutdown()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
