"""Funnels, retention, sessions and extremes, against ClickHouse and plain Python."""

import itertools
import random

import chdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fulmar

USERS = 300


@pytest.fixture(scope="module")
def rows():
    """Few times, so that many tie."""
    rng = random.Random(1)

    def maybe(value):
        return None if rng.random() < 0.1 else value

    return [
        {
            "who": int(USERS * rng.random() ** 2) * 60,
            "t": maybe(rng.randrange(60)),
            "what": maybe(rng.choice("abcd")),
            "n": maybe(rng.randrange(10)),
        }
        for _ in range(4000)
    ]


@pytest.fixture(scope="module")
def file(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("events") / "events.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


PLANS = {
    "in the scan": {},
    "wide": {"fulmar.wide_groups_min": 2},
    "hashed": {"fulmar.scan_aggregation": False, "datafusion.execution.batch_size": 100},
    "unaggregated states": {
        "fulmar.scan_aggregation": False,
        "datafusion.execution.batch_size": 100,
        "datafusion.execution.skip_partial_aggregation_probe_rows_threshold": 1,
        "datafusion.execution.skip_partial_aggregation_probe_ratio_threshold": 0.0,
    },
    "sorted": {"datafusion.execution.batch_size": 50, "datafusion.execution.target_partitions": 1},
}


@pytest.fixture(scope="module", params=PLANS)
def by_user(request, file, tmp_path_factory):
    """Gives a select list's values for each user, by one of the ways that an aggregate can run."""
    with fulmar.connect(tmp_path_factory.mktemp("db")) as db:
        db.sql(f"CREATE TABLE e AS SELECT * FROM '{file}'")
        db.sql("OPTIMIZE TABLE e")
        settings = {"datafusion.execution.target_partitions": 2} | PLANS[request.param]
        for name, value in settings.items():
            db.sql(f"SET {name} = {value}")
        source = "(FROM e ORDER BY who LIMIT 9999)" if request.param == "sorted" else "e"

        def ask(calls):
            query = f"SELECT who, {calls} FROM {source} GROUP BY who"
            answers = [sorted(db.sql(query).fetchall()) for _ in range(3)]
            assert answers[0] == answers[1] == answers[2]
            plan = str(db.sql(f"EXPLAIN ANALYZE {query}").fetchall())
            assert ("rows_aggregated_wide" in plan) == (request.param == "wide")
            assert ("ordering_mode=Sorted" in plan) == (request.param == "sorted")
            return answers[0]

        yield ask


def clickhouse(file, calls):
    query = f"SELECT who, {calls} FROM file('{file}') GROUP BY who ORDER BY who"
    return list(zip(*chdb.query(query, "ArrowTable").to_pydict().values(), strict=True))


def grouped(rows):
    users = sorted({row["who"] for row in rows})
    return [(who, [row for row in rows if row["who"] == who]) for who in users]


# ClickHouse skips a row if any argument is null.
STEPS = ["what = 'a'", "n > 5", "what IN ('b', 'a')", "n = 1"]
DEFINITE_STEPS = ", ".join(f"ifNull({step}, 0)" for step in STEPS)


def test_funnels_and_retention_are_those_of_clickhouse(by_user, file):
    steps = ", ".join(STEPS)
    ours = by_user(
        f"window_funnel(0, t, {steps}), window_funnel(9, t, {steps}), retention({steps}),"
        f"window_funnel(INTERVAL '25 seconds', to_timestamp(t), {steps}) FILTER (WHERE n <> 7)"
    )
    time = f"toUInt32(ifNull(t, 0)), {DEFINITE_STEPS}"
    assert ours == clickhouse(
        file,
        f"windowFunnelIf(0)({time}, t IS NOT NULL), windowFunnelIf(9)({time}, t IS NOT NULL),"
        f"retention({DEFINITE_STEPS}),"
        f"windowFunnelIf(25)({time}, t IS NOT NULL AND ifNull(n <> 7, 0))",
    )
    assert {row[2] for row in ours} == {0, 1, 2, 3, 4}


def test_a_strict_funnel_finds_the_longest_chain(by_user, rows):
    def longest(events):
        times = [{e["t"] for e in events if e["what"] == step} - {None} for step in "aab"]
        chains = (chain for n in (1, 2, 3) for chain in itertools.product(*times[:n]))
        fits = (c for c in chains if list(c) == sorted(set(c)) and c[-1] - c[0] <= 12)
        return max(map(len, fits), default=0)

    ours = by_user("window_funnel(12, t, what = 'a', what = 'a', what = 'b', 'strict')")
    assert ours == [(who, longest(events)) for who, events in grouped(rows)]


def test_extremes_are_those_of_clickhouse_with_ties_broken_by_value(by_user, file):
    ours = by_user(
        "arg_max(what, t), arg_min(what, t), arg_max(n, what), arg_min(t, n - 4.5),"
        "arg_max([repeat(what, n)], t) FILTER (WHERE what IS NOT NULL AND n IS NOT NULL)"
    )
    cases = [("Max", "what", "t"), ("Min", "what", "t"), ("Max", "n", "what"), ("Min", "t", "n")]
    calls = [f"arg{end}If({v}, ({k}, {v}), {k} IS NOT NULL)" for end, v, k in cases]
    calls.append("argMaxIf(repeat(what, n), (t, repeat(what, n)), t IS NOT NULL)")
    theirs = [
        (*row[:-1], None if row[-1] is None else [row[-1]])
        for row in clickhouse(file, ", ".join(calls))
    ]
    assert ours == theirs


def test_sessions_end_at_longer_pauses(by_user, rows):
    def sessions(events):
        found = []
        for time in sorted(e["t"] for e in events if e["t"] is not None):
            if not found or time - found[-1]["end_time"] > 4:
                found.append({"start_time": time, "events": 0})
            found[-1] |= {"end_time": time, "events": found[-1]["events"] + 1}
        return found

    assert by_user("sessions(4, t)") == [(who, sessions(events)) for who, events in grouped(rows)]


def test_counters_rise_across_restarts(by_user, rows):
    def figures(events):
        known = sorted((e["t"], e["n"]) for e in events if None not in (e["t"], e["n"]))
        samples = dict(known)
        if len(samples) < 2:
            return None, None
        rise = sum(b - a if b >= a else b for a, b in itertools.pairwise(samples.values()))
        return rise, rise / (max(samples) - min(samples))

    ours = by_user("counter_increase(n, t), counter_rate(n, t)")
    assert ours == [(who, *figures(events)) for who, events in grouped(rows)]


def test_a_window_sees_each_row_so_far(db):
    rows = "(VALUES (1, 'a', 5.0), (2, 'b', 'NaN'::DOUBLE), (3, 'c', 9.0)) AS v (t, what, x)"
    calls = "window_funnel(9, t, what = 'a', what = 'c') OVER w, arg_max(what, x) OVER w"
    answer = db.sql(f"SELECT {calls} FROM {rows} WINDOW w AS (ORDER BY t) ORDER BY t").fetchall()
    assert answer == [(1, "a"), (1, "b"), (2, "b")]


def test_many_events_spill(tmp_path):
    with fulmar.connect(tmp_path, {"fulmar.memory_limit": "12MB"}) as db:
        db.sql("CREATE TABLE e AS SELECT value % 100000 AS who, value AS t FROM range(400000)")
        db.sql("SET fulmar.wide_groups_min = 100")
        steps = "window_funnel(200000, t, t < 100000, t >= 250000)"
        query = f"SELECT sum(steps) FROM (SELECT {steps} AS steps FROM e GROUP BY who)"
        assert db.sql(query).fetchall() == [(150_000,)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("window_funnel(t, what = 'a')", "write window_funnel"),
        ("window_funnel(3600, now(), true)", "within an interval"),
        ("window_funnel(9, t, what)", "cannot take"),
        ("window_funnel(9, t, " + "true, " * 64 + "true)", "up to 64"),
        ("window_funnel(t, t, true)", "must be a constant"),
        ("window_funnel(-1, t, true)", "negative"),
        ("window_funnel(INTERVAL '1 month', now(), true)", "in days"),
        ("window_funnel(9, t, true, 'loose')", "only mode"),
        ("retention(t)", "write retention"),
        ("arg_max(DISTINCT what, t)", "DISTINCT"),
        ("arg_max(what, t) OVER (ORDER BY t ROWS 1 PRECEDING)", "UNBOUNDED PRECEDING"),
    ],
)
def test_a_bad_call_says_what_is_wrong(db, call, message):
    with pytest.raises(fulmar.Error, match=message) as raised:
        db.sql(f"SELECT {call} FROM (VALUES (1, 'a'), (2, 'b')) AS v (t, what)")
    assert raised.value.kind == "invalid"
