"""Trees as files hold them, each as long as it needs to be, and the way to and from a `Forest`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jboost._columns.schema import Schema
from jboost._common import limits
from jboost._common.arrays import map_arrays
from jboost._forest.forest import Forest, NodeArrays
from jboost._forest.nodes import LinearLeaves, Routes
from jboost._forest.sizes import MAX_BYTES, Sizes

Place = tuple[int, int, int]  # a tree's round, output and number among parallel trees


class LinearLeaf(NamedTuple):
    """One leaf of `LinearLeaves`, with the terms that it uses. A vector leaf's numbers have a last axis of outputs."""

    constant: Any
    feature: np.ndarray
    slope: np.ndarray
    origin: np.ndarray


class StoredTree(NamedTuple):
    """One tree as arrays by node. Once `checked`, a right child follows its sibling, and both follow their parent."""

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
        """Return the tree in which node `i` is this one's node `order[i]`."""
        number = np.full(len(self.left) + 1, -1)  # the last entry keeps -1 as it is
        number[order] = np.arange(len(order))

        def moved(field: Any) -> Any:
            if isinstance(field, np.ndarray):
                return field[order]
            return dict(sorted((int(number[node]), x) for node, x in field.items()))

        return StoredTree._make(map(moved, self._replace(left=number[self.left], right=number[self.right])))


def lone_leaf() -> StoredTree:
    """Make a tree of one leaf that adds nothing."""
    none, zero = np.full(1, -1), np.zeros(1, np.float32)
    return StoredTree(none, none, np.zeros(1, int), zero, np.zeros(1, bool), zero, zero + 1, zero, {})


def places(count: int, outputs: int, parallel: int) -> Iterator[Place]:
    """List the round, output and parallel number of each of a forest's first trees."""
    return ((i // (outputs * parallel), i // parallel % outputs, i % parallel) for i in range(count))


def checked(tree: StoredTree, n_features: int, name: str) -> StoredTree:
    """Check that stored nodes form a tree, and put them in order. Nodes that the root does not reach become blank."""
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
    """List the nodes under the root, depth by depth. Raise for a cycle or a child that is out of range."""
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


def check_categories(tree: StoredTree, schema: Schema, name: str) -> None:
    """Raise if a tree's splits name categories that the schema lacks."""
    for node, codes in tree.categories.items():
        if (feature := int(tree.feature[node])) not in schema.categorical:
            raise ValueError(f"node {node} of {name} splits on categories, but feature {feature} has none")
        if len(codes) and codes.max() >= (count := len(schema.categorical[feature])):
            raise ValueError(
                f"node {node} of {name} names category {codes.max()}, which is out of range: feature {feature} has "
                f"{count}"
            )


def take_trees(forest: Forest, schema: Schema, rounds: int) -> Iterator[StoredTree]:
    """Yield the checked trees of the first rounds of a forest on the host, in order."""
    forest = forest.compact(rounds)
    assert forest.extents is not None
    routes, (_, groups, parallel), starts = forest.routes, forest.extents.nodes.shape, forest.extents.starts.tolist()
    outputs = slice(None) if forest.sizes.is_vector else 0
    for place, own in zip(places(rounds * groups * parallel, groups, parallel), map(slice, starts, starts[1:])):
        left, feature, spans = routes.left[own], routes.feature[own], routes.categories[own]
        linear = map_arrays(lambda x, own=own: x[outputs, own], forest.linear)
        tree = StoredTree(
            left=left,
            right=left + 1,
            feature=feature,
            threshold=routes.threshold[own],
            missing_left=routes.missing_left[own],
            gain=forest.gain[own],
            cover=forest.cover[own],
            value=forest.values[outputs, own].T,
            categories={
                node: _set_bits(
                    forest.pool[slice(*spans[node].tolist() or [0])],
                    len(schema.categorical.get(int(feature[node]), ())),
                )
                for node in np.flatnonzero(routes.categorical[own]).tolist()
            },
            linear=_linear_leaves(linear) if linear else {},
        )
        tree = checked(tree, schema.n_features, name := f"a tree of round {place[0]}")
        check_categories(tree, schema, name)
        yield tree


def _linear_leaves(linear: LinearLeaves) -> dict[int, LinearLeaf]:
    """Pick one tree's leaves that have terms. An output of a vector leaf that has none has slopes of 0."""
    constant, feature, slope, origin = linear
    feature = feature.reshape(-1, *feature.shape[-2:]).max(axis=0)
    return {
        node: LinearLeaf(constant[..., node], feature[node, used], slope[..., node, used].T, origin[..., node, used].T)
        for node, used in enumerate(feature >= 0)
        if used.any()
    }


def _set_bits(words: np.ndarray, limit: int) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")[:limit])


def lay_out(
    placed: Iterable[tuple[Place, StoredTree]], shape: tuple[int, int, int], schema: Schema, width: int = 1
) -> Forest:
    """Make a compact forest on the host from checked trees. A place without a tree gets a leaf of 0.

    `shape` is the number of rounds, groups and parallel trees, and `width` the number of outputs in a group.
    """
    trees, shape = dict(placed), (max(shape[0], 1), *shape[1:])
    terms = max((len(leaf.feature) for tree in trees.values() for leaf in tree.linear.values()), default=0)
    total = math.prod(shape) + sum(len(tree.left) - 1 for tree in trees.values())
    words = sum(int(codes.max(initial=0)) // 32 + 1 for tree in trees.values() for codes in tree.categories.values())
    node_bytes = Sizes(1, width, 1, 1, 2, terms, is_vector=True).node_bytes
    if (size := total * node_bytes + 4 * words) > MAX_BYTES:
        raise ValueError(
            f"its {math.prod(shape):,} trees would take {size:,} bytes of memory, but the most is {MAX_BYTES:,}"
        )
    counts = np.ones(shape, np.int32)
    for place, tree in trees.items():
        counts[place] = len(tree.left)
    firsts = np.cumsum(counts).reshape(shape) - counts
    left, feature = np.full(total, -1, np.int32), np.zeros(total, np.int32)
    (missing_left, categorical), (threshold, gain, cover) = np.zeros((2, total), bool), np.zeros((3, total), np.float32)
    values, bitsets = np.zeros((width, total), np.float32), [np.zeros(0, np.uint32)]
    linear = LinearLeaves.empty(values.shape, terms, np)
    for place in sorted(trees):
        tree, first = trees[place], firsts[place]
        own = slice(first, first + len(tree.left))
        left[own], feature[own], threshold[own] = tree.left, tree.feature, tree.threshold
        missing_left[own], gain[own], cover[own] = tree.missing_left, tree.gain, tree.cover
        values[:, own] = tree.value.T
        for node, codes in tree.categories.items():
            categorical[first + node] = True
            bitsets.append(np.zeros(codes.max(initial=-1) // 32 + 1, np.uint32))
            np.bitwise_or.at(bitsets[-1], codes // 32, (1 << codes % 32).astype(np.uint32))
        for node, leaf in tree.linear.items():
            used = slice(None), first + node, slice(len(leaf.feature))
            linear.constant[:, first + node], linear.feature[used] = leaf.constant, leaf.feature
            linear.slope[used], linear.origin[used] = leaf.slope.T, leaf.origin.T
    routes = Routes(left, feature, threshold, missing_left, categorical, None)
    arrays = NodeArrays(routes, gain, cover, values, linear if terms else None)
    lengths = np.array(list(map(len, bitsets[1:])), int)
    return Forest.of_flat(arrays, counts, np.concatenate(bitsets), lengths, schema.bitset_words)
