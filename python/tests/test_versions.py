"""Old versions, and one version for each query, in Python and in its own DataFusion context."""

import threading

import datafusion
import pytest

import fulmar


def newest(db):
    return db.sql("SELECT newest_version FROM system.history").fetchall()[0][0]


def value(context, query):
    return context.sql(query).collect()[0][0][0].as_py()


def test_a_context_reads_a_table_and_a_view_at_a_version(db):
    db.sql("CREATE TABLE t AS SELECT 1 AS n")
    db.sql("CREATE VIEW v AS SELECT n * 2 AS n FROM t")
    version = newest(db)
    db.sql("UPDATE t SET n = 5")
    db.sql(f"CREATE VIEW frozen AS SELECT n FROM t VERSION AS OF {version}")
    context = datafusion.SessionContext()
    context.register_table("old_t", db.table("t", version=version))
    context.register_table("old_v", db.table("v", version=version))
    context.register_catalog_provider("fulmar", db.catalog())
    names = ["old_t", "old_v", "fulmar.public.frozen", "fulmar.public.t"]
    assert [value(context, f"SELECT n FROM {name}") for name in names] == [1, 2, 1, 5]

    db.sql("VACUUM RETAIN 0 HOURS")
    with pytest.raises(Exception, match="is no longer kept"):
        value(context, "SELECT n FROM old_t")
    with pytest.raises(fulmar.Error) as refusal:
        db.sql("SELECT * FROM t VERSION AS OF $1", [version])
    assert refusal.value.kind == "version_expired"


def test_a_context_never_sees_half_of_a_transaction(db):
    db.sql("CREATE TABLE a AS SELECT 100 AS n")
    db.sql("CREATE TABLE b AS SELECT 0 AS n")
    context = datafusion.SessionContext()
    for name in "ab":
        context.register_table(name, db.table(name))

    def move():
        for _ in range(100):
            for sql in ["BEGIN", "INSERT INTO a VALUES (-1)", "INSERT INTO b VALUES (1)", "COMMIT"]:
                db.sql(sql)

    # The second table is scanned only once the slow side of the join has been read.
    slow = "SELECT sum(n) AS n FROM a, range(3000) WHERE value % 3000 = n - n"
    query = f"SELECT first.n + second.n FROM ({slow}) first, (SELECT sum(n) AS n FROM b) second"
    mover = threading.Thread(target=move)
    mover.start()
    totals = {value(context, query)}
    while mover.is_alive():
        totals.add(value(context, query))
    assert totals == {100}


def test_a_value_that_an_upsert_replaced_is_erased_after_optimize(tmp_path):
    with fulmar.connect(tmp_path / "erased") as db:
        db.sql("CREATE TABLE people (id INT, mail VARCHAR) WITH (key = 'id')")
        for mail in ["former", "latter"]:
            db.sql(f"INSERT INTO people VALUES (1, '{mail}')")
            db.sql("CHECKPOINT")
        db.sql("OPTIMIZE TABLE people")
        db.sql("VACUUM RETAIN 0 HOURS")
    files = (tmp_path / "erased").rglob("*.*")
    stored = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"latter" in stored and b"former" not in stored
