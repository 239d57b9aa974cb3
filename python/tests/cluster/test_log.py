"""A log in PostgreSQL: moving it, and serving while it hangs."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from clusters import required
from proxy import Proxy


def test_a_log_moves_to_postgres_and_back(command, tmp_path):
    log = ["--log", required("FULMAR_TEST_POSTGRES", "with-postgres")]

    def run(*arguments, status=0):
        arguments = [command, *arguments, "--db", tmp_path / "db"]
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == status, done.stderr
        assert "made-up" not in done.stdout + done.stderr
        return done.stderr if status else done.stdout

    total = ["sql", "--format", "csv", "-c", "SELECT sum(n) AS n FROM t"]
    run("sql", "-c", "CREATE TABLE t (n INT); INSERT INTO t VALUES (1)")
    run("verify", *log)
    assert run(*total) == "n\n1\n", "verifying moves nothing"

    run("sql", *log, "-c", "INSERT INTO t VALUES (2)")
    assert not list((tmp_path / "db/log").glob("*.log"))
    assert "give its URL with --log" in run(*total, status=1)
    assert run(*total, *log) == "n\n3\n"
    assert "0 missing, 0 damaged, 0 orphaned" in run("verify", *log)

    assert "--log" in run("reclaim-log", status=1)
    assert "beside the data again" in run("reclaim-log", *log)
    assert "already beside the data" in run("reclaim-log", *log)
    assert run(*total) == "n\n3\n"


def test_clients_are_answered_while_the_log_hangs(new_cluster):
    url = required("FULMAR_TEST_POSTGRES", "with-postgres")
    port, cluster = urlsplit(url).port, new_cluster()
    with Proxy(port) as proxy:
        cluster.start(2, env={"FULMAR_LOG": url.replace(f":{port}", f":{proxy.port}")})
        node = cluster.follower()
        proxy.is_open.clear()
        with ThreadPoolExecutor() as threads:
            answer = threads.submit(node.request, "/v1/sql", "SELECT 1")
            # It is ready for as long as its last look at the log is recent.
            node.wait_until(lambda: "unavailable" in node.request("/health"))
        assert json.loads(answer.result())["error"]["code"] == "unavailable"
        proxy.is_open.set()
        node.wait_until(lambda: "rows" in json.loads(node.request("/v1/sql", "SELECT 1")))


def test_debugging_logs_no_records(command, tmp_path):
    log = ["--log", required("FULMAR_TEST_POSTGRES", "with-postgres"), "--log-level", "trace"]
    script = "CREATE TABLE t (s TEXT); INSERT INTO t VALUES (reverse('terces'))"
    arguments = [command, "sql", "--db", tmp_path / "db", *log, "-c", script]
    logged = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "tokio_postgres" in logged
    assert str(list(b"secret"))[1:-1] not in logged
