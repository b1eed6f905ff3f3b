import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forests import as_model, copy_of_booster, empty_routes, random_model, random_rows, with_routes
from helpers import assert_same_bits, import_xgboost, make_table

from jboost import predict
from jboost._columns.categories import Categories
from jboost._columns.schema import Schema
from jboost._predict.dump import dump
from jboost._predict.importance import feature_importance

MODEL = random_model(0, trees=(3, 2, 2))


@pytest.fixture(scope="module")
def booster():
    xgboost = import_xgboost()
    X, y = make_table()
    X[:, 3] = 0
    return xgboost.train({"base_score": 0, "nthread": 1, "gamma": 1}, xgboost.DMatrix(X, y), 6)


@pytest.mark.parametrize("kind", ["weight", "gain", "cover", "total_gain", "total_cover"])
def test_importances_match_xgboost(booster, kind):
    model = copy_of_booster(booster)
    for rounds in (6, 2):
        scores = booster[:rounds].get_score(importance_type=kind)
        found = feature_importance(model.replace(best_round=rounds - 1), kind)
        np.testing.assert_allclose(found, [scores.get(f"f{i}", 0) for i in range(6)], rtol=1e-6)


def test_importances_of_members():
    other = random_model(1, trees=(3, 2, 2))
    members = jax.jit(jax.vmap(feature_importance))(jax.tree.map(lambda *x: jnp.stack(x), MODEL, other))
    assert_same_bits(members, jnp.stack([feature_importance(MODEL), feature_importance(other)]))


def test_splits_that_no_row_can_reach_do_not_count():
    pruned = with_routes(MODEL, left=MODEL._forest.routes.left.at[..., 0].set(-1))
    assert not feature_importance(pruned).any()
    assert "[" not in dump(pruned)


def test_unknown_importance():
    with pytest.raises(ValueError, match="Did you mean 'total_gain'"):
        feature_importance(MODEL, "totalgain")


def test_dump_names_columns_and_categories():
    routes = empty_routes((1, 1, 1, 7), 1)
    routes.left[..., :3], routes.feature[..., :3], routes.threshold[..., :3] = [1, 3, 5], [0, 1, 2], [0.1, 0, np.inf]
    routes.missing_left[..., 0], routes.categorical[..., 1], routes.categories[..., 1, 0] = True, True, 0b1101
    numbers = np.arange(7, dtype=np.float32).reshape(routes.left.shape)
    schema = Schema(3, names=("$ cost $", "城市", "a\nb")).with_steps(Categories({1: ("it's", "x", "y, z")}))
    model = as_model(routes, numbers / 4, numbers + 10, numbers + 20, [0.5], schema)
    assert dump(model).splitlines() == [
        "intercept=0.5",
        "tree 0:",
        "  0: [$ cost $ < 0.1] yes=1 no=2 missing=1",
        """    1: [城市 in {"it's", 'y, z'}] yes=4 no=3 missing=4""",
        "      4: leaf=1",
        "      3: leaf=0.75",
        r"    2: ['a\nb' is present] yes=5 no=6 missing=6",
        "      5: leaf=1.25",
        "      6: leaf=1.5",
    ]
    lines = dump(model, with_stats=True).splitlines()
    assert lines[2].endswith("missing=1 gain=10 cover=20") and lines[-1].endswith("leaf=1.5 cover=26")


def test_following_the_dump_leads_to_the_leaves_of_predict():
    X, trees = random_rows(0), dump(MODEL, n_rounds=2).split("\ntree ")[1:]
    assert trees[-1].startswith("7 (round 1, output 1):")

    def follow(tree, row, node="0"):
        split = re.search(rf" {node}: \[f(\d) (.*)\] yes=(\d+) no=(\d+) missing=(\d+)", tree)
        if not split:
            return int(node)
        x = row[int(split[1])]
        return follow(tree, row, split[5 if np.isnan(x) else 3 if eval(f"x {split[2]}", {"x": x}) else 4])

    leaves = [[follow(tree, row) for tree in trees] for row in X]
    np.testing.assert_array_equal(leaves, predict(MODEL, X, output="leaf", n_rounds=2))


def test_dump_refuses_a_traced_model():
    with pytest.raises(TypeError, match="cannot be shown inside jit"):
        jax.eval_shape(dump, MODEL)
