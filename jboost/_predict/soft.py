"""`soft_predict`, which gives predictions a derivative with respect to the features."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._base.columns import ByName, in_column_order, with_names
from jboost._common.arrays import array_module
from jboost._common.errors import check_choice
from jboost._data.arrays import as_floats, by_row
from jboost._data.binning.bins import Bins
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import enforce, require
from jboost._jax.transforms import any_in_batch
from jboost._kernels.routes import goes_right
from jboost._model.margins import add_intercept
from jboost._model.model import Model, check_constant_leaves, check_no_encoder, read_model
from jboost._model.prepared import TreeBlock, tree_blocks
from jboost._numerics.topology import doublings
from jboost._predict.blocks import by_blocks
from jboost._predict.paths import Paths, one_if_grown, trees_in_use
from jboost._predict.query import Query

CELLS_AT_ONCE = 2**20  # rows x the nodes of a round
SATURATED = 20.0  # a sigmoid is 1 in float32 from here on


@unguarded
def soft_predict(
    model: Model,
    X: Any,
    *,
    temperature: float | Array,
    scale: Any = 1.0,
    output: Literal["value", "margin"] = "value",
    base_margin: Any = None,
    n_rounds: int | Array | None = None,
) -> Array:
    """Predict with smooth splits, so that there are gradients for `X`, `model.thresholds` and `model.leaf_values`.

    A split sends a row right with the probability

        sigmoid((x - threshold) / (temperature * scale) + 2 log(1 + 0.005 / temperature)),

    and a tree gives the mean of its leaves under these probabilities. The second term moves the split by less than
    `scale / 100`. It is there for the many training rows that sit exactly on a threshold, and belong on its right:
    with it, every row tends to `predict` as the temperature falls. Missing and infinite values, infinite thresholds
    and categorical splits route as in `predict`, and give `X` and that threshold a gradient of 0.

    Every row visits every node, so this costs far more than `predict`. It works through blocks of rows, and so does
    its derivative: memory does not grow with rows x nodes.

    Args:
        model: From `fit`.
        X: `[rows, features]`.
        temperature: The width of a split, in units of `scale`. 0 gives hard splits.
        scale: The features' spread: one number, or `[features]` such as `np.nanstd(X, axis=0)`. The default suits
            standardised features, and 0 keeps a feature's splits hard.
        output: "value" or "margin", as for `predict`.
        base_margin: Takes the place of the intercept, in the shape of the margins.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.

    Returns:
        `[rows]` for one output and `[rows, outputs]` for several.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> gradient = jax.grad(lambda x: jboost.soft_predict(model, x, temperature=1.0).sum())
        >>> gradient(np.float32([[4.0]])).round(2).tolist()
        [[1.0]]
    """
    check_choice("output", output, ("value", "margin"))
    model = read_model(model)
    check_constant_leaves(model, "soft_predict")
    check_no_encoder(model, "soft_predict")
    for column in model._schema.knots:
        raise ValueError(
            f"{model._schema.label(column)} is finer than float32, in which soft_predict measures distances. Subtract "
            "an offset from it, or rescale it, before the fit."
        )
    if isinstance(X, Bins):
        raise TypeError("X must be a table of values, but is a Bins")
    query = Query.read(model, X, base_margin, n_rounds, "reference")
    # Numbers that are known now are checked now, which keeps callbacks out of a user's `jit`.
    with jax.ensure_compile_time_eval():
        heat, spread = as_floats(temperature, "temperature"), _read_scale(scale, model)
        if heat.shape != ():
            raise ValueError(
                f"temperature must be one number, but has shape {heat.shape}. scale takes one per feature."
            )
        if spread.shape not in ((), (model.n_features,)):
            raise ValueError(f"scale has shape {spread.shape}, but the model has {model.n_features} features")
        heat, spread = _checked(heat, "temperature"), _checked(spread, "scale")
    if output == "value" and model.objective._is_users:
        model = dataclasses.replace(model, objective=query.link())
    return _soft_predict(model, query.table, heat, spread, query.base_margin, query.n_rounds, output)


def _read_scale(scale: Any, model: Model) -> Array:
    if not isinstance(named := with_names("scale", scale), ByName):
        return as_floats(scale, "scale")
    named = ByName(as_floats(named.values, "scale"), named.columns)
    return in_column_order("scale", named, model.n_features, model._schema.names)


def _checked(x: Array, name: str) -> Array:
    return enforce(
        require(array_module(x).isfinite(x) & (x >= 0), x, f"{name} must be finite and not negative, but is {{value}}"),
        x,
    )


@bounded_jit(static_argnames="output")
def _soft_predict(
    model: Model,
    table: Array,
    temperature: Array,
    scale: Array,
    base_margin: Array | None,
    n_rounds: Array | None,
    output: str,
) -> Array:
    widths = jnp.broadcast_to(temperature * scale, (model.n_features,))
    lean = jnp.minimum(2 * jnp.log1p(0.005 / jnp.maximum(temperature, 1e-7)), SATURATED)
    with jax.named_scope("soft_predict"):
        sums = functools.reduce(jnp.add, (_soft_sums(x, table, widths, lean) for x in tree_blocks(model, n_rounds)))
    margins = by_row(add_intercept(sums.T * one_if_grown(model, n_rounds), model.intercept, base_margin))
    return margins if output == "margin" else model.objective.inverse_link(margins)


def _soft_sums(some: TreeBlock, table: Array, widths: Array, lean: Array) -> Array:
    """Add up one block of trees, to [rows, outputs]."""
    _, outputs, parallel, nodes = some.forest.sizes.shape
    trees = trees_in_use(some._replace(forest=some.forest.for_each_output()), len(widths))
    deepest = trees.depth.max(initial=0)

    # Both checkpoints trade a second pass for not keeping a number per row and node.
    @jax.checkpoint
    def of_block(block: Array) -> Array:
        one_tree = functools.partial(_mean_leaf, block.T, widths, lean, deepest)
        of_round = jax.checkpoint(lambda trees: jax.vmap(jax.vmap(one_tree))(trees).sum(axis=1), prevent_cse=False)
        start = jnp.zeros((outputs, block.shape[0]), jnp.float32)
        return lax.scan(lambda sums, trees: (sums + of_round(trees), None), start, trees)[0].T

    return by_blocks(of_block, table, CELLS_AT_ONCE // max(outputs * parallel * nodes, len(widths)))


def _mean_leaf(columns: Array, widths: Array, lean: Array, deepest: Array, tree: Paths) -> Array:
    """Average one tree's leaves for each row, by the probability of reaching them. `columns` is [features, rows]."""
    above = jax.tree.map(lambda x: x[tree.parent], tree.routes)
    x, threshold, width = columns[above.feature], above.threshold[:, None], widths[above.feature][:, None]
    is_right, is_child = tree.is_right[:, None], tree.depth[:, None] > 0

    # NaN and infinity are never near, so they reach no arithmetic that has a derivative.
    near = (jnp.abs(x - threshold) < 3 * SATURATED * width) & ~above.categorical[:, None]
    logit = jnp.where(near, x - threshold, 0) / jnp.where(near, width, 1) + lean
    hard = (goes_right(x, above) == is_right).astype(jnp.float32)
    probability = jnp.where(is_child, jnp.where(near, jax.nn.sigmoid(jnp.where(is_right, logit, -logit)), hard), 1)

    # Each step doubles the length of the path that a node's product covers.
    def double(carry: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        reach, top = carry
        reach = lax.cond(any_in_batch(1 << step < deepest), lambda: reach * reach[top], lambda: reach)
        return (reach, top[top]), None

    (reach, _), _ = lax.scan(double, (probability, tree.parent), jnp.arange(doublings(len(x)), dtype=jnp.int32))
    return (reach * tree.values[:, None]).sum(axis=0)
