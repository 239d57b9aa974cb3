"""Times clusters of real processes on loopback, and checks the answers. The bucket is a stand-in,
which each node reaches at its own endpoint. Files are small, so that the store sets the pace.

`--only` takes these:
  straggler  p99 and requests when one worker of four has ten times the store's delay
  overload   requests when all four have
  bandwidth  four workers' throughput against one's, when each has little bandwidth
  affinity   the hit rate on a skewed load, with caches of 2% of the data
  metadata   what a warm query asks of the store
  log        the time to acknowledge a write, with the log in the bucket and in PostgreSQL
"""

import argparse
import contextlib
import json
import os
import random
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import numpy as np

from bucket import Bucket, Endpoint
from servers import Figures, Postgres, Serving

WORKERS = 4
SLOWDOWN = 10
SCAN_FILES, SCAN_FILE_ROWS = 32, 4096
# The skewed load is the simulation's: 19 reads in 20 go to 1.6% of the files.
HOT_READS, HOT_FILES, FILES_A_QUERY, SKEWED_FILE_ROWS = 0.95, 0.016, 12, 1024
# 32 bits that do not compress.
SCRAMBLED = "value * value % 1000000007 * 2654435761 % 4294967291"
# Requests that nodes make by the clock, whatever their queries.
PERIODIC = ("nodes", "leases")

Settings = dict[str, str]
SPREAD: Settings = {"fulmar.distribute": "always", "fulmar.shared_scans": "false"}
UNHELPED = SPREAD | {"fulmar.hedging": "false", "fulmar.rebalancing": "false"}
NO_CACHE = "--set=fulmar.cache_size=0B"


@dataclass(frozen=True)
class Query:
    sql: str
    answer: list[list[int]]


@dataclass(frozen=True)
class Run:
    """Its counts are for each query."""

    figures: Figures
    shard_requests: float
    store_requests: dict[str, float]
    store_bytes: float

    def __str__(self) -> str:
        reads = sum(self.store_requests.values())
        times = (
            f"{self.figures.per_second:10.1f}{self.figures.p50_ms:10.1f}{self.figures.p99_ms:10.1f}"
        )
        return f"{times}{self.shard_requests:10.2f}{reads:10.2f}"


def heading(title: str) -> None:
    names = ("a second", "p50, ms", "p99, ms", "requests", "to store")
    print(f"{title:44}" + "".join(f"{name:>10}" for name in names))


def shown(title: str, run: Run) -> Run:
    print(f"{'  ' + title:44}{run}", flush=True)
    return run


def growth(run: Run, base: Run) -> str:
    stored = sum(run.store_requests.values()) / sum(base.store_requests.values())
    shards = run.shard_requests / base.shard_requests
    return f"{shards - 1:+.1%} requests to workers, and {stored - 1:+.1%} to the store"


class Node(Serving):
    endpoint: Endpoint

    def request(self, path: str, body: str | None = None) -> str:
        with contextlib.closing(self.connect()) as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"Authorization": self.authorization})
            return connection.getresponse().read().decode()

    def sql(self, text: str, settings: Settings | None = None) -> Any:
        answer = json.loads(self.request("/v1/sql?" + urlencode(settings or {}), text))
        if "rows" not in answer:
            raise RuntimeError(f"{answer}, for {text}")
        return answer["rows"]

    def metric(self, name: str) -> float:
        values = dict(line.rsplit(" ", 1) for line in self.request("/metrics").splitlines())
        return float(values[f"fulmar_{name}"])


