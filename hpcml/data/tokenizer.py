"""Text to tokens.

A token is a run of letters, marks and digits, in lower case and Unicode's NFKC form. Chinese
characters and hiragana, which are written without spaces, are a token each.
"""

import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.strings import Spans, Strings
from hpcml.kernels.vector import choose

_GAP, _DIGIT_OR_MARK, _LETTER, _IDEOGRAPH, _UNKNOWN = range(5)
_JOINERS = "\u200c\u200d"  # inside Persian and Indic words
_PAGE = 128  # code points classified at a time: all of Unicode would take a second


class Tokenizer:
    def __init__(self, pretokenized: bool) -> None:
        self._pretokenized = pretokenized
        self._classes = np.full(sys.maxunicode + 1, _UNKNOWN, np.uint8)

    def normalize(self, text: str) -> str:
        if self._pretokenized:
            return text
        if text.isascii():
            return text.lower()
        # NFKC spells the trade mark sign as letters, and a soft hyphen only allows a line break.
        plain = text.replace("\u2122", " ").replace("\xad", "")
        plain = plain.encode(errors="replace").decode()  # half an emoji, as JSON can hold
        return unicodedata.normalize("NFKC", plain).lower()

    def split(self, texts: Sequence[str]) -> tuple[np.ndarray, Spans]:
        """Each text's number of tokens, and the tokens."""
        joined = self._classified(Strings.of(map(self.normalize, texts)))
        lengths = np.empty(len(texts), np.int64)
        starts, ends = np.empty((2, len(joined.data) // 2 + len(texts) + 1), np.int64)
        found = _split(joined, self._classes, lengths, starts, ends)
        return lengths, Spans(joined.data, starts[:found], ends[:found])

    def measure(self, words: Strings) -> tuple[np.ndarray, np.ndarray]:
        """Each word's characters, counting an ideograph as a long word, and its letters."""
        characters, letters = np.zeros((2, words.size()), np.int32)
        _measure(self._classified(words), self._classes, characters, letters)
        return characters, letters

    def _classified(self, texts: Strings) -> Strings:
        at = 0
        while (unknown := _next_unknown(texts.data, at, self._classes))[0] < len(texts.data):
            at, first = unknown[0], unknown[1] // _PAGE * _PAGE
            page = range(first, first + _PAGE)
            self._classes[page] = [self._class_of(chr(code)) for code in page]
        return texts

    def _class_of(self, character: str) -> int:
        if self._pretokenized:
            return _GAP if character.isspace() else _LETTER
        category = unicodedata.category(character)
        if category == "Lo" and unicodedata.name(character, "").startswith(("CJK", "HIRAGANA")):
            return _IDEOGRAPH
        if category[0] == "L":
            return _LETTER
        return _DIGIT_OR_MARK if category[0] in "MN" or character in _JOINERS else _GAP


@inline
def _decode(data: np.ndarray, at: Any) -> tuple[Any, Any]:
    """The code point that starts at `at` in valid UTF-8, and where the next one starts."""
    code = uint64(data[at])
    if code < 0x80:
        return code, at + uint64(1)
    size = uint64(2 + (code >= 0xE0) + (code >= 0xF0))
    code &= uint64(0x7F) >> size
    for following in range(at + uint64(1), at + size):
        code = (code << uint64(6)) | uint64(data[following] & 0x3F)
    return code, at + size


@kernel
def _next_unknown(data: np.ndarray, start: int, classes: np.ndarray) -> tuple[int, int]:
    """The place and code point of the next character that has no class yet."""
    at = uint64(start)
    while at < uint64(len(data)):
        code, following = _decode(data, at)
        if classes[code] == _UNKNOWN:
            return int(np.int64(at)), int(np.int64(code))
        at = following
    return len(data), 0


@kernel
def _split(
    texts: Strings, classes: np.ndarray, lengths: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> int:
    """Without a branch on where words end, which could not be predicted."""
    found = uint64(0)
    for text in range(len(lengths)):
        at, end, found_before = uint64(texts.starts[text]), uint64(texts.starts[text + 1]), found
        previous = np.uint8(_GAP)
        starts[found] = at
        while at < end:
            code, following = _decode(texts.data, at)
            current = classes[code]
            apart = (current == _GAP) | (current == _IDEOGRAPH) | (previous == _IDEOGRAPH)
            ends[found] = at
            found += uint64((previous != _GAP) & apart)
            starts[found] = choose(apart | (previous == _GAP), np.int64(at), starts[found])
            previous, at = current, following
        ends[found] = end
        found += uint64(previous != _GAP)
        lengths[text] = found - found_before
    return int(np.int64(found))


@kernel
def _measure(
    words: Strings, classes: np.ndarray, characters: np.ndarray, letters: np.ndarray
) -> None:
    for word in range(len(characters)):
        at = uint64(words.starts[word])
        while at < uint64(words.starts[word + 1]):
            code, at = _decode(words.data, at)
            characters[word] += 1000 if classes[code] == _IDEOGRAPH else 1
            letters[word] += classes[code] >= _LETTER
