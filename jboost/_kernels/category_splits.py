"""The reference for splits of categorical features: one category against the rest, or all in the order of weight."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jboost._jax.transforms import first_true, pad_axis
from jboost._kernels.gain import weight_and_score
from jboost._kernels.growing import Candidates, Limits, Nodes, Penalties
from jboost._kernels.sort import ordered_bits
from jboost._kernels.tables import BinMatrix


def with_category_splits(
    bins: BinMatrix,
    pool: Array,
    nodes: Nodes,
    penalties: Array,
    limits: Array,
    seen: Array,
    score: Partial,
    numeric: Candidates,
) -> Candidates:
    """The better of each node's numeric candidate and its categorical ones. The histograms must be complete."""
    # A feature is searched at one of a few widths, so that padding costs at most eightfold.
    widths = [width for width in (32, 256, 2048, 16384) if width < 32 * bins.bitset_words] + [32 * bins.bitset_words]
    features = jnp.arange(bins.shape[1], dtype=jnp.int32)
    rules = (Penalties.unstack(penalties), Limits.unstack(limits), score)

    def search(width: int, feature: Array) -> Candidates:
        places = bins.offsets[feature] + jnp.arange(width, dtype=jnp.int32)
        cells = jax.vmap(lambda pool, slots: pool[slots[:, None], places[None]])(pool, nodes.slot)
        one_node = functools.partial(_best_of_feature, feature, bins.n_categories[feature], bins.bitset_words)
        return jax.vmap(jax.vmap(one_node, (0, 0, None, None, None, None)))(cells, nodes, seen[:, places], *rules)

    def first_from(feature: Array | int) -> Array:
        return first_true((bins.n_categories > 0) & (features >= feature))

    def try_feature(carry: tuple[Array, Candidates]) -> tuple[Array, Candidates]:
        feature, best = carry
        which = first_true(jnp.array(widths, jnp.int32) >= bins.n_categories[feature])
        other = lax.switch(which, [functools.partial(search, width) for width in widths], feature)
        return first_from(feature + 1), jax.vmap(jax.vmap(_better))(best, other)

    return lax.while_loop(lambda carry: carry[0] < len(features), try_feature, (first_from(0), numeric))[1]


def _better(first: Candidates, second: Candidates) -> Candidates:
    """Of one node's splits. Of equals, the lower feature wins."""
    second_wins = (second.score > first.score) | ((second.score == first.score) & (second.feature < first.feature))
    return jax.tree.map(lambda x, y: jnp.where(second_wins, y, x), first, second)


def _best_of_feature(
    feature: Array,
    count: Array,
    bitset_words: int,
    cells: Array,
    node: Nodes,
    seen: Array,
    penalties: Penalties,
    limits: Limits,
    score: Partial,
) -> Candidates:
    """Of one node and one feature, whose first `count` cells are its categories. The first of equals wins."""
    width, total = len(cells), node.sums[None]
    category = jnp.arange(width, dtype=jnp.int32)
    is_real, one_hot = category < count, count < limits.max_cat_to_onehot
    cells = jnp.where(is_real[:, None], cells, 0)

    # Each category goes right by itself, with missing values left and then right.
    singles = jnp.stack([cells, cells + total - cells.sum(axis=0, keepdims=True)], axis=1).reshape(2 * width, -1)
    # Or the lightest few go right, with missing values left; or the heaviest few go left, with missing values right.
    weights, _ = weight_and_score(cells, penalties, jnp.stack([-penalties.max_weight, penalties.max_weight]))
    keys = ordered_bits(jnp.where(is_real, jnp.where(cells[:, 1] > 0, weights, 0), jnp.nan))
    _, order = lax.sort_key_val(keys, category, is_stable=True)
    lightest, heaviest = (
        jnp.cumsum(cells[order[at]], axis=0) for at in (category, jnp.maximum(count - 1 - category, 0))
    )

    right = jnp.where(one_hot, singles, jnp.concatenate([lightest, total - heaviest]))
    tried = jnp.where(
        one_hot, jnp.repeat(is_real, 2), jnp.tile(category + 1 < jnp.minimum(count, limits.max_cat_threshold), 2)
    )
    scores = score(total - right, right, penalties, node.bounds, jnp.int32(0))
    scores = jnp.where(tried & node.allowed[feature] & (node.slot >= 0), scores, -jnp.inf)
    turn = first_true(scores == scores.max())

    missing_left = jnp.where(one_hot, turn % 2 == 0, turn < width)
    n_right = jnp.where(missing_left, turn + 1, count - 1 - (turn - width))
    in_order = jnp.zeros(width, bool).at[order].set(category < n_right, unique_indices=True)
    goes_right = is_real & jnp.where(seen, jnp.where(one_hot, category == turn // 2, in_order), ~missing_left)
    bits = (
        pad_axis(goes_right, 32 * bitset_words).reshape(-1, 32).astype(jnp.uint32)
        << jnp.arange(32, dtype=jnp.uint32)[None]
    )
    return Candidates(
        scores.max(), feature, jnp.int32(0), missing_left, node.sums - right[turn], bits.sum(axis=1, dtype=jnp.uint32)
    )
