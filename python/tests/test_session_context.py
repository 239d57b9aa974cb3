"""`db.session_context()`: DataFusion's API with Fulmar's planner."""

import datetime as dt
import gc
import re
import signal
import threading
from pathlib import Path

import datafusion
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from datafusion import col, lit
from datafusion import functions as f
from datafusion.expr import Window
from datafusion.user_defined import WindowEvaluator

import fulmar

SCRIPTS = Path(__file__).parents[2] / "tests" / "slt" / "answers"
VIDEOS = pa.table({"video": [1, 2, None], "title": ["one", "two", "none"]})


@pytest.fixture
def context(db):
    db.sql("CREATE TABLE views (id BIGINT, video BIGINT, tags BIGINT[])")
    db.sql("INSERT INTO views SELECT value, value % 7, [value % 5] FROM range(3000)")
    db.sql("CHECKPOINT")
    db.sql("INSERT INTO views VALUES (3000, 1, [9])")
    return db.session_context()


def rows(frame):
    return list(zip(*(it.to_pylist() for it in frame.to_arrow_table().columns), strict=True))


def outcome(run):
    """Rows in any order, as text so that NaN equals itself."""
    try:
        table = pa.table(run())
    except Exception:
        return "an error"
    return sorted(map(repr, zip(*(it.cast(it.type) for it in table.columns), strict=True)))


@pytest.mark.parametrize("script", ["evaluation", "membership", "numerals", "floats", "views"])
def test_queries_that_datafusion_gets_wrong_answer_as_in_db_sql(db, script):
    context, compared = db.session_context(), 0
    for record in (SCRIPTS / f"{script}.slt").read_text().split("\n\n"):
        found = re.search(r"^(statement|query)\b.*\n((?s:.*?))(\n----|\Z)", record, re.MULTILINE)
        if not found:
            continue
        sql = found[2]
        expected = outcome(lambda: db.sql(sql))  # noqa: B023
        if found[1] == "query" and sql.startswith(("SELECT", "WITH")):
            # With a step above it, the query is part of a plan that the host has made.
            assert outcome(lambda: context.sql(sql).filter(lit(True))) == expected, sql  # noqa: B023
            compared += expected != "an error"
    assert compared > 5


def test_it_is_the_connections_one_context_and_outlives_its_name(db, context):
    assert isinstance(context, datafusion.SessionContext)
    assert db.session_context() is context
    frame = db.session_context().sql("SELECT count(*) FROM views WHERE video = ?", None, [1])
    gc.collect()
    assert rows(frame) == [(430,)]
    assert context.catalog("fulmar").schema("public").names() == {"views"}
    assert rows(context.table("system.tables").aggregate([], [f.count_star()])) == [(1,)]


def test_a_frame_reads_the_newest_rows_each_time(db, context):
    frames = [context.sql("SELECT * FROM views"), context.table("views")]
    db.sql("INSERT INTO views (id) VALUES (3001)")
    assert [frame.count() for frame in frames] == [3002, 3002]
    db.sql("ALTER TABLE views RENAME COLUMN video TO clip")
    for frame in frames:
        with pytest.raises(Exception, match="have changed"):
            frame.collect()


def test_frames_answer_as_in_datafusion(db, context):
    stock = datafusion.SessionContext()
    stock.from_arrow(db.sql("SELECT * FROM views").to_arrow(), "views")
    rank = f.rank().over(Window(partition_by=[col("video")], order_by=[col("id")]))
    totals = [f.sum(col("id")), f.avg(col("id")), f.max(col("id")), f.count(col("id"), True)]
    for build in [
        lambda views: views.filter(col("video") == 3).sort(col("id").sort(False)).limit(5, 2),
        lambda views: views.aggregate([col("video")], totals).sort("video"),
        lambda views: views.select("id", rank.alias("rank")).sort("id").limit(20),
        lambda views: views.select("video").distinct().sort("video"),
        lambda views: views.unnest_columns("tags").filter("tags = 9"),
        lambda views: views.select(f.concat(lit("#"), col("id")).alias("n")).sort("n").limit(3),
        lambda views: views.union(views).filter(f.array_has(col("tags"), lit(9))),
        lambda views: views.select("id").except_all(views.select("id").filter("id > 2")).sort("id"),
        lambda views: views.filter(lit(False)),
        lambda views: views.select("id").filter("id < 3").describe(),
        lambda views: views.filter(col("id") < 3).cache().sort("id"),
    ]:
        expected = rows(build(stock.table("views")))
        for views in context.table("views"), context.sql("SELECT * FROM views"):
            assert rows(build(views)) == expected
            assert pa.table(build(views)).schema.types == build(views).to_arrow_table().schema.types


