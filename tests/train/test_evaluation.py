"""Evaluation sets, history, early stopping, continuing, the progress bar and Ctrl-C."""

import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import STUMP, assert_same_bits, column, import_xgboost, make_table, member
from sklearn.metrics import log_loss, roc_auc_score

import jboost
from jboost._train.runner import run

X, SCORE = make_table(rows=300)
Y = np.float32(SCORE + np.random.default_rng(1).normal(size=300) > 0)
WEIGHTS = np.random.default_rng(2).uniform(0.5, 2, 100).astype(np.float32)
TRAIN, VALID = (X[:200], Y[:200]), (X[200:], Y[200:])
ROUNDS, PATIENCE = 30, 3
SHARED = dict(objective="binary:logistic", max_depth=3, eta=0.4)

rounds_run = []


def count_round():
    rounds_run.append(1)


def brier(preds, labels, weights):
    return jnp.average((preds - labels) ** 2, weights=weights)


def counter(preds, labels, weights):
    if weights is not None:  # one set of the two
        jax.debug.callback(count_round)
    return 0


def fit(valid=VALID, progress=None, **changes):
    """All calls share one program."""
    metrics = ["logloss", brier, counter, "auc"]
    params = SHARED | dict(n_rounds=ROUNDS, eval_metric=metrics, early_stopping_rounds=PATIENCE) | changes
    sets = {"z": (X[:100], Y[:100]), "a": jboost.EvalSet(*valid, sample_weight=WEIGHTS)}
    rounds_run.clear()
    return jax.block_until_ready(jboost.fit(params, *TRAIN, eval_set=sets, progress=progress))


@pytest.fixture(scope="module")
def model():
    return fit()


def test_history_scores_what_predict_gives(model):
    grown = int(model.n_rounds)
    for name, rows, weights in [("z", slice(100), None), ("a", slice(200, None), WEIGHTS)]:
        by_round = [np.float64(jboost.predict(model, X[rows], n_rounds=n + 1)) for n in range(grown)]
        oracles = {"logloss": log_loss, "auc": roc_auc_score}
        oracles["brier"] = lambda y, p, sample_weight: np.average((p - y) ** 2, weights=sample_weight)
        for label, oracle in oracles.items():
            expected = [oracle(Y[rows], preds, sample_weight=weights) for preds in by_round]
            np.testing.assert_allclose(model.history[name][label], expected + [np.nan] * (ROUNDS - grown), rtol=1e-5)


def test_stops_on_the_last_metric_of_the_last_set_and_does_no_more_work():
    model = fit()
    assert model.best_round == np.nanargmax(model.history["a"]["auc"]) > 0
    assert len(rounds_run) == model.n_rounds == model.best_round + 1 + PATIENCE < ROUNDS
    best = jboost.predict(model, VALID[0], n_rounds=model.best_round + 1)
    assert_same_bits(jboost.predict(model, VALID[0]), best)


def test_stops_where_xgboost_does(model):
    xgboost, history = import_xgboost(), {}
    booster = xgboost.train(
        SHARED | {"eval_metric": ["logloss", "auc"], "nthread": 1},
        xgboost.DMatrix(*TRAIN, nthread=1),
        ROUNDS,
        evals=[(xgboost.DMatrix(*VALID, weight=WEIGHTS, nthread=1), "a")],
        evals_result=history,
        early_stopping_rounds=PATIENCE,
        verbose_eval=False,
    )
    assert model.best_round == booster.best_iteration
    for label, scores in history["a"].items():
        np.testing.assert_allclose(model.history["a"][label][: model.n_rounds], scores, rtol=1e-5)


def test_each_member_stops_by_itself_and_the_work_ends_with_the_last():
    rates = np.float32([0.4, 0.05, 1.5])
    members = jax.block_until_ready(jax.vmap(lambda rate: fit(eta=rate))(rates))
    assert len(rounds_run) == members.n_rounds.max() < ROUNDS and len(set(members.n_rounds.tolist())) > 1
    for index, rate in enumerate(rates):
        own, alone = member(members, index), fit(eta=rate)
        for name in "az":  # a user's own sum of floats may be taken in another order under vmap
            np.testing.assert_allclose(own.history[name].pop("brier"), alone.history[name].pop("brier"), rtol=1e-6)
        assert_same_bits(jax.tree.leaves(own), jax.tree.leaves(alone))


def test_bad_values_in_a_set_are_named():
    with pytest.raises(ValueError, match="but a's y has 2 in row 4"):
        fit(valid=(VALID[0], np.where(np.arange(100) == 4, 2, VALID[1])))


