"""`predict`, which applies a model to each partition of a Dask collection."""

import functools
import numbers
import os
import pickle
from typing import Any, Literal

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.dataframe.utils import strip_unknown_categories

from jboost._data.tables import UnknownCategories
from jboost._kernels.backend import BackendName
from jboost._model.model import Model, read_model
from jboost._predict.predict import predict as predict_locally
from jboost.dask._partitions import check_collection, check_table
from jboost.dask._workers import NO_PREALLOCATION


def predict(
    model: Model,
    X: Any,
    *,
    output: Literal["value", "margin", "leaf"] = "value",
    base_margin: Any = None,
    n_rounds: int | None = None,
    unknown_categories: UnknownCategories = "missing",
    backend: BackendName = "auto",
) -> Any:
    """Predict lazily, a partition at a time. Any of Dask's schedulers can compute the result.

    Args:
        model: A model, or a fitted estimator.
        X: A Dask data frame or array, `[rows, features]`.
        output: As for `jboost.predict`.
        base_margin: One number, or the margins. For an array they are a Dask array, and for a data frame they have
            its partitions.
        n_rounds: As for `jboost.predict`.
        unknown_categories: As for `jboost.predict`.
        backend: As for `jboost.predict`.

    Returns:
        For an array, a Dask array in the shape that `jboost.predict` gives. For a data frame, a Dask series with its
        index, or a data frame if each row has several values.

    Examples:
        >>> import dask.array as da
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.dask.predict(model, da.from_array(X, chunks=4)).compute().tolist()
        [0.0, 0.0, 0.0, 0.0, 4.0, 4.0, 4.0, 4.0]
    """
    model, is_array = read_model(model), isinstance(X, da.Array)
    check_table(X, "X")
    if has_margins := not (base_margin is None or isinstance(base_margin, numbers.Real)):
        _check_margins(base_margin, X)
    options: dict[str, Any] = dict(
        output=output, n_rounds=n_rounds, unknown_categories=unknown_categories, backend=backend
    )
    # A table of no rows shows the shape of the result, and raises now for wrong columns or options.
    no_rows = np.empty((0, X.shape[1]), X.dtype) if is_array else strip_unknown_categories(X._meta)
    empty = np.asarray(predict_locally(model, no_rows, base_margin=0.0 if has_margins else base_margin, **options))
    # As bytes, the model is one entry of the graph, and does not start JAX in the scheduler.
    pickled = dask.delayed(cloudpickle.dumps(model), traverse=False)
    of_partition = functools.partial(_predict_partition, empty=empty, options=options)
    if not is_array:
        return X.map_partitions(of_partition, base_margin, pickled, meta=_like(no_rows, empty), enforce_metadata=False)
    margins = base_margin, "ik"[: base_margin.ndim] if has_margins else None
    outputs = dict(zip("o", empty.shape[1:]))
    axes = "io"[: empty.ndim]
    return da.blockwise(
        of_partition, axes, X, "ij", *margins, pickled, None, new_axes=outputs, concatenate=True, meta=empty
    )


def _check_margins(base_margin: Any, X: Any) -> None:
    """Raise unless Dask can pair the partitions of X with those of the margins. It aligns arrays by itself."""
    check_collection(base_margin, "base_margin")
    if isinstance(base_margin, da.Array) != isinstance(X, da.Array):
        raise TypeError("base_margin must be a Dask array if X is one, and otherwise a Dask series or data frame")
    if not isinstance(X, da.Array) and base_margin.npartitions != X.npartitions:
        raise ValueError(
            f"base_margin has {base_margin.npartitions} partitions, but X has {X.npartitions}. "
            "Take both from one frame."
        )


def _predict_partition(X: Any, base_margin: Any, pickled: bytes, *, empty: np.ndarray, options: dict[str, Any]) -> Any:
    if not X.shape[0]:  # pandas may have given it other types
        return _like(X, empty)
    return _like(X, np.array(predict_locally(_unpickled(pickled), X, base_margin=base_margin, **options)))


@functools.lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Model:
    """Load a model once for all partitions, so that its trees are prepared only once too."""
    for name, value in NO_PREALLOCATION.items():
        os.environ.setdefault(name, value)
    return pickle.loads(pickled)


def _like(X: Any, predictions: np.ndarray) -> Any:
    if not isinstance(X, pd.DataFrame):
        return predictions
    if predictions.ndim == 1:
        return pd.Series(predictions, X.index, name="prediction")
    return pd.DataFrame(predictions, X.index)
