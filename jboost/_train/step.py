"""`init` and `step`: boosting one round at a time, inside the user's own loop."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.pickling import public_in
from jboost._common.arrays import static
from jboost._common.errors import check_choice
from jboost._config.params import Params
from jboost._data.binning.bins import Bins, check_bins
from jboost._data.binning.sources import devices_for
from jboost._distributed.entry import entry_point
from jboost._distributed.processes import Processes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import OnError, Report, enforce, require
from jboost._jax.transforms import pytree
from jboost._kernels.backend import Backend, BackendName
from jboost._kernels.tables import BinMatrix
from jboost._model.model import Model
from jboost._train.checkpoints.checksums import table_checksums
from jboost._train.config import Config, as_now
from jboost._train.evaluation import EvalSet, Evaluation, Scores, check_cuts, read_eval_sets
from jboost._train.growing import first_model, with_chunk
from jboost._train.problem import read_problem
from jboost._train.runner.assembly import ModelSpec
from jboost._train.runner.final_checks import RootMaxima, final_checks
from jboost._train.runner.recorders import KeepTrees
from jboost._train.runner.run import scan_rounds
from jboost._train.runner.start import start
from jboost._train.runner.state import Carry, Training
from jboost._train.targets import Targets, read_targets
from jboost._tree.constraints import Constraints

if TYPE_CHECKING:
    import optax


@public_in("jboost")
@pytree
class State:
    """The state of boosting between two rounds. It holds no data, and can be the carry of a `lax.scan`.

    Attributes:
        model: The trees so far.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> bins = jboost.bin_features(X)
        >>> state = jboost.init(stump, bins, y)
        >>> int(state.model.n_rounds)
        0
    """

    model: Model
    _config: Config
    _constraints: Constraints
    _carry: Carry
    _rates: Array  # float32[rounds]
    _first_round: Array  # int32: the rounds of init_model
    _checksums: Array  # uint32: of the bins, and of each evaluation set's table
    _spec: ModelSpec = static()
    _backend: Backend = static()
    _on_error: OnError = static()
    _shard_rows: tuple[int, ...] = static()

    @property
    def margins(self) -> Array:
        """The training rows' margins so far, as `[rows]` or `[rows, outputs]`, without any `base_margin`."""
        sums, size = self._carry.sums, max(self._shard_rows)
        if len(self._shard_rows) > 1:
            real_rows = [size * i + np.arange(n, dtype=np.int32) for i, n in enumerate(self._shard_rows)]
            sums = sums[..., np.concatenate(real_rows)]
        margins = sums if self._spec.has_base_margin else sums + self.model.intercept[..., None]
        return margins[..., 0, :] if self.model.n_outputs == 1 else margins.swapaxes(-1, -2)


@public_in("jboost")
class StepInfo(NamedTuple):
    """What `step` reports about the round that it grew.

    Attributes:
        round: Its number, counted from 0.
        scores: `scores[set][metric]` is a scalar.
        done: Whether it was the last, by `n_rounds` or by early stopping.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> bins = jboost.bin_features(X)
        >>> state = jboost.init(stump, bins, y)
        >>> _, info = jboost.step(state, bins, y)
        >>> int(info.round), bool(info.done)
        (0, True)
    """

    round: Array
    scores: Scores
    done: Array


