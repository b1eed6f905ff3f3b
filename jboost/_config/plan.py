"""Splits `Params` into a small static `Plan`, which programs are compiled for, and arrays, which can change freely."""

import dataclasses
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost import metrics
from jboost._base.settings import PerOutput, PerRound, UpTo, as_float32, capacity_of, value_of
from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray, array_module, pad_axis
from jboost._config.params import PENALTIES, Params
from jboost._jax.host import on_host_if_cheap
from jboost._kernels.grower.growing import Limits, Penalties
from jboost._kernels.runtime.device import Device
from jboost._programs.capacity import GENEROUS_DEPTH, depth_capacity, round_up
from jboost.metrics import Metric
from jboost.objectives import Objective

T = TypeVar("T")

COLUMN_LIMITS = ("tree_columns", "depth_columns", "node_columns")
UNLIMITED = 2**30
CELL_BYTES = 16  # the size of one bin's sums in a histogram
MIN_LEAVES = 64  # the smallest size class of a tree that grows best first
MAX_SYMMETRIC_DEPTH = 10  # a step expands a whole depth, and at most 256 splits
MAX_TERMS = 16  # the most features in a linear leaf
MAX_VECTOR = 2**15 - 1  # the most outputs of a vector leaf, which must fit on one axis of a CUDA grid
MAX_FULL_HESSIAN = 256  # the most outputs for leaf_hessian="full"


@dataclasses.dataclass(frozen=True)
class TreeCapacity:
    """The largest tree that the grower has arrays for."""

    depth: int
    splits: int
    lossguide: bool
    symmetric: bool = False

    @classmethod
    def of(cls, params: Params, n_rows: int) -> Self:
        """Find the least capacity that serves every member of a sweep. It sets the shape of the model."""
        if params.grow_policy == "symmetric":
            depth = max(min(_limit(params.max_depth), _limit(params.max_leaves).bit_length() - 1), 1)
            if depth > MAX_SYMMETRIC_DEPTH:
                raise ValueError(
                    f"A symmetric tree has every node of its depth, and may be at most {MAX_SYMMETRIC_DEPTH} deep. "
                    "Set max_depth."
                )
            return cls(depth, 2**depth - 1, False, True)
        # Without a limit on leaves, both policies make the same splits.
        lossguide = params.grow_policy == "lossguide" and params.max_leaves != 0
        return cls._within(_limit(params.max_depth), min(_limit(params.max_leaves), n_rows), lossguide)

    def rounded_up(self, histogram_bytes: int, device: Device) -> Self:
        """Round the capacity up to its size class. `histogram_bytes` covers one node of every tree of a round."""
        depth = depth_capacity(self.depth, histogram_bytes, device)
        if self.symmetric:
            return dataclasses.replace(self, depth=depth, splits=2**depth - 1)
        if not device.skips_padding or (depth <= GENEROUS_DEPTH and not self.lossguide):
            return self._within(depth, 2**depth if device.skips_padding else self.splits + 1, self.lossguide)
        leaves = round_up(self.splits + 1, minimum=MIN_LEAVES)
        return self._within(leaves if self.depth == self.splits else depth, leaves, self.lossguide)

    @classmethod
    def _within(cls, depth: int, leaves: int, lossguide: bool) -> Self:
        splits = max(min(2 ** min(depth, 30), leaves) - 1, 1)
        return cls(min(depth, splits), splits, lossguide)

    @property
    def nodes(self) -> int:
        return 2 * self.splits + 1


def _limit(count: int | UpTo) -> int:
    unlimited = count.has_zero if isinstance(count, UpTo) else count == 0
    return UNLIMITED if unlimited else capacity_of(count)


