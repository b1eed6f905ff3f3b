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


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """The processes that begin meanwhile share one."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, JBOOST_CACHE_DIR=folder):
        yield
