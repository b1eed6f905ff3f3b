"""`grid`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jboost._base.settings import Count, value_of
from jboost._config.params import FIXED, IGNORED, Params, as_params
from jboost._jax.transforms import is_traced


def grid(params: Params | Mapping[str, Any], /, **axes: Any) -> Params:
    """Every combination of some values, as one `Params` with a leading batch axis. The last axis varies fastest.

    `jax.vmap(jboost.fit, in_axes=(0, None, None))` and `cross_validate` take the result. Any number can be swept,
    and so can `max_depth`, `max_leaves`, `n_rounds`, `early_stopping_rounds` and `seed`. Every member is then sized
    for the largest.

    Args:
        params: What all members share.
        **axes: For some parameters, a list of the values to try.

    Returns:
        Parameters whose every leaf has a leading axis of all combinations.

    Examples:
        >>> sweep = jboost.grid({}, max_depth=[2, 4], reg_lambda=[1, 10, 100])
        >>> sweep.reg_lambda.tolist()
        [1.0, 10.0, 100.0, 1.0, 10.0, 100.0]
    """
    if ignored := axes.keys() & {*IGNORED, *FIXED}:
        raise ValueError(f"{min(ignored)} has no effect in jboost, so there is nothing to sweep")
    params, axes = as_params(params), Params._by_own_name(axes)
    if params._batch_shape:
        raise ValueError(
            f"params is a sweep already, of shape {params._batch_shape}. Give all the axes to one call of grid."
        )
    axes = {name: _as_list(name, values) for name, values in axes.items()}
    if not axes:
        raise ValueError("grid needs at least one list of values, such as learning_rate=[0.1, 0.3]")
    sizes = [len(values) for values in axes.values()]
    picks = np.indices(sizes).reshape(len(sizes), -1)
    columns = {name: _column(name, values, pick) for (name, values), pick in zip(axes.items(), picks)}
    return params._batched((math.prod(sizes),), columns)


def _as_list(name: str, values: Any) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping) and getattr(values, "ndim", 1) > 0
    items = list(values if is_traced(values) else jax.device_get(values)) if is_list else []
    if not items:
        raise ValueError(f"grid needs a list of values for {name}, but got {values!r}")
    if any(item is None for item in items):
        raise ValueError(f"grid cannot sweep None. Give {name} the value that it stands for.")
    return items


def _column(name: str, values: list[Any], pick: np.ndarray) -> Any:
    kind = Params._kind(name)
    cleaned = [kind.clean(name, value) for value in values]
    if isinstance(kind, Count) and kind.sweepable:
        if is_traced(cleaned):  # seeds
            return kind.clean(name, jnp.stack([value_of(value) for value in cleaned])[pick])
        return kind.clean(name, [cleaned[i] for i in pick])
    if not all(map(kind.is_leaf, cleaned)) or len({jax.tree.structure(value) for value in cleaned}) > 1:
        raise ValueError(f"{name} is static, so grid cannot sweep these values of it. Loop over them instead.")
    if len(shapes := {tuple(map(np.shape, jax.tree.leaves(value))) for value in cleaned}) > 1:
        raise ValueError(f"{name} must have one shape in all members, but has {sorted(shapes)}")
    if is_traced(cleaned):
        return jax.tree.map(lambda *members: jnp.stack([jnp.asarray(x, jnp.float32) for x in members])[pick], *cleaned)
    return jax.tree.map(lambda *members: np.array(members, np.float32)[pick], *cleaned)
