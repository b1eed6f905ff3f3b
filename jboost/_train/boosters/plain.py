"""Plain gradient boosting, which is also the interface that other boosters implement."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jboost._common.arrays import AnyArray
from jboost._distributed.layout import Layout
from jboost._forest.ensemble import Ensemble
from jboost._forest.sizes import Sizes
from jboost._jax.transforms import pytree
from jboost._kernels.backend import Backend
from jboost._kernels.tables import BinMatrix
from jboost._model.model import Model
from jboost._programs.placement import Placement

# Applies a function of (table, layout, backend) to the training table and to each evaluation set's.
ForEachTable = Callable[[Callable[[Any, Layout, Backend], Array]], list[Any]]


@pytree
class Booster:
    """Decides which earlier trees a round learns from, and how much each tree weighs. Here, all weigh 1 for ever.

    Like an optax transformation, a booster is a pytree of hyperparameters whose methods are pure functions of a state.
    `sums` is a list: what the trees add to the training rows' margins, and then to those of each evaluation set.
    """

    # Whether later rounds change earlier trees. The margins then do not follow from the model, and cannot be rewound.
    changes_earlier_trees: ClassVar[bool] = False

    def init(self, sizes: Sizes, walks_bins: bool, placement: Placement) -> Any:
        """Return the state before the first round, for a model of these sizes."""
        return None

    def margins(
        self, state: Any, round: "RoundInfo", sums: list[Any], for_each_table: ForEachTable
    ) -> tuple[Array, Any]:
        """Return the training sums at which a round takes its gradients, and anything that `update` needs to know."""
        return sums[0], None

    def update(self, state: Any, memo: Any, sums: list[Any], new: "NewTrees") -> tuple[Any, list[Any], Ensemble]:
        """Return the next state, the sums of the earlier trees, and the new trees as they are to be added to those."""
        return state, sums, new.trees

    def note_best(self, state: Any, is_best: Array) -> Any:
        """Tell the state whether the round that has just been scored is the best so far."""
        return state

    def finalize(self, state: Any, model: Model) -> Model:
        """Turn a model of the trees as they were grown into the one that the user gets."""
        return model

    def stored(self, state: Any, model: Model) -> dict[str, AnyArray]:
        """Return the arrays that a checkpoint needs besides the model."""
        return {}

    def with_trees(self, state: Any, model: Model, bins: BinMatrix, stored: dict[str, AnyArray] | None = None) -> Any:
        """Return a state that begins with a model's trees: those of `init_model`, or a checkpoint's with its arrays."""
        return state


class RoundInfo(NamedTuple):
    number: Array  # int32
    seed: Array  # uint32
    is_live: Array  # False once the fit has ended


class NewTrees(NamedTuple):
    """The trees that a round has grown."""

    trees: Ensemble  # times the learning rate
    on_bins: Array  # their packed nodes, with bins as thresholds
    rates: Array  # the learning rate, or one for each output
