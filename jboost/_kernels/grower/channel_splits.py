"""Finds splits in histograms of several channels, in three steps.

The scan gives the sums that each way to split sends left. The score adds up the outputs' gains, and applies the limits.
The selection takes the best way, or the best of one random cut of each feature, for one node or for a whole depth.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jboost._jax.transforms import first_true
from jboost._kernels.grower.channel_score import OutputScorer, SharedRules, Side, Units
from jboost._kernels.grower.gain import NOISE_BITS, child_bounds
from jboost._kernels.grower.growing import Candidates, Limits, Nodes, Penalties, pool_argument
from jboost._kernels.grower.scan import Ways, category_order, subtracted
from jboost._kernels.grower.splits import Search, empty_candidates
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div
from jboost._kernels.tables import BinMatrix
from jboost._numerics.draws import draw
from jboost._numerics.exact import unfused


class Method(NamedTuple):
    """What is compiled of a search."""

    outputs: int  # the first channels, whose gains count
    counts_rows: bool  # whether the last channel's Hessian is the number of rows
    is_symmetric: bool  # whether all nodes of a batch share one split. They then share its gain equally.
    is_random: bool


class ChannelRules(NamedTuple):
    """Beside a `Search` whose penalties are [trees, channels, 5]."""

    shared: Array  # float32[trees, 4]
    units: Array  # float32[trees, channels, 3]
    # In the place of the outputs' gains: a pytree by tree, and a function of both sides' int64[ways, channels, 2].
    criterion: Callable[[Array, Array], Array] | None = None


class Children(NamedTuple):
    """The nodes that each searched node's best split would make, as [trees, 1 + node, 2, channels]. First, the root."""

    sums: Array  # int64[..., 2]
    bounds: Array  # float32[..., 2]
    weights: Array  # float32: smoothed, but not bounded


