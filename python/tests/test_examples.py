"""The tutorial prints what it shows, and every example runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(arguments, folder, **options):
    done = subprocess.run(
        arguments, cwd=folder, capture_output=True, text=True, timeout=120, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tutorial_prints_what_it_shows(command, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join(
        [str(Path(it).parent) for it in (command, sys.executable)] + [os.defpath]
    )
    printed, checked = "", 0
    for kind, text in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S
    ):
        if kind == "sh":
            run(["sh", "-ec", text], tmp_path, env={"PATH": path})
        elif kind == "sql":
            printed = run(
                [command, "sql", "--db", "shop", "--format", "table", "-c", text], tmp_path
            )
        else:
            assert printed == text
            checked += 1
    assert checked


@pytest.mark.parametrize("source", sorted((ROOT / "examples").glob("*.*")), ids=lambda it: it.name)
def test_an_example_runs(command, source, tmp_path):
    built = Path(command).with_name("examples") / source.stem
    program = [sys.executable, source] if source.suffix == ".py" else [built]
    assert run(program, tmp_path)
