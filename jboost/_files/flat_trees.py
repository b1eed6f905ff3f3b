"""Trees as a binary file holds them: the arrays of a compact forest, which are checked for all trees at once."""

import numpy as np

from jboost._columns.schema import Schema
from jboost._common import limits
from jboost._files.binary import TreeTensors
from jboost._forest.forest import Forest, NodeArrays
from jboost._forest.nodes import LinearLeaves, Routes


def write_tensors(forest: Forest, schema: Schema, rounds: int) -> TreeTensors:
    """Name the arrays of a forest's first rounds, at least one. Raise if they could not be read back."""
    forest = forest.compact(max(rounds, 1))
    assert forest.extents is not None
    routes, (pool, lengths) = forest.routes, forest.bitsets()
    tensors = TreeTensors(
        nodes=forest.extents.nodes,
        left=routes.left,
        feature=routes.feature,
        threshold=routes.threshold,
        missing_left=routes.missing_left.view(np.uint8),
        categorical=routes.categorical.view(np.uint8),
        gain=forest.gain,
        cover=forest.cover,
        value=forest.values,
        sets=pool,
        set_words=lengths.astype(np.int32),
    )
    tensors |= {f"linear.{name}": x for name, x in zip(LinearLeaves._fields, forest.linear or ())}
    _check_nodes(forest, lengths, schema)
    return tensors


def read_tensors(tensors: TreeTensors, shape: tuple[int, int, int], schema: Schema, width: int) -> Forest:
    """Check the arrays, and make a compact forest of them. The other arguments are those of `lay_out`."""

    def tensor(name: str, dtype: type, *shape: int) -> np.ndarray:
        if name not in tensors:
            raise ValueError(f"trees.{name} is missing")
        if (array := tensors[name]).dtype != dtype or array.shape != shape:
            found = f"{array.dtype}{list(array.shape)}"
            raise ValueError(f"trees.{name} must be {np.dtype(dtype)}{list(shape)}, but is {found}")
        return array

    counts = tensor("nodes", np.int32, max(shape[0], 1), *shape[1:])
    if counts.min() < 1:
        raise ValueError(f"tree {counts.argmin()} has no nodes")
    nodes = int(counts.sum(dtype=np.int64))
    left, feature = (tensor(name, np.int32, nodes) for name in ("left", "feature"))
    threshold, gain, cover = (tensor(name, np.float32, nodes) for name in ("threshold", "gain", "cover"))
    missing_left, categorical = (tensor(name, np.uint8, nodes) > 0 for name in ("missing_left", "categorical"))
    lengths = tensor("set_words", np.int32, int(np.count_nonzero(categorical)))
    if (lengths < 0).any():
        raise ValueError(f"trees.set_words holds {lengths.min()}, but a set cannot have fewer than 0 words")
    pool, linear = tensor("sets", np.uint32, int(lengths.sum(dtype=np.int64))), None
    if any(name.startswith("linear.") for name in tensors):
        of_terms = width, nodes, max(np.size(tensors.get("linear.feature", ())) // (width * nodes), 1)
        linear = LinearLeaves(
            constant=tensor("linear.constant", np.float32, width, nodes),
            feature=tensor("linear.feature", np.int32, *of_terms),
            slope=tensor("linear.slope", np.float32, *of_terms),
            origin=tensor("linear.origin", np.float32, *of_terms),
        )
    routes = Routes(left, feature, threshold, missing_left, categorical, None)
    arrays = NodeArrays(routes, gain, cover, tensor("value", np.float32, width, nodes), linear)
    forest = Forest.of_flat(arrays, counts, pool, lengths, schema.bitset_words)
    _check_nodes(forest, lengths, schema)
    return forest


def _check_nodes(forest: Forest, set_words: np.ndarray, schema: Schema) -> None:
    """Raise unless the nodes of a compact forest form trees that split the columns of this schema."""
    assert forest.extents is not None
    routes, starts, counts = forest.routes, forest.extents.starts, forest.extents.nodes.ravel()

    def refuse(is_bad: np.ndarray, fault: str, among: np.ndarray | None = None) -> None:
        if is_bad.any():
            node = is_bad.argmax() if among is None else among[is_bad.argmax()]
            tree = np.searchsorted(starts, node, "right") - 1
            raise ValueError(f"node {node - starts[tree]} of tree {tree} {fault}")

    is_split = routes.left != -1
    splits, sets = np.flatnonzero(is_split), np.flatnonzero(routes.categorical)
    splits_by_tree = np.diff(np.searchsorted(splits, starts))
    left = routes.left[splits] + np.repeat(starts[:-1].astype(np.int64), splits_by_tree)
    is_outside = (left <= splits) | (left + 1 >= np.repeat(starts[1:], splits_by_tree))
    refuse(is_outside, "has a child that is out of range, or that does not come after it", splits)
    is_reached = np.zeros(len(is_split), bool)
    is_reached[starts[:-1]] = is_reached[left] = is_reached[left + 1] = True
    if np.count_nonzero(is_reached) < len(counts) + 2 * len(splits):
        refuse(np.bincount(np.r_[left, left + 1]) > 1, "is a shared branch: two nodes lead to it")
    refuse(is_split & ~is_reached, "is a split that no node leads to")
    no_feature = f"a feature that is out of range: the model has {schema.n_features}"
    refuse((routes.feature < 0) | (routes.feature >= schema.n_features), f"splits on {no_feature}")
    refuse(np.isnan(routes.threshold) & is_split & ~routes.categorical, "has a threshold of NaN")
    refuse(np.isnan(forest.values).any(axis=0) & is_reached & ~is_split, "is a leaf whose value is NaN")
    has_categories = is_split[sets] & np.isin(routes.feature[sets], list(schema.categorical))
    refuse(~has_categories, "has a set of categories, but splits no feature that has any", sets)
    refuse(set_words > schema.bitset_words, "names a category that is out of range", sets)
    if (linear := forest.linear) is not None:
        is_outside = (linear.feature < -1) | (linear.feature >= schema.n_features)
        refuse(is_outside.any(axis=(0, 2)), f"has a linear term of {no_feature}")
    _check_depth(routes.left, starts[:-1][counts > 2 * limits.DEPTH + 1])


def _check_depth(left: np.ndarray, roots: np.ndarray) -> None:
    """Descend the trees with these roots, all together and a level at a time."""
    nodes = roots
    for _ in range(limits.DEPTH + 1):
        if not (is_split := left[nodes] >= 0).any():
            return
        roots, first = roots[is_split], (roots + left[nodes])[is_split]
        roots, nodes = np.concatenate([roots, roots]), np.concatenate([first, first + 1])
    raise ValueError(f"a tree has a depth of more than {limits.DEPTH:,}, which is the most")
