"""Times durable inserts into the race's events table: single rows, and batches of 1,000.

Every engine syncs before it acknowledges, gets its rows ready-made from Python threads, and runs in
a process of its own. Each count is checked after the database has been opened again.
"""

import argparse
import asyncio
import itertools
import json
import queue
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

import servers
import videos
from race import apart
from servers import Figures

BATCH_ROWS = 1000
SORT_BY = ", ".join(videos.SORT_KEYS["views"])
COLUMNS = """event_time TIMESTAMP, channel_id BIGINT, video_id BIGINT, user_id BIGINT,
    country VARCHAR, device VARCHAR, source VARCHAR, genre VARCHAR, app_version VARCHAR,
    referrer VARCHAR, watch_ms INT, liked BOOLEAN, revenue DOUBLE, experiments INT[]"""
FULMAR_TABLE = f"CREATE TABLE views ({COLUMNS}) WITH (sort_by = '{SORT_BY}')"
COUNT = "SELECT count(*) FROM views"


def events(rows: int) -> pa.RecordBatch:
    rng = np.random.default_rng(1)
    week = videos.make_week(rng, videos.make_videos(rng, 1_000_000), 0, rows)
    return week.combine_chunks().to_batches()[0]


def json_line(row: dict[str, Any]) -> bytes:
    return json.dumps(row, default=str, separators=(",", ":")).encode() + b"\n"


class Engine(Protocol):
    def __init__(self, folder: Path) -> None: ...

    def create(self) -> None: ...

    def ready(self, rows: pa.RecordBatch) -> Any:
        """The rows in the form that the engine takes fastest. This is not timed."""

    def writer(self) -> Callable[[Any], object]:
        """A function for one thread, which returns once its rows are durable."""

    def count(self) -> int: ...


class Fulmar:
    def __init__(self, folder: Path) -> None:
        import fulmar

        self.db = fulmar.connect(folder / "db")

    def create(self) -> None:
        self.db.sql(FULMAR_TABLE)

    def ready(self, rows: pa.RecordBatch) -> Any:
        return rows.to_pylist()[0] if len(rows) == 1 else rows

    def writer(self) -> Callable[[Any], object]:
        return lambda rows: self.db.insert("views", rows)

    def count(self) -> int:
        return int(self.db.sql(COUNT).fetchall()[0][0])


class FulmarWithViews(Fulmar):
    """Three views, from a few hundred groups to some hundred thousand."""

    VIEWS = {
        "hourly": "date_trunc('hour', event_time) AS hour, device",
        "daily": "date_trunc('day', event_time) AS day, country, source",
        "channels": "date_trunc('day', event_time) AS day, channel_id",
    }

    def create(self) -> None:
        super().create()
        for name, keys in self.VIEWS.items():
            self.db.sql(
                f"CREATE MATERIALIZED VIEW {name} AS SELECT {keys}, count(*) AS plays, "
                "sum(watch_ms) AS total_ms, max(watch_ms) AS longest_ms, sum(revenue) AS earned "
                "FROM views GROUP BY ALL"
            )

    def absorbed(self) -> str:
        share = "100.0 * covered_rows / (covered_rows + uncovered_rows)"
        shares = self.db.sql(f"SELECT view_name, {share} FROM system.views").fetchall()
        return ", ".join(f"{name} {percent:.0f}%" for name, percent in shares)

    def count(self) -> int:
        """Each view must agree with the table's own rows."""
        totals = "SELECT sum(plays), sum(total_ms), max(longest_ms) FROM {}"
        found = {self.db.sql(totals.format(name)).fetchall()[0] for name in self.VIEWS}
        self.db.sql("SET fulmar.view_rewriting = false")
        wanted = self.db.sql("SELECT count(*), sum(watch_ms), max(watch_ms) FROM views").fetchall()
        assert list(found) == wanted, f"the views give {found}, and the table {wanted}"
        return super().count()


class DuckDb:
    """A plain table: it neither sorts nor indexes. Each statement commits through its synced log."""

    def __init__(self, folder: Path) -> None:
        import duckdb

        self.db = duckdb.connect(folder / "db.duckdb")

    def create(self) -> None:
        self.db.execute(f"CREATE TABLE views ({COLUMNS})")

    def ready(self, rows: pa.RecordBatch) -> Any:
        if len(rows) > 1:
            return pa.Table.from_batches([rows])
        return list(rows.to_pylist()[0].values())

    def writer(self) -> Callable[[Any], object]:
        cursor = self.db.cursor()
        (insert,) = cursor.extract_statements(f"INSERT INTO views VALUES ({', '.join('?' * 14)})")

        def write(rows: Any) -> None:
            if isinstance(rows, list):
                cursor.execute(insert, rows)
            else:
                cursor.from_arrow(rows).insert_into("views")

        return write

    def count(self) -> int:
        return int(self.db.execute(COUNT).fetchall()[0][0])