@entry_point
def init(
    params: Params | Mapping[str, Any],
    bins: Bins,
    y: Any,
    *,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    eval_set: Any = None,
    key: Array | None = None,
    init_model: Model | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> State:
    """Make the state before the first round, for a loop of your own over `step`.

    Args:
        params: A `Params` or a dict. The state has the capacity for `params.n_rounds`.
        bins: From `bin_features`.
        y: The labels. This and the other arguments are as for `fit`.

    Returns:
        A state with the intercept, and no trees but those of `init_model`.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> bins = jboost.bin_features(X)
        >>> state = jboost.init(stump, bins, y)
        >>> state.model.intercept.tolist()
        [2.0]
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    check_bins(bins)
    rows = EvalSet(bins, y, sample_weight, base_margin, qid)
    problem = read_problem(
        params, rows, eval_set=eval_set, key=key, init_model=init_model, optimizer=optimizer, backend=backend
    )
    with problem.placement.on_device() as finish:
        run, carry, report = start(problem._replace(placement=problem.placement.exact()), KeepTrees())
        training = run.training
        state = State(
            model=first_model(training.config.objective, training.intercept, problem.init_model, run.spec),
            _config=training.config,
            _constraints=training.constraints,
            _carry=carry,
            _rates=run.rates,
            _first_round=carry.round,
            _checksums=table_checksums(training),
            _spec=run.spec,
            _backend=run.placement.backend,
            _on_error=on_error,
            _shard_rows=problem.source.layout.counts,
        )
        return enforce(report, finish(state), on_error)


@entry_point
def step(
    state: State,
    bins: Bins,
    y: Any,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    *,
    eval_set: Any = None,
) -> tuple[State, StepInfo]:
    """Grow one round. Once early stopping has ended the fit, this changes nothing.

    Labels, weights and `base_margin` may change between steps. The bins, and the rows of the evaluation sets, must be
    those that `init` had.

    Args:
        state: From `init`, or from the last step.
        bins: Those that `init` had.
        y: The labels. This and the other arguments are as for `fit`.

    Returns:
        The next state, which has the same shapes, and the round's number and scores.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> bins = jboost.bin_features(X)
        >>> state = jboost.init(stump, bins, y)
        >>> state, info = jboost.step(state, bins, y)
        >>> jboost.predict(state.model, [[6.0]]).tolist()
        [4.0]
    """
    check_bins(bins)
    (outputs, n_rows), objective = state._carry.sums.shape, state.model.objective
    bins = dataclasses.replace(bins, _layout=devices_for(bins, None))
    if (bins._layout.capacity, bins.shape[1]) != (n_rows, state.model.n_features):
        raise ValueError(f"bins has shape {bins.shape}, but the state was made for {(n_rows, state.model.n_features)}")
    if (base_margin is not None) != state._spec.has_base_margin:
        raise ValueError("base_margin must be given to both init and step, or to neither")
    with Processes(bins._layout.mesh).failing_together():
        targets = read_targets(objective, bins._layout, y, sample_weight, base_margin, qid)
        sets = read_eval_sets(eval_set, bins._schema, objective, targets)
    if objective.n_outputs(targets.labels.shape) != outputs:
        raise ValueError(f"y has shape {targets.labels.shape}, but the state was made for {outputs} outputs")
    given = {name: evaluation.targets.layout.capacity for name, evaluation in sets.items()}
    expected = {name: sums.shape[1] for name, sums in zip(state._spec.set_names, state._carry.eval_sums)}  # type: ignore[union-attr]
    if given != expected:
        raise ValueError(f"eval_set has the sets and rows {given}, but init had {expected}")
    config, in_order = state._config, tuple(sets[name] for name in expected)
    shapes = [own.targets.shapes() for own in in_order]
    objective, metrics = as_now(config.objective, config.metrics, targets.shapes(), shapes)
    state = dataclasses.replace(state, _config=dataclasses.replace(config, objective=objective, metrics=metrics))
    state, info, report = _step(state, bins._matrix, targets, in_order)
    state = dataclasses.replace(state, _config=config)  # so that it keeps its structure as a carry
    return enforce(report, (state, info), state._on_error)


@bounded_jit()
def _step(
    state: State, bins: BinMatrix, targets: Targets, sets: tuple[Evaluation, ...]
) -> tuple[State, StepInfo, Report]:
    config, spec, round = state._config, state._spec, state._carry.round
    report = require(round < config.end_round, round, "All {value} rounds are grown. Give init a larger n_rounds.")
    report += targets.report(config.objective)
    for name, evaluation in zip(spec.set_names, sets):
        report += evaluation.report(config.objective, config.metrics).about(f"{name}'s ")
    training = Training(config, state._constraints, bins, targets, sets, state.model.intercept)
    for name, own, first in zip(("bins", *spec.set_names), table_checksums(training), state._checksums):
        message = f"step got other rows in {name} than init did, so the state's margins do not belong to them"
        report += require(own == first, 0, f"{message}. Call init with init_model=state.model for new rows.")
    rate = state._rates[round - state._first_round][None]
    chunk = scan_rounds(training, state._carry, rate, recorder=KeepTrees(), may_end_early=False, backend=state._backend)
    model, carry = with_chunk(training, chunk, state.model, spec), chunk.carry
    latest = jax.tree.map(lambda scores: scores[carry.round - 1], model.history)
    new_routes = jax.tree.map(lambda x: jnp.asarray(x)[round], model._forest.routes)
    report += check_cuts(dict(zip(spec.set_names, sets)), new_routes)
    done = ~carry.is_live(config)
    report += final_checks(training, carry, RootMaxima.of(model._forest.gain, model._forest.cover), done)
    model, info, report = targets.layout.replicate((model, StepInfo(round, latest, done), report))
    return dataclasses.replace(state, model=model, _carry=carry), info, report
