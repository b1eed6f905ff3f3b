"""Trees as files hold them, each as long as it needs to be, and the way to and from a `Model`'s padded arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._data.schema import Schema
from jboost._io import limits
from jboost._jax.transforms import is_traced
from jboost._kernels.ensembles import LinearLeaves
from jboost._kernels.routes import Routes
from jboost._model.model import Forest, Model, Sizes, as_model, read_model

Place = tuple[int, int, int]  # a tree's round, output and number among parallel trees


class LinearLeaf(NamedTuple):
    """One leaf of `LinearLeaves`, with the terms that it uses. A vector leaf's numbers have a last axis of outputs."""

    constant: Any
    feature: np.ndarray
    slope: np.ndarray
    origin: np.ndarray


class StoredTree(NamedTuple):
    """Vectors by node, with the root at 0. Once `checked`, a right child follows its sibling, and both their parent."""

    left: np.ndarray  # -1 at a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    gain: np.ndarray
    cover: np.ndarray
    value: np.ndarray  # [nodes], or [nodes, outputs] for vector leaves
    categories: dict[int, np.ndarray]  # for each categorical split, the codes that go right
    linear: Mapping[int, LinearLeaf] = {}

    def reordered(self, order: np.ndarray) -> "StoredTree":
        """The tree in which node `i` is this one's node `order[i]`."""
        number = np.full(len(self.left) + 1, -1)  # the last entry keeps -1 as it is
        number[order] = np.arange(len(order))
        left, right, *others = (vector[order] for vector in self[:-2])
        by_node = ({int(number[node]): x for node, x in own.items()} for own in (self.categories, self.linear))
        return StoredTree._make([number[left], number[right], *others, *(dict(sorted(x.items())) for x in by_node)])


def lone_leaf() -> StoredTree:
    """A tree that adds nothing."""
    none, zero = np.full(1, -1), np.zeros(1, np.float32)
    return StoredTree(none, none, np.zeros(1, int), zero, np.zeros(1, bool), zero, zero + 1, zero, {})


def check_memory(sizes: Sizes) -> None:
    if sizes.bytes > limits.MODEL_BYTES:
        terms = f" and {sizes.terms:,} terms" if sizes.terms else ""
        raise ValueError(
            f"its {math.prod(sizes[:3]):,} trees of up to {sizes.nodes:,} nodes and {32 * sizes.bitset_words:,} "
            f"categories{terms} would take {sizes.bytes:,} bytes of memory, but the most is {limits.MODEL_BYTES:,}"
        )