def test_a_long_frame_crosses(context):
    frame = context.table("views").filter("id = 5")
    for n in range(70):
        frame = frame.with_column(f"c{n}", col("id") + n)
    assert frame.to_pylist()[0]["c69"] == 74


def test_the_order_and_repeated_names_of_a_query_are_kept(context):
    frame = context.sql(
        "SELECT a.id, b.id FROM views a JOIN views b ON a.id = b.id + 1 ORDER BY 1 DESC"
    )
    assert frame.schema().names == ["id", "id:1"]
    assert rows(frame) == [(n + 1, n) for n in reversed(range(3000))]
    assert rows(frame.limit(2)) == [(3000, 2999), (2999, 2998)]


def test_frames_have_checked_arithmetic(db, context):
    db.sql("CREATE TABLE big AS SELECT 9223372036854775807 AS n FROM range(2)")
    big = context.table("big")
    for frame in big.select(col("n") + 1), big.aggregate([], [f.sum(col("n"))]):
        with pytest.raises(Exception, match="(?i)overflow|out of range"):
            frame.collect()


def test_frames_aggregate_in_the_scan_and_use_indexes_and_views(db, context, capsys):
    tagged = context.table("views").filter("array_has(tags, 3)")
    tagged = tagged.aggregate([col("video")], [f.sum(col("id"))])
    # Columns are cached at their second use.
    assert rows(tagged.sort("video")) == rows(tagged.sort("video"))
    tagged.explain(analyze=True)
    scan = next(line for line in capsys.readouterr().out.splitlines() if "ScanExec" in line)
    assert "rows_aggregated" in scan and "rows_skipped_by_indexes" in scan

    db.sql("CREATE MATERIALIZED VIEW totals AS SELECT video, sum(id) AS s FROM views GROUP BY 1")
    db.sql("REFRESH MATERIALIZED VIEW totals")
    totals = context.table("views").aggregate([col("video")], [f.sum(col("id"))]).sort("video")
    totals.explain()
    assert "totals" in capsys.readouterr().out
    assert "totals" in str(rows(context.sql("EXPLAIN SELECT sum(id) FROM views")))
    db.sql("SET fulmar.view_rewriting = false")
    expected = db.sql("SELECT video, sum(id) FROM views GROUP BY 1 ORDER BY 1").fetchall()
    db.sql("RESET fulmar.view_rewriting")
    assert rows(totals) == expected


def test_all_the_parts_of_a_frame_read_one_snapshot(db, context):
    def writing(values):
        db.sql("INSERT INTO views (id) VALUES (-1)")
        return values

    write = datafusion.udf(writing, [pa.int64()], pa.int64(), "volatile", "writing")
    context.register_udf(write)
    db.sql("CREATE VIEW all_views AS SELECT * FROM views")
    counts = [
        frame.aggregate([], [f.count_star().alias("n")])
        for frame in (context.table("views"), context.table("all_views"))
    ]
    late = context.sql("SELECT count(*) AS n FROM views")
    frame = counts[0].select(write(col("n")).alias("n")).union(counts[1]).union(late)
    assert rows(frame) == [(3001,)] * 3
    assert rows(late) == [(3002,)]


def register(context, way, folder):
    pq.write_table(VIDEOS, folder / "videos.parquet")
    (folder / "videos.csv").write_text("video,title\n1,one\n2,two\n,none\n")
    match way:
        case "batches":
            context.register_record_batches("videos", [VIDEOS.to_batches()])
        case "pandas":
            context.from_pandas(VIDEOS.to_pandas(types_mapper=pd.ArrowDtype), "videos")
        case "polars":
            context.from_polars(pl.DataFrame(VIDEOS), "videos")
        case "parquet":
            context.register_parquet("videos", folder / "videos.parquet")
        case "csv":
            context.register_csv("videos", folder / "videos.csv")
        case "dataset":
            context.register_table("videos", pyarrow.dataset.dataset(folder / "videos.parquet"))
        case "view":
            context.from_arrow(VIDEOS, "raw")
            context.register_view("videos", context.sql("SELECT * FROM raw").filter("title > ''"))


@pytest.mark.parametrize("way", "batches pandas polars parquet csv dataset view".split())
def test_the_users_tables_join_with_ours(db, context, tmp_path, way):
    register(context, way, tmp_path)
    expected = [("one", 430), ("two", 429)]
    joined = "SELECT title, count(*) FROM views JOIN videos USING (video) GROUP BY 1 ORDER BY 1"
    assert rows(context.sql(joined)) == expected
    frame = context.table("views").join(context.table("videos"), on="video")
    assert rows(frame.aggregate([col("title")], [f.count_star()]).sort("title")) == expected
    unknown = "SELECT id FROM views WHERE id = 3 OR video NOT IN (SELECT video FROM videos)"
    assert rows(context.sql(unknown)) == [(3,)]
    assert rows(context.sql("SELECT title FROM videos WHERE video + 1 = 3")) == [("two",)]
    context.sql("CREATE TABLE kept AS SELECT * FROM videos")
    assert rows(context.sql("DELETE FROM kept WHERE video IN (SELECT video FROM videos)")) == [(2,)]
    assert db.sql("SELECT title FROM kept").fetchall() == [("none",)]


