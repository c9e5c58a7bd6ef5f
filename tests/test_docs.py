"""The manual's programs and commands run."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hpcml.cli import hpcml
from tests.helpers import themed_texts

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


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Those that the manual's commands name."""
    folder, random = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    for name in ("texts.txt", "new.txt", "test.txt"):
        (folder / name).write_text("\n".join([*themed_texts(211), *["paris king woman man"] * 9]))
    (folder / "questions-words.txt").write_text(": royal\nman king woman paris\n")
    (folder / "sessions.txt").write_text("cheap flights\tad:17\thotels\n" * 9)
    table = pd.DataFrame(
        random.integers(30, size=(211, 4)), columns=["site", "ad", "size", "price"]
    )
    table = table.assign(site="s" + table["site"].astype(str), ad="a" + table["ad"].astype(str))
    table["label"] = (table["price"] > 15).astype(int)
    for name in ("table", "clicks", "new", "houses", "flights", "recent"):
        table.to_csv(folder / f"{name}.csv", index=False)
        table.to_parquet(folder / f"{name}.parquet")
    return folder


def commands_in(block):
    lines = re.findall(r"^(?:mpirun -n \d+ )?hpcml (.*)", block, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "commands",
    [
        pytest.param(commands, id=page.stem)
        for page in [*PAGES, ROOT / "README.md"]
        for commands in map(commands_in, blocks(page, "sh"))
        if commands
    ],
)
def test_the_commands_run(commands, files, trained, tmp_path, monkeypatch):
    """On one rank. `reproduce` takes long and has its own tests, so it is only parsed."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    if "train" not in commands[0]:
        shutil.copytree(trained, "run")
    for words in commands:
        if words[0] == "reproduce":
            assert hpcml.commands["reproduce"].make_context("hpcml", words[1:]).params["scale"]
        else:
            assert not hpcml.main(words, standalone_mode=False)
            assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()
