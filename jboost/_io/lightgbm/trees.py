"""Converts LightGBM's trees to jboost's."""

import itertools

import numpy as np

from jboost._columns.exact_thresholds import ExactThresholds, first_above, intervals, offset_of
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.schema import Schema
from jboost._columns.special_values import ZERO, FiniteColumns, MissingZeros
from jboost._common.arrays import FLOAT32
from jboost._files.trees import LinearLeaf, StoredTree, check_categories, checked
from jboost._io.lightgbm.columns import Column
from jboost._io.lightgbm.splits import NAN_IS_MISSING, NAN_IS_ZERO, ZERO_IS_MISSING, Splits
from jboost._tables.knots import Knots

FAR_FROM_ZERO = 4  # times the spread of a column's thresholds


def read_trees(
    splits: list[Splits], schema: Schema, columns: list[Column], scale: float, intercept: np.ndarray
) -> tuple[list[StoredTree], Schema]:
    """Read trees whose leaves are multiplied by `scale`, and take the intercept out of the first round's.

    The schema gains what it takes to send every value the same way.
    """
    schema = _with_rules(schema, splits)
    offsets = [offset_of(schema, column) for column in range(schema.n_features)]
    places: dict[tuple[int, float], np.float32] = {}
    for column, thresholds in schema.step(ExactThresholds).columns.items():
        places |= dict(zip(((column, x) for x in thresholds), intervals(thresholds, offsets[column]).lowest[1:]))
    starts = itertools.chain(intercept.tolist(), itertools.repeat(0))
    return [_read_tree(own, schema, columns, places, offsets, scale, next(starts)) for own in splits], schema


def _with_rules(schema: Schema, splits: list[Splits]) -> Schema:
    by_column: dict[int, set[float]] = {}
    rules: dict[int, set[int]] = {rule: set() for rule in (NAN_IS_ZERO, ZERO_IS_MISSING, NAN_IS_MISSING)}
    for own in splits:
        for column, threshold, rule in zip(
            *(x[~own.is_categorical].tolist() for x in (own.feature, own.threshold, own.rule))
        ):
            by_column.setdefault(column, set()).add(threshold)
            rules[rule].add(column)
    linear = {column for own in splits for column in own.linear_features.tolist()}
    for both, fault in (
        (rules[ZERO_IS_MISSING] & rules[NAN_IS_MISSING], "its trees disagree on whether 0 is missing in"),
        (rules[ZERO_IS_MISSING] & linear, "its splits take 0 as missing, but its linear leaves as a number, in"),
        ((by_column.keys() | linear) & schema.categorical.keys(), "its trees see both numbers and categories in"),
    ):
        if both:
            raise ValueError(f"{fault} feature {min(both)}. Train it with one rule for that feature.")
    exact, knots = {}, {}
    for column in sorted(by_column):
        exact[column] = thresholds = tuple(sorted(x for x in by_column[column] if np.isfinite(x)))
        if column not in schema.ordinal and (offset := _offset(np.array(thresholds), column in linear)):
            knots[column] = Knots(*zip(*sorted([(0.0, -offset), (offset, 0.0)])))
    zeros, finite = MissingZeros(dict.fromkeys(rules[ZERO_IS_MISSING])), FiniteColumns(dict.fromkeys(linear))
    return schema.with_steps(ExactThresholds(exact), LargeNumbers(knots), zeros, finite)


def _offset(thresholds: np.ndarray, is_linear: bool) -> float:
    """Choose a float32 to subtract from a column whose digits would be lost on its distance from 0, or else 0."""
    if not len(thresholds):
        return 0
    middle, above = thresholds[len(thresholds) // 2], first_above(thresholds)
    is_far = abs(middle) > FAR_FROM_ZERO * max(np.median(abs(thresholds - middle)), ZERO)
    needs_one = (above[1:] == above[:-1]).any() or (is_linear and is_far)
    return float(np.float32(middle.clip(FLOAT32.min, FLOAT32.max))) if needs_one else 0


def _read_tree(
    splits: Splits,
    schema: Schema,
    columns: list[Column],
    places: dict[tuple[int, float], np.float32],
    offsets: list[float],
    scale: float,
    start: float,
) -> StoredTree:
    """Convert one tree, with its leaves after its splits. `places` has the float32 for each finite threshold."""
    block, count = splits.block, splits.count
    left, right = (block.integers(f"{side}_child", count, -count - 1, count - 1) for side in ("left", "right"))
    left, right = (np.where(child < 0, count + ~child, child) for child in (left, right))
    pairs = zip(splits.feature.tolist(), splits.threshold.tolist())
    threshold = np.array([places.get(pair, pair[1]) for pair in pairs], np.float32)
    # A set goes right here, so the children of its split change places.
    left, right = np.where(splits.is_categorical, [right, left], [left, right])
    value = block.floats("leaf_value", count + 1) * scale - start
    constants = block.floats("leaf_const", count + 1) * scale - start if splits.is_linear else value
    # LightGBM's SHAP values weigh the branches by their rows.
    cover = np.r_[block.floats("internal_count", count), block.floats("leaf_count", count + 1)] if count else np.ones(1)
    sets = {}
    for node, chosen in splits.sets.items():
        categories = schema.categorical[splits.feature[node]]
        sets[node] = chosen if schema.rules.arrays_hold_codes else np.flatnonzero(np.isin(categories, chosen))

    def by_node(by_split: np.ndarray, blank: int = 0) -> np.ndarray:
        return np.pad(by_split, (0, count + 1), constant_values=blank)

    parents = {child: node for children in (left, right) for node, child in enumerate(children.tolist())}
    tree = StoredTree(
        left=by_node(left, -1),
        right=by_node(right, -1),
        feature=by_node(splits.feature),
        threshold=by_node(threshold),
        missing_left=by_node(splits.missing_left | splits.is_categorical),
        gain=by_node(block.floats("split_gain", count).astype(np.float32)),
        cover=cover.astype(np.float32),
        value=np.pad(np.where(splits.terms, value, constants), (count, 0)).astype(np.float32),
        categories=sets,
        linear=_linear_leaves(splits, parents, constants, columns, offsets, scale) if splits.terms.any() else {},
    )
    check_categories(tree, schema, block.entry.path)
    return checked(tree, schema.n_features, block.entry.path)


def _linear_leaves(
    splits: Splits,
    parents: dict[int, int],
    constants: np.ndarray,
    columns: list[Column],
    offsets: list[float],
    scale: float,
) -> dict[int, LinearLeaf]:
    """Read the linear leaves, by node. A term starts from the leaf's last threshold, to stay small in float32."""
    slopes, leaves = splits.block.floats("leaf_coeff", splits.terms.sum()) * scale, {}
    ends = np.cumsum(splits.terms)
    for leaf in np.flatnonzero(splits.terms).tolist():
        own, node, nearest = slice(ends[leaf] - splits.terms[leaf], ends[leaf]), splits.count + leaf, dict[int, float]()
        while parents.get(node, node) < node:  # a split comes after its parent
            node = parents[node]
            nearest.setdefault(splits.feature[node], splits.threshold[node])
        features = splits.linear_features[own]
        shifts = np.array([offsets[feature] for feature in features])
        origins = np.float32([columns[feature].clip(nearest.get(feature, 0)) for feature in features] - shifts)
        constant = np.float32(constants[leaf] + slopes[own] @ (origins + shifts))
        leaves[splits.count + leaf] = LinearLeaf(constant, features, slopes[own].astype(np.float32), origins)
    return leaves
