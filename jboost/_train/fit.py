"""`fit`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jboost._base.errors import check_choice, explaining_memory, warn
from jboost._base.files import FilePath
from jboost._base.settings import UpTo, capacity_of
from jboost._config.params import Params
from jboost._data.precision import may_be_wrapped
from jboost._distributed.entry import entry_point
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import OnError, Report, enforce
from jboost._jax.host import on_device_of
from jboost._jax.transforms import is_eager
from jboost._kernels.backend import Backend, BackendName
from jboost._model.model import Model
from jboost._predict.predict import check_wrapping
from jboost._train.assembly import ModelSpec
from jboost._train.callbacks import Callback, Callbacks
from jboost._train.checkpoint import Checkpoint, as_checkpoint, with_rules_of
from jboost._train.evaluation import by_name, check_cuts
from jboost._train.loop import scan_rounds
from jboost._train.problem import read_problem
from jboost._train.progress import ProgressBar
from jboost._train.round import Round
from jboost._train.start import start
from jboost._train.state import Carry, Training
from jboost._train.stretches import run_stretches
from jboost._train.target_encoding import encode_targets
from jboost._train.verdict import Roots, verdict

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
    checkpoint, told = as_checkpoint(checkpoint), Callbacks(callbacks, progress)
    with explaining_memory():
        params = with_rules_of(checkpoint, params, X, mesh)
        params, X, eval_set, with_encoder = encode_targets(params, X, y, sample_weight, qid, eval_set, init_model, mesh)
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
            capacity=capacity,
            optimizer=optimizer,
            mesh=mesh,
            backend=backend,
        )
        bar = ProgressBar(capacity_of(problem.params.n_rounds), False if told.print_every else progress)
        with on_device_of(problem.inputs) as finish, bar:
            if is_eager(problem.inputs) and (result := run_stretches(problem, on_error, checkpoint, bar, told)):
                model = enforce(result[1] + check_cuts(problem.sets, result[0]._forest.routes), result[0], on_error)
                if on_error == "raise":
                    _warn_if_useless(model)
                return finish(with_encoder(model))
    if checkpoint is not None:
        raise TypeError("A checkpoint is written from the host, so fit cannot take one under jit, vmap or grad")
    if told.given:
        raise TypeError("Callbacks run on the host, so fit cannot take them under jit, vmap or grad")
    training, carry, rates, spec, report = start(problem, eager=False)
    may_end_early = bool(problem.params.early_stopping_rounds) or isinstance(problem.params.n_rounds, UpTo)
    model, failure = _fit_traced(training, carry, rates, problem.init_model, spec, may_end_early, problem.backend)
    for name, given in by_name(eval_set).items():
        report += check_wrapping(model, given.X, f"{name}'s X") if may_be_wrapped(given.X) else Report()
    return with_encoder(enforce(report + failure + check_cuts(problem.sets, model._forest.routes), model, on_error))


@bounded_jit(static_argnums=(4, 5, 6))
def _fit_traced(
    training: Training,
    carry: Carry,
    rates: Array,
    earlier: Model | None,
    spec: ModelSpec,
    may_end_early: bool,
    backend: Backend,
) -> tuple[Model, Report]:
    """Under a transformation, all rounds are one program."""
    carry, outcomes = scan_rounds(Round(training, backend), carry, rates, lambda outcome: outcome, may_end_early)
    model = spec.first_model(training.config.objective, training.intercept, earlier, jnp)
    model = spec.with_rounds(model, outcomes, carry.round, carry.best.round)
    model = model if carry.dropout is None else carry.dropout.weighted(model)
    return training.targets.layout.replicate((model, verdict(carry, Roots.of(outcomes.gain, outcomes.cover), training)))


def _warn_if_useless(model: Model) -> None:
    if not (model._forest.routes.left[..., 0] >= 0).any():
        warn(
            "No tree split, so the model predicts a constant. Check that the features and labels vary, and that "
            "min_child_weight and gamma suit the scale of the weights."
        )
