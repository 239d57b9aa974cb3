"""Moving a database's log from the command line."""

import subprocess

from clusters import required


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
