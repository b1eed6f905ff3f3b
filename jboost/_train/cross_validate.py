"""`cross_validate`."""

import dataclasses
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.errors import check_choice
from jboost._base.pickling import public_in
from jboost._config.params import Params, as_params
from jboost._config.placement import find_device, moved
from jboost._config.plan import Config, key_data, learning_rates, on_host
from jboost._data.arrays import by_row
from jboost._data.frames import check_indexes
from jboost._data.queries import read_queries
from jboost._data.sources import devices_for, open_source
from jboost._data.tables import arrays_among
from jboost._distributed.entry import entry_point
from jboost._jax.checks import OnError, Report, enforce
from jboost._jax.dependence import depends_on
from jboost._jax.host import fetch, on_device_of
from jboost._jax.transforms import AnyArray, array_module, is_eager, is_traced, pad_axis
from jboost._kernels.backend import Backend, BackendName, choose_backend, limited_threads
from jboost._kernels.tables import BinMatrix, Table
from jboost._model.margins import add_intercept
from jboost._numerics.exact import per_row
from jboost._numerics.segments import positions
from jboost._programs.capacity import round_up
from jboost._programs.keys import is_built_in
from jboost._programs.program import Program
from jboost._train.dropout import Dropout
from jboost._train.early_stopping import Best
from jboost._train.evaluation import Evaluation, Scores
from jboost._train.first_margins import check_direction, first_margins
from jboost._train.folds import check_groups_stay_whole, read_folds
from jboost._train.loop import scan_rounds, while_rounds
from jboost._train.memory import check_proportion
from jboost._train.problem import check_traced
from jboost._train.round import Round
from jboost._train.start import check_rates, configure, first_dropout, place_targets
from jboost._train.state import Carry, Outcome, Training
from jboost._train.targets import Targets, read_targets
from jboost._train.verdict import Roots, verdict
from jboost._tree.constraints import Constraints
from jboost.metrics._custom import FunctionMetric

FOLDS = "folds"
SETS = ("train", "test")
MIN_ROUNDS = 2048  # of the capacity for scores
MARGINS_AT_ONCE = 2**27  # over all members and folds; each takes some 30 bytes during a round


@public_in("jboost")
class CrossValidation(NamedTuple):
    """The result of `cross_validate`. For a grid, every array has a leading batch axis.

    Attributes:
        history: `history["train" or "test"][metric]` is `[folds, rounds]`, and NaN for rounds that were not run.
        best_round: By the last metric's mean over the held-out folds, counted from 0.
        best_score: That mean.
        predictions: Each row's, at the best round, by the folds that held it out. NaN if none did.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> result = jboost.cross_validate(stump, X, y, folds=4)
        >>> result.history["test"]["rmse"].shape, result.predictions.shape
        ((4, 1), (8,))
    """

    history: Scores
    best_round: Array
    best_score: Array
    predictions: Array


