"""Predict from a fitted model in a process that never imports JAX."""

import os
from typing import Any, Literal, NoReturn

import numpy as np

from jboost._columns.inputs import DescribesInputs
from jboost._columns.reading import Reading
from jboost._columns.schema import Schema
from jboost._common.arrays import as_single
from jboost._common.errors import check_choice, explained
from jboost._common.limits import MAX_ROWS, read_file
from jboost._common.threads import usable_cores
from jboost._files.model_file import ModelParts, open_document, read_parts
from jboost._serving.outputs import Outputs
from jboost._serving.prepared_model import PreparedModel
from jboost._tables.frames import check_indexes
from jboost._tables.margins import lacks_base_margin, read_row_numbers, shaped_margins
from jboost._tables.names import is_records
from jboost._tables.sparse import is_sparse
from jboost._tables.spelling import Category

__all__ = ["Predictor"]

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Predictor(DescribesInputs):
    """A model that is prepared for serving on a CPU. Threads may share it, and it keeps working after a fork.

    Args:
        model: The path of a file that `jboost.save` or `save_model` wrote, a `Model`, or a fitted estimator.
        unknown_categories: Whether a category that training did not have counts as "missing", or is an "error".
        n_jobs: The most threads that one call may use. By default, or for -1, a large table takes all cores.

    Attributes:
        feature_names: As for `Model`, and so are `n_features`, `feature_kinds`, `categories` and `classes`.
        n_outputs: How many margins each row has.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> jboost.save(jboost.fit(stump, X, y), "model.json")
        >>> jboost.serving.Predictor("model.json").predict([[1.0], [6.0]]).tolist()
        [0.0, 4.0]
    """

    def __init__(
        self, model: Any, *, unknown_categories: Literal["missing", "error"] = "missing", n_jobs: int | None = None
    ) -> None:
        check_choice("unknown_categories", unknown_categories, ("missing", "error"))
        if n_jobs is not None and (type(n_jobs) is not int or n_jobs == 0 or n_jobs < -1):
            raise ValueError(f"n_jobs must be a positive whole number, -1 or None, but is {n_jobs!r}")
        is_path = isinstance(model, str | os.PathLike)
        with explained(f"load {model}" if is_path else "serve this model"):
            parts = read_parts(open_document(read_file(model))) if is_path else _parts_of(model)
            self._outputs = Outputs(parts.file, len(parts.intercept))
            self._needs_base_margin = parts.file.get("needs_base_margin", False).of_type(bool)
        self.n_outputs, self._schema, self._unknown = len(parts.intercept), parts.schema, unknown_categories
        self._model = PreparedModel(parts.schema, parts.encoder, parts.forest, parts.best_round + 1, parts.intercept)
        self._max_threads = usable_cores() if n_jobs in (None, -1) else min(n_jobs, usable_cores())
        only_rounds = not parts.schema.column_steps and parts.schema.missing is None
        self._plain_shape = (self.n_features,) if only_rounds else None  # of a row of floats that needs no column step

    @property
    def classes(self) -> tuple[Category, ...] | None:
        """The label of each class, in the order of the probabilities, or None if the model is no classifier."""
        return self._outputs.classes

    def predict(
        self, X: Any, *, output: Literal["value", "margin", "label"] = "value", base_margin: Any = None
    ) -> np.ndarray:
        """Predict with the rounds up to the model's best.

        Args:
            X: `[rows, features]` as an array, a data frame or a sparse matrix. Or one row as a dict by column, or a
                list of those.
            output: "value" is the objective's prediction, such as a probability, and "margin" is the sum before the
                link. "label" is a classifier's likeliest class.
            base_margin: Takes the place of the intercept: one number, or the shape of the margins. It is needed if
                training had one.

        Returns:
            A NumPy array: `[rows]` for one output and for labels, and `[rows, outputs]` for several outputs.
        """
        is_plain = type(X) is np.ndarray and X.shape[1:] == self._plain_shape and len(X) <= MAX_ROWS
        if is_plain and X.dtype is _FLOAT32:
            table = X
        else:
            table = as_single(X) if is_plain and X.dtype is _FLOAT64 else self._read(X)
        if base_margin is not None:
            check_indexes(X=X, base_margin=base_margin)
            given = as_single(read_row_numbers(base_margin, "base_margin"))
            base_margin = shaped_margins(given, table.shape[0], self.n_outputs, "base_margin")
        elif self._needs_base_margin:
            raise lacks_base_margin()
        margins = self._model.margins(table, self._model.rounds, base_margin, self._max_threads)
        margins = margins[0] if self.n_outputs == 1 else np.ascontiguousarray(margins.T)
        if output == "value":
            return self._outputs.values(margins)
        check_choice("output", output, ("value", "margin", "label"))
        return margins if output == "margin" else self._outputs.labels(margins)

    def _read(self, X: Any) -> Any:
        schema = self._schema
        if schema.plain_records and (table := schema.plain_records.read(X)) is not None:
            return table
        if (is_sparse(X) and not hasattr(X, "tocsr")) or isinstance(getattr(X, "_schema", None), Schema):
            raise TypeError(f"A Predictor cannot read X, which is a {type(X).__name__}. Use jboost.predict for that.")
        return Reading.of(schema.open(X), schema, unknown=self._unknown, is_records=is_records(X)).run()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Predictor cannot be pickled. Make one in each process, or make it before they are forked.")

    def __repr__(self) -> str:
        return f"Predictor({self.n_features} features, {self._model.rounds} rounds)"


def _parts_of(model: Any) -> ModelParts:
    from jboost._io.saving import parts_of  # it imports JAX, which whoever has a model has done already

    return parts_of(model)
