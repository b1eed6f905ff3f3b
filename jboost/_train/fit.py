"""`fit`, which trains one model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jax import Array
from jax.sharding import Mesh

from jboost._base.settings import capacity_of
from jboost._common.errors import check_choice, explaining_memory, warn
from jboost._common.files import FilePath
from jboost._config.params import Params
from jboost._data.precision import may_be_wrapped
from jboost._distributed.entry import entry_point
from jboost._jax.checks import OnError, Report, enforce
from jboost._kernels.backend import BackendName
from jboost._model.model import Model
from jboost._predict.query import check_wrapping
from jboost._train.callbacks import Callback, Callbacks
from jboost._train.checkpoints.checkpoint import Checkpoint, as_checkpoint, with_rules_of
from jboost._train.evaluation import EvalSet, by_name, check_cuts
from jboost._train.growing import Observers, grow_model
from jboost._train.problem import read_problem
from jboost._train.progress import ProgressBar
from jboost._train.statistics.encoding import encode_for_fit

if TYPE_CHECKING:
    import optax


@entry_point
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
    capacity: int | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    mesh: Mesh | None = None,
    checkpoint: Checkpoint | FilePath | None = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
    callbacks: Callback | Sequence[Callback] | None = None,
    progress: bool | int | None = None,
) -> Model:
    """Fit gradient-boosted trees. This is a pure function, so it works under `jit`, `vmap` and `grad`.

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
        capacity: Reserves this many rounds in all. The model then keeps its shapes when training goes on, so that it
            can be the carry of a `lax.scan`.
        optimizer: An optax transformation of the per-row gradients, applied before each round's trees.
        mesh: Devices to divide the rows among, along its axis "rows" or else its last. Other axes divide the batch
            of a `vmap` and the outputs. Across processes, each passes its own rows. By default, the mesh that
            `X` lies on, if any.
        checkpoint: A `Checkpoint` or its path. An eager fit writes its progress there, and goes on from what it finds.
        backend: "auto" takes the fastest kernels that are present, "tuned" raises where native ones are missing, and
            "reference" is plain JAX.
        on_error: What bad values in arrays lead to: "raise", or "nan" for a model that predicts NaN.
        callbacks: For an eager fit. Each is called as `f(round, scores)` for every round, where `scores[set][metric]`
            is a float. If one returns True, that round is the model's last.
        progress: Whether an eager fit shows a bar. By default it does in a terminal or a notebook, if it is long. A
            number n prints the scores every n rounds instead.

    Returns:
        A model whose trees have the capacity for `params.n_rounds`, and whose `history` has that length,
        unless `capacity` says otherwise.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> jboost.fit({"n_rounds": 10, "max_depth": 1}, X, y)
        Model(reg:squarederror, 1 features, 10 rounds, 10 splits)
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    checkpoint, listeners = as_checkpoint(checkpoint), Callbacks(callbacks, progress)
    with explaining_memory():
        params = with_rules_of(checkpoint, params, X, mesh)
        encoding = encode_for_fit(params, X, y, sample_weight, qid, eval_set, init_model, mesh)
        problem = read_problem(
            encoding.params,
            EvalSet(encoding.X, y, sample_weight, base_margin, qid),
            eval_set=encoding.eval_set,
            key=key,
            init_model=init_model,
            capacity=capacity,
            optimizer=optimizer,
            mesh=mesh,
            backend=backend,
        )
        is_eager = problem.placement.is_eager
        if not is_eager and checkpoint is not None:
            raise TypeError("A checkpoint is written from the host, so fit cannot take one under jit, vmap or grad")
        if not is_eager and listeners.given:
            raise TypeError("Callbacks run on the host, so fit cannot take them under jit, vmap or grad")
        bar = ProgressBar(capacity_of(problem.params.n_rounds), False if listeners.print_every else progress)
        with problem.placement.on_device() as finish, bar:
            model, report = grow_model(problem, on_error, Observers(listeners, bar, checkpoint))
            report += check_cuts(problem.sets, model._forest.routes)
            for name, given in by_name(encoding.eval_set).items():
                report += check_wrapping(model, given.X, f"{name}'s X") if may_be_wrapped(given.X) else Report()
            model = enforce(report, model, on_error)
            if is_eager and on_error == "raise" and not model._forest.has_splits:
                warn(
                    "No tree split, so the model predicts a constant. Check that the features and labels vary, and "
                    "that min_child_weight and gamma suit the scale of the weights."
                )
            return finish(encoding.finish(model))
