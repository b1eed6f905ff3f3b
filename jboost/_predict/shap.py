"""`shap_values`, which divides a margin among the features."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, pad_axis
from jboost._data.tables import read_like
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce
from jboost._jax.host import fetch
from jboost._kernels.backend import Backend, BackendName
from jboost._kernels.routes import goes_right
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table
from jboost._model.model import Model
from jboost._model.prepared import kept_with, prepared_blocks, tree_blocks
from jboost._numerics.topology import at
from jboost._predict.blocks import by_host_blocks, goes_by_host
from jboost._predict.coalitions import values_by_coalitions
from jboost._predict.encoded import by_feature, encoded, mixes_sources, players_of, through_encoder
from jboost._predict.explainer import BlockExplainer, Explainer, OutputTrees, prepare, prepare_model, true_sizes_of
from jboost._predict.paths import one_if_grown
from jboost._predict.query import Query
from jboost._programs.capacity import block_capacity
from jboost._programs.placement import Placement
from jboost._programs.program import Program


@unguarded
def shap_values(
    model: Model,
    X: Any,
    *,
    background: Any = None,
    base_margin: Any = None,
    n_rounds: int | Array | None = None,
    backend: BackendName = "auto",
) -> Array:
    """Divide each row's margin among its features, by exact path-dependent TreeSHAP.

    The values are those of XGBoost's `pred_contribs`. They have no derivative. Trees may be up to 1,024 deep.

    Args:
        model: From `fit`.
        X: `[rows, features]`.
        background: A table whose rows stand in for the features that are left out, in the place of the trees' cover.
            That gives interventional SHAP values, and takes as long for each of its rows as the others do in all.
            A model that splits on columns made from several of yours, as most of `auto_fit`'s do, needs one. With many
            features, its values are then estimated by seeded sampling.
        base_margin: Takes the place of the intercept in the bias.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.
        backend: As for `fit`.

    Returns:
        `[rows, features + 1]`, or `[rows, outputs, features + 1]` for several outputs. The last entry is the bias: the
        mean margin, weighted by cover or over the background. A row's entries add up to its margin.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.shap_values(model, [[6.0]]).round(3).tolist()
        [[2.0, 2.0]]

    References:
        Lundberg et al., "From local explanations to global understanding with explainable AI for trees", 2020.
    """
    query = Query.read(model, X, base_margin, n_rounds, backend)
    model, table, margins, rounds, placement = query
    others = None if background is None else read_like(background, model._schema, "background")
    if others is not None and not others.shape[0]:
        raise ValueError("background must have at least one row")
    if mixes_sources(model):
        if others is None:
            raise ValueError(
                "The model splits on columns that are made from several of yours, so its SHAP values need rows to "
                "compare with. Pass about 100 typical ones as background=."
            )
        return values_by_coalitions(model, rounds, table, margins, others, backend)
    players = players_of(model)
    if model._encoder is None:
        return _of_trees(query, others, players)
    query = query._replace(placement=Placement.of_model(backend, placement.inputs, (model, margins, rounds, others)))
    others = None if others is None else encoded(query, others)._values

    def of_trees(trees: Model, X: Any, base_margin: Any) -> Array:
        return _of_trees(Query.read(trees, X, base_margin, rounds, backend), others, players)

    width = model.n_outputs * model._inner.n_features
    return through_encoder(of_trees, query, functools.partial(by_feature, model), width)


def _of_trees(query: Query, background: Any, players: AnyArray) -> Array:
    """Compute SHAP values in the trees' own columns."""
    model, table, margins, rounds, placement = query
    chosen = placement.backend
    if background is not None:
        values, report = _against_background(model, rounds, table, margins, background, players, placement.anywhere)
        return enforce(report, values)
    if model._forest.linear is not None or not placement.is_eager:
        explainer, report = prepare_model(model, rounds, players, placement.anywhere)
        return enforce(report, _explain(explainer, table, margins, backend=placement.anywhere))

    def prepare_padded() -> Explainer:
        arrays = prepared_blocks(model, rounds, chosen), model.intercept, np.float32(1), true_sizes_of(model)
        explainer, report = prepare(*arrays, pad_axis(players, features), backend=chosen)
        return enforce(fetch(report), explainer)

    with placement.on_device() as finish:
        features = block_capacity(table.shape, 1, chosen.device)[1]
        explain = functools.partial(
            _explain, kept_with(model, ("shap", chosen, rounds), prepare_padded), backend=chosen
        )
        if not goes_by_host(table):
            return finish(explain(table, margins))
        values = by_host_blocks(explain, table, margins, model.n_outputs * features, chosen)
        return finish(np.concatenate([values[..., : model.n_features], values[..., -1:]], axis=-1))


@Program
def _explain(explainer: Explainer, table: Table, base_margin: Array | None, *, backend: Backend) -> Array:
    values = explainer.values(table, base_margin, backend)
    return values[:, 0] if values.shape[1] == 1 else values


@bounded_jit(static_argnames="backend")
def _against_background(
    model: Model,
    n_rounds: Array | None,
    table: Table,
    base_margin: Array | None,
    background: Any,
    players: Array,
    backend: Backend,
) -> tuple[Array, Report]:
    """Average SHAP values over background rows. An unknown feature takes such a row's branch, as if all cover did."""
    model, background = lax.stop_gradient((model, background))
    blocks = [OutputTrees.of(block, players) for block in tree_blocks(model, n_rounds)]

    def against(row: Array, block: OutputTrees) -> BlockExplainer:
        trees = block.trees
        right = jax.vmap(jax.vmap(goes_right))(row[trees.routes.feature][..., None], trees.routes)[..., 0]
        cover = (at(right, trees.parent) == trees.is_right).astype(jnp.float32)
        return BlockExplainer.of(block._replace(cover=cover), true_sizes_of(model), row)

    def add(total: Array, number: Array) -> tuple[Array, None]:
        row = background.dense(number, 1)[0] if isinstance(background, SparseRows) else background[number]
        explainer = Explainer.of(
            tuple(against(row, block) for block in blocks), model.intercept, one_if_grown(model, n_rounds)
        )
        # A running mean keeps float32's precision over many rows.
        return total + (explainer.values(table, base_margin, backend) - total) / (number + 1).astype(jnp.float32), None

    start = jnp.zeros((table.shape[0], model.n_outputs, model.n_features + 1), jnp.float32)
    values = lax.scan(add, start, jnp.arange(background.shape[0], dtype=jnp.int32))[0]
    return values[:, 0] if model.n_outputs == 1 else values, sum((block.check_depth() for block in blocks), Report())
