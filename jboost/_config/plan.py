"""What is compiled: a small frozen plan. Everything else in `Params` becomes arrays, so that it can change freely."""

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
CELL_BYTES = 16  # of a histogram
MIN_LEAVES = 64  # of the capacity of a tree that grows best first
MAX_SYMMETRIC_DEPTH = 10  # a step expands a whole depth, and at most 256 splits
MAX_TERMS = 16  # of a linear leaf
MAX_VECTOR = 2**15 - 1  # outputs of a leaf. A CUDA grid has an axis of channels.
MAX_FULL_HESSIAN = 256  # outputs


@dataclasses.dataclass(frozen=True)
class TreeCapacity:
    """The largest tree that the grower has arrays for."""

    depth: int
    splits: int
    lossguide: bool
    symmetric: bool = False

    @classmethod
    def of(cls, params: Params, n_rows: int) -> Self:
        """The least that serves every member of a sweep. It sets the shape of the model."""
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
        """The capacity of its size class. `histogram_bytes` is what one node of every tree of a round takes."""
        depth = depth_capacity(self.depth, histogram_bytes, device)
        if self.symmetric:
            return dataclasses.replace(self, depth=depth, splits=2**depth - 1)
        if not device.is_native or (depth <= GENEROUS_DEPTH and not self.lossguide):
            return self._within(depth, 2**depth if device.is_native else self.splits + 1, self.lossguide)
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
    tree: TreeCapacity
    outputs: int
    parallel: int  # trees of one round and output
    sampling_method: str
    is_random: bool = False  # whether cuts are
    is_vector: bool = False  # whether each tree serves all outputs
    sketch: int = 0  # the directions that its splits are searched in, if not all outputs
    full_hessian: bool = False
    terms: int = 0  # of a linear leaf
    finds_loss_scale: bool = True  # False for a checkpoint of 0.2, which took no loss to be scaled down

    @classmethod
    def of(cls, params: Params, tree: TreeCapacity, outputs: int, features: int) -> Self:
        is_vector = params.multi_strategy == "multi_output_tree" and outputs > 1
        full_hessian = params.leaf_hessian == "full" and is_vector
        if outputs > (most := MAX_FULL_HESSIAN if full_hessian else MAX_VECTOR) and is_vector:
            kind = 'leaf_hessian="full"' if full_hessian else "A vector leaf"
            raise ValueError(f"{kind} takes at most {most:,} outputs, but there are {outputs:,}")
        return cls(
            tree,
            outputs,
            params.num_parallel_tree,
            params.sampling_method,
            params.extra_trees,
            is_vector,
            params.sketch_outputs if params.sketch_outputs and params.sketch_outputs < outputs else 0,
            full_hessian,
            min(tree.depth, features, MAX_TERMS) if params.linear_tree else 0,
            params._release >= 3,
        )

    def rounded_up(self, cells: int, device: Device) -> Self:
        """With the capacity of its size class, where a histogram has so many `cells`."""
        channels = (self.sketch or self.outputs) * self.parallel
        return dataclasses.replace(self, tree=self.tree.rounded_up(channels * cells * CELL_BYTES, device))

    @property
    def groups(self) -> int:
        """Of outputs that share their trees."""
        return 1 if self.is_vector else self.outputs

    @property
    def trees(self) -> int:
        """Of a round."""
        return self.groups * self.parallel

    @property
    def margins(self) -> int:
        """How many a round adds to each row."""
        return self.outputs * self.parallel


class Rules(NamedTuple):
    """What a tree may do."""

    penalties: Array  # stacked `Penalties`
    limits: Array  # stacked `Limits`
    feature_weights: Array | None  # float32[features]
    min_rows: Array | None  # float32: of a child
    smoothing: Array | None  # float32: so many rows weigh as much as a node's parent
    feature_mask: Array | None = None  # bool[features]: those that a tree draws from, if not all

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
        max_weight = params._max_delta_step(objective)
        reg_lambda, min_hess = (1 if (x := getattr(params, name)) is None else x for name in PENALTIES)
        reg_lambda = 0 if isinstance(reg_lambda, PerOutput) else reg_lambda  # `Config` has those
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
            params.max_cat_to_onehot,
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
    chosen = params.eval_metric or [objective.default_metric]
    found = tuple((metrics.get(metric) if isinstance(metric, str) else metric)._for(objective) for metric in chosen)
    labels = [metric.label for metric in found]
    if len(set(labels)) < len(labels):
        raise ValueError(f"eval_metric must hold metrics with different names, but holds {labels}")
    return found


def learning_rates(params: Params, first_round: Any) -> Array:
    """float32[rounds]. A constant rate on the host takes no memory, however many the rounds."""
    rate: Any = params.learning_rate
    rounds = capacity_of(params.n_rounds)
    if isinstance(rate, PerOutput):
        rate = np.float32(1)
    if callable(rate):
        rates = jax.vmap(lambda round: jnp.asarray(rate(round), jnp.float32))(
            first_round + jnp.arange(rounds, dtype=jnp.int32)
        )
    elif isinstance(rate, PerRound):
        rates = rate.values
    else:
        return array_module(rate).broadcast_to(rate, (rounds,))
    if np.shape(rates) != (rounds,):
        raise ValueError(
            f"learning_rate must give one number for each of {rounds} rounds, but has shape {np.shape(rates)}"
        )
    return on_host_if_cheap(rates)


def on_host(settings: T) -> T:
    """With float32 for Python's floats, and NumPy's arrays for those whose values are known."""
    return jax.tree.map(on_host_if_cheap, as_float32(settings))


def key_data(seed: Any, key: Any) -> Any:
    """uint32[2], from the key if there is one."""
    if key is None:
        if isinstance(seed, int):
            return np.array([0, seed % 2**32], np.uint32)  # as jax.random.key(seed)
        return array_module(seed).stack([np.uint32(0), seed.value.astype(np.uint32)])
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.shape == () if typed else np.shape(key) == (2,) and getattr(key, "dtype", None) == np.uint32):
        raise TypeError(f"key must be one key from jax.random.key, but is {key!r}")
    words = jax.random.key_data(key) if typed else key
    return on_host_if_cheap(words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32))
