"""`fit`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jax import Array

from jboost._errors import OnError, check_choice, enforce, warn
from jboost._kernels import BackendName
from jboost._model import Model
from jboost._params import Params
from jboost._train.loop import Status, run
from jboost._train.optimizer import check_optimizer
from jboost._train.problem import read_problem
from jboost._train.state import first_state
from jboost._transforms import is_traced

if TYPE_CHECKING:
    import optax


def fit(
    params: Params | Mapping[str, Any],
    X: Any,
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
    progress: bool | None = None,
) -> Model:
    """Fits gradient-boosted trees. A pure function: it works under `jit`, `vmap` and `grad`.

    Args:
        params: A `Params`, or a dict of XGBoost parameters.
        X: `[rows, features]`, or the result of `bin_features`. NaN is missing.
        y: `[rows]`, or `[rows, targets]`.
        sample_weight: `[rows]`, not negative.
        base_margin: Where each row's margin starts, in place of the intercept.
        qid: Each row's query, for ranking, in any order.
        eval_set: A list or dict of `(X, y)` or `EvalSet`, scored in every round. Early stopping watches the last
            metric on the last set.
        key: Overrides `params.seed`.
        init_model: A model to add `params.n_rounds` more rounds to.
        optimizer: An optax transformation of the per-row gradients, applied before each round's trees.
        backend: "auto" takes the fastest kernels that are present, "tuned" raises where native ones are missing, and
            "reference" is plain JAX.
        on_error: What bad values in arrays lead to: "raise", or "nan" for a model that predicts NaN.
        progress: Whether an eager fit shows a bar. By default it does in a terminal or a notebook, if it is long.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    check_optimizer(optimizer)
    problem = read_problem(
        params,
        X,
        y,
        sample_weight=sample_weight,
        base_margin=base_margin,
        qid=qid,
        eval_set=eval_set,
        key=key,
        init_model=init_model,
        backend=backend,
    )
    state, report = first_state(problem, optimizer, on_error)
    if not is_traced(report):
        enforce(report, (), on_error)  # before the work, not after
    state, status = run(state, problem.data, progress)
    model = enforce(report + status.report, state.model, on_error)
    if not is_traced(status) and on_error == "raise":
        _warn_if_useless(status)
    return model


def _warn_if_useless(status: Status) -> None:
    if not status.any_split:
        warn(
            "No tree split, so the model predicts a constant. Check that the features and labels vary, and that "
            "min_child_weight and gamma suit the scale of the weights."
        )
    elif int(status.best_round) < 0:
        warn("The metric for early stopping was NaN in every round, so predict uses no tree. Check the eval_set.")
