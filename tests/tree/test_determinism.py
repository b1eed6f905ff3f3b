"""The same fit gives the same bits, however it is run."""

import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, compilations, labels_for, make_table, member

import jboost

X, SCORE = make_table(rows=30_000, categories=1000)  # enough rows for several threads
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X)).astype(np.float32)
SAMPLED = dict(
    n_rounds=6, subsample=0.8, colsample_bytree=0.9, colsample_bylevel=0.9, colsample_bynode=0.8, reg_alpha=0.1
)
CASES = {
    "binary:logistic": dict(max_depth=0, max_leaves=20, grow_policy="lossguide", max_delta_step=0.9),
    "multi:softprob": dict(max_depth=4, num_parallel_tree=2),
}


def fit(objective, **changes):
    y, params = labels_for(objective, SCORE)
    return jboost.fit(
        params | SAMPLED | CASES[objective] | changes, X, y, sample_weight=WEIGHTS, eval_set=[(X[:999], y[:999])]
    )


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_repeated_jitted_and_as_a_member(objective):
    expected = fit(objective)
    assert_same_bits(fit(objective), expected)
    assert_same_bits(jax.jit(lambda: fit(objective))(), expected)  # everything closed over, and open to folding
    members = jax.vmap(jax.jit(lambda rate, seed: fit(objective, eta=rate, seed=seed)))(
        jnp.array([0.1, 0.3, 0.5]), jnp.array([4, 0, 0])
    )
    assert_same_bits(member(members, 1), expected)
    assert_same_bits(member(members, 0), fit(objective, eta=0.1, seed=4))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux to limit the cores")
@pytest.mark.parametrize(
    ("setup", "name"),
    [
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "one core"),
        ("os.environ.update(NPROC='7', PJRT_NPROC='7', JAX_ENABLE_X64='1')", "seven threads, x64"),
    ],
)
def test_any_number_of_threads(setup, name):
    script = f"import os, pickle, sys; {setup}; import test_determinism as t; "
    script += "pickle.dump(t.fit('binary:logistic'), sys.stdout.buffer)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], env=environment, stdout=subprocess.PIPE, check=True
    )
    assert_same_bits(pickle.loads(result.stdout), fit("binary:logistic"))


def test_a_new_number_compiles_nothing():
    fit("binary:logistic")
    for value in (2, 2.0, np.float64(2), np.float32(2), jnp.float32(2), "2"):
        with compilations() as compiled:
            fit(
                "binary:logistic",
                reg_lambda=value,
                gamma=value,
                max_delta_step=value,
                subsample=1,
                seed=3,
                scale_pos_weight=value,
            )
        assert not compiled


def test_continuing_gives_the_bits_of_one_long_fit():
    y, params = labels_for("multi:softprob", SCORE)
    params |= SAMPLED | CASES["multi:softprob"]
    options = dict(sample_weight=WEIGHTS, eval_set=[(X[:999], y[:999])])
    first = jboost.fit(params | {"n_rounds": 2}, X, y, **options)
    for table in (X, jboost.bin_features(X, sample_weight=WEIGHTS)):
        assert_same_bits(
            jboost.fit(params | {"n_rounds": 4}, table, y, init_model=first, **options), fit("multi:softprob")
        )
    with pytest.raises(ValueError, match="no cut of these bins"):
        jboost.fit(
            params | {"n_rounds": 4},
            jboost.bin_features(X + 1e-3, sample_weight=WEIGHTS),
            y,
            init_model=first,
            **options,
        )


def test_steps_in_a_scan_give_the_bits_of_fit():
    y, params = labels_for("binary:logistic", SCORE)
    bins, eval_set = jboost.bin_features(X, sample_weight=WEIGHTS), [(X[:999], y[:999])]
    state = jboost.init(params | SAMPLED | CASES["binary:logistic"], bins, y, sample_weight=WEIGHTS, eval_set=eval_set)
    state, info = jax.lax.scan(
        lambda state, _: jboost.step(state, bins, y, WEIGHTS, eval_set=eval_set), state, length=6
    )
    assert_same_bits(state.model, fit("binary:logistic"))
    assert_same_bits(info.scores, state.model.history)
    assert info.round.tolist() == list(range(6)) and info.done.tolist() == [False] * 5 + [True]
    # The margins that training has kept are those that predict finds.
    assert_same_bits(state._carry.sums[0] + state.model.intercept[0], jboost.predict(state.model, X, output="margin"))
    with pytest.raises(ValueError, match="All 6 rounds are grown"):
        jboost.step(state, bins, y, WEIGHTS, eval_set=eval_set)
