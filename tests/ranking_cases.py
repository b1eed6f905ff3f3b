"""Queries that the tests of ranking share."""

import numpy as np

# Lone rows, either side of a warp and of the kernels' blocks, and one query far longer than the rest.
SIZES = [1, 2, 3, 7, 1, 16, 17, 33, 5, 64, 300, 4, 161, 9, 2]


def make_queries(seed=0, sizes=SIZES, grades=5, tied=False):
    """Scores, labels and sorted ids. One query has no relevant row, one has only those, and one has equal scores."""
    rng = np.random.default_rng(seed)
    qid = np.repeat(np.arange(len(sizes), dtype=np.int32) * 3, sizes)
    labels = rng.integers(0, grades, len(qid)).astype(np.float32)
    labels[qid == 9], labels[qid == 24] = 0, 1
    scores = (rng.normal(size=len(qid)) + 0.3 * labels).astype(np.float32)
    if tied:
        scores = np.where(qid == 15, 0.5, np.round(scores * 2) / 2).astype(np.float32)
    return scores, labels, qid


def query_weights(qid, seed=0):
    """One for each query, and the same by row."""
    distinct, numbers = np.unique(qid, return_inverse=True)
    weights = np.random.default_rng(seed).uniform(0.5, 3, len(distinct)).astype(np.float32)
    return weights, weights[numbers]


def rows_by_query(qid):
    return [np.flatnonzero(qid == query) for query in np.unique(qid)]


def interleaved(qid, seed=0):
    """An order of the rows that mixes the queries, and keeps the order within each."""
    order = np.empty(len(qid), int)
    order[np.argsort(np.random.default_rng(seed).permutation(qid), kind="stable")] = np.argsort(qid, kind="stable")
    return order


def dcg(gains, top=None):
    return (gains / np.log2(np.arange(len(gains)) + 2))[:top].sum()


def average_precision(labels, top=None):
    precisions = labels * np.cumsum(labels) / np.arange(1, len(labels) + 1)
    return precisions[:top].sum() / min(labels.sum(), top or len(labels))


def xgboost_metric(xgboost, name, preds, labels, weights=None, qid=None, **params):
    data = xgboost.DMatrix(np.zeros((len(labels), 1)), labels, weight=weights, qid=qid, base_margin=preds, nthread=1)
    booster = xgboost.train({"eval_metric": name, "nthread": 1, "base_score": 0, **params}, data, 0)
    return float(booster.eval(data).rsplit(":", 1)[1])
