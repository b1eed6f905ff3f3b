"""`shap_values`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.tables import arrays_among
from jboost._distributed.entry import unguarded
from jboost._jax.checks import Report, enforce, require
from jboost._jax.host import fetch, is_eager_on_one_device, on_device_of
from jboost._jax.transforms import any_in_batch, fold_batch
from jboost._kernels.backend import Backend, BackendName, choose_backend
from jboost._kernels.shapley import MAX_DEPTH, SUM_BITS, Odds, ShapleyTrees, shapley
from jboost._kernels.tables import DenseTable, PaddedRows, Table
from jboost._model.margins import add_intercept
from jboost._model.model import Model, check_constant_leaves, read_model
from jboost._model.padded import kept_with, padded_model
from jboost._numerics.exact import exact_sum, exponent, times_power_of_two
from jboost._predict.blocks import by_blocks, by_host_blocks, goes_by_host
from jboost._predict.paths import Paths, at, node_numbers, one_if_grown, trees_in_use
from jboost._predict.predict import margins_for, rounds_to_use, table_for
from jboost._predict.walk import fold_rows
from jboost._programs.capacity import block_capacity
from jboost._programs.program import Program

CELLS_AT_ONCE = 2**25  # of the result, which the kernels hold in 64 bits


@unguarded
def shap_values(
    model: Model,
    X: Any,
    *,
    base_margin: Any = None,
    n_rounds: int | Array | None = None,
    backend: BackendName = "auto",
) -> Array:
    """Divides each row's margin among its features, by exact path-dependent TreeSHAP.

    The values are those of XGBoost's `pred_contribs`. They have no derivative. Trees may be up to 1,024 deep.

    Args:
        model: From `fit`.
        X: `[rows, features]`.
        base_margin: Takes the place of the intercept in the bias.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.
        backend: As for `fit`.

    Returns:
        `[rows, features + 1]`, or `[rows, outputs, features + 1]` for several outputs. The last entry is the bias: the
        mean margin, weighted by cover. A row's entries add up to its margin.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.shap_values(model, [[6.0]]).round(3).tolist()
        [[2.0, 2.0]]

    References:
        Lundberg et al., "From local explanations to global understanding with explainable AI for trees", 2020.
    """
    model = read_model(model)
    check_constant_leaves(model, "shap_values")
    table = table_for(model, X)
    margins = margins_for(model, X, base_margin, table.shape[0])
    rounds = rounds_to_use(model, n_rounds)
    sizes = model._sizes
    inputs = (arrays_among(X, base_margin), table, model.leaf_values)
    chosen = choose_backend(backend, inputs)
    true_sizes = np.array([(sizes.rounds * sizes.parallel).bit_length(), model.n_features], np.int32)
    if not is_eager_on_one_device(model, table, margins, rounds):
        chosen = dataclasses.replace(chosen, elsewhere=True)
        explainer, report = _prepare(model, rounds, true_sizes, backend=chosen)
        return enforce(report, _explain(explainer, table, margins, backend=chosen))

    def prepare() -> Explainer:
        padded = padded_model(model, chosen, features)
        explainer, report = _prepare(
            padded, padded.best_round + 1 if rounds is None else rounds, true_sizes, backend=chosen
        )
        return enforce(fetch(report), explainer)

    with on_device_of(inputs) as finish:
        features = block_capacity(table.shape, 1, chosen.device)[1]
        explain = functools.partial(_explain, kept_with(model, ("shap", chosen, rounds), prepare), backend=chosen)
        if not goes_by_host(table):
            return finish(explain(table, margins))
        values = by_host_blocks(explain, table, margins, sizes.outputs * features, chosen)
        return finish(np.concatenate([values[..., : model.n_features], values[..., -1:]], axis=-1))


class Explainer(NamedTuple):
    """What no row changes, by output."""

    trees: ShapleyTrees
    shift: Array  # int32: the kernels count in units of 2**-shift
    mean: Array  # of the trees' sums
    intercept: Array
    sound: Array  # 1, or NaN


@Program
def _prepare(model: Model, n_rounds: Array | None, true_sizes: Array, *, backend: Backend) -> tuple[Explainer, Report]:
    """`true_sizes` has the bits of the number of an output's trees, and the number of features."""
    model, (rounds, outputs, parallel, nodes, _) = lax.stop_gradient(model), model._sizes
    trees, cover = jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(outputs, rounds * parallel, *x.shape[3:]),
        (trees_in_use(model, n_rounds), model._forest.cover),
    )
    odds, reach = _odds(trees, cover)
    mean = exact_sum((reach * trees.values).reshape(outputs, -1).T)

    # Whole numbers would hide NaN, so the mean, which every leaf enters, brings it back.
    sound = jnp.where(jnp.isfinite(mean), one_if_grown(model, n_rounds), jnp.nan)
    leaves = jnp.where(jnp.isfinite(mean)[:, None, None], trees.values, 0)
    shift = SUM_BITS - true_sizes[0] - exponent(jnp.abs(leaves).max(axis=(1, 2), initial=0))
    odds = odds._replace(value=times_power_of_two(leaves, shift[:, None, None]))

    report = Report()
    if nodes // 2 > MAX_DEPTH:
        depth = trees.depth.max(initial=0)
        report = require(depth <= MAX_DEPTH, depth, f"A tree is {{value}} deep, but shap_values takes {MAX_DEPTH}")
    return Explainer(ShapleyTrees.of(trees.routes, odds, true_sizes[1]), shift, mean, model.intercept, sound), report