class Cluster(contextlib.ExitStack):
    """`root` leads and coordinates, and reads no files. `s3` stands in for the stand-in."""

    def __init__(self, args: argparse.Namespace, *flags: str, s3: str | None = None) -> None:
        super().__init__()
        self.args, self.flags, self.s3, self.bucket = args, flags, s3, Bucket()
        self.db, self.password = f"s3://fulmar/{secrets.token_hex(8)}", secrets.token_hex()
        self.nodes: list[Node] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            [self.root] = stack.enter_context(self.running(1, "--roles=root,ingest"))
            self.push(stack.pop_all())
        return self

    @contextlib.contextmanager
    def running(self, count: int, *flags: str) -> Iterator[list[Node]]:
        with contextlib.ExitStack() as stack:
            new = [self.start(stack, flags) for _ in range(count)]
            deadline = time.monotonic() + 30
            while not all(self.is_known_to(node) for node in self.nodes):
                if time.monotonic() > deadline:
                    raise TimeoutError("the nodes have not found each other")
                time.sleep(0.05)
            yield new

    def start(self, stack: contextlib.ExitStack, flags: Sequence[str]) -> Node:
        endpoint = stack.enter_context(Endpoint(self.bucket))
        env = {"AWS_ENDPOINT_URL": self.s3 or endpoint.url, "AWS_ALLOW_HTTP": "true"}
        env |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "made-up")
        env |= {"AWS_DEFAULT_REGION": "us-east-1", "FULMAR_CLUSTER": "127.0.0.1:0"}
        flags = [*self.flags, *flags, *(f"--set={setting}" for setting in self.args.set)]
        node = stack.enter_context(Node(self.args.fulmar, self.db, self.password, env, *flags))
        node.endpoint = endpoint
        self.nodes.append(node)
        stack.callback(self.nodes.remove, node)
        return node

    def is_known_to(self, node: Node) -> bool:
        health = json.loads(node.request("/health"))
        return bool(health.get("nodes") == len(self.nodes) and health.get("has_leader"))

    @contextlib.contextmanager
    def workers(self, count: int, *flags: str) -> Iterator[list[Node]]:
        with self.running(count, "--roles=data", *flags) as workers:
            delay(workers, self.args.delay_ms)
            yield workers
            delay(workers, 0)

    def load(self, files: int, rows: int) -> Callable[[Sequence[int] | None], Query]:
        """Makes the table. The result gives a query of some of its files, or of all."""
        self.root.sql("CREATE TABLE t (file BIGINT, v BIGINT) WITH (partition_by = 'file')")
        made = f"SELECT value / {rows}, {SCRAMBLED} FROM range({files * rows})"
        self.root.sql(f"INSERT INTO t {made}")
        self.root.sql("OPTIMIZE TABLE t")
        value = np.arange(files * rows, dtype=np.int64)
        sums = (value * value % 1000000007 * 2654435761 % 4294967291).reshape(files, rows).sum(1)

        def query(chosen: Sequence[int] | None) -> Query:
            if chosen is None:
                return Query("SELECT sum(v) FROM t", [[int(sums.sum())]])
            sql = f"SELECT sum(v) FROM t WHERE file IN ({', '.join(map(str, chosen))})"
            return Query(sql, [[int(sums[list(chosen)].sum())]])

        return query

    def run(
        self, queries: list[Query], settings: Settings, clients: int = 0, via: Node | None = None
    ) -> Run:
        node = via or self.root

        def ask(query: Query) -> float:
            began = time.perf_counter()
            answer = node.sql(query.sql, settings)
            if answer != query.answer:
                raise AssertionError(f"{answer} in place of {query.answer}, for {query.sql}")
            return 1000 * (time.perf_counter() - began)

        sent, endpoints = node.metric("cluster_requests_total"), [it.endpoint for it in self.nodes]
        for endpoint in endpoints:
            endpoint.requests, endpoint.bytes_sent = Counter(), 0
        began, count = time.perf_counter(), len(queries)
        with ThreadPoolExecutor(clients or self.args.clients) as threads:
            times = list(threads.map(ask, queries))
        seconds = time.perf_counter() - began
        with self.bucket.lock:
            requests = sum((endpoint.requests for endpoint in endpoints), Counter[str]())
        return Run(
            Figures.of(times, seconds),
            (node.metric("cluster_requests_total") - sent) / count,
            {kind: made / count for kind, made in requests.items() if kind not in PERIODIC},
            sum(endpoint.bytes_sent for endpoint in endpoints) / count,
        )


def delay(nodes: list[Node], ms: float) -> None:
    for node in nodes:
        node.endpoint.delay_s = ms / 1000


