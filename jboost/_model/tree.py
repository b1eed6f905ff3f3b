"""The public form of trees."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.pickling import public_in
from jboost._columns.schema import Schema
from jboost._common.arrays import array_module, pad_axis, static
from jboost._common.errors import check_choice
from jboost._forest.nodes import Routes
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import pytree


@public_in("jboost.trees")
@pytree
class Tree:
    """One tree as an immutable pytree of arrays by node. A stack of trees has more axes in front.

    The root is node 0, children come after their parent, and a right child follows its sibling. Nodes that a tree does
    not use are leaves that no row reaches. Later releases keep this layout. `trees[i]` takes one out of a stack.

    Attributes:
        children: int32 `[nodes, 2]`: the left and the right, or -1 at a leaf.
        feature: int32: the column that a split tests.
        threshold: float32: smaller values go left.
        missing_left: bool: whether missing values go left.
        categorical: bool: whether `categories` decides in the place of `threshold`.
        categories: uint32 `[nodes, words]`: the category with code c goes right if bit c % 32 of word c // 32 is set.
        value: float32: what a leaf adds to the margin, the learning rate included.
        cover: float32: the Hessian sum of a node's training rows.
        gain: float32: of a split, and 0 at a leaf.

    Examples:
        >>> bins = jboost.bin_features(np.arange(4.0).reshape(4, 1))
        >>> tree, _ = jboost.trees.grow({"max_depth": 1}, bins, [1, 1, -1, -1], np.ones(4))
        >>> tree.children.tolist(), tree.threshold.tolist()
        ([[1, 2], [-1, -1], [-1, -1]], [2.0, 0.0, 0.0])
    """

    children: Array
    feature: Array
    threshold: Array
    missing_left: Array
    categorical: Array
    categories: Array
    value: Array
    cover: Array
    gain: Array
    _schema: Schema = static()

    def replace(self, **arrays: Any) -> Self:
        """Return a copy with some arrays changed. They must keep their shapes."""
        for name in arrays:
            check_choice("array of a tree", name, [field.name for field in dataclasses.fields(self)[:-1]])
            arrays[name] = shaped_like(self, name, arrays[name])
        return dataclasses.replace(self, **arrays)

    def __len__(self) -> int:
        return len(self.value[..., 0])

    def __getitem__(self, index: Any) -> Self:
        index = index if isinstance(index, tuple) else (index,)
        if len(index) >= self.value.ndim or (isinstance(index[0], int) and not -len(self) <= index[0] < len(self)):
            raise IndexError(f"There is no tree {index} in a stack of shape {self.value.shape[:-1]}")
        return jax.tree.map(lambda x: x[index], self)

    @classmethod
    def _of(cls, routes: Routes, value: Array, cover: Array, gain: Array, schema: Schema) -> Self:
        left, feature, threshold, missing_left, categorical, categories = routes
        children = jnp.where(left[..., None] > 0, jnp.stack([left, left + 1], axis=-1), -1)
        categories = jnp.asarray(categories)
        return cls(children, feature, threshold, missing_left, categorical, categories, value, cover, gain, schema)

    @property
    def _routes(self) -> Routes:
        """The splits as `Routes`. One whose children are no neighbours points outside its tree, and so gives NaN."""
        left, right = self.children[..., 0], self.children[..., 1]
        left = jnp.where((left > 0) & (right != left + 1), np.int32(left.shape[-1]), left)
        return Routes(left, self.feature, self.threshold, self.missing_left, self.categorical, self.categories)


def shaped_like(owner: Any, name: str, new: Any) -> Array:
    """Convert the new value of an attribute to the dtype of the old one, whose shape it must have."""
    old = getattr(owner, name)
    if (new := jnp.array(new, old.dtype)).shape != old.shape:
        raise ValueError(f"{name} must keep its shape {old.shape}, but has shape {new.shape}")
    return new


def stacked(trees: Any) -> Tree:
    """Make one stack from a tree, a stack, or lists of those. Smaller trees get more unused nodes."""
    if isinstance(trees, Tree):
        return trees
    if not isinstance(trees, list | tuple) or not trees:
        raise TypeError(f"Expected a jboost.trees.Tree or a list of at least one, but got {trees!r}")
    members = list(map(stacked, trees))
    nodes = max(tree.value.shape[-1] for tree in members)

    def padded(tree: Tree) -> Tree:
        axis = tree.value.ndim - 1
        if tree.value.shape[axis] == nodes:
            return tree
        wider = jax.tree.map(lambda x: pad_axis(x, nodes, axis), tree)
        return dataclasses.replace(wider, children=pad_axis(tree.children, nodes, axis, fill=-1))

    def stack(*arrays: Any) -> Any:
        on_host = [on_host_if_cheap(x) for x in arrays]  # where a list of any length compiles nothing
        return jnp.asarray(array_module(on_host).stack(on_host))

    return jax.tree.map(stack, *map(padded, members))
