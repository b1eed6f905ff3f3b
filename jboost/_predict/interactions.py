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

from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import enforce
from jboost._kernels.backend import Backend, BackendName
from jboost._kernels.shapley import ShapleyTrees
from jboost._kernels.tables import Table
from jboost._model.model import Model
from jboost._numerics.topology import at, doublings, parents_of
from jboost._predict.blocks import by_blocks
from jboost._predict.encoded import by_feature, through_encoder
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
    model, table, margins, rounds, placement = query
    if (cells := table.shape[0] * model.n_outputs * (model.n_features + 1) ** 2) > MAX_CELLS:
        raise ValueError(
            f"The interactions would be {cells:,} numbers, but the most is 2^30. Pass fewer rows at a time."
        )
    if model._encoder is not None:
        of_trees = functools.partial(shap_interactions, n_rounds=rounds, backend=backend)
        finish, width = functools.partial(by_feature, model, axes=2), model.n_outputs * model._inner.n_features**2
        return through_encoder(of_trees, query, finish, width)
    explainer, report = prepare_model(model, rounds, placement.anywhere)
    return enforce(report, _interactions(explainer, table, margins, placement.anywhere))


@bounded_jit(static_argnames="backend")
def _interactions(explainer: Explainer, table: Table, base_margin: Array | None, backend: Backend) -> Array:
    (rows, features), outputs = table.shape, len(explainer.mean)
    diagonal = np.eye(features, dtype=bool)[None, None]
    parents = [parents_of(own.trees.routes.nodes[..., 0]) for own in explainer.blocks]

    def of_block(block: Array) -> Array:
        def of_trees(own: BlockExplainer, parent: Array, feature: Array) -> Array:
            held = _holding(own.trees, parent, feature, features)
            known, unknown = (own._replace(trees=trees, terms=None).parts(block, backend) for trees in held)
            of_terms = 0 if own.terms is None else own.terms.parts(own.trees, None, block, feature)
            return (known - unknown + of_terms) / 2

        def with_all_others(feature: Array) -> Array:
            return functools.reduce(jnp.add, (of_trees(*own, feature) for own in zip(explainer.blocks, parents)))

        pairs = jnp.moveaxis(lax.map(with_all_others, jnp.arange(features, dtype=jnp.int32)), 0, 2)
        pairs = jnp.where(diagonal, 0, (pairs + pairs.swapaxes(2, 3)) / 2)
        return jnp.where(diagonal, (explainer.parts(block, backend) - pairs.sum(axis=3))[..., None], pairs)

    with jax.named_scope("shap"):
        result = by_blocks(of_block, table, CELLS_AT_ONCE // (outputs * features**2))
    result = jnp.pad(result, [(0, 0), (0, 0), (0, 1), (0, 1)]).at[..., -1, -1].set(explainer.bias(rows, base_margin))
    result *= explainer.sound[None, :, None, None]
    return result[:, 0] if outputs == 1 else result


def _holding(trees: ShapleyTrees, parent: Array, feature: Array, n_features: int) -> Iterator[ShapleyTrees]:
    """Yield the trees with a feature always known, and never. Paths that do not test it would cancel, and are cut."""
    routes = trees.routes.unpacked()
    tests_it = (routes.left >= 0) & (routes.feature == feature)
    is_above, is_below, top = tests_it, tests_it, parent
    for _ in range(doublings(parent.shape[-1] + 2)):
        is_above = jax.vmap(jax.vmap(lambda marks, top: marks.at[top].max(marks)))(is_above, top)
        is_below, top = is_below | at(is_below, top), at(top, top)
    is_kept = is_above | is_below
    routes = routes._replace(left=jnp.where(is_kept, routes.left, -1))
    for z in (ALWAYS_KNOWN, NEVER_KNOWN):
        own_share = jnp.where(tests_it, np.float32(z), trees.odds.own_share)
        odds = trees.odds._replace(own_share=own_share, value=jnp.where(is_below, trees.odds.value, 0))
        held = ShapleyTrees.of(routes, odds, jnp.int32(n_features))
        yield held._replace(plans=held.plans.at[..., 2].multiply(is_kept[..., 0].astype(jnp.int32)))
