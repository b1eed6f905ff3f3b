"""`init` and `step`: boosting one round at a time, inside the user's own loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jax import Array

from jboost._data.bins import Bins, check_bins
from jboost._errors import OnError, Report, check_choice, enforce, require
from jboost._kernels import BackendName
from jboost._params import Params, as_params
from jboost._train.data import Targets, read_targets, read_training_data
from jboost._train.round import make_round
from jboost._train.state import State, first_state, for_compilation


class StepInfo(NamedTuple):
    """What `step` reports about the round that it grew."""

    round: Array  # counted from 0


def init(
    params: Params | Mapping[str, Any],
    bins: Bins,
    y: Any,
    *,
    sample_weight: Any = None,
    base_margin: Any = None,
    key: Array | None = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> State:
    """The state before the first round, with room for `params.n_rounds`. The arguments are those of `fit`."""
    check_choice("on_error", on_error, ("raise", "nan"))
    check_bins(bins)
    params, key = for_compilation(as_params(params), key)
    bins, targets, chosen = read_training_data(params, bins, y, sample_weight, base_margin, None, backend, key)
    state, report = first_state(params, bins, targets, key, chosen, on_error)
    return enforce(report, state, on_error)


def step(
    state: State, bins: Bins, y: Any, sample_weight: Any = None, base_margin: Any = None
) -> tuple[State, StepInfo]:
    """Grows one round. Labels, weights and `base_margin` may change between steps; the bins must not."""
    check_bins(bins)
    outputs, n_rows = state._sums.shape
    if bins.shape != (n_rows, state.model.n_features):
        raise ValueError(f"bins has shape {bins.shape}, but the state was made for {(n_rows, state.model.n_features)}")
    if (base_margin is not None) != state._has_base_margin:
        raise ValueError("base_margin must be given to both init and step, or to neither")
    targets = read_targets(state.model.objective, n_rows, y, sample_weight, base_margin, None)
    if state.model.objective.n_outputs(targets.labels.shape) != outputs:
        raise ValueError(f"y has shape {targets.labels.shape}, but the state was made for {outputs} outputs")
    state, info, report = _step(state, bins, targets)
    return enforce(report, state, state._on_error), info


@jax.jit
def _step(state: State, bins: Bins, targets: Targets) -> tuple[State, StepInfo, Report]:
    round = state.model.n_rounds
    has_room = require(round < state._last_round, round, "All {value} rounds are grown. Give init a larger n_rounds.")
    report = has_room + targets.report(state.model.objective)
    state = make_round(state, bins, targets)(state)
    return state, StepInfo(round), report + state._report()
