"""`refit`, which gives a model's trees new leaves."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.combinations import refuse_conflicts
from jboost._columns.exact_thresholds import ExactThresholds
from jboost._common.errors import check_choice
from jboost._config.device import find_device, moved
from jboost._config.params import Params, as_params
from jboost._config.plan import Plan, TreeCapacity
from jboost._data.arrays import by_output, by_row
from jboost._data.tables import arrays_among
from jboost._distributed.entry import entry_point
from jboost._distributed.layout import Layout
from jboost._distributed.meshes import uncommitted
from jboost._forest.nodes import Routes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import OnError, Report, enforce, require
from jboost._kernels.backend import Backend, BackendName
from jboost._kernels.grower.gain import bounded_step, newton_step, score_at
from jboost._kernels.grower.growing import Penalties
from jboost._kernels.tables import Table
from jboost._model.margins import add_intercept, add_trees
from jboost._model.model import Model, check_base_margin, check_constant_leaves, check_no_encoder, read_model
from jboost._numerics.exact import exact_segment_sum, sum_in_order
from jboost._numerics.topology import at, subtree_sums
from jboost._predict.query import table_for
from jboost._predict.walk import leaves_of
from jboost._programs.placement import Placement
from jboost._tables.frames import check_indexes
from jboost._train.config import Config, Hyperparameters
from jboost._train.runner.penalties import penalties_by_tree
from jboost._train.targets import Targets, read_targets


@entry_point
def refit(
    model: Model,
    X: Any,
    y: Any,
    *,
    params: Params | Mapping[str, Any],
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> Model:
    """Find new leaf values for a model's splits, round by round, as XGBoost's updater `refresh` does.

    A leaf that no row reaches gets 0. Derivatives flow through the values, as they do through those of `fit`.

    Args:
        model: Its splits, intercept and best round stay. One of LightGBM's gets the intercept of these rows.
        X: `[rows, features]`, as for `predict`. All rows are used.
        y: As for `fit`.
        params: Its objective, rate and penalties on leaves count. A dict without an objective means the model's.
        sample_weight: As for `fit`.
        base_margin: As for `fit`.
        qid: As for `fit`.
        backend: As for `fit`.
        on_error: As for `fit`.

    Returns:
        The model with the leaves, cover and gains of these rows, and no history, report or out-of-fold predictions.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.refit(jboost.fit(stump, X, y), X, np.arange(8.0), params=stump)
        >>> jboost.predict(model, [[0.0], [7.0]]).tolist()
        [1.5, 5.5]
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    model = read_model(model)
    check_constant_leaves(model, "refit")
    check_no_encoder(model, "refit")
    check_base_margin(model, base_margin)
    check_indexes(X=X, y=y, sample_weight=sample_weight, base_margin=base_margin, qid=qid)
    if isinstance(params, Mapping):
        params = {"objective": model.objective} | Params._by_own_name(dict(params))
    params = as_params(params)._for_labels(y)
    params._check_single()
    refuse_conflicts(*params._features, "refit")
    device, table = find_device(params.device, None), table_for(model, X)
    if not table.shape[0]:
        raise ValueError("X must have at least one row")
    sizes, layout = model._sizes, Layout((table.shape[0],))
    params = params.replace(n_rounds=sizes.rounds)
    objective = params._objective()
    targets = read_targets(objective, layout, y, sample_weight, base_margin, qid)
    found = objective.name, objective.n_outputs(targets.labels.shape)
    if found != (expected := (model.objective.name, sizes.outputs)):
        raise ValueError(f"The model has the objective and outputs {expected}, but params and y have {found}")
    hyperparameters = Hyperparameters.of(params, None, np.int32(0), targets.shapes(), ())
    plan = Plan(TreeCapacity(1, 1, False), sizes.outputs, sizes.parallel, "uniform")
    config = hyperparameters.config(plan, plan.tree, model._schema, model.n_features)
    placement = Placement.of(backend, (device, arrays_among(X, y), table, targets, params, model), None, params.nthread)
    model, table, targets = jax.tree.map(lambda x: moved(jnp.asarray(x), device), (uncommitted(model), table, targets))
    result, report = _refit(model, table, targets, config, hyperparameters.rates, placement.anywhere)
    return enforce(hyperparameters.check() + report, result, on_error)


