"""`feature_importance`."""

import functools
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._errors import check_choice
from jboost._exact import exponent, times_power_of_two
from jboost._model import Model, check_model
from jboost._predict.paths import one_if_grown, trees_in_use
from jboost._predict.predict import rounds_to_use
from jboost._transforms import with_64_bits

ImportanceType = Literal["weight", "gain", "cover", "total_gain", "total_cover"]
IMPORTANCE_TYPES = get_args(ImportanceType)


def feature_importance(
    model: Model, importance_type: ImportanceType = "gain", *, n_rounds: int | Array | None = None
) -> Array:
    """Scores each feature by the splits that test it, as XGBoost's `get_score` does.

    Args:
        model: From `fit`.
        importance_type: "weight" counts the splits. "gain" is their mean fall in loss and "cover" their mean Hessian
            sum. "total_gain" and "total_cover" are sums in place of means.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.

    Returns:
        float32 `[features]`, over all outputs. A feature that no split tests gets 0.
    """
    check_choice("importance_type", importance_type, IMPORTANCE_TYPES)
    check_model(model)
    return _importance(model, rounds_to_use(model, n_rounds), importance_type)


@functools.partial(jax.jit, static_argnames="kind")
def _importance(model: Model, n_rounds: Array | None, kind: str) -> Array:
    model = lax.stop_gradient(model)
    trees, n_features = trees_in_use(model, n_rounds), model.n_features
    feature = jnp.where(trees.routes.left >= 0, trees.routes.feature, n_features).ravel()
    scores = counts = jax.ops.segment_sum(jnp.ones_like(feature), feature, n_features).astype(jnp.float32)
    if kind != "weight":
        terms = model._forest.gain if kind.endswith("gain") else model._forest.cover
        totals = _sum_by_feature(terms.ravel(), feature, n_features)
        scores = totals if kind.startswith("total") else totals / jnp.maximum(counts, 1)
    return scores * jnp.where(jnp.isnan(trees.values).any(), jnp.nan, one_if_grown(model, n_rounds))


@with_64_bits
def _sum_by_feature(terms: Array, feature: Array, n_features: int) -> Array:
    """In fixed point, as a GPU adds floats in no fixed order."""
    largest = jnp.maximum(jax.ops.segment_max(jnp.abs(terms), feature, n_features), 0)
    shift = 61 - len(terms).bit_length() - exponent(largest)
    whole = times_power_of_two(terms, shift.at[feature].get(mode="clip")).astype(jnp.int64)
    sums = times_power_of_two(jax.ops.segment_sum(whole, feature, n_features), -shift)
    return jnp.where(jnp.isfinite(largest), sums, largest)
