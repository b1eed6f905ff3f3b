"""One setting on all folds as one batch, since one small fit leaves most of a GPU idle.

The trees of a batch share one table. So it has every fold's columns, and a fold is a set of rows and of columns. Its
cuts have seen the held-out rows' features, but no fold sees a statistic of the labels that it holds out.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._auto.growing import Grown, gain_shares
from jboost._auto.splits import Split
from jboost._auto.task import Task
from jboost._config.params import Params
from jboost._config.plan import Rules, TreeCapacity, on_host
from jboost._data.arrays import by_row
from jboost._data.schema import Schema
from jboost._data.tables import Encoded
from jboost._distributed.entry import entry_point
from jboost._jax.host import fetch
from jboost._jax.transforms import AnyArray
from jboost._kernels.backend import Backend
from jboost._kernels.sparse import SparseRows
from jboost._model.encoder import Column, Statistic, encoded_schema
from jboost._model.margins import add_intercept
from jboost._programs.keys import is_built_in
from jboost._programs.program import Program
from jboost._train.early_stopping import Best
from jboost._train.evaluation import Evaluation
from jboost._train.first_margins import first_margins
from jboost._train.loop import while_rounds
from jboost._train.problem import read_problem
from jboost._train.round import Round
from jboost._train.start import configure, place_targets
from jboost._train.state import Carry, Outcome, Training
from jboost._tree.constraints import Constraints

MAX_CELLS = 2**26  # of the joint table. A fit that is near to it fills a GPU alone.
MAX_FOLDS = 16
STRETCH = 256  # rounds, after which the host may stop the batch


class Fold(NamedTuple):
    train: AnyArray  # float32[rows]: weights
    held: AnyArray
    offered: AnyArray  # bool[features]
    limits: AnyArray  # stacked `Limits`, which count the fold's own columns
    key: AnyArray


class Log(NamedTuple):
    scores: Array  # float32[STRETCH]
    gains: Array  # float32[features]
    nodes: Array  # int32: of the largest tree


def can_batch(task: Task, n_folds: int) -> bool:
    """A weight of 0 must be all that it takes to leave a row out."""
    is_by_row = task.objective._by_row and task.metric._by_row and is_built_in((task.objective, task.metric))
    return is_by_row and 1 < n_folds <= MAX_FOLDS and not isinstance(task.table, SparseRows)


@entry_point
def grow_together(
    params: Sequence[Params],
    splits: Sequence[Split],
    columns: Sequence[tuple[Column, ...]],
    whole: Split,
    must_stop: Callable[[], bool],
) -> list[Grown] | None:
    """As `grow` on each split, without the trees. None if the table is too large, or if a fit did not end well."""
    started, places = time.perf_counter(), _joint_places(columns)
    if len(whole.train) * (max(map(max, places)) + 1) > MAX_CELLS:
        return None
    training, backend = _training(params[0], _joint_table(splits, columns, places, whole), whole)
    each_fold = (_fold(*given, whole, training) for given in zip(params, splits, places))
    folds = jax.device_put(jax.tree.map(lambda *x: np.stack(x), *each_fold))
    carries = jax.tree.map(lambda x: np.stack([x] * len(splits)), _first_carry(training))
    rates, logs, is_live = np.full(STRETCH, params[0].learning_rate, np.float32), [], np.True_
    while is_live.any():
        if must_stop():
            return None
        carries, log, is_live, margins = _stretch(training, folds, carries, rates, backend=backend)
        log, is_live = fetch((log, is_live))
        logs.append(log)
    best_rounds, failed_rounds, margins = fetch((carries.best.round, carries.failed_round, margins))
    if (failed_rounds >= 0).any() or (best_rounds < 0).any():
        return None

    curves, gains = np.hstack([log.scores for log in logs]), np.sum([log.gains for log in logs], axis=0)
    nodes, seconds = np.max([log.nodes for log in logs], axis=0), (time.perf_counter() - started) / len(splits)
    return [
        Grown(
            None, rounds, int(nodes[i]), gain_shares(columns[i], gains[i, places[i]]), curves[i, :rounds],
            margins[i, np.searchsorted(whole.train, splits[i].held)], seconds, False,
        )
        for i, rounds in enumerate((best_rounds + 1).tolist())
    ]  # fmt: skip


def _joint_places(columns: Sequence[tuple[Column, ...]]) -> list[list[int]]:
    """Where each fold's columns are. Folds share all but their statistics, which come last."""
    names = [
        [(column, i) if isinstance(column, Statistic) else (column, -1) for column in own]
        for i, own in enumerate(columns)
    ]
    distinct = sorted(dict.fromkeys(name for own in names for name in own), key=lambda name: name[1])
    place = {name: i for i, name in enumerate(distinct)}
    return [[place[name] for name in own] for own in names]


