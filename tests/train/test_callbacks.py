"""Callbacks, printed scores, and where a fit runs."""

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, compilations, import_xgboost, make_table

import jboost

X, Y = make_table()
PARAMS = jboost.Params(n_rounds=25, max_depth=3, subsample=0.8)
SETS = {"valid": make_table(1)}


def test_a_callback_sees_every_round_can_stop_and_compiles_nothing():
    whole, seen = jboost.fit(PARAMS, X, Y, eval_set=SETS), []
    with compilations() as compiled:
        callbacks = [lambda round, scores: round == 11, lambda *given: seen.append(given)]
        stopped = jboost.fit(PARAMS, X, Y, eval_set=SETS, callbacks=callbacks)
    assert not compiled
    curve = whole.history["valid"]["rmse"].tolist()
    assert seen == [(round, {"valid": {"rmse": curve[round]}}) for round in range(12)]
    shorter = jboost.fit(PARAMS.replace(n_rounds=12), X, Y, eval_set=SETS, capacity=25)
    assert_same_bits(jax.tree.leaves(stopped), jax.tree.leaves(shorter))


def test_a_stopped_fit_leaves_a_checkpoint_that_goes_on(tmp_path):
    checkpoint = jboost.Checkpoint(tmp_path / "progress.npz", every=10)
    assert jboost.fit(PARAMS, X, Y, checkpoint=checkpoint, callbacks=lambda round, _: round == 14).n_rounds == 15
    assert_same_bits(jboost.fit(PARAMS.replace(n_jobs=1), X, Y, checkpoint=checkpoint), jboost.fit(PARAMS, X, Y))


def test_a_number_as_progress_prints_lines(capsys):
    curve = jboost.fit(PARAMS, X, Y, eval_set=SETS, progress=10).history["valid"]["rmse"]
    assert capsys.readouterr() == ("".join(f"[{i}]\tvalid-rmse:{curve[i]:.6g}\n" for i in (0, 10, 20, 24)), "")


def test_what_cannot_be_called_back():
    with pytest.raises(TypeError, match="cannot take them under jit"):
        jax.jit(lambda y: jboost.fit(PARAMS, X, y, callbacks=[lambda *_: None]))(Y)
    with pytest.raises(TypeError, match=r"must take \(round, scores\)"):
        jboost.fit(PARAMS, X, Y, callbacks=[lambda env: None])
    own = import_xgboost().callback
    for callback in own.EarlyStopping(rounds=2), own.LearningRateScheduler(lambda _: 0.1):
        with pytest.raises(TypeError, match="Use early_stopping_rounds, a schedule"):
            jboost.fit(PARAMS, X, Y, eval_set=SETS, callbacks=[callback])


def test_optunas_callback_for_xgboost_prunes():
    import_xgboost()
    optuna, integration = map(pytest.importorskip, ("optuna", "optuna_integration.xgboost"))
    curve = jboost.fit(PARAMS, X, Y, eval_set=SETS).history["valid"]["rmse"].tolist()

    def objective(trial):
        jboost.fit(PARAMS, X, Y, eval_set=SETS, callbacks=[integration.XGBoostPruningCallback(trial, "valid-rmse")])

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=(curve[2] + curve[3]) / 2))
    study.optimize(objective, n_trials=1)
    assert study.trials[0].state.name == "PRUNED" and study.trials[0].intermediate_values == dict(enumerate(curve[:4]))


def test_device_places_the_work():
    first, second = jax.devices("cpu")[:2]
    params, table = PARAMS.replace(device="cpu:1"), jax.device_put(X, first)
    model = jboost.fit(params, table, Y, eval_set=(table, Y))
    results = model, jboost.fit(params, X, Y, init_model=model), jboost.cross_validate(params, table, Y, 2)
    assert {device for x in jax.tree.leaves(results) for device in x.devices()} == {second}
    assert_same_bits(model, jboost.fit(PARAMS, table, Y, eval_set=(table, Y)))
    if jax.default_backend() == "gpu":
        assert jboost.fit(PARAMS.replace(device="cuda"), table, Y).intercept.devices() == {jax.devices()[0]}
    for absent in ["cpu:99"] + ["cuda"] * (jax.default_backend() != "gpu"):
        for fit in jboost.fit, jax.jit(jboost.fit), jboost.cross_validate:
            with pytest.raises(ValueError, match=f"device is '{absent}', but JAX has only"):
                fit(PARAMS.replace(device=absent), X, Y)


def test_nthread_reaches_every_kernel(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    with jax.default_device(jax.devices("cpu")[0]):
        for given, limit in (1, 1), (-1, 0):
            program = jax.jit(jboost.fit).lower(PARAMS.replace(n_jobs=given), X, Y).as_text()
            assert program.count("@jboost_cpu") == program.count(f"max_threads = {limit} ") > 5


def test_depth_0_is_no_limit():
    rows, y = np.arange(40.0)[:, None], 1.3 ** np.arange(40)
    exact = dict(max_depth=0, learning_rate=1, reg_lambda=0, base_score=0)
    booster = import_xgboost().train(exact, import_xgboost().DMatrix(rows, y), 1)
    found = jboost.predict(jboost.fit(exact | {"n_rounds": 1}, rows, y), rows)
    np.testing.assert_allclose(found, booster.inplace_predict(rows), rtol=1e-3)
