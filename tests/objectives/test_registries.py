"""Objectives and metrics that users write and register."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import STUMP, column

import jboost
from jboost import metrics, objectives


class Shifted(objectives.Objective):
    name = "reg:shifted"
    default_metric = "within"
    shift: float = 0.0

    def row_gradients(self, margins, labels):
        return margins - (labels + self.shift), 1

    def label_domain(self, labels):
        return labels < 100, "below 100"


class Within(metrics.Metric):
    name = "within"
    maximize = True
    tolerance: float = 1.0

    def row_scores(self, preds, labels):
        return jnp.abs(preds - labels) <= self.tolerance


def test_registered_classes_train_and_score_by_name():
    assert objectives.register(Shifted) is Shifted and metrics.register(Within) is Within
    X, y = column(0, 0, 1, 1), np.float32([0, 2, 6, 6])

    def fit(shift, y=y):
        params = STUMP | {"objective": objectives.get("reg:shifted", shift=shift)}
        return jboost.fit(params, X, y, eval_set=[jboost.EvalSet(X, y, sample_weight=[1, 1, 1, 5])])

    for shift, share in [(0, 1), (1, 7 / 8), (3, 0)]:
        model = fit(shift)
        np.testing.assert_array_equal(jboost.predict(model, X), np.float32([1, 1, 6, 6]) + shift)
        assert (model.intercept, model.history["validation_0"]["within"]) == (3.5 + shift, share)
    with pytest.raises(ValueError, match="reg:shifted needs labels that are below 100, but y has 120 in row 2"):
        fit(0, 20 * y)


def test_float_fields_are_leaves():
    metrics.register(Within)
    scores = jax.vmap(lambda t: metrics.get("within", tolerance=t)([0, 1, 2, 3], np.zeros(4)))(jnp.arange(3.0))
    np.testing.assert_array_equal(scores, [0.25, 0.5, 0.75])
    assert jax.tree.leaves(Shifted(shift=2)) == [2]


@pytest.mark.parametrize(("package", "own", "taken"), [(objectives, Shifted, "reg:gamma"), (metrics, Within, "rmse")])
def test_names(package, own, taken):
    with pytest.raises(ValueError, match=f"Unknown .* Choose from: .*{taken}"):
        package.get(own.name)
    package.register(package.register(own))  # as when a notebook's cell runs again
    with pytest.raises(ValueError, match=f"Did you mean '{own.name}'"):
        package.get(own.name + "s")
    with pytest.raises(ValueError, match=f"'{taken}' is registered already"):
        package.register(type("Usurper", (own,), {"name": taken}))
    with pytest.raises(TypeError, match="Only a subclass"):
        package.register(own())


def test_a_function_gets_queries_only_if_it_asks():
    def plain(preds, labels, weights):
        return preds.sum()

    def by_query(preds, labels, weights, qid):
        return -1 if qid is None else qid.sum()

    scores = [metrics.from_function(f)([1, 2], [0, 0], qid=q) for f, q in [(plain, [4, 5]), (by_query, [4, 5])]]
    assert [*scores, metrics.from_function(by_query)([1, 2], [0, 0])] == [3, 9, -1]