@dataclasses.dataclass(frozen=True)
class Plan:
    """The static choices of a fit. Two fits with equal plans and shapes share their compiled programs."""

    tree: TreeCapacity
    outputs: int
    parallel: int  # the number of trees that a round grows for each output
    sampling_method: str
    is_random: bool = False  # whether a node tries one random threshold of each feature, as in extra trees
    is_vector: bool = False  # whether each tree serves all outputs
    sketch: int = 0  # the number of random projections of the outputs that splits are searched in, or 0 for none
    full_hessian: bool = False
    terms: int = 0  # the number of features in a linear leaf, or 0 for constant leaves
    finds_loss_scale: bool = True  # False for a checkpoint of 0.2, which did not detect a scaled-down loss
    tries_sets: bool = True  # whether a column may be split by a set of categories

    @classmethod
    def of(cls, params: Params, tree: TreeCapacity, outputs: int, features: int) -> Self:
        is_vector = params.multi_strategy == "multi_output_tree" and outputs > 1
        full_hessian = params.leaf_hessian == "full" and is_vector
        if outputs > (most := MAX_FULL_HESSIAN if full_hessian else MAX_VECTOR) and is_vector:
            kind = 'leaf_hessian="full"' if full_hessian else "A vector leaf"
            raise ValueError(f"{kind} takes at most {most:,} outputs, but there are {outputs:,}")
        return cls(
            tree=tree,
            outputs=outputs,
            parallel=params.num_parallel_tree,
            sampling_method=params.sampling_method,
            is_random=params.extra_trees,
            is_vector=is_vector,
            sketch=params.sketch_outputs if params.sketch_outputs and params.sketch_outputs < outputs else 0,
            full_hessian=full_hessian,
            terms=min(tree.depth, features, MAX_TERMS) if params.linear_tree else 0,
            finds_loss_scale=params._release >= 3,
            tries_sets=params.max_cat_to_onehot is not None,
        )

    def rounded_up(self, cells: int, device: Device) -> Self:
        """Round the trees' capacity up to its size class, for histograms that have so many `cells`."""
        channels = (self.sketch or self.outputs) * self.parallel
        tree = self.tree.rounded_up(channels * cells * CELL_BYTES, device)
        return dataclasses.replace(self, tree=tree, tries_sets=self.tries_sets or not device.is_gpu)  # one CPU program

    @property
    def groups(self) -> int:
        """The number of groups of outputs that share their trees: 1 with vector leaves, or else one per output."""
        return 1 if self.is_vector else self.outputs

    @property
    def trees(self) -> int:
        """The number of trees that one round grows."""
        return self.groups * self.parallel

    @property
    def tree_outputs(self) -> int:
        """The number of leaf values that one round adds to each row's margins."""
        return self.outputs * self.parallel


class Rules(NamedTuple):
    """The penalties and the limits under which a tree grows, as arrays."""

    penalties: Array  # stacked `Penalties`
    limits: Array  # stacked `Limits`
    feature_weights: Array | None  # float32[features]
    min_rows: Array | None  # float32: the fewest rows that a child may have
    smoothing: Array | None  # float32: path_smooth, the number of rows that a parent's value counts as
    feature_mask: Array | None = None  # bool[features]: the features that a tree may sample from, if not all

    @property
    def counts_rows(self) -> bool:
        return self.min_rows is not None or self.smoothing is not None

    def within(self, feature_mask: Array, shares: Array) -> "Rules":
        """Return the rules for trees that may split only some columns, and draw these `shares` of those."""
        counts = _column_counts(feature_mask.sum(dtype=jnp.int32), shares)
        limits = Limits.unstack(self.limits)._replace(**dict(zip(COLUMN_LIMITS, counts)))
        return self._replace(limits=jnp.stack(limits), feature_mask=feature_mask)

    @classmethod
    def of(
        cls, params: Params, objective: Objective, tree: TreeCapacity, schema: Schema, feature_capacity: int
    ) -> Self:
        weights, n_features = params._feature_weights(schema), schema.n_features
        # An objective that reads max_delta_step too, as Poisson's does, holds its default.
        limit = getattr(objective, "max_delta_step", params.max_delta_step)
        max_weight = np.inf if limit is None else array_module(limit).where(limit > 0, limit, np.float32(np.inf))
        reg_lambda, min_hess = (1 if (x := getattr(params, name)) is None else x for name in PENALTIES)
        reg_lambda = 0 if isinstance(reg_lambda, PerOutput) else reg_lambda  # `Config` holds those by output
        penalties = Penalties(reg_lambda, params.reg_alpha, min_hess, params.gamma, max_weight)

        shares = column_shares(params)
        depth, leaves = value_of(params.max_depth), value_of(params.max_leaves)
        xp = array_module(shares, depth, leaves)
        splits = xp.where(leaves > 0, xp.minimum(leaves - 1, tree.splits), tree.splits)
        if tree.symmetric:  # only whole depths
            splits = xp.where((full := 2 ** np.arange(tree.depth + 1, dtype=np.int32) - 1) <= splits, full, 0).max()
        limits = Limits(
            xp.where(depth > 0, xp.minimum(depth, tree.depth), tree.depth),
            splits,
            *_column_counts(np.int32(n_features), shares),
            min(params.max_cat_to_onehot or UNLIMITED, UNLIMITED),
            params.max_cat_threshold,  # type: ignore[call-arg]
        )
        return cls(
            array_module(penalties).array(penalties, np.float32),
            xp.array(limits, np.int32),
            None if weights is None else pad_axis(weights, feature_capacity),
            params.min_child_samples,  # type: ignore[arg-type]
            params.path_smooth,  # type: ignore[arg-type]
        )


