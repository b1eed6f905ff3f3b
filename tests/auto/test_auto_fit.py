"""`auto_fit` reads the task, keeps its folds honest, and stays within its budget."""

import contextvars
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, make_table, read_data_set

import jboost
from jboost._auto import clock, columns, folds as splits, search
from jboost._auto.task import read_task
from jboost._auto.weighing import EnsembleSelection
from jboost._data.options import TableOptions
from jboost._train.callbacks import Callbacks

pd, selection = pytest.importorskip("pandas"), pytest.importorskip("sklearn.model_selection")
sparse, sk_metrics = pytest.importorskip("scipy.sparse"), pytest.importorskip("sklearn.metrics")

X, Y = make_table(rows=300, features=3, missing=0)
KEY = np.zeros(2, np.uint32)


def fast(X=X, y=Y, **options):
    return jboost.auto_fit(X, y, effort="fast", **options)


def task_of(y, objective=None, weights=None, groups=None):
    return read_task(X[: len(y)], y, objective, weights, groups, TableOptions())


@pytest.fixture(scope="module")
def model():
    return fast()


@pytest.mark.parametrize(
    ("y", "given", "objective", "classes"),
    [
        ([0.5, 2.0, 1.0], None, "reg:squarederror", None),
        ([1.0, 2.0, 3.0], None, "reg:squarederror", None),
        (list(range(21)), None, "reg:squarederror", None),
        (list(range(18, 60)) * 5, None, "reg:squarederror", None),
        ([0, *range(2, 30)] * 5, None, "reg:squarederror", None),
        ([4, 9, 9], None, "binary:logistic", (4, 9)),
        ([0.0, 1.0, 1.0], None, "binary:logistic", (0, 1)),
        ([True, False, True], None, "binary:logistic", (False, True)),
        (["no", "yes", "no"], None, "binary:logistic", ("no", "yes")),
        ([7, 3, 5] * 5, None, "multi:softprob", (3, 5, 7)),
        (pd.Series(["b", "c", "a"], dtype="category"), None, "multi:softprob", ("a", "b", "c")),
        ([-1, 1, 1], "binary:logistic", "binary:logistic", (-1, 1)),
        ([0.0, 3.0, 1.0], "multi:softprob", "multi:softprob", (0, 1, 2, 3)),
        ([0, 3, 1], "count:poisson", "count:poisson", None),
    ],
)
def test_the_task_is_read_from_the_labels(y, given, objective, classes):
    task = task_of(y, given)
    assert (task.objective.name, task.classes) == (objective, classes)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (dict(effort="slow"), ValueError, "effort"),
        (dict(time_limit=0), ValueError, "time_limit must be finite and greater than 0"),
        (dict(y=["a"] * 300), ValueError, "at least two classes"),
        (dict(y=["a", None, "b"] * 100), ValueError, "has none in row 1"),
        (dict(y=np.where(np.arange(300) == 217, np.nan, Y)), ValueError, "nan in row 217"),
        (
            dict(y=np.repeat([0, 1, 2], [150, 146, 4])),
            ValueError,
            'under five rows.*"multi:softprob".*"reg:squarederror"',
        ),
        (dict(y=np.arange(300) % 21), ValueError, 'from 0 to 20.*"multi:softprob".*"reg:squarederror"'),
        (dict(y=pd.Series(np.arange(300) % 60 + 1, dtype="Int64")), ValueError, "from 1 to 60"),
        (dict(base_margin=np.where(np.arange(300) == 217, np.nan, Y)), ValueError, "base_margin.*217"),
        (dict(monotone_constraints={5: 1}), ValueError, "names column 5"),
        (dict(eval_metric="rsme"), ValueError, "rsme"),
        (dict(y=Y[:5]), ValueError, "300 rows"),
        (dict(y=["a", "b", "c"] * 100, objective="binary:logistic"), ValueError, "Use multi:softprob"),
        (dict(X=X[:1], y=Y[:1]), ValueError, "at least two rows"),
        (dict(groups=np.zeros(300, int)), ValueError, "at least two groups"),
        (dict(folds=301), ValueError, "folds must be from 2 to 300"),
        (dict(folds=[(np.arange(200), np.arange(199, 300))]), ValueError, "both trains on and holds out row 199"),
        (dict(X=[X[:100], X[100:]]), TypeError, "whole table at once"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        jboost.auto_fit(**dict(X=X, y=Y) | arguments)


def test_it_cannot_be_traced():
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda y: fast(y=y))(Y)


def test_the_report_agrees_with_the_predictions_out_of_fold(model):
    report = model.report
    assert (report.objective, report.inferred, report.folds, report.out_of_time) == ("reg:squarederror", True, 5, False)
    assert report.score == pytest.approx(sk_metrics.root_mean_squared_error(Y, model.out_of_fold), rel=1e-5)
    assert report.score <= min(member.score for member in report.members) * (1 + 1e-6)
    assert sum(member.weight for member in report.members) == pytest.approx(1)
    assert all(member.name in str(report) for member in report.members)


