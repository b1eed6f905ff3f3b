"""Keeps the table of splits that the grower fills: begins it, opens its splits' children, and appends their splits."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jboost._forest.nodes import Routes
from jboost._jax.transforms import running_count
from jboost._kernels.grower.gain import NOISE_BITS, child_bounds, weight_and_score
from jboost._kernels.grower.growing import Candidates, Limits, Nodes, Penalties, SplitTable
from jboost._kernels.grower.splits import Search
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.tables import NO_VALUE, BinMatrix
from jboost._numerics.draws import Purpose, draw


class Slots(NamedTuple):
    """The pool's histograms. A split's smaller child is summed into a fresh slot. The other is its parent less that, in
    the parent's slot. When the kept slots run out, children get scratch slots that last one step, and their own
    children are both summed.
    """

    kept: int
    scratch: int


class Opening(NamedTuple):
    """Some splits of a table, whose children are to be searched."""

    table: SplitTable
    entries: Array  # int32[trees, batch], followed by -1
    n_expanded: Array  # int32[trees]: how many entries were opened before these
    limits: Array
    seeds: Array
    in_tree: Array
    slots: Slots

    def argument(self, counts: Array | None) -> dict[str, Any]:
        """The struct `OpenNodes`."""
        (trees, batch), features = self.entries.shape, self.in_tree.shape[1]

        def by_node(dtype: DTypeLike, *more: int) -> Out:
            return Out((trees, 2 * batch, *more), dtype)

        jobs = by_node(jnp.int32) if self.slots.scratch else Out((trees, batch), jnp.int32)
        nodes = dict.fromkeys(["id", "depth", "slot", "sibling"], by_node(jnp.int32)) | dict(
            path=by_node(jnp.uint32),
            sums=by_node(jnp.int64, 2),
            bounds=by_node(jnp.float32, 2),
            allowed=by_node(bool, features),
        )
        results = dict(nodes=nodes, summed=jobs, slots=jobs, now_expanded=Out((trees,), jnp.int32))
        sizes = dict(trees=trees, batch=batch, features=features, **self.slots._asdict())
        return self._asdict() | dict(table=self.table.argument(), spans=counts) | results | sizes


class Opened(NamedTuple):
    nodes: Nodes  # [trees, 2 * batch]
    summed: Array  # int32[trees, jobs]: the nodes whose histograms come from their rows, or -1
    slots: Array  # int32[trees, jobs]: where those go, or -1
    n_expanded: Array  # int32[trees], with these

    @classmethod
    def of(cls, result: dict[str, Any]) -> Self:
        return cls(Nodes(**result["nodes"]), result["summed"], result["slots"], result["now_expanded"])


def start_table(
    device: Device,
    bins: BinMatrix,
    totals: Array,
    penalties: Array,
    limits: Array,
    seeds: Array,
    entries: int,
    feature_mask: Array | None = None,
) -> tuple[SplitTable, Array]:
    """A table with the entry above the root, and the columns that each tree draws from its `feature_mask`, as masks."""
    trees, features = len(seeds), bins.shape[1]

    def by_entry(dtype: DTypeLike, *more: int) -> Any:
        return Out((trees, entries, *more), dtype)

    integers = dict.fromkeys(["node", "depth", "slot", "feature", "cut", "flags"], by_entry(jnp.int32))
    shapes = integers | dict(
        path=by_entry(jnp.uint32),
        gain=by_entry(jnp.float32),
        categories=by_entry(jnp.uint32, bins.bitset_words),
        sums=by_entry(jnp.int64, 2, 2),
        bounds=by_entry(jnp.float32, 2, 2),
        count=Out((trees,), jnp.int32),
    )
    if not device.is_native:
        zeros = SplitTable(**{name: jnp.zeros(out.shape, out.dtype) for name, out in shapes.items()})
        is_real = jnp.broadcast_to(jnp.arange(features, dtype=jnp.int32) < bins.size[1], (trees, features))
        is_real = is_real if feature_mask is None else is_real & feature_mask
        in_tree = _smallest_draws(is_real, draw(seeds, Purpose.TREE_COLUMNS), Limits.unstack(limits).tree_columns)
        return jax.vmap(_above_root)(zeros, totals, Penalties.unstack(penalties).max_weight, seeds), in_tree
    result = device.run(
        "start_table",
        lambda _: [Launch("split_table.start_table", (trees,), _threads_for(features))],
        size=bins.size,
        totals=totals,
        penalties=penalties,
        limits=limits,
        seeds=seeds,
        feature_mask=feature_mask,
        table=shapes | dict(entries=entries, bitset_words=bins.bitset_words),
        in_tree=Out((trees, features), bool),
        trees=trees,
        features=features,
    )
    return SplitTable(**result["table"]), result["in_tree"]


def open_nodes(device: Device, opening: Opening, counts: Array | None) -> Opened:
    """Gives both children of some splits their slots in the pool, and draws their columns.

    The rows' `counts` tell the smaller child. Without them, the Hessians do.
    """
    table, entries, n_expanded, limits, seeds, in_tree, slots = opening
    if not device.is_native:
        opened = jax.vmap(functools.partial(_open, slots))(table, entries, n_expanded, counts)
        nodes, by_tree = opened.nodes, Limits.unstack(limits)
        allowed = jnp.broadcast_to(in_tree[:, None], (*nodes.slot.shape, in_tree.shape[1]))
        allowed = _smallest_draws(allowed, depth_seeds(seeds, nodes.depth), by_tree.depth_columns[:, None])
        return opened._replace(
            nodes=nodes._replace(allowed=_smallest_draws(allowed, nodes.path, by_tree.node_columns[:, None]))
        )
    trees, batch = entries.shape
    launch = Launch("split_table.open_nodes", (2 * batch, trees), _threads_for(in_tree.shape[1]))
    return Opened.of(device.run("open_nodes", lambda _: [launch], **opening.argument(counts)))


def append_splits(
    device: Device,
    bins: BinMatrix,
    table: SplitTable,
    opened: Opened,
    best: Candidates,
    search: Search,
    max_entries: Array,
    slots: Slots,
    are_gains: bool = False,
) -> tuple[SplitTable, Array]:
    """Adds the splits that are worth making, in order, until a tree has int32[trees] `max_entries`.

    A split is worth making if its gain reaches `gamma`, and is more than rounding. If the scores `are_gains`, all
    that are above minus infinity are.

    Returns:
        The table, and those that are waiting: the batch of entries that follows as many as have been expanded, with -1
        for any that is absent, or whose children are too deep to split or would find the table full.
    """
    nodes, (trees, batch) = opened.nodes, opened.nodes.slot.shape
    if not device.is_native:
        append = functools.partial(_append, bins, search.directions, slots.kept, are_gains)
        table = jax.vmap(append)(table, nodes, best.one_each(batch), Penalties.unstack(search.penalties), max_entries)
        entries = opened.n_expanded[:, None] + jnp.arange(batch // 2, dtype=jnp.int32)[None]
        depth = jnp.take_along_axis(table.depth, entries, axis=1, mode="clip")
        count, max_depth = jnp.where(table.count < max_entries, table.count, 0), Limits.unstack(search.limits).max_depth
        return table, jnp.where((entries < count[:, None]) & (depth + 1 < max_depth[:, None]), entries, -1)
    result = device.run(
        "append_splits",
        lambda _: [Launch("split_table.append_splits", (trees,), 32 * ceil_div(batch, 32))],
        table=table.argument(in_place=True),
        nodes=nodes._asdict(),
        best=best._asdict(),
        penalties=search.penalties,
        limits=search.limits,
        max_entries=max_entries,
        n_expanded=opened.n_expanded,
        n_bins=bins.n_bins,
        n_categories=bins.n_categories if bins.bitset_words else None,
        directions=search.directions,
        waiting=Out((trees, batch // 2), jnp.int32),
        trees=trees,
        batch=batch,
        parts=best.score.shape[1] // batch,
        kept=slots.kept,
        noise_bits=NOISE_BITS,
        are_gains=are_gains,
    )
    return SplitTable(**result["table"]), result["waiting"]


def depth_seeds(seeds: Array, depth: Array) -> Array:
    """What [trees, nodes] draw their depth's columns from."""
    return draw(draw(seeds, Purpose.DEPTH_COLUMNS)[:, None], depth)


