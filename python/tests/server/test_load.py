"""`fulmar load --connect`."""

import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def run(command, server, tmp_path):
    def call(verb, *arguments, target=("--connect", server.urls["http"]), text=""):
        done = subprocess.run(
            [command, verb, *target, *arguments],
            input=text,
            env={"FULMAR_PASSWORD": server.password},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    return call


def test_a_new_table_is_as_it_would_be_without_a_server(run, server, tmp_path):
    (tmp_path / "a.csv").write_text("n,it's,at,fee\n2,x,2026-01-01 09:00:00+01,1.50\n1,NA,,2.25\n")
    (tmp_path / "b.jsonl").write_text('{"n": 1, "tags": ["a"], "at": {"x": 1.5, "y z": [2]}}\n')
    columns = {"n": pa.array(range(300_000), "uint32"), "s": pa.array(["a"] * 300_000)}
    pq.write_table(pa.table(columns | {"s": columns["s"].dictionary_encode()}), tmp_path / "c.pq")
    for table, *arguments in [
        ["From_Csv", "a.csv", "--null", "NA", "--sort-by", "n", "--types", "fee=decimal(9,2)"],
        ["from_json", "b.jsonl"],
        ["from_parquet", "c.pq"],
    ]:
        show = f"SHOW CREATE TABLE {table}; DESCRIBE {table}; FROM {table} ORDER BY n DESC LIMIT 5"
        shown = []
        for target in [("--db", "db"), ("--connect", server.urls["flight"])]:
            for _ in range(2):
                status, printed = run("load", table, *arguments, target=target)
                assert status == 0 and printed.startswith("Loaded"), printed
            shown.append(run("sql", "-c", show, target=target))
        assert shown[0] == shown[1] and shown[0][0] == 0
    assert "another sort_by" in run("load", "from_csv", "a.csv", "--sort-by", "fee")[1]


def test_missing_columns_get_their_defaults_and_a_bad_file_adds_nothing(run, server, tmp_path):
    table = server.table("n INT NOT NULL, s TEXT DEFAULT 'usual'")
    (tmp_path / "1.csv").write_text("n\n1\n")
    (tmp_path / "2.csv").write_text("s,n\ngiven,2\n")
    (tmp_path / "bad.csv").write_text("n\nthree\n")
    assert run("load", table, "1.csv", "2.csv", "-", text="n\n3\n")[0] == 0
    status, printed = run("load", table, "2.csv", "bad.csv")
    assert status == 1 and "bad.csv" in printed
    assert server.sql(f"FROM {table} ORDER BY n") == [[1, "usual"], [2, "given"], [3, "usual"]]

    login = ["--user", (user := server.user()), "--password", user]
    server.sql(f"GRANT READ ON {table} TO {user}")
    assert run("load", *login, table, "1.csv")[0] == 1
    server.sql(f"REVOKE READ ON {table} FROM {user}; GRANT WRITE ON {table} TO {user}")
    assert run("load", *login, table, "1.csv")[1].startswith("Loaded 1 row")
