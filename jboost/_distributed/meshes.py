"""Reads the meshes of users' arrays. Inside jboost every axis is an Auto axis, which XLA partitions by itself."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jboost._jax.transforms import is_compiling, is_traced

T = TypeVar("T")


def automatic(mesh: Any) -> Any:
    """Return the same mesh with Auto axes only."""
    types = (AxisType.Auto,) * len(mesh.axis_names)
    if isinstance(mesh, Mesh):
        return Mesh(mesh.devices, mesh.axis_names, axis_types=types)
    return mesh.update(axis_types=types)


def sharding_of(x: Any) -> NamedSharding | None:
    """Return the sharding of an array on a mesh, or None. A tracer's names no devices, and nothing for Auto axes."""
    if not isinstance(x, jax.Array):
        return None
    sharding = jax.typeof(x).sharding if isinstance(x, jax.core.Tracer) else x.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.empty or AxisType.Manual in sharding.mesh.axis_types:
        return None
    return sharding


def row_sharding(x: Any) -> tuple[Mesh | AbstractMesh, tuple[str, ...]] | None:
    """Return the mesh of an array that lies on several devices, and the axes that divide its rows, or else None."""
    if (sharding := sharding_of(x)) is None or sharding.mesh.size == 1 or (is_traced(x) and not is_compiling()):
        return None
    first = sharding.spec[0] if len(sharding.spec) else None
    return sharding.mesh, (first,) if isinstance(first, str) else tuple(first or default_row_axes(sharding.mesh))


def default_row_axes(mesh: Mesh | AbstractMesh) -> tuple[str, ...]:
    return ("rows",) if "rows" in mesh.axis_names else tuple(mesh.axis_names[-1:])


def on_auto_axes(x: Any) -> Any:
    """Retype an array on a mesh with Explicit axes to one with Auto axes."""
    if (sharding := sharding_of(x)) is None or not sharding.mesh.explicit_axes:
        return x
    return resharded(x, automatic(sharding.mesh), PartitionSpec() if is_traced(x) else sharding.spec)


def resharded(x: Array, mesh: Any, spec: PartitionSpec) -> Array:
    if not (is_traced(x) or is_compiling()):
        return jax.device_put(x, NamedSharding(mesh, spec))
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return jax.reshard(x, spec)


def is_global(arrays: Any) -> bool:
    """Return whether these arrays stand for the rows of all processes, and not only for this one's."""
    leaves = jax.tree.leaves(arrays)
    return is_traced(leaves) or any(isinstance(x, jax.Array) and len(x.sharding.device_set) > 1 for x in leaves)


def uncommitted(arrays: T) -> T:
    """Untie small replicated arrays from their devices, so that they can be used with data on any device."""

    def fetched(x: Any) -> Any:
        if is_traced(x):
            return on_auto_axes(x)
        if not (isinstance(x, jax.Array) and x.committed):
            return x
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(fetched(jax.random.key_data(x)), impl=jax.random.key_impl(x))
        return jnp.asarray(np.asarray(x))

    return jax.tree.map(fetched, arrays)
