"""Reads and checks the evaluation sets, which a fit scores in every round."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jboost._base.pickling import public_in
from jboost._columns.schema import Schema
from jboost._common.arrays import array_module, static
from jboost._data.binning.bins import Bins
from jboost._data.binning.shards import shard_table
from jboost._data.binning.unbinning import cuts_for, unbinned
from jboost._data.tables import read_like
from jboost._distributed.processes import Processes
from jboost._forest.nodes import Routes
from jboost._jax.checks import Report, require
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import pytree
from jboost._kernels.tables import BinMatrix
from jboost._tables.containers import refuse_container
from jboost._tables.frames import check_indexes
from jboost._train.targets import Targets, read_targets
from jboost.metrics import Metric
from jboost.objectives import Objective

Scores = dict[str, dict[str, Array]]  # by set and metric
UNORDERED = (dict, collections.defaultdict)  # under a transformation


@public_in("jboost")
@pytree
class EvalSet:
    """A set to score in every round, where a plain `(X, y)` is not enough.

    Attributes:
        X: `[rows, features]`.
        y: `[rows]`, or `[rows, targets]`.
        sample_weight: `[rows]`, not negative.
        base_margin: Where each row's margin starts. It is needed if training has one.
        qid: Each row's query. It is needed if training has them.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> valid = jboost.EvalSet(X, y + 1, sample_weight=np.arange(8))
        >>> jboost.fit(stump, X, y, eval_set={"valid": valid}).history["valid"]["rmse"].tolist()
        [1.0]
    """

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None


@pytree
class Evaluation:
    """An evaluation set, read and checked."""

    table: Any  # or None for one side of a fold, which is the training rows with other weights
    targets: Targets
    bins: BinMatrix | None = None  # if it came as bins, and so can stand for its rows only at their cuts
    side: str | None = static(default=None)  # the field of a `Fold` that picks its rows: "train" or "held"

    def in_fold(self, fold: Any) -> "Evaluation":
        return self if self.side is None else Evaluation(None, self.targets.times(getattr(fold, self.side)))

    def report(self, objective: Objective, metrics: tuple[Metric, ...]) -> Report:
        """Check the set's labels and weights. The messages have {set} in the place of its name."""
        targets, report = self.targets, self.targets.report(objective, "{set}")
        for metric in metrics:
            own = metric._check_labels(targets.known_labels, targets.qid, "{set}y")
            report += own.by_number(targets.layout.number_at)
        return report


def read_eval_sets(eval_set: Any, schema: Schema, objective: Objective, training: Targets) -> dict[str, Evaluation]:
    named = by_name(eval_set)
    Processes(training.layout.mesh).check_same(list(named), "evaluation sets")
    return {name: _read(name, given, schema, objective, training) for name, given in named.items()}


def with_tables(eval_set: Any, change: Callable[[Any, str], Any]) -> dict[str, EvalSet]:
    """Replace each evaluation set's table by `change(X, its name)`, and keep what their order means."""
    changed = {name: dataclasses.replace(x, X=change(x.X, f"{name}'s X")) for name, x in by_name(eval_set).items()}
    return changed if type(eval_set) in UNORDERED else collections.OrderedDict(changed)


def by_name(eval_set: Any) -> dict[str, EvalSet]:
    refuse_container(eval_set := () if eval_set is None else eval_set, "eval_set")
    is_one_pair = isinstance(eval_set, tuple) and len(eval_set) == 2 and not isinstance(eval_set[0], EvalSet | tuple)
    if is_one_pair or isinstance(eval_set, EvalSet):
        eval_set = [eval_set]
    if not isinstance(eval_set, Mapping | list | tuple):
        raise TypeError(f"eval_set must be a list or a dict of (X, y) or EvalSet, but is a {type(eval_set).__name__}")
    named = eval_set if isinstance(eval_set, Mapping) else {f"validation_{i}": s for i, s in enumerate(eval_set)}
    return {str(name): _as_set(str(name), given) for name, given in named.items()}


def check_cuts(sets: dict[str, Evaluation], routes: Routes) -> Report:
    binned = {name: evaluation.bins for name, evaluation in sets.items() if evaluation.bins is not None}
    return sum((cuts_for(x, routes, np.True_, f"For {name}, the model")[1] for name, x in binned.items()), Report())


