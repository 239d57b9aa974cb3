"""`fulmar sql` on a terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pytest

PATIENCE_S = 60
CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


class Shell:
    def __init__(self, command, folder, target=None, prompt="fulmar> "):
        self.terminal, inside = pty.openpty()
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        self.process = subprocess.Popen(
            [command, "sql", *(target or ["--db", folder / "db"])],
            stdin=inside,
            stdout=inside,
            stderr=inside,
            env={"TERM": "xterm", "HOME": str(folder)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(inside)
        self.unread = b""
        self.read_until(prompt)

    def read_until(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.terminal], [], [], PATIENCE_S)[0], self.unread
            self.unread += os.read(self.terminal, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def press(self, keys):
        os.write(self.terminal, keys.encode())

    def answer(self, keys, last_words):
        """Presses keys, and returns what is shown up to `last_words`, at the next prompt."""
        self.press(keys)
        shown = self.read_until(last_words)
        self.read_until("fulmar> ")
        return shown


@pytest.fixture
def open_shell(command, tmp_path):
    shells = []
    yield lambda **options: shells.append(Shell(command, tmp_path, **options)) or shells[-1]
    for shell in shells:
        shell.process.kill()
        shell.process.wait()
        os.close(shell.terminal)


def test_statements_span_lines_and_are_remembered(open_shell):
    shell = open_shell()
    assert "│ 42 │" in shell.answer("SELECT 6 *\r7 AS n, ';\r' AS s;\r", "1 row in ")
    shell.press(CTRL_D)
    assert shell.process.wait(PATIENCE_S) == 0
    assert "│ 42 │" in open_shell().answer(UP + "\r", "1 row in ")


def test_the_shell_outlives_errors_and_ctrl_c(open_shell):
    shell = open_shell()
    shell.answer("SELECT nope;\r", "error: ")
    for _ in range(2):
        shell.press("SELECT max(value) FROM generate_series(1, 1000000000000000);\r")
        shell.read_until("Ctrl-C cancels")
        shell.answer(CTRL_C, "Cancelled")
    shell.answer("CREATE TABLE birds AS SELECT * FROM range(500);\r", " in ")
    assert "birds" in shell.answer(".tables\r", " in ")
    assert "first 100 rows" in shell.answer("SELECT * FROM birds;\r", "500 rows in ")


def test_data_cannot_steer_the_terminal_in_any_format(open_shell):
    shell = open_shell()
    shell.press(".format csv\r")
    shown = shell.answer("SELECT chr(27) || ']0;title' AS s;\r", "1 row in ")
    assert "\\u001b]0;title" in shown and "\x1b]" not in shown
