"""Writes a long fit's progress to disk, and resumes from it.

The file is a NumPy archive of named arrays: the state without its margins. Those are added up again on resuming,
so one process can write it, and any number of devices can go on from it. If the booster changes earlier trees, the
margins follow from no order of adding, so they are stored too.
"""

import contextlib
import dataclasses
import io
import os
import zipfile
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from jboost._base.pickling import public_in
from jboost._base.settings import Count
from jboost._common.arrays import AnyArray, pad_axis
from jboost._common.files import FilePath, remove_drafts, write_file
from jboost._config.params import OLD_MAX_CAT_TO_ONEHOT, PENALTIES, Params, as_params
from jboost._data.binning.sources import devices_for
from jboost._distributed.layout import Layout
from jboost._distributed.processes import Processes
from jboost._forest.forest import Forest
from jboost._forest.nodes import Routes
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import fetch
from jboost._model.model import Model
from jboost._train.checkpoints.behaviour import changed_functions, record_behaviour
from jboost._train.checkpoints.checksums import margin_checksums, table_checksums, target_checksums
from jboost._train.checkpoints.fingerprint import fingerprint, with_setting
from jboost._train.config import Config
from jboost._train.continuing import with_earlier_trees
from jboost._train.problem import Problem
from jboost._train.runner.early_stopping import Best
from jboost._train.runner.state import Carry, Run
from jboost.objectives._regression import HasTwoHessians

VERSION = 2
DAMAGE = zipfile.BadZipFile, ValueError, KeyError, EOFError, NotImplementedError, TypeError
MODEL_ARRAYS = ("intercept", "n_rounds", "best_round")