def _threads_for(features: int) -> int:
    return 32 if features <= 128 else 256


def _smallest_draws(drawn: Array, seeds: Array, counts: Array) -> Array:
    """Of the columns that are `drawn` along the last axis, the `counts` whose draws are the smallest."""
    counts = jnp.broadcast_to(counts, seeds.shape)

    def sample() -> Array:
        draws = jnp.where(
            drawn, draw(seeds[..., None], lax.broadcasted_iota(jnp.int32, drawn.shape, drawn.ndim - 1)), NO_VALUE
        )
        limit = jnp.take_along_axis(jnp.sort(draws, axis=-1), counts[..., None] - 1, axis=-1, mode="clip")
        return drawn & (draws <= limit)

    return lax.cond((counts < drawn.sum(axis=-1, dtype=jnp.int32)).any(), sample, lambda: drawn)


def _above_root(zeros: SplitTable, totals: Array, max_weight: Array, seed: Array) -> SplitTable:
    first = dict(
        node=-1,
        depth=-1,
        slot=-1,
        path=draw(seed, Purpose.NODE_COLUMNS),
        sums=jnp.stack([totals, jnp.zeros_like(totals)]),
        bounds=jnp.stack([-max_weight, max_weight])[None],
    )
    return zeros._replace(
        count=jnp.int32(1), **{name: getattr(zeros, name).at[0].set(value) for name, value in first.items()}
    )