def in_watched_order(sets: dict[str, Evaluation], given: Any, is_eager: bool) -> dict[str, Evaluation]:
    """Put the set for early stopping last. A transformation sorts a dict's keys, which must not change that set."""
    if type(given) not in UNORDERED or len(sets) < 2:
        return sets
    held_out = [name for name in sets if not name.lower().startswith("train")]
    may_be_resorted = not is_eager and list(given) == sorted(given)
    if may_be_resorted and len(held_out) == 1:
        return {name: sets[name] for name in sets if name not in held_out} | {held_out[0]: sets[held_out[0]]}
    if may_be_resorted:
        cause = "jit, vmap and grad sort the keys of a dict, so its order cannot be trusted here"
    elif len(held_out) == 1 and held_out[0] != list(sets)[-1]:
        cause = f"that is {list(sets)[-1]!r} here, and would be {held_out[0]!r} under jit"
    else:
        return sets
    raise ValueError(
        f"Early stopping watches the last set of eval_set, but {cause}. Pass a list or a collections.OrderedDict, with "
        "the set to watch last."
    )


def check_watched(sets: dict[str, Evaluation], table: Any, targets: Targets) -> Report:
    """Check that early stopping does not watch the training rows when a set before them is held out."""
    *others, (name, watched) = sets.items()
    if not others or (is_training := _is_training(watched, table, targets)) is False:
        return Report()
    are_training = [is_training, *(_is_training(other, table, targets) for _, other in others)]
    flags = array_module(are_training).array(are_training)
    message = (
        f"Early stopping watches the last set of eval_set, but {name} holds the training rows, on which the score "
        "never stops improving. Put the held-out set last."
    )
    return require(~flags[0] | flags.all(), 0, message)


def _is_training(evaluation: Evaluation, table: Any, targets: Targets) -> Any:
    """Whether a set holds only rows that training has. Without the training table, the labels alone decide."""
    ours, theirs = [targets.labels], [evaluation.targets.labels]
    if table is not None and targets.layout.mesh is None and evaluation.bins is None:
        ours, theirs = ours + jax.tree.leaves(table), theirs + jax.tree.leaves(evaluation.table)
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return False
    is_same = np.True_
    for first, second in zip(*jax.tree.map(on_host_if_cheap, (ours, theirs))):
        is_same &= ((first == second) | ((first != first) & (second != second))).all()
    if (weights := targets.weights) is not None:  # rows may be held out by their weights
        own = evaluation.targets.weights
        is_same &= (weights > 0).all() if own is None else ((weights > 0) | (own == 0)).all()
    return is_same


def check_label_names(y: Any, eval_set: Any) -> None:
    """Raise if an evaluation set has the columns of a frame of labels in another order."""
    names = list(getattr(y, "column_names", getattr(y, "columns", ())))
    for name, given in by_name(eval_set).items() if len(names) > 1 else ():
        own = list(getattr(given.y, "column_names", getattr(given.y, "columns", ())))
        if own != names and set(own) == set(names):
            raise ValueError(f"{name}'s y has the columns {own}, but the training labels {names}. Give them one order.")


def _as_set(name: str, given: Any) -> EvalSet:
    if not isinstance(given, EvalSet):
        refuse_container(given, f"The evaluation set {name}")
        if not (isinstance(given, tuple | list) and len(given) == 2):
            raise TypeError(f"The evaluation set {name} must be (X, y) or an EvalSet, but is a {type(given).__name__}")
        if isinstance(given[1], str):
            refuse_container(given[0], f"The evaluation set {given[1]}")
            raise TypeError(f"To name an evaluation set, pass a dict, as in eval_set={{{given[1]!r}: (X, y)}}")
        given = EvalSet(*given)
    check_indexes(f"{name}'s ", **vars(given))
    return given


def _read(name: str, given: EvalSet, schema: Schema, objective: Objective, training: Targets) -> Evaluation:
    is_binned = isinstance(given.X, Bins)
    table = (unbinned if is_binned else read_like)(given.X, schema, f"{name}'s X")
    layout = training.layout.with_rows(table.shape[0], own=training.layout.is_own(table))
    if not layout.rows:
        raise ValueError(f"The evaluation set {name} must have at least one row, but has none")
    targets = read_targets(objective, layout, given.y, given.sample_weight, given.base_margin, given.qid, f"{name}'s ")
    if targets.labels.shape[1:] != training.labels.shape[1:]:
        raise ValueError(
            f"{name}'s y has shape {targets.labels.shape}, but the training labels {training.labels.shape}"
        )
    for field in ("base_margin", "qid"):
        if getattr(training, field) is not None and getattr(targets, field) is None:
            raise ValueError(
                f"The training data has {field}, so {name} needs it too: jboost.EvalSet(X, y, {field}=...)"
            )
    return Evaluation(shard_table(table, layout, f"{name}'s X"), targets, given.X._matrix if is_binned else None)
