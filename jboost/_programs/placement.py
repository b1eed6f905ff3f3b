"""Where and how a call runs: at once on one device, at once on a mesh, or inside a user's transformation."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jboost._common.arrays import array_module
from jboost._common.threads import limited_threads
from jboost._jax.host import fetch, is_eager_on_one_device, on_device_of
from jboost._jax.transforms import is_eager
from jboost._kernels.backend import Backend, BackendName, choose_backend

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Placement:
    """How one call runs. A public function chooses it once, and the code below asks it and not the arrays.

    An eager call pads its arrays to the capacity of their size class, so that few programs serve all sizes, and does
    its bookkeeping in NumPy, which compiles nothing. A traced call uses exact shapes, and JAX for everything.
    """

    backend: Backend
    is_eager: bool
    is_on_mesh: bool = False
    inputs: Any = dataclasses.field(default=(), compare=False)  # whatever may tie the call to a device

    @classmethod
    def of(cls, backend: BackendName, inputs: Any, mesh: Any = None, max_threads: int | None = None) -> Self:
        """Choose the placement for a call on these inputs."""
        with limited_threads(max_threads):
            return cls(choose_backend(backend, mesh, inputs), is_eager(inputs), mesh is not None, (mesh, inputs))

    @classmethod
    def of_model(cls, backend: BackendName, inputs: Any, others: Any) -> Self:
        """Choose the placement for a call that applies a model. The `others` may be traced, but choose no device.

        A call on sharded arrays counts as not eager, since it too runs with exact shapes.
        """
        return cls(choose_backend(backend, inputs), is_eager_on_one_device(inputs, others), inputs=inputs)

    @property
    def anywhere(self) -> Backend:
        """The back end for a program of exact shapes, which JAX may lower for any platform."""
        return dataclasses.replace(self.backend, elsewhere=True)

    @property
    def pads_rows(self) -> bool:
        """Whether tables get the capacity of their size class. On a mesh, only trees do."""
        return self.is_eager and not self.is_on_mesh

    @property
    def xp(self) -> Any:
        """The array module for bookkeeping."""
        return np if self.is_eager else jnp

    def exact(self) -> "Placement":
        """Return a placement with exact shapes, for a result that a user's transformation may take as it is."""
        return dataclasses.replace(self, is_eager=False, inputs=())

    def on_device(self) -> contextlib.AbstractContextManager[Callable[[Any], Any]]:
        """Enter the device that the inputs are tied to. The context gives a function that brings a result there."""
        return on_device_of(self.inputs)

    def fetch(self, arrays: T) -> T:
        """Bring arrays to where the bookkeeping is done."""
        return fetch(arrays) if self.is_eager else arrays

    def map(self, function: Callable[[Any], T], items: Any) -> T:
        """Apply a function to each item along the leading axis, one after another, and stack the results."""
        if not self.is_eager:
            return lax.map(function, items)
        count = len(jax.tree.leaves(items)[0])
        results = [function(jax.tree.map(operator.itemgetter(i), items)) for i in range(count)]
        return jax.tree.map(lambda *leaves: array_module(leaves).stack(leaves), *results)
