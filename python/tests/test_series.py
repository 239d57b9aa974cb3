"""Time buckets and gap filling, against DuckDB, ClickHouse and pandas."""

import datetime as dt
import random
from zoneinfo import ZoneInfo

import chdb
import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import fulmar

UTC = dt.timezone.utc
# Changes of an hour, of half an hour, at midnight each way, and of a whole day.
CHANGES = [
    ("Europe/Oslo", "2026-03-29"),
    ("Europe/Oslo", "2026-10-25"),
    ("Australia/Lord_Howe", "2026-04-04"),
    ("America/Havana", "2026-11-01"),
    ("America/Sao_Paulo", "2017-10-15"),
    ("America/Sao_Paulo", "2018-02-18"),
    ("Pacific/Apia", "2011-12-30"),
    ("Asia/Kathmandu", "2026-01-01"),
]


def create(db, times, **others):
    table = pa.table({"t": pa.array(times, pa.timestamp("us")), **others})
    columns = "".join(f", {name} DOUBLE" for name in others)
    db.sql(f"CREATE TABLE e (t TIMESTAMP(6){columns})")
    db.insert("e", table)
    return table


def around(day, minutes):
    """Times from two days before to two after."""
    start = dt.datetime.fromisoformat(day) - dt.timedelta(days=2)
    return [start + dt.timedelta(minutes=n) for n in range(0, 4 * 1440, minutes)]


def test_buckets_are_those_of_duckdb(db):
    rng = random.Random(1)
    start = dt.datetime(1950, 1, 1)
    e = create(db, [None, *(start + dt.timedelta(seconds=rng.random() * 4e9) for _ in range(500))])
    reference = duckdb.connect()
    reference.register("e", e)
    for width in ["250 milliseconds", "7 minutes", "5 hours", "1 week", "3 months", "2 years"]:
        query = f"SELECT time_bucket(INTERVAL '{width}', t) FROM e ORDER BY t"
        assert db.sql(query).fetchall() == reference.sql(query).fetchall()
    query = "SELECT time_bucket(INTERVAL '10 days', t::DATE) FROM e ORDER BY t"
    assert db.sql(query).fetchall() == reference.sql(query).fetchall()


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_local_day_starts_at_its_first_instant(db, zone, day):
    times = around(day, 15)
    create(db, times)
    firsts = {}
    for time in times:
        firsts.setdefault(time.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)).date(), time)
    query = f"SELECT DISTINCT time_bucket('1 day', t, '{zone}')::TIMESTAMP FROM e ORDER BY 1"
    assert [start for (start,) in db.sql(query).fetchall()][1:] == list(firsts.values())[1:]


@pytest.mark.parametrize(("zone", "day"), CHANGES[:2] + CHANGES[-1:])
def test_local_hours_are_those_of_clickhouse(db, zone, day):
    create(db, around(day, 20))
    ours = db.sql(f"SELECT to_unixtime(time_bucket('1 hour', t, '{zone}')) FROM e ORDER BY t")
    time = f"toDateTime('{day}', 'UTC') - 2 * 86400 + number * 1200"
    query = f"SELECT toUInt64(toStartOfHour({time}, '{zone}')) FROM numbers(288)"
    assert pa.table(ours)[0].to_pylist() == chdb.query(query, "ArrowTable")[0].to_pylist()


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_filled_buckets_are_those_that_any_time_falls_in(db, zone, day):
    times = around(day, 5)
    create(db, times)
    db.sql("OPTIMIZE TABLE e")
    for width in ["50 minutes", "1 hour", "6 hours", "1 day", "1 month"]:
        call = f"('{width}', t, '{zone}')"
        query = f"SELECT time_bucket{call} AS b, count(*) FROM e GROUP BY b ORDER BY b"
        counted = [pa.table(db.sql(query)) for _ in range(3)][-1]
        each = pa.table(db.sql(f"SELECT time_bucket{call} AS b FROM e ORDER BY b"))
        assert each["b"].value_counts().flatten() == [it.combine_chunks() for it in counted.columns]
        filled = db.sql(
            f"SELECT time_bucket_gapfill{call} AS b FROM e "
            "WHERE t BETWEEN ? AND ? AND t IS NULL GROUP BY b ORDER BY b",
            [times[0], times[-1]],
        )
        assert pa.table(filled)["b"] == counted["b"]


