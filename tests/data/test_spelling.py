"""A category matches in any spelling of the same value, never merges with another, and can be learned later."""

import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import EXACT, assert_predicts, assert_same_bits

import jboost

pd = pytest.importorskip("pandas")
sparse = pytest.importorskip("scipy.sparse")

NOON = pd.Timestamp("2024-03-01 12:00", tz="UTC")
NEW = -1  # what a model predicts for a missing value


def frame(values):
    return pd.DataFrame({"c": pd.Series(values, dtype=object) if isinstance(values, list) else values})


def predicting_positions(values):
    X = frame(pd.Categorical(pd.Series([*values, None], dtype=object)))
    return jboost.fit(EXACT, X, [*range(len(values)), NEW])


@pytest.mark.parametrize(
    ("stored", "given", "expected"),
    [
        (["1", "2", "A"], [2, 1.0, "A", decimal.Decimal(2), 3], [1, 0, 2, 1, NEW]),
        ([1, 2, 0.1], ["2", "1.0", "0.1", " 1 ", "01", "1e0", np.float32(0.1)], [1, 0, 2, 0, NEW, NEW, 2]),
        ([1, "1", "01"], ["1", 1, "01"], [1, 0, 2]),
        ([False, True], ["True", "FALSE", 1], [1, 0, 1]),
        (["Zürich", "Straße"], ["Zu\u0308rich", "STRASSE", "\tzürich\u00a0", "Zurich"], [0, 1, 0, NEW]),
        (["a", "A", "b"], ["A", "a", "B", "b "], [1, 0, NEW, NEW]),
        (["é", "É"], ["E\u0301", "e\u0301"], [1, 0]),
        ([pd.Interval(0, 5), pd.Interval(5, 9)], [pd.Interval(5.0, 9.0), "(0.0, 5.0]", "[0, 5)"], [1, 0, NEW]),
        ([NOON, NOON + pd.Timedelta("1h")], pd.Categorical([NOON.tz_convert("Europe/Oslo")]), [0]),
        (
            [2**24, 2**24 + 1, 2**24 + 0.5, 2**60 + 1],
            [2**24 + 1, 2**24 + 0.5, 2**24, str(2**60 + 1), 2**60],
            [1, 2, 0, 3, NEW],
        ),
        ([0.1, 0.1 + 1e-10, 0.3], [0.1 + 1e-10, 0.1, 0.1 + 0.2], [1, 0, 2]),
    ],
)
def test_spellings(stored, given, expected, tmp_path):
    jboost.save(predicting_positions(stored), tmp_path / "model.json")
    assert_predicts(jboost.load(tmp_path / "model.json"), frame(given), expected)


def test_numbers_in_any_container_match_their_text():
    model, values = predicting_positions(["1", "2", "A"]), np.array([[2], [1], [7]])
    for X in values, jnp.asarray(values), sparse.csr_array(values):
        assert_predicts(model, X, [1, 0, NEW])
    np.testing.assert_allclose(jax.jit(jboost.predict)(model, values), [1, 0, NEW], atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, jnp.asarray, sparse.csr_array, pd.DataFrame])
def test_large_ids_stay_apart_or_their_type_is_refused(container):
    ids, y = 2**24 + np.arange(4).reshape(4, 1), np.arange(4.0)
    model = jboost.fit(EXACT | {"categorical_features": [0]}, container(ids), y)
    assert_predicts(model, container(ids), y)
    with pytest.raises(ValueError, match="float32, which cannot hold its category 1677721"):
        jboost.predict(model, container(ids.astype(np.float32)))


def test_a_column_of_nearly_all_new_values_warns():
    model = predicting_positions(["a", "b"])
    with pytest.warns(UserWarning, match="'c' of X holds new categories, such as 'z', in 19 of 20 rows"):
        assert_predicts(model, frame(["a", *["z"] * 19]), [0, *[NEW] * 19])
    assert_predicts(model, frame(["a", "z", None] * 20), [0, NEW, NEW] * 20)


@pytest.mark.parametrize("container", [np.asarray, jnp.asarray, sparse.csr_array, lambda x: frame(x[:, 0])])
def test_new_values_can_be_refused(container):
    model = predicting_positions([1, 2])
    assert_predicts(model, container(np.array([[2], [np.nan]])), [1, NEW], unknown_categories="error")
    for new in 3.0, 0.0:
        with pytest.raises(ValueError, match=r"category that the model"):
            jboost.predict(model, container(np.array([[2], [new]])), unknown_categories="error")
        with pytest.raises(ValueError, match=r"category that the model"):
            jboost.encode(container(np.array([[2], [new]])), like=model, unknown_categories="error")


def test_estimators_refuse_new_values_too():
    estimator = pytest.importorskip("jboost.sklearn").JBoostRegressor(unknown_categories="error", min_child_weight=0)
    with pytest.raises(ValueError, match="'c' of X holds 'z' in row 1"):
        estimator.fit(frame(["a", "b"]), [0, 1]).predict(frame(["A", "z"]))


def test_a_lacking_column_names_a_near_one():
    with pytest.raises(ValueError, match="Did you mean 'C ' as 'c'"):
        jboost.predict(predicting_positions(["a"]), pd.DataFrame({"C ": ["a"], "other": [1]}))


@pytest.mark.parametrize("container", [np.asarray, jnp.asarray, sparse.csr_array, lambda x: [x[:9], x[9:]]])
def test_continuing_learns_new_categories_and_keeps_the_old_trees(container, tmp_path):
    params = EXACT | {"categorical_features": [0], "max_depth": 12, "max_cat_to_onehot": 1}
    first = jboost.fit(params, np.array([[50], [60], [70], [np.nan]]), [0, 5, 9, 9.5])
    X = np.arange(1.0, 81.0).reshape(80, 1)
    y = X[:, 0] % 3
    longer = jboost.fit(params, container(X), y, init_model=first, eval_set=(X, y))
    jboost.save(longer, tmp_path / "model.json")
    assert_predicts(jboost.load(tmp_path / "model.json"), X, y)
    assert longer.history["validation_0"]["rmse"][1] < 1e-4
    with pytest.warns(UserWarning, match="new categories"):
        assert_same_bits(jboost.predict(longer, X, n_rounds=1), jboost.predict(first, X))


def test_continuing_under_jit_needs_the_number_of_codes():
    X, y = np.arange(4.0).reshape(4, 1), np.array([0, 3, 1, 7.0])
    first = jboost.fit(EXACT | {"categorical_features": {0: 2}}, X[:2], y[:2])
    longer = jax.jit(lambda X: jboost.fit(EXACT | {"categorical_features": {0: 4}}, X, y, init_model=first))(X)
    assert_predicts(longer, X, y)
    with pytest.raises(Exception, match="category that the model does not know"):
        jax.block_until_ready(jax.jit(lambda X: jboost.fit(EXACT, X, y, init_model=first))(X))
