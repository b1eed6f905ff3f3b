"""A user's own functions: in XGBoost's convention, in any unit, and with the mistakes that JAX lets pass."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_predicts, assert_same_bits, import_xgboost, make_table

import jboost
from jboost.objectives import from_gradients, from_loss

scores = pytest.importorskip("sklearn.metrics")
estimators = pytest.importorskip("jboost.sklearn")

X, Y = make_table()
WEIGHTS = np.float32(np.arange(400) % 3)
SMALL = dict(n_rounds=8, max_depth=3)


def squared(y_true, y_pred):
    assert type(y_true) is type(y_pred) is np.ndarray
    return y_pred - y_true, np.ones(len(y_true))


def weighted_squared(y_true, y_pred, sample_weight=None):
    return (y_pred - y_true) * sample_weight, sample_weight


def gaussian(margin, label):
    return margin[1] + 0.5 * ((label - margin[0]) * jnp.exp(-margin[1])) ** 2


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "objective", [squared, weighted_squared, from_loss(lambda y_true, y_pred: (y_pred - y_true) ** 2 / 2)]
)
def test_an_objective_with_the_labels_first(objective, weights):
    expected = jboost.predict(jboost.fit(SMALL, X, Y, sample_weight=weights), X)
    assert_predicts(jboost.fit(SMALL | {"objective": objective}, X, Y, sample_weight=weights), X, expected)


def test_they_work_in_sweeps_and_folds():
    sweep = jboost.grid(SMALL | {"eval_metric": "mae"}, learning_rate=[0.1, 0.5])
    own = sweep.replace(objective=squared, eval_metric=scores.mean_absolute_error)
    np.testing.assert_allclose(*(jboost.cross_validate(p, X, Y, 3).best_score for p in (sweep, own)), rtol=1e-4)


def test_a_softmax_for_xgboosts_classifier():
    def softmax(y_true, y_pred):
        chances = np.exp(y_pred) / np.exp(y_pred).sum(axis=1, keepdims=True)
        return chances - np.eye(3)[y_true.astype(int)], 2 * chances * (1 - chances)

    settings, classes = (
        dict(objective=softmax, n_estimators=5, max_depth=2, base_score=0.5),
        np.digitize(Y, [-0.5, 0.5]),
    )
    expected = import_xgboost().XGBClassifier(**settings).fit(X, classes).predict_proba(X)
    np.testing.assert_allclose(
        estimators.JBoostClassifier(**settings).fit(X, classes).predict_proba(X), expected, atol=1e-4
    )


def test_metrics_of_scikit_learn():
    params = SMALL | dict(
        objective="binary:logistic", eval_metric=["logloss", "auc", scores.log_loss, scores.roc_auc_score]
    )
    model = jboost.fit(params | {"early_stopping_rounds": 9}, X, Y > 0, eval_set=jboost.EvalSet(X, Y > 0, WEIGHTS))
    history = model.history["validation_0"]
    np.testing.assert_allclose(history["log_loss"], history["logloss"], rtol=1e-5)
    np.testing.assert_allclose(history["roc_auc_score"], history["auc"], rtol=1e-5)
    assert model.best_round == history["auc"].argmax()
    by_query = jboost.metrics.from_function(lambda y_true, y_score: y_true[y_score.argmax()])
    assert by_query([1, 9, 2, 3], [0, 4, 2, 7], qid=[0, 1, 0, 1]) == 3
    with pytest.raises(Exception, match="needs a parameter sample_weight"):
        by_query([1, 9], [0, 4], [1, 2])


@pytest.mark.parametrize(
    "objective",
    [
        "reg:squarederror",
        "count:poisson",
        "reg:logistic",
        from_loss(lambda m, y: optax.sigmoid_binary_cross_entropy(m, y)),
        from_loss(
            lambda m, y: optax.sigmoid_binary_cross_entropy(-2 * m, y), inverse_link=lambda m: jax.nn.sigmoid(-2 * m)
        ),
    ],
)
def test_the_classifier_uses_the_objectives_link(objective):
    table, y = np.repeat([0.0, 1.0], 50)[:, None], np.repeat(["no", "yes", "no", "yes"], [40, 10, 15, 35])
    classifier = estimators.JBoostClassifier(objective=objective, n_estimators=200).fit(table, y)
    np.testing.assert_allclose(classifier.predict_proba(table[[0, -1]]), [[0.8, 0.2], [0.3, 0.7]], atol=1e-3)
    assert classifier.predict(table[[0, -1]]).tolist() == ["no", "yes"]


@pytest.mark.parametrize("objective", ["rank:pairwise", squared])
def test_the_classifier_refuses_an_objective_without_probabilities(objective):
    with pytest.raises(ValueError, match="objective"):
        estimators.JBoostClassifier(objective=objective, n_estimators=2).fit(X, Y > 0)


@pytest.mark.parametrize("unit", [1e2, 1e6])
def test_a_likelihood_learns_in_any_unit(unit):
    params = jboost.Params(objective=from_loss(gaussian, n_outputs=2), n_rounds=30, max_depth=3)
    in_ones, in_units = (jboost.predict(jboost.fit(params, X, y), X)[:, 0] for y in (Y + 3, (Y + 3) * unit))
    assert np.std(in_units / unit - 3 - Y) < 1.1 * np.std(in_ones - 3 - Y) < 0.7 * np.std(Y)


def test_penalties_that_the_user_set_stay():
    params = jboost.Params(objective=from_loss(gaussian, n_outputs=2), **SMALL)
    given = params.replace(min_child_weight=1.0)

    def splits_for_the_mean(params):
        return bool(np.ptp(jboost.predict(jboost.fit(params, X, Y * 100), X)[:, 0]) > 1)

    member = jax.tree.map(lambda x: x[0], jboost.grid(params, reg_lambda=[0.0]))
    assert not any(map(splits_for_the_mean, [given, given.replace(eta=0.2)]))
    assert splits_for_the_mean(member)  # each penalty follows the unit unless it is given itself
    assert splits_for_the_mean(given.replace(min_child_weight=None))
    for settings in {}, {"min_child_weight": 1}:
        again = pickle.loads(pickle.dumps(params.replace(**settings)))
        assert splits_for_the_mean(again) == (not settings)


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        (from_loss(optax.l2_loss), Y * 1e4),
        (from_loss(optax.sigmoid_binary_cross_entropy), Y > 2.5),
        (from_loss(optax.softmax_cross_entropy_with_integer_labels, n_outputs=40), np.arange(400) % 40),
    ],
)
def test_squared_and_logistic_losses_keep_their_penalties(objective, y):
    params = SMALL | {"objective": objective, "min_child_weight": None}
    assert_same_bits(jboost.fit(params, X, y).leaf_values, jboost.fit(params | {"reg_lambda": 1}, X, y).leaf_values)


def test_higher_derivatives_of_the_intercept():
    def intercept(scale):
        return from_loss(lambda m, y: jnp.exp(m) - scale * y * m).intercept(jnp.abs(Y))[0]

    second = jax.grad(jax.grad(intercept))  # of log(scale) and a constant
    np.testing.assert_allclose([jax.jit(second)(2.0), jax.jit(jax.jacfwd(second))(2.0)], [-0.25, 0.25], rtol=1e-3)


@pytest.mark.parametrize("loss", [lambda m, y: (jnp.exp(m)[2] - y) ** 2, lambda m, y: m[jnp.array([0, -3])].sum() * y])
def test_an_index_past_the_outputs_is_refused(loss):
    with pytest.raises(ValueError, match=r"out-of-bounds.*n_outputs"):
        jax.jit(lambda y: jboost.fit({"objective": from_loss(loss, n_outputs=2)}, X, y))(Y)


def test_an_array_with_an_entry_for_each_row_is_refused_but_a_column_of_y_works():
    dose = 1 + WEIGHTS
    for objective in (
        from_loss(lambda m, y, t: (m * t - y) ** 2, t=dose),
        from_loss(lambda m, y: jnp.mean(m * dose - y) ** 2),
    ):
        with pytest.raises(ValueError, match="400 entries, one for each row"):
            jboost.fit({"objective": objective}, X, 2 * dose)
    cured = from_loss(lambda m, y: (m * y[1] - y[0]) ** 2, n_outputs=1)
    assert_predicts(jboost.fit(SMALL | {"objective": cured}, X, np.c_[2 * dose + Y * 1e-6, dose]), X, 2)


def test_an_override_that_a_fit_would_skip_is_refused():
    class Mine(jboost.objectives.Objective):
        def gradients(self, preds, labels, weights=None, **_):
            return preds - labels, 1.0

    class Score(jboost.metrics.Metric):
        def __call__(self, preds, labels, weights=None, **_):
            return 0.0

    with pytest.raises(TypeError, match=r"Mine overrides gradients.*from_gradients"):
        jboost.fit({"objective": Mine()}, X, Y)
    with pytest.raises(TypeError, match=r"Score overrides __call__.*from_function"):
        jboost.fit({"eval_metric": Score()}, X, Y, eval_set=(X, Y))
    cured = from_gradients(lambda preds, labels, weights: Mine().gradients(preds, labels))
    assert_predicts(jboost.fit(SMALL | {"objective": cured}, X, Y), X, jboost.predict(jboost.fit(SMALL, X, Y), X))


def test_a_loaded_model_never_predicts_through_another_link(tmp_path):
    def register(link):
        @jboost.objectives.register
        class Mine(jboost.objectives.Objective):
            name = "mine"

            def row_gradients(self, margins, labels):
                return margins - labels, 1.0

            def inverse_link(self, margins):
                return link(margins)

    register(jnp.exp)
    jboost.save(model := jboost.fit(SMALL | {"objective": "mine"}, X, Y), path := tmp_path / "model.json")
    assert_same_bits(jboost.predict(jboost.load(path), X), jboost.predict(model, X))
    register(jax.nn.softplus)
    with pytest.raises(ValueError, match="only if it predicts as it did"):
        jboost.predict(jboost.load(path), X)