@public_in("jboost")
@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Where and how often `fit` writes its progress. The same call, made again, goes on from there.

    Attributes:
        path: One file, which is replaced in one step. Only process 0 reads and writes it.
        every: The rounds between two writes. The last round is always written.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> checkpoint = jboost.Checkpoint("progress.npz", every=10)
        >>> int(jboost.fit(stump, X, y, checkpoint=checkpoint).n_rounds)
        1
    """

    path: FilePath
    every: int = 100

    def __post_init__(self) -> None:
        os.fspath(self.path)
        object.__setattr__(self, "every", Count(1).clean("every", self.every))


def as_checkpoint(given: Any) -> Checkpoint | None:
    if given is not None and not isinstance(given, Checkpoint | str | os.PathLike):
        raise TypeError(f"checkpoint must be a jboost.Checkpoint or a path, but is {given!r}")
    return given if given is None or isinstance(given, Checkpoint) else Checkpoint(given)


def with_rules_of(checkpoint: Checkpoint | None, params: Any, X: Any, mesh: Any) -> Any:
    """Return the parameters under the rules of the release that wrote the checkpoint, so that its trees still fit."""
    if checkpoint is None:
        return params
    processes, release = Processes(devices_for(X, mesh).mesh), None
    if processes.index == 0:
        # Reading the file in earnest reports any damage.
        with contextlib.suppress(OSError, *DAMAGE), _archive(checkpoint.path) as archive:
            release = int(archive.get("release", 2))
    release = processes.exchange(release)[0]
    return params if release in (None, Params._release) else as_params(params)._as_in_release(release)


def _archive(path: FilePath) -> Any:
    return np.lib.npyio.NpzFile(io.BytesIO(Path(path).read_bytes()), allow_pickle=False)


class CheckpointWriter:
    """Keeps the checkpoint of one fit. Its models lie on the host."""

    def __init__(self, checkpoint: Checkpoint, problem: Problem, run: Run, model: Model, carry: Carry) -> None:
        training, self.booster = run.training, run.training.config.booster
        self.path, self.every = Path(checkpoint.path), checkpoint.every
        self.training, self.first_model, self.first_carry, self.placement = training, model, carry, run.placement
        self.processes = Processes(training.targets.layout.mesh)
        self.processes.check_same(self.every, "interval between checkpoints")
        n_bins = fetch(training.bins.n_bins)[: problem.source.schema.n_features]
        self.fingerprints = {
            "parameters": fingerprint(
                _as_fingerprinted(problem.params), problem.hyperparameters.key, problem.optimizer
            ),
            "init_model": fingerprint(problem.init_model),
            "data": fingerprint(problem.source.schema, n_bins, list(problem.sets), target_checksums(training)),
        }
        self.release, self.features = problem.params._release, fetch(table_checksums(training))
        scheduled_rates = run.rates if callable(problem.params.learning_rate) else [0]
        self.behaviour = record_behaviour(training, problem.optimizer, scheduled_rates)
        self.written = self.round = int(model.n_rounds)

    @property
    def rounds_left(self) -> int:
        """The number of rounds until the next write."""
        return self.written + self.every - self.round

    def resume(self) -> tuple[Model, Carry]:
        """Read the model and the carry from the file. If there is none, write one, so that a bad path fails early."""
        model, carry, training = self.first_model, self.first_carry, self.training
        expected = self._arrays(model, carry)
        with self.processes.failing_together():
            if self.processes.index == 0:
                remove_drafts(self.path)
            own = self._read(expected) if self.processes.index == 0 and self.path.exists() else None
            arrays = self.processes.exchange(own)[0]
        if arrays is None:
            self._write(model, carry)
            # A chunk takes over the memory of its sums, which later writes may have to start from.
            return model, carry._replace(sums=carry.sums.copy()) if self.booster.changes_earlier_trees else carry
        model, layout = _with_arrays(model, arrays), training.targets.layout
        leaves, structure = jax.tree.flatten(carry.optimizer)
        optimizer = jax.tree.unflatten(structure, [arrays[f"optimizer/{i}"] for i in range(len(leaves))])
        carry = self._added_up(model)._replace(
            biases=arrays.get("biases"),
            round=model.n_rounds,
            best=Best(model.best_round, arrays["best_score"], arrays["patience_left"]),
            optimizer=_with_rows(self.first_carry.optimizer, optimizer, layout, "spread"),
        )
        if margin_checksums(carry, training).tolist() != arrays["margins"].tolist():
            raise self._refusal("was written by a fit on other feature values")
        self.written = self.round = int(model.n_rounds)
        if self.booster.changes_earlier_trees:
            sums, *eval_sums = (
                _moved_sums(pad_axis(arrays[f"sums/{i}"], targets.layout.rows, axis=1), targets.layout, "spread")
                for i, targets in enumerate(training.all_targets)
            )
            carry = carry._replace(sums=sums, eval_sums=tuple(eval_sums))
        return model, carry._replace(booster=self.booster.with_trees(carry.booster, model, training.bins, arrays))

    def _added_up(self, model: Model) -> Carry:
        """Return the first carry, with the model's trees added to its sums."""
        carry, training = self.first_carry, self.training
        return with_earlier_trees(carry, model, training, training.table, self.placement, carry.round)[0]

    def _sums(self, carry: Carry) -> dict[str, AnyArray]:
        return {
            f"sums/{i}": fetch(_moved_sums(sums, targets.layout, "gather"))[:, : targets.n_rows]
            for i, (sums, targets) in enumerate(zip((carry.sums, *carry.eval_sums), self.training.all_targets))
        }

    def update(self, model: Model, carry: Carry, live: bool) -> None:
        self.round = int(model.n_rounds)
        if self.rounds_left == 0 or not live:
            self._write(model, carry)
            self.written = self.round

    def _arrays(self, model: Model, carry: Carry) -> dict[str, AnyArray]:
        optimizer = _with_rows(carry.optimizer, carry.optimizer, self.training.targets.layout, "gather")
        stores_sums = self.booster.changes_earlier_trees
        return fetch(
            _arrays_of(model)
            | {"best_score": carry.best.score, "patience_left": carry.best.patience_left}
            | {f"optimizer/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(optimizer))}
            | {"margins": margin_checksums(self._added_up(model) if stores_sums else carry, self.training)}
            | ({} if carry.biases is None else {"biases": carry.biases})
            | self.booster.stored(carry.booster, model)
            | (self._sums(carry) if stores_sums else {})
        )

    def _write(self, model: Model, carry: Carry) -> None:
        arrays: dict[str, Any] = self._arrays(model, carry) | self.behaviour | {"version": VERSION}
        arrays |= {"release": self.release, "features": self.features}
        arrays |= {f"fingerprint/{name}": text for name, text in self.fingerprints.items()}
        with self.processes.failing_together():
            if self.processes.index == 0:
                np.savez(file := io.BytesIO(), **arrays)
                write_file(self.path, file.getvalue())

    def _read(self, expected: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            with _archive(self.path) as archive:
                arrays = dict(archive)
            version = 0 if "fit" in arrays else int(arrays["version"])
        except DAMAGE as error:
            raise self._refusal("is no checkpoint, or is damaged") from error
        if version > VERSION:
            raise self._refusal(f"has version {version}, but this jboost reads up to {VERSION}")
        if version == 0:
            arrays = _from_version_0(arrays, expected, self.first_model, self.training.config)
        differing = []
        if version:
            differing = [x for x, text in self.fingerprints.items() if str(arrays.get(f"fingerprint/{x}")) != text]
            differing = differing or changed_functions(arrays, self.behaviour)
        types = {name: (x.shape, x.dtype) for name, x in arrays.items()}
        if differing or any(types.get(name) != (x.shape, x.dtype) for name, x in expected.items()):
            cause = ", ".join(differing) or "shapes"
            raise self._refusal(f"was written by a fit with other parameters or data ({cause})")
        if version >= 2 and not np.array_equal(arrays.get("features", ()), self.features):
            raise self._refusal("was written by a fit on other feature values")
        return arrays

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"{self.path} {reason}. Give another path, or delete it to start again.")


def _as_fingerprinted(params: Params) -> Any:
    """Describe the parameters as their release did. In 0.2, a flag was 0 if either penalty was given."""
    if params._release >= 3:
        return params._of_model()
    # A fingerprint leaves out the defaults of its own release.
    params = params.replace(exact_hessian=None)
    if params.max_cat_to_onehot == OLD_MAX_CAT_TO_ONEHOT:
        params = params.replace(max_cat_to_onehot=None)
    if isinstance(params.objective, HasTwoHessians):
        params = params.replace(objective=params.objective.replace(exact_hessian=None))
    if all(getattr(params, name) is None for name in PENALTIES):
        return params._of_model()
    ones = {name: None for name in PENALTIES if np.all(getattr(params, name) == 1)}
    return with_setting(params._of_model().replace(**ones), "_default_penalties", 0.0)


def _arrays_of(model: Model) -> dict[str, Any]:
    curves = {f"history/{i}": scores for i, scores in enumerate(jax.tree.leaves(model.history))}
    return {name: getattr(model, name) for name in MODEL_ARRAYS} | curves | model._forest.arrays()


def _with_arrays(model: Model, arrays: dict[str, Any]) -> Model:
    curves, structure = jax.tree.flatten(model.history)
    return dataclasses.replace(
        model,
        **{name: arrays[name] for name in MODEL_ARRAYS},
        history=jax.tree.unflatten(structure, [arrays[f"history/{i}"] for i in range(len(curves))]),
        _forest=Forest.of_arrays(arrays),
    )


def _from_version_0(arrays: dict[str, Any], expected: dict[str, Any], model: Model, config: Config) -> dict[str, Any]:
    """Name the arrays of the first release's checkpoint. Its fingerprint cannot be made again, so they must agree."""
    curves, optimizer = ([name for name in expected if name.startswith(kind)] for kind in ("history/", "optimizer/"))
    objective = {f"objective/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(model.objective))}
    trees = [name for name in (*Routes._fields, "gain", "cover") if expected[name].size]
    stopping = ["best_score", "patience_left", "patience"] if config.patience else []
    curves, optimizer = (sorted(names, key=lambda name: int(name.partition("/")[2])) for names in (curves, optimizer))
    names = ["leaf_values", *MODEL_ARRAYS, *curves, *objective, *trees, *stopping, *optimizer]
    if arrays.keys() != {"fit", "margins", *map(str, range(len(names)))}:
        return {}
    named = expected | {name: arrays[str(i)] for i, name in enumerate(names)} | {"margins": arrays["margins"]}
    known = objective | {"intercept": model.intercept} | ({"patience": config.patience} if stopping else {})
    return named if all(np.array_equal(named[name], value) for name, value in known.items()) else {}


@bounded_jit(static_argnums=(2, 3))
def _with_rows(like: Any, optimizer: Any, layout: Layout, method: Literal["gather", "spread"]) -> Any:
    """Gather or spread the arrays of an optimizer's state that have an entry for each row."""

    def moved(like: Any, x: Any) -> Any:
        return getattr(layout, method)(x) if like.shape[:1] == (layout.capacity,) else layout.replicate(x)

    return jax.tree.map(moved, like, optimizer)


@bounded_jit(static_argnums=(1, 2))
def _moved_sums(sums: AnyArray, layout: Layout, method: Literal["gather", "spread"]) -> Array:
    return getattr(layout, method)(sums, 1)
