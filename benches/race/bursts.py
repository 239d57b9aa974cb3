"""Sends the same bursts of queries to several sides in turn, and compares their answers.

All of a burst's queries are due at once, and each one's latency counts from then. So the time that a
client waits for a core is not hidden.
"""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa

import race
from engines import Setup
from servers import Figures

Ask = Callable[[str], pa.Table]


@dataclass(frozen=True)
class Burst:
    latencies_ms: list[float]
    answers: list[race.Rows]
    bytes_read: int

    @property
    def total_ms(self) -> float:
        return max(self.latencies_ms)


# Runs the queries from so many clients.
Side = Callable[[list[str], int], Burst]


def bytes_read() -> int:
    """By this process's read calls, which is how Fulmar reads local files."""
    return int(Path("/proc/self/io").read_text().split("rchar:")[1].split()[0])


@cache
def connected(ask: Ask, clients: int) -> ThreadPoolExecutor:
    """Threads that have all started, and have each made their connection."""
    pool, everyone = ThreadPoolExecutor(clients), threading.Barrier(clients)

    def connect(_: int) -> None:
        everyone.wait()
        ask("SELECT 1")

    list(pool.map(connect, range(clients)))
    return pool


def burst(ask: Ask, queries: list[str], clients: int) -> Burst:
    def timed(sql: str) -> tuple[pa.Table, float]:
        return ask(sql), time.perf_counter()

    pool = connected(ask, clients)
    read_before, began = bytes_read(), time.perf_counter()
    ended = list(map(timed, queries) if clients == 1 else pool.map(timed, queries))
    read = bytes_read() - read_before
    race.settle()
    answers = [race.rows_of(table) for table, _ in ended]
    return Burst([1000 * (end - began) for _, end in ended], answers, read)


def burst_in_worker(first: tuple[str, ...], queries: list[str], clients: int) -> Burst:
    for sql in first:
        race.engine.query(sql)
    return burst(race.engine.query, queries, clients)


def side(worker: ProcessPoolExecutor, *first: str) -> Side:
    """The worker's engine, which runs the statements `first` before each burst."""
    return lambda *work: worker.submit(burst_in_worker, first, *work).result()


@contextlib.contextmanager
def running(name: str, setup: Setup) -> Iterator[ProcessPoolExecutor]:
    with race.new_worker() as worker:
        worker.submit(race.start_engine, name, setup).result()
        yield worker


def compare(
    sides: dict[str, Side], draw: Callable[[], list[str]], clients: int, runs: int, warm_ups: int
) -> dict[str, list[Burst]]:
    """Each side's bursts after the warm-ups. All must answer as the last side does."""
    bursts: dict[str, list[Burst]] = {name: [] for name in sides}
    *others, referee = sides
    for run in range(warm_ups + runs):
        queries = draw()
        # Whichever goes second finds the processor's caches warm.
        for name in reversed(sides) if run % 2 else sides:
            bursts[name].append(sides[name](queries, clients))
        for name in others:
            answers = bursts[name][-1].answers, bursts[referee][-1].answers
            for sql, ours, theirs in zip(queries, *answers, strict=True):
                if not race.same_rows(ours, theirs):
                    raise RuntimeError(f"{name} gave {ours}, and {referee} {theirs}, for {sql}")
    return {name: its[warm_ups:] for name, its in bursts.items()}


def median_ms(bursts: list[Burst]) -> float:
    return statistics.median(one.total_ms for one in bursts)


def figures(bursts: list[Burst]) -> Figures:
    latencies_ms = [ms for one in bursts for ms in one.latencies_ms]
    return Figures.of(latencies_ms, sum(one.total_ms for one in bursts) / 1000)
