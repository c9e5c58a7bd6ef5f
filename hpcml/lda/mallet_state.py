"""Reading MALLET's state file: its priors, and then a line for each token with its topic."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcml.data.files import TextFile
from hpcml.errors import InputError
from hpcml.kernels.strings import Strings

_HEADER = re.compile(r"#doc source pos typeindex type topic\s*\n#alpha : (.*)\n#beta : (.*)")


def read_priors(path: Path) -> tuple[np.ndarray, float]:
    with TextFile(path).open() as file:
        header = _HEADER.match("".join(file.readline(2**28) for _ in range(3)))
    try:
        priors = np.array([*header[1].split(), header[2]] if header else [], float)
    except ValueError:
        priors = np.zeros(0)
    if len(priors) < 2 or not (np.isfinite(priors) & (priors > 0)).all():
        raise InputError(
            f"{path} is neither a run nor a MALLET state, which starts with #doc, #alpha and #beta."
        )
    return priors[:-1], float(priors[-1])


def read_tokens(path: Path, n_topics: int) -> Iterator[tuple[Strings, np.ndarray]]:
    """Batches of words and their topics. Read from the right, as a source may hold spaces."""
    for lines, error_at in TextFile(path).checked_lines():
        words, topics = [], []
        for index, line in enumerate(lines):
            if line.strip() and not line.startswith("#"):
                fields = line.rsplit(None, 4)
                if len(fields) < 5 or not fields[4].isdecimal() or float(fields[4]) >= n_topics:
                    raise error_at(
                        index, f"it must have six fields, and end in a topic below {n_topics}"
                    )
                words.append(fields[3])
                topics.append(int(fields[4]))
        yield Strings.of(words), np.array(topics, np.uint32)