def straggler(args: argparse.Namespace) -> None:
    with Cluster(args) as cluster:
        scans = [cluster.load(SCAN_FILES, SCAN_FILE_ROWS)(None)] * args.queries
        with cluster.workers(WORKERS, NO_CACHE) as workers:
            heading("one slow worker of four")
            cluster.run(scans[:20], SPREAD)
            healthy = shown("none is slow", cluster.run(scans, SPREAD))
            # The coordinator has yet to notice, and the time that it takes counts.
            delay(workers[:1], SLOWDOWN * args.delay_ms)
            helped = shown("one is slow", cluster.run(scans, SPREAD))
            plain = cluster.run(scans[: args.queries // 2], UNHELPED)
            shown("the same, without hedging and rebalancing", plain)
    p99 = helped.figures.p99_ms
    print(f"  p99 is {p99 / healthy.figures.p99_ms:.2f}x that with none slow,", end=" ")
    print(f"and {plain.figures.p99_ms / p99:.1f}x better, for {growth(helped, plain)}")


def overload(args: argparse.Namespace) -> None:
    with Cluster(args) as cluster:
        scans = [cluster.load(SCAN_FILES, SCAN_FILE_ROWS)(None)] * (args.queries // 2)
        with cluster.workers(WORKERS, NO_CACHE) as workers:
            heading("four slow workers")
            cluster.run(scans[:20], SPREAD)
            delay(workers, SLOWDOWN * args.delay_ms)
            helped = shown("all are slow", cluster.run(scans, SPREAD))
            plain = cluster.run(scans[:10], UNHELPED)
            shown("the same, without hedging and rebalancing", plain)
    print(f"  {growth(helped, plain)}")


def bandwidth(args: argparse.Namespace) -> None:
    rates = []
    with Cluster(args) as cluster:
        scan = cluster.load(SCAN_FILES, SCAN_FILE_ROWS)(None)
        [[stored]] = cluster.root.sql("SELECT sum(bytes) FROM system.files")
        # One worker takes as long over the table as for 25 requests in turn.
        bytes_per_second = stored / (25 * args.delay_ms / 1000)
        heading(f"{bytes_per_second / 1e6:.2f} MB/s for each worker")
        for count in 1, WORKERS:
            with cluster.workers(count, NO_CACHE) as workers:
                delay(workers, 0)
                cluster.run([scan] * 20, SPREAD | {"fulmar.affinity": "false"})
                for worker in workers:
                    worker.endpoint.bytes_per_second = bytes_per_second
                run = cluster.run([scan] * (count * args.queries // 5), SPREAD)
                rates.append(shown(f"{count} of them", run).figures.per_second)
    print(f"  {rates[1] / rates[0]:.2f}x the throughput")


def affinity(args: argparse.Namespace) -> None:
    draws, hot = random.Random(1), int(args.files * HOT_FILES)

    def draw() -> list[int]:
        chosen: set[int] = set()
        while len(chosen) < min(FILES_A_QUERY, hot // 4):
            chosen.add(draws.randrange(hot if draws.random() < HOT_READS else args.files))
        return sorted(chosen)

    def look_ups(workers: list[Node]) -> list[float]:
        names = (f'cache_{name}_total{{cache="columns"}}' for name in ("hits", "misses"))
        return [sum(worker.metric(name) for worker in workers) for name in names]

    with Cluster(args) as cluster:
        query = cluster.load(args.files, SKEWED_FILE_ROWS)
        queries = [query(draw()) for _ in range(3 * args.queries)]
        [[stored]] = cluster.root.sql("SELECT sum(bytes) FROM system.files")
        cache = f"--set=fulmar.cache_size={stored // 50 // WORKERS}B"
        heading(f"a skewed load, and caches of 2% of {stored / 1e6:.0f} MB")
        for title, is_on in ("with affinity", "true"), ("without", "false"):
            with cluster.workers(WORKERS, cache) as workers:
                settings = SPREAD | {"fulmar.affinity": is_on}
                cluster.run(queries[: args.queries], settings)
                before = look_ups(workers)
                run = shown(title, cluster.run(queries[args.queries :], settings))
                hits, misses = np.subtract(look_ups(workers), before)
                print(f"    {hits / (hits + misses):.1%} of look-ups hit,", end=" ")
                print(f"and a query read {run.store_bytes / 1e3:.1f} kB from the store")


def metadata(args: argparse.Namespace) -> None:
    def show(title: str, run: Run) -> None:
        kinds = (f"{count:.2f} {kind}" for kind, count in sorted(run.store_requests.items()))
        print(f"{'  ' + title:44}{', '.join(kinds) or 'none'}", flush=True)

    print("requests to the store, for each query")
    with Cluster(args) as cluster:
        query = cluster.load(SCAN_FILES, SCAN_FILE_ROWS)
        scans, small = [query(None)] * 20, [query([7])] * 20
        for caches, flags in ("", []), (", no column cache", [NO_CACHE]):
            with cluster.workers(WORKERS, *flags):
                show(f"the first two scans{caches}", cluster.run(scans[:2], SPREAD, 1))
                for title, queries, settings in ("scan", scans, SPREAD), ("small query", small, {}):
                    cluster.run(queries * 3, settings, 1)
                    show(f"a warm {title}{caches}", cluster.run(queries, settings, 1))


def log(args: argparse.Namespace) -> None:
    def measure(title: str, delay_ms: float, *flags: str, s3: str | None = None) -> None:
        with Cluster(args, *flags, s3=s3) as cluster, cluster.running(1, "--roles=root") as [other]:
            cluster.root.sql("CREATE TABLE t (n BIGINT)")
            delay(cluster.nodes, delay_ms)
            inserts = [Query(f"INSERT INTO t VALUES ({n})", [[1]]) for n in range(args.queries)]
            for name, node in ("the leader", cluster.root), ("another node", other):
                shown(f"{title}, by {name}", cluster.run(inserts, {}, 1, node))
            delay(cluster.nodes, 0)
            cluster.run([Query("SELECT count(*) FROM t", [[2 * args.queries]])] * 2, {})

    heading("inserts of one row, with the log in")
    measure(f"a bucket {args.delay_ms:g} ms away", args.delay_ms)
    if s3 := os.environ.get("FULMAR_TEST_S3"):
        measure("SeaweedFS", 0, s3=s3)
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL may run as another user.
        os.chmod(folder, 0o777)
        with Postgres(Path(folder, "data")) as postgres:
            where = f"admin:{quote(postgres.password)}@127.0.0.1:{postgres.port}"
            measure(
                "PostgreSQL", args.delay_ms, f"--log=postgres://{where}/postgres?sslmode=disable"
            )


PARTS = [straggler, overload, bandwidth, affinity, metadata, log]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {part.__name__: part for part in PARTS}
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--fulmar", default="fulmar", help="the command, built in release")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--delay-ms", type=float, default=20, help="of a healthy store")
    parser.add_argument("--queries", type=int, default=200, help="in a typical timing")
    parser.add_argument("--clients", type=int, default=2)
    parser.add_argument("--files", type=int, default=5000, help="of the skewed load")
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
