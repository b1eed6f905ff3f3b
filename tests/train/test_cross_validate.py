"""`cross_validate` against a loop of fits on each fold's own rows, and its folds against scikit-learn's."""

import itertools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, make_table, member
from sklearn import model_selection
from sklearn.metrics import log_loss

import jboost
from jboost._train.folds import read_folds
from jboost._train.progress import ProgressBar
from jboost._train.runner import run

ROWS, ROUNDS, PATIENCE = 120, 12, 2
X, SCORE = make_table(
    rows=ROWS, features=3, categories=4, missing=0
)  # so few categories that every fold has the same cuts
Y = np.float32(SCORE > 0)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, ROWS).astype(np.float32)
GROUPS = np.random.default_rng(0).integers(0, 17, ROWS)
SPLITTER = model_selection.StratifiedKFold(3, shuffle=True, random_state=0)
BASE = jboost.Params(objective="binary:logistic", n_rounds=ROUNDS, max_depth=2, min_child_weight=0.3)
RATES, PATIENCES = np.float32([0.1, 1.5, 1.5]), [PATIENCE, PATIENCE, 0]


def validate(rates):
    params = BASE.replace(learning_rate=rates, early_stopping_rounds=PATIENCES)
    result = jboost.cross_validate(params, X, Y, SPLITTER, sample_weight=WEIGHTS, on_error="nan")
    return result.best_score.sum(), result


@pytest.fixture(scope="module")
def with_gradients():
    """Three members in two batches. It may be traced once only."""
    chex.clear_trace_counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jboost._train.cross_validate.MARGINS_AT_ONCE", 2 * 3 * ROWS)
        yield jax.jit(jax.grad(chex.assert_max_traces(validate, n=1), has_aux=True))


def by_loop(rate):
    """Each fold's scores by round on both sides, and the held-out predictions by round."""
    scores, predictions = np.zeros((2, 3, ROUNDS)), np.zeros((ROUNDS, ROWS))
    for fold, sides in enumerate(SPLITTER.split(X, Y)):
        model = jboost.fit(BASE.replace(eta=rate), X[sides[0]], Y[sides[0]], sample_weight=WEIGHTS[sides[0]])
        for round in range(ROUNDS):
            found = np.asarray(jboost.predict(model, X, n_rounds=round + 1), float)
            scores[:, fold, round] = [log_loss(Y[rows], found[rows], sample_weight=WEIGHTS[rows]) for rows in sides]
            predictions[round, sides[1]] = found[sides[1]]
    return scores, predictions


def test_a_grid_in_batches_matches_a_loop_of_fits(with_gradients):
    _, results = with_gradients(RATES)
    for i, (rate, patience) in enumerate(zip(RATES, PATIENCES)):
        result, (scores, predictions) = member(jax.device_get(results), i), by_loop(rate)
        means = scores[1].mean(axis=0)
        run = next((n for n in range(1, ROUNDS) if patience and n - 1 - means[:n].argmin() == patience), ROUNDS)
        assert (run < ROUNDS) == (i == 1)
        scores[..., run:], best = np.nan, means[:run].argmin()
        np.testing.assert_allclose([result.history[side]["logloss"] for side in ("train", "test")], scores, rtol=1e-5)
        assert result.best_round == best
        np.testing.assert_allclose(result.best_score, means[best], rtol=1e-5)
        np.testing.assert_allclose(result.predictions, predictions[best], atol=1e-6)


def test_the_best_score_has_a_gradient(with_gradients):
    step = np.float32(1e-3)  # too short to change a split here
    up, down = (np.asarray(with_gradients(RATES + s)[1].best_score, float) for s in (step, -step))
    resolution = np.spacing(np.float32(up.max())) / step  # of a difference of float32 scores
    np.testing.assert_allclose(with_gradients(RATES)[0], (up - down) / (2 * step), rtol=2e-3, atol=resolution)


def test_a_bad_member_spoils_only_itself(with_gradients):
    (_, good), (gradients, found) = with_gradients(RATES), with_gradients(RATES * np.float32([1, -1, 1]))
    assert np.isnan(found.best_score[1]) and np.isnan(found.predictions[1]).all() and np.isnan(gradients[1])
    np.testing.assert_array_equal(found.predictions[::2], good.predictions[::2])


def test_queries_stay_whole_and_a_bad_label_raises():
    labels = np.digitize(SCORE, [-0.5, 0.5])
    params = jboost.Params(objective="rank:ndcg", n_rounds=3, max_depth=2, eval_metric="ndcg@3")
    result = jboost.cross_validate(params, X, labels, 3, qid=GROUPS)
    _, held_out = folds_of(3, groups=GROUPS)
    ndcg, predictions = jboost.metrics.get("ndcg@3"), np.asarray(result.predictions)
    expected = [ndcg(predictions, labels, weights, qid=GROUPS) for weights in held_out]
    np.testing.assert_allclose(result.history["test"]["ndcg@3"][:, result.best_round], expected, rtol=1e-6)
    assert result.best_round == np.mean(result.history["test"]["ndcg@3"], axis=0).argmax()
    with pytest.raises(ValueError, match="y has -1 in row 5"):
        jboost.cross_validate(params, X, np.where(np.arange(ROWS) == 5, -1, labels), 3, qid=GROUPS)


