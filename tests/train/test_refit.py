"""`refit`, against XGBoost's `refresh`, `fit` and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost, labels_for, make_table, member, train_xgboost

import jboost

(X, Y), (NEW_X, NEW_Y) = make_table(), make_table(1)
WEIGHTS = np.linspace(0.5, 2, 400, dtype=np.float32)
PARAMS = jboost.Params(n_rounds=5, max_depth=3)


@pytest.mark.filterwarnings("ignore:.*manually specified the `updater`")
@pytest.mark.parametrize("objective", ["reg:squarederror", "multi:softprob"])
def test_against_refresh(objective):
    xgboost, (y, params), new_y = import_xgboost(), labels_for(objective, Y), labels_for(objective, NEW_Y)[0]
    booster = xgboost.train(params | {"max_depth": 3}, xgboost.DMatrix(X, y), 5)
    changes = {"eta": 0.5, "lambda": 3, "alpha": 0.2, "max_delta_step": 0.9, "min_child_weight": 0}
    found = jboost.refit(jboost.from_xgboost(booster), NEW_X, new_y, params=changes, sample_weight=WEIGHTS)
    refresh = params | changes | {"process_type": "update", "updater": "refresh"}
    expected = jboost.from_xgboost(
        train_xgboost(refresh, xgboost.DMatrix(NEW_X, new_y, weight=WEIGHTS), 5, xgb_model=booster)
    )
    for name in "value", "cover", "gain":
        np.testing.assert_allclose(getattr(found.trees, name), getattr(expected.trees, name), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        dict(objective="reg:quantileerror", quantile_alpha=[0.2, 0.9], eta=jboost.PerOutput([0.1, 0.4])),
        dict(
            num_parallel_tree=2,
            categorical_features=[0],
            max_cat_to_onehot=4,
            eta=lambda round: 0.5 ** jnp.float32(round),
        ),
        dict(objective=jboost.objectives.from_loss(lambda margin, label: 1e-6 * (margin - label) ** 2)),
    ],
)
def test_on_its_own_rows_it_repeats_the_fit(changes):
    params, y = PARAMS.replace(**changes), 1000 * Y
    model = jboost.fit(params, X, y, sample_weight=WEIGHTS, capacity=7)
    again = jboost.refit(model.replace(leaf_values=0 * model.leaf_values), X, y, params=params, sample_weight=WEIGHTS)
    np.testing.assert_allclose(again.leaf_values / 1000, model.leaf_values / 1000, atol=1e-5)


def test_any_kernels_table_and_devices_give_the_same_bits(tuned):
    model = jboost.fit(PARAMS, X, Y, backend="reference")
    expected = jboost.refit(model, NEW_X, NEW_Y, params=PARAMS, backend="reference")
    for table in NEW_X, pytest.importorskip("scipy.sparse").csr_array(NEW_X):
        assert_same_bits(jboost.refit(model, table, NEW_Y, params=PARAMS, backend="tuned"), expected)
    if tuned == "cpu":
        mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("rows",))
        spread = jax.device_put((NEW_X, NEW_Y), jax.NamedSharding(mesh, jax.P("rows")))
        assert_same_bits(jboost.refit(model, *spread, params=PARAMS), expected)


def test_sweeps_and_derivatives():
    model = jboost.fit(PARAMS, X, Y)

    @jax.jit
    def loss(numbers):
        params = PARAMS.replace(eta=numbers[0], reg_lambda=numbers[1])
        refitted = jboost.refit(model, NEW_X, NEW_Y * numbers[2], params=params, sample_weight=WEIGHTS ** numbers[3])
        return jnp.square(jboost.predict(refitted, X) - Y).mean()

    point, steps = np.float32([0.3, 5, 0.8, 1]), np.diag(np.float32([0.003, 0.1, 0.01, 0.05]))
    above, below = (jax.vmap(loss)(point[None] + sign * steps) for sign in (1, -1))
    np.testing.assert_allclose(jax.grad(loss)(point), (above - below) / (2 * steps.diagonal()), rtol=5e-3)
    np.testing.assert_allclose(member(above, 1), loss(point + steps[1]), rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({"objective": "binary:logistic"}, Y > 0, "The model has the objective"),
        ({}, np.c_[Y, Y], "outputs"),
        ({}, Y * np.nan, "y has nan in row 0"),
        ({"monotone_constraints": {0: 1}}, Y, "cannot keep monotone_constraints"),
    ],
)
def test_bad_input(changes, y, message):
    with pytest.raises(ValueError, match=message):
        jboost.refit(jboost.fit(PARAMS, X, Y), X, y, params=changes)