def channel_splits(
    device: Device,
    method: Method,
    bins: BinMatrix,
    pool: Array,
    nodes: Nodes,
    parents: Array,
    children: Children,
    search: Search,
    rules: ChannelRules,
) -> tuple[Array, Children, Candidates]:
    """As `best_splits`, for a pool of [trees * channels, slots, cells, 2], which it keeps in a form of its own.

    `parents` is the node that each entry of the table splits. The candidates' scores are their gains, or minus
    infinity where no split is worth making.
    """
    (trees, batch), features, channels = nodes.slot.shape, bins.shape[1], children.weights.shape[-1]
    if not device.is_native or rules.criterion is not None:
        one_tree = functools.partial(_reference, method, bins, search.directions)
        by_tree = pool.reshape(trees, channels, *pool.shape[1:]), nodes, parents, children
        by_channel, children, best = jax.vmap(one_tree)(*by_tree, search._replace(directions=None), rules)
        return by_channel.reshape(pool.shape), children, best

    def launches(gpu: Gpu) -> list[Launch]:
        def over(kernel: str, blocks: int, jobs: int) -> Launch:
            most = ceil_div(256 * gpu.processors, trees * jobs)
            return Launch(f"channel_splits.{kernel}", (min(blocks, most), jobs, trees), 128)

        groups = 1 if method.is_symmetric else batch
        return [
            over("scan_channels", ceil_div(channels * features, 4), batch // 2),
            *([over("sort_categories", features, groups)] if bins.bitset_words else []),
            over("score_candidates", ceil_div(bins.n_cells, 128), batch),
            over("select_best", features, groups),
            over("write_winners", 1, batch),
        ]

    def by_node(dtype: DTypeLike, *more: int) -> Out:
        return Out((trees, batch, *more), dtype)

    result = device.run(
        "channel_splits",
        launches,
        size=bins.size,
        offsets=bins.offsets,
        n_bins=bins.n_bins,
        n_categories=bins.n_categories if bins.bitset_words else None,
        **search._asdict(),
        units=rules.units,
        rules=rules.shared,
        parents=parents,
        nodes=nodes._asdict(),
        pool=pool_argument(InPlace(pool)),
        children={name: InPlace(x) for name, x in children._asdict().items()},
        keys=by_node(jnp.int64, bins.n_cells) if bins.bitset_words else None,
        gains=by_node(jnp.float32, 2 * bins.n_cells),
        winners=by_node(jnp.int64),
        best=empty_candidates(trees, batch, bins.bitset_words),
        trees=trees,
        batch=batch,
        features=features,
        entries=parents.shape[1],
        bitset_words=bins.bitset_words,
        channels=channels,
        **method._asdict(),
        noise_bits=NOISE_BITS,
    )
    return result["pool"]["cells"], Children(**result["children"]), Candidates(**result["best"])


def _reference(
    method: Method,
    bins: BinMatrix,
    directions: Array | None,
    pool: Array,
    nodes: Nodes,
    parents: Array,
    children: Children,
    search: Search,
    rules: ChannelRules,
) -> tuple[Array, Children, Candidates]:
    """Of one tree."""
    limits, shared, exists = Limits.unstack(search.limits), SharedRules(*rules.shared), nodes.slot >= 0
    pool, cells = jax.vmap(subtracted, (0, None), (0, 1))(pool, nodes)
    own = jax.tree.map(lambda x: x[parents[nodes.id // 2] + 1, nodes.id % 2], children)
    ways, order = Ways.of(bins, limits), None
    if bins.bitset_words:
        order = category_order(bins, limits, _category_weights(method, cells, own.sums, exists, search, rules))
    if method.is_symmetric:
        led = order, nodes.allowed, nodes.path
        order, allowed, path = jax.tree.map(lambda x: jnp.broadcast_to(x[:1], (len(exists), *x.shape[1:])), led)
        nodes = nodes._replace(allowed=allowed, path=path)
    node = _Node(method, bins, directions, search.penalties, rules)

    gains = jax.vmap(node.gains, (None, 0, 0, 0))(ways, cells, order, own)
    gains = jnp.where(ways.is_tried[None] & nodes.allowed[:, ways.feature] & exists[:, None], gains, -jnp.inf)
    if method.is_symmetric:
        gains = jnp.broadcast_to(lax.scan(_add_allowed, gains[0], gains[1:])[0], gains.shape)
    if method.is_random:
        gains = jax.vmap(functools.partial(_at_random_cuts, ways, bins.shape[1]))(gains, nodes.path)
    gain = gains.max(axis=1)
    chosen = ways.at(first_true(gains == gain[:, None]))

    made = jax.vmap(node.children)(chosen, cells, order, own)
    is_worthwhile = exists & (gain > 0) & (gain >= shared.gamma)
    gain /= exists.sum(dtype=jnp.int32).astype(jnp.float32) if method.is_symmetric else 1
    candidate = jax.vmap(Ways.candidate, (0, None, 0, None, 0, 0))
    best = candidate(chosen, bins, order, search.seen, jnp.where(is_worthwhile, gain, -jnp.inf), made.sums[:, 0, 0])
    places = jnp.where(is_worthwhile, nodes.id + 1, len(children.sums))
    return pool, jax.tree.map(lambda x, new: x.at[places].set(new, mode="drop"), children, made), best


class _Node(NamedTuple):
    """Works on one node, given its cells, their order, and its own place in `Children`. Channels come first."""

    method: Method
    bins: BinMatrix
    directions: Array | None
    penalties: Array
    rules: ChannelRules

    def gains(self, ways: Ways, cells: Array, order: Array | None, own: Children) -> Array:
        shared, rows = SharedRules(*self.rules.shared), self._rows(ways, cells, order, own)

        def add_output(totals: Any, channel: Any) -> tuple[Any, None]:
            cells, own, penalties, units = channel
            sides, unit = self._sides(ways.left_sums(self.bins, cells, order, own.sums), own.sums, rows), Units(*units)
            gain = self._scorer(ways, own, penalties).gain(*sides, 2.0**-NOISE_BITS, self.method.outputs > 1)
            parts = gain * unit.gain, sides[0].hess * unit.hess, sides[1].hess * unit.hess
            return tuple(total + part for total, part in zip(totals, parts)), None

        outputs = jax.tree.map(lambda x: x[: self.method.outputs], (cells, own, self.penalties, self.rules.units))
        gain, *hess = lax.scan(add_output, (jnp.zeros(ways.cut.shape, jnp.float32),) * 3, outputs)[0]
        is_allowed = (
            (jnp.minimum(*hess) >= shared.min_hess) & (jnp.minimum(*rows[:2]) >= shared.min_rows) & (gain == gain)
        )
        if self.rules.criterion is not None:
            left = jax.vmap(ways.left_sums, (None, 0, None, 0), 1)(self.bins, cells, order, own.sums)
            gain = self.rules.criterion(left, own.sums[None] - left)
        return jnp.where(is_allowed & (gain == gain), gain, -jnp.inf)

    def children(self, way: Ways, cells: Array, order: Array | None, own: Children) -> Children:
        rows = self._rows(way, cells, order, own)

        def of_channel(cells: Array, own: Children, penalties: Array) -> Children:
            left, scorer = way.left_sums(self.bins, cells, order, own.sums), self._scorer(way, own, penalties)
            sides = self._sides(left, own.sums, rows)
            bounds = child_bounds(own.bounds, *scorer.weigh(*sides)[:2], scorer.direction)
            weights = [scorer.smoothed(side, scorer.penalties) for side in sides[:2]]
            return Children(jnp.stack([left, own.sums - left]), bounds, jnp.stack(weights))

        return jax.vmap(of_channel, out_axes=1)(cells, own, self.penalties)

    def _rows(self, ways: Ways, cells: Array, order: Array | None, own: Children) -> tuple[Array, ...]:
        """On the left, on the right, and in all."""
        if not self.method.counts_rows:
            return (jnp.float32(0),) * 3
        left, total = ways.left_sums(self.bins, cells[-1], order, own.sums[-1])[..., 1], own.sums[-1, 1]
        return tuple(x.astype(jnp.float32) for x in (left, total - left, total))

    def _sides(self, left: Array, total: Array, rows: tuple[Array, ...]) -> tuple[Side, Side, Side]:
        right = jnp.broadcast_to(total, left.shape) - left
        return Side.of(left, rows[0]), Side.of(right, rows[1]), Side.of(total, rows[2])

    def _scorer(self, ways: Ways, own: Children, penalties: Array) -> OutputScorer:
        direction = jnp.int32(0) if self.directions is None else self.directions[ways.feature]
        smoothing = SharedRules(*self.rules.shared).smoothing
        return OutputScorer(Penalties.unstack(penalties), own.bounds, own.weights, smoothing, direction)


def _category_weights(
    method: Method, cells: Array, sums: Array, exists: Array, search: Search, rules: ChannelRules
) -> Array:
    """[groups, cells]. With several outputs, a category weighs as much as its weights agree with those of the whole."""
    if method.is_symmetric:
        cells, sums = (
            jnp.where(exists.reshape(-1, *[1] * (x.ndim - 1)), x, 0).sum(0, keepdims=True) for x in (cells, sums)
        )

    def add_output(weights: Array, channel: Any) -> tuple[Array, None]:
        cells, sums, stacked, units = channel
        penalties = Penalties.unstack(stacked)
        way = 1 if method.outputs == 1 else Side.of(sums, 0).newton_step(penalties)[:, None] * Units(*units).weight
        return weights + unfused(Side.of(cells, 0).newton_step(penalties) * way), None

    channels = cells.swapaxes(0, 1), sums.swapaxes(0, 1), search.penalties, rules.units
    start = jnp.zeros((len(cells), cells.shape[2]), jnp.float32)
    return lax.scan(add_output, start, tuple(x[: method.outputs] for x in channels))[0]


def _add_allowed(total: Array, gains: Array) -> tuple[Array, None]:
    """A node that may not split in some way adds nothing to it."""
    return jnp.where(gains == -jnp.inf, total, jnp.where(total == -jnp.inf, gains, total + gains)), None


def _at_random_cuts(ways: Ways, features: int, gains: Array, path: Array) -> Array:
    """Keeps one of each feature's cuts that are allowed."""
    draws = draw(draw(path, ~ways.feature), ways.cut)
    drawn = jax.ops.segment_max(jnp.where(gains > -jnp.inf, draws, 0), ways.feature, features)
    return jnp.where(draws == drawn[ways.feature], gains, -jnp.inf)
