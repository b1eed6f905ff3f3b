"""`grid`, which turns lists of hyperparameter values into one batch of `Params`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jboost._base.settings import Count, value_of
from jboost._common.arrays import array_module
from jboost._config.params import FIXED, IGNORED, Params, as_params
from jboost._jax.host import as_numpy_if_known


def grid(params: Params | Mapping[str, Any], /, **axes: Any) -> Params:
    """Make one `Params` with a leading batch axis that holds every combination of some values.

    `jax.vmap(jboost.fit, in_axes=(0, None, None))` and `cross_validate` take the result. Any number can be swept,
    and so can `max_depth`, `max_leaves`, `n_rounds`, `early_stopping_rounds` and `seed`. Every member is then sized
    for the largest. The last keyword varies fastest.

    Args:
        params: The parameters that all members share.
        **axes: A list of the values to try, for each parameter that varies.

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
    if shape := params._batch_shape:
        raise ValueError(f"params is a sweep already, of shape {shape}. Give all the axes to one call of grid.")
    axes = {name: _as_list(name, values) for name, values in axes.items()}
    if not axes:
        raise ValueError("grid needs at least one list of values, such as learning_rate=[0.1, 0.3]")
    sizes = [len(values) for values in axes.values()]
    picks = np.indices(sizes).reshape(len(sizes), -1)
    columns = {name: _column(name, values, pick) for (name, values), pick in zip(axes.items(), picks)}
    return params._batched((math.prod(sizes),), columns)


def _as_list(name: str, values: Any) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping) and getattr(values, "ndim", 1) > 0
    items = list(as_numpy_if_known(values)) if is_list else []
    if not items:
        raise ValueError(f"grid needs a list of values for {name}, but got {values!r}")
    if any(item is None for item in items):
        raise ValueError(f"grid cannot sweep None. Give {name} the value that it stands for.")
    return items


def _column(name: str, values: list[Any], pick: np.ndarray) -> Any:
    """Make one parameter's batch, in which each member has the value at its place in `pick`."""
    kind = Params._kind(name)
    xp = array_module(cleaned := [kind.clean(name, value) for value in values])
    if isinstance(kind, Count) and kind.sweepable:
        return kind.clean(name, xp.stack([value_of(value) for value in cleaned])[pick])
    if not all(map(kind.is_leaf, cleaned)) or len({jax.tree.structure(value) for value in cleaned}) > 1:
        raise ValueError(f"{name} is static, so grid cannot sweep these values of it. Loop over them instead.")
    if len(shapes := {tuple(map(np.shape, jax.tree.leaves(value))) for value in cleaned}) > 1:
        raise ValueError(f"{name} must have one shape in all members, but has {sorted(shapes)}")
    return jax.tree.map(lambda *members: xp.array(members, np.float32)[pick], *cleaned)
