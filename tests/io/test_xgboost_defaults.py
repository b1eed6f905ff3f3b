"""An import predicts as its source does, and an export as the model does, or it is refused."""

import json

import numpy as np
import pytest
from helpers import EXACT, assert_predicts, column, import_xgboost, make_table

import jboost

pd = pytest.importorskip("pandas")
sparse = pytest.importorskip("scipy.sparse")

X, Y = make_table()


def exported(model, path, **options):
    jboost.to_xgboost(model, path, **options)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    return import_xgboost().Booster(model_file=path)


def test_the_best_iteration_counts_for_an_estimator_and_not_for_its_booster(tmp_path):
    estimator = import_xgboost().XGBRegressor(early_stopping_rounds=3).fit(X, Y, eval_set=[(X, -Y)], verbose=False)
    booster = estimator.get_booster()
    for source, expected in (estimator, estimator.predict(X)), (booster, booster.inplace_predict(X)):
        source.save_model(path := tmp_path / "model.ubj")
        for given in source, path, path.read_bytes():
            assert_predicts(jboost.from_xgboost(given), X, expected)


def test_present_against_missing_is_written_without_infinity(tmp_path):
    model = jboost.fit(EXACT, column(1, 2, np.nan), [0, 0, 5])
    table = column(np.finfo("f").min, 0, np.finfo("f").max, np.nan)
    np.testing.assert_allclose(exported(model, tmp_path / "model.json").inplace_predict(table), [0, 0, 0, 5], atol=1e-6)


@pytest.mark.parametrize(
    ("params", "table", "cause", "prepared"),
    [
        ({"missing": -9}, column(-9, 1, 2), "missing=-9", {"missing": -9}),
        ({}, sparse.csr_matrix(column(0, -1, 1)), "sparse_absent", {}),
        ({}, pd.DataFrame({"age<5": [0, -1, 1]}), "'age<5'", {}),
    ],
)
def test_what_the_file_cannot_hold_needs_a_promise(params, table, cause, prepared, tmp_path):
    model = jboost.fit(EXACT | params, table, y := [4, 0, 5])
    with pytest.raises(ValueError, match=cause):
        jboost.to_xgboost(model, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
    booster = exported(model, tmp_path / "model.json", prepared_input=True)
    dense = table.toarray() if sparse.issparse(table) else np.asarray(table)
    np.testing.assert_allclose(booster.inplace_predict(dense, **prepared), y, atol=1e-5)


def test_tuple_names(tmp_path):
    frame = pd.DataFrame(X[:, :2], columns=pd.MultiIndex.from_tuples([("a b", 1), ("a", "b")]))
    model = jboost.fit({"n_rounds": 3}, frame, Y)
    booster = exported(model, tmp_path / "model.json")
    assert_predicts(model, frame, expected := booster.inplace_predict(frame))
    assert_predicts(jboost.from_xgboost(booster), frame.iloc[:, ::-1], expected)
