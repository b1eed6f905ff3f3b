"""`auto_fit`, which finds a model without tuning."""

import dataclasses
import time
from typing import Any, Literal

import numpy as np
from jax import Array

from jboost._auto.calibration import quantile_shifts, shifted
from jboost._auto.clock import Clock
from jboost._auto.folds import make_folds
from jboost._auto.merging import merged
from jboost._auto.portfolio import COMMON, EFFORTS, Effort, Setting
from jboost._auto.search import AutoSearch, Candidate
from jboost._auto.task import AutoOptions, AutoTask, read_task
from jboost._auto.weighing import EnsembleSelection
from jboost._auto.workers import Workers
from jboost._base.settings import Count, Number, as_float32
from jboost._columns.encoder import Column, encoded_schema
from jboost._columns.unused import Unused
from jboost._common.arrays import pad_axis
from jboost._common.errors import check_choice, explaining_memory, warn
from jboost._common.threads import limited_threads
from jboost._config.params import OBJECTIVE_SETTINGS, Params
from jboost._config.plan import key_data
from jboost._data.tables import arrays_among
from jboost._distributed.entry import entry_point
from jboost._jax.host import device_of, on_device_of
from jboost._kernels.backend import choose_backend
from jboost._model.auto_report import AutoMember, AutoReport, OutOfFold
from jboost._model.model import Model
from jboost._predict.predict import inverse_link
from jboost._programs.placement import Placement
from jboost._tables.frames import check_indexes
from jboost._train.progress import ProgressBar
from jboost.objectives import Objective

EffortName = Literal["fast", "normal", "best"]


@entry_point
def auto_fit(
    X: Any,
    y: Any,
    *,
    objective: str | Objective | None = None,
    eval_metric: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
    groups: Any = None,
    folds: Any = None,
    monotone_constraints: Any = None,
    interaction_constraints: Any = None,
    effort: EffortName = "normal",
    time_limit: float | None = None,
    seed: int | None = None,
    key: Array | None = None,
    progress: bool | None = None,
    categorical_features: Any = None,
    text_features: Any = None,
    n_jobs: int | None = None,
) -> Model:
    """Find an accurate model without tuning, by trying hyperparameters and generated columns on folds.

    It makes its choices on the host, so it cannot run under `jit`. Its model can.

    Args:
        X: `[rows, features]`: any whole table that `fit` takes.
        y: As for `fit`, or classes with any labels.
        objective: A name or an `Objective`. The number of classes is read from `y`. By default, text, booleans,
            categories and up to 20 whole numbers are classes, and other labels get regression. Integers that could
            be either are an error.
        eval_metric: The metric that stops the fits and weighs them. Of several, the last does, as in `fit`.
        sample_weight: `[rows]`, not negative.
        base_margin: Where each row's margin starts, as for `fit`. `predict` then needs one too.
        groups: Each row's group, which no fold divides. For ranking, the queries.
        folds: As for `cross_validate`: a number, each row's fold, a list of folds or a splitter, such as one for time
            series. By default five, with the classes in proportion, or one holdout of a large table. Copies of a row
            stay in one fold, and rows in order of a date get folds that train only on the past.
        monotone_constraints: As in `Params`. The whole model obeys them.
        interaction_constraints: As in `Params`. The whole model obeys them.
        effort: "fast", "normal" or "best". Each tries more settings than the last, and "best" adds small networks.
        time_limit: Seconds, compiling apart, by which to return the best model so far.
        seed: For the folds and all other draws. Without a time limit, the same seed gives the same bits.
        key: A JAX key, which takes the place of the seed.
        progress: Whether to show a bar. By default it does in a terminal or a notebook, if the work is long.
        categorical_features: As in `Params`.
        text_features: The columns of free text, by name or position. Columns of sentences are found without it.
        n_jobs: The most threads to use on a CPU. By default, one for each core.

    Returns:
        An ordinary model, with `report` and `out_of_fold` set.

    Examples:
        >>> X, y = np.arange(60.0).reshape(60, 1), ["low"] * 30 + ["high"] * 30
        >>> model = jboost.auto_fit(X, y, effort="fast")
        >>> model.report.classes, jboost.predict(model, [[5.0], [55.0]]).round().tolist()
        (('high', 'low'), [1.0, 0.0])
    """
    check_choice("effort", effort, EFFORTS)
    given = Params(
        eval_metric=eval_metric,
        monotone_constraints=monotone_constraints,
        interaction_constraints=interaction_constraints,
        seed=seed,  # type: ignore[arg-type]
    )
    if not Placement.of("reference", (X, y, objective, sample_weight, base_margin, groups, given, key)).is_eager:
        raise TypeError("auto_fit makes choices on the host, so it cannot run under jit, vmap or grad. Use fit there.")
    clock = Clock(None if time_limit is None else float(Number(0, ends="(]").clean("time_limit", time_limit)))
    max_threads = max(Count(-(2**31)).clean("n_jobs", n_jobs or 0), 0)
    inputs = arrays_among(X, y, sample_weight)
    options = AutoOptions(categorical_features=categorical_features, monotone_constraints=given.monotone_constraints)
    options = options.replace(text_features=text_features)
    with explaining_memory(), on_device_of(inputs) as finish, limited_threads(max_threads):
        check_indexes(X=X, folds=folds)
        with clock.watching_compiles():
            task = read_task(X, y, objective, sample_weight, groups, options, base_margin, given)
        with Workers(task, device_of(inputs), clock) as workers:
            model = search(task, folds, EFFORTS[effort], key_data(given.seed, key), workers, progress)
        assert model.report is not None
        if not model._forest.has_splits and model._forest.linear is None:  # Networks need no split.
            warn(
                "No tree split, so the model predicts a constant. Check that the features and labels vary, and that "
                "a custom loss is not scaled down."
            )
        seconds = time.perf_counter() - clock.started
        report = dataclasses.replace(model.report, inferred=objective is None, seconds=seconds)
        return finish(dataclasses.replace(model, report=report))


