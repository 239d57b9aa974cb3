"""With TLS, real clients get through on every protocol, and only if both sides are encrypted."""

import asyncio
import ssl
import subprocess

import asyncpg
import psycopg
import pytest
from postgres_clients import connect, login, run
from pyarrow import flight


def test_curl(start_server):
    server = start_server(tls=True)

    def curl(url, *flags):
        account = ["--user", f"admin:{server.password}", "--noproxy", "*"]
        arguments = ["curl", "-sf", *account, "-d", "SELECT 42", *flags, f"{url}/v1/sql"]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=60).stdout

    url = server.urls["http"]
    for flags in [["--http1.1"], ["--http2"], ["--tls-max", "1.2"]]:
        assert "[[42]]" in curl(url, "--cacert", server.ca, *flags)
    assert curl(url) == ""
    for flags in [[], ["--http2-prior-knowledge"]]:
        assert curl(url.replace("https", "http"), *flags) == ""


def test_flight_on_both_of_its_ports(start_server):
    server = start_server(tls=True)
    for port in [server.flight_port, server.http_port]:
        address = f"{server.host}:{port}"
        client = flight.connect(f"grpc+tls://{address}", tls_root_certs=server.ca.read_bytes())
        assert client.authenticate_basic_token("admin", server.password)
        for scheme in ["grpc", "grpc+tls"]:
            with pytest.raises(flight.FlightError):
                stranger = flight.connect(f"{scheme}://{address}")
                stranger.authenticate_basic_token("admin", server.password)


def test_postgres_clients(start_server):
    server = start_server(tls=True)
    verified = f"sslmode=verify-full sslrootcert={server.ca}"
    assert run(server, "psql", "-XAt", verified, "-c", "SELECT 42") == "42\n"
    trust = ssl.create_default_context(cafile=server.ca)

    async def answer(**options):
        pg = await asyncpg.connect(**login(server), database="fulmar", **options)
        try:
            return await pg.fetchval("SELECT 42")
        finally:
            await pg.close()

    assert asyncio.run(answer(ssl=trust)) == 42
    with pytest.raises(asyncpg.PostgresError, match="only TLS"):
        asyncio.run(answer(ssl=False))
    # It would be plain text if the server took that.
    with connect(server, sslmode="allow") as pg:
        assert pg.pgconn.ssl_in_use


def test_a_query_is_cancelled_over_tls(start_server):
    server = start_server(tls=True)
    query, is_running = server.endless_query()
    with connect(server, sslmode="require") as pg:
        for cancel in [pg.cancel, pg.cancel_safe]:
            pg.pgconn.send_query(query.encode())
            server.wait_until(is_running)
            cancel()
            assert b"cancelled" in pg.pgconn.get_result().error_message
            assert pg.pgconn.get_result() is None


def test_a_client_that_insists_on_tls_gets_nothing_from_a_server_without(server):
    with pytest.raises(psycopg.OperationalError, match="SSL"):
        connect(server, sslmode="require")