def test_gaps_are_filled_as_pandas_fills_them(db):
    rng = random.Random(2)
    start = dt.datetime(2026, 1, 1)
    table = create(
        db,
        [start + dt.timedelta(minutes=rng.randrange(3000)) for _ in range(120)],
        host=[rng.choice([1.0, 2.0, None]) for _ in range(120)],
        v=[rng.choice([rng.random(), 1.0, None]) for _ in range(120)],
    )
    # Enough ranges for the plan to be kept, and its bounds to become parameters.
    for first, last in [(-3, 55), (2, 40), (5, 45), (-1, 50), (7, 30)]:
        first, last = (start + dt.timedelta(hours=hours) for hours in (first, last))
        ours = db.sql(
            "SELECT host, time_bucket_gapfill('1 hour', t) AS hour, count(v) AS n,"
            "  coalesce(sum(v), 0) AS total, locf(max(v)) AS last, interpolate(avg(v)) AS line "
            f"FROM e WHERE '{first}' <= t AND t < '{last}' GROUP BY host, hour ORDER BY host, hour"
        ).to_pandas()
        frame = table.to_pandas().query("@first <= t < @last")
        hours = pd.date_range(first, last, freq="h", inclusive="left")
        both = zip(*(it.groupby("host", dropna=False) for it in (ours, frame)), strict=True)
        for (_, found), (_, rows) in both:
            values = rows.groupby(rows["t"].dt.floor("h"))["v"]
            expected = {
                "n": values.count().reindex(hours, fill_value=0),
                "total": values.sum().reindex(hours, fill_value=0),
                "last": values.max().reindex(hours).ffill(),
                "line": values.mean().reindex(hours).interpolate(limit_area="inside"),
            }
            assert list(found["hour"]) == list(hours)
            for name, column in expected.items():
                assert list(found[name]) == pytest.approx(list(column), nan_ok=True), name


def test_filling_follows_the_clock_subqueries_and_views(db):
    create(db, [])
    db.sql("INSERT INTO e VALUES (now() - INTERVAL '2 days')")
    days = "SELECT time_bucket_gapfill('1 day', t) AS day, count(*) AS n FROM e WHERE t <= now()"
    db.sql(f"CREATE VIEW recent AS {days} AND t > now() - INTERVAL '7 days' GROUP BY day")
    for _ in range(4):
        assert db.sql("SELECT count(*), sum(n) FROM recent").fetchall() == [(8, 1)]
    query = f"{days} AND t >= (SELECT min(t) FROM e) GROUP BY day HAVING count(*) = 0"
    assert len(db.sql(query)) == 2
    with pytest.raises(fulmar.Error):
        db.sql(f"CREATE MATERIALIZED VIEW kept AS {days.split('WHERE')[0]} GROUP BY day")


def test_a_zoned_bound_fills_what_it_keeps(db):
    create(db, [dt.datetime(2026, 1, 1, hour, 10) for hour in (1, 3)])
    db.sql("SET TIME ZONE 'America/New_York'")
    bounds = "t >= TIMESTAMPTZ '2026-01-01 00:00' AND t < TIMESTAMPTZ '2026-01-01 04:00'"
    query = f"SELECT time_bucket_gapfill('1 hour', t), count(*) FROM e WHERE {bounds} GROUP BY 1"
    assert [(t.hour, n) for t, n in sorted(db.sql(query).fetchall())] == [
        (0, 0),
        (1, 1),
        (2, 0),
        (3, 1),
    ]


def test_filled_values_can_be_used_again(db):
    create(db, [dt.datetime(2026, 1, 1, hour) for hour in (1, 3)], v=[1.0, 5.0])
    query = """SELECT time_bucket_gapfill('1 hour', t) AS b, locf(max(v)), locf(max(v)) + 1,
        locf(interpolate(max(v))), lag(interpolate(max(v)), 3) OVER (ORDER BY time_bucket_gapfill('1 hour', t))
        FROM e WHERE t < '2026-01-01 06:00' GROUP BY b
        QUALIFY row_number() OVER (ORDER BY b DESC) = 1"""
    assert db.sql(query).fetchall() == [(dt.datetime(2026, 1, 1, 5), 5, 6, 5, 3)]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("time_bucket('1 month 1 day', t) FROM e", "whole months"),
        ("time_bucket('0 days', t) FROM e", "positive"),
        ("time_bucket('1 hour', t::DATE) FROM e", "whole units"),
        ("time_bucket(t - t, t) FROM e", "must be a constant"),
        ("time_bucket('1 day', t, 'Mars') FROM e", "Asia/Tokyo"),
        ("time_bucket(t, '1 day') FROM e", "write time_bucket"),
        ("time_bucket('9 years', '1677-09-22'::TIMESTAMP)", "beyond the range"),
        ("time_bucket_gapfill('1 day', t) FROM e", "key of a plain GROUP BY"),
        (
            "time_bucket_gapfill('1 hour', t), locf(max(repeat('x', 1000000)::BYTEA)) FROM e "
            "WHERE t < '2026-02-01' GROUP BY 1",
            "carry smaller ones",
        ),
        ("locf(count(*)) FROM e GROUP BY time_bucket('1 day', t)", "fill_last"),
        (
            "time_bucket_gapfill('1 second', t) FROM e WHERE t > '1970-01-01' GROUP BY 1",
            "wider buckets",
        ),
    ],
)
def test_a_bad_call_says_what_is_wrong(db, query, message):
    create(db, [dt.datetime(2026, 1, 1)])
    with pytest.raises(fulmar.Error, match=message) as raised:
        db.sql(f"SELECT {query}")
    assert raised.value.kind == "invalid"
