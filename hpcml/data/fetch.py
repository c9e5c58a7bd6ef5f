"""Downloading the corpora of the papers."""

import shutil
import tempfile
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from tqdm import tqdm

from hpcml.data import packaged
from hpcml.data.output import replacing, write_in_rank_order
from hpcml.errors import InputError, log
from hpcml.parallel.world import World

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/bag-of-words"
_TEXT8 = "https://mattmahoney.net/dc"
_TIMEOUT = 60
_PACKAGED = {
    "mix": (
        "20 Newsgroups (Lang), IMDB reviews (Maas et al.), news and Wikipedia summaries",
        packaged.shuffled_mix,
    ),
    "analogies": (
        "the questions of Mikolov et al. 2013, as shipped with gensim",
        packaged.analogies,
    ),
}


def fetch(name: str, folder: Path, mirror: str | None) -> Path:
    """Returns the file to train on. Files that are there already are kept."""
    if name in _PACKAGED:
        if not (path := folder / f"{name}.txt").exists():
            credit, read = _PACKAGED[name]
            log.info(f"{name}: {credit}.")
            write_in_rank_order(path, World(), lambda file: file.write(read(mirror)))
        return path
    if name == "text8":
        log.info("text8: Wikipedia's text, as cleaned by Matt Mahoney.")
        return _fetch_file(
            f"{(mirror or _TEXT8).rstrip('/')}/text8.zip", folder / "text8.txt", member="text8"
        )
    log.info(f"{name}: from David Newman's Bag of Words, in the UCI Machine Learning Repository.")
    for file in (f"vocab.{name}.txt", f"docword.{name}.txt.gz"):
        path = _fetch_file(f"{(mirror or _UCI).rstrip('/')}/{file}", folder / file)
    return path


def _fetch_file(url: str, path: Path, member: str | None = None) -> Path:
    if not path.exists():
        with replacing(path, World()) as draft, open(draft, "wb") as file:
            try:
                if member is None:
                    _download(url, file)
                else:
                    with tempfile.TemporaryFile(dir=draft.parent) as archive:
                        _download(url, archive)
                        with zipfile.ZipFile(archive) as zipped, zipped.open(member) as text:
                            shutil.copyfileobj(text, file)
            except (
                OSError,
                ValueError,
                KeyError,
                HTTPException,
                zipfile.BadZipFile,
                zlib.error,
            ) as error:
                raise InputError(
                    f"{url} could not be fetched ({error}). Try again, or give a --mirror."
                ) from None
    return path


def _download(url: str, file: IO[bytes]) -> None:
    with urlopen(url, timeout=_TIMEOUT) as response:
        if response.headers.get_content_type() == "text/html":
            raise ValueError("the server sent a web page")
        size = int(response.headers.get("Content-Length", 0))
        with tqdm.wrapattr(
            response, "read", total=size, desc=url.rpartition("/")[2], disable=None
        ) as watched:
            shutil.copyfileobj(watched, file)
    if file.tell() < size:
        raise ValueError(f"only {file.tell():,} of {size:,} bytes came")
