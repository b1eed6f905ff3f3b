"""`grow`, which grows one tree from gradients and Hessians, and `apply`, which finds each row's leaf in it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.combinations import refuse_conflicts
from jboost._base.settings import PerOutput, PerRound
from jboost._columns.schema import Schema
from jboost._common.errors import check_choice
from jboost._config.params import Params, as_params
from jboost._config.plan import Plan, Rules, TreeCapacity, key_data, on_host
from jboost._data.arrays import as_floats
from jboost._data.binning.bins import Bins, check_bins
from jboost._data.binning.sources import devices_for
from jboost._data.binning.unbinning import cuts_for, unbinned
from jboost._data.tables import read_like
from jboost._distributed.entry import entry_point
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import OnError, Report, enforce, require
from jboost._kernels.backend import Backend, BackendName, choose_backend
from jboost._kernels.grower.growing import Penalties
from jboost._kernels.tables import BinMatrix, Table
from jboost._model.tree import Tree
from jboost._numerics.exact import unfused
from jboost._predict.walk import leaves_of
from jboost._tree.categories import seen_categories
from jboost._tree.constraints import Constraints
from jboost._tree.criterion import Criterion
from jboost._tree.grow import Grower
from jboost._tree.leaves import leaf_weights, own_shares
from jboost._tree.records import TreeInputs
from jboost._tree.sampling import sample_rows, tree_seeds


@entry_point
def grow(
    params: Params | Mapping[str, Any],
    bins: Bins,
    grad: Any,
    hess: Any,
    *,
    key: Array | None = None,
    score: Callable[[Array, Array], Array] | None = None,
    channels: Any = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> tuple[Tree, Array]:
    """Grow one tree, as a round of `fit` does. Under `vmap`, all trees share each launch of a kernel.

    Each leaf gets the regularised Newton step, times `learning_rate`. Derivatives flow through those values.

    Args:
        params: The parameters. Only a tree's size, penalties, sampling, constraints and `learning_rate` are used.
        bins: The binned table, from `bin_features`.
        grad: Each row's gradient, with any weights multiplied in.
        hess: Each row's Hessian, not negative, or one number for all rows. A row where both are 0 is ignored.
        key: The key for sampling rows and columns. The default is `params.seed`, so pass a new one for each tree.
        score: A criterion in the place of Newton's gain. `score(left, right)` gets each side's sums of `grad`, `hess`
            and the channels, as vectors, and returns the split's gain. A node takes its best split whose gain is
            positive and at least `gamma`. `min_child_weight` and constraints still hold.
        channels: Further values for `score`, `[rows]` or `[rows, channels]`. They are sampled with the gradients.
        backend: As for `fit`.
        on_error: As for `fit`.

    Returns:
        The tree, and the leaf that each row reaches as int32 `[rows]`, whether it was sampled or not.

    Examples:
        >>> bins = jboost.bin_features(np.arange(4.0).reshape(4, 1))
        >>> stump = jboost.Params(max_depth=1, learning_rate=1, reg_lambda=0)
        >>> tree, leaf = jboost.trees.grow(stump, bins, [1, 1, -3, -3], 1)
        >>> tree.value[leaf].tolist()
        [-1.0, -1.0, 3.0, 3.0]
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    check_bins(bins)
    params, layout, schema = as_params(params), devices_for(bins, None), bins._schema
    params._check_single()
    if any(callable(x) or isinstance(x, PerRound | PerOutput) for x in (params.learning_rate, params.reg_lambda)):
        raise TypeError("For one tree, learning_rate and reg_lambda must each be one number")
    refuse_conflicts(*params._features, "trees.grow")
    grad, hess = as_floats(grad, "grad"), as_floats(hess, "hess")
    if grad.shape != (layout.rows,) or hess.shape not in (grad.shape, ()):
        raise ValueError(
            f"grad and hess must have a number for each of {layout.rows} rows, but have the shapes {grad.shape} and "
            f"{hess.shape}. For several trees, use jax.vmap."
        )
    if channels is not None and score is None:
        raise ValueError("channels are only used by a custom score, but score is None")
    channels = None if channels is None else read_channels(channels, layout.rows, "channels")
    criterion = None if score is None else Criterion.of(score, 0 if channels is None else channels.shape[1])
    chosen, params = choose_backend(backend, layout.mesh, bins, grad, hess, params, key), on_host(params)
    plan = Plan(TreeCapacity.of(params, layout.rows), 1, 1, params.sampling_method, params.extra_trees)
    constraints = Constraints.of(params, schema, features := bins._matrix.shape[1])
    rules = Rules.of(params, params._objective(), plan.tree, schema, features)
    numbers = rules, params.learning_rate, params.subsample, key_data(params.seed, key)
    grower = Grower(plan.tree, chosen, layout, plan.is_random)
    tree, leaf, report = _grow(plan, grower, bins._matrix, constraints, (grad, hess, channels), numbers, criterion)
    tree = dataclasses.replace(tree, categories=tree.categories[:, : schema.bitset_words], _schema=schema)
    return enforce(params._report() + report, tree, on_error), leaf


