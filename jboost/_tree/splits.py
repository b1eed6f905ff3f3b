"""Finds the best split of each node in a batch, and decides whether to make it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jboost._kernels.gain import weight_and_score
from jboost._kernels.interface import BinMatrix, Candidates, Kernels, Penalties, SplitJobs
from jboost._random import Purpose, draw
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


def above_root(totals: Array, rules: Rules, seed: Array) -> Split:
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
        categories=jnp.zeros(0, jnp.uint32),
        sums=jnp.stack([totals, jnp.zeros_like(totals)]),
        bounds=jnp.stack([bounds, bounds]),
    )


def children_of(parents: Split, ids: Array, slots: Array, siblings: Array) -> Nodes:
    """Both children of [models, batch] splits, given their ids and slots as [models, batch, 2]."""
    depth = jnp.broadcast_to(parents.depth[..., None] + 1, ids.shape)
    nodes = Nodes(ids, depth, draw(parents.path[..., None], ids & 1), slots, siblings, parents.sums, parents.bounds)
    return jax.tree.map(lambda x: x.reshape(len(x), 2 * x.shape[1], *x.shape[3:]), nodes)


def find_splits(
    kernels: Kernels, bins: BinMatrix, pool: Array, nodes: Nodes, rules: Rules, seeds: Array
) -> tuple[Array, Split, Array]:
    """Returns the pool, each node's best split, and whether that is worth making."""
    n_features = bins.shape[1]
    allowed = sample_columns(kernels, seeds, rules.column_counts, nodes.depth, nodes.path, nodes.slot >= 0, n_features)
    has_grandchildren = nodes.depth + 1 < rules.max_depth[:, None]
    jobs = SplitJobs(nodes.slot, nodes.sibling, has_grandchildren, nodes.sums, nodes.bounds, allowed)
    pool, best = kernels.best_splits(bins, pool, jobs, _penalties(rules), jnp.zeros(n_features, jnp.int32))
    return pool, *jax.vmap(jax.vmap(_judge, (0, 0, None)))(nodes, best, rules)


def _judge(node: Nodes, best: Candidates, rules: Rules) -> tuple[Split, Array]:
    gain = best.score - weight_and_score(node.sums, _penalties(rules), node.bounds)[1]
    split = Split(
        node=node.id,
        depth=node.depth,
        path=node.path,
        slot=node.slot,
        gain=gain,
        feature=best.feature,
        cut=best.cut,
        missing_left=best.missing_left,
        categorical=jnp.asarray(False),
        categories=jnp.zeros(0, jnp.uint32),
        sums=jnp.stack([best.left_sums, node.sums - best.left_sums]),
        bounds=jnp.stack([node.bounds, node.bounds]),
    )
    return split, (gain > SMALLEST_GAIN * jnp.abs(best.score)) & (gain >= rules.gamma)


def _penalties(rules: Rules) -> Penalties:
    return Penalties(rules.reg_lambda, rules.reg_alpha, rules.min_child_weight)
