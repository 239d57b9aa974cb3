import contextlib

import pytest
from clusters import Cluster


@pytest.fixture(scope="session")
def three_nodes(command, tmp_path_factory):
    """One cluster, in a bucket with its log in PostgreSQL, for the tests that stop no node."""
    with Cluster(command, tmp_path_factory, "bucket and postgres") as cluster:
        cluster.start(3)
        yield cluster


@pytest.fixture
def new_cluster(command, tmp_path_factory):
    """Makes a cluster on one of `STORAGES`, with no nodes yet."""
    with contextlib.ExitStack() as clusters:
        yield lambda *storage: clusters.enter_context(Cluster(command, tmp_path_factory, *storage))
