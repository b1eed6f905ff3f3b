"""Divides free text into words and terms. Saved models depend on these rules, which `docs/files.md` specifies."""

import array
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._tables.frames import Factor, read_column
from jboost._tables.spelling import as_category

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_STANDS_ALONE = re.compile(f"[!?{UNSPACED}]")
_ZERO_WIDTH_SPACE = "\u200b"


class _Spacing(dict[int, str]):
    """A table for `str.translate` that puts spaces between words. It learns each character when it first comes."""

    def __missing__(self, code: int) -> str:
        kind = unicodedata.category(character := chr(code))
        if character in "'\u2019" or (kind == "Cf" and character != _ZERO_WIDTH_SPACE):
            spaced = ""
        elif kind[0] == "S" or _STANDS_ALONE.match(character):
            spaced = f" {character} "
        else:
            spaced = character if kind[0] in "LMN" else " "
        return self.setdefault(code, spaced)


_SPACING = _Spacing()


def words_of(text: str) -> list[str]:
    """List a text's words, without regard to letter case or to how its accents are encoded."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split()


def read_texts(source: Any, label: str) -> Factor:
    """Read a column as its distinct texts. A missing text is an empty one, as it would be after a CSV file."""
    column: Any = read_column(source, label, categorical=True)
    values = [*map(as_category, column.values), None]
    if (kinds := set(map(type, values)) - {type(None)}) and str not in kinds:
        raise TypeError(f"{label} must hold free text, but holds only numbers. Pass the texts as strings.")
    texts = ["" if value is None else str(value) for value in values]
    return Factor(column.positions.astype(np.intp) % len(texts), texts)


class TermLists(NamedTuple):
    """The terms that each of some texts holds. A term is a word, or two neighbouring words with a space between."""

    lengths: np.ndarray  # [texts, 2]: the number of words, known or not, and of the characters in them
    starts: np.ndarray  # [texts + 1]: where each text's terms begin
    terms: np.ndarray  # int32: the terms' numbers, each once in a text

    @classmethod
    def of(cls, texts: Iterable[str], number_of: Callable[[str], int | None]) -> Self:
        """Find the terms of some texts. Those whose number is None are left out."""
        lengths, starts, terms = [], [0], array.array("i")
        for words in map(words_of, texts):
            numbers: set[Any] = {*map(number_of, words), *map(number_of, map(" ".join, itertools.pairwise(words)))}
            terms.extend(sorted(numbers - {None}))
            lengths.append((len(words), sum(map(len, words))))
            starts.append(len(terms))
        return cls(np.array(lengths), np.array(starts), np.array(terms, np.int32))

    @property
    def n_texts(self) -> int:
        return len(self.lengths)

    @property
    def owners(self) -> np.ndarray:
        """The text that each entry of `terms` belongs to."""
        return np.arange(self.n_texts).repeat(np.diff(self.starts))

    def only(self, kept: np.ndarray, n_terms: int) -> "TermLists":
        """Keep some of `n_terms` terms, which are then numbered by their places in `kept`."""
        numbers = np.full(n_terms, -1, np.int32)
        numbers[kept] = np.arange(len(kept))
        is_kept = (terms := numbers[self.terms]) >= 0
        return TermLists(self.lengths, np.r_[0, is_kept.cumsum()][self.starts], terms[is_kept])
