"""What the grower is given for each tree, and what it gives back. Each array has a leading axis of trees."""

from typing import NamedTuple

from jax import Array

from jboost._config.plan import Rules
from jboost._kernels.grower.finish_tree import GrownTree
from jboost._tree.criterion import Criterion


class TreeInputs(NamedTuple):
    """The gradients, rules and seeds from which the grower grows some trees."""

    grad: Array  # float32[trees, outputs, rows]: a tree has several outputs if its leaves are vectors
    hess: Array
    counted: Array  # bool[trees, rows]: the rows that are sampled and have any weight
    rules: Rules  # with penalties for each output
    seed: Array  # uint32[trees]
    seen: Array | None  # bool[trees, cells], from `seen_categories`
    extra_bits: Array | None  # int32[trees], from `bits_for_light_rows`
    criterion: Criterion | None = None  # in the place of Newton's gain
    channels: Array | None = None  # float32[trees, channels, rows]: the further values that the criterion sums


class TreesAndLeaves(NamedTuple):
    """Some grown trees, and the leaf that each training row reaches in them."""

    tree: GrownTree  # whose sums and bounds are [trees, outputs, nodes, 2]
    leaves: Array  # narrow integers [trees, rows]: where each row ends
    finite: Array  # bool[trees]: whether all gradients and Hessians were finite
    counts: Array | None  # float32[trees, nodes]: the number of rows, if a rule needs it
