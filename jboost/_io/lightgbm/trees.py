"""LightGBM's trees as jboost's. There, what is at most a threshold goes left, and so do the categories in a set."""

import dataclasses

import numpy as np

from jboost._data.imported import first_above
from jboost._data.places import Knots
from jboost._data.schema import Schema
from jboost._io.lightgbm.columns import Column
from jboost._io.lightgbm.text import Block
from jboost._io.trees import LinearLeaf, StoredTree, checked
from jboost._kernels.tables import FLOAT32

# The bits of a split's decision_type. Those above them hold its rule for missing values.
CATEGORICAL, DEFAULT_LEFT = 1, 2
NAN_IS_ZERO, ZERO_IS_MISSING, NAN_IS_MISSING = range(3)


def read_trees(
    blocks: list[Block], schema: Schema, columns: list[Column], scale: float
) -> tuple[list[StoredTree], Schema]:
    """Their leaves are multiplied by `scale`. The schema gains what it takes to send every value the same way."""
    splits = [_Splits(block, schema.n_features) for block in blocks]
    schema = _with_rules(schema, splits)
    return [_read_tree(block, own, schema, columns, scale) for block, own in zip(blocks, splits)], schema


class _Splits:
    def __init__(self, block: Block, n_features: int) -> None:
        self.count = count = block.integer("num_leaves", 1, 2**30) - 1
        self.feature = block.integers("split_feature", count, 0, n_features - 1)
        self.threshold = block.floats("threshold", count)
        kind = block.integers("decision_type", count, 0, 11)
        self.is_categorical, self.rule = kind & CATEGORICAL > 0, kind >> 2
        self.missing_left = np.where(self.rule == NAN_IS_ZERO, self.threshold >= 0, kind & DEFAULT_LEFT > 0)
        if np.isnan(self.threshold).any():
            raise ValueError(f"{block.entry.path} has a threshold of NaN")


def _with_rules(schema: Schema, splits: list[_Splits]) -> Schema:
    by_column: dict[int, set[float]] = {}
    rules: dict[int, set[int]] = {rule: set() for rule in (NAN_IS_ZERO, ZERO_IS_MISSING, NAN_IS_MISSING)}
    for own in splits:
        for column, threshold, rule in zip(
            *(x[~own.is_categorical].tolist() for x in (own.feature, own.threshold, own.rule))
        ):
            by_column.setdefault(column, set()).add(threshold)
            rules[rule].add(column)
    if both := rules[ZERO_IS_MISSING] & rules[NAN_IS_MISSING]:
        raise ValueError(f"its trees disagree on whether 0 is missing in feature {min(both)}")
    exact, knots = {}, {}
    for column in sorted(by_column.keys() - dict(schema.categorical)):
        thresholds = np.array(sorted(x for x in by_column[column] if abs(x) < 1e300))  # LightGBM's infinity
        above = first_above(thresholds)
        if (np.diff(above) > 0).all() and (abs(above) >= FLOAT32.tiny).all() and np.isfinite(above).all():
            exact[column] = tuple(thresholds.tolist())
        else:
            knots[column] = Knots.numbered(np.nextafter(thresholds, np.inf).tolist())
    return dataclasses.replace(
        schema,
        exact_thresholds=tuple(exact.items()),
        knots=tuple(knots.items()),
        zero_is_missing=tuple(sorted(rules[ZERO_IS_MISSING])),
    )


def _read_tree(block: Block, splits: _Splits, schema: Schema, columns: list[Column], scale: float) -> StoredTree:
    """Splits keep their numbers, and the leaves follow them."""
    count = splits.count
    left, right = (block.integers(f"{side}_child", count, -count - 1, count - 1) for side in ("left", "right"))
    left, right = (np.where(child < 0, count + ~child, child) for child in (left, right))
    threshold = np.where(splits.threshold >= 1e300, np.float32(np.inf), first_above(splits.threshold))
    for column, knots in schema.knots:
        own = (splits.feature == column) & (abs(splits.threshold) < 1e300)
        threshold[own] = knots.places_of(np.nextafter(splits.threshold[own], np.inf))
    # A set goes right here, so the children of its split change places.
    left, right = np.where(splits.is_categorical, [right, left], [left, right])
    value, linear = block.floats("leaf_value", count + 1) * scale, {}
    if "is_linear" in block and block.integer("is_linear", 0, 1):
        constants = block.floats("leaf_const", count + 1) * scale
        linear = _linear_leaves(block, constants, schema, columns, scale)
        value = np.where(np.isin(count + np.arange(count + 1), list(linear)), value, constants)
    # LightGBM's SHAP values weigh the branches by their rows.
    cover = np.r_[block.floats("internal_count", count), block.floats("leaf_count", count + 1)] if count else np.ones(1)

    def by_node(by_split: np.ndarray, blank: int = 0) -> np.ndarray:
        return np.pad(by_split, (0, count + 1), constant_values=blank)

    tree = StoredTree(
        left=by_node(left, -1),
        right=by_node(right, -1),
        feature=by_node(splits.feature),
        threshold=by_node(threshold),
        missing_left=by_node(splits.missing_left | splits.is_categorical),
        gain=by_node(block.floats("split_gain", count).astype(np.float32)),
        cover=cover.astype(np.float32),
        value=np.pad(value, (count, 0)).astype(np.float32),
        categories=_category_sets(block, splits, schema),
        linear=linear,
    )
    return checked(tree, schema.n_features, block.entry.path)


def _category_sets(block: Block, splits: _Splits, schema: Schema) -> dict[int, np.ndarray]:
    known, sets = dict(schema.categorical), {}
    if splits.is_categorical.any():
        words = block.integers("cat_threshold", None, 0, 2**32 - 1).astype("<u4")
        starts = block.integers("cat_boundaries", None, 0, len(words))
    for node, (column, threshold) in enumerate(zip(splits.feature.tolist(), splits.threshold)):
        if splits.is_categorical[node]:
            if column not in known or not 0 <= threshold < len(starts) - 1:
                raise ValueError(f"split {node} of {block.entry.path} has no categories to split on")
            own = words[starts[int(threshold)] : starts[int(threshold) + 1]]
            chosen = np.flatnonzero(np.unpackbits(own.view(np.uint8), bitorder="little"))
            codes = np.arange(len(known[column])) if schema.arrays_hold_codes else known[column]
            sets[node] = np.flatnonzero(np.isin(codes, chosen))
        elif column in known:  # ordered categories, whose codes LightGBM takes as numbers
            sets[node] = np.flatnonzero(np.arange(len(known[column])) > threshold)
    return sets


def _linear_leaves(
    block: Block, constants: np.ndarray, schema: Schema, columns: list[Column], scale: float
) -> dict[int, LinearLeaf]:
    """Those with terms, by node."""
    terms = block.integers("num_features", len(constants), 0, schema.n_features)
    features = block.integers("leaf_features", terms.sum(), 0, schema.n_features - 1)
    slopes = block.floats("leaf_coeff", terms.sum()) * scale
    if coarse := dict(schema.knots).keys() & features.tolist():
        raise ValueError(f"its leaves are linear in feature {min(coarse)}, whose thresholds float32 cannot tell apart")
    leaves, ends = {}, np.cumsum(terms)
    for leaf in np.flatnonzero(terms).tolist():
        own = slice(ends[leaf] - terms[leaf], ends[leaf])
        origins = np.array([columns[feature].origin for feature in features[own]], np.float32)
        constant = np.float32(constants[leaf] + slopes[own] @ origins)
        leaves[len(constants) - 1 + leaf] = LinearLeaf(constant, features[own], slopes[own].astype(np.float32), origins)
    return leaves
