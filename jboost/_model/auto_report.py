"""The records that `auto_fit` adds to a model."""

import dataclasses
from typing import Any, Self

import numpy as np

from jboost._base.pickling import public_in
from jboost._common.arrays import AnyArray, static, with_items
from jboost._config.params import Params
from jboost._jax.host import on_device_of, on_host_if_cheap
from jboost._jax.transforms import pytree
from jboost._tables.spelling import Category


@public_in("jboost")
@dataclasses.dataclass(frozen=True)
class AutoMember:
    """One set of hyperparameters that `auto_fit` tried.

    Attributes:
        name: A short description of the member's trees and of the columns that they could use.
        learning_rate: The rate at which early stopping comes after about as many rounds as the effort pays for.
        rounds: The mean number of rounds over the folds.
        score: The member's out-of-fold score.
        weight: The member's share of the model's margins. A member of weight 0 was dropped.
        seconds: The time that the member's folds took.
        columns: The columns that the member's trees may split on all rows, with generated ones by formula.

    Examples:
        >>> model = jboost.auto_fit(np.arange(60.0).reshape(60, 1), np.repeat([0.0, 4.0], 30), effort="fast")
        >>> model.report.members[0].name
        'plain'
    """

    name: str
    learning_rate: float
    rounds: int
    score: float
    weight: float
    seconds: float = dataclasses.field(compare=False)
    columns: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    _params: dict[str, Any] | None = dataclasses.field(default=None, hash=False, repr=False)  # as JSON holds them

    @property
    def params(self) -> Params | None:
        """The parameters of the member's fit on all rows, except a custom objective.

        They are None for networks, and in a model that release 0.2 stored.
        """
        return None if self._params is None else Params(**self._params)


@public_in("jboost")
@dataclasses.dataclass(frozen=True, repr=False)
class AutoReport:
    """A report on what `auto_fit` tried and kept. It prints as a table.

    Attributes:
        objective: The name of the objective.
        inferred: Whether the objective was inferred from the labels.
        classes: The labels that the predicted probabilities belong to, in order. Of two, the second is the positive
            one. None unless the task is to classify.
        metric: The name of every score here.
        score: The score of `model.out_of_fold`.
        folds: The number of folds.
        members: The sets of hyperparameters that were tried, in order.
        out_of_time: Whether `time_limit` cut the work short.
        seconds: The time that the whole call took.
        left_out: The names of the columns that were not used, because they hold identifiers.
        ordered_by: The column of dates by which each fold trained on earlier rows than it held out, or None.
        copies: The number of rows that were taken for copies of earlier ones.

    Examples:
        >>> report = jboost.auto_fit(np.arange(60.0).reshape(60, 1), np.repeat([0.0, 4.0], 30), effort="fast").report
        >>> report.objective, report.metric, report.folds
        ('reg:squarederror', 'rmse', 5)
    """

    objective: str
    inferred: bool
    classes: tuple[Category, ...] | None
    metric: str
    score: float
    folds: int
    members: tuple[AutoMember, ...]
    out_of_time: bool
    seconds: float = dataclasses.field(compare=False)
    left_out: tuple[str, ...] = ()
    ordered_by: str | None = None
    copies: int = 0

    def __repr__(self) -> str:
        facts = [f"{self.objective}{' (inferred from y)' * self.inferred}"]
        facts += [f"{len(self.classes)} classes"] if self.classes else []
        in_order = "" if self.ordered_by is None else f" in order of {self.ordered_by!r}"
        facts += [(f"{self.folds} folds" if self.folds > 1 else "one holdout") + in_order]
        facts += [f"{self.copies} copied rows"] * bool(self.copies) + [f"{self.seconds:.1f} s"]
        rows = [("member", "rate", "rounds", self.metric, "weight", "seconds")]
        rows += [
            (x.name, f"{x.learning_rate:.2g}", str(x.rounds), f"{x.score:.5g}", f"{x.weight:.2f}", f"{x.seconds:.1f}")
            for x in self.members
        ]
        rows.append(("together, out of fold", "", "", f"{self.score:.5g}", "", ""))
        first, *others = (max(map(len, column)) for column in zip(*rows))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip() for name, *cells in rows]
        lines += [f"Left out as identifiers: {', '.join(map(repr, self.left_out))}"] * bool(self.left_out)
        return "\n".join([", ".join(facts + ["cut short by time_limit"] * self.out_of_time), *lines])

    @classmethod
    def _of(cls, plain: dict[str, Any]) -> Self:
        """Rebuild a report from the result of `dataclasses.asdict`."""
        return dataclasses.replace(cls(**plain), members=tuple(AutoMember(**member) for member in plain["members"]))


@pytree
class OutOfFold:
    """The predictions for the rows that `auto_fit` held out. The other rows take no memory."""

    values: AnyArray
    rows: AnyArray | None  # int32: which they are, unless they are all
    count: int = static()  # of all rows

    @classmethod
    def of(cls, by_row: np.ndarray) -> Self:
        """Keep the predictions that are not NaN, from an array with one for each row."""
        held = np.flatnonzero(~np.isnan(by_row.reshape(len(by_row), -1)).all(axis=1)).astype(np.int32)
        return cls(by_row[held], held if len(held) < len(by_row) else None, len(by_row))

    def by_row(self) -> AnyArray:
        """Return a prediction for each row, with NaN for a row that was never held out."""
        if self.rows is None:
            return self.values
        with on_device_of(self.values) as finish:
            values, rows = map(on_host_if_cheap, (self.values, self.rows))
            return finish(with_items(np.full((self.count, *values.shape[1:]), np.nan, np.float32), rows, values))
