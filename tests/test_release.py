"""What each release stored opens whole, and the calls that its docs showed still bind."""

import json
import pickle
import shutil

import jax
import joblib
import numpy as np
import pytest
from fixtures import release
from helpers import BY_SETS, assert_same_bits
from model_files import FIXTURES

import jboost

pytestmark = pytest.mark.parametrize("folder", [FIXTURES / "61b54a4", FIXTURES / "856ed8c"], ids=lambda f: f.name)

# These defaults became None, which has their meaning.
NOW_NONE = {("reg_lambda", "1.0"), ("min_child_weight", "1.0"), ("maximize", "False")}
# This default changed, as the changelog says.
CHANGED = {("max_cat_to_onehot", "4")}


def unpickled(folder, name):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


def assert_expected(folder, name, found):
    with np.load(folder / "expected.npz") as expected:
        assert np.shape(found) == expected[name].shape
        np.testing.assert_allclose(found, expected[name], rtol=2e-6, atol=1e-7)  # devices round `exp` differently


def test_files_and_pickles_of_models(folder):
    models = unpickled(folder, "models")
    for name in release.fits():
        loaded = jboost.load(folder / f"{name}.json")
        for model in loaded, models[name]:
            assert_expected(folder, name, jboost.predict(model, release.table_of(name)))
            assert_expected(folder, f"{name} leaves", model.leaf_values)
        assert_same_bits(models[name].replace(objective=loaded.objective), loaded)
    assert_same_bits(models["frame-loaded"], models["frame-softprob"])
    assert_expected(folder, "history", models["frame-softprob"].history["valid"]["mlogloss"])
    assert_expected(folder, "array-huber", jboost.predict(models["array-absent"], release.array()))
    assert_expected(folder, "array-stack", jax.vmap(jboost.predict, (0, None))(models["array-stack"], release.array()))
    assert models["array-huber"].objective == release.fits()["array-huber"][0]["objective"]


def test_pickles_of_params(folder):
    expected = {name: params.replace(**BY_SETS) for name, params in release.params().items()}
    for name in "reg:gamma", "reg:pseudohubererror":
        expected[name] = expected[name].replace(objective=jboost.objectives.get(name, exact_hessian=True))
    assert unpickled(folder, "params") == expected


def test_pickles_of_tables(folder):
    params = release.SMALL | BY_SETS
    for name, bins in unpickled(folder, "bins").items():
        assert bins.shape == release.table_of(name).shape and bins.max_bin == 16
        assert_expected(folder, f"{name} cuts", bins.cuts)
        assert_expected(folder, f"{name} on bins", jboost.fit(params, bins, release.score()).leaf_values)
    for name, table in unpickled(folder, "encoded").items():
        assert_expected(folder, f"{name} encoded", jboost.fit(params, table, release.score()).leaf_values)


def test_pickles_of_estimators(folder):
    for name, (fresh, arguments, options) in release.estimators().items():
        estimator = joblib.load(folder / f"{name}.joblib")
        assert_expected(folder, name, getattr(estimator, "predict_proba", estimator.predict)(release.table_of(name)))
        fresh.set_params(**BY_SETS, exact_hessian=True if fresh.objective == "reg:gamma" else None)
        np.testing.assert_equal(estimator.get_params(), fresh.get_params())
        fresh.fit(*arguments, **options)
        assert_expected(folder, name, getattr(fresh, "predict_proba", fresh.predict)(release.table_of(name)))
        assert estimator.score(*arguments, **{k: v for k, v in options.items() if k == "qid"}) > 0.5
        assert estimator.evals_result_.keys() == fresh.evals_result_.keys()
        np.testing.assert_allclose(estimator.feature_importances_, fresh.feature_importances_, atol=1e-5)


def test_a_fit_goes_on_from_a_checkpoint(folder, tmp_path):
    path = shutil.copy(folder / "checkpoint.npz", tmp_path)
    assert_expected(folder, "checkpoint", release.checkpointed_fit(path).leaf_values)


def test_signatures_only_grow(folder):
    today = release.signatures()
    for name, parameters in json.loads((folder / "signatures.json").read_text()).items():
        assert name in today
        if any(parameter.startswith("_") and default is None for parameter, _, default in parameters or ()):
            continue  # it needs a private argument, so no user can have called it
        now = {parameter[0]: (place, *parameter[1:]) for place, parameter in enumerate(today[name] or ())}
        for place, (parameter, kind, default) in enumerate(parameters or ()):
            if parameter.startswith("_") or kind.startswith("VAR"):
                continue
            assert default in (None, now[parameter][2]) or (parameter, default) in NOW_NONE | CHANGED, (name, parameter)
            assert now[parameter][1] in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
            assert kind == "KEYWORD_ONLY" or now[parameter][0] == place, (name, parameter)
