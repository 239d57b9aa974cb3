"""A database and registered files in S3, played by moto on loopback."""

import io
import os
import re
import subprocess
import sys
import textwrap

import boto3
import datafusion
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import fulmar


@pytest.fixture
def bucket(monkeypatch, request):
    """A client and a new bucket's name. The server and the credentials are this test's own."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    client = boto3.Session().client("s3", endpoint_url=endpoint)
    name = re.sub("[^a-z0-9]+", "-", request.node.name.lower())[:50].strip("-")
    client.create_bucket(Bucket=name)
    yield client, name
    server.stop()


def put_parquet(bucket, key, **columns):
    client, name = bucket
    body = io.BytesIO()
    pq.write_table(pa.table(columns), body)
    client.put_object(Bucket=name, Key=key, Body=body.getvalue())


def test_a_database_lives_in_a_bucket(bucket):
    client, name = bucket
    url = f"s3://{name}/some/db"
    with fulmar.connect(url) as db, fulmar.connect(url) as reader:
        db.sql("CREATE TABLE t (n BIGINT) WITH (sort_by = 'n')")
        db.insert("t", pa.table({"n": range(1000)}))
        db.sql("OPTIMIZE TABLE t")
        db.sql("INSERT INTO t VALUES (1000)")
        assert reader.sql("SELECT count(*), max(n) FROM t").fetchall() == [(1001, 1000)]
    script = f"""
        import fulmar
        with fulmar.connect({url!r}) as db:
            db.sql("INSERT INTO t VALUES (1001)")
            print(db.sql("SELECT count(*) FROM t WHERE n >= 999").fetchall())
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert printed == "[(3,)]\n"
    keys = [item["Key"] for item in client.list_objects_v2(Bucket=name)["Contents"]]
    assert all(key.startswith("some/db/") for key in keys)
    assert any(key.endswith(".parquet") for key in keys)


def test_a_connection_that_is_never_closed_frees_its_lease(bucket):
    url = f"s3://{bucket[1]}/db"
    script = f"import fulmar; db = fulmar.connect({url!r}); db.sql('CREATE TABLE t (n INT)')"
    subprocess.check_call([sys.executable, "-c", script])
    with fulmar.connect(url) as db:
        assert db.sql("INSERT INTO t VALUES (1)").fetchall() == [(1,)]


def test_a_datafusion_context_reads_and_writes_a_bucket(bucket):
    url = f"s3://{bucket[1]}/db"
    with fulmar.connect(url) as db:
        db.sql("CREATE TABLE t AS SELECT 1 AS n")
        db.sql("CHECKPOINT")
    with fulmar.connect(url) as db:
        context = datafusion.SessionContext()
        context.register_table("t", db.table("t"))
        context.register_catalog_provider("fulmar", db.catalog())
        for table in ["t", "fulmar.public.t"]:
            assert context.sql(f"SELECT n FROM {table}").to_pylist() == [{"n": 1}]
        context.sql("INSERT INTO t VALUES (2)").collect()
        assert db.sql("SELECT sum(n) FROM t").fetchall() == [(3,)]


def test_files_in_a_bucket_are_registered_in_place(bucket, db):
    url = f"s3://{bucket[1]}/events"
    put_parquet(bucket, "events/day=5/a.parquet", n=[1, 2], m=[0, 1])
    put_parquet(bucket, "events/day=6/b.parquet", n=[3, 4], m=[2, 3])
    db.sql("CREATE TABLE t (n BIGINT, m BIGINT, day INT)")
    for _ in range(2):
        db.sql(f"ALTER TABLE t ADD FILES '{url}/*/*.parquet'")
    assert db.sql("SELECT day, sum(n) FROM t GROUP BY 1 ORDER BY 1").fetchall() == [(5, 3), (6, 7)]
    put_parquet(bucket, "events/day=6/b.parquet", n=[5, 6], m=[7, 8])
    with pytest.raises(fulmar.Error, match="b.parquet.*changed"):
        db.sql("SELECT m FROM t")


def test_text_is_copied_to_and_from_a_bucket(bucket, db):
    url = f"s3://{bucket[1]}/out.csv"
    db.sql(f"COPY (VALUES ('01/02/2024'), ('13/02/2024')) TO '{url}'")
    db.sql("CREATE TABLE t (column1 DATE)")
    db.sql(f"COPY t FROM '{url}'")
    days = db.sql("SELECT CAST(column1 AS TEXT) FROM t ORDER BY 1").fetchall()
    assert days == [("2024-02-01",), ("2024-02-13",)]
