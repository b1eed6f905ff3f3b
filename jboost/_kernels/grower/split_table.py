"""Keeps the table of splits that the grower fills: begins it, opens its splits' children, and appends their splits."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._forest.nodes import Routes
from jboost._jax.transforms import running_count
from jboost._kernels.grower.gain import NOISE_BITS, Scorer, Side, child_bounds
from jboost._kernels.grower.growing import BestCandidates, Growth, Limits, Nodes, Penalties, Slots, SplitTable
from jboost._kernels.runtime.arguments import InPlace
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.tables import NO_VALUE, BinMatrix
from jboost._numerics.draws import Purpose, draw
from jboost._numerics.segments import positions


class Opening(NamedTuple):
    """Some splits of a table, whose children are to be searched."""

    table: SplitTable
    entries: Array  # int32[trees, batch], followed by -1
    n_expanded: Array  # int32[trees]: how many entries were opened before these

    def argument(self, growth: Growth, counts: Array | None) -> dict[str, Any]:
        """Make the struct `OpenNodes` of native/split_table.h."""
        jobs = self.entries.shape[1] * (2 if growth.slots.scratch else 1)
        draws = dict(limits=growth.limits, seeds=growth.seeds, in_tree=growth.in_tree)
        return dict(**self._asdict(), **growth.slots._asdict(), **draws, spans=counts, jobs=jobs)


class Opened(NamedTuple):
    """The children of some splits, and the histograms that must be summed before they are searched."""

    nodes: Nodes  # [trees, 2 * batch]
    summed: Array  # int32[trees, jobs]: the nodes whose histograms come from their rows, or -1
    slots: Array  # int32[trees, jobs]: where those go, or -1
    n_expanded: Array  # int32[trees]: how many entries have been opened, these included

    @classmethod
    def of(cls, result: dict[str, Any]) -> Self:
        return cls(Nodes(**result["nodes"]), result["summed"], result["slots"], result["now_expanded"])


class Roots(NamedTuple):
    """What some trees begin with, by tree."""

    totals: Array  # int64[trees, 2]
    penalties: Array  # stacked `Penalties`, in fixed point
    limits: Array  # stacked `Limits`
    seeds: Array  # uint32
    feature_mask: Array | None = None  # bool[trees, features]: the columns that a tree may draw


def start_table(device: Device, bins: BinMatrix, roots: Roots, entries: int) -> tuple[SplitTable, Array]:
    """Begin a table with the entry above the root, and draw each tree's columns as bool[trees, features]."""
    trees, features = len(roots.seeds), bins.shape[1]
    if not device.is_native:
        columns, count = eligible_columns(bins, roots), Limits.unstack(roots.limits).tree_columns
        in_tree = _smallest_draws(columns, draw(roots.seeds, Purpose.TREE_COLUMNS), count)
        return jax.vmap(functools.partial(_above_root, entries, bins.bitset_words))(roots), in_tree
    launch = Launch("split_table.start_table", (trees,), _threads_for(features))
    table = dict(entries=entries, bitset_words=bins.bitset_words)
    result = device.run("start_table", [launch], bins, roots, table=table, features=features)
    return SplitTable(**result["table"]), result["in_tree"]


def eligible_columns(bins: BinMatrix, roots: Roots) -> Array:
    """Mark the columns that are neither padding nor masked, as bool[trees, features]."""
    is_real = jnp.broadcast_to(positions(bins.n_bins) < bins.size[1], (len(roots.seeds), bins.shape[1]))
    return is_real if roots.feature_mask is None else is_real & roots.feature_mask


def open_nodes(device: Device, growth: Growth, opening: Opening, counts: Array | None) -> Opened:
    """Give both children of some splits their slots in the pool, and draw their columns.

    The rows' `counts` tell the smaller child. Without them, the Hessians do.
    """
    (trees, batch), features = opening.entries.shape, growth.in_tree.shape[1]
    if device.is_native:
        launch = Launch("split_table.open_nodes", (2 * batch, trees), _threads_for(features))
        return Opened.of(device.run("open_nodes", [launch], **opening.argument(growth, counts)))
    opened = jax.vmap(functools.partial(_open, growth.slots))(*opening, counts)
    allowed = node_columns(growth, opened.nodes, _smallest_draws)
    return opened._replace(nodes=opened.nodes._replace(allowed=allowed))


def node_columns(growth: Growth, nodes: Nodes, choose: Callable[[Array, Array, Array], Array]) -> Array:
    """Draw each depth's columns from its tree's, and each node's from those, with `choose(mask, seeds, counts)`."""
    limits, depth_seeds = Limits.unstack(growth.limits), draw(growth.seeds, Purpose.DEPTH_COLUMNS)
    allowed = jnp.broadcast_to(growth.in_tree[:, None], (*nodes.slot.shape, growth.in_tree.shape[1]))
    allowed = choose(allowed, draw(depth_seeds[:, None], nodes.depth), limits.depth_columns[:, None])
    return choose(allowed, nodes.path, limits.node_columns[:, None])


