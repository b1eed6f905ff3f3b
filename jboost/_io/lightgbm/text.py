"""The text that LightGBM's `save_model` writes: a header, trees and parameters, each as lines of key and value."""

import re
from typing import Any, NamedTuple

import numpy as np

from jboost._common.document import Entry
from jboost._files import json_text
from jboost._files.formats import refuse_foreign


class Block:
    """The header or one tree of a LightGBM file, as lines of key=value."""

    def __init__(self, name: str, text: str) -> None:
        self.entry = Entry(dict(line.partition("=")[::2] for line in text.split("\n")), name)

    def __contains__(self, key: str) -> bool:
        return key in self.entry

    def words(self, key: str, length: int | None = None) -> list[str]:
        found = [word for word in self.entry[key].value.split(" ") if word]
        if length not in (None, len(found)):
            raise ValueError(f"{self.entry[key].path} must have {length} entries, but has {len(found)}")
        return found

    def floats(self, key: str, length: int | None = None) -> np.ndarray:
        words = self.words(key, length)
        try:
            return np.array(words, np.float64)
        except ValueError:
            raise self.entry[key].wrong("numbers") from None

    def integers(self, key: str, length: int | None, low: int, high: int) -> np.ndarray:
        numbers = self.floats(key, length)
        if not ((numbers >= low) & (numbers <= high) & (numbers == np.floor(numbers))).all():
            raise self.entry[key].wrong(f"whole numbers from {low} to {high}")
        return numbers.astype(np.int64)

    def integer(self, key: str, low: int, high: int) -> int:
        return self.entry[key].integer(low, high)


class ModelText(NamedTuple):
    header: Block
    trees: list[Block]
    parameters: dict[str, str]
    pandas_categories: list[list[Any]]  # of each column of the training frame that had the type `category`
    was_pandas: bool  # whether the training table was such a frame


def parse(data: bytes) -> ModelText:
    refuse_foreign(data, "LightGBM")
    text = data.decode("utf-8-sig").replace("\r\n", "\n").lstrip()
    if not text.startswith("tree\n"):
        raise ValueError('it is not a model of LightGBM\'s, whose first line is "tree"')
    body, *ends = re.split(r"\n(?:end of trees|feature importances:)", text, maxsplit=1)  # early files lack the first
    if not ends or ("\nparameters:\n" in (rest := ends[0]) and "\nend of parameters" not in rest):
        raise ValueError("it is cut short")
    first, *others = re.split(r"\nTree=\d+\n", body)
    header, trees = Block("header", first), [Block(f"tree {i}", own) for i, own in enumerate(others)]
    if (version := header.entry["version"].value) not in ("v2", "v3", "v4"):
        raise ValueError(f"it has version {version!r}, but this jboost reads v2 to v4. Upgrade jboost.")
    if "tree_sizes" in header and (stated := len(header.words("tree_sizes"))) != len(trees):
        raise ValueError(f"it lists {stated} trees, but holds {len(trees)}")
    listed = json_text.parse((rest.partition("\npandas_categorical:")[2] or "null").encode())
    categories = [column.of_type(list) for column in Entry(listed or [], "pandas_categorical").items()]
    parameters = dict(re.findall(r"^\[(\w+): (.*)\]$", rest, re.MULTILINE))
    return ModelText(header, trees, parameters, categories, listed is not None)
