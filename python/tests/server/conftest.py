"""Servers for the tests."""

import signal

import pytest
from serving import Server


@pytest.fixture(scope="session")
def server(command, tmp_path_factory):
    """One server for all the tests that do not need their own."""
    shared = Server(command, tmp_path_factory.mktemp("server"), [], None, {}, None)
    yield shared
    assert shared.stop() == 0
    assert "panicked" not in shared.log.read_text()


@pytest.fixture
def start_server(command, tmp_path_factory, certificates):
    """Starts a server, or raises ChildProcessError with its exit status and its log."""
    servers = []

    def start(*flags, tls=False, env=None, db=None):
        folder, tls = tmp_path_factory.mktemp("server"), certificates if tls else None
        servers.append(Server(command, folder, flags, tls, env or {}, db))
        return servers[-1]

    yield start
    for started in servers:
        started.stop(signal.SIGKILL)
