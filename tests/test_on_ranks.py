import re
from pathlib import Path

import pytest

from tests.helpers import python


@pytest.mark.parametrize("ranks", [1, 2, 3, pytest.param(5, marks=pytest.mark.long)])
def test_the_mpi_tests(ranks):
    """pytest-mpi would skip them and succeed, so each rank's count of passes is checked too."""
    options = ["-x", "-q", "--with-mpi", "-p", "no:cacheprovider", Path(__file__).parent]
    output = python("-m", "mpi4py", "-m", "pytest", *options, ranks=ranks, timeout=900).stdout
    passes = re.findall(r"(\d+) passed", output)
    assert len(passes) == ranks and int(passes[0]) > 20 and "skipped" not in output
