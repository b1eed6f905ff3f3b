"""The trees of a model. This is the one class that knows how they are laid out, and that changes their layout."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._common.arrays import AnyArray, array_module, map_arrays, pad_axis, static, write_rounds
from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.nodes import LinearLeaves, Routes
from jboost._forest.padding import Padding
from jboost._forest.sizes import MAX_BYTES, Extents, Sizes

# A compact forest is divided into blocks of similar trees only if padding it whole would take this many bytes.
MAX_BLOCK_BYTES = 2**26
DTYPES = dict.fromkeys(("threshold", "cover", "leaf_values"), "float32")
DTYPES |= dict.fromkeys(("linear/constant", "linear/slope", "linear/origin"), "float32")
DTYPES |= dict.fromkeys(("left", "feature", "linear/feature"), "int32")
DTYPES |= dict(missing_left="bool", categorical="bool", categories="uint32", pool="uint32")


class NodeArrays(NamedTuple):
    """All arrays of a forest that have an entry for each node."""

    routes: Routes
    gain: AnyArray
    cover: AnyArray
    values: AnyArray
    linear: LinearLeaves | None


@dataclasses.dataclass(frozen=True, eq=False)
class Forest:
    """Trees by round, output and number among parallel trees, in one of two layouts.

    A *padded* forest has arrays of [rounds, groups, parallel trees, nodes], where unused nodes and rounds hold leaves.
    Its shapes follow from the parameters alone, so `fit` gives this layout. A *group* is the outputs that share a tree:
    all of them with vector leaves, and otherwise one. The leaves' arrays have outputs in the place of groups.

    A *compact* forest has the real nodes of all trees in one axis, and its bitsets in one pool. The leaves' arrays have
    an axis for the outputs of a group before that. Imported and merged models have this layout.
    """

    _routes: Routes
    gain: AnyArray  # float32, and 0 at a leaf
    cover: AnyArray  # float32: the Hessian sum
    values: AnyArray  # float32: what a node adds to a margin if it is a leaf
    linear: LinearLeaves | None = None
    pool: AnyArray = None  # uint32, and never empty. Only a compact forest has this and what follows.
    extents: Extents | None = static(default=None)

    def __post_init__(self) -> None:
        # Orbax cannot store an empty array.
        if getattr(getattr(self._routes, "categories", None), "shape", ())[-1:] == (0,):
            object.__setattr__(self, "_routes", self._routes._replace(categories=None))

    @classmethod
    def empty(cls, sizes: Sizes, xp: Any) -> Self:
        """Make a padded forest in which each tree is a leaf of 0."""

        def zeros(dtype: Any, *more: int) -> AnyArray:
            return xp.zeros((*sizes.tree_shape, *more), dtype)

        left, categories = xp.full(sizes.tree_shape, -1, np.int32), zeros(np.uint32, sizes.bitset_words)
        routes = Routes(left, zeros(np.int32), zeros(np.float32), zeros(bool), zeros(bool), categories)
        linear = LinearLeaves.empty(sizes.shape, sizes.terms, xp) if sizes.terms else None
        return cls(routes, zeros(np.float32), zeros(np.float32), xp.zeros(sizes.shape, np.float32), linear)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Rebuild a forest from the result of `arrays`."""
        routes = Routes._make(arrays[name] for name in Routes._fields)
        linear = [arrays.get(f"linear/{name}") for name in LinearLeaves._fields]
        extents = None
        if "pool" in arrays:
            extents = Extents(arrays["tree_nodes"], arrays["round_words"], int(arrays["bitset_words"]))
        leaves = arrays["leaf_values"], None if linear[0] is None else LinearLeaves._make(linear)
        return cls(routes, arrays["gain"], arrays["cover"], *leaves, arrays.get("pool"), extents)

    def arrays(self) -> dict[str, AnyArray]:
        """Name all that describes the forest. Pickles and checkpoints store it under these names."""
        arrays = self.routes._asdict() | {"gain": self.gain, "cover": self.cover, "leaf_values": self.values}
        arrays |= {f"linear/{name}": x for name, x in zip(LinearLeaves._fields, self.linear or ())}
        if (extents := self.extents) is not None:
            arrays |= {"pool": self.pool, "tree_nodes": extents.nodes, "round_words": extents.words}
            arrays |= {"bitset_words": extents.bitset_words}
        return arrays

    def expected_types(self, outputs: int) -> dict[str, tuple[AnyArray, str, tuple[int, ...]]]:
        """List each array with the dtype and shape that it must have in one forest with so many outputs."""
        routes, extents = self.routes, self.extents
        shape: tuple[int, ...]
        of_leaves: tuple[int, ...]
        if extents is not None:
            shape, words = (int(extents.starts[-1]),), (2 if extents.bitset_words else 0,)
            of_leaves = (outputs if extents.nodes.shape[1] == 1 and outputs else 1, *shape)
        elif len(shape := np.shape(self.gain)) < 4 or 0 in shape[1:]:
            raise ValueError(
                f"The model's trees have shape {shape}, but must be [rounds, outputs, parallel trees, nodes]"
            )
        else:
            words = routes.categories.shape[-1:]
            of_leaves = (shape[0], outputs, *shape[2:]) if shape[1] == 1 and outputs else shape
        of_terms = (*of_leaves, *(self.linear.feature.shape[-1:] if self.linear else ()))
        shapes = {"categories": (*shape, *words), "pool": (max(np.size(self.pool), 1),)}
        shapes |= dict.fromkeys(("leaf_values", "linear/constant"), of_leaves)
        shapes |= dict.fromkeys(("linear/feature", "linear/slope", "linear/origin"), of_terms)
        return {name: (x, DTYPES[name], shapes.get(name, shape)) for name, x in self.arrays().items() if name in DTYPES}

    @property
    def routes(self) -> Routes:
        if self._routes.categories is not None or not hasattr(self._routes.left, "shape"):
            return self._routes
        return self._routes._replace(categories=np.zeros((*self._routes.left.shape, 0), np.uint32))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a stack of forests."""
        return np.shape(self.gain)[: -1 if self.extents else -4]

    @property
    def sizes(self) -> Sizes:
        if (extents := self.extents) is None:
            (rounds, groups, parallel, nodes, words), outputs = self.routes.categories.shape[-5:], self.values.shape[-3]
        else:
            (rounds, groups, parallel), nodes, words = extents.nodes.shape, extents.max_nodes, extents.bitset_words
            outputs = groups * self.values.shape[-2]
        terms = 0 if self.linear is None else self.linear.feature.shape[-1]
        return Sizes(rounds, outputs, parallel, nodes, words, terms, is_vector=groups < outputs)

    @property
    def ensemble(self) -> Ensemble:
        """The forest as the kernels take it."""
        flat = None
        if (extents := self.extents) is not None:
            bounds = extents.node_numbers, extents.by_node(extents.nodes)
            flat = FlatIndex(extents.starts, self.pool, self.sizes.tree_shape, extents.bitset_words, bounds)
        return Ensemble(self.routes, self.values, self.linear, flat)

    @property
    def has_splits(self) -> Any:
        return (self._routes.left[..., slice(None if self.extents else 1)] > 0).any()

    def max_nodes_in_use(self, rounds: int) -> int:
        """Count the nodes of the largest tree in the first rounds. The arrays must be NumPy's."""
        if self.extents is not None:
            return int(self.extents.nodes[:rounds].max(initial=1))
        return min(int(self._routes.left[:rounds].max(initial=-1)) + 2, self.sizes.nodes)

    def without_sets(self) -> Self:
        """Drop the bitsets of categories, for work that routes no rows."""
        extents = self.extents and Extents(self.extents.nodes, 0 * self.extents.words, 0)
        return self.replace(categories=None, extents=extents)

    def replace(self, **arrays: Any) -> Self:
        """Return a copy with other arrays, which have this layout. They may be fields of the routes too."""
        routes = self.routes._replace(**{name: arrays.pop(name) for name in Routes._fields if name in arrays})
        return dataclasses.replace(self, _routes=routes, **arrays)

    def to_padded(self, array: AnyArray, of_leaves: bool = False) -> AnyArray:
        """Give one of the forest's arrays the padded layout."""
        if self.extents is None:
            return array
        padding = self._padding(slice(None), self.extents.max_nodes, 4 * (array.shape[-2] if of_leaves else 1))
        return padding.of_leaves(array) if of_leaves else padding.of_nodes(array)

    def from_padded(self, array: AnyArray, of_leaves: bool = False) -> AnyArray:
        """Give an array of the padded layout that of this forest."""
        if (extents := self.extents) is None:
            return array
        return _flattened(array, extents, array.shape[-3] // extents.nodes.shape[1] if of_leaves else None)

    def padded(self, rounds: np.ndarray | None = None) -> "Forest":
        """Return the forest in the padded layout. With `rounds`, return those alone, padded as far as they need."""
        if (extents := self.extents) is None:
            return self if rounds is None else Forest(*map_arrays(lambda x: x[rounds], self._node_arrays))
        picked = slice(None) if rounds is None else rounds
        words = extents.bitset_words if rounds is None else int(extents.words[rounds].max(initial=0))
        node_bytes = self.sizes._replace(bitset_words=words).node_bytes
        padding = self._padding(picked, int(extents.nodes[picked].max(initial=1)), node_bytes)
        statistics = padding.of_nodes(self.gain), padding.of_nodes(self.cover)
        leaves = padding.of_leaves(self.values), padding.of_linear(self.linear)
        return Forest(padding.of_routes(self.routes, self.pool, words), *statistics, *leaves)

    def padded_to(self, sizes: Sizes) -> "Forest":
        """Pad a compact forest of NumPy's arrays to these sizes, which must be at least its own."""
        assert self.extents is not None
        new, rounds = Forest.empty(sizes, np), len(self.extents.nodes)
        is_real = np.arange(sizes.nodes) < self.extents.nodes[..., None]

        def fill(padded: np.ndarray, flat: np.ndarray) -> None:
            padded[:rounds][is_real] = flat

        def fill_leaves(padded: np.ndarray, flat: np.ndarray) -> None:
            padded = padded[..., : flat.shape[-1]] if flat.ndim == 3 else padded  # it may have room for more terms
            for outputs, own in zip(np.split(padded, len(flat), axis=1), flat):
                fill(outputs, own)

        map_arrays(fill, *((x.routes._replace(categories=None), x.gain, x.cover) for x in (new, self)))
        map_arrays(fill_leaves, (new.values, self.linear and new.linear), (self.values, self.linear))
        words, lengths = self.bitsets()
        sets = np.zeros((len(lengths), sizes.bitset_words), np.uint32)
        sets[np.arange(sizes.bitset_words) < lengths[:, None]] = words
        new.routes.categories[new.routes.categorical] = sets
        return new

    def blocks(self) -> list[tuple[np.ndarray, "Forest"]]:
        """Divide the forest into padded ones whose trees are of like size, each with the numbers of its rounds."""
        rounds = np.arange(self.sizes.rounds, dtype=np.int32)
        if (extents := self.extents) is None:
            return [(rounds, self)]
        if self.sizes.bytes <= MAX_BLOCK_BYTES:
            return [(rounds, self.padded(rounds))]
        sizes = np.stack([extents.nodes.max(axis=(1, 2)), extents.words + 1], axis=1)
        classes = np.unique(np.log2(sizes).astype(int) // 3, axis=0, return_inverse=True)[1].ravel()
        return [(own, self.padded(own)) for own in (rounds[classes == i] for i in range(classes.max() + 1))]

    def compact(self, rounds: int | np.ndarray) -> "Forest":
        """Return some rounds, or so many of the first, in the compact layout. The arrays must be NumPy's."""
        if (old := self.extents) is not None:
            picked = np.arange(rounds) if isinstance(rounds, int) else rounds
            extents = Extents(old.nodes[picked], old.words[picked], old.bitset_words)
            at = extents.by_node(old.starts[:-1].reshape(old.nodes.shape)[picked]) + extents.node_numbers
            by_node = map_arrays(lambda x: x[at], (self.routes, self.gain, self.cover))
            by_leaf = map_arrays(lambda x: x[:, at], (self.values, self.linear))
            return Forest(*by_node, *by_leaf, pool=self.pool, extents=extents)  # type: ignore[misc]
        trees = map_arrays(lambda x: x[slice(rounds) if isinstance(rounds, int) else rounds], self._node_arrays)
        sizes = self.sizes
        counts = np.clip(trees.routes.left.max(axis=-1), -1, sizes.nodes - 2) + 2
        extents, width = Extents(counts, np.zeros(len(counts)), 0), sizes.outputs // counts.shape[1]
        is_real = np.arange(sizes.nodes) < counts[..., None]
        routes = map_arrays(lambda x: x[is_real], trees.routes._replace(categories=None))
        bitsets = trees.routes.categories[is_real & trees.routes.categorical]
        lengths = ((bitsets != 0) * np.arange(1, sizes.bitset_words + 1, dtype=np.int32)).max(axis=1, initial=0)
        leaves = map_arrays(lambda x: _flattened(x, extents, width, x.ndim - 4), (trees.values, trees.linear))
        flat = NodeArrays(routes, trees.gain[is_real], trees.cover[is_real], *leaves)
        pool = bitsets[np.arange(sizes.bitset_words) < lengths[:, None]]
        return Forest.of_flat(flat, counts, pool, lengths, sizes.bitset_words)

    @classmethod
    def of_flat(
        cls, trees: NodeArrays, counts: np.ndarray, pool: np.ndarray, lengths: np.ndarray, bitset_words: int
    ) -> Self:
        """Make a compact forest of trees with these `counts` of nodes, whose routes have no `categories` yet.

        The `pool` has the bitset of each categorical node in turn, and `lengths` says how many words each takes.
        """
        words = np.zeros(len(trees.gain), np.uint32)
        words[trees.routes.categorical] = lengths
        ends, firsts = np.cumsum(words, dtype=np.uint32), np.cumsum(counts.sum(axis=(1, 2))) - counts.sum(axis=(1, 2))
        spans = np.stack([ends - words, ends], axis=1)[:, : 2 if bitset_words else 0]
        extents = Extents(counts, np.maximum.reduceat(words, firsts), bitset_words)
        trees = trees._replace(routes=trees.routes._replace(categories=spans))
        return cls(*trees, np.append(pool, np.uint32(0)), extents)

    @classmethod
    def joined(cls, forests: Sequence["Forest"], bitset_words: int) -> Self:
        """Put the rounds of some compact forests of NumPy's arrays one after another.

        Those that have linear leaves must have equally many terms.
        """
        pools, lengths = zip(*(forest.bitsets() for forest in forests))
        by_node = [(forest.routes._replace(categories=None), forest.gain, forest.cover) for forest in forests]
        terms = max(forest.sizes.terms for forest in forests)
        by_leaf = [
            (x.values, x.linear or (LinearLeaves.empty(x.values.shape, terms, np) if terms else None)) for x in forests
        ]
        trees = NodeArrays(
            *map_arrays(lambda *x: np.concatenate(x), *by_node),
            *map_arrays(lambda *x: np.concatenate(x, axis=1), *by_leaf),
        )
        counts = np.concatenate([forest.extents.nodes for forest in forests if forest.extents])
        return cls.of_flat(trees, counts, np.concatenate(pools), np.concatenate(lengths), bitset_words)

    def bitsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bitsets of a compact forest's categorical nodes in turn, and the number of words in each."""
        routes = self.routes
        spans = pad_axis(routes.categories[routes.categorical], 2, axis=1)
        first, end = spans.T.astype(np.int64).clip(0, len(self.pool))
        lengths = np.maximum(end - first, 0)
        return self.pool[np.repeat(first + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())], lengths

    def scaled(self, by_round: np.ndarray) -> Self:
        """Multiply the leaves of each round by a factor."""
        by_tree = by_round[:, None, None]
        factors = by_tree[..., None] if self.extents is None else self.extents.by_node(by_tree)[None]
        return self.replace(values=self.values * factors, linear=self.linear and self.linear.scaled(factors))

    def with_rounds(self, rounds: Any, new: "Forest") -> "Forest":
        """Write some padded rounds into a padded forest, which may have more nodes, categories, terms and groups."""
        new = new.for_each_output() if self.gain.shape[1] > 1 else new
        routes, values, linear, _ = self.ensemble.with_rounds(rounds, new.ensemble)
        gain, cover = write_rounds(self.gain, rounds, new.gain), write_rounds(self.cover, rounds, new.cover)
        return Forest(routes, gain, cover, values, linear)

    def for_each_output(self) -> "Forest":
        """Turn each padded tree with vector leaves into one for each output. They share its gain and cover equally."""
        if (outputs := self.values.shape[1]) == self.gain.shape[1]:
            return self
        shared = self.routes, self.gain / outputs, self.cover / outputs
        routes, gain, cover = map_arrays(lambda x: array_module(x).repeat(x, outputs, axis=1), shared)
        return Forest(routes, gain, cover, self.values, self.linear)

    def cut_to(self, rounds: int, nodes: int, bitset_words: int) -> "Forest":
        """Drop the rounds, nodes and words of a padded forest that lie beyond these numbers."""
        forest = Forest(*map_arrays(lambda x: x[:rounds, :, :, :nodes], self._node_arrays))
        return forest.replace(categories=forest.routes.categories[..., :bitset_words])

    @property
    def _node_arrays(self) -> NodeArrays:
        return NodeArrays(self.routes, self.gain, self.cover, self.values, self.linear)

    def _padding(self, rounds: Any, nodes: int, node_bytes: int) -> Padding:
        assert self.extents is not None
        counts = self.extents.nodes[rounds]
        if (size := counts.size * nodes * node_bytes) > MAX_BYTES:
            raise ValueError(
                f"This needs each of the model's {counts.size:,} trees padded to {nodes:,} nodes, which would take "
                f"{size:,} bytes of memory, but the most is {MAX_BYTES:,}"
            )
        return Padding.of(self.extents.starts[:-1].reshape(self.extents.nodes.shape)[rounds], counts, nodes)


def _flattened(padded: AnyArray, extents: Extents, width: int | None, later_axes: int = 0) -> AnyArray:
    """Pick the real nodes of a padded array. For leaves, the `width` outputs of a group get an axis before them."""
    round, group, nth = map(extents.by_node, np.ix_(*(np.arange(n) for n in extents.nodes.shape)))
    output = group if width is None else group + np.arange(width, dtype=np.int32)[:, None]
    places = np.broadcast_arrays(*(x.astype(np.int32) for x in (round, output, nth, extents.node_numbers)))
    return padded[(..., *places, *[slice(None)] * later_axes)]