def append_splits(
    device: Device, growth: Growth, table: SplitTable, opened: Opened, best: BestCandidates, are_gains: bool = False
) -> tuple[SplitTable, Array]:
    """Add the splits that are worth making, in order, until a tree has its `max_entries`.

    A split is worth making if its gain reaches `gamma`, and is more than rounding. If the scores `are_gains`, all
    that are above minus infinity are.

    Returns:
        The table, and the entries that are waiting: the batch that follows as many as have been expanded, with -1
        for any that is absent, or whose children are too deep to split or would find the table full.
    """
    trees, batch = opened.nodes.slot.shape
    if not device.is_native:
        table = growth.map_trees(functools.partial(_append, are_gains), table, opened.nodes, best)
        entries = opened.n_expanded[:, None] + jnp.arange(batch // 2, dtype=jnp.int32)[None]
        depth = jnp.take_along_axis(table.depth, entries, axis=1, mode="clip")
        count, limits = jnp.where(table.count < growth.max_entries, table.count, 0), Limits.unstack(growth.limits)
        return table, jnp.where((entries < count[:, None]) & (depth + 1 < limits.max_depth[:, None]), entries, -1)
    launch = Launch("split_table.append_splits", (trees,), 32 * ceil_div(batch, 32))
    result = device.run(
        "append_splits",
        [launch],
        growth,
        growth.slots,
        opened,
        table=InPlace(table),
        best=best,
        n_bins=growth.bins.n_bins,
        n_categories=growth.n_categories,
        parts=best.score.shape[1] // batch,
        parents=batch // 2,
        noise_bits=NOISE_BITS,
        are_gains=are_gains,
    )
    return SplitTable(**result["table"]), result["waiting"]


def _threads_for(features: int) -> int:
    return 32 if features <= 128 else 256


def _smallest_draws(drawn: Array, seeds: Array, counts: Array) -> Array:
    """Keep, of the columns that are `drawn` along the last axis, the `counts` whose random draws are the smallest."""
    counts = jnp.broadcast_to(counts, seeds.shape)

    def sample() -> Array:
        columns = lax.broadcasted_iota(jnp.int32, drawn.shape, drawn.ndim - 1)
        draws = jnp.where(drawn, draw(seeds[..., None], columns), NO_VALUE)
        limit = jnp.take_along_axis(jnp.sort(draws, axis=-1), counts[..., None] - 1, axis=-1, mode="clip")
        return drawn & (draws <= limit)

    return lax.cond((counts < drawn.sum(axis=-1, dtype=jnp.int32)).any(), sample, lambda: drawn)


def _above_root(entries: int, bitset_words: int, root: Roots) -> SplitTable:
    """Make one tree's table, with entry 0 and then zeros."""
    none, zero, max_weight = jnp.int32(-1), jnp.int32(0), Penalties.unstack(root.penalties).max_weight
    first = SplitTable(
        node=none,
        depth=none,
        path=draw(root.seeds, Purpose.NODE_COLUMNS),
        slot=none,
        gain=jnp.float32(0),
        feature=zero,
        cut=zero,
        flags=zero,
        categories=jnp.zeros(bitset_words, jnp.uint32),
        sums=jnp.stack([root.totals, jnp.zeros_like(root.totals)]),
        bounds=jnp.array([[-max_weight, max_weight]] * 2, jnp.float32),
        count=zero,
    )
    return jax.tree.map(lambda x: pad_axis(x[None], entries), first)._replace(count=jnp.int32(1))


def _open(slots: Slots, table: SplitTable, entries: Array, n_expanded: Array, counts: Array | None) -> Opened:
    """Open the children of one tree's entries, but draw no columns for them."""
    side, turn, entry = jnp.arange(2, dtype=jnp.int32)[None], positions(entries)[:, None], entries[:, None]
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


def _append(are_gains: bool, growth: Growth, table: SplitTable, nodes: Nodes, best: BestCandidates) -> SplitTable:
    """Append the worthwhile splits of one tree."""
    bins, scorer, gain = growth.bins, Scorer(Penalties.unstack(growth.penalties), nodes.bounds), best.score
    if not are_gains:
        gain = scorer.gain(best.score, Side.of(nodes.sums))
        gain = jnp.where((gain > 0) & (gain >= scorer.penalties.gamma), gain, -jnp.inf)
    sums, bounds = [best.left_sums, nodes.sums - best.left_sums], jnp.stack([nodes.bounds] * 2, axis=1)
    if growth.directions is not None:
        on_left, on_right = (scorer.weight(Side.of(side)) for side in sums)
        bounds = child_bounds(nodes.bounds, on_left, on_right, growth.directions[best.feature])
    is_categorical = bins.n_categories[best.feature] > 0
    routes = Routes(nodes.id, best.feature, best.cut, best.missing_left, is_categorical, best.categories)
    splits = dict(
        node=nodes.id,
        depth=nodes.depth,
        path=nodes.path,
        slot=jnp.where(nodes.slot < growth.slots.kept, nodes.slot, -1),
        gain=gain,
        feature=best.feature,
        cut=best.cut,
        flags=routes.packed(bins.n_bins).nodes[:, 3],
        categories=best.categories,
        sums=jnp.stack(sums, axis=1),
        bounds=bounds,
    )
    worthwhile, max_entries = (nodes.slot >= 0) & (gain > -jnp.inf), growth.max_entries
    latest = table.count - 1 + running_count(worthwhile)
    entries = jnp.where(worthwhile & (latest < max_entries), latest, len(table.node))
    appended = {name: getattr(table, name).at[entries].set(values, mode="drop") for name, values in splits.items()}
    return SplitTable(**appended, count=jnp.minimum(latest[-1] + 1, max_entries))
