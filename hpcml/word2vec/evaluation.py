"""Scoring vectors on analogy questions and on people's ratings of word similarity."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcml.data.distinct import DistinctCounter
from hpcml.data.files import TextFile
from hpcml.data.header import Header
from hpcml.errors import InputError
from hpcml.kernels.strings import MISSING, Strings
from hpcml.parallel.world import World
from hpcml.word2vec.neighbours import unit
from hpcml.word2vec.saved import SavedVectors

ANSWER_WORDS = 300_000  # the most frequent ones, as is the custom
_SCORES_AT_ONCE = 2**21
_TEXT_BYTES = 40  # for each character of the file, as Python objects


class Score(NamedTuple):
    name: str
    value: float
    known: int  # questions or pairs whose words the model has
    given: int


def evaluate(
    model: SavedVectors, path: Path, world: World, memory: int | None = None
) -> list[Score]:
    """Collective. The last score is the whole file's."""
    model.require_memory(world.on_root(lambda: _bytes_held(model, path)), memory, world)
    with world.together():
        lines = TextFile(path).read().split("\n")
        rows = [
            (n, line.strip()) for n, line in enumerate(lines, 1) if line.strip() and line[0] != "#"
        ]
        if not rows:
            raise InputError(f"{path} is empty.")
        if not (rows[0][1].startswith(":") or _is_question(rows[-1][1])):
            return [_similarity(model, path, rows)]
        sections, words = _questions(path, rows)
    numbers = _numbers(model, words).reshape(-1, 4)
    is_known = ((numbers != MISSING) & (numbers < ANSWER_WORDS)).all(axis=1)
    is_right = np.zeros(len(numbers), np.int64)
    own = np.flatnonzero(is_known)[world.rank :: world.size]
    is_right[own] = _answers(model, numbers[own, :3]) == numbers[own, 3]
    world.sum(is_right)
    groups = {name: np.array(sections) == name for name in dict.fromkeys(sections) if name}
    return [
        Score(
            name,
            float(is_right[at].sum() / (is_known[at].sum() or np.nan)),
            int(is_known[at].sum()),
            int(at.sum()),
        )
        for name, at in (groups | {"analogies": np.ones(len(numbers), bool)}).items()
    ]


def _bytes_held(model: SavedVectors, path: Path) -> int:
    """The file's text, and the vectors of the words in it."""
    characters, words = 0, DistinctCounter()
    for text in TextFile(path).texts():
        characters += len(text)
        words.add(Strings.of(re.split(r"[\s,;]+", text)).spans().hashes())
    return _TEXT_BYTES * characters + 12 * model.dim * min(words.count(), model.n_words)


def _numbers(model: SavedVectors, words: list[str]) -> np.ndarray:
    """As they are, or else in lower case."""
    exact = model.find(words)
    return np.where(exact == MISSING, model.find([word.lower() for word in words]), exact)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text.replace(",", ".")))
    except ValueError:
        return False


def _is_question(line: str) -> bool:
    return len(line.split()) == 4 and not any(map(_is_number, line.split()))


def _questions(path: Path, rows: list[tuple[int, str]]) -> tuple[list[str], list[str]]:
    """Each question's section, and all their words."""
    sections, words, section = [], [], ""
    for number, line in rows:
        if line.startswith(":"):
            section = line[1:].strip()
        elif len(line.split()) == 4:
            sections.append(section)
            words += line.split()
        else:
            raise InputError(f"{path}, line {number:,}: a question must have four words.")
    return sections, words


def _answers(model: SavedVectors, questions: np.ndarray) -> np.ndarray:
    """For a, b and c, the other word that is nearest to b - a + c. The words come in batches."""
    asked, places = np.unique(questions, return_inverse=True)
    vectors = np.concatenate(
        [np.zeros((0, model.dim), np.float32), *map(model.vectors, model.batches(asked))]
    )
    vectors, places = unit(vectors), places.reshape(questions.shape)
    answers, best = np.zeros(len(questions), np.int64), np.full(len(questions), -np.inf)
    for words in model.batches(np.arange(min(ANSWER_WORDS, model.n_words))):
        others, step = unit(model.vectors(words)), _SCORES_AT_ONCE // max(len(words), model.dim)
        for first in range(0, len(questions), step):
            some = slice(first, first + step)
            a, b, c = vectors[places[some].T]
            scores, own = (b - a + c) @ others.T, questions[some] - words[0]
            rows, sides = np.nonzero((own >= 0) & (own < len(words)))
            scores[rows, own[rows, sides]] = -np.inf
            nearest = scores.argmax(axis=1)
            greatest = scores[np.arange(len(scores)), nearest]
            answers[some] = np.where(greatest > best[some], words[nearest], answers[some])
            best[some] = np.maximum(best[some], greatest)
    return answers


def _similarity(model: SavedVectors, path: Path, rows: list[tuple[int, str]]) -> Score:
    """A line has two words, and its first number is the rating. Lines above are a header."""
    from scipy.stats import spearmanr

    separator, words, ratings = Header.of(*rows[-1]).separator, list[str](), list[float]()
    separator = next((each for each in "\t;" if each in rows[-1][1]), separator)
    separator = separator if rows[-1][1].count(separator) > 1 else "\0"
    for number, line in rows:
        fields = (
            next(csv.reader([line], delimiter=separator)) if separator in line else line.split()
        )
        if len(fields) > 3 and fields[0] in (str(len(ratings)), str(len(ratings) + 1)):
            fields = fields[1:]  # the row's number
        if rating := next(filter(_is_number, fields[2:]), None):
            words += [field.strip() for field in fields[:2]]
            ratings.append(float(rating.replace(",", ".")))
        elif (ratings or number == rows[-1][0]) and any(fields):
            raise InputError(f"{path}, line {number:,}: this is not two words and a rating.")
    pairs = _numbers(model, words).reshape(-1, 2)
    is_known = (pairs != MISSING).all(axis=1)
    if is_known.sum() < 2:
        raise InputError(f"The model knows fewer than two of the pairs in {path}.")
    sides = (map(model.vectors, model.batches(side)) for side in pairs[is_known].T)
    cosines = np.concatenate([np.vecdot(unit(a), unit(b)) for a, b in zip(*sides, strict=True)])
    value = spearmanr(cosines, np.array(ratings)[is_known]).statistic
    return Score("spearman", float(value), len(cosines), len(ratings))