@Program
def _explain(explainer: Explainer, table: Table, base_margin: Array | None, *, backend: Backend) -> Array:
    (rows, features), outputs = table.shape, len(explainer.mean)
    explain = fold_rows(fold_batch(functools.partial(backend.run, shapley)))

    def of_block(block: DenseTable) -> Array:
        return times_power_of_two(explain(block, explainer.trees), -explainer.shift[:, None, None]).transpose(2, 0, 1)

    with jax.named_scope("shap"):
        parts = (
            of_block(table)
            if isinstance(table, PaddedRows)
            else by_blocks(of_block, table, CELLS_AT_ONCE // (outputs * features))
        )
    bias = add_intercept(
        jnp.broadcast_to(explainer.mean[:, None], (outputs, rows)), explainer.intercept, lax.stop_gradient(base_margin)
    )
    values = jnp.concatenate([parts, bias.T[..., None]], axis=-1) * explainer.sound[None, :, None]
    return values[:, 0] if outputs == 1 else values


def _odds(trees: Paths, cover: Array) -> tuple[Odds, Array]:
    """Also returns each node's share of its root's cover. A split with no cover below it divides evenly."""
    routes, parent = trees.routes, trees.parent
    on_left, on_right = (jnp.maximum(at(cover, routes.left + side), 0) for side in (0, 1))
    covered = (routes.left >= 0) & (on_left + on_right != 0)
    left_share, right_share = (
        jnp.where(covered, side / jnp.where(covered, on_left + on_right, 1), 0.5) for side in (on_left, on_right)
    )
    nodes = node_numbers(parent)
    share = jnp.where(trees.depth > 0, jnp.where(trees.is_right, at(right_share, parent), at(left_share, parent)), 1)
    tested = jnp.where(trees.depth > 0, at(routes.feature, parent), -1)
    steps = jnp.minimum(trees.depth.max(initial=0), MAX_DEPTH)

    def climb(carry: Any) -> Any:
        step, node, reach, own_share, earlier = carry
        same, its_share = at(tested, node) == routes.feature, at(share, node)
        earlier = jnp.where(same & (earlier == 0), node, earlier)
        return step + 1, at(parent, node), reach * its_share, own_share * jnp.where(same, its_share, 1), earlier

    start = (jnp.int32(0), nodes, jnp.ones_like(share), jnp.ones_like(share), jnp.zeros_like(nodes))
    _, _, reach, own_share, earlier = lax.while_loop(lambda carry: any_in_batch(carry[0] < steps), climb, start)
    return Odds(right_share, own_share, earlier, trees.depth, trees.is_right, trees.values), reach
