"""LambdaMART's gradients against XGBoost and against swapping every pair by hand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost, make_table
from ranking_cases import average_precision, dcg, interleaved, make_queries, query_weights, rows_by_query
from scipy.special import expit

import jboost
from jboost._jax.checks import enforce
from jboost._kernels.backend import Backend, choose_backend
from jboost._kernels.pairs import Ranking, top_pair_sums
from jboost._kernels.sort import sort_segments
from jboost._numerics.segments import Segments
from jboost.objectives import get

NAMES = ["rank:pairwise", "rank:ndcg", "rank:map"]
SHORT = [1, 2, 3, 7, 1, 16, 17, 33, 5, 40]
PLAIN = dict(lambdarank_normalization=False, lambdarank_score_normalization=False)
FEW_PAIRS = dict(lambdarank_num_pair_per_sample=3, ndcg_exp_gain=False, **PLAIN)
DRAWN = dict(lambdarank_pair_method="mean")


def gradients(objective, scores, labels, weights, qid, key=None):
    return objective.gradients(scores, labels, weights, qid=qid, key=key)


def queries_for(name, **options):
    scores, labels, qid = make_queries(grades=2 if name == "rank:map" else 5, **options)
    return scores, labels, query_weights(qid)[1], qid


def stake(objective, labels, i, j):
    """What swapping ranks i and j does to the metric."""
    swapped = labels.copy()
    swapped[[i, j]] = labels[[j, i]]
    if objective.name == "rank:pairwise":
        return 1
    if objective.name == "rank:map":
        return abs(average_precision(labels) - average_precision(swapped))
    gain = (lambda y: 2**y - 1) if objective.ndcg_exp_gain else (lambda y: y)
    return abs(dcg(gain(labels)) - dcg(gain(swapped))) / dcg(np.sort(gain(labels))[::-1], objective._top)


def by_hand(objective, scores, labels, weights, qid):
    """The gradient pairs in float64, or their expectation if pairs are drawn."""
    sums, top = np.zeros((2, len(scores))), objective._top
    mean_weight = np.mean([weights[rows[0]] for rows in rows_by_query(qid)], dtype=float)
    for rows in rows_by_query(qid):
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        m, y, pull = scores[rows].astype(float), labels[rows].astype(float), 0
        for i, j in zip(*np.nonzero(np.triu(y[:, None] != y[None])[:top])):
            high, low = (i, j) if y[i] > y[j] else (j, i)
            delta, p = stake(objective, y, i, j), expit(m[high] - m[low])
            if objective.lambdarank_score_normalization and m[0] != m[-1]:
                delta /= m[i] - m[j] + 0.01
            if top is None:
                draws = 1 if objective.lambdarank_normalization else objective.lambdarank_num_pair_per_sample
                delta *= draws * (1 / (y != y[i]).sum() + 1 / (y != y[j]).sum())
            sums[:, rows[high]] += (p - 1) * delta, 2 * p * (1 - p) * delta
            sums[:, rows[low]] += (1 - p) * delta, 2 * p * (1 - p) * delta
            pull += 2 * (1 - p) * delta
        if objective.lambdarank_normalization and top and pull:
            sums[:, rows] *= np.log2(1 + pull) / pull
        sums[:, rows] *= weights[rows[0]] / mean_weight
    return sums


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, FEW_PAIRS], ids=["default", "few"])
def test_gradients_match_swapping_each_pair(name, options):
    objective, data = get(name, **options), queries_for(name, tied=True)
    np.testing.assert_allclose(gradients(objective, *data), by_hand(objective, *data), rtol=1e-5, atol=5e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, FEW_PAIRS], ids=["default", "few"])
def test_gradients_match_xgboost(name, options):
    xgboost = import_xgboost()
    scores, labels, weights, qid = queries_for(name, tied=True)
    grad, hess = map(np.asarray, gradients(get(name, **options), scores, labels, weights, qid))
    # A leaf with one row holds -grad / (hess + lambda), and two lambdas pin down both.
    rows = np.arange(len(qid))[:, None]
    stump = dict(objective=name, eta=1, max_depth=1, min_child_weight=0, nthread=1, **options)
    for row in np.flatnonzero(hess > 1e-2)[::37]:
        data = xgboost.DMatrix(
            rows == row, labels, weight=query_weights(qid)[0], qid=qid, base_margin=scores, nthread=1
        )
        for reg_lambda in (0.1, 10):
            booster = xgboost.train({**stump, "lambda": reg_lambda}, data, 1)
            leaf = booster.predict(xgboost.DMatrix(np.ones((1, 1)), base_margin=[0]))[0]
            assert leaf == pytest.approx(-grad[row] / (hess[row] + reg_lambda), rel=2e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [("rank:ndcg", {}), ("rank:map", {"lambdarank_num_pair_per_sample": 3, **PLAIN})]
)
def test_drawn_pairs_are_uniform_over_rows_with_another_label(name, options):
    objective, data = get(name, **DRAWN, **options), queries_for(name, sizes=SHORT)
    keys = jax.random.split(jax.random.key(0), 2000)

    def drawn(data, key):
        return objective._bind(*data[1:], choose_backend("auto"))(data[0], key)

    draws = np.stack(jax.jit(jax.vmap(drawn, (None, 0)))(data, keys), axis=1).astype(float)
    error = np.abs(draws.mean(axis=0) - by_hand(objective, *data))
    assert (error <= 5 * draws.std(axis=0) / len(keys) ** 0.5 + 1e-5).all()
    assert (draws[0] != draws[1]).any()


def test_drawn_pairs_have_xgboosts_total_hessian():
    xgboost = import_xgboost()
    _, labels, _, qid = queries_for("rank:pairwise", sizes=SHORT)
    params = dict(lambdarank_num_pair_per_sample=2, **DRAWN)
    booster = xgboost.train(
        {"objective": "rank:pairwise", "nthread": 1, **params}, xgboost.DMatrix(labels[:, None], labels, qid=qid), 1
    )
    # The test above holds jboost's draws to this expectation.
    _, hess = by_hand(get("rank:pairwise", **params), 0 * labels, labels, 0 * labels + 1, qid)
    assert hess.sum() == pytest.approx(float(booster.get_dump(with_stats=True)[0].split("cover=")[1].split()[0]))


def test_queries_may_be_interleaved_and_a_lone_row_has_no_gradient():
    scores, labels, weights, qid = data = queries_for("rank:ndcg", tied=True)
    expected, order = np.stack(gradients(get("rank:ndcg"), *data)), interleaved(qid)
    mixed = gradients(get("rank:ndcg"), scores[order], labels[order], weights[order], -7 * qid[order])
    assert_same_bits(np.stack(mixed), expected[:, order])
    assert not expected[:, (qid == 0) | (qid == 12)].any()


def test_rows_of_weight_zero_drop_out():
    objective = get("rank:ndcg")
    scores, labels, weights, qid = data = queries_for("rank:ndcg")
    kept = (np.random.default_rng(0).random(len(qid)) < 0.7) & (qid != 15)
    found = np.stack(
        gradients(objective, np.where(kept, scores, np.nan), np.where(kept, labels, 31), kept * weights, qid)
    )
    np.testing.assert_allclose(found[:, kept], by_hand(objective, *(x[kept] for x in data)), rtol=1e-5, atol=1e-6)
    assert not found[:, ~kept].any()


def test_extreme_scores_and_weights():
    scores, labels, weights, qid = queries_for("rank:ndcg")
    objective = get("rank:ndcg")
    expected = gradients(objective, scores, labels, weights, qid)
    for scale in (2.0**100, 2.0**-100):
        assert_same_bits(gradients(objective, scores, labels, weights * scale, qid), expected)
    data = scores * 300, labels * 7, weights, qid
    np.testing.assert_allclose(gradients(objective, *data), by_hand(objective, *data), rtol=1e-5, atol=1e-7)
    for bad in (np.nan, np.inf):
        assert np.isnan(gradients(objective, np.where(qid == 6, bad, scores), labels, weights, qid)[0][qid == 6]).all()


def test_derivative_matches_finite_differences():
    objective = get("rank:ndcg")
    scores, labels, weights, qid = queries_for("rank:ndcg", sizes=SHORT)
    probe, by_score = np.random.default_rng(1).normal(size=(2, 2, len(qid))).astype(np.float32)
    by_weight = query_weights(qid, seed=2)[1]

    def moved(step):
        return scores + step[0] * by_score[0], labels, weights + step[1] * by_weight, qid

    derivatives = jax.jit(jax.grad(lambda step: (jnp.stack(gradients(objective, *moved(step))) * probe).sum()))(
        jnp.zeros(2)
    )
    for derivative, step in zip(derivatives, 1e-7 * np.eye(2)):
        change = by_hand(objective, *moved(step)) - by_hand(objective, *moved(-step))
        assert derivative == pytest.approx((change * probe).sum() / 2e-7, rel=1e-3)


@pytest.mark.parametrize(("top", "worths"), [(32, True), (280, False)])
def test_kernels_match_the_reference(tuned_platform, top, worths):
    members = []
    for seed in range(2):
        scores, labels, qid = make_queries(seed, tied=bool(seed), sizes=[1, 300, 2, 17, 33, 5, 5][:: 1 - 2 * seed])
        queries = Segments(*(np.searchsorted(qid, qid, side).astype(np.int32) for side in ("left", "right")))
        order, both = np.lexsort((-scores, qid)), tuple(np.random.default_rng(seed).random((2, len(qid)), np.float32))
        members.append(Ranking(scores[order], labels[order] / 4, both if worths else None, queries))
    members = jax.tree.map(lambda *x: np.stack(x), *members)
    tuned, reference = (
        jax.jit(jax.vmap(functools.partial(top_pair_sums, backend, top, worths)))(members)
        for backend in (Backend((tuned_platform,), elsewhere=False), Backend())
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=2e-5), tuned, reference)


def test_segments_sort_stably(tuned_platform):
    sizes = [4090, 1, 160, 161, 15, 16, 17, 9000, 3]
    start = np.repeat(np.cumsum([0, *sizes[:-1]]), sizes).astype(np.int32)
    keys = np.random.default_rng(0).choice(np.uint32([0, 1, 255, 256, 2**20, 2**31, 2**32 - 1]), (2, len(start)))
    for backend in (Backend((tuned_platform,), elsewhere=False), Backend()):
        orders = jax.jit(jax.vmap(functools.partial(sort_segments, backend, start=start)))(keys)
        np.testing.assert_array_equal(orders, [np.lexsort((member, start)) for member in keys])


def test_weights_must_not_vary_within_a_query():
    scores, labels, weights, qid = queries_for("rank:ndcg")
    for ids in (qid, -qid):
        weights[[3, 4, 5]] = 2, 0, 4
        with pytest.raises(ValueError, match="same within a query, or 0, but changes to 4 in row 5"):
            gradients(get("rank:ndcg"), scores, labels, weights, ids)
        weights[[3, 4, 5]] = 0, 4, 4
        assert gradients(get("rank:ndcg"), scores, labels, weights, ids)[1][5] > 0


@pytest.mark.parametrize(
    ("name", "options", "label", "rule"),
    [
        ("rank:ndcg", {}, 32, "whole numbers from 0 to 31"),
        ("rank:ndcg", {}, 0.5, "unless ndcg_exp_gain=False"),
        ("rank:ndcg", {"ndcg_exp_gain": False}, -1, "not negative"),
        ("rank:map", {}, 2, "0 or 1"),
        ("rank:pairwise", {}, np.inf, "finite"),
    ],
)
def test_labels_are_checked(name, options, label, rule):
    with pytest.raises(ValueError, match=f"{rule}.* in row 1"):
        enforce(get(name, **options)._check_labels(jnp.float32([1, label])), None)


def test_settings():
    assert [get(name).default_metric for name in NAMES] == ["ndcg@32", "ndcg@32", "map@32"]
    assert get("rank:ndcg", lambdarank_num_pair_per_sample=8).default_metric == "ndcg@8"
    assert jboost.Params(objective="rank:ndcg", **DRAWN)._objective().default_metric == "ndcg"
    with pytest.raises(ValueError, match="Did you mean 'topk'"):
        get("rank:ndcg", lambdarank_pair_method="top_k")
    with pytest.raises(ValueError, match="lambdarank_num_pair_per_sample must be a whole number from 1"):
        get("rank:ndcg", lambdarank_num_pair_per_sample=0)
    with pytest.raises(ValueError, match="one label per row"):
        get("rank:ndcg").gradients(np.zeros((3, 2)), np.zeros((3, 2)))


def test_fit_matches_xgboost():
    xgboost = import_xgboost()
    _, labels, qid = make_queries()
    X, noise = make_table(rows=len(qid), missing=0)
    labels, weights = np.clip(np.round(noise + labels / 2), 0, 4), query_weights(qid)[0]
    # Distinct starting margins keep ties, which XGBoost's metric breaks by row, out of the comparison.
    start = np.random.default_rng(0).normal(0, 0.3, len(qid)).astype(np.float32)
    params = dict(objective="rank:ndcg", max_depth=3, min_child_weight=0.05, eval_metric="ndcg@10-")
    data, history = xgboost.DMatrix(X, labels, weight=weights, qid=qid, base_margin=start), {}
    booster = xgboost.train(
        {**params, "nthread": 1}, data, 5, evals=[(data, "train")], evals_result=history, verbose_eval=0
    )

    order = interleaved(qid)
    by_row = np.asarray(weights)[np.unique(qid, return_inverse=True)[1]]
    rows = dict(sample_weight=by_row[order], base_margin=start[order], qid=qid[order].astype(np.int64) << 33)
    eval_set = {"train": jboost.EvalSet(X[order], labels[order], **rows)}
    model = jboost.fit({**params, "n_rounds": 5}, X[order], labels[order], eval_set=eval_set, **rows)
    np.testing.assert_allclose(jboost.predict(model, X, base_margin=start), booster.predict(data), atol=1e-5)
    np.testing.assert_allclose(model.history["train"]["ndcg@10-"], history["train"]["ndcg@10-"], atol=1e-5)


def test_fit_is_differentiable_with_traced_ids():
    _, labels, qid = make_queries(sizes=SHORT, grades=2)
    X, probe = make_table(rows=len(qid))
    start = np.random.default_rng(0).permutation(len(qid)).astype(np.float32) / 20

    @jax.jit
    @jax.value_and_grad
    def loss(rate, qid):
        params = jboost.Params(
            objective="rank:map",
            n_rounds=3,
            max_depth=2,
            eta=rate,
            min_child_weight=0,
            eval_metric="auc",
        )
        rows = dict(qid=qid, base_margin=start)
        model = jboost.fit(params, X, labels, eval_set=[jboost.EvalSet(X, labels, **rows)], **rows)
        return (
            jboost.predict(model, X, base_margin=0) @ probe / rate
        )  # only later rounds' gradients make this depend on the rate

    (below, _), (_, derivative), (above, _) = (loss(rate, qid) for rate in (0.009, 0.01, 0.011))
    assert abs(derivative) > 0.1
    assert derivative == pytest.approx(float(above - below) / 0.002, rel=1e-2)
