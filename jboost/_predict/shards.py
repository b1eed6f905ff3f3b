"""Applies a model to each shard of a table where it lies."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jboost._data.tables import Encoded
from jboost._distributed.layout import WHOLE, Layout
from jboost._distributed.meshes import resharded, row_sharding, sharding_of, uncommitted
from jboost._jax.bounded import bounded_jit
from jboost._model.model import Model


def in_shards_of(X: Any, function: Callable[..., Array], *static: Any) -> Callable[..., Array]:
    """Make `function(model, table, base_margin, numbers, *static)` run on each shard of the rows of `X`."""
    given = X._values if isinstance(X, Encoded) else X
    if (sharding := row_sharding(given)) is None:
        return lambda *arrays: function(*arrays, *static)

    def apply(model: Model, table: Array, base_margin: Array | None, numbers: Any) -> Array:
        layout = Layout.on(None, given).with_rows(len(table), own=False)
        if not layout.rows:
            return function(model, table, base_margin, numbers, *static)
        model, numbers = uncommitted((model, numbers))
        result = _apply(function, static, layout, model, table, base_margin, numbers)
        own: Any = sharding_of(given)
        spec = layout.spec() if len(own.spec) and own.spec[0] else WHOLE
        return resharded(result, sharding[0], spec) if sharding[0].explicit_axes else result

    return apply


@bounded_jit(static_argnums=(0, 1, 2))
def _apply(
    function: Any, static: Any, layout: Layout, model: Model, table: Any, base_margin: Any, numbers: Any
) -> Array:
    in_specs = WHOLE, layout.spec(), layout.spec(1), WHOLE
    on_shard = layout.map(lambda *arrays: function(*arrays, *static), in_specs, layout.spec())
    return on_shard(model, layout.spread(table), layout.spread(base_margin, 1), numbers)[: layout.rows]
