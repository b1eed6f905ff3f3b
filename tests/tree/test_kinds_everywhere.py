"""The kinds of tree beyond the plain one give the same model on every path, and pass through every door."""

import functools
import json
import pickle

import jax
import jax.experimental.sparse
import numpy as np
import pytest
from helpers import assert_same_bits, compilations, member
from kind_cases import CLASSES, MIXES, SMALL, VECTOR, mix
from sharding_cases import mesh_of

import jboost
from jboost._kernels.runtime import cpu

each_mix = pytest.mark.parametrize("name", MIXES)


@functools.cache
def fitted(name):
    params, X, y = mix(name)
    return jboost.fit(params, X, y, eval_set=[(X[:99], y[:99])])


def assert_close(found, expected, tolerance=2e-4):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), found, expected)


@each_mix
def test_the_reference_gives_the_same_model(name):
    params, X, y = mix(name)
    on_reference = jax.jit(lambda X: jboost.fit(params, X, y, eval_set=[(X[:99], y[:99])], backend="reference"))(X)
    (assert_same_bits if jax.default_backend() == "cpu" else assert_close)(on_reference, fitted(name))
    assert_same_bits(jboost.predict(fitted(name), X, backend="reference"), jboost.predict(fitted(name), X))


@each_mix
@pytest.mark.parametrize("is_sparse", [False, True])
def test_all_kernels_give_the_same_model(tuned, name, is_sparse):
    params, X, y = mix(name)
    if is_sparse:
        rows, columns = np.nonzero(X != 0)
        X = pytest.importorskip("scipy.sparse").csr_array((X[rows, columns], (rows, columns)), X.shape)
    if tuned == "emulated":  # it has no time for an eager fit's padding
        X = jax.experimental.sparse.BCSR.from_scipy_sparse(X) if is_sparse else X
        model = jax.jit(lambda X: jboost.fit(params, X, y, backend="tuned"))(X)
    else:
        model = jboost.fit(params, X, y, backend="tuned")
    expected = jboost.predict(fitted(name), mix(name)[1])
    assert_close(
        jax.jit(lambda model: jboost.predict(model, mix(name)[1]))(model),
        expected,
        0 if tuned == "cpu" == jax.default_backend() else 2e-4,
    )


def test_a_small_pool_changes_nothing(recompile):
    params, X, y = mix("sketch")
    expected = jboost.fit(params | dict(max_depth=5), X, y)
    recompile(cpu.Cpu, "budget", cpu.Cpu.budget._replace(pool_bytes=1))
    assert_same_bits(jboost.fit(params | dict(max_depth=5), X, y), expected)


@pytest.mark.parametrize(
    ("name", "swept"),
    [
        ("symmetric", dict(min_child_samples=[15, 40], max_depth=[3, 2])),
        ("sketch", dict(reg_lambda=[1.0, 9.0])),
        ("lines", dict(rate_drop=[0.3, 0.9], path_smooth=[4.0], linear_lambda=[0.0, 2.0])),
    ],
)
def test_a_sweep_gives_the_bits_of_single_fits(name, swept):
    params, X, y = mix(name)
    grid = jboost.grid(params, **swept)
    models = jax.jit(jax.vmap(lambda params: jboost.fit(params, X, y, eval_set=[(X[:99], y[:99])])))(grid)
    assert_same_bits(member(models, 0), fitted(name))
    jboost.fit(params, X, y, eval_set=[(X[:99], y[:99])])  # another test may have emptied the cache of programs
    with compilations() as compiled:
        last = jboost.fit(
            params | {key: values[-1] for key, values in swept.items()}, X, y, eval_set=[(X[:99], y[:99])]
        )
    assert not compiled
    assert_same_bits(jboost.predict(member(models, -1), X), jboost.predict(last, X))


@each_mix
def test_a_mesh_resumes_a_checkpoint_with_the_same_bits(name, tmp_path):
    params, X, y = mix(name)
    fit = functools.partial(
        jboost.fit, params, X, y, eval_set=[(X[:99], y[:99])], checkpoint=jboost.Checkpoint(tmp_path / "fit", 2)
    )
    with jax.default_device(jax.devices("cpu")[0]):
        expected = fit(checkpoint=None)
        fit(callbacks=lambda round, _: round == 2)
    assert_same_bits(fit(mesh=mesh_of(3)), expected)


