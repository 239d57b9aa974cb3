import os
import subprocess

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


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.pem and ca-key.pem, and cert.pem and key.pem for 127.0.0.1 and localhost."""
    folder = tmp_path_factory.mktemp("certificates")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for arguments in [
        "-subj /CN=authority -keyout ca-key.pem -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1",
    ]:
        subprocess.run(f"{new} {arguments}".split(), cwd=folder, check=True, capture_output=True)
    return folder
