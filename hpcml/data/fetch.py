"""Downloading the corpora of the papers."""

import gzip
import logging
import os
import shutil
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pooch

from hpcml.data import packaged
from hpcml.data.output import replacing, write_in_rank_order
from hpcml.errors import InputError, log
from hpcml.parallel.world import World

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/bag-of-words"
_TEXT8 = "https://mattmahoney.net/dc"
_TIMEOUT, _RETRIES = 60, 2
# Where one is known. A mirror may pack the same text otherwise, so only the archive's own holds.
_CHECKSUMS = {
    f"{_TEXT8}/text8.zip": "sha256:a6640522afe85d1963ad56c05b0ede0a0c000dddc9671758a6cc09b7a38e5232"
}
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
        with replacing(path, World()) as draft:
            try:
                downloaded = _download(url, draft.parent)
                if member is None:
                    downloaded.rename(draft)
                else:
                    with (
                        zipfile.ZipFile(downloaded) as zipped,
                        zipped.open(member) as text,
                        open(draft, "wb") as file,
                    ):
                        shutil.copyfileobj(text, file)
            except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
                if getattr(error, "errno", None):  # the disk's, and not the network's
                    raise
                raise InputError(
                    f"{url} could not be fetched ({error}). Try again, or give a --mirror."
                ) from None
    return path


def _download(url: str, folder: Path) -> Path:
    """A download that fails, or whose checksum is wrong, is tried again."""
    name = url.rpartition("/")[2]
    http = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(),
        timeout=_TIMEOUT,
        headers={"Accept-Encoding": "identity"},
        hooks={"response": _refuse_web_page},
    )

    def checked_download(url: str, file: str, source: Any) -> None:
        http(url, file, source)
        if name.endswith(".gz"):
            _check_gzip(file)

    pooch.get_logger().setLevel(logging.WARNING)
    source = pooch.create(
        folder, "", registry={name: _CHECKSUMS.get(url)}, urls={name: url}, retry_if_failed=_RETRIES
    )
    return Path(source.fetch(name, downloader=checked_download))


def _refuse_web_page(response: Any, **_: Any) -> None:
    if response.status_code == 200 and response.headers.get("Content-Type", "").startswith(
        "text/html"
    ):
        raise ValueError("the server sent a web page")


def _check_gzip(path: str) -> None:
    try:
        with gzip.open(path) as file:
            file.seek(0, os.SEEK_END)  # which compares its checksum
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"it is damaged: {error}") from None