@each_mix
def test_the_derivative_of_a_fit_is_that_of_finite_differences(name):
    params, X, y = mix(name)
    direction = np.float32(np.random.default_rng(0).normal(size=len(y)))
    if "num_class" in params:  # Categories are ordered along a node's weights, which the best intercept makes 0.
        params |= dict(base_score=[0.2, 0.3, 0.5])

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def loss(step):
        smoothing = dict(path_smooth=4 + 9 * step) if "path_smooth" in params else {}
        own = params | smoothing | dict(n_rounds=3, max_depth=2, monotone_constraints=None)
        own |= dict(learning_rate=0.3 + step, reg_lambda=1 + 9 * step)
        model = jboost.fit(own, X, y, sample_weight=1 + step * direction)
        leaves = jboost.predict(model, X, output="leaf", n_rounds=3)
        return (jboost.predict(model, X, output="margin") ** 2).mean(), leaves

    ((below, leaves), slope_below), ((above, same_leaves), slope_above) = loss(0.0), loss(1e-3)
    np.testing.assert_array_equal(leaves, same_leaves)
    np.testing.assert_allclose((slope_below + slope_above) / 2, (above - below) / 1e-3, rtol=2e-3)


@each_mix
def test_files_shap_values_and_estimators(name, tmp_path):
    (params, X, y), model = mix(name), fitted(name)
    jboost.save(model, path := tmp_path / "model.json")
    assert json.loads(path.read_text())["version"] == (1 if name == "symmetric" else 2)
    assert_same_bits(jboost.predict(jboost.load(path), X), jboost.predict(model, X))
    assert jboost.dump(jboost.load(path), with_stats=True) == jboost.dump(
        pickle.loads(pickle.dumps(model)), with_stats=True
    )
    assert_close(jboost.shap_values(model, X[:20]).sum(axis=-1), jboost.predict(model, X[:20], output="margin"), 1e-5)
    estimators = pytest.importorskip("jboost.sklearn")
    estimator = (estimators.JBoostRegressor if name == "symmetric" else estimators.JBoostClassifier)(**params).fit(X, y)
    assert_close(getattr(estimator, "predict_proba", estimator.predict)(X), jboost.predict(model, X), 1e-7)
    assert estimator.apply(X).shape == (len(X), 5 * params.get("num_parallel_tree", 1))


def test_cross_validation_fits_each_fold_as_fit_does():
    params, X, y = mix("lines")
    folds = np.arange(len(y)) % 2
    result = jboost.cross_validate(params, X, y, folds)
    held_out = jboost.EvalSet(X, y, sample_weight=folds == 0)
    model = jboost.fit(params, X, y, sample_weight=folds == 1, eval_set={"test": held_out})
    np.testing.assert_allclose(result.history["test"]["mlogloss"][0], model.history["test"]["mlogloss"], rtol=1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (dict(sketch_outputs=2), "sketch_outputs works on leaves that serve all outputs"),
        (CLASSES | dict(leaf_hessian="full"), "works on leaves that serve all outputs"),
        (VECTOR | dict(leaf_hessian="full"), "reg:squarederror gives only a diagonal"),
        (CLASSES | VECTOR | dict(leaf_hessian="full", linear_tree=True), "fits each output by itself"),
        (CLASSES | VECTOR | dict(leaf_hessian="full", num_class=300), "at most 256 outputs"),
        (dict(linear_tree=True, monotone_constraints=[1]), "cannot keep monotone_constraints"),
        (dict(linear_tree=True, objective="reg:absoluteerror"), "has none"),
        (dict(grow_policy="symmetric", max_depth=11), "at most 10 deep"),
        (dict(grow_policy="symmetric", max_depth=0), "at most 10 deep"),
        (dict(booster="gblinear"), "only trees"),
        (dict(boosting="dart"), "Write booster='dart'"),
        (dict(rate_drop=2), "rate_drop must be in"),
    ],
)
def test_what_cannot_work_says_why(params, message):
    with pytest.raises(ValueError, match=message):
        jboost.fit(SMALL | params, *mix("sketch")[1:])