def test_a_folder_that_is_registered_again_is_listed_again(context, tmp_path):
    (tmp_path / "parts").mkdir()
    for part in 1, 2:
        pq.write_table(VIDEOS, tmp_path / "parts" / f"{part}.parquet")
        context.register_parquet("videos", f"{tmp_path}/parts/")
        assert context.table("videos").count() == 3 * part
        context.deregister_table("videos")


def test_the_users_tables_stay_out_of_the_database(db, context):
    context.from_arrow(VIDEOS, "videos")
    for _ in range(3):
        assert rows(context.sql("SELECT count(*) FROM videos")) == [(3,)]
    for refused in (
        lambda: db.sql("SELECT count(*) FROM videos"),
        lambda: context.sql("CREATE VIEW v AS SELECT * FROM videos"),
        lambda: context.sql("SELECT * FROM nowhere"),
    ):
        with pytest.raises(fulmar.Error, match="no table"):
            refused()
    with pytest.raises(Exception, match="already exists|database's name"):
        context.from_arrow(VIDEOS, "views")
    with pytest.raises(Exception, match="use DROP"):
        context.deregister_table("views")


class Total(datafusion.Accumulator):
    total = 0

    def update(self, values):
        self.total += pc.sum(values, min_count=0).as_py()

    def merge(self, states):
        self.update(states[0])

    def state(self):
        return [self.evaluate()]

    def evaluate(self):
        return pa.scalar(self.total)


class Reversed(WindowEvaluator):
    def evaluate_all(self, values, num_rows):
        return values[0][::-1]


def test_the_users_functions_run(context):
    number = pa.int64()
    odd = datafusion.udf(lambda n: pc.bit_wise_and(n, 1), [number], number, "immutable", "odd")
    total = datafusion.udaf(Total, [number], number, [number], "immutable", "my_total")
    frame = context.table("views").filter(odd(col("id")) == 1).aggregate([], [total(col("id"))])
    assert rows(frame) == [(1500**2,)]
    context.register_udf(odd)
    context.register_udaf(total)
    context.register_udwf(datafusion.udwf(Reversed, [number], number, "immutable", "backwards"))
    assert rows(context.sql("SELECT my_total(id) FROM views WHERE odd(id) = 1")) == [(1500**2,)]
    assert rows(context.sql("SELECT my_total(id) FILTER (WHERE id < 4) FROM views")) == [(6,)]
    with pytest.raises(fulmar.Error, match="cannot take FILTER"):
        context.sql("SELECT odd(id) FILTER (WHERE id < 4) FROM views")
    backwards = "SELECT backwards(id) OVER (ORDER BY id) FROM views WHERE id < 3 ORDER BY id"
    assert rows(context.sql(backwards)) == [(2,), (1,), (0,)]

    context.register_udf(datafusion.udf(lambda n: 1 / 0, [number], number, "immutable", "broken"))
    with pytest.raises(Exception, match="ZeroDivisionError"):
        context.sql("SELECT broken(id) FROM views").collect()
    with pytest.raises(fulmar.Error, match="built-in"):
        context.register_udf(datafusion.udf(pc.negate, [number], number, "immutable", "abs"))
    context.deregister_udf("odd")
    with pytest.raises(fulmar.Error, match="odd"):
        context.sql("SELECT odd(1)")


def test_frames_can_call_every_function_of_ours(db, context):
    ours = {name for _, name, _ in context._bridge.functions()}
    assert ours <= {*context.udfs(), *context.udafs(), *context.udwfs()}
    stock = datafusion.SessionContext()
    assert "timezone" not in stock.udfs()
    noon = "timezone('Asia/Tokyo', TIMESTAMP '2026-01-01 12:00:00')"
    frame = context.sql("SELECT 1").select_exprs(noon)
    assert rows(frame) == db.sql(f"SELECT {noon}").fetchall()


