"""Times small queries while a heavy one runs, and offers a server ten times what it can do.

It needs pgbench, and a store from race.py.
"""

import argparse
import statistics
import threading
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import Figures, Fulmar, pgbench
from videos import VIDEOS

OVERLOAD = 10


def ask(server: Fulmar, sql: str) -> tuple[str, float]:
    """How the request ended, and after how many milliseconds."""
    began = time.perf_counter()
    connection = server.connect()
    connection.request("POST", "/v1/sql", sql, {"Authorization": server.authorization})
    response = connection.getresponse()
    response.read()
    connection.close()
    retry = " with Retry-After" if response.getheader("Retry-After") else ""
    return f"{response.status}{retry}", 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    Fulmar.add_arguments(parser)
    parser.add_argument("--seconds", type=int, default=5)
    args = parser.parse_args()
    queries = tomllib.loads(Path(__file__).with_name("videos.toml").read_text())
    draw = VIDEOS.parameters(args.home / "data", 1)
    with Fulmar(args) as server, ThreadPoolExecutor(512) as pool:
        videos = int(server.psql("SELECT count(*) FROM videos"))

        def small() -> Figures:
            sql = queries["stats"]["video_total"]["sql"]
            return pgbench(server, sql, videos, "prepared", 1, args.seconds, "--rate=2000")

        def repeat(sql: str, stopping: threading.Event) -> list[float]:
            times = []
            while not stopping.is_set():
                times.append(ask(server, sql.format(**draw()))[1])
            return times

        small()
        print(f"{'small queries':40}{'a second':>10}{'p50, ms':>10}{'p99, ms':>10}")
        print(f"{'idle':40}{small()}")
        for name, query in queries["adhoc"].items():
            stopping = threading.Event()
            heavy = pool.submit(repeat, query["sql"], stopping)
            figures = small()
            stopping.set()
            took = f"its own median: {statistics.median(heavy.result()):.0f} ms"
            print(f"{f'beside adhoc.{name}':40}{figures}  {took}", flush=True)

        sql = queries["adhoc"]["top_referrers"]["sql"]

        def alone() -> float:
            return statistics.median(ask(server, sql.format(**draw()))[1] for _ in range(5))

        before_ms = alone()
        interval, offered = before_ms / 1000 / OVERLOAD, []
        meanwhile, began = pool.submit(small), time.perf_counter()
        for number in range(int(2 * args.seconds / interval)):
            time.sleep(max(0, began + number * interval - time.perf_counter()))
            offered.append(pool.submit(ask, server, sql.format(**draw())))
        ended = [request.result() for request in offered]
        print(f"{f'at {OVERLOAD} times overload':40}{meanwhile.result()}")
        for outcome, count in Counter(outcome for outcome, _ in ended).items():
            median = statistics.median(ms for its, ms in ended if its == outcome)
            print(f"{count} long queries got {outcome}, after a median of {median:.1f} ms")
        print(f"one alone took {before_ms:.0f} ms before, and {alone():.0f} ms after")


if __name__ == "__main__":
    main()
