"""jboost grows XGBoost's trees, and its tuned kernels grow the reference's."""

import collections

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost, labels_for, make_table, train_xgboost
from trees import explain, first_difference, jboost_splits, xgboost_splits

import jboost
from jboost._base.settings import UpTo

ROUNDS = 4


def random_case(seed, objective, policy):
    rng = np.random.default_rng(seed)
    X, y = make_table(seed, categories=rng.choice([3, 24, 200]), missing=rng.choice([0, 0.05, 0.4]))
    y, params = labels_for(objective, y)
    weights = [np.ones(len(y)), rng.integers(1, 4, len(y)), rng.lognormal(0, 0.7, len(y))][rng.integers(3)]
    max_leaves = int(rng.integers(2, 25)) * (policy == "lossguide" or rng.random() < 0.4)
    params |= {
        "grow_policy": policy,
        "max_depth": int(rng.integers(0 if max_leaves else 1, 7)),
        "max_leaves": int(max_leaves),
        "learning_rate": rng.uniform(0.1, 0.8),
        "reg_lambda": rng.choice([0, 1, 7.5]),
        "reg_alpha": rng.choice([0, 0, 0.3, 2]),
        "gamma": rng.choice([0, 0, 0.2, 1.5]),
        "min_child_weight": rng.choice([0.3, 1, 6]),
        "max_delta_step": rng.choice([0, 0, 0.4]),
    }
    return params, X, y, weights.astype(np.float32)


def fit_case(params, X, y, weights, **options):
    """Traced limits let all cases of an objective and a policy share one compilation."""
    limits = {
        "max_depth": UpTo(jnp.int32(params["max_depth"]), 24),
        "max_leaves": UpTo(jnp.int32(params["max_leaves"] or 64), 64),
    }
    return jboost.fit(params | limits | {"n_rounds": ROUNDS}, X, y, sample_weight=weights, **options)


def excuse(model, theirs, params, X, y, weights):
    """None if all trees are the same."""
    ours = jboost_splits(model)
    if (tree := first_difference(ours, theirs)) is None:
        return None
    margins = jboost.predict(model, X, output="margin", n_rounds=tree // model.n_outputs)
    pair = (
        np.float64(x).reshape(len(X), -1)[:, tree % model.n_outputs]
        for x in model.objective.gradients(margins, y, weights)
    )
    return explain(ours[tree], theirs[tree], X, *pair, params)


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
def test_trees_and_predictions_match_xgboost(objective, policy):
    xgboost, excuses = import_xgboost(), collections.Counter()
    for seed in range(40):
        params, X, y, weights = case = random_case(seed, objective, policy)
        booster = train_xgboost(params | {"nthread": 1}, xgboost.DMatrix(X, y, weight=weights), ROUNDS)
        model = fit_case(*case)
        excuses[why := excuse(model, xgboost_splits(booster, X), *case)] += 1
        if why is None:
            unseen = make_table(seed + 1000, categories=57)[0].clip(np.nanmin(X, axis=0), np.nanmax(X, axis=0))
            for table in (X, unseen):
                np.testing.assert_allclose(
                    jboost.predict(model, table), booster.inplace_predict(table), rtol=1e-5, atol=1e-5
                )
    print(dict(excuses))
    assert excuses[None] >= 30, excuses


@pytest.mark.parametrize(
    ("objective", "policy"),
    [("reg:squarederror", "lossguide"), ("multi:softprob", "depthwise")],
)
def test_tuned_trees_match_the_reference(tuned, objective, policy):
    for seed in range(1 if tuned == "emulated" else 12):
        case = random_case(seed, objective, policy)
        model, expected = fit_case(*case, backend="tuned"), fit_case(*case, backend="reference")
        if tuned != "cuda":
            assert_same_bits(model, expected)
        elif excuse(model, jboost_splits(expected), *case) is None:  # XLA's division on a GPU is not exactly rounded
            assert_same_bits(model.leaf_values, expected.leaf_values)


def test_a_wrong_split_has_no_excuse():
    params, X, y, weights = case = random_case(0, "reg:squarederror", "lossguide")
    model = fit_case(*case)
    theirs = jboost_splits(model)
    theirs[0][0] = theirs[0][0]._replace(feature=3)
    with pytest.raises(AssertionError):
        excuse(model, theirs, params, X, y, weights)


def test_constraints_and_categories_match_xgboost():
    xgboost, pandas = import_xgboost(), pytest.importorskip("pandas")
    params = {
        "max_depth": 4,
        "max_cat_to_onehot": 4,
        "reg_lambda": 0,  # which XGBoost leaves out of the order of categories
        "monotone_constraints": (1, -1, 0, 0, 0, 0),
        "interaction_constraints": "[[0, 1, 2, 3], [1, 4, 5]]",
    }
    used = set()
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = make_table(seed, rows=3000)
        frame = pandas.DataFrame(X)
        for feature, categories in {2: 3, 3: 9, 4: 300}.items():
            codes = rng.permutation(np.arange(3000) % (categories + 1) - 1)
            frame[feature] = pandas.Categorical.from_codes(codes, range(categories))
            y += rng.normal(0, 0.7, categories + 1)[codes]
        frame.columns = map(str, frame.columns)
        expected = xgboost.train(
            params | {"nthread": 1, "interaction_constraints": [["0", "1", "2", "3"], ["1", "4", "5"]]},
            xgboost.DMatrix(frame, y),
            8,
        )
        model = jboost.fit(params | {"n_rounds": 8}, frame, y)
        used |= set(np.unique(model._forest.routes.feature))
        np.testing.assert_allclose(jboost.predict(model, frame), expected.inplace_predict(frame), rtol=1e-5, atol=1e-5)
    assert used >= {2, 3, 4}
