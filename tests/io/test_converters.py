"""ONNX Runtime and Treelite, through their converters for XGBoost."""

import numpy as np
import pytest
from helpers import import_xgboost, make_table

import jboost

X, Y = make_table()
X[Y > 1, 2] = np.nan  # a split of present against missing
CASES = {
    "regression": ("JBoostRegressor", {}, Y + 5),
    "counts": ("JBoostRegressor", {"objective": "count:poisson"}, np.round(np.exp(Y))),
    "two classes": ("JBoostClassifier", {}, Y > 1),
    "three classes": ("JBoostClassifier", {}, np.digitize(Y, [0, 1])),
}


def fitted(case, table=X, **more):
    import_xgboost()
    kind, parameters, y = CASES[case]
    return getattr(jboost.sklearn, kind)(n_estimators=8, max_depth=3, **parameters, **more).fit(table, y)


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime(case):
    tools, runtime = map(pytest.importorskip, ("onnxmltools", "onnxruntime"))
    estimator, rows = fitted(case), tools.convert.common.data_types.FloatTensorType([None, 6])
    graph = tools.convert_xgboost(estimator.get_booster(), initial_types=[("X", rows)])
    found = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})[-1]
    expected = getattr(estimator, "predict_proba", estimator.predict)(X)
    np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_treelite(case):
    treelite, table = pytest.importorskip("treelite"), np.c_[X, np.float32(np.digitize(Y, [-1, 0, 1, 2]) * 3 % 5)]
    estimator = fitted(case, table, categorical_features=[6])
    found = treelite.gtil.predict(treelite.frontend.from_xgboost(estimator.get_booster()), table)
    np.testing.assert_allclose(found.squeeze(), jboost.predict(estimator, table), rtol=1e-5, atol=1e-5)
