"""`shap_interactions`, which divides a margin among pairs of features.

Two features' interaction is half the change in one's Shapley value when the other is always known instead of never.
The kernel for plain values gives both cases: at the other's splits, the z of `_kernels/shapley.py` is 0 or huge.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import enforce
from jboost._kernels.backend import Backend, BackendName
from jboost._kernels.shapley import ShapleyTrees
from jboost._kernels.tables import Table
from jboost._model.model import Model
from jboost._numerics.topology import at, doublings, parents_of
from jboost._predict.blocks import by_blocks
from jboost._predict.encoded import by_feature, mixes_sources, players_of, through_encoder
from jboost._predict.explainer import CELLS_AT_ONCE, BlockExplainer, Explainer, prepare_model
from jboost._predict.query import Query

ALWAYS_KNOWN, NEVER_KNOWN = 0, 1e15
MAX_CELLS = 2**30  # of the result


@unguarded
def shap_interactions(
    model: Model, X: Any, *, base_margin: Any = None, n_rounds: int | Array | None = None, backend: BackendName = "auto"
) -> Array:
    """Divide each row's margin among its features and their pairs, as XGBoost's `pred_interactions` does.

    Args:
        model: From `fit`.
        X: `[rows, features]`.
        base_margin: As for `shap_values`.
        n_rounds: As for `shap_values`.
        backend: As for `fit`.

    Returns:
        `[rows, features + 1, features + 1]`, with an axis of outputs after the rows if there are several. Each matrix
        is symmetric, and its rows add up to `shap_values`. The diagonal has the main effects, and last the bias.

    Examples:
        >>> X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 0, 0, 8]
        >>> model = jboost.fit({"n_rounds": 1, "learning_rate": 1, "reg_lambda": 0}, X, y)
        >>> jboost.shap_interactions(model, [[1, 1]])[0].round(3).tolist()
        [[2.0, 1.0, 0.0], [1.0, 2.0, 0.0], [0.0, 0.0, 2.0]]
    """
    query = Query.read(model, X, base_margin, n_rounds, backend)
    model, table = query.model, query.table
    if (cells := table.shape[0] * model.n_outputs * (model.n_features + 1) ** 2) > MAX_CELLS:
        raise ValueError(
            f"The interactions would be {cells:,} numbers, but the most is 2^30. Pass fewer rows at a time."
        )
    if mixes_sources(model):
        raise ValueError(
            "The model splits on columns that are made from several of yours, so its trees do not tell how yours "
            "interact. Use shap_values with a background."
        )
    players = players_of(model)
    if model._encoder is None:
        return _of_trees(query, players)

    def of_trees(trees: Model, X: Any, base_margin: Any) -> Array:
        return _of_trees(Query.read(trees, X, base_margin, query.n_rounds, backend), players)

    finish, width = functools.partial(by_feature, model, axes=2), model.n_outputs * model._inner.n_features**2
    return through_encoder(of_trees, query, finish, width)


def _of_trees(query: Query, players: AnyArray) -> Array:
    model, table, margins, rounds, placement = query
    explainer, report = prepare_model(model, rounds, players, placement.anywhere)
    return enforce(report, _interactions(explainer, table, margins, players, placement.anywhere))


@bounded_jit(static_argnames="backend")
def _interactions(
    explainer: Explainer, table: Table, base_margin: Array | None, players: Array, backend: Backend
) -> Array:
    (rows, features), outputs = table.shape, len(explainer.mean)
    diagonal, is_same = np.eye(features, dtype=bool)[None, None], players[:, None] == players[None]
    parents = [parents_of(own.trees.routes.nodes[..., 0]) for own in explainer.blocks]

    def of_block(block: Array) -> Array:
        def of_trees(own: BlockExplainer, parent: Array, is_held: Array) -> Array:
            held = _holding(own.trees, parent, is_held)
            known, unknown = (own._replace(trees=trees, terms=None).parts(block, backend) for trees in held)
            of_terms = 0 if own.terms is None else own.terms.parts(own.trees, None, block, is_held)
            return (known - unknown + of_terms) / 2

        def with_all_others(is_held: Array) -> Array:
            """Find one player's interactions, and give each of its features an equal part."""
            whole = functools.reduce(jnp.add, (of_trees(*own, is_held) for own in zip(explainer.blocks, parents)))
            return whole / is_held.sum(dtype=jnp.float32)

        pairs = jnp.moveaxis(lax.map(with_all_others, is_same), 0, 2)
        pairs = jnp.where(is_same[None, None], 0, (pairs + pairs.swapaxes(2, 3)) / 2)
        return jnp.where(diagonal, (explainer.parts(block, backend) - pairs.sum(axis=3))[..., None], pairs)

    with jax.named_scope("shap"):
        result = by_blocks(of_block, table, CELLS_AT_ONCE // (outputs * features**2))
    result = jnp.pad(result, [(0, 0), (0, 0), (0, 1), (0, 1)]).at[..., -1, -1].set(explainer.bias(rows, base_margin))
    result *= explainer.sound[None, :, None, None]
    return result[:, 0] if outputs == 1 else result


def _holding(trees: ShapleyTrees, parent: Array, is_held: Array) -> Iterator[ShapleyTrees]:
    """Yield the trees with a player always known, and never. Paths that do not test it would cancel, and are cut."""
    routes = trees.routes.unpacked()
    tests_it = (routes.left >= 0) & is_held[routes.feature]
    is_above, is_below, top = tests_it, tests_it, parent
    for _ in range(doublings(parent.shape[-1] + 2)):
        is_above = jax.vmap(jax.vmap(lambda marks, top: marks.at[top].max(marks)))(is_above, top)
        is_below, top = is_below | at(is_below, top), at(top, top)
    is_kept = is_above | is_below
    routes = routes._replace(left=jnp.where(is_kept, routes.left, -1))
    for z in (ALWAYS_KNOWN, NEVER_KNOWN):
        own_share = jnp.where(tests_it, np.float32(z), trees.odds.own_share)
        odds = trees.odds._replace(own_share=own_share, value=jnp.where(is_below, trees.odds.value, 0))
        held = ShapleyTrees.of(routes, odds, jnp.int32(len(is_held)))
        yield held._replace(plans=held.plans.at[..., 2].multiply(is_kept[..., 0].astype(jnp.int32)))
