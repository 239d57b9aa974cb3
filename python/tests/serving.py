"""A `fulmar serve` on free loopback ports."""

import base64
import contextlib
import http.client
import itertools
import json
import signal
import ssl
import subprocess
import time
from urllib.parse import urlsplit

PATIENCE_S = 60
PASSWORD = "the admin's pass:word"
NUMBERS = itertools.count()


class Server:
    def __init__(self, command, folder, flags, tls, env, db):
        self.db, self.files, self.log = db or folder / "db", folder / "files", folder / "log"
        self.files.mkdir()
        self.host, self.ca = "127.0.0.1", tls and tls / "ca.pem"
        # Variables, so that a test's flags outrank them. None unsets one.
        env = {
            "FULMAR_ADMIN_PASSWORD": PASSWORD,
            "FULMAR_ALLOW_PATH": self.files,
            **{f"FULMAR_{protocol}": "127.0.0.1:0" for protocol in ["HTTP", "FLIGHT", "POSTGRES"]},
            **(
                {"FULMAR_TLS_CERT": tls / "cert.pem", "FULMAR_TLS_KEY": tls / "key.pem"}
                if tls
                else {}
            ),
            **env,
        }
        self.password = env["FULMAR_ADMIN_PASSWORD"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [command, "serve", "--db", self.db, *flags],
                env={name: str(value) for name, value in env.items() if value is not None},
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with self.process.stdout as lines:
            listed = itertools.takewhile(lambda line: line != "ready\n", lines)
            self.urls = dict(line.split() for line in listed)
        if not self.urls:
            raise ChildProcessError(self.process.wait(PATIENCE_S), self.log.read_text())
        ports = {protocol: urlsplit(url).port for protocol, url in self.urls.items()}
        self.http_port, self.flight_port = ports.get("http"), ports.get("flight")
        self.postgres_port = ports.get("postgres")

    def http(self):
        if not self.ca:
            return http.client.HTTPConnection(self.host, self.http_port, timeout=PATIENCE_S)
        trust = ssl.create_default_context(cafile=self.ca)
        return http.client.HTTPSConnection(
            self.host, self.http_port, timeout=PATIENCE_S, context=trust
        )

    def basic(self, user="admin", password=None):
        """The value of an Authorization header."""
        return "Basic " + base64.b64encode(f"{user}:{password or self.password}".encode()).decode()

    def request(self, path, body=None):
        """Posts the body as admin, or gets the path. Returns the answer's text."""
        with contextlib.closing(self.http()) as connection:
            method, body = ("GET", None) if body is None else ("POST", body.encode())
            connection.request(method, path, body, {"Authorization": self.basic()})
            return connection.getresponse().read().decode()

    def sql(self, text):
        """Runs a statement as admin, and returns its rows."""
        answer = json.loads(self.request("/v1/sql", text))
        assert "rows" in answer, answer
        return answer["rows"]

    def table(self, columns):
        """Creates a table that no other test has, and returns its name."""
        name = f"table_{next(NUMBERS)}"
        self.sql(f"CREATE TABLE {name} ({columns})")
        return name

    def user(self, options=""):
        """Creates a user without rights, whose password is its name, and returns that."""
        name = f"user_{next(NUMBERS)}"
        self.sql(f"CREATE USER {name} PASSWORD '{name}' {options}")
        return name

    def endless_query(self):
        """A query that never ends, and a function that says whether it is running."""
        end = 10**15 + next(NUMBERS)
        query = f"SELECT max(value) FROM generate_series(1, {end})"
        listed = "SELECT query FROM system.queries WHERE state = 'running'"
        return query, lambda: any(str(end) in text for [text] in self.sql(listed))

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
