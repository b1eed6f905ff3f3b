"""Goes up and down trees that are given as an array of each node's left child, with -1 at a leaf."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import any_in_batch


def node_numbers(like: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, like.shape, like.ndim - 1)


def at(x: Array, nodes: Array) -> Array:
    """Read `x` at other nodes of the same tree."""
    return jnp.take_along_axis(x, nodes, axis=-1, mode="clip")


def doublings(n_nodes: int) -> int:
    """Count how often a step upwards must be doubled to reach the root from any node."""
    return max((n_nodes - 1) // 2 - 1, 0).bit_length()


def parents_of(left: Array) -> Array:
    """Find the first split that names each node as its child. The root, and any unused node, is its own parent."""

    def of_tree(left: Array) -> Array:
        nodes, child = node_numbers(left), jnp.where(left >= 0, left, len(left))
        return nodes.at[child].min(nodes, mode="drop").at[child + 1].min(nodes, mode="drop")

    return jax.vmap(of_tree)(left.reshape(-1, left.shape[-1])).reshape(left.shape)


@jax.custom_jvp
def subtree_sums(left: Array, by_leaf: Array) -> Array:
    """Sum the leaves below each node. Both arrays have the same shape."""

    def rise(state: tuple[Array, Array]) -> tuple[Array, Array]:
        higher = jnp.where(left >= 0, at(state[0], left) + at(state[0], left + 1), state[0])
        return higher, any_in_batch((higher.view(jnp.int32) != state[0].view(jnp.int32)).any())

    return lax.while_loop(lambda state: state[1], rise, (by_leaf, jnp.array(True)))[0]


@subtree_sums.defjvp
def _subtree_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    left, nodes = primals[0], primals[0].shape[-1]

    def of_tree(left: Array, sums: Array) -> Array:
        sums, above = jnp.where(left >= 0, 0, sums), parents_of(left)
        above = jnp.where(above == node_numbers(left), nodes, above)
        for _ in range(doublings(nodes + 2)):
            sums, above = sums.at[above].add(sums, mode="drop"), above.at[above].get(mode="fill", fill_value=nodes)
        return sums

    changes = jax.vmap(of_tree)(left.reshape(-1, nodes), tangents[1].reshape(-1, nodes))
    return subtree_sums(*primals), changes.reshape(left.shape)
