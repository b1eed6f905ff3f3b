"""Lets the processes of one fit exchange values and errors on the host, outside compiled code."""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jboost._jax.transforms import is_compiling

T = TypeVar("T")


class ProcessFailed(ValueError):
    """Another process refused its input."""


class Processes:
    """The processes that a mesh spans. Under `jit` they exchange nothing, since all arrays are global."""

    def __init__(self, mesh: Mesh | None) -> None:
        owners = {device.process_index for device in mesh.devices.flat} if isinstance(mesh, Mesh) else set()
        if len(owners) not in (0, 1, jax.process_count()):
            raise ValueError(f"mesh must span one process or all {jax.process_count()}, but spans {len(owners)}")
        self.several = len(owners) > 1 and not is_compiling()
        self.index = jax.process_index() if self.several else 0

    def exchange(self, value: T) -> list[T]:
        """Send a value to all processes, and return every process's value in the order of their indices."""
        if not self.several:
            return [value]
        messages = _all_gather((None, value))
        for index, (failure, _) in enumerate(messages):
            if failure is not None:
                raise ProcessFailed(f"Process {index} failed: {failure}")
        return [value for _, value in messages]

    def check_same(self, value: Any, what: str) -> None:
        first, *others = self.exchange(value)
        for index, other in enumerate(others, 1):
            if other != first:
                raise ProcessFailed(f"All processes need the same {what}, but 0 has {first} and {index} has {other}")

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raise in every process if one does. Its error takes the place of the exchange that the others wait for."""
        try:
            yield
        except ProcessFailed:
            raise
        except Exception as error:
            if self.several:
                _all_gather((f"{type(error).__name__}: {error}", None))
            raise
        self.exchange(None)


def _all_gather(message: Any) -> list[Any]:
    own = np.frombuffer(pickle.dumps(message), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(own))).max())
    capacity = max(1 << longest.bit_length(), 4096)  # few sizes, so few compilations
    padded = multihost_utils.process_allgather(np.pad(own, (0, capacity - len(own))))
    return [pickle.loads(row.tobytes()) for row in padded]
