"""Starting, limiting and stopping `fulmar serve`."""

import http.client
import json
import os
import signal
import socket
import subprocess

import adbc_driver_flightsql.dbapi as adbc
import pytest
from test_s3 import bucket  # noqa: F401

NO_PASSWORD = {"FULMAR_ADMIN_PASSWORD": None}


def ask(server, sql, connection=None):
    connection = connection or server.http()
    connection.request("POST", "/v1/sql", sql, {"Authorization": server.basic()})
    return connection


def health(server):
    """`None` if the connection was idle, and so closed, just as a shutdown began."""
    connection = server.http()
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status
    except (ConnectionResetError, BrokenPipeError):
        return None


def test_the_first_start_makes_a_password_that_only_its_owner_can_read(start_server, tmp_path):
    first = start_server("--allow-path", tmp_path, db=tmp_path / "db", env=NO_PASSWORD)
    file = first.db / "admin-password"
    first.password = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600
    assert str(file) in first.log.read_text() and first.password not in first.log.read_text()
    table = first.table("line TEXT")
    assert ask(first, f"COPY {table} FROM '{file}' (FORMAT csv)").getresponse().status == 403
    assert first.stop() == 0

    second = start_server(db=first.db, env=NO_PASSWORD)
    second.password = first.password
    assert second.sql("SELECT 1") == [[1]]
    second.stop()

    (tmp_path / "secret").write_text("another\n")
    third = start_server("--admin-password-file", tmp_path / "secret", db=first.db, env=NO_PASSWORD)
    for third.password, status in [(first.password, 401), ("another", 200)]:
        assert ask(third, "SELECT 1").getresponse().status == status


def test_the_password_for_a_bucket_stays_on_this_machine(start_server, bucket):  # noqa: F811
    client, name = bucket
    env = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    server = start_server(db=f"s3://{name}/db", env=env | NO_PASSWORD)
    server.password = (server.log.parent / f"{name}-db.admin-password").read_text().strip()
    assert server.sql(f"INSERT INTO {server.table('n INT')} VALUES (1)") == [[1]]
    with pytest.raises(ChildProcessError, match=str(server.process.pid)):
        start_server(db=server.db, env=env)
    assert server.stop() == 0
    assert not any(
        "password" in it["Key"] for it in client.list_objects_v2(Bucket=name)["Contents"]
    )
    assert health(start_server(db=server.db, env=env)) == 200


def test_a_start_that_would_be_unsafe_or_incomplete_fails(start_server, server, certificates):
    cert, key, other_key = (certificates / name for name in ["cert.pem", "key.pem", "ca-key.pem"])
    for flags, cause in [
        (["--tls-cert", cert], "--tls-key"),
        (["--tls-cert", cert, "--tls-key", other_key], "its own key"),
        (["--tls-cert", key, "--tls-key", key], "cannot read a certificate"),
        (["--tls-cert", cert, "--tls-key", certificates / "missing"], "cannot read a private key"),
        (["--flight", "0.0.0.0:0"], "--allow-plaintext"),
        (["--http", str(server.http_port)], "give --http another address"),
        (["--http", "off", "--flight", "off", "--postgres", "off"], "every protocol is off"),
    ]:
        with pytest.raises(ChildProcessError, match=cause):
            start_server(*flags)
    with pytest.raises(ChildProcessError, match="is empty"):
        start_server(env={"FULMAR_ADMIN_PASSWORD": ""})
    with pytest.raises(ChildProcessError, match=str(server.process.pid)):
        start_server(db=server.db)


def test_with_tls_nothing_is_served_in_plain_text(start_server):
    server = start_server(tls=True)
    assert server.sql("SELECT 1") == [[1]]
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        ask(
            server, "SELECT 1", http.client.HTTPConnection(server.host, server.http_port)
        ).getresponse()

    options = {"username": "admin", "password": server.password}
    with pytest.raises(adbc.Error):
        adbc.connect(f"grpc://{server.host}:{server.flight_port}", db_kwargs=options)
    options["adbc.flight.sql.client_option.tls_root_certs"] = server.ca.read_text()
    with adbc.connect(server.urls["flight"], options) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT 2")
        assert cursor.fetchall() == [(2,)]


def test_connections_are_limited_and_strangers_sent_away(start_server):
    server = start_server("--max-connections", "1", "--login-timeout", "300ms")
    strangers = [
        socket.create_connection((server.host, port), timeout=60)
        for port in [server.http_port, server.flight_port]
    ]
    strangers[0].sendall(b"POST /v1/sql HTTP/1.1\r\nX-Slow: ")
    seated = ask(server, "SELECT 1")
    assert json.load(seated.getresponse())["rows"] == [[1]]
    refusal = ask(server, "SELECT 1").getresponse()
    assert (refusal.status, refusal.headers["Retry-After"], health(server)) == (503, "1", 200)
    assert [stranger.recv(100) for stranger in strangers] == [b"", b""]
    assert ask(server, "SELECT 1", seated).getresponse().status == 200
    seated.close()
    server.wait_until(lambda: ask(server, "SELECT 1").getresponse().status == 200)


def test_a_shutdown_lets_running_work_finish(start_server, command):
    server = start_server("--shutdown-grace", "1min", "--flight", "off", "--log-format", "json")
    assert "flight" not in server.urls
    table = server.table("n INT")
    upload = server.http()
    upload.putrequest("POST", f"/v1/tables/{table}/rows?format=csv")
    upload.putheader("Authorization", server.basic())
    upload.putheader("Content-Length", 6)
    upload.endheaders(b"n\n1\n")
    running = "SELECT count(*) FROM system.queries WHERE state = 'running'"
    server.wait_until(lambda: server.sql(running) == [[2]])

    server.process.send_signal(signal.SIGTERM)
    server.wait_until(lambda: health(server) == 503)
    assert json.load(ask(server, "SELECT 1").getresponse())["error"]["code"] == "shutting_down"
    upload.send(b"2\n")
    assert json.load(upload.getresponse()) == {"count": 2}
    assert server.process.wait(60) == 0
    assert [json.loads(line) for line in server.log.open()][-1]["message"] == "stopped"
    write = f"INSERT INTO {table} VALUES (3); SELECT sum(n) AS n FROM {table}"
    printed = subprocess.check_output(
        [command, "sql", "--db", server.db, "--format=csv", "-c", write]
    )
    assert printed == b"n\n6\n"


def test_a_shutdown_cancels_what_outlasts_the_grace_period(start_server):
    server = start_server("--shutdown-grace", "100ms")
    query, is_running = server.endless_query()
    endless = ask(server, query)
    unread = ask(server, "SELECT * FROM range(1000000000000000)").getresponse()
    assert unread.status == 200
    server.wait_until(is_running)
    assert server.stop(signal.SIGINT) == 0
    assert endless.getresponse().status == 503
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        unread.read()


def test_acknowledged_rows_outlive_a_kill(start_server):
    server = start_server()
    table = server.table("n INT")
    server.sql(f"INSERT INTO {table} VALUES (1)")
    server.stop(signal.SIGKILL)
    again = start_server("--http", str(server.http_port), db=server.db)
    assert again.sql(f"SELECT * FROM {table}") == [[1]]
