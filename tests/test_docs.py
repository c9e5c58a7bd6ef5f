"""The manual's programs run, and its commands and options exist."""

import re
import shlex
from pathlib import Path

import click
import pytest

from hpcml.cli import hpcml

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_programs_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for program in blocks(page, "python"):
        exec(program, {})
        assert capsys.readouterr().out


def test_the_commands_parse():
    text = "".join(block for page in [*PAGES, ROOT / "README.md"] for block in blocks(page, "sh"))
    lines = re.findall(r"^(?:mpirun -n \d+ )?hpcml (.*)", text, re.MULTILINE)
    assert len(lines) > 20
    for words in (shlex.split(line, comments=True) for line in lines):
        command = hpcml
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context("hpcml", words)