@pytest.mark.parametrize(
    ("eval_set", "params", "message"),
    [
        (VALID[0], {}, "must be a list or a dict"),
        ([(*VALID, WEIGHTS)], {}, r"validation_0 must be \(X, y\) or an EvalSet"),
        ([VALID, (X[:0], Y[:0])], {}, "validation_1 must have at least one row"),
        ([(VALID[0], Y)], {}, r"validation_0's y has shape \(300,\), but there are 100 rows"),
        ([(VALID[0], np.zeros((100, 2)))], {}, "but the training labels"),
        (VALID, {"eval_metric": ["auc", "auc"]}, "different names"),
        (VALID, {"eval_metric": lambda preds, labels, weights: preds}, "must return a scalar"),
        (VALID, {"eval_metric": lambda preds, labels: 0}, r"must take \(preds, labels, weights\)"),
    ],
)
def test_bad_sets_and_metrics(eval_set, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jboost.fit(SHARED | params, *TRAIN, eval_set=eval_set)


def test_the_bar_shows_the_latest_scores_and_changes_no_bit(model, capsys, monkeypatch):
    monkeypatch.setattr(run, "CHUNK_SECONDS", 0)
    assert_same_bits(fit(progress=True), model)
    last_line, latest = capsys.readouterr().err.split("\r")[-1], model.history["a"]["auc"][model.n_rounds - 1]
    assert f" {model.n_rounds}/{ROUNDS} " in last_line and f"a auc={latest:.5g}" in last_line


@pytest.mark.parametrize(
    ("progress", "terminal", "delay", "shown"),
    [(None, True, 0, True), (None, False, 0, False), (None, True, 1e9, False), (False, True, 0, False)],
)
def test_by_default_only_a_long_fit_in_a_terminal_has_a_bar(progress, terminal, delay, shown, capsys, monkeypatch):
    monkeypatch.setattr("jboost._train.progress.DELAY_SECONDS", delay)
    monkeypatch.setattr(run, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    fit(progress=progress)
    assert ("jboost" in capsys.readouterr().err) == shown


def test_ctrl_c_is_answered_after_the_round_and_harms_no_later_fit(model, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(run, "CHUNK_SECONDS", 0)  # as if each round were slow

    def read_and_interrupt(*arguments, read=run.LogFormat.read):
        status, outcomes = read(*arguments)
        if status.round == 2:
            signal.raise_signal(signal.SIGINT)
        return status, outcomes

    monkeypatch.setattr(run.LogFormat, "read", read_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit()
    jax.effects_barrier()
    assert len(rounds_run) == 2
    monkeypatch.undo()
    assert_same_bits(fit(), model)


def scripted(scores, preds, labels, weights):
    """Round n of `halving` predicts 8 - 4 / 2^n, and gets the nth score."""
    return scores[jnp.round(jnp.log2(4 / (8 - preds[0]))).astype(jnp.int32)]


def halving(metric, **options):
    params = STUMP | dict(n_rounds=6, learning_rate=0.5, base_score=0, eval_metric=metric, early_stopping_rounds=2)
    return jboost.fit(params, column(0, 1), [0, 8], eval_set=(column(1), [6]), **options)


def test_predict_stops_at_the_best_round_and_continuing_seeks_a_new_one():
    model = halving("mape")
    np.testing.assert_allclose(model.history["validation_0"]["mape"], [2 / 6, 0, 1 / 6, 1.5 / 6, np.nan, np.nan], 1e-6)
    assert (model.best_round, model.n_rounds, jboost.predict(model, column(1))[0]) == (1, 4, 6)
    longer = halving("mape", init_model=model)
    assert (longer.best_round, longer.n_rounds, jboost.predict(longer, column(1))[0]) == (4, 7, 7.75)
    expected = np.abs(2 - 4 / 2.0 ** np.arange(7)) / 6
    np.testing.assert_allclose(longer.history["validation_0"]["mape"], [*expected, *[np.nan] * 5], 1e-6)


@pytest.mark.parametrize(
    ("scores", "best_round", "n_rounds"),
    [
        ([1, 2, 3, 4, 5, 6], 5, 6),
        ([1, 1, 1, 9, 9, 9], 0, 3),  # a tie is no improvement
        ([1, 0, 2, 0, 0, 9], 2, 5),
        ([np.nan, 1, np.nan, 0, 9, 9], 1, 4),
        ([-np.inf, np.nan, np.inf, np.inf, 0, 0], 2, 5),
    ],
)
def test_a_metric_declares_its_direction_and_nan_is_never_best(scores, best_round, n_rounds):
    function = jax.tree_util.Partial(scripted, np.float32(scores))
    model = halving(jboost.metrics.from_function(function, name="script", maximize=True))
    assert (model.best_round, model.n_rounds) == (best_round, n_rounds)
    np.testing.assert_array_equal(model.history["validation_0"]["script"][:n_rounds], scores[:n_rounds])


def test_a_long_compilation_shows_on_the_bar(capsys, recompile):
    recompile("jboost._train.progress.DELAY_SECONDS", 0)
    for shown in (True, False):
        jboost.fit({"n_rounds": 2}, *TRAIN, progress=True)
        lines = capsys.readouterr().err.split("\r")
        assert any("compiling" in line for line in lines) == shown and "compiling" not in lines[-1]