def folds_of(folds, labels=Y, groups=None, stratified=False, seed=0):
    groups, key = None if groups is None else jnp.asarray(groups), np.uint32([0, seed])
    return jax.device_get(read_folds(folds, jnp.asarray(labels), groups, stratified, key))


@pytest.mark.parametrize("count", [3, 7])
def test_made_folds_are_as_even_as_scikit_learns(count):
    classes = np.float32(np.digitize(SCORE, [-1, 1]))
    plain, stratified = folds_of(count), folds_of(count, classes, stratified=True)
    grouped = folds_of(count, groups=GROUPS)
    for train, test in (plain, stratified, grouped):
        assert (test.sum(axis=0) == 1).all() and (train == 1 - test).all()
    sizes = [len(test) for _, test in model_selection.KFold(count).split(X)]
    assert sorted(plain[1].sum(axis=1)) == sorted(stratified[1].sum(axis=1)) == sorted(sizes)
    theirs = [classes[test] for _, test in model_selection.StratifiedKFold(count).split(X, classes)]
    for label in range(3):
        assert sorted(stratified[1] @ (classes == label)) == sorted((test == label).sum() for test in theirs)
    members = [set(GROUPS[test > 0]) for test in grouped[1]]
    assert not any(a & b for a, b in itertools.combinations(members, 2)) and np.ptp(list(map(len, members))) <= 1
    for first, options in ((plain, {}), (stratified, dict(stratified=True)), (grouped, dict(groups=GROUPS))):
        np.testing.assert_array_equal(folds_of(count, classes, **options), first)
        assert (folds_of(count, classes, seed=1, **options)[1] != first[1]).mean() > 0.1


def test_given_folds_in_every_form():
    numbers = np.arange(ROWS) % 4 * 2 - 2  # -2, 0, 2, 4
    numbers[numbers < 0] = -1
    pairs = list(model_selection.PredefinedSplit(numbers).split())
    expected = np.array([[np.isin(np.arange(ROWS), side) for side in pair] for pair in pairs])
    masks = [tuple(pair) for pair in expected]
    for folds in (numbers, numbers.tolist(), jnp.asarray(numbers), pairs, iter(pairs), masks, expected):
        np.testing.assert_array_equal(folds_of(folds), expected.swapaxes(0, 1))
    for splitter, groups in ((model_selection.TimeSeriesSplit(4), None), (model_selection.GroupKFold(3), GROUPS)):
        for train, test, pair in zip(*folds_of(splitter, groups=groups), splitter.split(X, Y, groups), strict=True):
            assert (np.flatnonzero(train).tolist(), np.flatnonzero(test).tolist()) == tuple(map(list, pair))
    assert folds_of([([0, 0, 2], [1])])[0][0, :4].tolist() == [2, 0, 1, 0]  # a bootstrap repeats rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(folds=1), "folds must be from 2 to the number of rows, 120, but is 1"),
        (dict(folds=18, groups=GROUPS), "the number of groups, 17, but is 18"),
        (dict(folds=2.5), "folds must be a whole number, each row's fold"),
        (dict(folds="5"), "but is '5'"),
        (dict(folds=[]), "at least one fold"),
        (dict(folds=np.full(ROWS, -1)), "at least one fold"),
        (dict(folds=np.zeros(ROWS, int)), "Each side of fold 0"),
        (dict(folds=np.arange(7)), "each of 120 rows a whole number, but is int64[7]"),
        (dict(folds=[([0], [1]), ([0], [ROWS])]), "Each side of fold 1 must be some row numbers from 0 to 119"),
        (dict(folds=[([0], [1], [2])]), "Fold 0 must be a pair"),
        (dict(folds=GROUPS, groups=GROUPS), "groups applies only"),
        (dict(folds=GROUPS, stratified=True), "stratified applies only"),
        (dict(stratified=True, groups=GROUPS), "and no groups"),
        (dict(groups=GROUPS[:5]), "has shape (5,)"),
        (dict(params=BASE.replace(eta=np.ones((2, 2)))), "one batch axis"),
        (dict(params=BASE.replace(eval_metric=lambda p, y, w: jnp.mean(p - y))), "<lambda> ignores its weights"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        jax.eval_shape(lambda X: jboost.cross_validate(**{"params": BASE, "X": X, "y": Y} | options), X)


def test_an_eager_grid_gives_the_same_bits_in_any_batches_and_chunks_and_shows_its_progress(monkeypatch, capsys):
    whole = validate(RATES)[1]
    monkeypatch.setattr("jboost._train.cross_validate.MARGINS_AT_ONCE", 2 * 3 * ROWS)
    monkeypatch.setattr(run, "CHUNK_SECONDS", 0)
    assert_same_bits(validate(RATES)[1], whole)
    jboost.cross_validate(BASE, X, Y, 3, progress=True)
    assert f"{ROUNDS}/{ROUNDS}" in capsys.readouterr().err


def test_ctrl_c_ends_it_between_two_chunks(monkeypatch):
    rounds = []

    def interrupt(self, done, live, scores):
        rounds.append(done)
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(ProgressBar, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jboost.cross_validate(BASE, X, Y, 3)
    assert rounds == [1, 2]
