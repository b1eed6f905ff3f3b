"""A user's own criterion for splits. The rows stay with the kernels, and only the search over cells runs in JAX."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.tree_util import Partial

from jboost._jax.transforms import first_true, pytree, static
from jboost._kernels.gain import split_score
from jboost._kernels.growing import Candidates, Nodes, Penalties
from jboost._kernels.splits import Search, best_scored_splits
from jboost._kernels.tables import BinMatrix
from jboost._numerics.exact import times_power_of_two


@pytree
class Criterion:
    """A function of two vectors of sums, traced under the user's own settings. What it closed over are leaves."""

    constants: list[Array]
    jaxpr: core.Jaxpr = static()

    @classmethod
    def of(cls, score: Callable[[Array, Array], Any], channels: int) -> Self:
        sums = jax.ShapeDtypeStruct((2 + channels,), jnp.float32)
        traced = jax.make_jaxpr(score)(sums, sums)
        if [result.shape for result in traced.out_avals] != [()]:
            raise ValueError(f"score must return one number for a split, but returns {traced.out_avals}")
        return cls(list(map(jnp.asarray, traced.consts)), traced.jaxpr)

    def __call__(self, left: Array, right: Array) -> Array:
        width = self.jaxpr.invars[0].aval.shape[0]  # type: ignore[attr-defined]
        function = core.jaxpr_as_fun(core.ClosedJaxpr(self.jaxpr, self.constants))
        return function(left[:width], right[:width])[0].astype(jnp.float32)


def best_splits_by(
    criterion: Criterion, powers: Array, bins: BinMatrix, pool: Array, nodes: Nodes, search: Search
) -> tuple[Array, Candidates]:
    """As `best_splits`, for a pool with further channels and their int32[trees, channels] `powers`."""
    totals = jax.vmap(functools.partial(_totals, bins))(pool, nodes, search.in_tree)
    pool, best = best_scored_splits(bins, pool, nodes._replace(sums=totals), search, Partial(_gains, criterion, powers))
    return pool, best._replace(left_sums=best.left_sums[..., :2])


def _totals(bins: BinMatrix, pool: Array, nodes: Nodes, in_tree: Array) -> Array:
    """Of one tree's nodes. Each row lies in one cell of any feature."""
    feature, cell = first_true(in_tree), jnp.arange(bins.n_cells, dtype=jnp.int32)
    is_own = (cell >= bins.offsets[feature]) & (cell < bins.offsets[feature + 1])
    own, sibling = (
        jnp.where(is_own[None, :, None], pool[slots], 0).sum(axis=1) for slots in (nodes.slot, nodes.sibling)
    )
    return own - jnp.where(nodes.sibling[:, None] >= 0, sibling, 0)


def _gains(
    criterion: Criterion,
    powers: Array,
    left: Array,
    right: Array,
    penalties: Penalties,
    bounds: Array,
    direction: Array,
) -> Array:
    """Minus infinity where `min_child_weight` or a monotone constraint forbids the split."""
    sums = (times_power_of_two(x.reshape(-1, len(powers)), -powers[None]) for x in (left, right))
    gains = jax.vmap(criterion)(*sums).reshape(left.shape[:-1])
    is_allowed = split_score(left, right, penalties, bounds, direction) > -jnp.inf
    return jnp.where(is_allowed & ~jnp.isnan(gains), gains, -jnp.inf)
