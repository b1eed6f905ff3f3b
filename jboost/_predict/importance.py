"""`feature_importance`, which scores features by their splits."""

import math
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, array_module
from jboost._common.errors import check_choice
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import fetch, on_host_if_cheap
from jboost._jax.transforms import with_64_bits
from jboost._kernels.backend import Backend
from jboost._model.model import Model, read_model
from jboost._model.prepared import TreeBlock, prepared_blocks, tree_blocks
from jboost._numerics.exact import exponent, times_power_of_two
from jboost._predict.encoded import by_feature
from jboost._predict.paths import one_if_grown, trees_in_use
from jboost._predict.query import rounds_to_use
from jboost._programs.capacity import round_up
from jboost._programs.placement import Placement
from jboost._programs.program import Program

ImportanceType = Literal["weight", "gain", "cover", "total_gain", "total_cover"]
IMPORTANCE_TYPES = get_args(ImportanceType)


@unguarded
def feature_importance(
    model: Model, importance_type: ImportanceType = "gain", *, n_rounds: int | Array | None = None
) -> Array:
    """Score each feature by the splits that test it, as XGBoost's `get_score` does.

    Args:
        model: From `fit`.
        importance_type: "weight" counts the splits, and is `get_score`'s default. "gain", the default here, is their
            mean fall in loss, and "cover" their mean Hessian sum. "total_gain" and "total_cover" are sums in place of
            means.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.

    Returns:
        float32 `[features]`, over all outputs. A feature that no split tests gets 0.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.feature_importance(model, "weight").tolist()
        [1.0]
    """
    check_choice("importance_type", importance_type, IMPORTANCE_TYPES)
    model = read_model(model)
    rounds = rounds_to_use(model, n_rounds)
    if model._encoder is not None:
        return _of_sources(model, importance_type, rounds)
    node_bits = np.int32(math.prod(model._sizes.shape).bit_length())
    if not (placement := Placement.of_model("auto", model._forest.values, (model, rounds))).is_eager:
        return _importance_for_shape(model, rounds, node_bits, importance_type)
    with placement.on_device() as finish:
        backend, features = placement.backend, round_up(model.n_features, minimum=256)
        blocks = prepared_blocks(model, rounds, backend, with_sets=False)
        scores = _importance(blocks, node_bits, kind=importance_type, n_features=features, backend=backend)
        return finish(fetch(scores)[: model.n_features])


@bounded_jit(static_argnames="kind")
def _importance_for_shape(model: Model, n_rounds: Array | None, node_bits: AnyArray, kind: str) -> Array:
    blocks = tree_blocks(model._with_forest(model._forest.without_sets()), n_rounds)
    scores = _importance.function(blocks, node_bits, kind=kind, n_features=model.n_features, backend=Backend())
    return scores * one_if_grown(model, n_rounds)


def _of_sources(model: Model, kind: Any, n_rounds: Array | None) -> Array:
    """Score the user's columns. A split on a generated column counts in equal parts for its sources."""

    def total(kind: Any) -> AnyArray:
        return by_feature(model, on_host_if_cheap(feature_importance(model._inner, kind, n_rounds=n_rounds)))

    if kind not in ("gain", "cover"):
        return jnp.asarray(total(kind))
    counts = total("weight")
    return jnp.asarray(total(f"total_{kind}") / array_module(counts).where(counts == 0, np.float32(1), counts))


@Program
def _importance(
    blocks: tuple[TreeBlock, ...], node_bits: Array, *, kind: str, n_features: int, backend: Backend
) -> Array:
    """Score the features. `node_bits` bounds the number of terms in a sum."""

    def by_node(block: TreeBlock) -> tuple[Array, Array, Array]:
        trees = trees_in_use(block, n_features)
        terms = block.forest.gain if kind.endswith("gain") else block.forest.cover
        return jnp.where(trees.routes.left >= 0, trees.routes.feature, n_features), terms, jnp.isnan(trees.values).any()

    parts = map(by_node, lax.stop_gradient(blocks))
    feature, terms, is_broken = (jnp.concatenate([x.ravel() for x in arrays]) for arrays in zip(*parts))
    scores = counts = jax.ops.segment_sum(jnp.ones_like(feature), feature, n_features).astype(jnp.float32)
    if kind != "weight":
        totals = _sum_by_feature(terms, feature, n_features, node_bits)
        scores = totals if kind.startswith("total") else totals / jnp.maximum(counts, 1)
    return scores * jnp.where(is_broken.any(), jnp.float32(jnp.nan), jnp.float32(1))


@with_64_bits
def _sum_by_feature(terms: Array, feature: Array, n_features: int, node_bits: Array) -> Array:
    """Sum each feature's terms in fixed point, since a GPU adds floats in no fixed order."""
    largest = jnp.maximum(jax.ops.segment_max(jnp.abs(terms), feature, n_features), 0)
    shift = 61 - node_bits - exponent(largest)
    whole = times_power_of_two(terms, shift.at[feature].get(mode="clip")).astype(jnp.int64)
    sums = times_power_of_two(jax.ops.segment_sum(whole, feature, n_features), -shift)
    return jnp.where(jnp.isfinite(largest), sums, largest)
