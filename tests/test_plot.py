import io
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from forests import CATEGORIES, random_model, random_rows

from jboost import predict
from jboost._predict.dump import dump
from jboost._predict.importance import feature_importance

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plot = pytest.importorskip("jboost.plot")

BAD_MATH = r"$\nonsense{$"
NAMES = (BAD_MATH, "_hidden", "a[0]", "x_1^2", "$5 to $10")
SCHEMA = dict(
    names=NAMES, categorical=((4, tuple(f"{BAD_MATH}{i}" for i in range(CATEGORIES))),), arrays_hold_codes=True
)
MODEL, X = random_model(0, trees=(3, 2, 2), **SCHEMA), random_rows(0)


@pytest.fixture(autouse=True)
def _every_figure_can_be_drawn():
    yield
    for number in plot.pyplot.get_fignums():
        plot.pyplot.figure(number).savefig(io.BytesIO(), dpi=30)
    plot.pyplot.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


def mean_prediction(column, value):
    return predict(MODEL, np.where(np.arange(5) == column, value, X)).mean(axis=0)


def test_learning_curves():
    curve = jnp.array([3, 1, 2, jnp.nan])
    history = {"_train": {"mae": curve, BAD_MATH: curve * 2}, BAD_MATH: {"mae": curve + 1, BAD_MATH: curve * 3}}
    model = MODEL.replace(history=history, best_round=1)
    ax = plot.learning_curves(model, "mae")
    assert texts(ax.get_legend().get_texts()) == ["_train", BAD_MATH, "best round, 1"]
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines[:2]], [curve, curve + 1])
    assert plot.learning_curves(model, BAD_MATH).get_ylabel() == BAD_MATH
    assert len(plot.learning_curves(model.replace(history={"members": {"mae": jnp.ones((3, 4))}})).lines) == 3


def test_importance_draws_the_largest_from_the_top():
    given, scores = plot.pyplot.subplots()[1], np.asarray(feature_importance(MODEL, "total_gain"))
    assert plot.importance(MODEL, "total_gain", max_features=4, ax=given) is given and given.yaxis_inverted()
    assert [bar.get_width() for bar in given.patches] == sorted(scores, reverse=True)[:4]
    assert texts(given.get_yticklabels()) == [NAMES[i] for i in np.argsort(-scores)[:4]]


def test_partial_dependence_steps_at_the_thresholds():
    ax = plot.partial_dependence(MODEL, X, BAD_MATH)
    assert ax.get_xlabel() == BAD_MATH
    for value in (-1.9, -0.5, 0.3, 1.6):
        drawn = [line.get_ydata()[np.searchsorted(line.get_xdata(), value, "right") - 1] for line in ax.lines]
        np.testing.assert_allclose(drawn, mean_prediction(0, value), atol=1e-5)


def test_partial_dependence_of_categories():
    ax = plot.partial_dependence(MODEL, X, 4)
    expected = [mean_prediction(4, int(name.removeprefix(BAD_MATH))) for name in texts(ax.get_yticklabels())]
    assert len(expected) == 20
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], np.transpose(expected).ravel(), atol=1e-5)


def test_tree_accounts_for_every_leaf():
    leaves = dump(MODEL).split("\ntree ")[4].count("leaf=")
    whole, folded = (texts(plot.tree(MODEL, 3, max_depth=depth).texts) for depth in (12, 2))
    assert sum(text[0] in "+-" for text in whole) == leaves
    assert sum(int(text.split()[0]) if text.endswith(" leaves") else text[0] in "+-" for text in folded) == leaves


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.learning_curves(MODEL), "no history"),
        (lambda: plot.tree(MODEL, 12), "index must be a whole number from 0 to 11"),
        (lambda: plot.partial_dependence(MODEL, X, "a[1]"), r"Did you mean 'a\[0\]'"),
        (lambda: plot.partial_dependence(MODEL, X * np.nan, 1), "has no values"),
    ],
)
def test_bad_requests(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_importing_jboost_loads_no_optional_package():
    code = "import sys, jboost; sys.exit('matplotlib' in sys.modules or 'sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
