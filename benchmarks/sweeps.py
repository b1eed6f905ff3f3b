"""Times sweeps against XGBoost's loop of fits, and a hypergradient and boosting by hand against a plain fit."""

import argparse
import dataclasses
import functools
import importlib.util
import os
import runpy
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.libraries import Jboost, XGBoost
from benchmarks.measure import clock
from benchmarks.workloads import WORKLOADS, Data, Workload, held_out_loss, make_data, to_numpy

HAS_XGBOOST = importlib.util.find_spec("xgboost") is not None
FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Options:
    device: str
    repeats: int
    every: int  # XGBoost runs one in so many configurations


def say(text: str) -> None:
    print(text, flush=True)


def timed(label: str, own: Jboost, options: Options, work: Callable[[], Any]) -> tuple[float, Any]:
    """The median of the warm runs, and the result."""
    first, result = clock(own, work)
    warm = statistics.median(clock(own, work)[0] for _ in range(options.repeats))
    say(f"  {label:34} {warm:9.4f} s, and {max(first - warm, 0):.1f} s to compile")
    return warm, result


def compare(own_time: float, measured: float, count: int, total: int, label: str) -> None:
    whole = measured * total / count
    note = "" if count == total else f" (scaled up from {count} of {total} configurations)"
    say(f"  {label:34} {whole:9.4f} s, {whole / own_time:.3g}x jboost's{note}")


def sweep(options: Options) -> None:
    """256 learning rates on the small workload, binning included."""
    workload, rates = WORKLOADS[options.device]["small"], np.linspace(0.02, 0.3, 256)
    own, data = Jboost(workload, options.device), make_data(workload, options.device)
    jax, jboost, X, y = own.jax, own.module, own.adopt(data.X), own.adopt(data.y)
    sweep = jboost.grid(own.params, learning_rate=rates)
    fit_all = jax.jit(jax.vmap(lambda params, X, y: jboost.fit(params, X, y, backend="tuned"), (0, None, None)))
    own_time, models = timed("jboost, vmap", own, options, lambda: fit_all(sweep, X, y))
    last = own.predict(jax.tree.map(lambda x: x[-1], models), own.adopt(data.X_test))
    say(f"  held-out loss of the last member: {held_out_loss(workload, last, data.y_test):.4f}")
    if not HAS_XGBOOST:
        return
    peer, chosen = XGBoost(workload, options.device), rates[options.every - 1 :: options.every]

    def train(rate: float, binned: Any, rounds: int = workload.rounds) -> Any:
        return peer.module.train(xgboost_params(workload, options) | {"learning_rate": rate}, binned, rounds)

    train(0.1, peer.bin(data.X, data.y), 2)
    bin_time, binned = clock(peer, peer.bin, data.X, data.y)
    train_time, boosters = clock(peer, lambda: [train(rate, binned) for rate in chosen])
    compare(own_time, train_time + bin_time * len(chosen) / len(rates), len(chosen), len(rates), "XGBoost, binned once")
    compare(own_time, train_time + bin_time * len(chosen), len(chosen), len(rates), "XGBoost, binned for each fit")
    loss = held_out_loss(workload, peer.predict(boosters[-1], data.X_test), data.y_test)
    say(f"  held-out loss of the last fit: {loss:.4f}")


def folds(options: Options) -> None:
    """64 configurations x 5 folds on 1,000 x 10, at depth 6, scored in each of 100 rounds."""
    workload = Workload(1000, 10, "reg:squarederror", 6)
    own, data = Jboost(workload, options.device), make_data(workload, options.device)
    jboost, X, y = own.module, own.adopt(data.X), own.adopt(data.y)
    sweep = jboost.grid(own.params, learning_rate=np.linspace(0.02, 0.3, 8), reg_lambda=np.geomspace(0.1, 30, 8))
    fold_of = np.arange(workload.rows) % FOLDS
    own_time, result = timed(
        "jboost.cross_validate", own, options, lambda: jboost.cross_validate(sweep, X, y, fold_of, backend="tuned")
    )
    pick = slice(options.every - 1, None, options.every)
    say(f"  mean of the best scores: {np.asarray(result.best_score)[pick].mean():.4f}")
    if not HAS_XGBOOST:
        return
    peer, params = XGBoost(workload, options.device), xgboost_params(workload, options)
    chosen = [params | {"learning_rate": a, "reg_lambda": b} for a, b in zip(sweep.learning_rate, sweep.reg_lambda)]
    splits = [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(FOLDS)]
    parts = [peer.bin(data.X[train], data.y[train]) for train, _ in splits]
    matrix = peer.module.DMatrix(to_numpy(data.X), to_numpy(data.y))

    def validate(params: dict[str, Any], rounds: int = workload.rounds) -> float:
        return min(peer.module.cv(params, matrix, rounds, folds=splits, as_pandas=False)["test-rmse-mean"])

    validate(params, 2)
    cv_time, scores = clock(peer, lambda: [validate(one) for one in chosen[pick]])
    compare(own_time, cv_time, len(scores), len(chosen), "xgboost.cv")
    say(f"  mean of the best scores: {np.mean(scores):.4f}")
    bare_time, _ = clock(
        peer, lambda: [peer.module.train(one, part, workload.rounds) for one in chosen[pick] for part in parts]
    )
    compare(own_time, bare_time, len(scores), len(chosen), "XGBoost's fits alone, unscored")


