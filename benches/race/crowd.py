"""Times shared scans on the race's events, with sharing on and off, and checks the answers.

`--only` takes these:
  lone       what sharing costs a query that is alone
  selective  256 scans for one user each, without cracking
  uncached   the bytes that 32 scans read, with a cache of 2% of the files
  latency    latency against concurrency beside the peers, as a plot
  changes    64 updates and deletes at once, on copies of the store
  server     the race's crowd over HTTP
"""

import argparse
import contextlib
import dataclasses
import http.client
import os
import shutil
import statistics
import tempfile
import threading
import tomllib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa

import race
import servers
from bursts import Ask, Burst, Side, burst, compare, figures, median_ms, running, side
from engines import Setup
from plot import plot_latencies
from videos import VIDEOS

QUERIES = {
    f"{kind}.{title}": query["sql"]
    for kind, queries in tomllib.loads(Path(__file__).with_name("videos.toml").read_text()).items()
    for title, query in queries.items()
}
CROWD = QUERIES["crowd.segments"]
# How many of each are timed together.
LONE = {
    "stats.video_total": 200,
    "dashboard.daily": 50,
    "experiment.rare": 10,
    "filter.lower_in": 4,
    "crowd.segments": 4,
    "monitor.breakdown": 1,
}
CHANGES = [
    "UPDATE views SET watch_ms = watch_ms + 1 WHERE user_id = {user_id}",
    "DELETE FROM views WHERE user_id = {user_id} AND watch_ms > {ms}",
]
SHARING = {"on": "true", "off": "false"}
NO_CRACKING = {"fulmar.cracking": "false"}


def on_and_off(worker: ProcessPoolExecutor) -> dict[str, Side]:
    return {name: side(worker, f"SET fulmar.shared_scans = {on}") for name, on in SHARING.items()}


def report(title: str, bursts: dict[str, list[Burst]]) -> None:
    print(f"{title:40}{'total, ms':>10}{'a second':>10}{'p50, ms':>10}{'p99, ms':>10}")
    for name, its in bursts.items():
        print(f"{'  sharing ' + name:40}{median_ms(its):10.1f}{figures(its)}")
    print(f"  {median_ms(bursts['off']) / median_ms(bursts['on']):.1f}x sooner with sharing")


