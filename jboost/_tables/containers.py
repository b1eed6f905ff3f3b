"""Refuses the containers in which XGBoost, LightGBM and CatBoost keep a table together with its labels."""

from typing import Any

# By package and class: the library's name, and how its keywords are spelt here.
_CONTAINERS = {
    ("xgboost", "DMatrix"): ("XGBoost", "weight is sample_weight, and base_margin and qid keep their names"),
    ("lightgbm", "Dataset"): ("LightGBM", "weight is sample_weight, init_score is base_margin, and qid replaces group"),
    ("catboost", "Pool"): ("CatBoost", "weight is sample_weight, baseline is base_margin, and group_id is qid"),
}


def refuse_container(value: Any, name: str) -> None:
    """Raise if a value is a `DMatrix`, a `Dataset` or a `Pool`, and say what to pass in its place."""
    for kind in type(value).__mro__:
        if found := _CONTAINERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            library, keywords = found
            raise TypeError(
                f"{name} is {library}'s {type(value).__name__}, which jboost does not read. Pass the array or the data "
                "frame that it was made from, with the labels apart, as in jboost.fit(params, X, y, "
                f"eval_set=[(X_valid, y_valid)]). Its {keywords}."
            ) from None