def test_statements_run_at_once_and_frames_are_written(db, context):
    db.sql("CREATE TABLE copy (id BIGINT, kind TEXT DEFAULT 'plain')")
    inserted = context.sql("INSERT INTO copy (id) SELECT id FROM views WHERE id < 2")
    assert rows(inserted) == rows(inserted) == [(2,)]
    context.sql("SELECT 7 AS id, 'framed' AS kind").write_table("copy")
    assert context.sql("DELETE FROM copy WHERE id = 0").to_pylist() == [{"count": 1}]
    assert db.sql("SELECT * FROM copy ORDER BY id").fetchall() == [(1, "plain"), (7, "framed")]
    assert context.sql("DROP TABLE copy").count() == 0
    assert context.sql("SHOW SOURCES").count() == 0
    with pytest.raises(fulmar.Error, match="only queries"):
        context.sql("DROP TABLE views", datafusion.SQLOptions().with_allow_ddl(False))


def test_a_frame_is_written_to_files(context, tmp_path):
    frame = context.table("views")[["id"]].filter("id < 3").sort(col("id").sort(False))
    for kind, read in ("parquet", pl.read_parquet), ("json", pl.read_ndjson):
        getattr(frame, f"write_{kind}")(tmp_path / f"ids.{kind}")
        assert read(tmp_path / f"ids.{kind}")["id"].to_list() == [2, 1, 0]
    frame.write_csv(tmp_path / "ids.csv", with_header=True)
    assert (tmp_path / "ids.csv").read_text().split() == ["id", "2", "1", "0"]
    context.register_view("few", context.table("views").filter("id < 4"))
    context.sql(f"COPY few TO '{tmp_path}/few.parquet'")
    assert len(pq.read_table(tmp_path / "few.parquet")) == 4


def test_it_has_the_connections_zone_version_and_transaction(db, context):
    db.sql("SET TIME ZONE 'Asia/Tokyo'")
    midnight = "CAST('2026-01-01 00:00:00' AS TIMESTAMPTZ)"
    instant = dt.datetime(2025, 12, 31, 15, tzinfo=dt.timezone.utc)
    assert rows(context.sql(f"SELECT {midnight}")) == [(instant,)]
    assert rows(context.table("views").limit(1).select_exprs(midnight)) == [(instant,)]

    views, [(version,)] = context.table("views"), db.sql("CHECKPOINT").fetchall()
    db.sql("DELETE FROM views WHERE id > 9")
    past = context.sql(f"SELECT * FROM views VERSION AS OF {version}")
    assert (past.count(), past.union(views).count()) == (3001, 3011)
    context.sql(f"SET fulmar.version = {version}")
    assert views.count() == 3001
    context.sql("RESET fulmar.version")
    db.sql("BEGIN")
    context.sql("TRUNCATE views")
    assert views.count() == 0
    db.sql("ROLLBACK")
    assert views.count() == 10


def test_ctrl_c_cancels_a_frame(db, context):
    frame = context.sql("SELECT max(a.value + b.value) FROM range(1000000) a, range(100000000) b")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        frame.collect()
    assert context.table("views").count() == 3001


def test_mistakes_are_errors(db, context, tmp_path, monkeypatch):
    views = context.table("views")
    with fulmar.connect(tmp_path / "other") as other:
        other.sql("CREATE TABLE views AS SELECT 1 AS id, 1 AS video, [1] AS tags")
        with pytest.raises(Exception, match="context that made it"):
            other.session_context().table("views").union(views).collect()
    stock = datafusion.SessionContext()
    stock.register_view("views", views)
    with pytest.raises(Exception, match="context that made it"):
        stock.table("views").collect()
    with pytest.raises(KeyError):
        context.table("nowhere")
    db.close()
    with pytest.raises(Exception, match="closed"):
        views.collect()
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(fulmar.Error, match="works with datafusion 55"):
        fulmar.connect(tmp_path / "db").session_context()


def test_a_sorted_frame_is_saved_in_order(context, tmp_path):
    frame = context.sql("SELECT value FROM range(50000) ORDER BY value DESC")
    frame.write_parquet(tmp_path / "sorted.parquet")
    saved = pq.read_table(tmp_path / "sorted.parquet")["value"].to_pylist()
    assert saved == list(reversed(range(50000)))


def test_a_frame_is_written_by_its_names(db, context):
    context.from_pydict({"video": [1], "id": [-2]}).write_table("views")
    assert db.sql("SELECT id, video FROM views WHERE id < 0").fetchall() == [(-2, 1)]


def test_a_frames_text_stays_text(context):
    shown = context.sql("SELECT '<img>' AS \"<b>\" FROM range(30)")._repr_html_()
    assert shown.count("&lt;img") == 20
    assert "<img>" not in shown and "<b>" not in shown
    with pytest.raises(pa.ArrowException, match="Cannot cast|cannot"):
        pa.table(context.sql("SELECT ('x' || chr(0) || id)::INT FROM views"))


def test_a_frame_keeps_its_context(tmp_path):
    frame = fulmar.connect(tmp_path).session_context().sql("SELECT 1 AS n").select("n")
    gc.collect()
    assert frame.to_pydict() == {"n": [1]}
