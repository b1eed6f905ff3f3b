"""The public attributes by which a model says what columns it takes."""

from jboost._columns.schema import Schema
from jboost._columns.unused import Unused
from jboost._tables.spelling import Category

KINDS_OF_TIMES = {"local": "datetime", "instant": "zoned_datetime", "clock": "time", "duration": "duration"}


class DescribesInputs:
    """A base for `Model` and `Predictor`."""

    _schema: Schema

    @property
    def n_features(self) -> int:
        """The number of columns that a table must have."""
        return self._schema.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the columns in the order of training, or None if the training table had no names."""
        return self._schema.names

    @property
    def feature_kinds(self) -> tuple[str, ...]:
        """What each column holds, in the order of training.

        A kind is "number", "large_number" (which float32 is too coarse for), "category", "ordered_category",
        "datetime", "zoned_datetime", "time", "duration", "text", or "unused" (which may hold anything).
        """
        schema = self._schema
        kinds = dict.fromkeys(schema.knots, "large_number") | dict.fromkeys(schema.step(Unused).columns, "unused")
        kinds |= dict.fromkeys(schema.categorical, "category") | dict.fromkeys(schema.ordinal, "ordered_category")
        kinds |= {column: KINDS_OF_TIMES[time.kind] for column, time in schema.times.items()}
        kinds |= dict.fromkeys(schema.texts, "text")
        return tuple(kinds.get(column, "number") for column in range(schema.n_features))

    @property
    def categories(self) -> dict[str | int, tuple[Category, ...]]:
        """The categories of each column that has some, by the column's name or else its position."""
        names, coded = self._schema.names, self._schema.coded
        return {names[column] if names else column: tuple(coded[column]) for column in sorted(coded)}


def numbered_classes(objective: str, outputs: int) -> tuple[int, ...] | None:
    """List the classes of a model that stores no labels, or return None if its objective is not a classifier's."""
    return tuple(range(max(outputs, 2))) if objective.startswith(("binary:", "multi:")) else None
