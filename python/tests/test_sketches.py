"""Sketches, against exact answers and ClickHouse."""

import random
import re
import struct

import chdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fulmar

ROWS = 120_000
KINDS = ["hll", "theta", "kll", "topk"]
READERS = {
    "hll": "hll_estimate({})",
    "theta": "theta_estimate({})",
    "kll": "kll_quantile({}, 0.5)",
    "topk": "topk_items({}, 3)",
}
# Four standard errors of a distinct count, and the bound on a quantile's rank.
COUNT_ERROR, RANK_ERROR = 0.033, 0.015


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sketches")


@pytest.fixture(scope="module")
def events(folder):
    """Its days range from a few rows to most of them."""
    rng = np.random.default_rng(1)

    def with_nulls(values):
        return pa.array(values, mask=rng.random(ROWS) < 0.1)

    rows = pa.table(
        {
            "day": np.minimum(rng.geometric(0.65, ROWS), 9),
            "part": rng.integers(0, 40, ROWS),
            "visitor": with_nulls(rng.integers(-50_000, 50_000, ROWS)),
            "page": with_nulls(np.char.add("/p", rng.zipf(1.3, ROWS).astype(str))),
            "ms": with_nulls(np.round(rng.lognormal(4, 1, ROWS))),
        }
    )
    pq.write_table(rows, folder / "t.parquet")
    with fulmar.connect(folder / "db") as db:
        db.sql(f"CREATE TABLE t AS SELECT * FROM '{folder}/t.parquet'")
        yield db


@pytest.fixture
def clickhouse(events, folder):
    def query(sql):
        table = chdb.query(sql.replace("FROM t", f"FROM file('{folder}/t.parquet')"), "ArrowTable")
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    return query


def one(db, sql, params=None):
    [(value,)] = db.sql(sql, params).fetchall()
    return value


def both_ways(db, kind, column, reader):
    """By day: made in one step, and merged from the sketches of forty parts."""
    made = reader.format(f"{kind}_sketch({column})")
    yield db.sql(f"SELECT {made} FROM t GROUP BY day ORDER BY day").fetchall()
    parts = f"(SELECT day, {kind}_sketch({column}) AS s FROM t GROUP BY day, part)"
    merged = reader.format(f"{kind}_merge(s)")
    yield db.sql(f"SELECT {merged} FROM {parts} GROUP BY day ORDER BY day").fetchall()


@pytest.mark.parametrize("column", ["visitor", "page", "ms"])
@pytest.mark.parametrize("kind", ["hll", "theta"])
def test_distinct_counts_are_close_and_do_not_depend_on_merging(events, clickhouse, kind, column):
    exact = clickhouse(f"SELECT uniqExact({column}) FROM t GROUP BY day ORDER BY day")
    made, merged = both_ways(events, kind, column, READERS[kind])
    assert made == merged
    for (estimate,), (count,) in zip(made, exact, strict=True):
        is_exact = count <= (16_384 if kind == "theta" else 500)
        assert abs(estimate - count) <= (0 if is_exact else COUNT_ERROR * count)


@pytest.mark.parametrize("other", [2, 5])
def test_overlaps_are_close(events, clickhouse, other):
    seen = f"SELECT max(day = 1) a, max(day = {other}) b FROM t WHERE visitor IS NOT NULL GROUP BY visitor"
    [exact] = clickhouse(f"SELECT countIf(a OR b), countIf(a AND b), countIf(a > b) FROM ({seen})")
    [found] = events.sql(
        "SELECT theta_estimate(theta_union(a, b)), theta_estimate(theta_intersect(a, b)), "
        "theta_estimate(theta_except(a, b)) FROM (SELECT theta_sketch(visitor) FILTER (WHERE day = 1) a, "
        f"theta_sketch(visitor) FILTER (WHERE day = {other}) b FROM t)"
    ).fetchall()
    for estimate, count in zip(found, exact, strict=True):
        assert abs(estimate - count) <= COUNT_ERROR * (count * exact[0]) ** 0.5


def test_quantiles_are_within_their_rank(events, clickhouse):
    fractions = [0, 0.01, 0.25, 0.5, 0.9, 0.999, 1]
    days = clickhouse("SELECT arraySort(groupArray(ms)) FROM t GROUP BY day ORDER BY day")
    reader = f"kll_quantile({{0}}, {fractions}), kll_rank({{0}}, 55), kll_count({{0}})"
    for found in both_ways(events, "kll", "ms", reader):
        for (quantiles, rank, count), (values,) in zip(found, days, strict=True):
            assert (count, quantiles[0], quantiles[-1]) == (len(values), values[0], values[-1])
            error = RANK_ERROR if count > 256 else 0
            assert abs(rank - np.searchsorted(values, 55, "right") / count) <= error
            below, through = (
                np.searchsorted(values, quantiles, at) / count for at in ("left", "right")
            )
            assert all(below - error <= fractions) and all(through + error >= fractions)