def _joint_table(
    splits: Sequence[Split], columns: Sequence[tuple[Column, ...]], places: list[list[int]], whole: Split
) -> Encoded:
    at = {place: column for own in zip(places, columns) for place, column in zip(*own)}
    joint = tuple(at[place] for place in range(len(at)))
    parts = [whole.training_table(shared)._values for shared in [_of_kind(joint, statistics=False)] if shared]
    for split, own in zip(splits, columns):
        if statistics := _of_kind(own, statistics=True):
            parts.append(part := np.full((len(whole.train), len(statistics)), np.nan, np.float32))
            part[np.searchsorted(whole.train, split.train)] = split.training_table(statistics)._values
            part[np.searchsorted(whole.train, split.held)] = split.held_table(statistics)._values
    return Encoded(np.hstack(parts), dataclasses.replace(encoded_schema(joint, whole.task.schema), names=None))


def _of_kind(columns: tuple[Column, ...], *, statistics: bool) -> tuple[Column, ...]:
    return tuple(column for column in columns if isinstance(column, Statistic) == statistics)


def _training(params: Params, table: Encoded, whole: Split) -> tuple[Training, Backend]:
    """Of all rows, without an intercept or a set to watch."""
    problem = read_problem(
        params.replace(early_stopping_rounds=None),
        **vars(whole.task.as_set(table, whole.train)),
        eval_set=None,
        key=None,
        init_model=None,
        optimizer=None,
        mesh=None,
        backend="auto",
    )
    backend, source = problem.backend, problem.source.place(problem.backend, True)
    bins = source.start_binning(problem.targets.weights, params.max_bin, backend, True).result()
    watching = on_host(params)
    config = configure(
        watching, problem.key, source, problem.targets, {"held": problem.targets}, bins, np.int32(0), None
    )[0]
    targets = place_targets(problem.targets, bins.shape[0], config.plan, True, backend)
    constraints = Constraints.of(params, source.schema, bins.shape[1])
    return Training(config, constraints, bins, targets, (), None), backend  # type: ignore[arg-type]


def _fold(params: Params, split: Split, places: list[int], whole: Split, training: Training) -> Fold:
    weights, capacity = split.task.weights, training.bins.shape[1]
    train, held = np.zeros((2, training.targets.layout.rows), np.float32)
    for side, rows in ((train, split.train), (held, split.held)):
        side[np.searchsorted(whole.train, rows)] = 1 if weights is None else weights[rows]
    tree = TreeCapacity.of(params, len(split.train))
    limits = Rules.of(on_host(params), training.config.objective, tree, Schema(len(places)), capacity).limits
    return Fold(train, held, np.isin(np.arange(capacity), places), limits, split.key)


def _first_carry(training: Training) -> Carry:
    sums = np.zeros((training.config.plan.outputs, training.targets.layout.rows), np.float32)
    best = Best.before(np.int32(-1), training.config)._replace(sums=sums)
    return Carry(sums, (None,), np.int32(0), np.int32(-1), best, None)


@Program
def _stretch(
    training: Training, folds: Fold, carries: Carry, rates: Array, *, backend: Backend
) -> tuple[Carry, Log, Array, Array]:
    """Gives also whether each fold wants more rounds, and the margins of its best one."""
    config, features = training.config, training.bins.shape[1]

    def of_fold(fold: Fold, carry: Carry) -> tuple[Carry, Log, Array, Array]:
        own, held = (dataclasses.replace(training.targets, weights=weights) for weights in (fold.train, fold.held))
        outputs, rules = config.plan.outputs, config.rules._replace(limits=fold.limits, offered=fold.offered)
        intercept = first_margins(config.objective, own, None, outputs=outputs, from_labels=True, backend=backend)[1]
        own_config, sets = dataclasses.replace(config, rules=rules, key=fold.key), (Evaluation(None, held),)
        boost = Round(
            dataclasses.replace(training, config=own_config, targets=own, sets=sets, intercept=intercept), backend
        )
        log = Log(jnp.zeros(STRETCH, jnp.float32), jnp.zeros(features, jnp.float32), jnp.int32(1))
        carry, log = while_rounds(boost, carry, rates, jnp.int32(STRETCH), log, _write)
        return carry, log, carry.is_live(config), by_row(add_intercept(carry.best.sums, intercept, None))  # type: ignore[arg-type]

    return jax.vmap(of_fold)(folds, carries)


def _write(log: Log, turn: Array, _: Carry, outcome: Outcome) -> Log:
    """A fold that has ended grows trees without splits, which add nothing."""
    routes = outcome.trees.routes.unpacked(over_bins=True)
    # A GPU would add a scatter's floats in any order.
    is_on = routes.feature.reshape(-1, 1) == jnp.arange(len(log.gains), dtype=jnp.int32)[None]
    return Log(
        lax.dynamic_update_index_in_dim(log.scores, outcome.scores[-1, -1], turn, axis=0),
        log.gains + jnp.where(is_on, outcome.gain.reshape(-1, 1), 0).sum(axis=0),
        jnp.maximum(log.nodes, routes.left.max() + 2),
    )