def places(count: int, outputs: int, parallel: int) -> Iterator[Place]:
    """Where the first trees belong."""
    return ((i // (outputs * parallel), i // parallel % outputs, i % parallel) for i in range(count))


def sizes_for(
    trees: Sequence[StoredTree], rounds: int, outputs: int, parallel: int, schema: Schema, is_vector: bool = False
) -> Sizes:
    """The least that hold these trees."""
    nodes = max((len(tree.left) for tree in trees), default=1)
    terms = max((len(leaf.feature) for tree in trees for leaf in tree.linear.values()), default=0)
    return Sizes(max(rounds, 1), outputs, parallel, nodes, schema.bitset_words, terms, is_vector)


def checked(tree: StoredTree, n_features: int, name: str) -> StoredTree:
    """Raises unless this is a tree. Nodes keep their numbers if they can, and those out of reach become blank."""
    order = _walk(tree.left.tolist(), tree.right.tolist(), name)
    reached = np.zeros(len(tree.left), bool)
    reached[order] = True
    splits = reached & (tree.left != -1)
    numeric = splits.copy()
    numeric[list(tree.categories)] = False
    no_value = np.isnan(tree.value).reshape(len(splits), -1).any(axis=1)
    outside = (tree.feature < 0) | (tree.feature >= n_features)
    for bad, fault in (
        (splits & outside, f"splits on a feature that is out of range: the model has {n_features}"),
        (numeric & np.isnan(tree.threshold), "has a threshold of NaN"),
        (reached & ~splits & no_value, "is a leaf whose value is NaN"),
    ):
        if bad.any():
            raise ValueError(f"node {bad.argmax()} of {name} {fault}")

    def only(where: np.ndarray, vector: np.ndarray, blank: int = 0) -> np.ndarray:
        return np.where(where, vector.T, vector.dtype.type(blank)).T

    tree = StoredTree(
        left=only(splits, tree.left, -1),
        right=only(splits, tree.right, -1),
        feature=only(splits, tree.feature),
        threshold=only(numeric, tree.threshold),
        missing_left=only(splits, tree.missing_left),
        gain=only(splits, tree.gain),
        cover=only(reached, tree.cover),
        value=only(reached, tree.value),
        categories={node: codes for node, codes in tree.categories.items() if splits[node]},
        linear={node: leaf for node, leaf in tree.linear.items() if reached[node] and not splits[node]},
    )
    in_order = (tree.left > np.arange(len(splits))) & (tree.right == tree.left + 1)
    return tree.reordered(np.arange(max(order) + 1) if in_order[splits].all() else np.array(order))


def _walk(left: list[int], right: list[int], name: str) -> list[int]:
    """The nodes under the root, depth by depth."""
    order, seen = [], [True] + [False] * (len(left) - 1)
    frontier = [0]
    for _ in range(limits.DEPTH + 1):
        order += frontier
        parents, frontier = frontier, []
        for node in parents:
            if left[node] == -1:
                continue
            for child in left[node], right[node]:
                if not 0 <= child < len(left):
                    raise ValueError(f"node {node} of {name} has a child {child}, out of range for {len(left)} nodes")
                if seen[child]:
                    raise ValueError(f"{name} has a cycle or a shared branch: node {node} leads back to node {child}")
                seen[child] = True
                frontier.append(child)
        if not frontier:
            return order
    raise ValueError(f"{name} has a depth of more than {limits.DEPTH:,}, which is the most")


def check_categories(tree: StoredTree, n_categories: Mapping[int, int], name: str) -> None:
    for node, codes in tree.categories.items():
        if (feature := int(tree.feature[node])) not in n_categories:
            raise ValueError(f"node {node} of {name} splits on categories, but feature {feature} has none")
        if len(codes) and codes.max() >= n_categories[feature]:
            raise ValueError(
                f"node {node} of {name} names category {codes.max()}, which is out of range: feature {feature} has "
                f"{n_categories[feature]}"
            )


def count_categories(schema: Schema) -> dict[int, int]:
    return {column: len(categories) for column, categories in schema.categorical}


def writable(given: Any) -> Model:
    """Reads a `model` argument, which must be one whole model with values that can be read now."""
    if is_traced(model := as_model(given)):
        raise TypeError("A model cannot be written from inside jit, vmap or grad. Return it, and write it outside.")
    read_model(model)
    if not -1 <= int(model.best_round) < int(model.n_rounds) <= len(model.leaf_values):
        raise ValueError(
            f"the model has best_round {model.best_round} and n_rounds {model.n_rounds}, which do not fit its capacity "
            f"for {len(model.leaf_values)} rounds"
        )
    if np.isnan(np.asarray(model.intercept)).any():
        raise ValueError("the model's intercept is NaN, as after a fit that failed")
    return model


def take_trees(model: Model, rounds: int) -> Iterator[tuple[Place, StoredTree]]:
    """The checked trees of the first rounds, in order."""
    arrays = (model._forest.routes, model._forest.gain, model._forest.cover, model.leaf_values, model._linear)
    routes, gain, cover, values, linear = jax.device_get(arrays)
    n_categories = count_categories(model._schema)
    _, groups, parallel, _ = gain.shape
    for place in places(rounds * groups * parallel, groups, parallel):
        name = f"a tree of round {place[0]}"
        used = (*place, slice(max(int(routes.left[place].max()), -1) + 2))
        left, feature, threshold, missing_left, categorical, words = (array[used] for array in routes)
        categories = {
            node: _set_bits(words[node], n_categories.get(int(feature[node]), 0))
            for node in np.flatnonzero(categorical).tolist()
        }
        leaves = (*_leaf_place(place, model._sizes), used[-1])
        tree = StoredTree(
            left, left + 1, feature, threshold, missing_left, gain[used], cover[used], values[leaves].T, categories
        )
        tree = tree if linear is None else tree._replace(linear=_linear_leaves(linear, leaves))
        tree = checked(tree, model.n_features, name)
        check_categories(tree, n_categories, name)
        yield place, tree


def _leaf_place(place: Place, sizes: Sizes) -> tuple[Any, ...]:
    """Where a tree's values lie: those of a vector leaf, in all outputs."""
    return place[0], slice(None) if sizes.is_vector else place[1], place[2]


def _linear_leaves(linear: LinearLeaves, nodes: tuple[Any, ...]) -> dict[int, LinearLeaf]:
    """An output of a vector leaf that has no line has its plain value as its constant, and slopes of 0."""
    constant, feature, slope, origin = (np.asarray(x[nodes]) for x in vars(linear).values())
    feature = feature.reshape(-1, *feature.shape[-2:]).max(axis=0)
    return {
        node: LinearLeaf(constant[..., node], feature[node, used], slope[..., node, used].T, origin[..., node, used].T)
        for node, used in enumerate(feature >= 0)
        if used.any()
    }


def _set_bits(words: np.ndarray, limit: int) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")[:limit])


def lay_out(trees: Iterable[tuple[Place, StoredTree]], sizes: Sizes) -> tuple[Forest, jax.Array]:
    """A `Model`'s forest and leaf values from checked trees. A place without a tree gets a leaf of 0."""
    check_memory(sizes)
    shape, values = sizes.tree_shape, np.zeros(sizes.shape, np.float32)
    left, feature = np.full(shape, -1, np.int32), np.zeros(shape, np.int32)
    missing_left, categorical = np.zeros((2, *shape), bool)
    threshold, gain, cover = np.zeros((3, *shape), np.float32)
    words = np.zeros((*shape, sizes.bitset_words), np.uint32)
    for place, tree in trees:
        used = (*place, slice(len(tree.left)))
        left[used], feature[used], threshold[used] = tree.left, tree.feature, tree.threshold
        missing_left[used], gain[used], cover[used] = tree.missing_left, tree.gain, tree.cover
        values[(*_leaf_place(place, sizes), used[-1])] = tree.value.T
        for node, codes in tree.categories.items():
            categorical[place][node] = True
            np.bitwise_or.at(words[place][node], codes // 32, (1 << codes % 32).astype(np.uint32))
    routes = Routes._make((left, feature, threshold, missing_left, categorical, words))
    return jax.device_put((Forest(routes, gain, cover), values))


def lay_out_linear(trees: Sequence[tuple[Place, StoredTree]], sizes: Sizes) -> LinearLeaves | None:
    if not sizes.terms:
        return None
    linear: Any = LinearLeaves.empty(sizes.shape, sizes.terms, np)
    for place, tree in trees:
        constant, feature, slope, origin = (x[_leaf_place(place, sizes)] for x in vars(linear).values())
        for node, leaf in tree.linear.items():
            used = (..., node, slice(len(leaf.feature)))
            constant[..., node], feature[used], slope[used], origin[used] = (
                leaf.constant,
                leaf.feature,
                leaf.slope.T,
                leaf.origin.T,
            )
    return jax.device_put(linear)
