"""`explain`, which hands SHAP values to the package shap."""

from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from jboost._columns.reading import Reading
from jboost._data.binning.bins import Bins
from jboost._data.tables import Encoded, open_table
from jboost._distributed.entry import unguarded
from jboost._jax.checks import require_concrete
from jboost._kernels.backend import BackendName
from jboost._model.model import Model, read_model
from jboost._predict.blocks import host_rows
from jboost._predict.dump import feature_names
from jboost._predict.encoded import mixes_sources
from jboost._predict.query import table_for
from jboost._predict.shap import shap_values

if TYPE_CHECKING:
    import shap

BACKGROUND_ROWS = 100


class EscapedName(str):
    """A name whose dollar signs are escaped for Matplotlib. It equals the plain name, so that finds its column."""

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.replace(r"\$", "$")) if isinstance(other, str) else NotImplemented

    __ne__ = object.__ne__  # which negates `__eq__`, whereas that of `str` would compare the escaped text

    def __hash__(self) -> int:
        return hash(self.replace(r"\$", "$"))


@unguarded
def explain(
    model: Model,
    X: Any,
    *,
    background: Any = None,
    base_margin: Any = None,
    n_rounds: int | None = None,
    backend: BackendName = "auto",
) -> "shap.Explanation":
    """Compute `shap_values` in the form that the plots of the package shap take.

    Args:
        model: From `fit`, or a fitted estimator.
        X: `[rows, features]`.
        background: As for `shap_values`. If the model needs one, 100 rows of `X` are sampled, if it has so many.
        base_margin: As for `shap_values`.
        n_rounds: As for `shap_values`.
        backend: As for `fit`.

    Returns:
        A `shap.Explanation` of the margins, with NumPy values `[rows, features]`, or `[rows, features, outputs]` for
        several outputs. Categories are codes in its `data`, and their own values in its `display_data`. A `$`
        is escaped where Matplotlib would take it for the start of a formula.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> explanation = jboost.explain(jboost.fit(stump, X, y), [[6.0]])
        >>> explanation.values.round(3).tolist(), explanation.feature_names
        ([[2.0]], ['f0'])
    """
    try:
        import shap
    except ImportError as error:
        raise ImportError("jboost.explain needs shap. Install jboost with its extra 'shap'.", name="shap") from error
    classes, model = getattr(model, "classes_", ()), read_model(model)
    require_concrete(
        (model, table := table_for(model, X)),
        "An Explanation holds NumPy's arrays. Under jit or vmap, use shap_values.",
    )
    given = X if isinstance(X, Bins) else Encoded(table, model._schema)
    if background is None and mixes_sources(model) and table.shape[0] >= BACKGROUND_ROWS:
        rows = np.random.default_rng(0).choice(table.shape[0], BACKGROUND_ROWS, replace=False)
        background = Encoded(table, model._schema)[rows]
    options = dict(background=background, base_margin=base_margin, n_rounds=n_rounds)
    values = np.asarray(shap_values(model, given, **options, backend=backend))
    data = _in_own_units(model, X, np.array(host_rows(table, slice(None)), np.float64)[:, : model.n_features])
    shown = data.astype(object) if (coded := model._schema.coded) else None
    for column, categories in coded.items():
        codes = np.nan_to_num(data[:, column], nan=-1).astype(int)
        shown[:, column] = np.array([*map(_escaped, categories), np.nan], object)[codes]  # type: ignore[index]
    classes = model._classes or classes
    outputs = classes if len(classes) == model.n_outputs else range(model.n_outputs)
    return shap.Explanation(
        np.moveaxis(values[..., :-1], -1, 1).copy(),
        base_values=values[..., -1].copy(),
        data=data,
        display_data=shown,
        feature_names=[_plottable(name) for name in feature_names(model._schema)],
        output_names=[_plottable(str(output)) for output in outputs] if model.n_outputs > 1 else None,
    )


def _plottable(name: str) -> str:
    """Escape a name that has two dollar signs, between which Matplotlib would read a formula."""
    return _escaped(name) if name.count("$") > 1 else name


def _escaped(value: Any) -> Any:
    """Escape each dollar sign in a text. A category needs that even for one, since shap writes it beside its name."""
    return EscapedName(value.replace("$", r"\$")) if isinstance(value, str) and "$" in value else value


def _in_own_units(model: Model, X: Any, data: np.ndarray) -> np.ndarray:
    """Give the numeric columns of a table that has been read the digits that they came with."""
    schema = model._schema
    for column in schema.knots:
        data[:, column] = schema.own_values(column, data[:, column])
    if not isinstance(X, Bins) and isinstance(given := schema.open(X, "X", open_table), nw.DataFrame | np.ndarray):
        reading = Reading.of(given, schema)
        for column in set(range(schema.n_features)) - schema.not_numeric:
            data[:, column] = np.where(np.isnan(data[:, column]), np.nan, reading.numbers(column))
    return data
