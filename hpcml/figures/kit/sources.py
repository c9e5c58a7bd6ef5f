"""The figures' data. Each file is made when it is first needed, and named by what it holds."""

from collections.abc import Callable
from contextlib import closing
from operator import methodcaller
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from hpcml.data import results
from hpcml.data.build import build_corpus
from hpcml.data.corpus import Corpus
from hpcml.data.docstrings import docstrings, source_files
from hpcml.data.fetch import fetch
from hpcml.data.inputs import find_input
from hpcml.data.output import write_in_rank_order
from hpcml.data.paths import check_paths
from hpcml.data.settings import DOWNLOADS, CorpusSettings
from hpcml.errors import InputError
from hpcml.figures.kit.settings import SCALES, FigureSettings
from hpcml.parallel.world import World

_CLICK_COLUMNS, _CLICK_VALUES = 12, 10**6
_PLURALS = 40


class Sources:
    def __init__(self, settings: FigureSettings, work: Path) -> None:
        scale, self._folder = SCALES[settings.scale], work.resolve() / "data"
        self._downloads = Path(settings.data or self._folder)
        self._corpus, self._text = settings.corpus or scale.corpus, settings.text or scale.text
        self._questions, self._may_download = settings.questions, settings.scale != "quick"
        self.used: dict[str, None] = {}  # a description of each corpus
        own = {self._corpus, self._text, self._questions} - {*DOWNLOADS, "docstrings", None}
        check_paths(Path(str(name)) for name in own)

    def corpus(self) -> Path:
        """For topic models."""
        return self._built(self._corpus, CorpusSettings())

    def text(self, min_count: int | None = None) -> Path:
        """For word vectors."""
        settings = CorpusSettings(stopwords="none", min_length=1, min_count=min_count)
        return self._built(self._text, settings, needs_order=True)

    def questions(self) -> Path:
        """Without a download, they ask for the plurals of the text's commonest words."""
        if self._questions:
            given = Path(self._questions).read_bytes()
            return self._made(f"{digest_of(given)}.txt", lambda file: file.write(given))
        if self._may_download:
            return fetch("analogies", self._downloads, None)
        with closing(Corpus(text := self.text())) as corpus:
            words = dict.fromkeys(corpus.vocabulary().tolist())
        stems = [word[:-1] for word in words if word[3:].endswith("s") and word[:-1] in words]
        lines = [
            f"{a} {a}s {b} {b}s\n" for a in stems[:_PLURALS] for b in stems[:_PLURALS] if a != b
        ]
        if not lines:
            raise InputError("The text has no plurals to make analogies of. Give --questions.")
        return self._made(f"{text.stem}.txt", lambda file: file.write("".join(lines).encode()))

    def table(self, rows: int, features: int) -> tuple[Path, Path]:
        """Normal features, and a noisy target with interactions, for which trees grow deep."""
        paths = [self._folder / f"{name}-{rows}x{features}.npy" for name in ("features", "targets")]
        if not all(map(Path.exists, paths)):
            chance = np.random.default_rng(0)
            x = chance.standard_normal((rows, features), np.float32)
            y = np.sin(x[:, :8] + x[:, -8:]).sum(axis=1) + chance.standard_normal(rows)
            self._made(paths[0].name, lambda file: np.save(file, x))
            self._made(paths[1].name, lambda file: np.save(file, y))
        return paths[0], paths[1]

    def clicks(self, rows: int) -> Path:
        """In Vowpal Wabbit's format: Zipf-shaped categories, and a logistic model's labels."""

        def write(file: IO[bytes]) -> None:
            chance = np.random.default_rng(0)
            weights = chance.normal(0, 0.5, _CLICK_COLUMNS * _CLICK_VALUES)
            for first in range(0, rows, 10**5):
                draws = chance.random((_CLICK_COLUMNS, min(10**5, rows - first)))
                values = (_CLICK_VALUES**draws).astype(int) * _CLICK_COLUMNS
                values -= 1 + np.arange(_CLICK_COLUMNS)[:, None]
                margins = weights[values].sum(axis=0) + chance.logistic(size=values.shape[1])
                labels = np.where(margins > 0, 1, -1)
                results.write_lines(file, results.joined([labels, "|clicks", *values], " "))

        return self._made(f"clicks-{rows}.vw", write)

    def images(self, count: int) -> Path:
        """A folder of noise in the shape of Fashion-MNIST. A network's speed does not mind."""
        for part, size in (("train", count), ("t10k", 10)):
            labels = np.random.default_rng(0).integers(10, size=8 + size, dtype=np.uint8)
            pixels = np.random.default_rng(0).bytes(16 + 28 * 28 * size)
            for name, data in (("labels-idx1", labels.tobytes()), ("images-idx3", pixels)):
                self._made(f"images-{count}/{part}-{name}-ubyte.gz", methodcaller("write", data))
        return self._folder / f"images-{count}"

    def letters(self, count: int) -> Path:
        """Likewise, as text."""
        data = np.random.default_rng(0).integers(97, 123, count, np.uint8).tobytes()
        return self._made(f"letters-{count}.txt", methodcaller("write", data))

    def _built(self, name: str, settings: CorpusSettings, needs_order: bool = False) -> Path:
        given = find_input([self._located(name).resolve()], settings, World())
        if given.are_counts and needs_order:
            raise InputError(f"{name} is word counts, but --text needs the words in their order.")
        self._folder.mkdir(parents=True, exist_ok=True)
        if given.corpus:
            with closing(Corpus(given.corpus)) as corpus:
                path = self._folder / f"{digest_of(corpus.fingerprint)}.h5"
            if path.resolve() != (target := given.corpus.resolve()):
                path.unlink(missing_ok=True)
                path.symlink_to(target)
        elif not (path := self._folder / f"{digest_of(given.stamp)}.h5").exists():
            build_corpus(given, path, World())
        with closing(Corpus(path)) as corpus:
            size = f"{corpus.n_documents:,} documents, {corpus.n_tokens:,} tokens"
            self.used[f"{Path(name).name}: {size}, {corpus.n_words:,} words"] = None
        return path

    def _located(self, name: str) -> Path:
        def write(file: IO[bytes]) -> None:
            texts = dict.fromkeys(text for path in source_files() for text in docstrings(path))
            file.write("\n".join(texts).encode(errors="replace"))

        if name == "docstrings":
            return self._made("docstrings.txt", write)
        return fetch(name, self._downloads, None) if name in DOWNLOADS else Path(name)

    def _made(self, name: str, write: Callable[[IO[bytes]], Any]) -> Path:
        if not (path := self._folder / name).exists():
            write_in_rank_order(path, World(), write)
        return path


def digest_of(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(repr(value).encode())
