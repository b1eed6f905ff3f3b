"""Calls a native kernel through XLA's FFI.

A kernel takes one struct of 8-byte words. Here it is a list in the same order: an integer is passed as it is, and an
array as its address.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jboost._kernels.interface import Budget


class Out(NamedTuple):
    """A result that the kernel writes. It begins as junk."""

    shape: tuple[int, ...]
    dtype: DTypeLike


class InPlace(NamedTuple):
    """An array that the kernel changes, and that comes back as a result."""

    array: Array


Word = int | Array | Out | InPlace


class Launch(NamedTuple):
    kernel: str  # "file.function", for native/cuda/file.cu
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int = 0


class Gpu(NamedTuple):
    processors: int
    shared_bytes: int  # the most that a block can have


class Device(Protocol):
    """Where native kernels run."""

    @property
    def budget(self) -> Budget: ...
    @property
    def is_gpu(self) -> bool: ...

    def run(self, name: str, words: Sequence[Word], launches: Callable[[Gpu], list[Launch]]) -> Sequence[Array]:
        """Runs the CPU kernel of that name, or the launches on a GPU. Returns each `Out` and `InPlace`, in order."""


def call(target: str, words: Sequence[Word], **attributes: Any) -> Sequence[Array]:
    operands: dict[int, Array] = {}
    results: dict[int, jax.ShapeDtypeStruct] = {}
    aliases: dict[int, int] = {}
    for place, word in enumerate(words):
        if isinstance(word, InPlace):
            aliases[len(operands)] = len(results)
            operands[place], results[place] = word.array, jax.ShapeDtypeStruct(word.array.shape, word.array.dtype)
        elif isinstance(word, Out):
            results[place] = jax.ShapeDtypeStruct(*word)
        elif not isinstance(word, int):
            operands[place] = word
    return jax.ffi.ffi_call(target, list(results.values()), input_output_aliases=aliases, vmap_method="sequential")(
        *operands.values(),
        words=np.array([word if isinstance(word, int) else 0 for word in words], np.int64),
        places=np.array([*operands, *results], np.int64),
        **attributes,
    )
