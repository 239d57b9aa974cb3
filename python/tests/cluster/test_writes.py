"""Writes through nodes that do not lead."""

import contextlib
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import adbc_driver_flightsql.dbapi as flightsql
import psycopg
import pyarrow as pa
from serving import Server


def test_a_follower_takes_writes_by_every_protocol(three_nodes):
    node = three_nodes.follower()
    table = node.table("n BIGINT")
    for replayed in [None, "true"]:
        with contextlib.closing(node.http()) as http:
            headers = {"Authorization": node.basic(), "Idempotency-Key": "k"}
            headers["Content-Type"] = "text/csv"
            http.request("POST", f"/v1/tables/{table}/rows", "n\n1\n", headers)
            answer = http.getresponse()
            assert json.load(answer) == {"count": 1}
            assert answer.getheader("Idempotent-Replayed") == replayed
    login = {"username": "admin", "password": node.password}
    address = f"grpc://{node.host}:{node.flight_port}"
    flight = flightsql.connect(address, db_kwargs=login, autocommit=True)
    with flight, flight.cursor() as cursor:
        assert cursor.adbc_ingest(table, pa.table({"n": [2, 3]}), mode="append") == 2
    address = f"postgres://admin@{node.host}:{node.postgres_port}/fulmar"
    with psycopg.connect(address, password=node.password, autocommit=True) as postgres:
        postgres.execute(f"INSERT INTO {table} VALUES (%s)", [4])
        with postgres.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            copy.write_row([5])
        updated = postgres.execute(f"UPDATE {table} SET n = n * %s WHERE n > %s", [10, 3])
        assert updated.statusmessage == "UPDATE 2"
        with postgres.transaction():
            assert postgres.execute(f"DELETE FROM {table} WHERE n = %s", [2]).rowcount == 1
    assert three_nodes.leader().sql(f"FROM {table} ORDER BY n") == [[1], [3], [40], [50]]


def test_updates_count_once_while_leaders_freeze_and_die(new_cluster):
    cluster, flags = new_cluster(), ["--lease=1s", "--cluster-patience=700ms"]
    cluster.start(2, *flags)
    [root] = cluster.start(1, *flags, "--roles=root")
    root.sql("CREATE TABLE t (id INT, n BIGINT) AS VALUES (0, 0), (1, 0), (2, 0)")
    counts, over = [0, 0, 0], threading.Event()

    def update(row):
        while not over.is_set():
            assert root.sql(f"UPDATE t SET n = n + 1 WHERE id = {row}") == [[1]]
            counts[row] += 1

    def go_on():
        before = list(counts)
        # One that was under way may have been answered by the last leader.
        Server.wait_until(
            lambda: all(counts[at] > before[at] + 1 or writers[at].done() for at in range(3))
        )

    with ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(update, row) for row in range(3)]
        try:
            go_on()
            frozen = cluster.leader()
            cluster.freeze(frozen)
            go_on()
            cluster.thaw(frozen)
            cluster.settle()
            cluster.stop(cluster.leader(), signal.SIGKILL)
            go_on()
        finally:
            over.set()
    for writer in writers:
        writer.result()
    assert root.sql("SELECT n FROM t ORDER BY id") == [[count] for count in counts]
