"""A pickle has a version, names only public classes, and outlives new settings."""

import copy
import io
import pickle

import jax
import numpy as np
import pytest
from fixtures import release
from helpers import assert_same_bits

import jboost
from jboost import metrics, objectives


class Shifted(objectives.Objective):
    shift: float = 1.0


def reloaded(value):
    """Also checks every class and function that the pickle names."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("jax") and not (module.startswith("jboost") and "._" in f"{module}.{name}")
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(pickle.dumps(value))).load()


def test_params_objectives_and_metrics():
    values = [
        *release.params().values(),
        Shifted(shift=2.0),
        jboost.Checkpoint("path"),
        release.fits()["array-huber"][0]["objective"],
    ]
    values += [kind() for package in (metrics, objectives) for kind in package._registry._BY_NAME.values()]
    for value in values:
        assert reloaded(value) == copy.deepcopy(value) == value and type(reloaded(value)) is type(value)


@pytest.mark.parametrize("name", ["frame-softprob", "array-huber", "sparse-zero"])
def test_models_bins_and_encoded_tables(name, tmp_path):
    (params, y, options), table = release.fits()[name], release.table_of(name)
    model = jboost.fit(release.SMALL | params, table, y, **options)
    jboost.save(model, tmp_path / "model")
    for value in model, jboost.load(tmp_path / "model"), jboost.bin_features(table), jboost.encode(table):
        assert_same_bits(reloaded(value), value)
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(reloaded(value)))


def test_estimators():
    for name, (estimator, arguments, options) in release.estimators().items():
        loaded = reloaded(estimator.fit(*arguments, **options))
        np.testing.assert_array_equal(loaded.predict(release.table_of(name)), estimator.predict(release.table_of(name)))


def restored(value, change):
    blank, (version, state) = object.__new__(type(value)), value.__getstate__()
    blank.__setstate__(change(version, state))
    return blank


def test_a_setting_that_came_later_gets_its_default():
    def without_alpha(version, state):
        del state.get("settings", state)["reg_alpha"]
        return version, state

    params = jboost.Params(reg_lambda=3, reg_alpha=5)
    assert restored(params, without_alpha) == params.replace(reg_alpha=0)
    grids = [jboost.grid(params.replace(reg_alpha=alpha), gamma=[1, 2]) for alpha in (5, 0)]
    assert_same_bits(restored(grids[0], without_alpha), grids[1])
    assert restored(release.JBoostRegressor(reg_alpha=5), without_alpha).get_params()["reg_alpha"] == 0


@pytest.mark.parametrize("name", ["reg:gamma", "reg:pseudohubererror", "reg:tweedie"])
def test_old_params_that_name_an_objective_keep_its_hessian(name):
    params = jboost.Params(objective=name, reg_lambda=2, min_child_weight=2)
    expected = params if name == "reg:tweedie" else params.replace(exact_hessian=True)
    assert restored(params, lambda _, state: (1, state)) == expected


def test_a_later_version_is_refused():
    with pytest.raises(ValueError, match="version 3, but this jboost reads up to 2"):
        restored(jboost.Params(), lambda version, state: (version + 1, state))
