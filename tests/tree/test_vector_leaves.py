"""Trees that serve all outputs, their sketches and their full Hessians."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost, train_xgboost
from kind_cases import CLASSES, VECTOR, leaves_in, mixed_table

import jboost

X, Y = mixed_table()
GRADES = np.float32(np.digitize(Y, [-0.4, 0.6]))
TARGETS = np.stack([Y, np.nan_to_num(X[:, 2]) * Y + 3, Y * Y], axis=1)
BASE = VECTOR | dict(n_rounds=5, max_depth=3)
TYPES = ["q"] * 4 + ["c"] * 2


@pytest.mark.parametrize(
    "changes",
    [
        {},
        CLASSES,
        dict(reg_alpha=2.0, reg_lambda=7.0, gamma=9.0, min_child_weight=25.0, max_delta_step=0.8),
        dict(grow_policy="lossguide", max_leaves=5),
        dict(monotone_constraints=(1, -1, 0, 1)),
        dict(interaction_constraints=[[0, 1], [2, 3, 4, 5]]),
        dict(categorical_features={4: 9, 5: 3}),
        dict(categorical_features={4: 9, 5: 3}, max_cat_to_onehot=4, reg_lambda=0),
    ],
    ids=lambda changes: " ".join(changes) or "targets",
)
def test_the_trees_are_xgboosts(changes, tmp_path):
    xgboost, y = import_xgboost(), GRADES if "num_class" in changes else TARGETS
    params = BASE | changes | dict(base_score=0.5)
    types = dict(feature_types=TYPES, enable_categorical=True) if "categorical_features" in changes else {}
    theirs = {
        k: str(v) if "constraints" in k else v
        for k, v in params.items()
        if k not in ("n_rounds", "categorical_features")
    }
    booster = train_xgboost(theirs, matrix := xgboost.DMatrix(X, y, **types), 5)
    model = jboost.fit(params, X, y)
    assert model.leaf_values.shape == (5, 3, 1, model.thresholds.shape[-1]) and model.thresholds.shape[1] == 1
    np.testing.assert_array_equal(jboost.predict(model, X, output="leaf"), booster.predict(matrix, pred_leaf=True))
    np.testing.assert_allclose(jboost.predict(model, X), booster.predict(matrix), atol=2e-5)

    imported = jboost.from_xgboost(booster)
    assert imported.thresholds.shape == imported.leaf_values.shape
    for kind in ("total_gain", "total_cover"):
        np.testing.assert_allclose(*(jboost.feature_importance(x, kind) for x in (model, imported)), rtol=1e-4)
    np.testing.assert_allclose(jboost.shap_values(model, X), jboost.shap_values(imported, X), atol=1e-4)
    for path in tmp_path / "model.json", tmp_path / "model.ubj":
        jboost.to_xgboost(model, path)
        exported = xgboost.Booster(model_file=path)
        assert len(exported.get_dump()) == 5
        np.testing.assert_allclose(exported.predict(matrix), booster.predict(matrix), atol=2e-5)
        np.testing.assert_allclose(jboost.predict(jboost.from_xgboost(path), X), booster.predict(matrix), atol=2e-5)


def test_a_tiny_target_keeps_its_digits_and_splits_once_a_huge_one_is_fitted():
    step, other = np.nan_to_num(X[:, 0]) > 0, np.nan_to_num(X[:, 1]) > 0
    y = np.float32(np.stack([step * 2.0**20, other * 1e-6, 0 * Y], axis=1))
    model = jboost.fit(BASE | dict(learning_rate=1, reg_lambda=0, base_score=0), np.nan_to_num(X), y)
    np.testing.assert_allclose(jboost.predict(model, np.nan_to_num(X), n_rounds=1), y, rtol=1e-6)


def test_each_quantile_of_a_leaf_is_that_of_its_rows():
    alphas = [0.1, 0.5, 0.8]
    model = jboost.fit(BASE | dict(objective="reg:quantileerror", quantile_alpha=alphas, learning_rate=1), X, Y)
    for node, (rows, _) in leaves_in(model, X).items():
        expected = np.quantile(Y[rows], np.float32(alphas), method="averaged_inverted_cdf") - model.intercept
        gap = np.diff(np.sort(Y[rows])).max(initial=0) if rows.sum() % 5 == 0 else 0  # float32's 0.1 is not a tenth
        np.testing.assert_allclose(model.leaf_values[0, :, 0, node], expected, atol=1e-5 + gap)


def test_a_sketch_loses_little_at_100_outputs_and_its_leaves_are_exact():
    rng = np.random.default_rng(0)
    table = np.float32(rng.normal(size=(3000, 6)))
    y = np.float32(np.sin(2 * table[:, :4]) @ rng.normal(size=(4, 100)) + rng.normal(size=(3000, 100)))
    params = VECTOR | dict(n_rounds=40, max_depth=3, max_bin=32)
    full, sketch = (jboost.fit(params | dict(sketch_outputs=k), table[:2000], y[:2000]) for k in (None, 5))
    errors = [np.mean((jboost.predict(model, table[2000:]) - y[2000:]) ** 2) for model in (full, sketch)]
    assert errors[1] < 1.05 * errors[0] < 0.45 * y.var()
    for node, (rows, _) in leaves_in(sketch, table[:2000]).items():
        expected = 0.3 * (y[:2000][rows] - np.asarray(sketch.intercept)).sum(axis=0) / (rows.sum() + 1)
        np.testing.assert_allclose(sketch.leaf_values[0, :, 0, node], expected, atol=1e-5)


def cross_entropy(margins, label):
    return jax.nn.logsumexp(margins) - margins[label]


@pytest.mark.parametrize(
    "objective", [CLASSES, dict(objective=jboost.objectives.from_loss(cross_entropy, n_outputs=3))]
)
def test_the_full_hessian_gives_newtons_step(objective):
    weights = np.float32(np.arange(len(X)) % 3)
    for reg_lambda in (2.0, 0.0):
        params = BASE | objective | dict(leaf_hessian="full", reg_lambda=reg_lambda)
        model = jboost.fit(params, X, GRADES, sample_weight=weights)
        p = np.float64(jax.nn.softmax(jboost.predict(model, X, n_rounds=2, output="margin")))
        for node, (rows, _) in leaves_in(model, X, (2, 0, 0)).items():
            grad = weights[rows] @ (p - np.eye(3)[GRADES.astype(int)])[rows]
            hessian = np.diag(weights[rows] @ p[rows]) - (p[rows].T * weights[rows]) @ p[rows]
            step = np.linalg.lstsq(hessian + reg_lambda * np.eye(3), -grad, rcond=1e-6)[0]
            found = np.asarray(model.leaf_values[2, :, 0, node])
            np.testing.assert_allclose(found - found.mean(), 0.3 * step, atol=1e-4)


def test_a_loss_that_curves_down_takes_the_diagonal_step():
    saddle = jboost.objectives.from_loss(lambda m, y: jnp.sum((m - y) ** 2) + 5 * m[0] * m[1])
    full, diagonal = (
        jboost.fit(BASE | dict(objective=saddle, leaf_hessian=x, base_score=0), X, TARGETS)
        for x in ("full", "diagonal")
    )
    np.testing.assert_allclose(full.leaf_values[0], diagonal.leaf_values[0], atol=1e-5)


def test_training_goes_on_between_vector_leaves_and_a_tree_for_each_output():
    first, scalar = jboost.fit(BASE, X, TARGETS), BASE | dict(multi_strategy=None)
    longer = jboost.fit(BASE, X, TARGETS, init_model=first)
    assert_same_bits(longer, jboost.fit(BASE | dict(n_rounds=10), X, TARGETS))
    mixed = jboost.fit(BASE, X, TARGETS, init_model=jboost.fit(scalar, X, TARGETS, init_model=first))
    assert mixed.thresholds.shape == mixed.leaf_values.shape
    np.testing.assert_array_equal(jboost.predict(mixed, X, n_rounds=5), jboost.predict(first, X))
    assert np.mean((jboost.predict(mixed, X) - TARGETS) ** 2) < np.mean((jboost.predict(longer, X) - TARGETS) ** 2)


def test_vector_leaves_are_refit_shown_and_routed_softly():
    model = jboost.fit(BASE, X, TARGETS)
    again = jboost.refit(model, X, TARGETS, params=BASE)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), again, model)
    np.testing.assert_allclose(jboost.soft_predict(model, X, temperature=0), jboost.predict(model, X), atol=1e-5)
    assert model.trees.value.shape == model.trees.feature.shape
    text = jboost.dump(model)
    assert text.count("tree ") == 5 and text.count("leaf=[") == text.count("leaf=")
    np.testing.assert_array_equal(jboost.predict(model, X[:2]), jboost.predict(model, X)[:2])
