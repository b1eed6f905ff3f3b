"""`grid`."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jboost._params import Params, as_params
from jboost._settings import Count
from jboost._transforms import is_traced


def grid(params: Params | Mapping[str, Any], /, **axes: Any) -> Params:
    """Every combination of some values, as one `Params` with a leading axis of lanes. The last axis varies fastest.

    `jax.vmap(jboost.fit, in_axes=(0, None, None))` and `cross_validate` take the result. Any number can be swept,
    and so can `max_depth`, `max_leaves`, `n_rounds`, `early_stopping_rounds` and `seed`. Every lane then has room
    for the largest.
    """
    params, axes = as_params(params), Params._by_own_name(axes)
    if params._lanes:
        raise ValueError(f"params has lanes of shape {params._lanes} already. Give all the axes to one call of grid.")
    for name, values in axes.items():
        if (
            isinstance(values, str)
            or not hasattr(values, "__len__")
            or getattr(values, "ndim", 1) == 0
            or not len(values)
        ):
            raise ValueError(f"grid needs a list of values for {name}, but got {values!r}")
    if not axes:
        raise ValueError("grid needs at least one list of values, such as learning_rate=[0.1, 0.3]")
    sizes = [len(values) for values in axes.values()]
    picks = np.indices(sizes).reshape(len(sizes), -1)
    columns = {name: _column(name, values, pick) for (name, values), pick in zip(axes.items(), picks)}
    return params._with_lanes((math.prod(sizes),), columns)


def _column(name: str, values: Any, pick: np.ndarray) -> Any:
    kind = Params._kind(name)
    if isinstance(kind, Count) and kind.sweepable:
        return kind.clean(name, [kind.clean(name, values[i]) for i in pick])
    cleaned = [kind.clean(name, value) for value in (values if is_traced(values) else list(jax.device_get(values)))]
    structures = {jax.tree.structure(value) for value in cleaned}
    if not all(map(kind.is_traced, cleaned)) or len(structures) > 1:
        raise ValueError(f"{name} is static, so grid cannot sweep these values of it. Loop over them instead.")
    if is_traced(cleaned):
        return jax.tree.map(lambda *lanes: jnp.stack([jnp.asarray(x, jnp.float32) for x in lanes])[pick], *cleaned)
    return jax.tree.map(lambda *lanes: np.array(lanes, np.float32)[pick], *cleaned)
