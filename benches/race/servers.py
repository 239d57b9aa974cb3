"""Starts Fulmar and PostgreSQL on loopback, and runs pgbench against either."""

import argparse
import base64
import http.client
import itertools
import os
import random
import secrets
import shutil
import socket
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from videos import VIDEOS


@dataclass(frozen=True)
class Figures:
    per_second: float
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, times_ms: list[float], seconds: float) -> Self:
        percentiles = statistics.quantiles(times_ms, n=100)
        return cls(len(times_ms) / seconds, percentiles[49], percentiles[98])

    def __str__(self) -> str:
        return f"{self.per_second:10.0f}{self.p50_ms:10.3f}{self.p99_ms:10.3f}"


def video_id(videos: int) -> int:
    """Any of the catalogue's, as videos.py numbers them."""
    return random.randrange(videos) * 7 + 1_000_003


class Server:
    port: int
    password: str

    def environment(self) -> dict[str, str]:
        where = {"PGHOST": "127.0.0.1", "PGPORT": str(self.port), "PGDATABASE": "postgres"}
        return os.environ | where | {"PGUSER": "admin", "PGPASSWORD": self.password}

    def psql(self, sql: str) -> str:
        return subprocess.check_output(["psql", "-XAtc", sql], env=self.environment(), text=True)


class Serving(Server):
    """A `fulmar serve`, whose only variables are `env` and the password."""

    def __init__(self, command: str, db: str, password: str, env: dict[str, str], *flags: str):
        self.password = password
        self.authorization = "Basic " + base64.b64encode(f"admin:{password}".encode()).decode()
        ports = [f"--{protocol}=127.0.0.1:0" for protocol in ("http", "flight", "postgres")]
        self.process = subprocess.Popen(
            [shutil.which(command) or command, "serve", "--db", db, *ports, *flags],
            env={"FULMAR_LOG_LEVEL": "error"} | env | {"FULMAR_ADMIN_PASSWORD": password},
            stdout=subprocess.PIPE,
            text=True,
        )
        listed = itertools.takewhile(lambda line: line != "ready\n", self.process.stdout or [])
        self.urls = dict(line.split() for line in listed)
        if not self.urls:
            raise ChildProcessError(f"{command} has ended with status {self.process.wait()}")
        self.port = urlsplit(self.urls["postgres"]).port or 0

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.urls["http"].removeprefix("http://"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()


class Fulmar(Serving):
    """Serves a copy of the race's store."""

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        home = Path.home() / ".cache" / "fulmar-race" / f"videos-rows{VIDEOS.rows}-seed1"
        parser.add_argument("--fulmar", default="fulmar", help="the command, built in release")
        parser.add_argument("--home", type=Path, default=home, help="where race.py put its stores")

    def __init__(self, args: argparse.Namespace, *flags: str) -> None:
        self.folder = tempfile.TemporaryDirectory()
        store = shutil.copytree(args.home / "fulmar", Path(self.folder.name) / "db")
        # Or the kernel would write the copy out in the middle of a timing.
        os.sync()
        super().__init__(args.fulmar, str(store), secrets.token_hex(), dict(os.environ), *flags)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.folder.cleanup()


class Postgres(Server):
    """Debian's, with room for all the rows in its own buffers. It keeps its data in `folder`."""

    password = "only for this benchmark"

    def __init__(self, folder: Path) -> None:
        self.folder, self.is_new = folder, not folder.exists()
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        if self.is_new:
            with tempfile.NamedTemporaryFile("w") as file:
                print(self.password, file=file, flush=True)
                os.chmod(file.name, 0o644)
                self.run("initdb", "-Uadmin", "-Ascram-sha-256", f"--pwfile={file.name}")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c shared_buffers=4GB -c max_wal_size=8GB"
        self.run("pg_ctl", "start", "-l", str(folder / "log"), "-o", options)

    def run(self, program: str, *arguments: str) -> None:
        command = [str(self.programs / program), "-D", str(self.folder), *arguments]
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def __enter__(self) -> Self:
        return self

    def warm(self) -> None:
        self.psql("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
        self.psql(
            "SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
        )

    def __exit__(self, *_: object) -> None:
        self.run("pg_ctl", "stop")


def pgbench(
    server: Server, sql: str, videos: int, mode: str, clients: int, seconds: int, *flags: str
) -> Figures:
    """`sql` is asked of videos that are drawn evenly."""
    with tempfile.TemporaryDirectory() as folder:
        script = f"\\set id random(0, {videos - 1}) * 7 + 1000003\n{sql.format(video_id=':id')}\n"
        command = [
            "pgbench",
            "-n",
            "-f-",
            "-l",
            f"-M{mode}",
            f"-c{clients}",
            f"-T{seconds}",
            *flags,
        ]
        environment = server.environment()
        subprocess.run(
            command,
            input=script,
            text=True,
            env=environment,
            cwd=folder,
            check=True,
            capture_output=True,
        )
        lines = [line for log in Path(folder).iterdir() for line in log.read_text().splitlines()]
    return Figures.of([int(line.split()[2]) / 1000 for line in lines], seconds)
