"""A first call needs a fresh process, and a cold one an empty cache too."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar
from unittest import mock

T = TypeVar("T")

_kept: list[Any] = []


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with _new_process() as process:
        return process.submit(function, *arguments).result()


@contextlib.contextmanager
def kept_in_new_process(kind: type, *arguments: Any) -> Iterator[Callable[[str], Any]]:
    """Makes an object there, and gives a function that calls one of its methods by name."""
    with _new_process() as process:
        process.submit(_keep, kind, *arguments).result()
        yield lambda method: process.submit(_call_kept, method).result()


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _keep(kind: type, *arguments: Any) -> None:
    _kept.append(kind(*arguments))


def _call_kept(method: str) -> Any:
    return getattr(_kept[0], method)()


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """The processes that begin meanwhile share one. NVRTC keeps its results in the driver's cache too."""
    with (
        tempfile.TemporaryDirectory() as own,
        tempfile.TemporaryDirectory() as driver,
        mock.patch.dict(os.environ, JBOOST_CACHE_DIR=own, CUDA_CACHE_PATH=driver),
    ):
        yield
