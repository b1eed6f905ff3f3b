"""A model gives the same answers with its trees compact as with them padded, and costs only its real nodes."""

import pickle

import jax
import numpy as np
import pytest
from forests import random_model, random_rows
from helpers import assert_same_bits
from kind_cases import mix

import jboost
from jboost._forest import forest as forest_module
from jboost._forest.forest import Forest
from jboost._kernels.backend import choose_backend
from jboost._model.model import with_padded_trees
from jboost._model.prepared import is_prepared_on_host, prepared_blocks, prepared_trees


def compact(model):
    return model._with_forest(jax.device_put(jax.device_get(model._forest).compact(model._sizes.rounds)))


def lopsided():
    """One large tree among small ones, on numbers and categories."""
    large, small = (random_model(seed, (rounds, 2, 1), splits) for seed, rounds, splits in ((0, 1, 300), (1, 30, 3)))
    parts = [jax.device_get(compact(model)._forest) for model in (small, large, small)]
    model = small._with_forest(jax.device_put(Forest.joined(parts, 2)))
    return model.replace(n_rounds=61, best_round=59)


@pytest.fixture(scope="module", params=["lopsided", "vector and linear"])
def case(request):
    """A compact model, the same one padded, and some rows."""
    if request.param == "lopsided":
        return lopsided(), with_padded_trees(lopsided()), random_rows(0)
    params, X, y = mix("lines")
    model = jboost.fit(params, X, y)
    return compact(model), model, X[:37]


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_predictions_and_leaves_have_the_same_bits(case, run, backend):
    flat, padded, X = case

    def results(model):
        rows = (X, X[:2])
        return [
            jboost.predict(model, x, output=output, n_rounds=4, backend=backend)
            for output in ("margin", "leaf")
            for x in rows
        ]

    assert_same_bits(run(results)(flat), results(padded))


def test_the_public_arrays_keep_their_shapes_and_can_be_replaced(case):
    flat, padded, X = case
    nodes = flat.leaf_values.shape[-1]
    is_used = np.asarray(padded._forest.routes.left).max(axis=-1, keepdims=True) + 2 > np.arange(nodes)
    for name in ("leaf_values", "thresholds"):
        np.testing.assert_array_equal(getattr(flat, name), np.where(is_used, getattr(padded, name)[..., :nodes], 0))

    def loss(model):
        changed = model.replace(leaf_values=2 * model.leaf_values, thresholds=model.thresholds + 0.25)
        return (jboost.predict(changed, X, output="margin") ** 2).sum()

    found, expected = (jax.value_and_grad(loss, allow_int=True)(model) for model in (flat, padded))
    assert_same_bits(found[0], expected[0])
    np.testing.assert_allclose(found[1].leaf_values, expected[1].leaf_values[..., :nodes], rtol=1e-5)
    scales = np.float32([1, 3])
    swept = (
        jax.vmap(lambda x, m=m: jboost.predict(m.replace(leaf_values=x * m.leaf_values), X))(scales)
        for m in (flat, padded)
    )
    assert_same_bits(*swept)


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_explanations_add_up_over_blocks_of_like_trees(monkeypatch, run):
    flat, padded, X = lopsided(), with_padded_trees(lopsided()), random_rows(0, 5)
    monkeypatch.setattr(forest_module, "MAX_BLOCK_BYTES", 0)
    assert len(flat._forest.blocks()) > 1

    def results(model):
        return (
            jboost.shap_values(model, X),
            jboost.shap_values(model, X, background=X[:2], n_rounds=40),
            jboost.shap_interactions(model, X),
            jboost.soft_predict(model, X, temperature=0.3),
            jboost.feature_importance(model, n_rounds=31),
        )

    for found, expected in zip(run(results)(flat), results(padded)):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    assert jboost.dump(flat) == jboost.dump(padded)


def test_it_passes_through_files_and_pickles_and_can_be_trained_further(tmp_path):
    params, X, y = mix("symmetric")
    flat = compact(padded := jboost.fit(params, X, y))
    jboost.save(flat, tmp_path / "model.json")
    for copy in (jboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(flat))):
        assert jax.tree.structure(copy) == jax.tree.structure(flat)
        assert_same_bits(jboost.predict(copy, X), jboost.predict(padded, X))
    assert_same_bits(*(jboost.predict(jboost.fit(params, X, y, init_model=model), X) for model in (flat, padded)))
    assert_same_bits(*(jboost.predict(jboost.refit(model, X, -y, params={}), X) for model in (flat, padded)))


def test_the_work_on_a_lopsided_forest_follows_its_real_nodes():
    large, small = random_model(0, (1, 1, 1), 3000), random_model(1, (3000, 1, 1), 1)
    forest = Forest.joined([jax.device_get(compact(model)._forest) for model in (large, small)], 2)
    model, backend = small._with_forest(forest).replace(n_rounds=3001, best_round=3000), choose_backend("auto")
    for arrays in (model, prepared_trees(model, backend), prepared_blocks(model, None, backend)):
        assert sum(np.size(x) for x in jax.tree.leaves(arrays)) < forest.sizes.bytes / 100


def test_a_pickle_leaves_out_the_padding_and_restores_it():
    params, X, y = mix("symmetric")
    model = jboost.fit(params | {"n_rounds": 5000, "early_stopping_rounds": 1}, X, y, eval_set=(X, -y))
    data = pickle.dumps(model)
    assert len(data) < model._sizes.bytes / 50
    assert_same_bits(pickle.loads(data), model)


def test_a_few_rows_on_the_host_get_the_bits_that_the_kernels_give(case, tuned, monkeypatch):
    """Beside a GPU, `backend="auto"` leaves them to the host."""
    monkeypatch.setattr("jboost._predict.predict.MAX_WALKS_ON_HOST", 2**20)
    model, _, X = case
    model, X = jax.device_put(jax.device_get(model)), np.asarray(X)
    on_device = jboost.predict(model, X, backend="tuned")
    assert is_prepared_on_host(model) == (tuned == "cpu")
    assert_same_bits(found := jboost.predict(model, X), on_device)
    assert is_prepared_on_host(model) and found.devices() == on_device.devices()
