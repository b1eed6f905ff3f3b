"""The training data of one fit, read and checked."""

from typing import Any

from jax import Array

from jboost._data.arrays import check_margins, check_weights, read_labels, read_margins, read_weights
from jboost._data.bins import Bins, make_bins
from jboost._data.tables import read_table
from jboost._errors import Report
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._params import Params
from jboost._transforms import pytree
from jboost.objectives import Objective


@pytree
class Targets:
    """Everything about the rows but their features."""

    labels: Array
    weights: Array | None
    base_margin: Array | None  # [outputs, rows]
    qid: Array | None

    def report(self, objective: Objective, prefix: str = "") -> Report:
        return (
            objective._check_labels(self.labels, f"{prefix}y")
            + check_weights(self.weights, f"{prefix}sample_weight")
            + check_margins(self.base_margin, f"{prefix}base_margin")
        )


def read_targets(
    objective: Objective, rows: int, y: Any, sample_weight: Any, base_margin: Any, qid: Any, prefix: str = ""
) -> Targets:
    labels = read_labels(y, rows, f"{prefix}y")
    return Targets(
        labels,
        read_weights(sample_weight, rows, f"{prefix}sample_weight"),
        read_margins(base_margin, rows, objective.n_outputs(labels.shape), f"{prefix}base_margin"),
        None,
    )


def read_training_data(
    params: Params, X: Any, y: Any, sample_weight: Any, base_margin: Any, qid: Any, backend: BackendName, *others: Any
) -> tuple[Bins, Targets, Backend]:
    """Bins `X` unless it is binned. `others` are further inputs that may be traced."""
    table, schema = (_checked(X, params), X._schema) if isinstance(X, Bins) else read_table(X, missing=params.missing)
    targets = read_targets(params._objective(), table.shape[0], y, sample_weight, base_margin, qid)
    chosen = choose_backend(backend, table, targets, params, others)
    if isinstance(table, Bins):
        return table, targets, chosen
    return make_bins(table, targets.weights, schema, params.max_bin, chosen)[0], targets, chosen


def _checked(bins: Bins, params: Params) -> Bins:
    check_bins(bins)
    if params.max_bin not in (bins.max_bin, Params.max_bin):
        raise ValueError(f"max_bin is {params.max_bin}, but X was binned with max_bin={bins.max_bin}")
    if params.missing not in (None, bins._schema.missing):
        raise ValueError(f"missing is {params.missing}, but X was binned without it. Pass it to bin_features.")
    return bins


def check_bins(bins: Bins) -> None:
    if not isinstance(bins, Bins):
        raise TypeError(f"Expected the result of jboost.bin_features, but got a {type(bins).__name__}")
    if bins._edges.ndim != 2:
        raise ValueError(f"These are bins of several tables, with shape {bins._edges.shape[:-2]}. Use jax.vmap.")
