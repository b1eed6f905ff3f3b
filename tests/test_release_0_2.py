"""What 0.2.0 stored besides the files of test_release.py opens whole, and reads tables as that release did."""

import pickle
import shutil

import joblib
import numpy as np
import pytest
from fixtures import hessians_0_2, release_0_2 as release
from model_files import FIXTURES

import jboost

FOLDER = FIXTURES / "856ed8c"
CHECKPOINTS = ["plain", "dart", "optimizer", "continued", "custom", "linear", "dated", "sparse"]
MODELS = ["dated-plain", "dated-linear", "texts-plain", "texts-target", "frame-dart", "frame-lightgbm", "frame-xgboost"]


def assert_expected(name, found):
    with np.load(FOLDER / "expected-0.2.npz") as expected:
        assert np.shape(found) == expected[name].shape
        if expected[name].dtype.kind == "f":  # devices round `exp` and division differently
            np.testing.assert_allclose(found, expected[name], rtol=2e-6, atol=2e-6)
        else:
            np.testing.assert_array_equal(found, expected[name], strict=True)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_fit_goes_on_from_a_checkpoint(name, tmp_path):
    path, rounds = shutil.copy(FOLDER / f"checkpoint-{name}.npz", tmp_path), []
    params, X, y, options = release.checkpointed_fits()[name]
    model = jboost.fit(params, X, y, **options, checkpoint=path, callbacks=lambda round, _: rounds.append(round))
    assert len(rounds) == 7  # of twelve, so it did not start again
    assert_expected(f"checkpoint {name}", model.leaf_values)


@pytest.mark.parametrize("name", hessians_0_2.OBJECTIVES)
def test_a_checkpoint_keeps_its_hessian(name, tmp_path):
    path, rounds = shutil.copy(FOLDER / f"checkpoint-{name}.npz", tmp_path), []
    model = hessians_0_2.checkpointed_fit(name, path, lambda round, _: rounds.append(round))
    assert len(rounds) == 3  # of six
    np.testing.assert_allclose(
        model.leaf_values, np.load(FOLDER / f"checkpoint-{name}-leaves.npy"), rtol=2e-6, atol=2e-6
    )
    jboost.save(model, tmp_path / "model.json")
    assert jboost.load(tmp_path / "model.json").objective.exact_hessian


@pytest.mark.parametrize("name", MODELS)
def test_files_and_pickles_of_models(name, tmp_path):
    for model in jboost.load(FOLDER / f"{name}.json"), joblib.load(FOLDER / f"{name}.joblib"):
        assert_expected(name, jboost.predict(model, release.table_of(name)))
        jboost.save(model, tmp_path / "again.json")
        for again in jboost.load(tmp_path / "again.json"), pickle.loads(pickle.dumps(model)):
            assert_expected(name, jboost.predict(again, release.table_of(name)))


@pytest.mark.parametrize("name", release.estimators())
def test_pickles_and_files_of_estimators(name):
    unfitted, unpickled = release.estimators()[name][0], joblib.load(FOLDER / f"{name}.joblib")
    assert type(unpickled) is type(unfitted)
    plain = jboost.sklearn.JBoostClassifier if hasattr(unpickled, "classes_") else jboost.sklearn.JBoostRegressor
    loaded = plain() if "auto" in name else type(unfitted)()
    loaded.load_model(FOLDER / f"{name}.json")
    for estimator in unpickled, loaded:
        for key, answer in release.answers(estimator, name).items():
            assert_expected(key, answer)
    if "auto" in name:
        assert unpickled.report_ == loaded.model_.report and len(unpickled.report_.members) == 2
        np.testing.assert_array_equal(unpickled.model_.out_of_fold, loaded.model_.out_of_fold)
    else:
        assert unpickled.evals_result_ == loaded.evals_result_
        assert unpickled.best_iteration == loaded.best_iteration


def test_pickles_of_params_keep_whether_a_penalty_was_given():
    stored = pickle.loads((FOLDER / "penalties.pickle").read_bytes())
    expected = {name: params.replace(max_cat_to_onehot=4) for name, params in release.params().items()}
    assert stored == expected | {"one": expected["one"].replace(min_child_weight=1)}  # it fixed both
