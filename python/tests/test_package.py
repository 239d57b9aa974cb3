"""The package's command and its stubs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from test_shell import CTRL_C, CTRL_D, Shell

import fulmar


@pytest.fixture
def script(tmp_path):
    """Stands for the script that pip installs."""
    path = tmp_path / "fulmar-script"
    package = Path(fulmar.__file__).parents[1]
    path.write_text(f"#!/bin/sh\nPYTHONPATH='{package}' exec '{sys.executable}' -m fulmar \"$@\"\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    "words",
    [
        ["--version"],
        ["--no-such-flag"],
        ["sql", "--db", "db", "--format", "json", "-c", "SELECT 'é' AS word"],
        ["sql", "--db", "db", "-c", "SELECT * FROM nowhere"],
        ["sql", "--db", os.fsdecode(b"\xff"), "-c", "SELECT 1"],
    ],
)
def test_the_command_answers_as_the_binary_does(command, script, tmp_path, words):
    ours, theirs = (
        subprocess.run([program, *words], cwd=tmp_path, capture_output=True)
        for program in (script, os.path.abspath(command))
    )
    assert theirs.stdout or theirs.stderr
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr == theirs.stderr


def test_ctrl_c_ends_the_command_without_a_traceback(script, tmp_path):
    endless = "SELECT 1; SELECT max(value) FROM range(1000000000000000)"
    words = [script, "sql", "--db", tmp_path / "db", "--format", "csv", "-c", endless]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert b"interrupted" in errors and b"Traceback" not in errors


def test_the_shell_takes_ctrl_c_and_ctrl_d(script, tmp_path):
    shell = Shell(script, tmp_path)
    shell.press("SELECT never" + CTRL_C)
    shell.read_until("\n")
    shell.read_until("fulmar> ")
    assert "42" in shell.answer("SELECT 6 * 7;\n", "1 row")
    shell.press(CTRL_D)
    assert shell.process.wait() == 0


def test_the_stubs_match_the_module(tmp_path):
    settings = Path(__file__).parents[2] / "pyproject.toml"
    stubtest = [sys.executable, "-m", "mypy.stubtest", "fulmar._native"]
    package = str(Path(fulmar.__file__).parents[1])
    checked = subprocess.run(
        [*stubtest, "--mypy-config-file", settings],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": package, "PYTHONPATH": package},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