def over_http(server: servers.Fulmar, sharing: str) -> Ask:
    """Each thread keeps its connection."""
    local, path = threading.local(), f"/v1/sql?format=arrow&fulmar.shared_scans={sharing}"

    def ask(sql: str) -> pa.Table:
        if not hasattr(local, "connection"):
            local.connection = server.connect()
        local.connection.request("POST", path, sql, {"Authorization": server.authorization})
        response = local.connection.getresponse()
        if response.status != http.client.OK:
            raise RuntimeError(f"{response.status} {response.read().decode()}, for {sql}")
        return pa.ipc.open_stream(response.read()).read_all()

    return ask


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.home = args, race.home_of(VIDEOS, args)
        self.draw = VIDEOS.parameters(self.home / "data", args.seed)
        race.apart(race.start_engine, "fulmar", self.setup("fulmar"))

    def setup(self, name: str, settings: dict[str, str] | None = None) -> Setup:
        given = dict(setting.split("=", 1) for setting in self.args.set)
        return Setup(VIDEOS, self.home / "data", self.home / name, False, given | (settings or {}))

    def drawing(self, sql: str, count: int) -> Callable[[], list[str]]:
        return lambda: race.fill_in(sql, [self.draw() for _ in range(count)])

    def lone(self) -> None:
        print(f"{'a lone query, median ms':40}{'on':>10}{'off':>10}{'loss':>10}")
        with running("fulmar", self.setup("fulmar")) as worker:
            for title, batch in LONE.items():
                draw = self.drawing(QUERIES[title], batch)
                on, off = compare(on_and_off(worker), draw, 1, 10 * self.args.runs, 5).values()
                ratios = [a.total_ms / b.total_ms for a, b in zip(on, off, strict=True)]
                times = f"{median_ms(on) / batch:10.3f}{median_ms(off) / batch:10.3f}"
                print(f"{'  ' + title:40}{times}{statistics.median(ratios) - 1:10.1%}")

    def selective(self) -> None:
        with running("fulmar", self.setup("fulmar", NO_CRACKING)) as worker:
            draw = self.drawing(QUERIES["filter.one_user"], 256)
            report("256 selective scans", compare(on_and_off(worker), draw, 256, self.args.runs, 2))

    def uncached(self) -> None:
        with running("fulmar", self.setup("fulmar")) as worker:
            sizes = "SELECT sum(bytes) FROM system.files WHERE table_name = 'views'"
            [[(stored,)]] = side(worker)([sizes], 1).answers
        print(f"{'a cache of 2% of the files':40}{'total, ms':>10}{'MB read':>10}")
        small = {"fulmar.cache_size": f"{stored // 50}B"}
        read = {}
        with running("fulmar", self.setup("fulmar", small)) as worker:
            # Small columns are cached by the first runs, for one scan as for many.
            for scans, warm_ups in (1, 3), (32, 0):
                draw = self.drawing(CROWD, scans)
                for name, its in compare(on_and_off(worker), draw, scans, 3, warm_ups).items():
                    read[scans, name] = statistics.median(one.bytes_read for one in its) / 1e6
                    title = f"  {scans} at once, sharing {name}"
                    print(f"{title:40}{median_ms(its):10.1f}{read[scans, name]:10.2f}")
        print(f"  32 shared scans read {read[32, 'on'] / read[1, 'on']:.2f}x the bytes of one")

    def latency(self) -> None:
        with (
            running("fulmar", self.setup("fulmar")) as fulmar,
            running("clickhouse", self.setup("clickhouse")) as clickhouse,
            running("duckdb", self.setup("duckdb")) as duckdb,
        ):
            on, off = on_and_off(fulmar).values()
            sides = {"Fulmar": on, "Fulmar, no sharing": off}
            sides |= {"ClickHouse": side(clickhouse), "DuckDB": side(duckdb)}
            curves: dict[str, dict[int, servers.Figures]] = {name: {} for name in sides}
            compare(sides, self.drawing(CROWD, 8), 2, 0, 3)
            print(f"{'p50 and p99, ms':16}" + "".join(f"{name:>20}" for name in sides))
            for clients in (2**power for power in range(9)):
                # At least a hundred queries, for the p99.
                runs = -(-100 // clients)
                draw = self.drawing(CROWD, clients)
                for name, its in compare(sides, draw, clients, runs, 0).items():
                    curves[name][clients] = figures(its)
                points = (curve[clients] for curve in curves.values())
                print(f"{clients:16}" + "".join(f"{p.p50_ms:11.1f}{p.p99_ms:9.1f}" for p in points))
        plot_latencies(curves, self.args.plot)

    @contextlib.contextmanager
    def on_a_copy(self, sharing: str) -> Iterator[Side]:
        setup = self.setup("fulmar", NO_CRACKING | {"fulmar.shared_scans": sharing})
        with tempfile.TemporaryDirectory(dir=self.home) as folder:
            store = shutil.copytree(setup.store, Path(folder, "db"))
            store.with_suffix(".loaded").touch()
            os.sync()
            with running("fulmar", dataclasses.replace(setup, store=store)) as worker:
                yield side(worker)

    def changes(self) -> None:
        def draw() -> list[str]:
            """Each is for another user, so that their order does not matter."""
            users: dict[int, dict[str, object]] = {}
            while len(users) < 64:
                drawn = self.draw()
                users[drawn["user_id"]] = drawn
            return race.fill_in(CHANGES, list(users.values()))

        with self.on_a_copy("true") as on, self.on_a_copy("false") as off:
            sides = {"on": on, "off": off}
            report("64 updates and deletes", compare(sides, draw, 64, self.args.runs, 2))
            compare(sides, lambda: ["SELECT count(*), sum(watch_ms) FROM views"], 1, 1, 0)

    def server(self) -> None:
        where = argparse.Namespace(fulmar=self.args.fulmar, home=self.home)
        # Without sharing, the usual queue would not hold so many of one user's queries.
        settings = ["fulmar.max_queued=128", *self.args.set]
        with servers.Fulmar(where, *(f"--set={setting}" for setting in settings)) as server:
            sides: dict[str, Side] = {
                name: partial(burst, over_http(server, on)) for name, on in SHARING.items()
            }
            draw = self.drawing(CROWD, 64)
            report("64 scans over HTTP", compare(sides, draw, 64, self.args.runs, race.WARM_UPS))


PARTS = [Bench.lone, Bench.selective, Bench.uncached, Bench.latency, Bench.changes, Bench.server]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    race.add_data_arguments(parser)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--fulmar", default="fulmar", help="the command, built in release")
    docs = Path(__file__).resolve().parents[2] / "docs"
    parser.add_argument("--plot", type=Path, default=docs / "crowd-latency.svg")
    args = parser.parse_args()
    parts = {part.__name__: part for part in PARTS}
    if unknown := set(args.only or []) - parts.keys():
        parser.error(f"--only takes {', '.join(parts)}, not {', '.join(unknown)}")
    bench = Bench(args)
    for name in args.only or parts:
        parts[name](bench)


if __name__ == "__main__":
    main()
