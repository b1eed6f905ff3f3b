"""Every member of a sweep is the single fit, bit for bit."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, compilations, make_table, member

import jboost
from jboost._kernels.backend import choose_backend

X, SCORE = make_table(rows=200, features=4, categories=1000)
Y = np.float32(SCORE > 0)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X)).astype(np.float32)
BASE = jboost.Params(
    objective="binary:logistic", n_rounds=6, max_depth=2, max_leaves=12, grow_policy="lossguide", max_bin=16
).replace(subsample=0.9, base_score=0.4, min_child_weight=0.5)
AXES = dict(max_depth=[2, 5], max_leaves=[5, 12], n_rounds=[4, 6], learning_rate=[0.1, 0.5], seed=[0, 7])
NUMBERS = dict(
    learning_rate=[0.1, 0.3, 0.9],
    reg_lambda=[0, 1, 5],
    reg_alpha=[0.5, 0, 0.1],
    gamma=[0, 0.5, 2],
    min_child_weight=[3, 0, 1],
    max_delta_step=[0, 0.5, 1],
    subsample=[1, 0.5, 0.8],
    colsample_bytree=[0.8, 1, 1],
    colsample_bylevel=[1, 0.5, 1],
    colsample_bynode=[1, 1, 0.5],
    scale_pos_weight=[1, 2, 0.5],
    base_score=[0.5, 0.3, 0.6],
)


def fit(params, X=X, y=Y, weights=WEIGHTS, key=None):
    return jboost.fit(params, X, y, sample_weight=weights, key=key)


fit_grid = jax.jit(jax.vmap(fit, (0, None)))


def test_a_grid_of_sizes_gives_the_bits_of_single_fits(tmp_path):
    sizes = dict(max_depth=2, max_leaves=12, n_rounds=6)
    models = fit_grid(jboost.grid(BASE, **AXES), X)
    predictions = jax.vmap(jboost.predict, (0, None))(models, X)
    assert len(np.unique(predictions, axis=0)) == 24  # at depth 2, neither limit on leaves is reached
    for i, values in enumerate(itertools.product(*AXES.values())):
        if (changes := dict(zip(AXES, values))).items() >= sizes.items():
            single = fit(BASE.replace(**changes))
            assert_same_bits(predictions[i], jboost.predict(single, X))
            assert jboost.dump(member(models, i)) == jboost.dump(single)
            jboost.save(member(models, i), tmp_path / "member.json")
            assert jboost.dump(jboost.load(tmp_path / "member.json")) == jboost.dump(single)


def test_a_member_that_is_limited_by_leaves_and_rounds():
    changes = dict(max_depth=5, max_leaves=5, n_rounds=4, learning_rate=0.5, seed=7)
    index = list(itertools.product(*AXES.values())).index(tuple(changes.values()))
    model, single = member(fit_grid(jboost.grid(BASE, **AXES), X), index), fit(BASE.replace(**changes))
    assert model.n_rounds == 4 and not model.leaf_values[4:].any() and not model.leaf_values[..., 9:].any()
    assert_same_bits(*((m.leaf_values[:4, ..., :9], m.thresholds[:4, ..., :9]) for m in (model, single)))


def test_new_values_in_a_grid_compile_nothing():
    before = fit_grid(jboost.grid(BASE.replace(reg_lambda=2), **AXES), X)
    others = AXES | dict(max_depth=(5, 1), n_rounds=np.array([6, 3]), learning_rate=jnp.array([1, 2]), seed=[8, 9])
    with compilations() as compiled:
        after = fit_grid(jboost.grid(BASE.replace(reg_lambda=3), **others), X)
    assert not compiled
    assert after.n_rounds[0] == 6 and before.n_rounds[0] == 4


@pytest.mark.filterwarnings("ignore:No tree split")
def test_nested_members_over_data_sets_labels_weights_numbers_and_keys_in_batches(recompile):
    rng = np.random.default_rng(1)
    tables = np.stack([X, X[::-1] ** 2])
    labels, weights = np.stack([Y, 1 - Y]), rng.integers(0, 3, (2, len(X))).astype(np.float32)
    numbers = {name: np.float32(values) for name, values in NUMBERS.items()}
    keys = jax.random.split(jax.random.key(0), 3)

    def one(table, y, weights, numbers, key):
        return fit(BASE.replace(**numbers), table, y, weights, key)

    members = itertools.product(range(2), range(2), range(3))
    singles = {(i, j, k): one(tables[i], labels[j], weights[j], member(numbers, k), keys[k]) for i, j, k in members}
    device = choose_backend("tuned").device
    recompile(device, "budget", device.budget._replace(batch_bytes=1))  # one tree at a time
    sweep = jax.vmap(one, (None, None, None, 0, 0))
    sweep = jax.vmap(jax.vmap(sweep, (None, 0, 0, None, None)), (0, None, None, None, None))
    models = jax.device_get(jax.jit(sweep)(tables, labels, weights, numbers, keys))
    for index, single in singles.items():
        assert_same_bits(member(models, index), jax.device_get(single))


def test_members_share_the_bins_and_each_launch_and_histograms_stay_within_their_budget():
    rows, features = 1003, 64
    bins = jax.eval_shape(jboost.bin_features, jax.ShapeDtypeStruct((rows, features), jnp.float32))
    y = jax.ShapeDtypeStruct((rows,), jnp.float32)

    def program(members):
        sweep = jax.vmap(lambda rate, bins, y: jboost.fit({"eta": rate}, bins, y), (0, None, None))
        return str(jax.make_jaxpr(sweep)(jnp.ones(members), bins, y))

    def shapes(program, dtype):
        return {tuple(map(int, found.split(","))) for found in re.findall(rf":{dtype}\[([\d,]+)\]", program)}

    few, many = program(2), program(20_000)
    assert few.count("ffi_call") == many.count("ffi_call") > 0
    assert max(np.prod(shape) for shape in shapes(few, "u8")) == rows * features
    batch_bytes = choose_backend("tuned").device.budget.batch_bytes
    pools = [shape for shape in shapes(many, "i64") if features * 256 in shape]
    assert pools and 8 * max(map(np.prod, pools)) <= batch_bytes < 20_000 * features * 256 * 16 * 32


def test_grid_lists_every_combination_with_the_last_axis_fastest():
    params = jboost.grid({"objective": "reg:tweedie", "gamma": 2}, eta=[0.25, 0.5], tweedie_variance_power=[1, 1.5])
    expected = jboost.Params(objective="reg:tweedie", gamma=2)
    for i, (rate, power) in enumerate(itertools.product([0.25, 0.5], [1, 1.5])):
        assert member(params, i) == expected.replace(eta=rate, tweedie_variance_power=power)
    assert params.replace(reg_alpha=3).reg_alpha.tolist() == [3] * 4
    rates = jboost.grid(expected, eta=[jboost.PerRound([1, 2]), jboost.PerRound([3, 4])]).learning_rate
    assert rates.values.tolist() == [[1, 2], [3, 4]]
    losses = [jboost.objectives.get("reg:pseudohubererror", huber_slope=slope) for slope in (1, 2)]
    assert jboost.grid({}, objective=losses).objective.huber_slope.tolist() == [1, 2]
    derivatives = jax.grad(lambda rates: jboost.grid({}, eta=rates, gamma=[0, 1, 2]).learning_rate.sum())(jnp.ones(2))
    assert derivatives.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({}, "at least one list"),
        ({"eta": 0.1}, "a list of values for learning_rate, but got 0.1"),
        ({"eta": []}, "a list of values for learning_rate"),
        ({"eta": {"a": 1}}, "a list of values for learning_rate"),
        ({"eta": [0.1, -1]}, "learning_rate must be finite and at least 0, but is -1"),
        ({"eta": [[0.1, 0.2], [0.3, 0.4]]}, "learning_rate has the batch shape (2, 2)"),
        ({"max_depth": [2, 2.5]}, "but is 2.5"),
        ({"max_bin": [16, 32]}, "max_bin is static"),
        ({"objective": ["reg:gamma", "reg:tweedie"]}, "objective is static"),
        ({"quantile_alpha": [0.5, [0.1, 0.9]]}, "quantile_alpha must have one shape in all members"),
        ({"max_delta_step": [None, 1]}, "cannot sweep None"),
        ({"max_dept": [1, 2]}, "Did you mean 'max_depth'?"),
        ({"verbosity": [1, 2]}, "verbosity has no effect"),
        ({"eta": [1, 2], "n_jobs": [1, 2]}, "nthread is static"),
    ],
)
def test_bad_axes(axes, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        jboost.grid({}, **axes)


def test_a_grid_is_no_single_fit_and_no_start_for_another():
    params = jboost.grid(BASE, eta=[0.1, 0.2])
    with pytest.raises(ValueError, match="learning_rate must be one number in a single fit"):
        fit(params)
    with pytest.raises(ValueError, match="Give all the axes to one call"):
        jboost.grid(params, gamma=[0, 1])
