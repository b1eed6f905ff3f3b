"""Measures the time that counts towards `time_limit`."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from jboost._programs.program import on_compile


class Clock:
    """A clock that stands still while any thread waits for a compilation."""

    def __init__(self, limit: float | None) -> None:
        self.limit = math.inf if limit is None else limit
        self.started = self._read_at = time.perf_counter()
        self._seconds, self._waiting, self._lock = 0.0, set[int](), threading.Lock()

    def seconds(self, is_waiting: bool = False) -> float:
        """Return the seconds so far without compile time, and record whether this thread is compiling."""
        with self._lock:
            before, self._read_at = self._read_at, time.perf_counter()
            self._seconds += 0 if self._waiting else self._read_at - before
            (self._waiting.add if is_waiting else self._waiting.discard)(threading.get_ident())
            return self._seconds

    def is_past(self, share: float) -> bool:
        return self.seconds() > share * self.limit

    @contextlib.contextmanager
    def watching_compiles(self) -> Iterator[None]:
        """Stop the clock whenever this thread compiles a program."""
        before = on_compile.set(lambda: self.seconds(is_waiting=True))
        try:
            yield
        finally:
            on_compile.reset(before)
            self.seconds()