def test_the_same_key_gives_the_same_bits_on_any_number_of_threads(model):
    assert_same_bits(fast(key=jax.random.key(0), n_jobs=1), model)
    other = fast(key=jax.random.key(1))
    assert (other.out_of_fold != model.out_of_fold).any()
    assert_same_bits(fast(seed=1), other)


def test_a_row_of_weight_zero_is_absent():
    is_kept = np.arange(300) % 7 > 0
    model = fast(y=np.where(is_kept, Y, np.nan), sample_weight=1e-4 * is_kept)
    assert (np.isnan(model.out_of_fold) == ~is_kept).all()
    assert model.report.score < 0.6 * Y.std()


@pytest.mark.parametrize("heaviest", [1e6, 1e12])
def test_one_very_heavy_row_leaves_the_others_their_splits(heaviest):
    model = fast(sample_weight=np.r_[1, np.full(299, 1 / heaviest)])
    assert np.std(np.asarray(jboost.predict(model, X)) - Y) < (0.7 if heaviest < 1e9 else 1.1) * Y.std()


def test_folds_respect_classes_and_groups():
    y, groups = np.repeat([0, 1, 2], [280, 19, 1]), np.arange(300) // 7
    folds = splits.make_folds(task_of(y, "multi:softprob"), None, KEY).splits
    assert sorted(np.concatenate([fold.held for fold in folds])) == list(range(299))
    assert all((y[fold.held] == 1).sum() in (3, 4) for fold in folds)
    for fold in splits.make_folds(task_of(Y, groups=groups), None, KEY)[0]:
        assert not set(groups[fold.train]) & set(groups[fold.held])


def test_a_splitter_for_time_series_leaves_the_first_rows_without_predictions(tmp_path):
    model = fast(folds=selection.TimeSeriesSplit(3))
    assert np.flatnonzero(np.isnan(model.out_of_fold)).tolist() == list(range(75))
    jboost.save(model, tmp_path / "model.json")
    assert_same_bits(jboost.load(tmp_path / "model.json").out_of_fold, model.out_of_fold)


def test_a_large_table_has_one_holdout_and_few_generated_columns(monkeypatch):
    for module, name, value in (
        (splits, "MAX_FOLDED_ROWS", 100),
        (splits, "HOLDOUT_ROWS", 10),
        (columns, "SPARE_CELLS", 0),
    ):
        monkeypatch.setattr(module, name, value)
    model = fast()
    assert model.report.folds == 1 and np.isfinite(model.out_of_fold).sum() == 10
    assert model._encoder is None or len(model._encoder.columns) <= 4
    assert np.std(np.asarray(jboost.predict(model, X)) - Y) < 0.7 * Y.std()


@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror"])
def test_nothing_leaks_through_row_ids(objective):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"row{i}" for i in range(1000)], "number": np.arange(1000), "x": rng.random(1000)})
    frame = frame.assign(rare=rng.integers(0, 300, 1000), few=rng.integers(0, 9, 1000))
    y = rng.integers(0, 2, 1000).astype(float)
    model = jboost.auto_fit(frame, y, objective=objective, categorical_features=["rare", "few"])
    score = sk_metrics.log_loss if objective == "binary:logistic" else sk_metrics.root_mean_squared_error
    assert score(y, np.asarray(model.out_of_fold)) == pytest.approx(score(y, np.full(1000, y.mean())), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["diabetes", "adult", "california_housing"])
def test_the_score_out_of_fold_tracks_that_of_new_rows(name):
    if name == "diabetes":
        frame = pytest.importorskip("sklearn.datasets").load_diabetes(as_frame=True).frame
    else:
        frame = read_data_set(name).drop(columns="is_test").sample(8000, random_state=0)
    train, test = selection.train_test_split(frame, test_size=0.5, random_state=0)
    model, y = fast(train.drop(columns="target"), train["target"]), test.pop("target").to_numpy(float)
    p = np.asarray(jboost.predict(model, test), float)
    terms = (p - y) ** 2 if model.report.metric == "rmse" else -np.log(np.where(y, p, 1 - p))
    expected = model.report.score ** (2 if model.report.metric == "rmse" else 1)
    assert abs(terms.mean() - expected) < 3 * terms.std() * np.sqrt(2 / len(y))


def test_greedy_weights_find_the_best_mix():
    judge = EnsembleSelection(task_of(Y), splits.make_folds(task_of(Y), None, KEY)[0])
    noise = np.random.default_rng(0).normal(size=300).astype(np.float32)
    margins = [Y + 3 * noise, Y + 50, Y - noise]
    np.testing.assert_allclose(judge.weights(margins, lambda picked: True), [0.25, 0, 0.75])
    np.testing.assert_allclose(judge.weights(margins, lambda picked: False), [0, 0, 1])


