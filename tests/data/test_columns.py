"""Columns and rows that are not what they seem."""

import pickle

import numpy as np
import pytest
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