class ClickHouse:
    """A sorted MergeTree table without the race's skipping indexes, whose parts are synced.

    chDB accepts `async_insert` but has no queue for it, and writes a part for every insert. So the
    queue is here: all the inserts that wait become one part, and each returns once that is synced.
    Unlike the server's queue, it never waits for a timer.
    """

    def __init__(self, folder: Path) -> None:
        import chdb

        self.connection = chdb.connect(str(folder / "db"))
        self.waiting: queue.SimpleQueue[tuple[Any, Future[None]]] = queue.SimpleQueue()

    def create(self) -> None:
        columns = videos.CLICKHOUSE_COLUMNS["views"].split("experiments Array")[0]
        self.connection.query(
            f"CREATE TABLE views ({columns} experiments Array(Int32)) ENGINE = MergeTree "
            f"ORDER BY ({SORT_BY}) SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
        threading.Thread(target=self.drain, daemon=True).start()

    def ready(self, rows: pa.RecordBatch) -> Any:
        return json_line(rows.to_pylist()[0]) if len(rows) == 1 else rows

    def drain(self) -> None:
        while True:
            group = [self.waiting.get()]
            group += [self.waiting.get() for _ in range(self.waiting.qsize())]
            try:
                self.insert([rows for rows, _ in group])
            except Exception as error:
                for _, done in group:
                    done.set_exception(error)
            else:
                for _, done in group:
                    done.set_result(None)

    def insert(self, parts: list[Any]) -> None:
        if isinstance(parts[0], bytes):
            self.connection.query(
                f"INSERT INTO views FORMAT JSONEachRow {b''.join(parts).decode()}"
            )
        else:
            rows = pa.Table.from_batches([pa.concat_batches(parts)])
            self.connection.query(
                "INSERT INTO views SELECT * FROM Python(rows)", tables={"rows": rows}
            )

    def writer(self) -> Callable[[Any], object]:
        def write(rows: Any) -> None:
            done: Future[None] = Future()
            self.waiting.put((rows, done))
            done.result()

        return write

    def count(self) -> int:
        return int(self.connection.query(COUNT).bytes())


RIVALS: dict[str, type[Engine]] = {"fulmar": Fulmar, "clickhouse": ClickHouse, "duckdb": DuckDb}
WITH_VIEWS = "fulmar, 3 views"
ENGINES = RIVALS | {WITH_VIEWS: FulmarWithViews}


def pieces(rows: int) -> list[pa.RecordBatch]:
    """Different events for each call, which writers go round."""
    source = events(20_000 if rows == 1 else 1_000_000)
    return [source.slice(start, rows) for start in range(0, len(source), rows)]


def write_for(
    name: str, folder: Path, rows: int, writers: int, seconds: float
) -> tuple[Figures, int]:
    """Calls a second and their latency, and the rows that were acknowledged."""
    engine = ENGINES[name](folder)
    engine.create()
    inputs = itertools.cycle([engine.ready(piece) for piece in pieces(rows)])

    def keep_writing(write: Callable[[Any], object]) -> list[float]:
        times_ms = []
        while (before := time.perf_counter()) < began + seconds:
            write(next(inputs))
            times_ms.append(1000 * (time.perf_counter() - before))
        return times_ms

    functions = [engine.writer() for _ in range(writers)]
    with ThreadPoolExecutor(writers) as threads:
        began = time.perf_counter()
        times_ms = list(itertools.chain.from_iterable(threads.map(keep_writing, functions)))
        figures = Figures.of(times_ms, time.perf_counter() - began)
    if isinstance(engine, FulmarWithViews):
        print(f"  absorbed when the writers stopped: {engine.absorbed()}", flush=True)
    return figures, rows * len(times_ms)


def count_in(name: str, folder: Path) -> int:
    return ENGINES[name](folder).count()


def show(name: str, rows: int, writers: int, figures: Figures) -> float:
    rate = rows * figures.per_second
    print(f"{name:<16}{rows:>8}{writers:>9}{rate:>12,.0f}{figures.p50_ms:>10.2f}", end="")
    print(f"{figures.p99_ms:>10.2f}", flush=True)
    return rate


def race(name: str, rows: int, writers: int, args: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        figures, written = apart(write_for, name, Path(folder), rows, writers, args.seconds)
        found = apart(count_in, name, Path(folder))
    assert found == written, f"{name} acknowledged {written} rows, and holds {found}"
    return show(name, rows, writers, figures)


async def post_for(
    server: servers.Fulmar, path: str, bodies: list[bytes], writers: int, seconds: float
) -> tuple[list[float], bytes]:
    """Each call's latency, and the last reply. Every connection makes at least one call."""
    head = f"POST {path} HTTP/1.1\r\nHost: race\r\nAuthorization: {server.authorization}\r\n"
    head += "Content-Type: application/x-ndjson\r\nContent-Length: {}\r\n\r\n"
    requests = itertools.cycle([head.format(len(body)).encode() + body for body in bodies])
    times_ms: list[float] = []
    url, end = urlsplit(server.urls["http"]), time.perf_counter() + seconds

    async def keep_posting() -> bytes:
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        while True:
            before = time.perf_counter()
            writer.write(next(requests))
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            reply = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
            assert headers.startswith(b"http/1.1 200"), reply
            times_ms.append(1000 * (time.perf_counter() - before))
            if time.perf_counter() >= end:
                writer.close()
                return reply

    replies = await asyncio.gather(*(keep_posting() for _ in range(writers)))
    return times_ms, replies[-1]


def over_http(rows: int, writers: int, args: argparse.Namespace) -> None:
    lines = [json_line(row) for row in events(200_000).to_pylist()]
    bodies = [b"".join(lines[start : start + rows]) for start in range(0, len(lines), rows)]
    with tempfile.TemporaryDirectory(dir=args.folder) as home:
        (Path(home) / "fulmar").mkdir()
        with servers.Fulmar(argparse.Namespace(fulmar=args.fulmar, home=Path(home))) as server:

            def sql(text: str) -> Any:
                return json.loads(
                    asyncio.run(post_for(server, "/v1/sql", [text.encode()], 1, 0))[1]
                )

            sql(FULMAR_TABLE)
            began = time.perf_counter()
            posting = post_for(server, "/v1/tables/views/rows", bodies, writers, args.seconds)
            times_ms, _ = asyncio.run(posting)
            figures = Figures.of(times_ms, time.perf_counter() - began)
            assert sql(COUNT)["rows"] == [[rows * len(times_ms)]]
    show("fulmar, HTTP", rows, writers, figures)


def cost_of_views(args: argparse.Namespace) -> None:
    """The runs alternate, so that a machine that drifts slows both alike."""
    names = ["fulmar", WITH_VIEWS, WITH_VIEWS, "fulmar"]
    rates = [race(name, BATCH_ROWS, args.batch_writers[0], args) for name in names]
    print(f"three views slow ingest by {1 - (rates[1] + rates[2]) / (rates[0] + rates[3]):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--rows", nargs="+", type=int, default=[1, BATCH_ROWS], help="in a call")
    parser.add_argument("--batch-writers", nargs="+", type=int, default=[4, 64])
    parser.add_argument("--seconds", type=float, default=20, help="for each line of the table")
    parser.add_argument(
        "--folder", type=Path, help="on the disk to use; by default a temporary one"
    )
    parser.add_argument("--fulmar", help="the command, built in release, to time JSON over HTTP")
    parser.add_argument(
        "--views", action="store_true", help="only time Fulmar's batches with and without views"
    )
    args = parser.parse_args()
    print(f"{'':<16}{'rows':>8}{'writers':>9}{'rows/s':>12}{'p50 ms':>10}{'p99 ms':>10}")
    if args.views:
        return cost_of_views(args)
    for rows in args.rows:
        crowds = [64] if rows == 1 else args.batch_writers
        best = {name: max(race(name, rows, n, args) for n in crowds) for name in args.engines}
        if args.fulmar:
            over_http(rows, crowds[0], args)
        if (ours := best.pop("fulmar", None)) and best:
            rival = max(best, key=best.__getitem__)
            print(f"calls of {rows:,}: {ours / best[rival]:.1f} times {rival}, each at its best\n")


if __name__ == "__main__":
    main()