def test_the_commonest_values_are_found_and_their_counts_bounded(events, clickhouse):
    rows = clickhouse("SELECT day, page, count() FROM t WHERE page IS NOT NULL GROUP BY ALL")
    days = [{page: n for at, page, n in rows if at == day} for day in range(1, 10)]
    at_once = events.sql("SELECT approx_top_k(page) FROM t GROUP BY day ORDER BY day").fetchall()
    for found in [at_once, *both_ways(events, "topk", "page", "topk_items({}, 10)")]:
        for (top,), exact in zip(found, days, strict=True):
            assert len(top) == min(10, len(exact))
            for it in top:
                assert it["count"] - it["error"] <= exact[it["value"]] <= it["count"]
                assert it["error"] <= 3.5 / 1024 * sum(exact.values())
            left_out = exact.keys() - {it["value"] for it in top}
            assert all(exact[page] <= top[-1]["count"] for page in left_out)


ALIKE = [
    ["7::TINYINT", "7::BIGINT", "7::INT UNSIGNED", "7::BIGINT UNSIGNED", "7::DECIMAL(9, 2)"],
    ["-1::SMALLINT", "-1::BIGINT"],
    ["18446744073709551615", "'18446744073709551615'::DECIMAL(30, 1)"],
    ["1.5::DECIMAL(4, 1)", "1.5::DECIMAL(20, 6)"],
    ["0.0::REAL", "-0.0::DOUBLE"],
    [
        "'é'",
        "arrow_cast('é', 'LargeUtf8')",
        "arrow_cast('é', 'Dictionary(Int8, Utf8)')",
        "'é'::TEXT",
    ],
    ["''"],
    ["'2026-01-01 10:00'::TIMESTAMP(0)", "'2026-01-01 11:00+01'::TIMESTAMPTZ"],
]


@pytest.mark.parametrize("kind", ["hll", "theta"])
def test_equal_values_hash_alike_whatever_their_types(db, kind):
    sketches = [{one(db, f"SELECT {kind}_sketch({value})") for value in alike} for alike in ALIKE]
    assert [len(same) for same in sketches] == [1] * len(ALIKE)
    assert len(set.union(*sketches)) == len(ALIKE)


@pytest.mark.parametrize("kind", KINDS)
def test_a_merge_has_the_smaller_size_in_either_order(events, kind):
    parts = f"SELECT {kind}_sketch(visitor, 6) FILTER (WHERE day = 9) a, {kind}_sketch(visitor) b FROM t"
    [unions] = events.sql(
        f"SELECT {kind}_union(a, b), {kind}_union(b, a) FROM ({parts})"
    ).fetchall()
    assert all(len(union) < 2000 for union in unions)


@pytest.mark.parametrize("kind", KINDS)
def test_small_groups_are_small(events, kind):
    """Nearly every group has one row, and so the partial stage is passed over."""
    groups = f"SELECT {kind}_sketch(part) AS s FROM t GROUP BY visitor, ms, page, day"
    sizes = [len(sketch) for (sketch,) in events.sql(groups).fetchall()]
    assert len(sizes) > 100_000 and np.median(sizes) < 50


def test_views_answer_as_the_table_does(events):
    events.sql(
        "CREATE MATERIALIZED VIEW v AS SELECT day, part, hll_sketch(visitor) a, "
        "theta_sketch(visitor, 10) b, kll_sketch(ms) c, approx_top_k(part, 2) d FROM t GROUP BY 1, 2"
    )
    sql = (
        "SELECT day, hll_estimate(hll_sketch(visitor)), theta_sketch(visitor, 10), approx_top_k(part, 2), "
        "kll_count(kll_sketch(ms) FILTER (WHERE part < 9)) FROM t GROUP BY day ORDER BY day"
    )
    try:
        events.sql("REFRESH MATERIALIZED VIEW v")
        assert "v: used" in events.sql(f"EXPLAIN {sql}").fetchall()[-1][-1]
        from_view = events.sql(sql).fetchall()
    finally:
        events.sql("DROP MATERIALIZED VIEW v")
    assert from_view == events.sql(sql).fetchall()


def test_an_aggregating_table_merges_as_one_query_does(events, folder, tmp_path):
    readers = "hll_estimate({}), theta_estimate({}), kll_count({}), topk_items({})"
    made = ["hll_sketch(visitor)", "theta_sketch(visitor)", "kll_sketch(ms)", "topk_sketch(part)"]
    wanted = events.sql(
        f"SELECT {readers.format(*made)} FROM t GROUP BY day ORDER BY day"
    ).fetchall()
    read = f"SELECT {readers.format(*'abcd')} FROM totals ORDER BY day"
    with fulmar.connect(tmp_path) as db:
        db.sql(
            "CREATE TABLE totals (day BIGINT, a BYTEA, b BYTEA, c BYTEA, d BYTEA) "
            "WITH (key = 'day', merge = 'a hll, b theta, c kll, d topk')"
        )
        for part in range(5):
            rows = f"'{folder}/t.parquet' WHERE part % 5 = {part}"
            db.sql(
                f"INSERT INTO totals SELECT day, {', '.join(made)} FROM {rows} GROUP BY day, part"
            )
            if part % 2:
                db.sql("CHECKPOINT")
        assert db.sql(read).fetchall() == wanted
    with fulmar.connect(tmp_path) as db:
        db.sql("OPTIMIZE TABLE totals")
        assert db.sql(read).fetchall() == wanted