def gradient(name: str, options: Options) -> None:
    """A held-out loss and its gradients, over a plain fit on the same bins."""
    workload = WORKLOADS[options.device][name]
    own = Jboost(workload, options.device)
    jax, jboost, data = own.jax, own.module, Data(*map(own.adopt, make_data(workload, options.device)))
    held_out = min(workload.rows // 4, len(data.y_test))
    arrays = own.wait((*own.bin(data.X, data.y), data.X_test[:held_out], data.y_test[:held_out]))

    def loss(inputs: dict[str, Any], bins: Any, y: Any, X_test: Any, y_test: Any) -> Any:
        params = own.params.replace(learning_rate=inputs["rate"], reg_lambda=inputs["lambda"])
        model = jboost.fit(params, bins, y, sample_weight=inputs.get("weights"), backend="tuned")
        return jax.numpy.mean((own.predict(model, X_test) - y_test) ** 2)

    plain, _ = timed("plain fit", own, options, lambda: own.train(arrays[:2]))
    scalars = {"rate": 0.1, "lambda": 1.0}
    with_weights = scalars | {"weights": jax.numpy.ones(workload.rows)}
    for label, inputs in (("rate and lambda", scalars), ("every weight too", with_weights)):
        gradients = jax.jit(jax.value_and_grad(loss))
        seconds, _ = timed(f"value and gradients: {label}", own, options, lambda: gradients(inputs, *arrays))  # noqa: B023
        say(f"  {'':34} {seconds / plain:9.2f} x the plain fit")


def by_hand(options: Options) -> None:
    """The example that boosts from `trees.grow`, over `fit` on the same bins."""
    boost = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "plain_boosting.py"))["boost"]
    for name in "small", "mid":
        workload = WORKLOADS[options.device][name]
        own = Jboost(workload, options.device)
        data = Data(*map(own.adopt, make_data(workload, options.device)))
        arguments = own.params.replace(base_score=data.y.mean()), *own.wait(own.bin(data.X, data.y))
        fit, loop = (
            timed(f"{name}, {function.__name__}", own, options, functools.partial(function, *arguments))[0]
            for function in (own.module.fit, boost)
        )
        say(f"  {'':34} {loop / fit:9.2f} x the plain fit")


def xgboost_params(workload: Workload, options: Options) -> dict[str, Any]:
    return workload.params | {"device": "cuda" if options.device == "gpu" else "cpu", "verbosity": 0}


CASES: dict[str, Callable[[Options], None]] = {
    "sweep": sweep,
    "folds": folds,
    "gradient-small": lambda options: gradient("small", options),
    "gradient-mid": lambda options: gradient("mid", options),
    "by-hand": by_hand,
}
DEFAULTS = {"gpu": ["sweep", "gradient-small", "gradient-mid"], "cpu": ["folds", "gradient-small", "gradient-mid"]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweeps", description=__doc__)
    parser.add_argument("device", choices=WORKLOADS)
    parser.add_argument("cases", nargs="*", help=f"of {list(CASES)}; by default, {DEFAULTS}")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="XGBoost runs every Nth configuration only")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    if given.repeats < 1 or given.every not in (1, 2, 4, 8, 16, 32, 64):
        parser.error("--repeats must be at least 1, and --every a power of two up to 64")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not HAS_XGBOOST:
        say("XGBoost is not installed, so there is nothing to compare the sweeps with.")
    for case in given.cases or DEFAULTS[given.device]:
        say(case)
        CASES[case](Options(given.device, given.repeats, given.every))


if __name__ == "__main__":
    main()