def _open(slots: Slots, table: SplitTable, entries: Array, n_expanded: Array, counts: Array | None) -> Opened:
    """Of one tree, without the columns."""
    side = jnp.arange(2, dtype=jnp.int32)[None]
    turn = jnp.arange(len(entries), dtype=jnp.int32)[:, None]
    entry = entries[:, None]
    node, parent_slot, sums = 2 * entry + side, table.slot[entry], table.sums[entries]
    exists = (entry >= 0) & (node != 1)  # the root has no sibling
    sizes = sums[..., 1] if counts is None else counts[node]
    is_smaller = (side == 1) == ((sizes[:, :1] > sizes[:, 1:]) & (entry > 0))
    spare = slots.kept + 2 * turn
    fresh = jnp.where(n_expanded + turn < slots.kept, n_expanded + turn, spare)
    slot = jnp.where(exists, jnp.where(is_smaller, fresh, jnp.where(parent_slot >= 0, parent_slot, spare + 1)), -1)
    sibling = jnp.where(exists & ~is_smaller & (parent_slot >= 0), fresh, -1)
    jobs = [jnp.where(exists & (sibling < 0), x, -1) for x in (node, slot)]
    depth = jnp.broadcast_to(table.depth[entry] + 1, node.shape)
    no_columns: Any = None
    nodes = Nodes(node, depth, draw(table.path[entry], side), slot, sibling, sums, table.bounds[entries], no_columns)
    summed, their_slots = (x.ravel() if slots.scratch else x.max(axis=1) for x in jobs)
    nodes = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), nodes)
    return Opened(nodes, summed, their_slots, n_expanded + (entries >= 0).sum(dtype=jnp.int32))


def _append(
    bins: BinMatrix,
    directions: Array | None,
    kept: int,
    are_gains: bool,
    table: SplitTable,
    nodes: Nodes,
    best: Candidates,
    penalties: Penalties,
    max_entries: Array,
) -> SplitTable:
    """Of one tree."""
    if not are_gains:
        gain = best.score - weight_and_score(nodes.sums, penalties, nodes.bounds)[1]
        is_enough = (gain > 2.0**-NOISE_BITS * jnp.abs(best.score)) & (gain >= penalties.gamma)
        best = best._replace(score=jnp.where(is_enough, gain, -jnp.inf))
    worthwhile = (nodes.slot >= 0) & (best.score > -jnp.inf)
    sums = jnp.stack([best.left_sums, nodes.sums - best.left_sums], axis=1)
    bounds = jnp.stack([nodes.bounds] * 2, axis=1)
    if directions is not None:
        weights, _ = weight_and_score(sums, penalties, bounds)
        bounds = child_bounds(nodes.bounds, weights[:, 0], weights[:, 1], directions[best.feature])
    routes = Routes(
        nodes.id, best.feature, best.cut, best.missing_left, bins.n_categories[best.feature] > 0, best.categories
    )
    splits = dict(
        node=nodes.id,
        depth=nodes.depth,
        path=nodes.path,
        slot=jnp.where(nodes.slot < kept, nodes.slot, -1),
        gain=best.score,
        feature=best.feature,
        cut=best.cut,
        flags=routes.packed(bins.n_bins).nodes[:, 3],
        categories=best.categories,
        sums=sums,
        bounds=bounds,
    )
    latest = table.count - 1 + running_count(worthwhile)
    entries = jnp.where(worthwhile & (latest < max_entries), latest, len(table.node))
    appended = {name: getattr(table, name).at[entries].set(values, mode="drop") for name, values in splits.items()}
    return SplitTable(**appended, count=jnp.minimum(latest[-1] + 1, max_entries))
