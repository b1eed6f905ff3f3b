"""What holds for any table. All examples have one shape, and so share one compilation."""

import numpy as np
import pytest
from helpers import assert_same_bits
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays
from model_files import reloaded

import jboost

pytestmark = pytest.mark.filterwarnings("ignore:No tree split")

ROWS = 24
SEEDED = settings(max_examples=40, derandomize=True, database=None, deadline=None)
VALUES = st.floats(width=32) | st.sampled_from([np.nan, 0, -0.0, 1, 2, 2.0**-149])
TABLES = arrays(np.float32, (ROWS, 3), elements=VALUES, fill=st.nothing())
LABELS = arrays(np.float32, ROWS, elements=st.integers(-64, 64).map(lambda y: y / 8), fill=st.nothing())
WEIGHTS = arrays(np.float32, ROWS, elements=st.sampled_from([1, 0, 0.25, 3, 100]), fill=st.just(1)).filter(np.any)
PARAMS = st.builds(
    jboost.Params(n_rounds=3, max_depth=3, max_bin=8).replace,
    learning_rate=st.sampled_from([0.3, 1]),
    reg_lambda=st.sampled_from([0, 1]),
    reg_alpha=st.sampled_from([0, 0.5]),
    min_child_weight=st.sampled_from([0, 2]),
)


def fit(params, X, y, weights):
    return jboost.fit(params, X, y, sample_weight=weights)


@SEEDED
@given(PARAMS, TABLES, LABELS, WEIGHTS)
def test_predict_sends_the_training_rows_where_the_fit_did(params, X, y, weights):
    model = fit(params, X, y, weights)
    leaves, values = np.asarray(jboost.predict(model, X, output="leaf")), np.asarray(model.leaf_values)[:, 0, 0]
    for reached, left, cover in zip(
        leaves.T, *(np.asarray(x)[:, 0, 0] for x in (model._forest.routes.left, model._forest.cover))
    ):
        np.testing.assert_array_equal(np.bincount(reached, weights, len(cover)), np.where(left < 0, cover, 0))
    margins = np.asarray(model.intercept) + values[np.arange(3), leaves].cumsum(axis=1)
    np.testing.assert_allclose(jboost.predict(model, X), margins[:, -1], atol=1e-5)
    losses = np.average((np.c_[np.full(ROWS, model.intercept[0]), margins] - y[:, None]) ** 2, axis=0, weights=weights)
    assert (np.diff(losses) <= 1e-5).all()


@SEEDED
@given(PARAMS, TABLES, LABELS, WEIGHTS, st.permutations(range(ROWS)), TABLES, LABELS)
def test_the_order_of_rows_and_rows_without_weight_change_nothing(params, X, y, weights, order, other_X, other_y):
    model = fit(params, X, y, weights)
    assert_same_bits(fit(params, X[order], y[order], weights[order]), model)
    # Missing values take a bin whatever their weight, so they stay where they are.
    changed = (weights == 0)[:, None] & ~np.isnan(X) & ~np.isnan(other_X)
    assert_same_bits(fit(params, np.where(changed, other_X, X), np.where(weights == 0, other_y, y), weights), model)


@SEEDED
@given(PARAMS, TABLES, LABELS, WEIGHTS)
def test_labels_and_weights_have_no_natural_scale(params, X, y, weights):
    scaled = params.replace(
        reg_lambda=params.reg_lambda / 2**20,
        min_child_weight=params.min_child_weight / 2**20,
        reg_alpha=params.reg_alpha * 2**10,
    )
    model = fit(scaled, X, y * 2**30, weights / 2**20)
    assert_same_bits(jboost.predict(model, X), jboost.predict(fit(params, X, y, weights), X) * 2**30)


@SEEDED
@given(params=PARAMS, X=TABLES, y=LABELS, weights=WEIGHTS, rows=TABLES)
def test_every_way_to_a_prediction_agrees(tmp_path_factory, params, X, y, weights, rows):
    model = fit(params, X, y, weights)
    expected = jboost.predict(model, rows)
    assert_same_bits(reloaded(model, tmp_path_factory.getbasetemp()), model)
    assert_same_bits(jboost.predict(model, pytest.importorskip("scipy.sparse").csr_array(rows)), expected)
    np.testing.assert_allclose(jboost.predict(model, rows, backend="reference"), expected, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(np.sum(jboost.shap_values(model, rows), axis=1), expected, atol=1e-5, equal_nan=False)
