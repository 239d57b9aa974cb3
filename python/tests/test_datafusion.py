"""Our tables in a stock datafusion-python context."""

import datafusion
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import fulmar

VIEWS = pa.table(
    {
        "id": range(3000),
        "video": [n % 7 for n in range(3000)],
        "country": [["NO", "IN", None][n % 3] for n in range(3000)],
        "tags": [[n % 5, n % 11] for n in range(3000)],
    }
)


@pytest.fixture
def context(db):
    """`views` is ours, in files and in the memtable. `expected` is DataFusion's own copy."""
    db.sql("CREATE TABLE views (id BIGINT, video BIGINT, country TEXT, tags BIGINT[])")
    db.insert("views", VIEWS.slice(0, 2000))
    db.sql("CHECKPOINT")
    db.insert("views", VIEWS.slice(2000))
    context = datafusion.SessionContext()
    context.register_table("views", db.table("views"))
    context.register_catalog_provider("fulmar", db.catalog())
    db.sql("CREATE VIEW all_views AS SELECT * FROM views")
    context.from_arrow(VIEWS, "expected")
    context.from_pydict({"video": [1, 2], "title": ["one", "two"]}, "videos")
    is_odd = lambda values: pc.equal(pc.bit_wise_and(values, 1), 1)  # noqa: E731
    context.register_udf(datafusion.udf(is_odd, [pa.int64()], pa.bool_(), "immutable", "is_odd"))
    return context


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM {} ORDER BY id",
        "SELECT count(*) AS n FROM {}",
        "SELECT id FROM {} WHERE video = 3 AND id BETWEEN 1900 AND 2100 ORDER BY id",
        "SELECT country, sum(id) AS s FROM {} WHERE country <> 'IN' GROUP BY 1",
        "SELECT count(*) AS n FROM {} WHERE lower(country) = 'no' AND array_has(tags, 4)",
        "SELECT count(*) AS n FROM {} WHERE is_odd(video)",
        "SELECT title, count(*) AS n FROM {} JOIN videos USING (video) GROUP BY 1 ORDER BY 1",
        "SELECT id FROM {} ORDER BY id DESC LIMIT 3",
    ],
)
def test_queries_answer_as_on_datafusions_own_table(context, query):
    expected = context.sql(query.format("expected")).to_pylist()
    assert expected
    for table in ["views", "fulmar.public.views", "fulmar.public.all_views"]:
        assert context.sql(query.format(table)).to_pylist() == expected


def test_filters_are_pushed_into_our_scan(context):
    plan = context.sql("SELECT id FROM views WHERE video = 3").execution_plan().display_indent()
    assert "FilterExec" not in plan


def test_each_query_sees_the_newest_rows_and_tables(db, context):
    db.sql("INSERT INTO views (id) VALUES (5000)")
    db.sql("CREATE TABLE later AS SELECT 1 AS n")
    assert context.sql("SELECT max(id) AS id FROM views").to_pylist() == [{"id": 5000}]
    assert context.sql("SELECT * FROM fulmar.public.later").to_pylist() == [{"n": 1}]


def test_a_table_keeps_its_database_open(tmp_path):
    db = fulmar.connect(tmp_path / "db")
    db.sql("CREATE TABLE t AS SELECT 1 AS n")
    context = datafusion.SessionContext()
    context.register_table("t", db.table("t"))
    del db
    assert context.sql("SELECT * FROM t").to_pylist() == [{"n": 1}]


def test_rows_go_from_the_context_into_a_table(db, context):
    context.sql("INSERT INTO views (id) VALUES (5000)").collect()
    assert db.insert("views", context.sql("SELECT id + 1 AS id FROM views WHERE id = 5000")) == 1
    assert db.sql("SELECT id FROM views WHERE id > 4000 ORDER BY 1").fetchall() == [
        (5000,),
        (5001,),
    ]


def test_mistakes_are_errors_and_not_crashes(db, context, monkeypatch):
    with pytest.raises(fulmar.Error, match="nowhere"):
        db.table("nowhere")
    monkeypatch.setattr(datafusion, "__version__", "54.0.0")
    with pytest.raises(Exception, match="works with datafusion 55"):
        context.register_table("again", db.table("views"))
    db.close()
    with pytest.raises(Exception, match="closed"):
        context.sql("SELECT * FROM views").collect()


@pytest.mark.parametrize("name", ["views", "all_views"])
def test_a_registered_table_follows_another_connections_writes(db, context, tmp_path, name):
    with fulmar.connect(tmp_path / "db") as reader:
        context.register_table("followed", reader.table(name))
        db.sql("INSERT INTO views (id) VALUES (5000)")
        assert context.sql("SELECT max(id) AS id FROM followed").to_pylist() == [{"id": 5000}]


@pytest.fixture
def numbers(db):
    """A context in which `v` is ours and large enough to be split, and `own` is its copy."""
    db.sql("CREATE TABLE v AS SELECT value AS x FROM range(400000)")
    db.sql("CHECKPOINT")
    db.sql("INSERT INTO v VALUES (400000)")
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(4))
    context.register_catalog_provider("fulmar", db.catalog())
    context.register_table("v", db.table("v"))
    context.from_arrow(pa.table({"x": range(400001)}), "own")
    return context


