"""A second data set, which the scan was not tuned on: a year of a shop's order lines, in time order,
with nulls, decimals, long strings and lists of strings."""

import datetime as dt
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset import Dataset, pick, skewed, write_sorted

START = dt.datetime(2026, 1, 1)
MONTHS = 12
MONTH_S = 30 * 86_400
STATUSES = ["delivered", "shipped", "paid", "returned", "cancelled", "disputed"]
CARRIERS = ["Post", "Courier", "Locker", "Freight", "Pickup"]
BROWSERS = ["Chrome", "Safari", "Firefox", "Edge", "Opera"]
SYSTEMS = ["Windows NT 10.0; Win64", "Macintosh; Intel Mac OS X", "Linux; Android", "iPhone OS"]
WORDS = ["late", "gift", "fragile", "door", "neighbour", "call", "evening", "box", "wrong", "size"]
# The flag `f<n>:<arm>`. An order has one arm of each of most flags.
ARMS_PER_FLAG = [2, 3, 8, 40, 300, 2000]
SORT_KEYS = {"orders": ["placed_at"]}


def flags_of(rng: np.random.Generator, rows: int) -> pa.Array:
    names = pa.array(f"f{n}:{arm}" for n, arms in enumerate(ARMS_PER_FLAG) for arm in range(arms))
    firsts = np.cumsum([0, *ARMS_PER_FLAG[:-1]])
    chosen = firsts + rng.integers(0, ARMS_PER_FLAG, (rows, len(ARMS_PER_FLAG)))
    enrolled = rng.random(chosen.shape) < 0.7
    offsets = np.concatenate([[0], enrolled.sum(axis=1).cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, names.take(chosen[enrolled]))


def money(cents: np.ndarray, mask: np.ndarray | None = None) -> pa.Array:
    amounts = pa.array(cents.astype(np.int64) / 100, mask=mask)
    return pc.round(amounts, 2).cast(pa.decimal128(12, 2), safe=False)


def make_month(rng: np.random.Generator, month: int, rows: int) -> pa.Table:
    seconds = month * MONTH_S + rng.integers(0, MONTH_S, rows)
    agents = [
        f"Mozilla/5.0 ({SYSTEMS[n % 4]} {n % 17}) AppleWebKit/537.36 (KHTML, like Gecko) "
        f"{BROWSERS[n % 5]}/{90 + n % 61}.0.{n}.0 Mobile Safari/537.36"
        for n in range(5000)
    ]
    phrases = pa.array(" ".join(words) for words in rng.choice(WORDS, (20_000, 9)))
    order_ids = month * 10**9 + rng.permutation(rows)
    notes = [pick(rng, phrases, rows, nulls=0.85), pa.array(order_ids).cast(pa.string())]
    return pa.table(
        {
            "placed_at": np.datetime64(START, "us") + seconds.astype("timedelta64[s]"),
            "order_id": order_ids,
            "customer_id": rng.integers(0, 2**40, 400_000)[skewed(rng, 400_000, rows, 1.3)],
            "store": skewed(rng, 900, rows, 2).astype(np.int32),
            "status": pick(rng, pa.array(STATUSES), rows),
            "carrier": pick(rng, pa.array(CARRIERS), rows, nulls=0.2),
            "city": pick(rng, pa.array(f"City {n}" for n in range(3000)), rows, nulls=0.05),
            "agent": pick(rng, pa.array(agents), rows, nulls=0.1),
            "note": pc.binary_join_element_wise(*notes, " #"),
            "quantity": (skewed(rng, 20, rows, 3) + 1).astype(np.int16),
            "price": money(rng.lognormal(8, 1.2, rows).clip(50, 5e6)),
            "discount": money(rng.integers(1, 60, rows) * 50, mask=rng.random(rows) < 0.75),
            "weight_kg": pa.array(rng.gamma(2, 1.5, rows), mask=rng.random(rows) < 0.1),
            "flags": flags_of(rng, rows),
        }
    )


def generate(folder: Path, rows: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for month in range(MONTHS):
        orders = make_month(rng, month, rows // MONTHS)
        write_sorted(orders, SORT_KEYS["orders"], folder / "orders", month)


def parameters(data: Path, seed: int) -> Callable[[], dict[str, Any]]:
    rng = random.Random(seed)

    def draw() -> dict[str, Any]:
        day = START + dt.timedelta(days=rng.randrange(95, 30 * MONTHS))
        return {
            "day": day,
            "week_before": day - dt.timedelta(days=7),
            "quarter_before": day - dt.timedelta(days=91),
            "order_id": rng.randrange(MONTHS) * 10**9 + rng.randrange(5000),
            "store": rng.randrange(900),
            "status": rng.choice(STATUSES),
            "carrier": rng.choice(CARRIERS),
            "browser": rng.choice(BROWSERS),
            "city": f"City {rng.randrange(3000)}",
            "other_city": f"City {rng.randrange(3000)}",
            "word": rng.choice(WORDS),
            "price": rng.randrange(10, 100),
            "quantity": rng.randrange(2, 12),
            "half": f"f0:{rng.randrange(2)}",
            "eighth": f"f2:{rng.randrange(8)}",
            "common": f"f3:{rng.randrange(40)}",
            "uncommon": f"f4:{rng.randrange(300)}",
            "rare": f"f5:{rng.randrange(2000)}",
            "other_rare": f"f5:{rng.randrange(2000)}",
        }

    return draw


CLICKHOUSE_COLUMNS = """placed_at DateTime64(6, 'UTC'), order_id Int64, customer_id Int64,
    store Int32, status LowCardinality(String), carrier LowCardinality(Nullable(String)),
    city LowCardinality(Nullable(String)), agent LowCardinality(Nullable(String)),
    note Nullable(String), quantity Int16, price Decimal(12, 2),
    discount Nullable(Decimal(12, 2)), weight_kg Nullable(Float64),
    flags Array(LowCardinality(String)),
    INDEX by_order order_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_flag flags TYPE text(tokenizer = array)"""

SHOP = Dataset(
    name="shop",
    rows=10_000_000,
    generate=generate,
    parameters=parameters,
    sort_keys=SORT_KEYS,
    clickhouse_tables={"orders": (CLICKHOUSE_COLUMNS, "")},
    duckdb_indexes={},
    deleted={"orders": "order_id % 100 = 37"},
)
