"""Fits that must give the same bits on any devices."""

import jax
import numpy as np
from helpers import make_table

import jboost

ROWS, HELD_OUT = 401, 101  # so that no number of devices divides them
SAMPLED = dict(n_rounds=4, max_depth=3, subsample=0.8, colsample_bynode=0.7, max_bin=16)
LOSSGUIDE = dict(grow_policy="lossguide", max_leaves=6, max_depth=0)
LONG = dict(n_rounds=12)


def count_rows(preds, labels, weights):
    """It ignores the weights, so it would see any padding."""
    return np.float32(len(preds)) + labels.max()


def quartic(margin, label):
    return (margin - label) ** 4 / 8 + (margin - label) ** 2


def make_case(name):
    """The parameters, and the arguments of fit that have rows, for all rows."""
    X, y = make_table(rows=ROWS + HELD_OUT, categories=1000)
    rng = np.random.default_rng(1)
    weights, qid = np.float32(rng.lognormal(size=len(y)) * (rng.random(len(y)) > 0.1)), rng.integers(30, size=len(y))
    grades, times = np.digitize(y, [-0.5, 0.5]), np.exp(y / 2).round(1) + 0.1
    params, arrays = {
        "regression": (
            {"objective": "reg:gamma", "sampling_method": "gradient_based", "eval_metric": [count_rows, "rmse"]},
            {"y": times},
        ),
        "binary": (
            {
                "objective": "binary:logistic",
                "eval_metric": ["logloss", "auc"],
                "early_stopping_rounds": 1,
                **LOSSGUIDE,
            },
            {"y": y > 0, "sample_weight": weights},
        ),
        "multiclass": (
            {"objective": "multi:softprob", "num_class": 3},
            {"y": grades, "sample_weight": weights, "base_margin": np.float32(rng.normal(size=(len(y), 3)))},
        ),
        "quantile": (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]},
            {"y": y, "sample_weight": weights},
        ),
        "cox": ({"objective": "survival:cox"}, {"y": np.where(qid % 4, times, -times), "sample_weight": weights}),
        "aft": (
            {"objective": "survival:aft", **LOSSGUIDE},
            {"y": np.stack([times, np.where(qid % 4, times, np.inf)], axis=1), "sample_weight": weights},
        ),
        "ranking": (
            {"objective": "rank:ndcg"},
            {"y": grades, "qid": np.array([f"query {q}" for q in qid]), "sample_weight": np.float32(1 + qid % 3)},
        ),
        "custom": ({"objective": jboost.objectives.from_loss(quartic)}, {"y": y}),
        "frame": ({"max_cat_to_onehot": 2}, {"y": y}),
        "sparse": (
            {"sparse_absent": "missing", "categorical_features": [1], "max_cat_to_onehot": 4},
            {"y": y, "sample_weight": weights},
        ),
    }[name]
    if name == "frame":
        import pandas as pd

        # Sorted, so that no shard has all the categories.
        kind = np.concatenate([np.sort(qid[:ROWS]), qid[ROWS:] + 3])
        X = pd.DataFrame(X).assign(kind=kind.astype(str))
        arrays["y"] = y + kind % 3
    if name == "sparse":
        import scipy.sparse

        X[:, 1] = qid % 5
        X = scipy.sparse.csr_array(np.where(X > 0.3, X, 0))
    return SAMPLED | params, {"X": X, **arrays}


def mesh_of(devices, platform="cpu"):
    return jax.sharding.Mesh(np.array(jax.devices(platform)[:devices]), ("rows",))


def fit_case(name, training=slice(ROWS), held_out=slice(ROWS, None), changes=(), **options):
    params, arrays = make_case(name)
    own, other = ({key: value[rows] for key, value in arrays.items()} for rows in (training, held_out))
    return jboost.fit(params | dict(changes), **own, eval_set=[jboost.EvalSet(**other)], **options)


FAMILIES = ["regression", "binary", "multiclass", "quantile", "cox", "aft", "ranking", "custom", "frame", "sparse"]
