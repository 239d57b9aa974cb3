"""Writes, deletes and queries against a server for a long time, to show that it stays level.

Rows expire after --ttl, so once that has passed the table is as large as it gets, and no column of
the output should go on growing. Each writer checks the count and sum of its own recent rows.
"""

import argparse
import http.client
import json
import math
import random
import subprocess
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from servers import Fulmar

WRITERS = 4
BATCH_ROWS = 200
PAGES = 1000
# Each writer deletes from one batch in this many, and checks its rows as often.
BATCHES_PER_DELETE = 25
QUERIES = {
    "page": "SELECT count(*), sum(n) FROM events WHERE page = {page}",
    "top": "SELECT page, count(*) FROM events GROUP BY page ORDER BY 2 DESC LIMIT 10",
}


class Client:
    def __init__(self, server: Fulmar) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(server.urls["http"]).netloc)
        self.authorization = server.authorization

    def post(self, path: str, body: str, kind: str) -> Any:
        headers = {"Authorization": self.authorization, "Content-Type": kind}
        self.connection.request("POST", path, body.encode(), headers)
        response = self.connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise RuntimeError(f"{body[:100]}: {answer.decode()}")
        return json.loads(answer)

    def sql(self, sql: str) -> Any:
        return self.post("/v1/sql", sql, "application/sql")["rows"]


@dataclass
class Batch:
    number: int
    sent_at: float
    values: range


class Soak:
    def __init__(self, server: Fulmar, args: argparse.Namespace) -> None:
        self.server, self.args, self.stop = server, args, threading.Event()
        self.written, self.checks = [0] * WRITERS, [0] * WRITERS
        self.times_ms: dict[str, list[float]] = {name: [] for name in QUERIES}

    def write(self, writer: int) -> None:
        client, recent = Client(self.server), deque[Batch]()
        started, number = time.monotonic(), 0
        pause = BATCH_ROWS * WRITERS / self.args.rate
        while not self.stop.wait(started + number * pause - time.monotonic()):
            batch = Batch(number, time.time(), range(BATCH_ROWS))
            at = datetime.fromtimestamp(batch.sent_at, timezone.utc).isoformat()
            row = {"at": at, "writer": writer, "batch": number}
            rows = [row | {"page": random.randrange(PAGES), "n": n} for n in batch.values]
            client.post("/v1/tables/events/rows", json.dumps(rows), "application/json")
            recent.append(batch)
            self.written[writer] += BATCH_ROWS
            number += 1
            if number % BATCHES_PER_DELETE == 0:
                # Older ones may be expiring.
                while recent[0].sent_at < batch.sent_at - self.args.ttl / 2:
                    recent.popleft()
                self.delete_and_check(client, writer, recent)

    def delete_and_check(self, client: Client, writer: int, recent: deque[Batch]) -> None:
        batch, where = random.choice(recent), f"FROM events WHERE writer = {writer} AND batch"
        kept = batch.values[: len(batch.values) // 2]
        deleted = client.sql(f"DELETE {where} = {batch.number} AND n >= {len(kept)}")
        expect(f"rows deleted by writer {writer}", deleted, [[len(batch.values) - len(kept)]])
        batch.values = kept
        totals = [sum(len(b.values) for b in recent), sum(sum(b.values) for b in recent)]
        found = client.sql(f"SELECT count(*), sum(n) {where} >= {recent[0].number}")
        expect(f"count and sum of writer {writer}", found, [totals])
        self.checks[writer] += 1

    def query(self) -> None:
        client = Client(self.server)
        while not self.stop.wait(0.05):
            for name, sql in QUERIES.items():
                started = time.perf_counter()
                client.sql(sql.format(page=random.randrange(PAGES)))
                self.times_ms[name].append((time.perf_counter() - started) * 1000)

    def report(self) -> None:
        titles = ["second", "written", "in table", "checks", "memory MB", "files", "on disk", "MB"]
        titles += [f"{name} {rank} ms" for name in QUERIES for rank in ("p50", "p99")]
        print(*(f"{title:>11}" for title in titles))
        started = time.monotonic()
        for second in range(self.args.every, self.args.seconds + 1, self.args.every):
            if self.stop.wait(started + second - time.monotonic()):
                return
            client, sizes = Client(self.server), file_sizes(Path(self.server.folder.name))
            [[rows]] = client.sql("SELECT count(*) FROM events")
            [[files]] = client.sql("SELECT count(*) FROM system.files")
            ps = ["ps", "-o", "rss=", "-p", str(self.server.process.pid)]
            memory = int(subprocess.check_output(ps)) >> 10
            counts = [second, sum(self.written), rows, sum(self.checks), memory, files, len(sizes)]
            figures = [sum(sizes) / 2**20]
            for name in QUERIES:
                times, self.times_ms[name] = self.times_ms[name], []
                times = sorted(times) or [math.nan]
                figures += [times[len(times) // 2], times[len(times) * 99 // 100]]
            print(*(f"{n:11}" for n in counts), *(f"{x:11.2f}" for x in figures), flush=True)
        self.stop.set()


def file_sizes(folder: Path) -> list[int]:
    while True:
        try:
            return [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        except FileNotFoundError:
            continue


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"{what}: {found} in place of {expected}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fulmar", default="fulmar", help="the command, built in release")
    parser.add_argument("--seconds", type=int, default=1200)
    parser.add_argument("--every", type=int, default=60, help="seconds between lines")
    parser.add_argument("--rate", type=int, default=30_000, help="rows a second")
    parser.add_argument("--ttl", type=int, default=180, help="seconds")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty:
        args.home = Path(empty)
        (args.home / "fulmar").mkdir()
        server = Fulmar(args)
    with server, ThreadPoolExecutor(WRITERS + 2) as threads:
        # History would grow for an hour, and hide whether anything else does.
        Client(server).sql("ALTER DATABASE SET (retention = '0 seconds')")
        Client(server).sql(
            "CREATE TABLE events (at TIMESTAMPTZ, writer INT, batch BIGINT, page INT, n INT) "
            f"WITH (sort_by = 'page, at', time_column = 'at', ttl = '{args.ttl} seconds')"
        )
        soak = Soak(server, args)
        jobs = [threads.submit(soak.write, writer) for writer in range(WRITERS)]
        jobs += [threads.submit(soak.query), threads.submit(soak.report)]
        try:
            wait(jobs, return_when=FIRST_EXCEPTION)
        finally:
            soak.stop.set()
        for job in jobs:
            job.result()
    print(f"All {sum(soak.checks)} checks passed.")


if __name__ == "__main__":
    main()
