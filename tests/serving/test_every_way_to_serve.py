"""`predict`, the predictor, the binary file and ONNX Runtime agree, over kinds of model and of column."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_bits
from kind_cases import CLASSES, VECTOR
from onnx_runs import assert_onnx_agrees

import jboost
from jboost.serving import Predictor

ROWS = 400
KINDS = {
    "plain": {},
    "missing value": dict(missing=2),
    "statistics": dict(categorical_encoding="target"),
    "classes": CLASSES | dict(booster="dart", rate_drop=0.5, num_parallel_tree=2, subsample=0.7),
    "vector statistics": CLASSES | VECTOR | dict(categorical_encoding="target"),
    "linear": dict(linear_tree=True),
    "vector linear": CLASSES | VECTOR | dict(linear_tree=True),
    "distribution": dict(objective="distribution:normal", monotone_constraints={"size": 1}),
    "auto": None,
}


def random_frame(rng, spread=1):
    """Make every kind of column, and a label that depends on them all. A wider spread gives unseen values."""

    def whole(count):
        return rng.integers(round(count * spread), size=ROWS)

    moments = pd.Timestamp("2023-01-01") + pd.to_timedelta(whole(10**6), unit="min")
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=ROWS) * spread,
            "count": whole(6),
            "flag": whole(2) > 0,
            "town": [f"Städte {x}" for x in whole(40)],
            "size": pd.Categorical.from_codes(whole(3), ["S", "M", "L", "XL"][: round(3 * spread)], ordered=True),
            "shop": pd.Categorical(whole(12) * 7 - 14),
            "dose": pd.Categorical(whole(5) / 10),
            "serial": 2**45 + whole(50),
            "day": moments,
            "paid": (moments + pd.to_timedelta(whole(10**4), unit="min")).tz_localize("UTC").tz_convert("Europe/Oslo"),
            "due": moments + pd.to_timedelta(whole(30), unit="D"),
            "wait": pd.to_timedelta(whole(100), unit="s"),
        }
    )
    y = frame["amount"] * frame["count"] / 2 + frame["paid"].dt.hour / 8 + (frame["due"] - frame["day"]).dt.days / 10
    y += sum(
        np.sin(rng.uniform(1, 4) * x.rank(method="dense") / x.nunique() * 2) for _, x in frame.astype(object).items()
    )
    return frame.mask(rng.random(frame.shape) < 0.08), (y - y.mean()).to_numpy()


@pytest.mark.parametrize(
    ("seed", "kind"),
    [pytest.param(seed, kind, marks=[pytest.mark.slow] * (kind == "auto")) for seed, kind in enumerate(KINDS)],
)
def test_all_agree_on_missing_and_unseen_values(seed, kind, tmp_path):
    rng, params = np.random.default_rng(seed), KINDS[kind]
    frame, y = random_frame(rng)
    if params is None:
        model = jboost.auto_fit(frame, y, effort="fast", folds=2)
    else:
        params = dict(n_rounds=12, max_depth=4, colsample_bynode=0.4) | params
        model = jboost.fit(params, frame, np.digitize(y, [-1, 1]) if "num_class" in params else y)
    new = random_frame(rng, spread=1.3)[0]
    new.loc[:5, "amount"] = [np.inf, -np.inf, 1e300, 1e-42, 0, -0.0]
    jboost.save(model, path := tmp_path / "model.jboost")
    for X in frame, new:
        margins = np.asarray(jboost.predict(model, X, output="margin", backend="reference"))
        assert_same_bits(Predictor(model).predict(X, output="margin"), margins)
        assert_same_bits(Predictor(path).predict(X, output="margin"), margins)
        assert_same_bits(np.asarray(jboost.predict(jboost.load(path), X, output="margin")), margins)
        assert_onnx_agrees(model, X, tmp_path)
