import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers import python

RANKS = [5, 3, 2, 1]


@pytest.fixture(scope="module")
def jobs():
    """Two at a time, since ranks that share cores mostly wait for one another."""
    options = ["-x", "-q", "--with-mpi", "-p", "no:cacheprovider", Path(__file__).parent]
    words = ["-m", "mpi4py", "-m", "pytest", *options]
    with ThreadPoolExecutor(2) as pool:
        yield {ranks: pool.submit(python, *words, ranks=ranks, timeout=900) for ranks in RANKS}


@pytest.mark.parametrize("ranks", RANKS)
def test_the_mpi_tests(jobs, ranks):
    """pytest-mpi would skip them and succeed, so each rank's count of passes is checked too."""
    output = jobs[ranks].result().stdout
    passes = re.findall(r"(\d+) passed", output)
    assert len(passes) == ranks and int(passes[0]) > 20 and "skipped" not in output
