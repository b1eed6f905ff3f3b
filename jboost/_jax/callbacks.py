"""Brings an exception from a user's function on the host back to the caller. XLA would pass on only its text."""

import collections
import contextlib
import secrets
from collections.abc import Iterator

_raised: collections.deque[tuple[str, BaseException]] = collections.deque(maxlen=16)


@contextlib.contextmanager
def keeping_exception() -> Iterator[None]:
    """Keep the exception that a callback raises, under a mark that travels in the text of XLA's error."""
    try:
        yield
    except BaseException as error:
        _raised.append((mark := f"[{secrets.token_hex(6)}]", error))
        raise RuntimeError(f"{type(error).__name__}: {error} {mark}") from None


def original_of(error: BaseException) -> BaseException | None:
    """Find the exception in a callback that caused an error of XLA's, if there is one."""
    return next((kept for mark, kept in list(_raised) if mark in str(error)), None)
