"""Starting, watching and stopping the nodes of a cluster."""

import json
import signal
import subprocess

import pytest
from clusters import health

import fulmar


@pytest.mark.parametrize("storage", ["folder", "bucket"])
def test_nodes_that_start_at_once_make_one_password(new_cluster, storage):
    cluster = new_cluster(storage)
    nodes = cluster.start(3, env={"FULMAR_ADMIN_PASSWORD": None})
    folders = [cluster.db] if storage == "folder" else [node.log.parent for node in nodes]
    [file] = [file for folder in folders for file in folder.glob("*admin-password*")]
    assert file.name.endswith("admin-password") and file.stat().st_mode & 0o077 == 0
    for node in nodes:
        node.password = file.read_text().strip()
        assert node.sql("SELECT count(*) FROM system.nodes") == [[3]]


def test_any_process_that_is_given_the_log_reads_what_the_nodes_write(three_nodes, monkeypatch):
    table = three_nodes.follower().table("n INT")
    for count, node in enumerate(three_nodes.nodes, 1):
        node.sql(f"INSERT INTO {table} VALUES (1)")
        assert [it.sql(f"SELECT count(*) FROM {table}") for it in three_nodes.nodes] == 3 * [
            [[count]]
        ]
    env = {name: value for name, value in three_nodes.env.items() if name.startswith("AWS_")}
    log, query = three_nodes.env["FULMAR_LOG"], f"SELECT sum(n) AS n FROM {table}"

    def run(*arguments):
        arguments = [three_nodes.command, *arguments, "--db", three_nodes.db, "--log", log]
        return subprocess.check_output(arguments, env=env, text=True, timeout=60)

    assert run("sql", "--format", "csv", "-c", query) == "n\n3\n"
    assert json.loads(run("verify", "--format", "json"))["findings"] == []
    for name, value in (env | {"NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    with fulmar.connect(three_nodes.db, {"fulmar.log": log}) as db:
        assert db.sql(query).fetchall() == [(3,)]
        assert log not in str(db.sql("SHOW ALL").fetchall())


def test_monitors_see_the_cluster(three_nodes):
    leader, follower = three_nodes.leader(), three_nodes.follower()
    ready = {"status": "ready", "nodes": 3, "has_leader": True, "is_leader": False}
    assert health(follower) == ready
    listed = follower.sql("SELECT address, process_id, is_writer, is_self FROM system.nodes")
    wanted = [
        [it.address, it.process.pid, it is leader, it is follower] for it in three_nodes.nodes
    ]
    assert sorted(listed) == sorted(wanted)
    lines = [line.split() for line in leader.request("/metrics").splitlines() if line[0] != "#"]
    metrics = {name.removesuffix("{}"): float(value) for name, value in lines}
    assert metrics['fulmar_cluster_nodes{state="up"}'] == 3
    assert metrics["fulmar_cluster_is_leader"] == metrics["fulmar_cluster_has_leader"] == 1


def test_roles_tls_and_a_given_secret(new_cluster, certificates, tmp_path):
    cluster, secret, file = new_cluster(), "a made-up secret of the nodes", tmp_path / "secret"
    file.write_text(secret + "\n")
    cluster.env |= {"FULMAR_CLUSTER_CA": certificates / "ca.pem", "FULMAR_LOG_LEVEL": "debug"}
    given = {"FULMAR_CLUSTER_SECRET": secret}
    [back] = cluster.start(1, "--roles=ingest,data,compact", tls=certificates, env=given)
    flags = ["--roles=root", "--advertise=localhost", f"--cluster-secret-file={file}"]
    [front] = cluster.start(1, *flags, f"--allow-path={tmp_path}", tls=certificates)
    assert cluster.leader() is back and front.address.startswith("localhost:")
    table = front.table("line TEXT")
    assert front.sql(f"INSERT INTO {table} VALUES ('a')") == [[1]]
    assert "lacks the role `root`" in back.request("/v1/sql", "SELECT 1")
    assert "forbidden" in front.request("/v1/sql", f"COPY {table} FROM '{file}' (format 'csv')")
    assert not any(secret in node.log.read_text() for node in cluster.nodes)

    # One that does not trust the others' certificates says so.
    cluster.settle = lambda: None
    [wary] = cluster.start(1, tls=certificates, env=given | {"FULMAR_CLUSTER_CA": None})
    errors = wary.sql("SELECT error FROM system.nodes WHERE state = 'unreachable'")
    assert len(errors) == 2 and all("certificate" in error for [error] in errors)


def test_clients_cannot_read_the_stored_secret(new_cluster):
    cluster = new_cluster()
    [node] = cluster.start(1, f"--allow-path={cluster.db.parent}")
    assert len((cluster.db / "cluster-secret").read_text()) > 32
    (cluster.db.parent / "cluster-plain").write_text("a line\n")
    copy = (
        f"COPY {node.table('line TEXT')} FROM '{cluster.db.parent}/%s' (format 'csv', header false)"
    )
    assert node.sql(copy % "**/cluster-*") == [[1]]
    assert "forbidden" in node.request("/v1/sql", copy % "db/cluster-secret")
    assert cluster.stop(node, signal.SIGINT) == 0
    assert not list(cluster.db.glob("nodes/*"))


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--roles=root,boss"], {}, "no role `boss`"),
        (["--roles=root"], {"FULMAR_CLUSTER": None}, "--cluster"),
        (["--cluster=0.0.0.0:0", "--advertise=localhost"], {}, "--allow-plaintext"),
        (["--lease=0s"], {}, "100ms or more"),
        (["--log=mysql://ann:word@localhost"], {}, "^(?!.*:word).*postgres://"),
        ([], {"FULMAR_CLUSTER_SECRET": "short"}, "16 characters"),
    ],
)
def test_bad_flags_are_explained(new_cluster, flags, env, words):
    with pytest.raises(ChildProcessError, match=words):
        new_cluster().start(1, *flags, env=env)
