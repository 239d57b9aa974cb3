"""Clusters of real `fulmar serve` processes on loopback."""

import json
import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import Server

# Where the files are, and where the log is.
STORAGES = ["folder", "bucket", "bucket and postgres"]


def required(variable, script):
    return os.environ.get(variable) or pytest.skip(f"run the tests under scripts/{script}")


class Cluster:
    """`nodes` are the `Server`s that are running. Each has its `address` in the cluster."""

    def __init__(self, command, folders, storage="folder"):
        self.command, self.folders, self.nodes, self.started = command, folders, [], []
        self.db, self.files = folders.mktemp("cluster") / "db", folders.mktemp("files")
        self.env = {"FULMAR_CLUSTER": "127.0.0.1:0", "FULMAR_ALLOW_PATH": self.files}
        if "bucket" in storage:
            self.db = f"s3://fulmar/{uuid.uuid4()}"
            self.env |= {
                "AWS_ENDPOINT_URL": required("FULMAR_TEST_S3", "with-s3"),
                "AWS_ALLOW_HTTP": "true",
                "AWS_ACCESS_KEY_ID": "made-up",
                "AWS_SECRET_ACCESS_KEY": "made-up",
                "AWS_DEFAULT_REGION": "us-east-1",
            }
        if "postgres" in storage:
            self.env["FULMAR_LOG"] = required("FULMAR_TEST_POSTGRES", "with-postgres")

    def start(self, count=1, *flags, tls=None, env=None):
        """Starts nodes all at once, and returns them when the cluster has settled."""
        env = self.env | (env or {})

        def launch(folder):
            node = Server(self.command, folder, flags, tls, env, self.db)
            self.started.append(node)
            node.address, node.launched_with = node.urls["cluster"], (flags, tls, env)
            return node

        with ThreadPoolExecutor(count) as threads:
            new = list(threads.map(launch, [self.folders.mktemp("node") for _ in range(count)]))
        self.nodes += new
        self.settle()
        return new

    def stop(self, node, how=signal.SIGTERM):
        """Returns its exit status."""
        self.nodes.remove(node)
        return node.stop(how)

    def restart(self, node):
        """Starts a node that has stopped again, at its old address."""
        flags, tls, env = node.launched_with
        return self.start(1, *flags, tls=tls, env=env | {"FULMAR_CLUSTER": node.address})[0]

    def freeze(self, node):
        self.nodes.remove(node)
        node.process.send_signal(signal.SIGSTOP)

    def thaw(self, node):
        node.process.send_signal(signal.SIGCONT)
        self.nodes.append(node)

    def settle(self):
        """Waits until each node counts the running ones, and no others."""
        count = len(self.nodes)
        Server.wait_until(lambda: all(health(node).get("nodes") == count for node in self.nodes))

    def leader(self):
        """Waits until a running node leads, and all know of a leader."""
        found = []

        def is_led():
            healths = {node: health(node) for node in self.nodes}
            found[:] = [node for node, it in healths.items() if it.get("is_leader")]
            return len(found) == 1 and all(it.get("has_leader") for it in healths.values())

        Server.wait_until(is_led)
        return found[0]

    def follower(self):
        leader = self.leader()
        return next(node for node in self.nodes if node is not leader)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.started:
            node.stop(signal.SIGKILL)
        logs = [node.log.read_text() for node in self.started]
        # pytest shows these if the test has failed.
        print(*logs, sep="\n--- another node\n")
        assert not any("panicked" in log for log in logs)


def health(node):
    return json.loads(node.request("/health"))
