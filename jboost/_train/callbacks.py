"""Functions that an eager fit calls with each round's scores. They run on the host, between chunks of rounds."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from jboost._base.settings import Count

Scores = dict[str, dict[str, float]]
Callback = Callable[[int, Scores], bool | None]


class Callbacks:
    """A user's callbacks, and the printing of scores that `progress` may ask for."""

    def __init__(self, given: Callback | Sequence[Callback] | None, progress: bool | int | None) -> None:
        listed = given if isinstance(given, Sequence) else [] if given is None else [given]
        self.given = [_XGBoostCallback(f) if hasattr(f, "after_iteration") else _checked(f) for f in listed]
        is_count = isinstance(progress, numbers.Integral) and not isinstance(progress, bool)
        self.print_every = Count().clean("progress", progress) if is_count else 0

    def __bool__(self) -> bool:
        return bool(self.given or self.print_every)

    def after(self, round: int, scores: Scores, is_last: bool) -> bool:
        """Tell every callback of a round, and return whether any of them asks to stop the fit."""
        answers = [callback(round, scores) for callback in self.given]
        stop = any(answers)
        if self.print_every and (round % self.print_every == 0 or stop or is_last):
            columns = [f"{name}-{label}:{x:.6g}" for name, by_label in scores.items() for label, x in by_label.items()]
            print(f"[{round}]", *columns, sep="\t", flush=True)
        for callback in self.given if stop or is_last else ():
            if isinstance(callback, _XGBoostCallback):
                callback.finish()
        return stop


def _checked(callback: Callback) -> Callback:
    try:
        inspect.signature(callback).bind(0, {})
    except TypeError:
        raise TypeError(
            f"A callback must take (round, scores), but {callback!r} does not. In the place of LightGBM's, use "
            "early_stopping_rounds, a schedule as learning_rate, model.history, and progress=10 or verbose=10."
        ) from None
    return callback


class _XGBoostCallback:
    """An adapter for one of XGBoost's `TrainingCallback`s that reads only the scores, as Optuna's does."""

    def __init__(self, callback: Any) -> None:
        import xgboost

        refusal = TypeError(
            f"{type(callback).__name__} works on XGBoost's Booster, but jboost gives callbacks only each round's "
            "scores. Use early_stopping_rounds, a schedule as learning_rate, or the checkpoint of jboost.fit."
        )

        class NoBooster(xgboost.Booster):
            def __init__(self) -> None: ...

            def __del__(self) -> None: ...

            def __getattribute__(self, name: str) -> Any:
                if not name.startswith("__"):
                    raise refusal
                return super().__getattribute__(name)

        if type(callback).before_iteration is not xgboost.callback.TrainingCallback.before_iteration:
            raise refusal
        self.callback, self.booster, self.rounds = callback, NoBooster(), 0
        self.history: dict[str, dict[str, list[float]]] = {}
        callback.before_training(self.booster)

    def __call__(self, round: int, scores: Scores) -> bool:
        for name, by_label in scores.items():
            for label, score in by_label.items():
                self.history.setdefault(name, {}).setdefault(label, []).append(score)
        self.rounds += 1
        return self.callback.after_iteration(self.booster, self.rounds - 1, self.history)

    def finish(self) -> None:
        self.callback.after_training(self.booster)