def search(task: AutoTask, folds: Any, effort: Effort, key: Any, workers: Workers, progress: bool | None) -> Model:
    chosen = make_folds(task, folds, np.asarray(key))
    with ProgressBar(
        1 + (len(effort.settings) + effort.has_networks) * len(chosen.splits) + effort.refits, progress, "fit"
    ) as bar:
        fits = AutoSearch(task, chosen, effort, workers, bar)
        members = fits.members()
        with workers.clock.watching_compiles():
            selection = EnsembleSelection(task, fits.splits)
            margins = [selection.pooled([grown.margins for grown in member.folds]) for member in members]
            weights = selection.weights(margins, lambda picked: fits.has_room_for([members[i] for i in picked]))
            together = np.average(margins, axis=0, weights=weights).astype(np.float32)
            together += (shifts := quantile_shifts(task, selection.rows, together))
            tried = tuple(_described(fits, *x) for x in zip(members, map(selection.score, margins), weights.tolist()))
            out_of_fold = _by_row(task, selection.rows, together)
        model = shifted(merged(task, *fits.final_parts(members, weights)), shifts)
    report = AutoReport(
        objective=task.objective.name,
        inferred=False,
        classes=task.classes,
        metric=task.metric.label,
        score=selection.score(together),
        folds=len(fits.splits),
        members=tried,
        out_of_time=fits.is_out_of_time,
        seconds=0.0,
        left_out=_names(task, tuple(task.schema.step(Unused).columns)),
        ordered_by=None if chosen.date_column is None else _names(task, (chosen.date_column,))[0],
        copies=0 if task.originals is None else len(task.originals) - len(np.unique(task.originals)),
    )
    kept = [member for member, weight in zip(members, weights) if weight]
    history = {member.setting.name: {task.metric.label: _mean_curve(member, model._sizes.rounds)} for member in kept}
    model = dataclasses.replace(model, history=history, _out_of_fold=OutOfFold.of(out_of_fold), report=report)
    return model._with_classes(task.classes)


def _described(fits: AutoSearch, member: Candidate, score: float, weight: float) -> AutoMember:
    params, columns = fits.recipe(member)
    return AutoMember(
        name=member.setting.name,
        learning_rate=member.rate,
        rounds=round(np.mean([grown.rounds for grown in member.folds])),
        score=score,
        weight=weight,
        seconds=sum(grown.seconds for grown in member.folds),
        columns=_names(fits.task, columns),
        _params=None if params is None else _plain_parameters(params, member.setting, fits.task),
    )


def _plain_parameters(params: Params, setting: Setting, task: AutoTask) -> dict[str, Any]:
    """Return what a member's parameters set, as JSON holds it."""
    names = (*COMMON, *setting.params, "learning_rate", "n_rounds", "max_cat_to_onehot")
    values = {name: getattr(params, name) for name in names} | _objective_parameters(task.objective)
    return {name: np.asarray(x).tolist() for name, x in values.items()} | task.constraints.for_table()


def _objective_parameters(objective: Objective) -> dict[str, Any]:
    """Describe a built-in objective by parameters. A user's own is code, which a report cannot hold."""
    names = {*OBJECTIVE_SETTINGS, "max_delta_step"}
    own = {name: value for name, value in objective._values().items() if name in names and value is not None}
    return {} if objective._is_users else own | {"objective": objective.name}


def _names(task: AutoTask, columns: tuple[Column, ...]) -> tuple[str, ...]:
    return encoded_schema(columns, task.schema).names or ()


def _by_row(task: AutoTask, rows: np.ndarray, margins: np.ndarray) -> Any:
    """Turn the margins of the held-out rows into predictions for all rows, with NaN for the others."""
    objective = as_float32(task.objective)._link_as_now(margins)
    predictions = np.asarray(inverse_link(objective, margins, backend=choose_backend("auto")))
    by_row = np.full((len(task.labels), *predictions.shape[1:]), np.nan, np.float32)
    by_row[rows] = predictions
    return by_row


def _mean_curve(member: Candidate, length: int) -> Any:
    """Average the folds' scores by round. A fold that has stopped keeps its best score."""
    longest = max(grown.rounds for grown in member.folds)
    curves = [np.pad(grown.curve, (0, longest - grown.rounds), "edge") for grown in member.folds]
    return pad_axis(np.mean(curves, axis=0)[:length], length, fill=np.nan)
