import logging
from pathlib import Path

import pytest
from hypothesis import settings

from hpcml.data.output import shared_folder
from hpcml.parallel import launch
from hpcml.parallel.world import World
from tests.helpers import hpcml, themed_texts

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Tests marked `mpi` run under mpirun alone, where test_on_ranks.py starts them."""
    on_ranks = config.getoption("--with-mpi")
    items[:] = [item for item in items if bool(item.get_closest_marker("mpi")) == on_ranks]


@pytest.fixture
def world():
    return World(launch.whole_job() or launch.mpi().COMM_WORLD)


@pytest.fixture
def folder(world):
    """The same on all ranks."""
    with shared_folder(world) as path:
        yield path


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "hpcml")
    return caplog


@pytest.fixture(scope="session")
def text_file(tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("text") / "themes.txt"
    path.write_text("\n".join(themed_texts(211)) + "\n")
    return path


@pytest.fixture(scope="session")
def trained(text_file) -> Path:
    """A run of `text_file` from two ranks. Tests must not change it."""
    run = text_file.with_name("run")
    options = ["--topics", 4, "--sweeps", 40, "--holdout", 0.1, "--sync", "bsp"]
    hpcml("lda", "train", text_file, "-o", run, *options, ranks=2)
    return run
