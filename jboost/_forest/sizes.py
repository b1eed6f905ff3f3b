"""The shape of a forest, and for a compact one where its trees lie. Both are known before any array is."""

import math
from typing import NamedTuple

import numpy as np

MAX_BYTES = 2**33  # of a forest that is read from a file, or that is padded from a compact one


class Sizes(NamedTuple):
    """The shape that a forest has when every tree is padded to the same number of nodes."""

    rounds: int
    outputs: int
    parallel: int  # trees of one round and output
    nodes: int
    bitset_words: int  # of a node's categories
    terms: int = 0  # of a linear leaf
    is_vector: bool = False  # whether each tree serves all outputs

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the leaves' values."""
        return self.rounds, self.outputs, self.parallel, self.nodes

    @property
    def tree_shape(self) -> tuple[int, ...]:
        return self.rounds, 1 if self.is_vector else self.outputs, self.parallel, self.nodes

    @property
    def node_bytes(self) -> int:
        of_leaf = 4 + (4 + 12 * self.terms if self.terms else 0)
        return 18 + 4 * self.bitset_words + of_leaf * (self.outputs if self.is_vector else 1)

    @property
    def bytes(self) -> int:
        return math.prod(self.tree_shape) * self.node_bytes


class Extents:
    """How much of a compact forest's arrays each tree takes. It is static, like a shape, so it can be hashed.

    Attributes:
        nodes: int32[rounds, groups, parallel trees]: how many each tree has.
        words: int32[rounds]: the length of each round's longest bitset.
        bitset_words: The length that the bitsets have when the whole forest is padded.
    """

    def __init__(self, nodes: np.ndarray, words: np.ndarray, bitset_words: int) -> None:
        self.nodes = np.asarray(nodes, np.int32)
        self.words = np.asarray(words, np.int32)
        self.bitset_words = bitset_words
        self.starts = np.cumsum(np.append(np.int32(0), self.nodes), dtype=np.int32)  # and where the last tree ends
        self.max_nodes = int(self.nodes.max(initial=1))
        self._key = self.nodes.shape, self.nodes.tobytes(), self.words.tobytes(), bitset_words

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extents) and self._key == other._key

    def by_node(self, by_tree: np.ndarray) -> np.ndarray:
        """Repeat each tree's number for each of its nodes."""
        return np.repeat(np.broadcast_to(by_tree, self.nodes.shape), self.nodes.ravel())

    @property
    def node_numbers(self) -> np.ndarray:
        """Each node's number within its tree."""
        return np.arange(self.starts[-1], dtype=np.int32) - np.repeat(self.starts[:-1], self.nodes.ravel())
