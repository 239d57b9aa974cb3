"""TPC-H and the race's queries give the same answers on three processes as on one."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from clusters import Cluster

tomllib = pytest.importorskip("tomllib")

RACE = Path(__file__).parents[3] / "benches" / "race"
TPCH = Path(__file__).with_name("tpch.sql").read_text().split(";")[:-1]

# The thresholds are lowered as the tables are, so that each way of running a query is met.
SPREAD = {
    "distribute": "always",
    "broadcast_rows": 1000,
    "lookup_keys": 30,
    "shuffle_rows": 10_000,
    "shuffle_groups": 2000,
    "fan_in": 2,
}


@pytest.fixture(scope="module")
def cluster(command, tmp_path_factory):
    with Cluster(command, tmp_path_factory) as cluster:
        cluster.start(3)
        yield cluster


def compare(cluster, queries):
    """Has the nodes take the queries in turn. Returns the choices that their plans show."""
    spread = "".join(f"SET fulmar.{name} = '{value}';" for name, value in SPREAD.items())
    choices = set()
    for turn, sql in enumerate(queries):
        node = cluster.nodes[turn % 3]
        right = node.sql(f"SET fulmar.distribute = 'never'; {sql}")
        assert node.sql(spread + sql) == [[close_to(it) for it in row] for row in right], sql
        plan = str(node.sql(f"{spread} EXPLAIN {sql}"))
        assert "FanOutExec" in plan or "StagesExec" in plan, plan
        choices.update(re.findall(r"(?:StrategyExec: |reason=)(\w+):", plan))
    return choices


def close_to(value):
    """Sums of floats depend on their order."""
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def test_tpch(cluster):
    folder = cluster.files / "tpch"
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "-s0.01", "--parts=4", f"-o{folder}"], check=True)
    # Two tables are written in buckets, and the others stay in their generated files.
    keys, node = {"lineitem": "l_orderkey", "orders": "o_orderkey"}, cluster.nodes[0]
    for table in folder.iterdir():
        rows = f"SELECT * FROM '{table}/*.parquet'"
        if key := keys.get(table.name):
            node.sql(
                f"CREATE TABLE {table.name} WITH (partition_by = 'bucket(8, {key})') AS {rows}"
            )
        else:
            node.sql(f"CREATE TABLE {table.name} AS {rows} LIMIT 0")
            node.sql(f"ALTER TABLE {table.name} ADD FILES '{table}/*.parquet'")
    node.sql("CHECKPOINT")
    assert len(TPCH) == 22
    strategies = {"lookup", "broadcast", "copartitioned", "preshuffled", "shuffle"}
    assert compare(cluster, TPCH) >= strategies | {"groups", "tree"}


@pytest.mark.parametrize("name", ["videos", "shop"])
def test_the_race(cluster, monkeypatch, name):
    monkeypatch.syspath_prepend(RACE)
    dataset, folder = getattr(importlib.import_module(name), name.upper()), cluster.files / name
    dataset.generate(folder, 26_000, 1)
    node = cluster.nodes[0]
    for table, keys in dataset.sort_keys.items():
        # The last file's rows are written anew, and some rows are deleted.
        *files, last = sorted((folder / table).iterdir())
        node.sql(f"DROP TABLE IF EXISTS {table}")
        node.sql(
            f"CREATE TABLE {table} WITH (sort_by = '{', '.join(keys)}') AS SELECT * FROM '{last}'"
        )
        for file in files:
            node.sql(f"ALTER TABLE {table} ADD FILES '{file}'")
        node.sql(f"DELETE FROM {table} WHERE {dataset.deleted[table]}")
    draw = dataset.parameters(folder, 1)
    classes = tomllib.loads((RACE / f"{name}.toml").read_text()).values()
    queries = [query["sql"].format(**draw()) for each in classes for query in each.values()]
    assert len(queries) > 10 and "tree" in compare(cluster, queries)