@bounded_jit(static_argnames="backend")
def _refit(
    model: Model, table: Table, targets: Targets, config: Config, rates: Array, backend: Backend
) -> tuple[Model, Report]:
    (rounds, outputs, parallel, nodes), objective = model._sizes.shape, config.objective
    gradients, quantiles = targets.bind_gradients(objective, backend), targets.bind_leaf_quantiles(objective, backend)
    if targets.base_margin is None and (
        model._schema.rules.source == "lightgbm" or model._schema.step(ExactThresholds).columns
    ):
        # LightGBM may have left its start in the leaves that are about to be replaced.
        model = dataclasses.replace(model, intercept=jnp.broadcast_to(targets.intercept(objective), (outputs,)))
    stacked = penalties_by_tree(config, targets, model.intercept, gradients)
    penalties = Penalties.unstack(stacked.reshape(outputs, parallel, 1, -1))
    by_leaf = jax.vmap(jax.vmap(lambda x, leaves: exact_segment_sum(x, leaves, nodes), (None, 0)))

    @jax.checkpoint
    def one_round(carry: tuple[Array, Any], item: tuple[Array, Routes, Array]) -> tuple[Any, tuple[Array, Array]]:
        (sums, biases), (round, routes, rate) = carry, item
        margins = add_intercept(sums, model.intercept, targets.base_margin)
        key = jax.random.fold_in(jax.random.wrap_key_data(config.key, impl="threefry2x32"), round)
        leaves = jnp.broadcast_to(leaves_of(backend, table, routes.packed()), (outputs, parallel, table.shape[0]))
        *pairs, biases = gradients(by_row(margins), key, biases)
        grad, hess = (by_leaf(by_output(x), leaves.astype(jnp.int32)) for x in pairs)
        if quantiles is None:
            weights = newton_step(grad, hess, penalties)
        else:
            weights = quantiles(margins, leaves, jnp.ones(leaves.shape, bool), nodes)
        rate = rate if config.output_rates is None else config.output_rates[:, None, None]
        values = jnp.clip(weights, -penalties.max_weight, penalties.max_weight) * (rate * (1 / parallel))
        is_grown = round < model.n_rounds
        values = jnp.where(is_grown & ~(hess <= 0), values, 0)
        totals = jnp.where(is_grown, jnp.stack([grad, hess], axis=-1), 0)
        return (add_trees(sums, values, leaves), biases), (values, totals)

    forest = model._forest
    routes = forest.padded().ensemble.sanitized(model.n_features).routes
    start = (jnp.zeros((outputs, table.shape[0]), jnp.float32), objective._first_biases())
    values, leaf_sums = lax.scan(one_round, start, (jnp.arange(rounds, dtype=jnp.int32), routes, rates))[1]
    gain, cover = _gain_and_cover(routes.left, *lax.stop_gradient((leaf_sums, penalties)))
    result = dataclasses.replace(
        model,
        history={},
        objective=objective._with_digest(None),
        _out_of_fold=None,
        report=None,
        _forest=forest.replace(
            values=forest.from_padded(values, of_leaves=True),
            gain=forest.from_padded(gain),
            cover=forest.from_padded(cover),
        ),
        _needs_base_margin=targets.base_margin is not None,
    )
    message = (
        "Gradients or leaf values became NaN or infinite in round {index}. Check the objective, or lower the rate."
    )
    return result, targets.report(objective) + require(jnp.isfinite(values), values, message)


def _gain_and_cover(left: Array, leaf_sums: Array, penalties: Penalties) -> tuple[Array, ...]:
    """Compute each node's gain and cover from its leaves' sums. Vector leaves add up theirs over the outputs."""
    groups, left = left.shape[1], jnp.broadcast_to(left, leaf_sums.shape[:-1])
    grad, hess = (subtree_sums(left, x) for x in jnp.unstack(leaf_sums, axis=-1))
    penalties = jax.tree.map(lambda x: x[None], penalties)
    score = score_at(bounded_step(grad, hess, penalties), grad, hess, penalties)
    results = jnp.where(left >= 0, at(score, left) + at(score, left + 1) - score, 0), hess
    return results if groups == left.shape[1] else tuple(sum_in_order(x.swapaxes(0, 1))[:, None] for x in results)
