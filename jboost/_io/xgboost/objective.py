"""Objectives and intercepts as XGBoost stores them."""

from typing import Any, NamedTuple

import numpy as np

from jboost._common.document import Entry
from jboost._io.saved_objective import is_registered, make_objective, only_predicting
from jboost._model.model import Model
from jboost.objectives import Objective
from jboost.objectives._registry import class_named

EPSILON = np.float32(1e-6)
_UNSET = "4294967295"
_FLOORED = ("count:poisson", "reg:tweedie", "survival:cox")  # XGBoost 3.5 raises their base_score to EPSILON


class _Form(NamedTuple):
    link: str = "identity"  # between the stored `base_score` and the margin
    block: str | None = None  # the object that holds the settings
    defaults: dict[str, str] = {}  # noqa: RUF012


_WEIGHTED = ("reg_loss_param", {"scale_pos_weight": "1"})
_CLASSES = ("softmax_multiclass_param", {"num_class": ""})
_RANKING = (
    "lambdarank_param",
    {
        "lambdarank_pair_method": "topk",
        "lambdarank_num_pair_per_sample": _UNSET,
        "lambdarank_normalization": "1",
        "lambdarank_score_normalization": "1",
        "ndcg_exp_gain": "1",
    },
)
_FORMS = {
    "reg:squarederror": _Form("identity", *_WEIGHTED),
    "reg:squaredlogerror": _Form("identity", *_WEIGHTED),
    "reg:squaredlog1perror": _Form("log1p"),
    "reg:logistic": _Form("logit", *_WEIGHTED),
    "reg:gamma": _Form("log", *_WEIGHTED),
    "reg:tweedie": _Form("log", "tweedie_regression_param", {"tweedie_variance_power": "1.5"}),
    "reg:pseudohubererror": _Form("identity", "pseudo_huber_param", {"huber_slope": "1"}),
    "reg:absoluteerror": _Form(),
    "reg:quantileerror": _Form("identity", "quantile_loss_param", {"quantile_alpha": ""}),
    "reg:expectileerror": _Form("gaps", "expectile_loss_param", {"expectile_alpha": ""}),
    "count:poisson": _Form("log", "poisson_regression_param", {"max_delta_step": "0.7"}),
    "binary:logistic": _Form("logit", *_WEIGHTED),
    "binary:logitraw": _Form("identity", *_WEIGHTED),
    "binary:hinge": _Form(),
    "multi:softprob": _Form("identity", *_CLASSES),
    "multi:softmax": _Form("identity", *_CLASSES),
    "survival:cox": _Form("log"),
    "survival:aft": _Form(
        "log", "aft_loss_param", {"aft_loss_distribution": "normal", "aft_loss_distribution_scale": "1"}
    ),
    "rank:pairwise": _Form("identity", *_RANKING),
    "rank:ndcg": _Form("identity", *_RANKING),
    "rank:map": _Form("identity", *_RANKING),
}


def read_objective(entry: Entry, outputs: int, version: tuple[int, ...]) -> Objective:
    name = entry["name"].of_type(str)
    # These predict their margins: a mean and a log variance, or quantiles that were not sorted yet.
    if name == "reg:normal" or (name == "reg:quantileerror" and outputs > 1 and version < (3, 4)):
        return only_predicting(name)
    if name not in _FORMS:
        raise ValueError(f"its objective, {name!r}, is not one that jboost knows")
    kind, form = class_named(name), _FORMS[name]
    block = entry.get(form.block or "", {})
    settings: dict[str, Any] = {}
    for key in form.defaults.keys() & kind._fields().keys():
        if key in block and (text := block[key].of_type(str)) != _UNSET:
            settings[key] = tuple(_read_numbers(block[key]).tolist()) if key.endswith("_alpha") else text
    return make_objective(kind, settings)


def write_objective(objective: Objective) -> dict[str, Any]:
    name = objective.name
    if name not in _FORMS or not is_registered(objective):
        if not objective._predicts_margins:
            raise ValueError(
                f"XGBoost cannot compute the predictions of the custom objective {name!r}. Export "
                'model.replace(objective=jboost.objectives.get("reg:squarederror")) to get its margins.'
            )
        return {"name": "reg:squarederror", _WEIGHTED[0]: _WEIGHTED[1]}  # as XGBoost saves a custom objective
    form, record, values = _FORMS[name], dict[str, Any](name=name), objective._values()
    if form.block:
        record[form.block] = {
            key: default if values.get(key) is None else _as_text(values[key]) for key, default in form.defaults.items()
        }
    if name.startswith("rank:"):
        record["lambda_rank_param"] = {"num_pairsample": "1", "fix_list_weight": "0"}  # XGBoost 1.7 needs it
    return record


