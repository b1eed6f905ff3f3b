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


def test_an_estimator_reads_a_boosters_file_as_xgboosts_does(tmp_path):
    xgb, holes = import_xgboost(), np.nan_to_num(np.where(Y[:, None] > 1, np.nan, X), nan=-999)
    data, held = (xgb.DMatrix(holes, y, missing=-999) for y in (Y, -Y))
    booster = xgb.train({}, data, 9, evals=[(held, "held")], early_stopping_rounds=3, verbose_eval=False)
    booster.save_model(path := tmp_path / "model.json")
    for estimator in (theirs := xgb.XGBRegressor(missing=-999)), (ours := jboost.sklearn.JBoostRegressor(missing=-999)):
        estimator.load_model(path)
    assert ours.best_iteration == theirs.best_iteration == 0
    assert_predicts(ours, holes, theirs.predict(holes))
    ours.set_params(n_estimators=1).fit(holes, Y, xgb_model=booster)
    assert_predicts(ours, holes, booster.predict(data), n_rounds=4)


def test_whole_categories_are_exported_as_their_own_codes(tmp_path):
    frame = pd.DataFrame({"region": np.resize([1, 2, 5], 60)})
    model = jboost.fit(EXACT | {"categorical_features": ["region"]}, frame, y := frame.region**2)
    booster, matrix = exported(model, tmp_path / "model.json"), import_xgboost().DMatrix
    for given in frame, frame.astype("category"), frame.to_numpy():
        np.testing.assert_allclose(booster.predict(matrix(given), validate_features=False), y, atol=1e-5)
    model = jboost.fit(EXACT | {"categorical_features": ["region"]}, -frame, y)
    with pytest.raises(ValueError, match="categories outside 0 to 65534.*prepared_input=True"):
        jboost.to_xgboost(model, tmp_path / "model.json")
    booster = exported(model, tmp_path / "model.json", prepared_input=True)
    np.testing.assert_allclose(booster.inplace_predict((-frame).astype("category")), y, atol=1e-5)


def test_plain_numbers_are_codes_unless_they_may_be_categories():
    xgb, codes = import_xgboost(), pd.DataFrame({"kind": np.resize([0, 1, 2], 60)})
    words, amounts = (codes.assign(kind=pd.Categorical.from_codes(codes.kind, x)) for x in ([*"cab"], [1, 2, 5]))
    booster = xgb.train({}, xgb.DMatrix(words, codes.kind), 3)
    assert_predicts(jboost.from_xgboost(booster), codes, booster.predict(xgb.DMatrix(codes)))
    with pytest.raises(ValueError, match="may be its categories, such as 1, or their codes"):
        jboost.predict(jboost.from_xgboost(xgb.train({}, xgb.DMatrix(amounts, codes.kind), 3)), codes)
    booster = xgb.train({}, xgb.DMatrix(codes, codes.kind), 3)
    assert_predicts(jboost.from_xgboost(booster), words, booster.predict(xgb.DMatrix(words)))
    with pytest.raises(TypeError, match="Convert it to its values or to its codes"):
        jboost.predict(jboost.from_xgboost(booster), amounts)


def test_missing_applies_to_a_categorys_code_and_not_to_its_value():
    frame = pd.DataFrame({"kind": pd.Categorical(np.resize([5, 0, 7, None], 60), [5, 0, 7])})
    estimator = import_xgboost().XGBRegressor(n_estimators=5, missing=0).fit(frame, np.arange(60) % 4)
    assert_predicts(model := jboost.from_xgboost(estimator), frame, estimator.predict(frame))
    with pytest.raises(ValueError, match="takes the code 0 as missing"):
        jboost.predict(model, frame.assign(kind=frame.kind.cat.reorder_categories([0, 5, 7])))
