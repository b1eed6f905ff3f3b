"""`init` and `step`: boosting one round at a time, inside the user's own loop."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax import Array

from jboost._data.bins import Bins, check_bins
from jboost._data.sources import devices_for
from jboost._errors import OnError, Report, check_choice, enforce, require
from jboost._kernels import BackendName
from jboost._meshes import ignoring_current_mesh
from jboost._model import Model
from jboost._params import Params
from jboost._processes import Processes
from jboost._train.data import read_targets
from jboost._train.evaluation import Scores, check_evaluations, read_eval_sets
from jboost._train.loop import Status
from jboost._train.optimizer import check_optimizer
from jboost._train.problem import Data, read_problem
from jboost._train.round import Round, remade_for_derivatives
from jboost._train.state import State, first_state

if TYPE_CHECKING:
    import optax


class StepInfo(NamedTuple):
    """What `step` reports about the round that it grew."""

    round: Array  # counted from 0
    scores: Scores  # by evaluation set and metric
    done: Array  # whether that was the last round, by n_rounds or by early stopping


@ignoring_current_mesh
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
    """The state before the first round, with room for `params.n_rounds`. The arguments are those of `fit`."""
    check_choice("on_error", on_error, ("raise", "nan"))
    check_bins(bins)
    check_optimizer(optimizer)
    problem = read_problem(
        params,
        bins,
        y,
        sample_weight=sample_weight,
        base_margin=base_margin,
        qid=qid,
        eval_set=eval_set,
        key=key,
        init_model=init_model,
        mesh=None,
        backend=backend,
    )
    state, report = first_state(problem, optimizer, on_error)
    return enforce(report, state, on_error)


@ignoring_current_mesh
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
    """Grows one round. Once early stopping has ended the fit, it changes nothing.

    Labels, weights and `base_margin` may change between steps. The bins, and the rows of the evaluation sets, must be
    those that `init` had.
    """
    check_bins(bins)
    (outputs, n_rows), objective = state._sums.shape, state.model.objective
    bins = dataclasses.replace(bins, _layout=devices_for(bins, None))
    if (bins._layout.room, bins.shape[1]) != (n_rows, state.model.n_features):
        raise ValueError(f"bins has shape {bins.shape}, but the state was made for {(n_rows, state.model.n_features)}")
    if (base_margin is not None) != state._has_base_margin:
        raise ValueError("base_margin must be given to both init and step, or to neither")
    with Processes(bins._layout.mesh).failing_together():
        targets = read_targets(objective, bins._layout, y, sample_weight, base_margin, qid)
        sets = read_eval_sets(eval_set, bins._schema, objective, targets)
    if objective.n_outputs(targets.labels.shape) != outputs:
        raise ValueError(f"y has shape {targets.labels.shape}, but the state was made for {outputs} outputs")
    given, expected = (
        {s.name: s.targets.layout.room for s in sets},
        {k: v.shape[1] for k, v in state._eval_sums.items()},
    )
    if given != expected:
        raise ValueError(f"eval_set has the sets and rows {given}, but init had {expected}")
    state, info, report = _step(state, Data(bins, targets, sets))
    return enforce(report, state, state._on_error), info


@jax.jit
def _step(state: State, data: Data) -> tuple[State, StepInfo, Report]:
    round, objective = state.model.n_rounds, state.model.objective
    report = require(state._rounds_left > 0, round, "All {value} rounds are grown. Give init a larger n_rounds.")
    report += data.targets.report(objective) + check_evaluations(state._params, objective, data.sets)
    state = remade_for_derivatives(Round(state, data))(state)
    status = Status.of(state)
    return state, StepInfo(round, status.latest, ~status.live), data.targets.layout.copy(report + status.report)
