"""Prepares trees for SHAP values, their interactions, and values against a background.

`players` is int32[features]. Features with the same number become known together, as a category's mean and its count
do. Only the sum of their values has a meaning.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._forest.nodes import LinearLeaves
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, require
from jboost._jax.transforms import any_in_batch, merge_batch
from jboost._kernels.backend import Backend
from jboost._kernels.shapley import MAX_DEPTH, SUM_BITS, Odds, ShapleyTrees, shapley
from jboost._kernels.tables import DenseTable, PaddedRows, Table, as_matrix
from jboost._model.margins import add_intercept
from jboost._model.model import Model
from jboost._model.prepared import TreeBlock, tree_blocks
from jboost._numerics.exact import exact_sum, exponent, times_power_of_two
from jboost._numerics.topology import at, node_numbers
from jboost._predict.blocks import by_blocks
from jboost._predict.linear_shap import LinearTerms
from jboost._predict.paths import Paths, one_if_grown, trees_in_use
from jboost._predict.walk import merge_rows
from jboost._programs.program import Program

CELLS_AT_ONCE = 2**25  # of the result, which the kernels hold in 64 bits


class BlockExplainer(NamedTuple):
    """One block of trees, prepared for SHAP values, by output."""

    trees: ShapleyTrees
    shift: Array  # int32: the kernels count in units of 2**-shift
    mean: Array  # of the trees' sums
    terms: LinearTerms | None
    stand_in: Array | None  # the row of a background that unknown features take their values from

    @classmethod
    def of(cls, block: "OutputTrees", true_sizes: Array, stand_in: Array | None = None) -> Self:
        """Prepare a block, in which an unknown feature follows the cover."""
        trees, (tree_bits, n_features) = block.trees, true_sizes
        odds, reach = _odds(trees, block.cover, block.players)
        terms = None if block.linear is None else LinearTerms.of(block.linear, trees, block.players)
        values = trees.values if terms is None else trees.values + terms.unknown(stand_in)
        mean = exact_sum((reach * values).reshape(len(reach), -1).T)
        leaves = jnp.where(jnp.isfinite(mean)[:, None, None], trees.values, 0)
        shift = SUM_BITS - tree_bits - exponent(jnp.abs(leaves).max(axis=(1, 2), initial=0))
        odds = odds._replace(value=times_power_of_two(leaves, shift[:, None, None]))
        return cls(ShapleyTrees.of(trees.routes, odds, n_features), shift, mean, terms, stand_in)

    def parts(self, rows: DenseTable, backend: Backend) -> Array:
        """Return what these trees add to the SHAP values, as [rows, outputs, features]."""
        sums = merge_rows(merge_batch(functools.partial(backend.run, shapley)))(rows, self.trees)
        parts = times_power_of_two(sums, -self.shift[:, None, None]).transpose(2, 0, 1)
        return parts if self.terms is None else parts + self.terms.parts(self.trees, self.stand_in, as_matrix(rows))


class Explainer(NamedTuple):
    """A whole model, prepared for SHAP values, by output."""

    blocks: tuple[BlockExplainer, ...]
    mean: Array  # of the trees' sums
    intercept: Array
    sound: Array  # 1, or NaN

    @classmethod
    def of(cls, blocks: tuple[BlockExplainer, ...], intercept: Array, sound: Array) -> Self:
        mean = functools.reduce(jnp.add, (block.mean for block in blocks))
        # The kernels' whole numbers would hide NaN, so the mean, which every leaf enters, brings it back.
        return cls(blocks, mean, intercept, jnp.where(jnp.isfinite(mean), sound, jnp.nan))

    def parts(self, rows: DenseTable, backend: Backend) -> Array:
        """Return the SHAP values without the bias, as [rows, outputs, features]."""
        return functools.reduce(jnp.add, (block.parts(rows, backend) for block in self.blocks))

    def bias(self, rows: int, base_margin: Array | None) -> Array:
        """Return the mean margin of each row, as [rows, outputs]."""
        means = jnp.broadcast_to(self.mean[:, None], (len(self.mean), rows))
        return add_intercept(means, self.intercept, lax.stop_gradient(base_margin)).T

    def values(self, table: Table, base_margin: Array | None, backend: Backend) -> Array:
        """Return the SHAP values and the bias, as [rows, outputs, features + 1]."""
        (rows, features), of_block = table.shape, functools.partial(self.parts, backend=backend)
        with jax.named_scope("shap"):
            max_rows = CELLS_AT_ONCE // (len(self.mean) * features)
            parts = of_block(table) if isinstance(table, PaddedRows) else by_blocks(of_block, table, max_rows)
        return jnp.concatenate([parts, self.bias(rows, base_margin)[..., None]], axis=-1) * self.sound[None, :, None]


def true_sizes_of(model: Model) -> Any:
    """Return the bits of the number of an output's trees, and the number of features, as they are without padding."""
    return np.array([(model._sizes.rounds * model._sizes.parallel).bit_length(), model.n_features], np.int32)


