"""The fits that run as one batch: each of some hyperparameters on each of some folds."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from jboost._common.arrays import AnyArray, array_module, static
from jboost._jax.transforms import pytree

T = TypeVar("T")
FOLD_AXIS = "folds"


class Fold(NamedTuple):
    """The rows and columns of one fold. It picks rows by their weights, so that all folds share one table of bins."""

    train: AnyArray  # float32[rows]: how often the fold trains on each row
    held: AnyArray  # float32[rows]: how often it holds each row out
    feature_mask: AnyArray | None = None  # bool[features]: the columns that it may split, if not all
    key: AnyArray | None = None  # uint32[2]: for its random draws, if it has its own


@pytree
class Members:
    """The axes of a batch of fits. Each fit is a *member*, and a plain `fit` is one member with no axes.

    What differs between members has the grid's axis first, if there is a grid, and then that of the folds.
    """

    folds: Fold | None = None  # stacked
    grid_size: int | None = static(default=None)
    stop_together: bool = static(default=False)  # whether early stopping watches the mean over the folds

    @property
    def shape(self) -> tuple[int, ...]:
        grid = () if self.grid_size is None else (self.grid_size,)
        return grid if self.folds is None else (*grid, len(self.folds.train))

    def map(self, function: Callable[..., T], by_grid: Any, *by_member: Any) -> T:
        """Call `function(hyperparameters, fold, *others)` for all members at once. Without folds, the fold is None."""
        if self.folds is not None:
            function = jax.vmap(function, (None, 0, *[0] * len(by_member)), axis_name=FOLD_AXIS)
        if self.grid_size is not None:
            function = jax.vmap(function, (0, None, *[0] * len(by_member)), axis_size=self.grid_size)
        return function(by_grid, self.folds, *by_member)

    def repeat(self, arrays: T, by_grid: bool = False) -> T:
        """Give every member a copy of some arrays, which may already differ `by_grid`."""
        known = int(by_grid and self.grid_size is not None)

        def repeated(x: AnyArray) -> AnyArray:
            added = tuple(range(known, len(self.shape)))
            return array_module(x).broadcast_to(array_module(x).expand_dims(x, added), self.shape + x.shape[known:])

        return jax.tree.map(repeated, arrays) if self.shape else arrays
