"""`--allow-path` with a prefix in a bucket, played by moto on loopback."""

import os

import psycopg
import pytest
from postgres_clients import connect, sqlstate
from test_s3 import bucket, put_parquet  # noqa: F401


@pytest.fixture
def start(start_server, bucket):  # noqa: F811
    env = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    return lambda allowed, **more: start_server("--allow-path", allowed, env=env, **more)


def test_only_what_is_under_the_prefix_is_reached(start, bucket):  # noqa: F811
    client, name = bucket[0], "logs"
    for each in [name, f"{name}2"]:
        client.create_bucket(Bucket=each)
        for n, key in enumerate(["in/a.parquet", "in/b/c.parquet", "in2/a.parquet", "a.parquet"]):
            put_parquet((client, each), key, n=[10**n])
    root = f"s3://{name}"
    assert start(f"{root}/in/").sql(f"SELECT sum(n) FROM '{root}/in'") == [[11]]
    with connect(start(f"{root}/in")) as pg:
        for path, total in [("in/a.parquet", 1), ("in/*.parquet", 1), ("in", 11), ("in/", 11)]:
            assert pg.execute(f"SELECT sum(n) FROM '{root}/{path}'").fetchone() == (total,)
        pg.execute("CREATE TABLE t (n BIGINT)")
        pg.execute(f"ALTER TABLE t ADD FILES '{root}/in/b'")
        pg.execute(f"COPY t TO '{root}/in/out.csv'")
        pg.execute(f"COPY t FROM '{root}/in/out.csv'")
        assert pg.execute("SELECT sum(n) FROM t").fetchone() == (20,)

        outside = ["/in2/a.parquet", "/a.parquet", "", "/", "/in*/a.parquet", "/*/a.parquet"]
        outside += ["2/in/a.parquet", "/in/../a.parquet", "/IN/a.parquet", "/{in,in2}/a.parquet"]
        for path in outside:
            for statement in ["FROM '{}'", "COPY t FROM '{}'", "ALTER TABLE t ADD FILES '{}'"]:
                assert sqlstate(pg, statement.format(root + path)) == "42501", (statement, path)
        for path in ["/in2/out.csv", "/in.csv", "/in/../out.csv", "2/in/out.csv"]:
            assert sqlstate(pg, f"COPY t TO '{root}{path}'") == "42501", path
        for path in ["/in/%2e%2e/a.parquet", "/in/..%2fa.parquet", "/in//../a.parquet"]:
            with pytest.raises(psycopg.Error):
                pg.execute(f"FROM '{root}{path}'")
    written = [it["Key"] for it in client.list_objects_v2(Bucket=name)["Contents"]]
    assert [key for key in written if key.endswith(".csv")] == ["in/out.csv"]


def test_the_database_is_out_of_reach_in_an_allowed_bucket(start, bucket):  # noqa: F811
    root = f"s3://{bucket[1]}"
    put_parquet(bucket, "a.parquet", n=[1])
    with connect(start(root, db=f"{root}/db")) as pg:
        pg.execute("CREATE TABLE t AS SELECT 10 AS n")
        pg.execute("CHECKPOINT")
        [(own,)] = pg.execute("SELECT path FROM system.files").fetchall()
        for statement in [f"FROM '{own}'", f"FROM '{root}/db'", f"COPY t TO '{root}/db/t.csv'"]:
            assert sqlstate(pg, statement) == "42501", statement
        for path in ["**/*.parquet", ""]:
            assert pg.execute(f"SELECT sum(n) FROM '{root}/{path}'").fetchone() == (1,)
