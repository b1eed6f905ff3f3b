"""Says what to write in the place of XGBoost's keywords, and of the attributes of its `Booster`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

_ADVICE = {
    "num_boost_round": "Put n_rounds among the parameters",
    "early_stopping_rounds": "Put it among the parameters",
    "obj": "Put the function among the parameters, as objective",
    "custom_metric": "Put the function among the parameters, as eval_metric",
    "maximize": "Give it to jboost.metrics.from_function, with the metric",
    "evals": 'Pass eval_set={"valid": (X_valid, y_valid)}',
    "evals_result": "Leave it out: the scores are in model.history",
    "verbose_eval": "Pass progress to jboost.fit",
    "xgb_model": "Pass init_model to jboost.fit",
    "nfold": "Pass folds to jboost.cross_validate",
    "iteration_range": "Pass n_rounds, or leave it out to stop at the best round",
    "output_margin": 'Pass output="margin" to jboost.predict',
    "pred_leaf": 'Pass output="leaf" to jboost.predict',
    "pred_contribs": "Call jboost.shap_values",
    "pred_interactions": "Call jboost.shap_interactions",
}
_BOOSTER_ADVICE = {
    "predict": "Call jboost.predict(model, X)",
    "inplace_predict": "Call jboost.predict(model, X)",
    "best_iteration": "Read int(model.best_round)",
    "best_score": "Read model.history[set][metric][model.best_round]",
    "num_boosted_rounds": "Read int(model.n_rounds)",
    "get_score": "Call jboost.feature_importance(model)",
    "get_dump": "Call jboost.dump(model)",
    "save_model": "Call jboost.save, or jboost.to_xgboost for a file that XGBoost reads",
}


def refuse_xgboost_keywords(function: Callable[..., Any], keywords: Iterable[str]) -> None:
    """Raise if a function was given one of XGBoost's keywords that it does not take."""
    for name in keywords:
        if name in _ADVICE and name not in inspect.signature(function).parameters:
            raise TypeError(f"{function.__name__}() does not take XGBoost's keyword {name}. {_ADVICE[name]}.") from None


def refuse_booster_attribute(name: str) -> None:
    """Raise if a model was asked for something that XGBoost's `Booster` has."""
    if name in _BOOSTER_ADVICE:
        raise AttributeError(f"A jboost Model has no {name}, unlike XGBoost's Booster. {_BOOSTER_ADVICE[name]}.")
