"""What SHAP values, their interactions and those against a background share."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._jax.checks import Report, require
from jboost._jax.transforms import any_in_batch, fold_batch
from jboost._kernels.backend import Backend
from jboost._kernels.shapley import MAX_DEPTH, SUM_BITS, Odds, ShapleyTrees, shapley
from jboost._kernels.tables import DenseTable, PaddedRows, Table, as_matrix
from jboost._model.margins import add_intercept
from jboost._model.model import Model, with_scalar_leaves
from jboost._numerics.exact import exact_sum, exponent, times_power_of_two
from jboost._numerics.topology import at, node_numbers
from jboost._predict.blocks import by_blocks
from jboost._predict.line_shap import Lines
from jboost._predict.paths import Paths, one_if_grown, trees_in_use
from jboost._predict.walk import fold_rows
from jboost._programs.program import Program

CELLS_AT_ONCE = 2**25  # of the result, which the kernels hold in 64 bits


class Explainer(NamedTuple):
    """What no row changes, by output."""

    trees: ShapleyTrees
    shift: Array  # int32: the kernels count in units of 2**-shift
    mean: Array  # of the trees' sums
    intercept: Array
    sound: Array  # 1, or NaN
    lines: Lines | None
    stand_in: Array | None  # the row of a background that unknown features take their values from

    @classmethod
    def of(
        cls,
        model: Model,
        n_rounds: Array | None,
        true_sizes: Array,
        trees: Paths,
        cover: Array,
        stand_in: Array | None = None,
    ) -> Self:
        """`trees` and `cover` are by output. Unknown features follow the cover."""
        odds, reach = _odds(trees, cover)
        lines = None if model._linear is None else Lines.of(_by_output(model._linear), trees)
        values = trees.values if lines is None else trees.values + lines.unknown(stand_in)
        mean = exact_sum((reach * values).reshape(len(cover), -1).T)

        # Whole numbers would hide NaN, so the mean, which every leaf enters, brings it back.
        sound = jnp.where(jnp.isfinite(mean), one_if_grown(model, n_rounds), jnp.nan)
        leaves = jnp.where(jnp.isfinite(mean)[:, None, None], trees.values, 0)
        shift = SUM_BITS - true_sizes[0] - exponent(jnp.abs(leaves).max(axis=(1, 2), initial=0))
        odds = odds._replace(value=times_power_of_two(leaves, shift[:, None, None]))
        return cls(
            ShapleyTrees.of(trees.routes, odds, true_sizes[1]), shift, mean, model.intercept, sound, lines, stand_in
        )

    def parts(self, block: DenseTable, backend: Backend) -> Array:
        """[rows, outputs, features]."""
        sums = fold_rows(fold_batch(functools.partial(backend.run, shapley)))(block, self.trees)
        parts = times_power_of_two(sums, -self.shift[:, None, None]).transpose(2, 0, 1)
        return parts if self.lines is None else parts + self.lines.parts(self.trees, self.stand_in, as_matrix(block))

    def bias(self, rows: int, base_margin: Array | None) -> Array:
        """[rows, outputs]."""
        means = jnp.broadcast_to(self.mean[:, None], (len(self.mean), rows))
        return add_intercept(means, self.intercept, lax.stop_gradient(base_margin)).T

    def values(self, table: Table, base_margin: Array | None, backend: Backend) -> Array:
        """[rows, outputs, features + 1]."""
        (rows, features), of_block = table.shape, functools.partial(self.parts, backend=backend)
        with jax.named_scope("shap"):
            max_rows = CELLS_AT_ONCE // (len(self.mean) * features)
            parts = of_block(table) if isinstance(table, PaddedRows) else by_blocks(of_block, table, max_rows)
        return jnp.concatenate([parts, self.bias(rows, base_margin)[..., None]], axis=-1) * self.sound[None, :, None]


def true_sizes_of(model: Model) -> Any:
    """The bits of the number of an output's trees, and the number of features. Padding must not change them."""
    return np.array([(model._sizes.rounds * model._sizes.parallel).bit_length(), model.n_features], np.int32)


def trees_by_output(model: Model, n_rounds: Array | None) -> tuple[Paths, Array, Report]:
    """As [outputs, trees, nodes], with their cover."""
    model = with_scalar_leaves(model)
    trees, cover = _by_output((trees_in_use(model, n_rounds), model._forest.cover))
    if model._sizes.nodes // 2 <= MAX_DEPTH:
        return trees, cover, Report()
    depth = trees.depth.max(initial=0)
    return (
        trees,
        cover,
        require(depth <= MAX_DEPTH, depth, f"A tree is {{value}} deep, but shap_values takes {MAX_DEPTH}"),
    )


def _by_output(arrays: Any) -> Any:
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(x.shape[1], len(x) * x.shape[2], *x.shape[3:]), arrays)


@Program
def prepare(model: Model, n_rounds: Array | None, true_sizes: Array, *, backend: Backend) -> tuple[Explainer, Report]:
    trees, cover, report = trees_by_output(model := lax.stop_gradient(model), n_rounds)
    return Explainer.of(model, n_rounds, true_sizes, trees, cover), report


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
