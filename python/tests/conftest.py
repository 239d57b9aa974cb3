import os

import pytest

import fulmar


@pytest.fixture
def db(tmp_path):
    with fulmar.connect(tmp_path / "db") as database:
        yield database


@pytest.fixture(scope="session")
def command():
    """The path of the `fulmar` command."""
    if "FULMAR_BIN" not in os.environ:
        pytest.skip("set FULMAR_BIN to the fulmar command, as scripts/test does")
    return os.environ["FULMAR_BIN"]
