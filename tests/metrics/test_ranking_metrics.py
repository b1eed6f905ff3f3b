"""ndcg, map and pre against XGBoost, scikit-learn and counting by hand, and how `qid` is read."""

import itertools

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost
from ranking_cases import average_precision, interleaved, make_queries, query_weights, rows_by_query, xgboost_metric
from sklearn.metrics import ndcg_score

from jboost import objectives
from jboost._data.labels.queries import read_queries
from jboost.metrics import get

NAMES = ["ndcg", "ndcg@5-", "map-", "map@5", "pre@5"]


def score(metric, preds, labels, weights=None, qid=None):
    return metric(preds, labels, weights, qid=qid)


def queries_for(name, **options):
    return make_queries(grades=5 if name.startswith("ndcg") else 2, **options)


def by_hand(metric, preds, labels, weights, qid):
    def of_query(preds, labels):
        ranked = labels[np.argsort(-preds, kind="stable")]
        if metric.name == "pre":
            return ranked[: metric.top_k].mean()
        if not labels.any():
            return 0 if metric.label.endswith("-") else 1
        if metric.name == "map":
            return average_precision(ranked, metric.top_k)
        gains = labels if metric.ndcg_exp_gain is False else 2**labels - 1
        return ndcg_score([gains], [preds], k=metric.top_k) if len(labels) > 1 else 1

    queries = rows_by_query(qid)
    scores = [of_query(preds[rows], np.float64(labels[rows])) for rows in queries]
    return pytest.approx(np.average(scores, weights=[weights[rows].mean() for rows in queries]), abs=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_tied_weighted_and_interleaved(name):
    metric, (preds, labels, qid) = get(name), queries_for(name, tied=True)
    assert metric.label == name and metric.maximize
    data = preds, labels, query_weights(qid)[1], qid
    assert score(metric, *data) == by_hand(metric, *data)
    assert_same_bits(score(metric, *(x[interleaved(qid)] for x in data)), score(metric, *data))


@pytest.mark.parametrize("name", NAMES)
def test_matches_xgboost(name):
    # XGBoost breaks NDCG's ties by row, stops at 32 without "@k", and misweights NDCG's queries with no relevant row.
    preds, labels, qid = queries_for(name, tied=not name.startswith("ndcg"))
    weights, by_row = query_weights(qid)
    labels[np.unique(qid, return_index=True)[1]] += name == "ndcg"
    spelled_out = {"ndcg": "ndcg@1000", "map-": "map@1000-"}.get(name, name)
    expected = xgboost_metric(import_xgboost(), spelled_out, preds, labels, weights, qid)
    assert score(get(name), preds, labels, by_row, qid) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["ndcg@5-", "map@5"])
def test_rows_of_weight_zero_drop_out(name):
    metric, (preds, labels, qid) = get(name), queries_for(name, tied=True)
    rng = np.random.default_rng(0)
    kept, weights = (rng.random(len(qid)) < 0.7) & (qid != 21), rng.random(len(qid), np.float32) * 1e30
    spoiled = np.where(kept, preds, np.nan), np.where(kept, labels, 1), kept * weights
    assert score(metric, *spoiled, qid) == by_hand(metric, *(x[kept] for x in (preds, labels, weights, qid)))
    assert np.isnan(score(metric, spoiled[0], labels, weights, qid))


def test_linear_gain_comes_from_the_objective():
    metric = get("ndcg@5")._for(objectives.get("rank:pairwise", ndcg_exp_gain=False))
    preds, labels, qid = make_queries(tied=True)
    data = preds, labels * 10.5, query_weights(qid)[1], qid
    assert score(metric, *data) == by_hand(metric, *data)
    assert get("ndcg", ndcg_exp_gain=False)._for(objectives.get("rank:ndcg")).ndcg_exp_gain is False


def test_ndcg_of_equal_scores_does_not_depend_on_the_order():
    for labels in np.eye(3):
        assert score(get("ndcg"), np.zeros(3), labels) == pytest.approx(0.710310, abs=1e-6)