@pytest.mark.parametrize(
    ("view", "count", "largest"),
    [
        ("SELECT count(*) AS x FROM v", 1, 400001),
        ("SELECT row_number() OVER (ORDER BY x) AS x FROM v", 400001, 400001),
        ("SELECT a.x FROM v a JOIN v b ON a.x = b.x + 1", 400000, 400000),
        ("SELECT x FROM v ORDER BY x OFFSET 399990", 11, 400000),
        ("SELECT x % 10 AS x FROM v GROUP BY 1", 10, 9),
        ("SELECT x FROM v ORDER BY x LIMIT 5", 5, 4),
    ],
)
def test_the_context_does_not_replan_a_view(db, numbers, view, count, largest):
    db.sql(f"CREATE VIEW w AS {view}")
    numbers.register_table("w", db.table("w"))
    for name in ["w", "fulmar.public.w"]:
        answer = numbers.sql(f"SELECT count(*) AS n, max(x) AS x FROM {name} WHERE x % 1 = 0")
        assert answer.to_pylist() == [{"n": count, "x": largest}]


def test_a_recursive_query_reads_a_view_again_and_again(db, numbers):
    db.sql("CREATE VIEW digits AS SELECT DISTINCT x % 4 AS x FROM v")
    steps = "SELECT 0 AS n UNION ALL SELECT x FROM steps JOIN fulmar.public.digits ON x = n + 1"
    query = f"WITH RECURSIVE steps AS ({steps}) SELECT n FROM steps ORDER BY n"
    assert numbers.sql(query).to_pydict() == {"n": [0, 1, 2, 3]}


@pytest.mark.parametrize("source", ["v", "fulmar.public.v", "own"])
@pytest.mark.parametrize("query", ["SELECT * FROM {}", "SELECT DISTINCT x + 0 FROM {}"])
def test_the_context_inserts_every_partition(db, numbers, source, query):
    db.sql("CREATE TABLE u (x BIGINT)")
    numbers.sql(f"INSERT INTO fulmar.public.u {query.format(source)}").collect()
    assert db.sql("SELECT count(*), sum(x) FROM u").fetchall() == [(400001, 80000200000)]


def test_the_context_may_not_put_null_in_place_of_a_default(db, context):
    db.sql("CREATE TABLE d (x BIGINT, y BIGINT DEFAULT 7)")
    context.register_table("d", db.table("d"))
    for name in ["d", "fulmar.public.d"]:
        with pytest.raises(Exception, match="has a default"):
            context.sql(f"INSERT INTO {name} (x) VALUES (9)").collect()
    db.insert("d", context.sql("SELECT 9 AS x"))
    assert db.sql("SELECT * FROM d").fetchall() == [(9, 7)]


def test_the_scan_prunes_and_uses_the_inverted_index(db, context):
    def counters(condition):
        frame = context.sql(f"EXPLAIN ANALYZE SELECT id FROM views WHERE {condition}")
        return frame.to_pydict()["plan"][0]

    assert "files_pruned" not in counters("id > 5")
    assert "files_pruned=1" in counters("id > 2500")
    assert "index" not in counters("cardinality(tags) = 2")
    for condition in "array_has(tags, 10)", "10 = ANY(tags)", "array_has_any(tags, [9, 10])":
        assert "rows_skipped_by_indexes" in counters(condition)


def test_a_users_function_is_not_taken_for_the_one_that_an_index_answers(context):
    types = [pa.list_(pa.int64()), pa.int64()]
    always = lambda lists, _: pc.is_valid(lists)  # noqa: E731
    context.register_udf(datafusion.udf(always, types, pa.bool_(), "immutable", "array_has"))
    assert context.sql("SELECT id FROM views WHERE array_has(tags, 10)").count() == 3000


def test_tables_and_views_read_the_connections_version(db, context):
    context.register_table("all_views", db.table("all_views"))
    [(version,)] = db.sql("CHECKPOINT").fetchall()
    db.sql("DELETE FROM views WHERE id > 9")
    db.sql("CREATE TABLE later (n INT)")
    db.sql(f"SET fulmar.version = {version}")
    context.register_table("registered_then", db.table("views"))
    names = "views all_views registered_then fulmar.public.views fulmar.public.all_views".split()
    assert [context.table(name).count() for name in names] == [3000] * 5
    with pytest.raises(Exception, match="not found"):
        context.sql("SELECT * FROM fulmar.public.later")
    with pytest.raises(Exception, match="RESET fulmar.version"):
        context.sql("INSERT INTO views (id) VALUES (1)").collect()
    db.sql("RESET fulmar.version")
    assert [context.table(name).count() for name in names] == [10] * 5


def test_a_view_reads_the_snapshot_of_the_querys_tables(db, context):
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1))
    context.register_catalog_provider("fulmar", db.catalog())
    both = "SELECT id FROM fulmar.public.views UNION ALL SELECT id FROM fulmar.public.all_views"
    plan = context.sql(both).execution_plan()
    counts = []
    for partition in range(plan.partition_count):
        counts.append(sum(len(batch.to_pyarrow()) for batch in context.execute(plan, partition)))
        db.sql("INSERT INTO views (id) VALUES (5000)")
    assert counts == [3000, 3000]
