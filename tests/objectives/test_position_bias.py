"""`lambdarank_unbiased`, on simulated clicks."""

import json

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost

import jboost
from jboost._kernels.backend import choose_backend

QUERIES, LENGTH = 300, 10
PARAMS = dict(
    objective="rank:ndcg", lambdarank_unbiased=True, n_rounds=6, max_depth=3, lambdarank_num_pair_per_sample=8
)


def simulated_clicks():
    """Results are shown by a feature that says nothing of their worth, and those further down are seen less often."""
    rng = np.random.default_rng(0)
    X = np.float32(rng.integers(0, 20, (QUERIES, LENGTH, 3)) / 19)
    X[..., 0] = -np.sort(-X[..., 0], axis=1)
    is_seen = rng.random((QUERIES, LENGTH)) < 1 / np.arange(1, LENGTH + 1)
    clicks = is_seen & (rng.random((QUERIES, LENGTH)) < 0.1 + 0.9 * X[..., 1])
    return X.reshape(-1, 3), np.float32(clicks.ravel()), np.arange(clicks.size) // LENGTH


X, CLICKS, QID = simulated_clicks()


@pytest.mark.parametrize("changes", [{}, dict(lambdarank_bias_norm=0.3, objective="rank:pairwise")], ids=str)
def test_the_model_is_xgboosts(changes):
    xgboost, params = import_xgboost(), PARAMS | changes
    booster = xgboost.train(
        {k: v for k, v in params.items() if k != "n_rounds"} | dict(base_score=0),
        xgboost.DMatrix(X, CLICKS, qid=QID),
        6,
    )
    found = jboost.predict(jboost.fit(params, X, CLICKS, qid=QID), X)
    np.testing.assert_allclose(found, booster.inplace_predict(X), atol=1e-4)


def test_kernels_agree_with_the_reference(tuned):
    objective = jboost.Params(**PARAMS)._objective()
    margins, biases = X[:90, 2], np.float32(np.linspace([1, 1], [0, 0.4], 8))

    def gradients(backend):
        def of_rows(clicks, qid, margins, biases):
            return objective._bind_with_biases(clicks, None, qid, choose_backend(backend))(margins, None, biases)

        return jax.jit(of_rows)(CLICKS[:90], np.int32(QID[:90]), margins, biases)

    for found, expected in zip(gradients("tuned"), gradients("reference")):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("pairs", [{}, dict(lambdarank_pair_method="mean")], ids=str)
def test_it_leans_less_on_what_set_the_positions(pairs):
    def leaning(**changes):
        margins = jboost.predict(jboost.fit(PARAMS | pairs | dict(n_rounds=30) | changes, X, CLICKS, qid=QID), X)
        return np.corrcoef(margins, X[:, 0])[0, 1]

    assert leaning(lambdarank_bias_norm=0) < leaning() < leaning(lambdarank_unbiased=False) - 0.05


def test_a_checkpoint_keeps_the_biases_and_a_file_the_settings(tmp_path):
    checkpoint, expected = jboost.Checkpoint(tmp_path / "fit.npz", every=2), jboost.fit(PARAMS, X, CLICKS, qid=QID)
    jboost.fit(PARAMS, X, CLICKS, qid=QID, checkpoint=checkpoint, callbacks=lambda round, _: round == 3)
    assert_same_bits(jboost.fit(PARAMS, X, CLICKS, qid=QID, checkpoint=checkpoint), expected)
    jboost.save(expected, path := tmp_path / "model.json")
    assert json.loads(path.read_text())["version"] == 2
    assert_same_bits(jboost.load(path), expected)
