"""What a tree may do: the static shape of the search, and each model's numbers."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jboost._params import Params
from jboost._settings import UpTo, capacity_of, value_of

UNLIMITED = 2**30


@dataclasses.dataclass(frozen=True)
class Capacity:
    """The largest tree that any lane can grow."""

    depth: int
    splits: int
    lossguide: bool

    @classmethod
    def of(cls, params: Params, n_rows: int) -> "Capacity":
        depth, leaves = _limit(params.max_depth), _limit(params.max_leaves)
        splits = max(min(2 ** min(depth, 30), leaves, n_rows) - 1, 1)
        # Without a limit on leaves, both policies make the same splits.
        return cls(min(depth, splits), splits, params.grow_policy == "lossguide" and params.max_leaves != 0)

    @property
    def nodes(self) -> int:
        return 2 * self.splits + 1


def _limit(count: int | UpTo) -> int:
    unlimited = count.has_zero if isinstance(count, UpTo) else count == 0
    return UNLIMITED if unlimited else capacity_of(count)


class Rules(NamedTuple):
    """One model's numbers."""

    max_depth: Array
    max_splits: Array
    reg_lambda: Array
    reg_alpha: Array
    gamma: Array
    min_child_weight: Array
    max_weight: Array  # of a leaf, before the learning rate
    column_counts: Array  # int32[3]: how many columns a tree, a level and a node draw
    feature_weights: Array | None
    seen_levels: Array | None = None  # of each categorical feature; the others go the way of missing values

    @classmethod
    def of(cls, params: Params, max_delta_step: Array, capacity: Capacity, n_features: int) -> "Rules":
        depth, leaves = value_of(params.max_depth), value_of(params.max_leaves)
        if (weights := params.feature_weights) is not None and jnp.shape(weights) != (n_features,):
            raise ValueError(f"feature_weights has shape {jnp.shape(weights)}, but X has {n_features} features")
        counts = [jnp.int32(n_features)]
        for share in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
            counts.append(jnp.clip((counts[-1].astype(jnp.float32) * share).astype(jnp.int32), 1, counts[-1]))
        return cls(
            jnp.where(depth > 0, jnp.minimum(depth, capacity.depth), capacity.depth),
            jnp.where(leaves > 0, jnp.minimum(leaves - 1, capacity.splits), capacity.splits),
            jnp.asarray(params.reg_lambda),
            jnp.asarray(params.reg_alpha),
            jnp.asarray(params.gamma),
            jnp.asarray(params.min_child_weight),
            jnp.where(max_delta_step > 0, max_delta_step, jnp.inf),
            jnp.stack(counts[1:]),
            None if weights is None else jnp.asarray(weights),
        )