def test_lone_rows_in_any_order():
    table = np.array([[0, 0, 0, 1], [0, 1, 1, 0], [0, 1, 2, 2]])
    for order in itertools.permutations(range(4)):
        preds, labels, qid = table[:, order]
        assert score(get("ndcg"), preds, labels, qid=qid) == pytest.approx(0.876977, abs=1e-6)
        assert score(get("ndcg-"), preds, labels, qid=qid) == pytest.approx(0.543643, abs=1e-6)


def test_bad_names_and_labels():
    for name in ("ndcg@0", "ndcg@", "map@2.5", "pre@-3"):
        with pytest.raises(ValueError, match="takes '@k' with a whole k from 1"):
            get(name)
    preds, labels, qid = make_queries()
    with pytest.raises(ValueError, match="map@5 needs labels that are 0 or 1, but labels has 2 in row 0"):
        score(get("map@5"), preds, 0 * labels + 2, 0 * labels + 1, qid)
    with pytest.raises(ValueError, match="one label per row"):
        score(get("ndcg"), np.zeros((3, 2)), np.zeros((3, 2)))


@pytest.mark.parametrize(
    "qid",
    [
        [2**32 + 1, 1, 2**32 + 1, 2**63 - 1],
        np.uint32([2**31, 1, 2**31, 2**32 - 1]),
        np.uint64([2**63, 0, 2**63, 2**63 + 1]),
        [0.5, 0.25, 0.5, 2.0**60],
        ["b", "a", "b", "c"],
        np.array(["b", "a", "b", "c"], object),
        np.int8([0, -1, 0, 7]),
    ],
)
def test_ids_stay_distinct_and_weights_follow_their_order(qid):
    ids = np.asarray(read_queries(qid, None, 4)[0])
    assert ids.dtype == np.int32 and ids[0] == ids[2] and len(set(ids)) == 3
    np.testing.assert_array_equal(read_queries([qid[i] for i in (1, 0, 2, 3)], [1, 2, 3], 4)[1], [1, 2, 2, 3])
    with pytest.raises(ValueError, match="either order could be meant"):
        read_queries(qid, [1, 2, 3], 4)
    np.testing.assert_array_equal(read_queries(qid, [1, 2, 3, 4], 4)[1], [1, 2, 3, 4])


def test_traced_ids():
    weights_by_row = jax.jit(lambda qid, weights: read_queries(qid, weights, 4)[1])
    np.testing.assert_array_equal(weights_by_row(np.int32([-9, 5, -9, 8]), np.float32([1, 2, 3])), [1, 2, 1, 3])
    with pytest.raises(Exception, match="either order could be meant"):
        weights_by_row(np.int32([5, -9, 5, 8]), np.float32([1, 2, 3])).block_until_ready()
    with pytest.raises(Exception, match="one weight for each of 2 queries or for each of 4 rows"):
        weights_by_row(np.int32([5, 8, 5, 8]), np.float32([1, 2, 3])).block_until_ready()
    with pytest.raises(TypeError, match="must hold integers when it is traced"):
        weights_by_row(np.float32([5, 8, 5, 8]), None)
    with jax.enable_x64(True):
        ids = jax.jit(lambda qid: read_queries(qid, None, 3)[0])(np.int64([2**32 + 1, 1, 1]))
    np.testing.assert_array_equal(ids, [1, 0, 0])


def test_bad_ids():
    with pytest.raises(ValueError, match=r"qid has shape \(2,\), but must name a query for each of 3 rows"):
        read_queries([1, 2], None, 3)
    with pytest.raises(ValueError, match="missing in row 1"):
        read_queries([1, np.nan, 2], None, 3)
    with pytest.raises(TypeError, match="none missing"):
        read_queries(["a", None, "b"], None, 3)
    for weights in ([1], [1, 2, 3, 4], [[1, 2]]):
        with pytest.raises(ValueError, match="one weight for each of 2 queries or for each of 3 rows"):
            read_queries([7, 7, 9], weights, 3)
