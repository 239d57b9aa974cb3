"""Postgres clients, aimed at a test's server."""

import os
import shutil
import socket
import struct
import subprocess

import asyncpg
import psycopg
import pytest

PATIENCE_S = 60


def login(server, user="admin", password=None):
    password = password or (server.password if user == "admin" else user)
    return {"host": server.host, "port": server.postgres_port, "user": user, "password": password}


def connect(server, user="admin", password=None, autocommit=True, **options):
    details = login(server, user, password)
    return psycopg.connect(**details, dbname="fulmar", autocommit=autocommit, **options)


def connect_asyncpg(server):
    return asyncpg.connect(**login(server), database="fulmar")


def run(server, program, *arguments, user="admin", text=""):
    """Runs a program that takes libpq's variables, and returns its output."""
    if not shutil.which(program):
        pytest.fail(f"{program} is missing; scripts/install-clients installs it")
    variables = {f"PG{key.upper()}": str(value) for key, value in login(server, user).items()}
    variables |= {"PGDATABASE": "fulmar", "PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"}
    done = subprocess.run(
        [program, *arguments],
        env=variables,
        input=text,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def psql(server, script, user="admin"):
    """The lines of unaligned output."""
    flags = ["--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
    return run(server, "psql", *flags, user=user, text=script).splitlines()


def sqlstate(connection, *statement):
    with pytest.raises(psycopg.Error) as caught:
        connection.execute(*statement)
    return caught.value.sqlstate


class Wire:
    """Sends messages as they are given, on a new socket or on one that libpq has logged in."""

    def __init__(self, server, logged_in=True):
        if logged_in:
            self.owner = connect(server)
            self.socket = socket.socket(fileno=os.dup(self.owner.fileno()))
        else:
            self.owner, self.socket = (
                None,
                socket.create_connection((server.host, server.postgres_port)),
            )
        self.socket.settimeout(PATIENCE_S)
        self.input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for part in filter(None, [self.input, self.socket, self.owner]):
            part.close()

    def send(self, *messages):
        """Each is a kind and a body."""
        framed = (kind + struct.pack("!i", len(body) + 4) + body for kind, body in messages)
        self.socket.sendall(b"".join(framed))

    def replies(self):
        """Up to ReadyForQuery or the end: each kind, with an error's code, a tag or a status."""
        replies = []
        while header := self.input.read(5):
            kind, body = chr(header[0]), self.input.read(struct.unpack("!i", header[1:])[0] - 4)
            if kind == "E":
                kind += " " + body.split(b"\0C")[1][:5].decode()
            elif kind in "CZ":
                kind += " " + body.rstrip(b"\0").decode()
            replies.append(kind)
            if kind[0] == "Z":
                break
        return replies
