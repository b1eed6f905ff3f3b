"""auc, aucpr and ams against scikit-learn, XGBoost and counting by hand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost
from ranking_cases import interleaved, make_queries, query_weights, rows_by_query, xgboost_metric
from scipy.integrate import quad
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from jboost import objectives
from jboost._kernels.backend import Backend
from jboost._kernels.curves import Ranked, areas
from jboost.metrics import get

ROWS = 300
ONES = np.ones(ROWS, np.float32)


def score(name, preds, labels, weights=None, qid=None):
    return get(name)(preds, labels, weights, qid=qid)


def close_to(value):
    return pytest.approx(value, rel=1e-6, abs=1e-6)


def make_rows(seed=0, shape=(ROWS,), tied=True, soft=False):
    rng = np.random.default_rng(seed)
    labels = rng.random(shape) if soft else rng.random(shape) < 0.3
    preds = rng.normal(size=shape) + labels
    return np.float32(np.round(preds, 1) if tied else preds), np.float32(labels), np.float32(rng.lognormal(size=ROWS))


def roc_by_pairs(preds, labels, weights):
    pairs = np.outer(np.float64(weights) * labels, np.float64(weights) * (1 - labels))
    return (pairs * ((preds[:, None] > preds[None]) + (preds[:, None] == preds[None]) / 2)).sum() / pairs.sum()


def pr_by_integration(preds, labels, weights):
    area, hits, seen = 0, 0, 0
    for value in np.unique(preds)[::-1]:
        step = np.float64(weights[preds == value])
        new_hits, new = step @ labels[preds == value], step.sum()
        area += new_hits * quad(lambda t, a, b, c, d: (a + t * b) / (c + t * d), 0, 1, (hits, new_hits, seen, new))[0]
        hits, seen = hits + new_hits, seen + new
    return area / hits


BY_HAND = {"auc": roc_by_pairs, "aucpr": pr_by_integration}


@pytest.mark.parametrize("name", BY_HAND)
@pytest.mark.parametrize("options", [{}, {"tied": False}, {"soft": True}], ids=["tied", "distinct", "soft"])
def test_binary(name, options):
    preds, labels, weights = make_rows(**options)
    assert score(name, preds, labels, weights) == close_to(BY_HAND[name](preds, labels, weights))


def test_binary_auc_matches_scikit_learn():
    preds, labels, weights = make_rows()
    assert get("auc")(preds, labels, weights) == close_to(roc_auc_score(labels, preds, sample_weight=weights))


@pytest.mark.parametrize("name", BY_HAND)
def test_binary_multiclass_and_multilabel_match_xgboost(name):
    xgboost = import_xgboost()
    for shape, soft in [((ROWS,), False), ((ROWS,), True), ((ROWS, 3), False)]:
        rows = make_rows(shape=shape, soft=soft)
        assert score(name, *rows) == close_to(xgboost_metric(xgboost, name, *rows))
    margins, _, weights = make_rows(shape=(ROWS, 3), tied=False)
    classes = np.float32(np.argmax(margins + make_rows(1, (ROWS, 3))[0] + [1, 0, 0], axis=1))
    expected = xgboost_metric(xgboost, name, margins, classes, weights, objective="multi:softprob", num_class=3)
    assert score(name, softmax(margins, axis=1), classes, weights) == close_to(expected)


def test_several_classes_and_labels():
    preds, labels, weights = make_rows(shape=(ROWS, 3))
    assert score("auc", preds, labels, weights) == close_to(roc_auc_score(labels, preds, sample_weight=weights))
    preds, classes = softmax(preds, axis=1), np.float32(labels.argmax(axis=1))
    expected = roc_auc_score(classes, preds, sample_weight=weights, multi_class="ovr", average="weighted")
    assert score("auc", preds, classes, weights) == close_to(expected)
    expected = np.mean([pr_by_integration(preds[:, k], classes == k, weights) for k in range(3)])
    assert score("aucpr", preds, classes, weights) == close_to(expected)
    for name in BY_HAND:
        assert np.isnan(score(name, preds, np.minimum(classes, 1), weights))
    with pytest.raises(ValueError, match="whole numbers from 0 to 2, but labels has 3 in row 5"):
        score("auc", preds, np.where(np.arange(ROWS) == 5, 3, classes), weights)


@pytest.mark.parametrize("name", BY_HAND)
def test_no_curve_is_nan(name):
    preds, labels, weights = make_rows()
    row = np.arange(ROWS) == 5
    assert np.isnan(score(name, preds, 0 * labels, ONES))
    assert np.isnan(score(name, preds, ONES, ONES))
    assert np.isnan(score(name, preds, labels, weights * labels))
    assert np.isnan(score(name, preds, labels, weights * (1 - labels)))
    assert np.isnan(score(name, np.where(row, np.nan, preds), labels, ONES))


@pytest.mark.parametrize("name", [*BY_HAND, "ams@0", "ams@0.2"])
def test_rows_of_weight_zero_drop_out(name):
    preds, labels, weights = make_rows()
    kept = np.random.default_rng(0).random(ROWS) < 0.7
    found = score(name, np.where(kept, preds, np.nan), np.where(kept, labels, 1), kept * weights)
    by_hand = BY_HAND.get(name) or functools.partial(ams_by_hand, float(name[4:]))
    assert found == close_to(by_hand(preds[kept], labels[kept], weights[kept]))


@pytest.mark.parametrize("name", BY_HAND)
def test_extreme_numbers(name):
    preds, labels, weights = make_rows()
    for scale in (2.0**100, 2.0**-100):
        assert_same_bits(score(name, preds, labels, weights * scale), score(name, preds, labels, weights))
    lopsided = weights * np.where(labels, np.float32(1e25), 1)
    assert score(name, preds, labels, lopsided) == close_to(BY_HAND[name](preds, labels, lopsided))
    preds[:6] = np.inf, -np.inf, np.inf, 0.0, -0.0, 3e38
    assert score(name, preds, labels, weights) == close_to(BY_HAND[name](preds, labels, weights))


@pytest.mark.parametrize(("precision_recall", "weighted"), [(False, True), (True, True), (False, False)])
def test_kernels_match_the_reference(tuned_platform, precision_recall, weighted):
    rng, shape = np.random.default_rng(0), (4, 6201)
    keys = np.sort(rng.integers(0, [[2**32], [900], [2], [5]], shape), axis=1).astype(np.uint32)
    positives, negatives = np.float32(rng.random((2, *shape)) * (rng.random((2, *shape)) < 0.6))
    positives[3], negatives[3] = 1, 0
    shifts = np.int32([[45, 45], [45, 42], [43, 45], [45, 45]])
    curves = Ranked(keys, positives, negatives if weighted else None, shifts)
    tuned, reference = (
        jax.jit(functools.partial(areas, backend, precision_recall))(curves)
        for backend in (Backend((tuned_platform,), elsewhere=False), Backend())
    )
    np.testing.assert_allclose(tuned, reference, rtol=2e-7)
    np.testing.assert_array_equal(np.isnan(tuned), [False, False, False, True])


def test_kernels_join_more_chunks_than_a_block_has_threads(tuned_platform):
    places = 2048 * 258
    keys, positives = np.arange(places, dtype=np.uint32) // 5000, np.float32(np.arange(places) % 3000 < 700)
    curves = Ranked(keys[None], positives[None], None, np.int32([[0, 0]]))
    area = jax.jit(functools.partial(areas, Backend((tuned_platform,), elsewhere=False), False))(curves)
    assert area[0] == close_to(roc_auc_score(positives, -np.float32(keys)))


def ranking_auc_by_pairs(preds, labels, qid):
    pairs = [(labels[rows, None] > labels[None, rows], preds[rows]) for rows in rows_by_query(qid) if len(rows) >= 3]
    return np.mean([((np.sign(p[:, None] - p[None]) + 1) / 2)[better].mean() for better, p in pairs if better.any()])


@pytest.mark.parametrize("grades", [2, 5, 1000])
def test_ranking_auc_counts_pairs_whose_labels_differ(grades):
    preds, labels, qid = make_queries(grades=grades, tied=True)
    preds, weights = preds % 3, query_weights(qid)[1]
    order, kept = interleaved(qid), (np.arange(len(qid)) % 5 > 0) & (qid != 27)
    assert score("auc", preds[order], labels[order] - 0.5, weights, qid[order]) == close_to(
        ranking_auc_by_pairs(preds, labels, qid)
    )
    assert score("auc", preds, labels, weights * kept, qid) == close_to(
        ranking_auc_by_pairs(preds[kept], labels[kept], qid[kept])
    )
    assert score("auc", labels, labels, weights, qid) == close_to(1)
    assert np.isnan(score("auc", preds, np.float32(qid), weights, qid))


def test_ranking_aucpr():
    preds, labels, qid = make_queries(grades=2, tied=True)
    weights, by_row = query_weights(qid)
    valid = [rows for rows in rows_by_query(qid) if np.ptp(labels[rows])]
    found = score("aucpr", preds, labels, by_row, qid)
    assert found == close_to(np.mean([pr_by_integration(preds[rows], labels[rows], by_row[rows]) for rows in valid]))
    assert np.isnan(score("aucpr", preds, 0 * labels, by_row, qid))
    assert found == close_to(xgboost_metric(import_xgboost(), "aucpr", preds, labels, weights, qid))


def test_ranking_auc_matches_xgboost_where_no_labels_are_equal():
    preds, labels, qid = make_queries(tied=True)
    labels, (weights, by_row) = np.float32(np.random.default_rng(0).permutation(len(qid))), query_weights(qid)
    expected = xgboost_metric(import_xgboost(), "auc", preds, labels, weights, qid)
    assert score("auc", preds, labels, by_row, qid) == close_to(expected)


def ams_by_hand(fraction, preds, labels, weights):
    order = np.argsort(-preds, kind="stable")
    signal, background = (np.cumsum((weights * share)[order], dtype=float) for share in (labels, 1 - labels))
    by_cut = np.sqrt(2 * ((signal + background + 10) * np.log1p(signal / (background + 10)) - signal))
    return by_cut[int(fraction * len(preds)) - 1] if fraction else by_cut[:-1][np.diff(preds[order]) != 0].max()


@pytest.mark.parametrize("name", ["ams@0", "ams@0.2"])
def test_ams_matches_xgboost(name):
    rows = make_rows(tied=name == "ams@0")
    assert get(name).label == name
    assert score(name, *rows) == close_to(xgboost_metric(import_xgboost(), name, *rows))


def test_bad_input():
    preds, labels, qid = make_queries(grades=1)
    with pytest.raises(ValueError, match=r"auc needs labels that are in \[0, 1\], but labels has 2 in row 0"):
        score("auc", ONES, 2 * ONES, ONES)
    with pytest.raises(ValueError, match=r"aucpr needs labels that are in \[0, 1\], but labels has 2 in row 0"):
        score("aucpr", preds, labels + 2, query_weights(qid)[1], qid)
    in_training = get("auc")._for(objectives.get("multi:softprob", num_class=3))
    assert not in_training._check_labels(jnp.float32([0, 2, 1]), None, "y").failed
    with pytest.raises(ValueError, match="one label per row"):
        score("auc", np.zeros((3, 2)), np.zeros((3, 2)), qid=np.zeros(3, np.int32))
    with pytest.raises(ValueError, match="labels' shape"):
        score("auc", np.zeros((3, 3)), np.zeros((3, 2)))
    with pytest.raises(ValueError, match=r"fraction must be in \[0, 1\]"):
        get("ams@15")
