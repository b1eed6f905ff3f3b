"""Columns and rows that are not what they seem."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from helpers import EXACT, assert_predicts, assert_same_bits

import jboost

pd = pytest.importorskip("pandas")
estimators = pytest.importorskip("jboost.sklearn")

Y = np.arange(40.0)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("spelling", ["{}", "{:.2e}", " ${:,.2f}", "{}%"])
def test_numbers_as_text_are_refused_until_declared(library, spelling):
    texts = [spelling.format(x * 1234.5) for x in Y]
    texts[7], texts[20] = "n.a.", "?"
    X = pytest.importorskip(library).DataFrame({"price": texts})
    with pytest.raises(
        ValueError, match=r"'price'.* is 'n\.a\.'. (Convert it|Remove the signs).* categorical_features"
    ):
        jboost.fit(EXACT, X, Y)
    assert len(dict(jboost.encode(X, categorical_features=["price"])._schema.categorical)[0]) == 40


def test_repeated_codes_words_and_declared_types_are_categories():
    X = pd.DataFrame({"zip": (Y // 3).astype(str), "id": [f"n{x}" for x in Y], "kind": pd.Categorical(Y.astype(str))})
    assert len(jboost.encode(X)._schema.categorical) == 3


@pytest.mark.parametrize("index", [pd.Index(Y + 100), pd.Index(Y // 2), pd.MultiIndex.from_arrays([Y % 2, Y])])
def test_the_same_index_in_another_order_is_refused(index):
    X, y = pd.DataFrame({"x": Y}, index=index), pd.Series(Y % 2, index=index)
    shuffled = y.sample(frac=1, random_state=0)
    calls = [
        lambda: jboost.fit(EXACT, X, shuffled),
        lambda: jboost.fit(EXACT, X, y, sample_weight=shuffled),
        lambda: jboost.fit(EXACT, X, y, eval_set=(X, shuffled)),
        lambda: jboost.cross_validate(EXACT, X, y, groups=shuffled),
        lambda: estimators.JBoostClassifier().fit(X, shuffled),
        lambda: estimators.JBoostClassifier().fit(X, y, eval_set=[(X, shuffled)]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="has the index of X in another order"):
            call()


def test_the_same_or_another_index_goes_by_position():
    order = np.random.default_rng(0).permutation(40)
    expected = jboost.fit(EXACT, pd.DataFrame({"x": Y}), Y)
    for rows, labels in (order, order + 1), (order, order):
        assert_same_bits(jboost.fit(EXACT, pd.DataFrame({"x": Y}, index=rows), pd.Series(Y, index=labels)), expected)


def test_a_number_is_a_name_or_a_position_but_never_both():
    X = pd.DataFrame(np.c_[Y % 2, Y % 3, Y], columns=[1, 0, 30])

    def categorical(given):
        return list(dict(jboost.encode(X, categorical_features=given)._schema.categorical))

    assert categorical([30]) == categorical([2]) == [2]
    assert categorical(["0"]) == categorical([False, True, False]) == [1]
    assert categorical(pd.Series({30: False, 0: False, 2: True})) == [2]
    for setting in {"categorical_features": [0]}, {"monotone_constraints": {1: 1}}, {"interaction_constraints": [[0]]}:
        with pytest.raises(ValueError, match="both the name of a column and the position of another"):
            jboost.fit(EXACT | setting, X, Y)
    listed = jboost.fit(EXACT | {"monotone_constraints": (-1, 0, 0)}, X, Y)
    assert_same_bits(listed, jboost.fit(EXACT | {"monotone_constraints": pd.Series({"30": 0, "1": -1})}, X, Y))
    with pytest.raises(ValueError, match="numbers that are not their positions"):
        jboost.predict(jboost.fit(EXACT, X.to_numpy()[:, :2], Y), X.iloc[:, :2])
    masked = jboost.Params(categorical_features=[False, True])
    assert pickle.loads(pickle.dumps(masked)) == masked and b"Mask" not in pickle.dumps(masked)


def test_tuples_name_columns():
    X = pd.DataFrame(np.c_[Y % 4, Y], columns=pd.MultiIndex.from_tuples([("rain", 1), ("rain", 2)]))
    named = dict(categorical_features=[X.columns[0]], monotone_constraints={("rain", 2): 1})
    model = jboost.fit(EXACT | named, X, Y % 4)
    assert_same_bits(model, jboost.fit(EXACT | dict(categorical_features=[0], monotone_constraints=(0, 1)), X, Y % 4))
    assert_predicts(model, X.iloc[:, ::-1], Y % 4)


@pytest.mark.parametrize("is_shuffled", ["X", "y"])
def test_a_shuffled_index_beside_a_fresh_one_is_refused(is_shuffled):
    order = np.random.default_rng(0).permutation(40)
    X, y = pd.DataFrame({"x": Y}), pd.Series(Y)
    fitted = estimators.JBoostRegressor(n_estimators=1).fit(X, y)
    X, y = (X.iloc[order], y) if is_shuffled == "X" else (X, y.iloc[order])
    for function in lambda X, y: jboost.fit(EXACT, X, y), fitted.fit, fitted.score, jboost.auto_fit:
        with pytest.raises(ValueError, match="y has the index of X in another order"):
            function(X, y)


def test_numbers_for_columns_go_by_their_names():
    X, params = pd.DataFrame({"a": Y % 7, "b": Y, "c": Y % 3}), dict(n_rounds=4, colsample_bytree=0.34)
    expected = jboost.fit(params | {"feature_weights": [5, 0, 1]}, X, Y)
    for weights in pd.Series({"c": 1, "a": 5, "b": 0}), {"b": 0, "a": 5, "c": 1}:
        assert_same_bits(
            jboost.fit(pickle.loads(pickle.dumps(jboost.Params(**params, feature_weights=weights))), X, Y), expected
        )
    with pytest.raises(ValueError, match="column in feature_weights: 'd'"):
        jboost.fit({"feature_weights": dict(a=1, b=1, d=1)}, X, Y)
    soft = [jboost.soft_predict(expected, X, temperature=1, scale=s) for s in (X.std()[::-1], X.std().to_numpy())]
    assert_same_bits(*soft)


def test_weights_of_queries_go_by_a_series_index():
    qid, weights = np.repeat(["q2", "q10", "q1", "q3"], 10), pd.Series({"q1": 1.0, "q2": 4, "q3": 2, "q10": 9})
    params = dict(objective="rank:ndcg", n_rounds=2)
    by_name, by_row = (
        jboost.fit(params, Y[:, None] % 7, Y % 3, qid=qid, sample_weight=w) for w in (weights, weights[qid].values)
    )
    assert_same_bits(by_name, by_row)


def test_columns_of_labels_in_another_order_are_refused():
    y = pd.DataFrame({"low": Y, "high": Y + 9})
    with pytest.raises(ValueError, match="validation_0's y has the columns"):
        jboost.fit(EXACT, Y[:, None], y, eval_set=(Y[:, None], y[["high", "low"]]))


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize("change", [lambda parts: parts[::-1], lambda parts: [x[::-1] for x in parts]])
def test_chunks_that_change_their_order_are_refused(container, change):
    X, passes = np.c_[Y, Y % 3], []

    def chunks(change):
        passes.append(None)
        return map(container, change(np.split(X, 4)) if len(passes) > 1 else np.split(X, 4))

    with pytest.raises(ValueError, match="in the same order in every pass"):
        jboost.fit(EXACT, lambda: chunks(change), Y)
    passes.clear()
    in_other_pieces = jboost.fit(EXACT, lambda: chunks(lambda _: np.split(X, 5)), Y)
    assert_same_bits(in_other_pieces.leaf_values, jboost.fit(EXACT, container(X), Y).leaf_values)