class OutputTrees(NamedTuple):
    """A block of trees as [outputs, trees, nodes]."""

    trees: Paths
    cover: Array
    linear: LinearLeaves | None
    players: Array

    @classmethod
    def of(cls, block: TreeBlock, players: Array) -> Self:
        def by_output(x: Array) -> Array:
            return x.swapaxes(0, 1).reshape(x.shape[1], len(x) * x.shape[2], *x.shape[3:])

        forest = block.forest.for_each_output()
        by_round = trees_in_use(TreeBlock(forest, block.n_rounds), len(players)), forest.cover, forest.linear
        trees, cover, linear = jax.tree.map(by_output, by_round)
        return cls(trees, cover, linear, players)

    def check_depth(self) -> Report:
        if self.cover.shape[-1] // 2 <= MAX_DEPTH:
            return Report()
        depth = self.trees.depth.max(initial=0)
        return require(depth <= MAX_DEPTH, depth, f"A tree is {{value}} deep, but shap_values takes {MAX_DEPTH}")


@Program
def prepare(
    blocks: tuple[TreeBlock, ...],
    intercept: Array,
    sound: Array,
    true_sizes: Array,
    players: Array,
    *,
    backend: Backend,
) -> tuple[Explainer, Report]:
    """Prepare blocks of trees for a table with a feature for each of the `players`, which may include padding."""
    blocks, intercept = lax.stop_gradient((blocks, intercept))
    trees = [OutputTrees.of(block, players) for block in blocks]
    explainer = Explainer.of(tuple(BlockExplainer.of(block, true_sizes) for block in trees), intercept, sound)
    return explainer, sum((block.check_depth() for block in trees), Report())


@bounded_jit(static_argnames="backend")
def prepare_model(model: Model, n_rounds: Array | None, players: Array, backend: Backend) -> tuple[Explainer, Report]:
    """Prepare a model with its own shapes."""
    arrays = tree_blocks(model, n_rounds), model.intercept, one_if_grown(model, n_rounds), true_sizes_of(model)
    return prepare.function(*arrays, players, backend=backend)


def _odds(trees: Paths, cover: Array, players: Array) -> tuple[Odds, Array]:
    """Find the odds at each split, and each node's share of its root's cover. A split without cover divides evenly."""
    routes, parent = trees.routes, trees.parent
    on_left, on_right = (jnp.maximum(at(cover, routes.left + side), 0) for side in (0, 1))
    covered = (routes.left >= 0) & (on_left + on_right != 0)
    total = jnp.where(covered, on_left + on_right, 1)
    left_share, right_share = (jnp.where(covered, side / total, 0.5) for side in (on_left, on_right))
    nodes = node_numbers(parent)
    share = jnp.where(trees.depth > 0, jnp.where(trees.is_right, at(right_share, parent), at(left_share, parent)), 1)
    player = players[routes.feature]
    tested = jnp.where(trees.depth > 0, at(player, parent), -1)
    steps = jnp.minimum(trees.depth.max(initial=0), MAX_DEPTH)

    def climb(carry: Any) -> Any:
        step, node, reach, own_share, earlier = carry
        same, its_share = at(tested, node) == player, at(share, node)
        earlier = jnp.where(same & (earlier == 0), node, earlier)
        return step + 1, at(parent, node), reach * its_share, own_share * jnp.where(same, its_share, 1), earlier

    start = (jnp.int32(0), nodes, jnp.ones_like(share), jnp.ones_like(share), jnp.zeros_like(nodes))
    _, _, reach, own_share, earlier = lax.while_loop(lambda carry: any_in_batch(carry[0] < steps), climb, start)
    return Odds(right_share, own_share, earlier, trees.depth, trees.is_right, trees.values), reach