def test_a_model_without_room_has_fewer_fits(model, monkeypatch):
    monkeypatch.setattr(search, "MAX_MODEL_NODES", model.leaf_values.size * 3 // 4)
    small = fast()
    assert small.leaf_values.size <= search.MAX_MODEL_NODES
    assert np.std(np.asarray(jboost.predict(small, X)) - Y) < 0.5 * Y.std()


def test_constant_labels_tiny_tables_and_a_class_of_one_row():
    with pytest.warns(UserWarning, match="No tree split"):
        np.testing.assert_allclose(jboost.predict(fast(y=np.full(300, 2.5)), X), 2.5)
    np.testing.assert_allclose(jboost.predict(fast(X[:2], [2.0, 3.0]), X), 2.5, atol=0.1)
    model = fast(y=["lone", *np.where(Y[1:] > 0, "up", "down")])
    chances = np.asarray(jboost.predict(model, X))
    assert model.report.classes == ("down", "lone", "up") and np.isnan(model.out_of_fold[0]).all()
    assert np.mean(chances.argmax(axis=1) == 2 * (Y > 0)) > 0.8


def test_sparse_tables_ranking_and_a_custom_loss():
    assert fast(sparse.csr_array(X * (abs(X) > 0.2))).report.score < 0.6 * Y.std()
    ranker = fast(y=np.digitize(Y, [0, 1]), objective="rank:ndcg", groups=np.arange(300) // 10)
    assert ranker.report.metric.startswith("ndcg") and ranker.report.score > 0.9
    normal = jboost.objectives.from_loss(lambda mean, label: jnp.square((mean - label) / 1000))
    assert np.std(np.asarray(fast(y=1000 * Y, objective=normal).out_of_fold) / 1000 - Y) < 0.6 * Y.std()


@pytest.mark.parametrize("limit", [5, 100, 400, 1000])
def test_the_time_limit_holds_where_each_round_takes_a_second(limit, monkeypatch):
    now, after = types.SimpleNamespace(perf_counter=lambda: now.value, value=0), Callbacks.after

    def tick(*arguments):
        now.value += 1
        return after(*arguments)

    monkeypatch.setattr(clock, "time", now)
    monkeypatch.setattr(Callbacks, "after", tick)
    monkeypatch.setattr(clock, "on_compile", contextvars.ContextVar("never called"))
    model = jboost.auto_fit(X, Y, time_limit=limit, n_jobs=1)
    assert model.report.out_of_time and 0.7 * limit <= now.value <= 1.15 * limit
    assert np.std(np.asarray(jboost.predict(model, X)) - Y) < (0.6 if limit > 5 else 1) * Y.std()


def test_the_clock_stands_still_while_compiling(monkeypatch):
    now = types.SimpleNamespace(perf_counter=lambda: now.value, value=0)
    monkeypatch.setattr(clock, "time", now)
    watch = clock.Clock(10)
    with watch.watching_compiles():
        now.value = 2
        clock.on_compile.get()()
        now.value = 50
    now.value = 53
    assert watch.seconds() == 5


def test_the_classifier_passes_on_class_weights_offsets_and_constraints():
    labels, offsets = np.where(Y > 1, "rare", "usual"), X[:, 1]
    options = dict(
        effort="fast", folds=2, eval_metric="auc", monotone_constraints=[1], interaction_constraints=[[0, 1]]
    )
    classifier = jboost.sklearn.JBoostAutoClassifier(class_weight={"rare": 4}, **options)
    classifier.fit(X, labels, base_margin=offsets)
    model = jboost.auto_fit(X, labels, sample_weight=np.where(Y > 1, 4, 1), base_margin=offsets, **options)
    assert classifier.report_.members == model.report.members
    expected = jboost.predict(model, X, base_margin=offsets)
    np.testing.assert_allclose(classifier.predict_proba(X, base_margin=offsets)[:, 1], expected, atol=1e-6)
    np.testing.assert_array_equal(classifier.apply(X[:3]), jboost.predict(model, X[:3], output="leaf"))


def test_the_estimators(model, tmp_path):
    base = pytest.importorskip("sklearn.base")
    regressor = base.clone(jboost.sklearn.JBoostAutoRegressor(effort="fast")).fit(X, Y)
    np.testing.assert_array_equal(regressor.predict(X), jboost.predict(model, X))
    labels = np.where(Y > 0, "up", "down")
    classifier = jboost.sklearn.JBoostAutoClassifier(effort="fast", folds=3, random_state=1).fit(X, labels)
    assert classifier.score(X, labels) > 0.85 and classifier.report_.classes == ("down", "up")
    jboost.save(classifier, tmp_path / "model.json")
    (loaded := jboost.sklearn.JBoostClassifier()).load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(X), classifier.predict(X))
    for fitted in regressor, classifier:
        fitted.save_model(tmp_path / "model.json")
        (loaded := type(fitted)()).load_model(tmp_path / "model.json")
        np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X), strict=True)
        assert loaded.report_ == fitted.report_ and loaded.n_features_in_ == X.shape[1]
    with pytest.raises(ValueError, match="a classifier saved it"):
        regressor.load_model(tmp_path / "model.json")