def read_channels(values: Any, rows: int, name: str) -> Array:
    """Read one or several values for each row, as float32 `[rows, channels]`."""
    values = as_floats(values, name)
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise ValueError(f"{name} has shape {values.shape}, but must be [rows] or [rows, channels] for {rows} rows")
    return values.reshape(rows, -1)


@bounded_jit(static_argnums=(0, 1))
def _grow(
    plan: Plan, grower: Grower, bins: BinMatrix, constraints: Constraints, by_row: Any, numbers: Any, criterion: Any
) -> tuple[Tree, Array, Report]:
    """Sample the rows and grow one tree, as a batch of one tree with one output, which is what the grower takes."""
    # Without the barrier, XLA would fold a constant, and round differently.
    layout, (rules, rate, subsample, key) = grower.layout, lax.optimization_barrier(numbers)
    grad, hess, channels = by_row
    report = require(hess.min() >= 0, hess.min(), "hess must be finite and not negative, but holds {value}")
    grad, hess, channels = layout.spread((grad, jnp.broadcast_to(hess, grad.shape), channels))
    has_weight = (grad != 0) | (hess != 0)
    seen = seen_categories(bins, has_weight.astype(jnp.float32), layout.capacity, grower.backend, layout)
    seeds = tree_seeds(key, jnp.int32(0), plan)
    sampling = layout.numbers(), seeds, subsample, plan.sampling_method
    factors = sample_rows(grower.backend.device, grad[None, None], hess[None, None], *sampling)
    rules = rules._replace(penalties=rules.penalties[None])
    rules, seen, criterion = jax.tree.map(lambda x: x[None], (rules, seen, criterion))
    counted = (factors > 0) & (has_weight if channels is None else has_weight | (channels != 0).any(axis=1))[None]
    grad, hess, channels = jax.tree.map(lambda x: x.T.reshape(1, -1, len(x)) * factors[None], (grad, hess, channels))
    grown = grower(bins, constraints, TreeInputs(grad, hess, counted, rules, seeds, seen, None, criterion, channels))
    shares = own_shares(grown, rules, plan.tree.symmetric)
    (tree, leaf, finite, _), shares = jax.tree.map(lambda x: x[0], (grown, shares))
    tree, penalties = tree._replace(sums=tree.sums[0], bounds=tree.bounds[0]), Penalties.unstack(rules.penalties[0, 0])
    value = leaf_weights(tree, leaf, grad[0, 0], hess[0, 0], penalties, shares) * rate
    report += require(finite & jnp.isfinite(value).all(), 0, "grad, hess and channels, and their sums, must be finite")
    result = Tree._of(tree.on_values.unpacked(), unfused(value), tree.sums[:, 1], tree.gain, Schema(0))
    tree, report = layout.replicate((result, report))
    return tree, (leaf if layout.capacity == layout.rows else layout.gather(leaf)).astype(jnp.int32), report


@entry_point
def apply(tree: Tree, X: Any, *, backend: BackendName = "auto") -> Array:
    """Find the leaf that each row reaches. `tree.value[leaf]` is then what the tree adds to its margin.

    Args:
        tree: One tree, or a stack of trees.
        X: A table as for `predict`, or its bins, if the tree's thresholds are among their cuts.
        backend: As for `fit`.

    Returns:
        The leaves as int32 `[rows]`, after any leading axes of a stack.

    Examples:
        >>> bins = jboost.bin_features(np.arange(4.0).reshape(4, 1))
        >>> tree, _ = jboost.trees.grow({"max_depth": 1}, bins, [1, 1, -1, -1], 1)
        >>> jboost.trees.apply(tree, [[0.5], [9.0]]).tolist()
        [1, 2]
    """
    if not isinstance(tree, Tree):
        raise TypeError(f"Expected a jboost.trees.Tree, but got a {type(tree).__name__}")
    if isinstance(X, Bins):
        table = unbinned(X, tree._schema)
        table = enforce(cuts_for(X._matrix, tree._routes, np.True_, "The tree")[1], table)
    else:
        table = read_like(X, tree._schema)
    return _apply(tree, table, choose_backend(backend, tree, table))


@bounded_jit(static_argnums=2)
def _apply(tree: Tree, table: Table, backend: Backend) -> Array:
    routes, _ = tree._routes.sanitized(table.shape[1])
    return leaves_of(backend, table, routes.packed()).astype(jnp.int32)