def damaged(rng, sketch):
    if rng.random() < 0.1:
        return sketch[: rng.randrange(len(sketch))]
    changed = bytearray(sketch)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(min(48, len(sketch)))] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(changed)


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_bytes_are_refused_or_do_no_harm(db, kind):
    rng, refused = random.Random(1), 0
    sizes = [1, 5, 20, 2000]
    sound = [one(db, f"SELECT {kind}_sketch(value, 8) FROM range({n})") for n in sizes]
    db.sql(f"CREATE TABLE t (k INT, s BYTEA MERGE {kind}) WITH (key = 'k')")
    for key in range(300):
        rows = [key, damaged(rng, rng.choice(sound)), key, rng.choice(sound), key, sound[0]]
        try:
            db.sql("INSERT INTO t VALUES (?, ?), (?, ?), (?, ?)", rows)
            db.sql(f"SELECT {READERS[kind].format('?')}", [rows[1]]).fetchall()
        except fulmar.Error as error:
            assert f"not a sound {kind} sketch" in str(error)
            refused += 1
    assert 50 < refused < 300
    db.sql("OPTIMIZE TABLE t")
    assert len(db.sql(f"SELECT {READERS[kind].format('s')} FROM t").fetchall()) == 300 - refused
    assert one(db, f"SELECT {kind}_merge(s) FROM t")


def test_a_count_that_overflows_spoils_only_its_key(db):
    sketch = one(db, "SELECT topk_sketch('a')")
    huge = sketch.replace(
        struct.pack("<Q", 1) + bytes(8) + struct.pack("<Q", 1), struct.pack("<QQQ", 2**60, 0, 2**60)
    )
    db.sql("CREATE TABLE t (k INT, s BYTEA MERGE topk) WITH (key = 'k')")
    db.sql("INSERT INTO t VALUES (1, $1), (1, $1), (2, $2), (2, $2)", [huge, sketch])
    db.sql("OPTIMIZE TABLE t")
    assert one(db, "SELECT topk_items(s) FROM t WHERE k = 2") == [
        {"value": "a", "count": 2, "error": 0}
    ]
    with pytest.raises(fulmar.Error, match="over 2.60 values where k = 1"):
        db.sql("SELECT s FROM t").fetchall()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT hll_sketch(day, 30) FROM t", "constant from 4 to 18"),
        ("SELECT kll_sketch(ms, part) FROM t", "constant from 3 to 15"),
        ("SELECT approx_top_k(page, 0) FROM t", "constant from 1 to 1000"),
        ("CREATE MATERIALIZED VIEW m AS SELECT theta_sketch(day, -1) FROM t", "from 5 to 18"),
        ("SELECT kll_sketch(page) FROM t", "cast them to DOUBLE"),
        ("SELECT hll_sketch([day]) FROM t", "cast them to text"),
        ("SELECT kll_sketch(DISTINCT ms), count(DISTINCT day) FROM t", "cannot take DISTINCT"),
        ("SELECT hll_merge(page) FROM t", "`hll_merge` takes a BYTEA"),
        ("SELECT approx_top_k()", "takes a value"),
        ("SELECT hll_estimate()", "takes one sketch"),
        ("SELECT hll_estimate(theta_sketch(1))", "it is marked as theta"),
        ("SELECT kll_quantile(kll_sketch(1), 95)", "from 0 to 1"),
        ("SELECT topk_items(topk_sketch(1), -1)", "cannot be negative"),
        ("CREATE TABLE m (k INT, s TEXT MERGE hll) WITH (key = 'k')", "a BYTEA of sketches"),
    ],
)
def test_mistakes_are_explained(events, sql, message):
    with pytest.raises(fulmar.Error, match=re.escape(message)):
        events.sql(sql).fetchall()


def test_no_way_of_writing_lets_in_a_bad_sketch(db):
    db.sql("CREATE TABLE t (k INT, s BYTEA MERGE hll) WITH (key = 'k')")
    db.sql("INSERT INTO t SELECT 1, hll_sketch(1)")
    for write in [
        lambda: db.insert("t", pa.table({"k": [1], "s": [b"bad"]})),
        lambda: db.sql("UPDATE t SET s = 'bad'"),
        lambda: db.sql("ALTER TABLE t ADD COLUMN more BYTEA DEFAULT 'bad' MERGE kll"),
        lambda: db.sql("CREATE TABLE u WITH (key = 'k', merge = 's kll') AS SELECT * FROM t"),
    ]:
        with pytest.raises(fulmar.Error, match="not a sound|would be merged"):
            write()
    assert one(db, "SELECT hll_estimate(s) FROM t") == 1


def test_a_quantile_of_few_values_is_exact(db):
    fractions = [n / 100 for n in range(1, 101)]
    query = f"SELECT kll_quantile(kll_sketch(value), {fractions}) FROM generate_series(1, 100)"
    assert db.sql(query).fetchall() == [(list(range(1, 101)),)]