def read_intercept(entry: Entry, name: str, outputs: int, version: tuple[int, ...]) -> np.ndarray:
    scores = _read_numbers(entry)
    if len(scores) not in (1, outputs):
        raise entry.wrong(f"one number, or one for each of {outputs} outputs")
    link = _FORMS.get(name, _Form()).link
    if link == "logit" and version >= (3, 2) and ((scores >= 0) & (scores <= 1)).all():
        scores = scores.clip(EPSILON, 1 - EPSILON)
    if name in _FLOORED and version >= (3, 5) and (scores >= 0).all():
        scores = scores.clip(EPSILON)
    intercept = _margins(np.broadcast_to(scores, outputs), link)
    if np.isnan(intercept).any():
        raise entry.wrong(f"a prediction that {name} can make")
    return intercept


def write_intercept(intercept: np.ndarray, name: str) -> tuple[str, np.ndarray]:
    """Choose a `base_score`, and return it with what it leaves of the intercept for the first trees to add.

    XGBoost before 3.1 silently takes a list for 0.5, and a float32 probability cannot hold a large margin.
    """
    link = _FORMS[name].link
    if link == "gaps":  # this objective is newer than lists are
        scores = np.cumsum([intercept[0], *(EPSILON + np.logaddexp(0, intercept[1:]))]).astype(np.float32)
    else:
        shared = np.float64(intercept[0] if (intercept == intercept[0]).all() else 0)
        if link == "logit":
            shared = (1 / (1 + np.exp(-shared.clip(-30, 30)))).clip(EPSILON, 1 - EPSILON)
        if link == "log1p":
            shared = np.expm1(shared.clip(-13, 80))
        score = np.exp(shared.clip(-13 if name in _FLOORED else -80, 80)) if link == "log" else shared
        scores = np.array([score], np.float32)
    # Log links take minus infinity, for a model that predicts 0, and a leaf can hold that too.
    rest = intercept - _margins(np.broadcast_to(scores, len(intercept)), link)
    rest = np.where(np.abs(rest) > EPSILON * (link != "identity"), rest, np.float32(0))
    return _as_text(scores if len(scores) > 1 else scores[0]), rest


def base_scores(model: Model) -> np.ndarray:
    """Return the intercept of each output as XGBoost reports it, which is as a prediction."""
    form = _FORMS.get(model.objective.name) if is_registered(model.objective) else None
    if form is None or form.link == "identity":
        return np.array(model.intercept)
    return np.array(model.objective.inverse_link(model.intercept[None])[0])


def _margins(scores: np.ndarray, link: str) -> np.ndarray:
    """Turn base scores into margins by XGBoost's float32 formulas, whose rounding shows near a probability of 1."""
    with np.errstate(all="ignore"):
        if link == "gaps":
            gaps = np.maximum(np.diff(scores) - EPSILON, EPSILON)
            return np.concatenate([scores[:1], gaps + np.log(-np.expm1(-gaps))])
        if link == "log1p":
            return np.log1p(scores)
        return -np.log(1 / scores - 1) if link == "logit" else np.log(scores) if link == "log" else scores


def _read_numbers(entry: Entry) -> np.ndarray:
    """Parse numbers from a string such as "5E-1" or "[5E-1,7E0]"."""
    parts = entry.of_type(str).strip("[]() ").split(",")
    try:
        with np.errstate(over="raise"):
            return np.array(list(map(float, parts)), np.float32)
    except (ValueError, FloatingPointError):
        raise entry.wrong("a number or a list of them") from None


def _as_text(value: Any) -> str:
    if isinstance(value, str | int):
        return value if isinstance(value, str) else str(int(value))
    # With an exponent, so that XGBoost takes no number for an integer.
    numbers = [np.format_float_scientific(x, trim="-").upper() for x in np.asarray(value, np.float32).ravel()]
    return f"[{','.join(numbers)}]" if np.ndim(value) else numbers[0]
