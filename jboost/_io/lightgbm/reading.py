"""Imports a model of LightGBM's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jboost._base import lightgbm_names
from jboost._common import limits
from jboost._distributed.entry import unguarded
from jboost._files.trees import lay_out
from jboost._io.exchange import import_from, model_of
from jboost._io.lightgbm.columns import read_columns
from jboost._io.lightgbm.splits import Splits
from jboost._io.lightgbm.text import Block, ModelText, parse
from jboost._io.lightgbm.trees import read_trees
from jboost._io.saved_objective import make_objective, only_predicting
from jboost._model.model import Model
from jboost.objectives import Objective
from jboost.objectives._registry import class_named

_OBJECTIVES = lightgbm_names.OBJECTIVES | {
    "multiclassova": "binary:logistic",
    "quantile": "reg:quantileerror",
    "rank_xendcg": "rank:ndcg",
}
_ONLY_THERE = ("huber", "fair", "mape", "cross_entropy_lambda", "custom")


@unguarded
def from_lightgbm(source: Any, *, category_columns: Sequence[int | str] | None = None) -> Model:
    """Read a model of LightGBM's. LightGBM itself is not needed for a file.

    Args:
        source: The path of a file from `save_model`, its text or bytes, a `Booster`, or a fitted estimator such as
            `LGBMClassifier`. The last two give the rounds up to their `best_iteration`, and a classifier its labels.
        category_columns: The columns of the training frame that had pandas' type `category`. An error asks for them
            where the file leaves that open.

    Returns:
        A model that predicts as a `Booster` does.

    Examples:
        >>> import lightgbm
        >>> X, y = np.arange(80.0).reshape(80, 1), np.repeat([0.0, 4.0], 40)
        >>> booster = lightgbm.train({"learning_rate": 1, "verbose": -1}, lightgbm.Dataset(X, y), 1)
        >>> jboost.predict(jboost.from_lightgbm(booster), [[60.0]]).tolist()
        [4.0]
    """
    booster = source.booster_ if hasattr(type(source), "booster_") else source
    classes = getattr(source, "classes_", None)
    source = booster.model_to_string() if hasattr(booster, "model_to_string") else source
    if isinstance(source, str) and "\n" in source:
        source = source.encode()
    model = import_from(source, "LightGBM", lambda data: _read_model(parse(data), category_columns))
    return model._with_classes(classes)


def _read_model(file: ModelText, category_columns: Sequence[int | str] | None) -> Model:
    outputs = file.header.integer("num_tree_per_iteration", 1, limits.OUTPUTS)
    iterations, extra = divmod(len(file.trees), outputs)
    if extra:
        raise ValueError(f"it has {len(file.trees)} trees, which is no multiple of its {outputs} outputs")
    objective, slope = _read_objective(file, outputs)
    # A random forest is one round of parallel trees.
    rounds, parallel = (1, iterations) if "average_output" in file.header and iterations else (iterations, 1)
    n_features = file.header.integer("max_feature_idx", 0, limits.FEATURES - 1) + 1
    splits = [Splits(block, n_features) for block in file.trees]
    with np.errstate(all="ignore"):  # what is too large becomes infinite
        intercept = (slope * _read_start(file.trees, outputs)).astype(np.float32)
        schema, columns = read_columns(file, n_features, splits, category_columns)
        trees, schema = read_trees(splits, schema, columns, slope / parallel, intercept)
    placed = [((i // outputs // parallel, i % outputs, i // outputs % parallel), tree) for i, tree in enumerate(trees)]
    forest = lay_out(placed, (rounds, outputs, parallel), schema)
    return model_of(forest, schema, intercept, rounds, rounds - 1, objective)


def _read_start(trees: list[Block], outputs: int) -> np.ndarray:
    """Find the score that boosting started from, which would swamp the later leaves in a sum of float32.

    LightGBM adds it to the first round's leaves, and then gives only those trees a shrinkage of 1.
    """
    start = np.zeros(outputs)
    for output, (first, second) in enumerate(zip(trees[:outputs], trees[outputs:])):
        if first.floats("shrinkage", 1) == 1 != second.floats("shrinkage", 1):
            values = first.floats("leaf_value")
            rows = first.floats("leaf_count", len(values)).clip(1) if len(values) > 1 else np.ones(1)
            start[output] = (values * rows).sum() / rows.sum()
    return np.nan_to_num(start, posinf=0, neginf=0)


def _read_objective(file: ModelText, outputs: int) -> tuple[Objective, float]:
    """Read the objective, and the factor that turns LightGBM's scores into its margins."""
    name, *words = (file.header.words("objective") if "objective" in file.header else None) or ["custom"]
    options = dict(word.partition(":")[::2] for word in words)
    if name not in (*_OBJECTIVES, *_ONLY_THERE):
        raise ValueError(f"its objective, {name!r}, is not one that jboost knows")
    if "sqrt" in options or name in _ONLY_THERE:
        return only_predicting("lightgbm:sqrt" if "sqrt" in options else f"lightgbm:{name}"), 1
    settings: dict[str, dict[str, Any]] = {
        "multiclass": {"num_class": outputs},
        "quantile": {"quantile_alpha": file.parameters.get("alpha", 0.9)},
        "tweedie": {"tweedie_variance_power": file.parameters.get("tweedie_variance_power")},
    }
    objective = make_objective(class_named(_OBJECTIVES[name]), settings.get(name, {}))
    objective._check_outputs(outputs)
    return objective, float(options.get("sigmoid", 1))