@entry_point
def cross_validate(
    params: Params | Mapping[str, Any],
    X: Any,
    y: Any,
    folds: Any = 5,
    *,
    stratified: bool = False,
    groups: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    key: Array | None = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> CrossValidation:
    """Fits every fold, for one `Params` or a grid, as one compiled program over data that is binned once.

    The cuts have seen the features and weights of all rows, held-out ones included, but no labels. Early stopping
    watches the mean over the folds, and stops them together.

    Args:
        params: A `Params`, a dict, or the result of `grid`.
        X: As for `fit`, like the arguments that are not described here.
        y: The labels.
        folds: How many shuffled folds to make. Or each row's fold, with -1 for a row that is never held out; or a
            list of `(train, test)` row numbers; or one of scikit-learn's splitters.
        stratified: Whether every fold gets the same spread of labels.
        groups: Rows of one group stay in one fold. The default is `qid`.
        key: Shuffles the folds, and overrides `params.seed` in the fits. All members of a grid get the same folds.
        on_error: As for `fit`. With "nan", only the members that fail become NaN.

    Returns:
        The scores of each fold and round, and a held-out prediction for each row.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> sweep = jboost.grid(stump, learning_rate=[0.1, 1.0])
        >>> int(jboost.cross_validate(sweep, X, y, folds=4).best_score.argmin())
        1
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = as_params(params)._for_labels(y)
    if len(params._batch_shape) > 1:
        raise ValueError(
            f"cross_validate takes one batch axis, but params has the shape {params._batch_shape}. Use jboost.grid."
        )
    first = jax.tree.map(lambda x: x[0], on_host(params)) if params._batch_shape else params
    check_indexes(X=X, y=y, sample_weight=sample_weight, base_margin=base_margin, qid=qid, groups=groups, folds=folds)
    device = find_device(params.device, devices_for(X, None).mesh)
    X, y, sample_weight, base_margin, qid, key = (
        moved(x, device) for x in (X, y, sample_weight, base_margin, qid, key)
    )
    source = open_source(X, first, devices_for(X, None), others=sample_weight)
    source = source.with_values(X, "A linear leaf") if first.linear_tree else source
    layout = source.layout
    if groups is not None and not (isinstance(folds, numbers.Integral) or hasattr(folds, "split")):
        raise ValueError("groups applies only when folds is a number or a splitter")
    has_groups = groups is not None and hasattr(folds, "split")
    with jax.ensure_compile_time_eval():  # a splitter needs the values of what a user's `jit` has closed over
        targets = read_targets(first._objective(), layout, y, sample_weight, base_margin, qid)
        labels, queries = layout.gather((targets.labels, targets.qid))
        groups = queries if groups is None else read_queries(groups, None, layout.rows, "groups as ")[0]
    inputs = (device or layout.mesh, arrays_among(X, y, sample_weight), source.arrays, targets, params, key)
    with limited_threads(params.nthread):
        chosen = choose_backend(backend, inputs)
    eager = is_eager(inputs, groups)
    params = on_host(params)
    first = jax.tree.map(lambda x: x[0], params) if params._batch_shape else params
    sides = read_folds(folds, labels, groups, stratified, key_data(first.seed, key))
    if has_groups and not is_traced((groups, sides)):
        check_groups_stay_whole(*sides, groups)
    with on_device_of(inputs) as finish:
        padded = eager and layout.mesh is None
        source = source.place(chosen, padded)
        binning = source.start_binning(targets.weights, first.max_bin, chosen, padded)
        bins, specs = binning.shapes, []
        weighted = dataclasses.replace(
            targets, weights=jax.ShapeDtypeStruct((layout.rows,), np.float32)
        )  # as folds are

        def member(params: Params) -> Member:
            config, spec, report = configure(
                params,
                key_data(params.seed, key),
                source,
                weighted,
                dict.fromkeys(SETS, weighted),
                bins,
                np.int32(0),
                chosen.device if eager else None,
            )
            specs.append(spec)
            check_proportion(first, spec.sizes._replace(rounds=1), layout.rows, source.schema.n_features)
            # The best round is wanted even without early stopping.
            config = dataclasses.replace(
                config,
                patience=array_module(config.patience).where(config.patience > 0, config.patience, np.int32(2**31 - 1)),
            )
            rates = learning_rates(params, 0)
            capacity = round_up(len(rates), minimum=MIN_ROUNDS) if eager else len(rates)
            report += check_traced(X, y, first) + check_rates(params, rates)
            return Member(config, params.base_score, pad_axis(rates, capacity), report)

        members = _for_each_member(member, params, first, key)
        config = jax.tree.map(lambda x: x[0], members.config) if params._batch_shape else members.config
        pad = padded and is_built_in((config.objective, config.metrics))
        is_cheap = config.objective._by_row and all(metric._by_row for metric in config.metrics)
        placed = place_targets(targets, bins.shape[0] if pad else None, config.plan, is_cheap, chosen)
        sides = jax.tree.map(lambda x: pad_axis(x, placed.layout.rows, axis=1), sides)
        table = source.table if first.linear_tree else None
        dropout = first_dropout(specs[0], None, config.plan, bins, table, eager)
        data = (Shared(Constraints.of(first, source.schema, bins.shape[1]), placed, table, dropout), *sides)
        options = dict(
            is_grid=bool(params._batch_shape),
            has_derivative=not (eager and is_built_in(config)),
            on_error=on_error,
            backend=chosen,
        )
        if eager and not is_traced(members):
            _validate.prepare(members, bins, *data, **options)
        result, report = _validate(members, binning.result(), *data, **options)
        result = fetch(result) if not is_traced(result) else result
        rows = (slice(None),) * len(params._batch_shape) + (slice(layout.rows),)
        history = specs[0].named(result.history[..., : specs[0].sizes.rounds, :, :])
        return enforce(report, finish(result._replace(history=history, predictions=result.predictions[rows])))


class Member(NamedTuple):
    """One set of parameters."""

    config: Config
    base_score: AnyArray | None
    rates: AnyArray
    report: Report


class Shared(NamedTuple):
    """What all members and folds begin with, besides the bins."""

    constraints: Constraints
    targets: Targets
    table: Table | None
    dropout: Dropout | None


def _for_each_member(member: Callable[[Params], Member], params: Params, first: Params, key: Any) -> Member:
    """As `vmap`, but on the host where it can."""
    if not params._batch_shape:
        return member(params)
    if is_traced((params, key)) or callable(first.learning_rate):
        return jax.vmap(member)(params)
    members = [member(jax.tree.map(operator.itemgetter(i), params)) for i in range(params._batch_shape[0])]
    return jax.tree.map(lambda *leaves: array_module(leaves).stack(leaves), *members)


@Program
def _validate(
    members: Member,
    bins: BinMatrix,
    shared: Shared,
    train: Array,
    test: Array,
    *,
    is_grid: bool,
    has_derivative: bool,
    on_error: OnError,
    backend: Backend,
) -> tuple[CrossValidation, Report]:
    """Its `history` is one array, [folds, rounds, sets, metrics]."""
    train, test = shared.targets.layout.spread((train, test), 1)

    def one_member(member: Member) -> tuple[CrossValidation, Report]:
        result, report = _validate_member(member, bins, shared, train, test, has_derivative, backend)
        report = member.report + report.over_batch()
        return (enforce(report, result, "nan"), Report()) if on_error == "nan" else (result, report)

    if not is_grid:
        return one_member(members)
    at_once = max(MARGINS_AT_ONCE // (train.size * members.config.plan.outputs), 1)
    result, report = _map_members(one_member, members, len(members.rates), at_once)
    return result, report.over_batch()


def _map_members(function: Callable[[Any], Any], members: Any, count: int, max_size: int) -> Any:
    """`vmap` over equal batches. The last member fills the last batch, since a shorter one would be compiled anew."""
    if count <= max_size:
        return jax.vmap(function)(members)
    batches = math.ceil(count / max_size)
    picks = np.minimum(np.arange(batches * math.ceil(count / batches), dtype=np.int32), count - 1).reshape(batches, -1)
    results = lax.map(jax.vmap(function), jax.tree.map(lambda x: x[picks], members))
    return jax.tree.map(lambda x: x.reshape(picks.size, *x.shape[2:])[:count], results)


def _check_metrics(config: Config, targets: Targets, backend: Backend) -> None:
    """A fold is a set of weights, so a function that ignores them would score the training rows too."""
    margins = by_row(jnp.zeros((config.plan.outputs, len(targets.labels)), jnp.float32))
    for metric in config.metrics:

        def score(weights: Array, metric: Any = metric) -> Array:
            return metric._bind_margins(config.objective, targets.labels, weights, targets.qid, backend)(margins)

        if isinstance(metric, FunctionMetric) and not depends_on(score, jnp.ones(len(margins), jnp.float32)):
            raise ValueError(
                f"The metric {metric.label} ignores its weights, which cross_validate uses to pick each fold's rows"
            )


def _validate_member(
    member: Member,
    bins: BinMatrix,
    shared: Shared,
    train: Array,
    test: Array,
    has_derivative: bool,
    backend: Backend,
) -> tuple[CrossValidation, Report]:
    config, (constraints, targets, table, dropout) = member.config, shared
    _check_metrics(config, targets, backend)

    def one_fold(train: Array, test: Array) -> tuple[Any, ...]:
        own, held_out = (
            dataclasses.replace(targets, weights=n if targets.weights is None else n * targets.weights)
            for n in (train, test)
        )
        sets = Evaluation(None, own), Evaluation(None, held_out)
        sums, intercept, report = first_margins(
            config.objective, own, member.base_score, outputs=config.plan.outputs, from_labels=True, backend=backend
        )
        report = sum(
            (s.report(config.objective, config.metrics).about(f"{name}'s ") for name, s in zip(SETS, sets)), report
        )
        report += check_direction(config.objective, config.metrics[-1], held_out, intercept, backend)
        boost = Round(Training(config, constraints, bins, own, sets, intercept, table, FOLDS), backend)
        carry = Carry(
            sums,
            (None, None),
            jnp.int32(0),
            jnp.int32(-1),
            Best.before(jnp.int32(-1), config)._replace(sums=sums),
            None,
            config.objective._first_biases(),
            dropout,
        )
        if has_derivative:
            carry, (scores, roots) = scan_rounds(boost, carry, member.rates, _kept_of, may_end_early=True)
        else:
            zeros = jnp.zeros(len(member.rates), jnp.float32)
            log = jnp.zeros((len(zeros), len(sets), len(config.metrics)), jnp.float32), Roots(zeros, zeros)
            carry, (scores, roots) = while_rounds(boost, carry, member.rates, jnp.int32(len(zeros)), log, _write)
        report += verdict(carry, Roots(roots.gain.max(), roots.cover.max()), boost.training)
        scores = jnp.where((positions(scores) < carry.round)[:, None, None], scores, jnp.nan)
        margins = add_intercept(carry.best.sums, intercept, own.base_margin)  # type: ignore[arg-type]
        return scores, carry.best.round, carry.best.score, margins, report

    scores, best_round, best_score, margins, report = jax.vmap(one_fold, axis_name=FOLDS)(train, test)
    held_out = (test > 0).astype(jnp.float32)
    margins = (margins * held_out[:, None]).sum(axis=0) / jnp.maximum(held_out.sum(axis=0), 1)[None]
    predictions = config.objective.inverse_link(by_row(margins))
    predictions = jnp.where(per_row(held_out.any(axis=0), predictions), predictions, jnp.nan)
    return targets.layout.replicate(
        CrossValidation(scores, best_round[0], best_score[0], targets.layout.gather(predictions))
    ), report


def _kept_of(outcome: Outcome) -> tuple[Array, Roots]:
    return outcome.scores, Roots.of(outcome.gain, outcome.cover)


def _write(log: Any, turn: Array, _: Carry, outcome: Outcome) -> Any:
    return jax.tree.map(lambda x, new: lax.dynamic_update_index_in_dim(x, new, turn, axis=0), log, _kept_of(outcome))
