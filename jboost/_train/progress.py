"""The progress bar of an eager fit."""

import sys
import threading
import time
from typing import Any, Self

from jboost._programs.program import on_compile

DELAY_SECONDS = 1.0


class ProgressBar:
    """A progress bar that appears once a fit has taken a while, and says so if the cause is compiling."""

    def __init__(self, rounds: int, wanted: bool | int | None, unit: str = "round") -> None:
        self.rounds, self.unit, self.always, self.started = rounds, unit, bool(wanted), time.perf_counter()
        is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.is_watched = is_interactive if wanted is None else wanted
        self.bar: Any = None
        self.timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        self.before = on_compile.set(self._begin_compiling)
        return self

    def __exit__(self, *_: object) -> None:
        on_compile.reset(self.before)
        self.end_compiling()
        if self.bar is not None:
            self.bar.close()

    def end_compiling(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer.join()
            self.timer = None
        if self.bar is not None and self.bar.desc != "jboost":
            self.bar.set_description_str("jboost", refresh=False)
            self.bar.unpause()  # the wait is no part of the rate

    def update(self, done: int, live: bool, scores: dict[str, Any]) -> None:
        self.end_compiling()
        is_long = live and time.perf_counter() - self.started > DELAY_SECONDS
        if self.bar is None and self.is_watched and (self.always or is_long):
            self._show("jboost")
        if self.bar is not None:
            self.bar.total = self.rounds
            self.bar.set_postfix({name: f"{score:.5g}" for name, score in scores.items()}, refresh=False)
            self.bar.update(done - self.bar.n)

    def _begin_compiling(self) -> None:
        if self.is_watched and self.timer is None and self.bar is None:
            self.timer = threading.Timer(DELAY_SECONDS, self._show, ["jboost (compiling)"])
            self.timer.start()

    def _show(self, description: str) -> None:
        from tqdm.auto import tqdm

        self.bar = tqdm(total=self.rounds, unit=self.unit, desc=description)
