"""The step that turns columns of free text into numbers: their lengths, linear scores, and flags for common words."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from jboost._columns.reading import Reading
from jboost._columns.step import ColumnStep, LearnedStep
from jboost._common.document import Entry
from jboost._tables.words import TermLists, read_texts

LENGTHS = "words", "characters"
MAX_SCORES = 256  # that a file may ask for


class TextPart(NamedTuple):
    """A column that is computed from a column of text."""

    name: str  # one of LENGTHS, "score", "score_0" and so on, or "has"
    sources: tuple[int]
    word: str | None = None  # which "has" looks for

    def formula(self, names: list[str]) -> str:
        return f"{self.name}({names[0]}{'' if self.word is None else f', {self.word!r}'})"


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that a model knows in one column of text, and its linear model of them."""

    terms: tuple[str, ...]
    n_flags: int  # The first terms have a column each.
    idf: np.ndarray  # float32[terms]: the inverse document frequencies
    weights: np.ndarray  # float32[terms, scores]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (
            (self.terms, self.n_flags) == (other.terms, other.n_flags)
            and np.array_equal(self.idf, other.idf)
            and np.array_equal(self.weights, other.weights)
        )

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.terms)}

    def parts(self, column: int) -> list[TextPart]:
        """Describe the columns that `compute` gives."""
        count = self.weights.shape[1]
        names = *LENGTHS, *(f"score_{target}" if count > 1 else "score" for target in range(count))
        flags = (TextPart("has", (column,), word) for word in self.terms[: self.n_flags])
        return [*(TextPart(name, (column,)) for name in names), *flags]

    def compute(self, texts: TermLists) -> np.ndarray:
        """Compute float32[texts, parts]."""
        owners, entries, has_flag = texts.owners, self.tf_idf(texts), texts.terms < self.n_flags
        scores = [np.bincount(owners, entries * weights[texts.terms], texts.n_texts) for weights in self.weights.T]
        flags = np.zeros((texts.n_texts, self.n_flags), np.float32)
        flags[owners[has_flag], texts.terms[has_flag]] = 1
        return np.concatenate([texts.lengths, np.transpose(scores), flags], axis=1, dtype=np.float32)

    def tf_idf(self, texts: TermLists) -> np.ndarray:
        """Weigh each term of each text by its rarity, so that a text's squared weights add up to 1."""
        owners, idf = texts.owners, self.idf[texts.terms].astype(np.float64)
        return idf / np.sqrt(np.bincount(owners, idf * idf))[owners]


NO_TERMS = Vocabulary((), 0, np.zeros(0, np.float32), np.zeros((0, 0), np.float32))


class FreeText(LearnedStep):
    """Appends the parts of texts after those of dates, and blanks the texts. `columns` holds their `Vocabulary`."""

    key = "texts"
    version = 3
    parses = True
    is_numeric = False

    @property
    def parts(self) -> tuple[TextPart, ...]:
        return tuple(part for column, vocabulary in self.columns.items() for part in vocabulary.parts(column))

    def parse(self, source: Any, column: int, reading: Reading) -> np.ndarray:
        return np.full(len(source), np.nan, np.float32)

    def apply(self, reading: Reading) -> None:
        if not reading.is_by_column:
            raise TypeError(
                f"{reading.label(min(self.columns))} held free text in training, which this array cannot. Pass a data "
                "frame, through jboost.encode(X, like=model) if it is for use under jit."
            )
        blocks = [reading.values]
        for column, vocabulary in self.columns.items():
            texts = read_texts(reading.sources[column], reading.label(column))
            blocks.append(vocabulary.compute(TermLists.of(texts.values, vocabulary.numbers.get))[texts.positions])
        reading.values = np.concatenate(blocks, axis=1)

    def write_column(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "terms": vocabulary.terms,
            "flags": vocabulary.n_flags,
            "scores": vocabulary.weights.shape[1],
            "idf": vocabulary.idf,
            "values": vocabulary.weights.ravel(),
        }

    @classmethod
    def read_column(cls, entry: Entry) -> Vocabulary:
        if not all(isinstance(term, str) for term in entry["terms"].of_type(list)):
            raise entry["terms"].wrong("a list of strings")
        terms = entry["terms"].categories()
        n_scores = entry["scores"].integer(1, MAX_SCORES)
        idf, weights = entry["idf"].floats(len(terms)), entry["values"].floats(len(terms) * n_scores)
        if not (np.isfinite(idf) & (idf > 0)).all():
            raise entry["idf"].wrong("positive, finite numbers")
        if not np.isfinite(weights).all():
            raise entry["values"].wrong("finite numbers")
        return Vocabulary(terms, entry["flags"].integer(0, len(terms)), idf, weights.reshape(len(terms), n_scores))

    @classmethod
    def conflicts(cls, earlier: Any) -> list[ColumnStep]:
        return earlier.column_steps
