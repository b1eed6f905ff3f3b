"""`fit`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jax import Array
from jax.sharding import Mesh

from jboost._errors import OnError, check_choice, enforce, explaining_memory, warn
from jboost._io.files import FilePath
from jboost._kernels import BackendName
from jboost._meshes import ignoring_current_mesh, uncommitted
from jboost._model import Model
from jboost._params import Params
from jboost._train.checkpoint import Checkpoint, Keeper, as_checkpoint
from jboost._train.loop import Status, run
from jboost._train.optimizer import check_optimizer
from jboost._train.problem import read_problem
from jboost._train.state import first_state
from jboost._transforms import is_traced

if TYPE_CHECKING:
    import optax


@ignoring_current_mesh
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
    mesh: Mesh | None = None,
    checkpoint: Checkpoint | FilePath | None = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Model:
    """Fits gradient-boosted trees. A pure function: it works under `jit`, `vmap` and `grad`.

    Args:
        params: A `Params`, or a dict of XGBoost parameters.
        X: `[rows, features]`, its chunks, or the result of `bin_features`. NaN is missing.
        y: `[rows]`, or `[rows, targets]`.
        sample_weight: `[rows]`, not negative.
        base_margin: Where each row's margin starts, in place of the intercept.
        qid: Each row's query, for ranking, in any order.
        eval_set: A list or dict of `(X, y)` or `EvalSet`, scored in every round. Early stopping watches the last
            metric on the last set.
        key: Overrides `params.seed`.
        init_model: A model to add `params.n_rounds` more rounds to.
        optimizer: An optax transformation of the per-row gradients, applied before each round's trees.
        mesh: Devices to divide the rows among, along its axis "rows" or else its last. Other axes divide `vmap` lanes
            and outputs. Across processes, each passes its own rows. By default, the mesh that `X` lies on, if any.
        checkpoint: A `Checkpoint` or its path. An eager fit writes its progress there, and goes on from what it finds.
        backend: "auto" takes the fastest kernels that are present, "tuned" raises where native ones are missing, and
            "reference" is plain JAX.
        on_error: What bad values in arrays lead to: "raise", or "nan" for a model that predicts NaN.
        progress: Whether an eager fit shows a bar. By default it does in a terminal or a notebook, if it is long.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    check_optimizer(optimizer)
    checkpoint = as_checkpoint(checkpoint)
    with explaining_memory():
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
            mesh=mesh,
            backend=backend,
        )
        state, report = first_state(problem, optimizer, on_error)
        keeper = None if checkpoint is None else Keeper(checkpoint, state, problem.data)
        state, status = run(state, problem.data, report, progress, keeper)
    model = enforce(status.report, state.model, on_error)
    if problem.data.targets.layout.mesh is not None and not is_traced(model):
        model = uncommitted(model)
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
