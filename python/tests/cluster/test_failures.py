"""Nodes are killed and frozen while every node takes writes and queries."""

import http.client
import itertools
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import STORAGES
from serving import Server

# A query as it would run, and then spread over the nodes however few its rows.
QUERIES = ["SELECT id FROM t", "SET fulmar.small_query_rows = 0; SELECT id FROM t"]


class Load:
    """A writer and a reader for each node. Only a request to a `victim` may fail."""

    def __init__(self):
        self.ids, self.acknowledged, self.doubtful = itertools.count(), set(), set()
        self.victims, self.served, self.clients = set(), {}, []
        self.threads, self.over = ThreadPoolExecutor(32), threading.Event()

    def ask(self, node, statement):
        """Returns the rows, or else the error's code."""
        try:
            answer = json.loads(node.request("/v1/sql", statement))
        except (OSError, http.client.HTTPException, ValueError) as error:
            answer = {"error": {"code": "in_doubt", "message": repr(error)}}
        if "error" not in answer:
            return answer["rows"]
        assert node in self.victims, f"{statement} failed on {node.address}: {answer['error']}"
        return answer["error"]["code"]

    def write(self, node):
        # Without an idempotency key, so that nothing hides a commit that is forwarded twice.
        number = next(self.ids)
        outcome = self.ask(node, f"INSERT INTO t VALUES ({number})")
        if outcome == [[1]]:
            self.acknowledged.add(number)
        elif outcome == "in_doubt":
            self.doubtful.add(number)
        return outcome == [[1]]

    def read(self, node, query=QUERIES[0]):
        wanted = self.acknowledged.copy()
        rows = self.ask(node, query)
        if isinstance(rows, str):
            return False
        found = {number for [number] in rows}
        assert len(found) == len(rows), f"{node.address} gave a row twice"
        assert not wanted - found, f"{node.address} missed acknowledged rows"
        return True

    def attend(self, node):
        def repeat(kind, request):
            while not self.over.wait(0.02) and node.process.poll() is None:
                began = time.monotonic()
                if request():
                    self.served[node, kind] = began

        queries = itertools.cycle(QUERIES)
        self.clients += [
            self.threads.submit(repeat, "write", lambda: self.write(node)),
            self.threads.submit(repeat, "read", lambda: self.read(node, next(queries))),
        ]

    def go_on(self, nodes):
        """Waits until each node has served a write and a query that begin after now."""
        now, wanted = time.monotonic(), list(itertools.product(nodes, ["write", "read"]))

        def is_served():
            for client in self.clients:
                if client.done():
                    client.result()
            return all(self.served.get(each, 0) > now for each in wanted)

        Server.wait_until(is_served)

    def finish(self, nodes):
        self.over.set()
        for client in self.clients:
            client.result()
        answers = [sorted(number for [number] in node.sql(QUERIES[0])) for node in nodes]
        assert all(answer == sorted(set(answers[0])) for answer in answers)
        assert self.acknowledged <= set(answers[0]) <= self.acknowledged | self.doubtful


@pytest.fixture
def loaded(new_cluster, request):
    cluster, load = new_cluster(request.param), Load()
    # Small memtables, so that flushes and merges are under way too.
    cluster.start(3, "--lease=1s", "--cluster-patience=700ms", "--set=fulmar.flush_size=1KB")
    cluster.follower().sql("CREATE TABLE t (id BIGINT) WITH (sort_by = 'id')")
    for node in cluster.nodes:
        load.attend(node)
    try:
        load.go_on(cluster.nodes)
        cluster.follower().sql("CHECKPOINT")
        yield cluster, load
    finally:
        load.over.set()


@pytest.mark.parametrize("loaded", STORAGES, indirect=True)
def test_stopping_any_node_loses_nothing(loaded):
    cluster, load = loaded
    for pick, how in [
        (cluster.follower, signal.SIGKILL),
        (cluster.leader, signal.SIGKILL),
        (cluster.leader, signal.SIGTERM),
    ]:
        victim = pick()
        load.victims.add(victim)
        assert cluster.stop(victim, how) == (0 if how == signal.SIGTERM else -how)
        load.go_on(cluster.nodes)
        load.attend(cluster.restart(victim))
        load.go_on(cluster.nodes)
    load.finish(cluster.nodes)


@pytest.mark.parametrize("loaded", STORAGES, indirect=True)
def test_freezing_any_node_loses_nothing(loaded):
    cluster, load = loaded
    for pick in [cluster.follower, cluster.leader]:
        victim = pick()
        load.victims.add(victim)
        cluster.freeze(victim)
        load.go_on(cluster.nodes)
        cluster.settle()
        successor = cluster.leader()
        # These wait in its socket, and are the first that it sees when it wakes.
        late = [load.threads.submit(request, victim) for request in [load.read, load.write]]
        successor.sql("CHECKPOINT")
        load.go_on(cluster.nodes)
        cluster.thaw(victim)
        for request in late:
            request.result()
        load.go_on(cluster.nodes)
        cluster.settle()
        load.victims.clear()
    load.finish(cluster.nodes)
