"""Finds the best split of each node in a batch, and decides whether to make it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._kernels.gain import weight_and_score
from jboost._kernels.interface import BinMatrix, Kernels, Penalties, SplitJobs
from jboost._kernels.level_splits import Best
from jboost._random import Purpose, draw
from jboost._tree.categories import with_categorical_splits
from jboost._tree.constraints import Constraints, child_bounds
from jboost._tree.rules import Rules
from jboost._tree.sampling import sample_columns
from jboost._tree.table import Split

# A gain is a difference of float32 scores. Below this share of them, it may be rounding alone.
SMALLEST_GAIN = 2.0**-20


class Nodes(NamedTuple):
    """Nodes to search, as [models, batch], with siblings side by side."""

    id: Array
    depth: Array
    path: Array
    slot: Array  # -1 where there is no node
    sibling: Array
    sums: Array
    bounds: Array
    parent_feature: Array
    open_groups: Array


def above_root(totals: Array, rules: Rules, seed: Array, words: int, n_groups: int) -> Split:
    """Entry 0 of one model's table."""
    none, no = jnp.int32(-1), jnp.asarray(False)
    bounds = jnp.stack([-rules.max_weight, rules.max_weight])
    return Split(
        node=none,
        depth=none,
        path=draw(seed, Purpose.NODE_COLUMNS),
        slot=none,
        gain=jnp.float32(0),
        feature=jnp.int32(0),
        cut=jnp.int32(0),
        missing_left=no,
        categorical=no,
        categories=jnp.zeros(words, jnp.uint32),
        sums=jnp.stack([totals, jnp.zeros_like(totals)]),
        bounds=jnp.stack([bounds, bounds]),
        open_groups=jnp.ones(n_groups, bool),
    )


def children_of(parents: Split, ids: Array, slots: Array, siblings: Array) -> Nodes:
    """Both children of [models, batch] splits, given their ids and slots as [models, batch, 2]."""
    depth, feature, open_groups = (
        jnp.repeat(x[:, :, None], 2, axis=2) for x in (parents.depth + 1, parents.feature, parents.open_groups)
    )
    path = draw(parents.path[..., None], ids & 1)
    nodes = Nodes(ids, depth, path, slots, siblings, parents.sums, parents.bounds, feature, open_groups)
    return jax.tree.map(lambda x: x.reshape(len(x), 2 * x.shape[1], *x.shape[3:]), nodes)


def find_splits(
    kernels: Kernels,
    bins: BinMatrix,
    pool: Array,
    nodes: Nodes,
    rules: Rules,
    seeds: Array,
    in_tree: Array,
    constraints: Constraints,
) -> tuple[Array, Split, Array]:
    """Returns the pool, each node's best split, and whether that is worth making."""
    n_features, penalties = bins.shape[1], _penalties(rules)
    allowed = sample_columns(kernels, seeds, rules, nodes.depth, nodes.path, nodes.slot >= 0, n_features)
    if constraints.groups:
        allowed &= jax.vmap(jax.vmap(constraints.may_follow))(nodes.open_groups, nodes.parent_feature, nodes.depth)
    read_again = (nodes.depth + 1 < rules.max_depth[:, None]) | bool(bins.categorical)
    jobs = numeric_jobs = SplitJobs(nodes.slot, nodes.sibling, read_again, nodes.sums, nodes.bounds, allowed)
    if bins.categorical:
        is_numeric = ~np.isin(np.arange(n_features), [feature for feature, _ in bins.categorical])
        numeric_jobs = jobs._replace(allowed=allowed & is_numeric[None, None])
    pool, numeric = kernels.best_splits(bins, pool, numeric_jobs, penalties, constraints.directions, in_tree)
    best = with_categorical_splits(kernels, bins, pool, jobs, penalties, rules, constraints, numeric)
    return pool, *jax.vmap(jax.vmap(functools.partial(_judge, constraints), (0, 0, None)))(nodes, best, rules)


def _judge(constraints: Constraints, node: Nodes, best: Best, rules: Rules) -> tuple[Split, Array]:
    score, feature, cut, missing_left, left_sums = best.candidate
    gain = score - weight_and_score(node.sums, _penalties(rules), node.bounds)[1]
    sums, bounds = jnp.stack([left_sums, node.sums - left_sums]), jnp.stack([node.bounds, node.bounds])
    if constraints.monotone:
        weights, _ = weight_and_score(sums, _penalties(rules), node.bounds)
        bounds = child_bounds(node.bounds, weights[0], weights[1], constraints.directions[feature])
    split = Split(
        node=node.id,
        depth=node.depth,
        path=node.path,
        slot=node.slot,
        gain=gain,
        feature=feature,
        cut=cut,
        missing_left=missing_left,
        categorical=best.categorical,
        categories=best.categories,
        sums=sums,
        bounds=bounds,
        open_groups=node.open_groups & constraints.members[:, feature] if constraints.groups else node.open_groups,
    )
    return split, (gain > SMALLEST_GAIN * jnp.abs(score)) & (gain >= rules.gamma)


def _penalties(rules: Rules) -> Penalties:
    return Penalties(rules.reg_lambda, rules.reg_alpha, rules.min_child_weight)
