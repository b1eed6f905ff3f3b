"""The training data of one fit, read and checked."""

from typing import Any

from jax import Array

from jboost._data.arrays import check_margins, check_weights, read_labels, read_margins
from jboost._data.queries import read_queries
from jboost._errors import Report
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
            + objective._check_queries(self.qid, self.weights, prefix)
            + check_margins(self.base_margin, f"{prefix}base_margin")
        )


def read_targets(
    objective: Objective, rows: int, y: Any, sample_weight: Any, base_margin: Any, qid: Any, prefix: str = ""
) -> Targets:
    labels = read_labels(y, rows, f"{prefix}y")
    queries, weights = read_queries(qid, sample_weight, rows, prefix)
    return Targets(
        labels,
        weights,
        read_margins(base_margin, rows, objective.n_outputs(labels.shape), f"{prefix}base_margin"),
        queries,
    )
