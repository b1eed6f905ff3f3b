"""`fit`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.bins import Bins
from jboost._errors import OnError, Report, check_choice, enforce, warn
from jboost._kernels import BackendName
from jboost._model import Model
from jboost._params import Params, as_params
from jboost._settings import capacity_of
from jboost._train.data import Targets, read_training_data
from jboost._train.round import make_round
from jboost._train.state import State, first_state, for_compilation
from jboost._transforms import is_traced


def fit(
    params: Params | Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    base_margin: Any = None,
    key: Array | None = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> Model:
    """Fits gradient-boosted trees. A pure function: it works under `jit` and `vmap`.

    Args:
        params: A `Params`, or a dict of XGBoost parameters.
        X: `[rows, features]`, or the result of `bin_features`. NaN is missing.
        y: `[rows]`, or `[rows, targets]`.
        sample_weight: `[rows]`, not negative.
        base_margin: Where each row's margin starts, in place of the intercept.
        key: Overrides `params.seed`.
        backend: "auto" takes the fastest kernels that are present, "tuned" raises where native ones are missing, and
            "reference" is plain JAX.
        on_error: What bad values in arrays lead to: "raise", or "nan" for a model that predicts NaN.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params, key = for_compilation(as_params(params), key)
    bins, targets, chosen = read_training_data(params, X, y, sample_weight, base_margin, None, backend, key)
    state, report = first_state(params, bins, targets, key, chosen, on_error)
    if not is_traced(report):
        enforce(report, (), on_error)
    model, late_report, any_split = _run(state, bins, targets)
    model = enforce(report + late_report, model, on_error)
    if not is_traced(any_split) and on_error == "raise" and not any_split:
        warn(
            "No tree split, so the model predicts a constant. Check that the features and labels vary, and that "
            "min_child_weight and gamma suit the scale of the weights."
        )
    return model


@jax.jit
def _run(state: State, bins: Bins, targets: Targets) -> tuple[Model, Report, Array]:
    boost = make_round(state, bins, targets)
    state, _ = lax.scan(lambda state, _: (boost(state), None), state, length=capacity_of(state._params.n_rounds))
    return state.model, state._report(), jnp.any(state.model._forest.routes.left[..., 0] >= 0)