def column_shares(params: Params) -> AnyArray:
    shares = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
    return array_module(shares).array(shares, np.float32)


def _column_counts(count: AnyArray, shares: AnyArray) -> list[AnyArray]:
    """Count the columns that a tree, a depth and a node draw. Each takes its share of those that the last one left."""
    counts, xp = [], array_module(count, shares)
    for share in shares:
        counts.append(count := xp.clip((count.astype(np.float32) * share).astype(np.int32), 1, count))
    return counts


def metrics_of(params: Params, objective: Objective) -> tuple[Metric, ...]:
    """Make the metrics of `eval_metric`, or else the objective's default one."""
    chosen = params.eval_metric or [objective.default_metric]
    found = tuple((metrics.get(metric) if isinstance(metric, str) else metric)._for(objective) for metric in chosen)
    labels = [metric.label for metric in found]
    if len(set(labels)) < len(labels):
        raise ValueError(f"eval_metric must hold metrics with different names, but holds {labels}")
    return found


def learning_rates(params: Params, first_round: Any) -> Array:
    """List each round's learning rate. A constant rate on the host takes no memory, however many the rounds."""
    rate: Any = np.float32(1) if isinstance(params.learning_rate, PerOutput) else params.learning_rate
    rounds = capacity_of(params.n_rounds)
    if callable(rate):
        rates = jnp.asarray(jax.vmap(rate)(first_round + jnp.arange(rounds, dtype=jnp.int32)), jnp.float32)
    elif isinstance(rate, PerRound):
        rates = rate.values
    else:
        return array_module(rate).broadcast_to(rate, (rounds,))
    if (shape := np.shape(rates)) != (rounds,):
        raise ValueError(f"learning_rate must give one number for each of {rounds} rounds, but has shape {shape}")
    return on_host_if_cheap(rates)


def on_host(settings: T) -> T:
    """Turn a pytree's Python floats into float32, and bring its small concrete arrays to the host."""
    return jax.tree.map(on_host_if_cheap, as_float32(settings))


def key_data(seed: Any, key: Any) -> Any:
    """Return the two uint32 words that all random draws follow, from the key, or else from the seed."""
    if key is None:
        if isinstance(seed, int):
            return np.array([0, seed % 2**32], np.uint32)  # as jax.random.key(seed)
        return array_module(seed).stack([np.uint32(0), seed.value.astype(np.uint32)])
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.shape == () if typed else np.shape(key) == (2,) and getattr(key, "dtype", None) == np.uint32):
        raise TypeError(f"key must be one key from jax.random.key, but is {key!r}")
    words = jax.random.key_data(key) if typed else key
    return on_host_if_cheap(words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32))
