"""`fulmar sql --connect`."""

import signal
import subprocess
import termios

import pytest
from test_shell import CTRL_C, open_shell  # noqa: F401

SCRIPT = """
SET TIME ZONE 'Asia/Tokyo';
CREATE TABLE birds (name TEXT, seen TIMESTAMPTZ, tags TEXT[], kg DECIMAL(4, 2));
BEGIN; INSERT INTO birds VALUES ('auk', NULL, NULL, NULL); ROLLBACK;
BEGIN; INSERT INTO birds VALUES ('tern', '2026-01-01 09:00:00', ['a', 'b'], 0.1); COMMIT;
SELECT *, extract(hour FROM seen) AS hour FROM birds;
SELECT * FROM birds WHERE false;
DROP TABLE birds;
SELECT nope;
"""


@pytest.fixture
def sql(command, server):
    def run(*arguments, script=None, env=None):
        env = {"FULMAR_PASSWORD": server.password} if env is None else env
        done = subprocess.run(
            [command, "sql", *arguments],
            input=script or "",
            env=env,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_a_script_gives_what_it_gives_without_a_server(sql, server, tmp_path, format):
    local = sql("--db", tmp_path / "db", "--format", format, script=SCRIPT)
    assert local[0] == 1 and "tern" in local[1] and "auk" not in local[1] and "line 9" in local[2]
    for protocol in ["http", "flight"]:
        assert sql("--connect", server.urls[protocol], "--format", format, script=SCRIPT) == local


def test_credentials_and_settings(sql, server):
    user, url = server.user(), server.urls["http"]
    [[token]] = server.sql(f"CREATE TOKEN shell FOR {user}")
    show = ["--format=csv", "--set", "timezone=+03:00", "-c", "SHOW TIME ZONE"]
    for arguments, env in [
        (["--connect", url, "--user", user, "--password", user], {"FULMAR_DB": "outranked"}),
        ([], {"FULMAR_CONNECT": url, "FULMAR_TOKEN": token}),
        (["--connect", f"{user}:{user}@{server.host}:{server.flight_port}"], {}),
    ]:
        assert "+03:00" in sql(*arguments, *show, env=env)[1]
    for arguments, cause in [
        (["--connect", url], "FULMAR_PASSWORD"),
        (["--connect", url, "--password", "wrong"], "password"),
        (["--connect", url, "--db", "both"], "not both"),
        (["--connect", f"postgresql://{server.host}:{server.http_port}"], "grpc://"),
    ]:
        status, _, printed = sql(*arguments, *show, env={})
        assert status == 1 and cause in printed


def test_tls_needs_an_authority_that_is_trusted(sql, start_server):
    server = start_server(tls=True)
    for url in [server.urls["http"], server.urls["flight"]]:
        arguments = ["--format=csv", "-c", "SELECT 1 AS n", "--connect"]
        assert sql(*arguments, url, "--tls-ca", server.ca) == (0, "n\n1\n", "")
        assert "certificate" in sql(*arguments, url)[2]
    assert "cannot connect" in sql(*arguments, f"http://{server.host}:{server.http_port}")[2]


def test_ctrl_c_cancels_the_query_on_the_server(command, server):
    query, is_running = server.endless_query()
    arguments = [command, "sql", "--connect", server.urls["http"], "-c", query]
    with subprocess.Popen(arguments, env={"FULMAR_PASSWORD": server.password}) as process:
        server.wait_until(is_running)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    server.wait_until(lambda: not is_running())


def test_the_shell_asks_for_the_password_and_keeps_its_session(open_shell, server, tmp_path):  # noqa: F811
    shell = open_shell(target=["--connect", server.urls["flight"]], prompt="Password for admin: ")
    server.wait_until(lambda: not termios.tcgetattr(shell.terminal)[3] & termios.ECHO)
    assert server.password not in shell.answer(server.password + "\r", "Type .help")
    shell.answer("SET TIME ZONE '+05:00';\r", "Done in ")
    query, is_running = server.endless_query()
    shell.press(query + ";\r")
    server.wait_until(is_running)
    shell.answer(CTRL_C, "Cancelled")
    server.wait_until(lambda: not is_running())
    assert "+05:00" in shell.answer("SHOW TIME ZONE;\r", "1 row in ")
    shell.answer("CREATE USER typed_in PASSWORD 'not for the history';\r", "Done in ")
    assert "not for the history" not in (tmp_path / ".fulmar_history").read_text()
