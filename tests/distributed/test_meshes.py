"""The ways to bring a mesh, and what runs on one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, make_table, member
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from sharding_cases import FAMILIES, fit_case, mesh_of

import jboost

X, Y = make_table(rows=400, features=5, categories=1000)
PARAMS = jboost.Params(n_rounds=3, max_depth=3, subsample=0.7, max_bin=16)


@pytest.fixture(scope="module", autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(scope="module")
def model(_on_the_cpu):
    return jboost.fit(PARAMS, X, Y)


def on_four(axis_type, *arrays):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    return mesh, *(jax.device_put(x, NamedSharding(mesh, P("data"))) for x in arrays)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_input_brings_its_own_mesh_and_predict_keeps_it(model, axis_type):
    mesh, table, labels = on_four(axis_type, X, Y)
    assert len(jboost.bin_features(table, 16)._matrix.tiles.sharding.device_set) == 4
    assert_same_bits(jboost.fit(PARAMS, table, labels), model)
    for predict in jboost.predict, jax.jit(jboost.predict):
        predictions = predict(model, table)
        assert predictions.sharding.is_equivalent_to(labels.sharding, 1) and predictions.sharding.mesh == mesh
        assert_same_bits(predictions, jboost.predict(model, X))
    leaves = jboost.predict(model, table, output="leaf")
    assert leaves.sharding.is_equivalent_to(table.sharding, 2)
    assert_same_bits(leaves, jboost.predict(model, X, output="leaf"))


def test_explicit_axes_as_the_current_mesh(model):
    mesh, table, labels = on_four(AxisType.Explicit, X, Y)
    expected = np.asarray(jboost.predict(model, X)) - Y

    def residuals(table, labels):
        return jboost.predict(jboost.fit(PARAMS, table, labels), table) - labels

    with jax.set_mesh(mesh):
        found = residuals(table, labels), jax.jit(residuals)(table, labels)
    assert_same_bits(found, (expected, expected))


def test_under_jit_no_rows_cross_between_devices():
    def fit(X, y, mesh=None):
        return jboost.fit(PARAMS, X, y, eval_set=[(X, y)], mesh=mesh)

    table, labels = make_table(rows=40_000, features=5)
    program = jax.jit(lambda X, y: fit(X, y, mesh_of(4))).lower(table, labels).compile()
    exchanged = re.findall(r"= (.*) (?:all-gather|all-to-all|all-reduce|collective-permute)\(", program.as_text())
    assert any("s64" in shape for shape in exchanged) and not re.search("[14]0000", str(exchanged))
    assert_same_bits(program(table, labels), fit(table, labels))


def test_two_axes_divide_members_and_rows():
    mesh = jax.make_mesh((2, 2), ("members", "rows"), devices=jax.devices("cpu"))
    grid = jboost.grid(PARAMS, learning_rate=[0.1, 0.5], max_depth=[1, 2, 3])
    sweep = jax.jit(jax.vmap(lambda params: jboost.fit(params, X[:399], Y[:399], mesh=mesh))).lower(grid).compile()
    assert re.search(r"s64\[3,\d+,\d+,2\]\S* all-reduce", sweep.as_text())  # three members' histograms, not six
    assert_same_bits(member(sweep(grid), 5), jboost.fit(PARAMS.replace(eta=0.5), X[:399], Y[:399]))


def test_gradients_are_those_of_one_device():
    def loss(weights, rate, mesh):
        model = jboost.fit(PARAMS.replace(eta=rate), X, Y, sample_weight=weights, mesh=mesh)
        return jnp.mean((jboost.predict(model, X) - Y) ** 2)

    gradients = jax.jit(jax.grad(loss, (0, 1)), static_argnums=2)
    for found, expected in zip(*(gradients(np.ones(400, np.float32), 0.3, mesh) for mesh in (mesh_of(3), None))):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-8)


def test_steps_and_init_model_on_sharded_bins(model):
    bins = jboost.bin_features(X, 16, mesh=mesh_of(3))
    state = jboost.init(PARAMS.replace(n_rounds=1), bins, Y)
    state, _ = jboost.step(state, bins, Y)
    more = PARAMS.replace(n_rounds=2)
    assert_same_bits(jboost.fit(more, bins, Y, init_model=state.model), model)
    assert_same_bits(jboost.fit(more, X, Y, init_model=state.model, mesh=mesh_of(3)), model)
    with pytest.raises(ValueError, match="binned for other devices"):
        jboost.fit(PARAMS, bins, Y, mesh=mesh_of(2))


def test_cross_validation_on_sharded_bins():
    found, expected = (
        jboost.cross_validate(PARAMS, jboost.bin_features(X, 16, mesh=mesh), Y, 2) for mesh in (mesh_of(3), None)
    )
    assert_same_bits(found, expected)


def test_fewer_rows_than_devices_on_the_reference_kernels():
    params = PARAMS.replace(subsample=1)
    found = jboost.fit(params, X[:3], Y[:3], mesh=mesh_of(4), backend="reference")
    np.testing.assert_allclose(found.leaf_values, jboost.fit(params, X[:3], Y[:3]).leaf_values, atol=1e-6)


def test_bad_input():
    with pytest.raises(ValueError, match="y has nan in row 399"):
        jboost.fit(PARAMS, X, np.append(Y[:-1], [np.nan]), mesh=mesh_of(3))
    with pytest.raises(TypeError, match="mesh must be a jax.sharding.Mesh"):
        jboost.fit(PARAMS, X, Y, mesh=jax.devices())


def test_running_out_of_memory_says_how_much_was_needed(monkeypatch):
    monkeypatch.setattr("jboost._train.runner.memory.ALWAYS_ALLOWED", 2**64)
    with pytest.raises(MemoryError, match=r"(?s)ran out of memory.*\d.*To need less"):
        jboost.fit(PARAMS.replace(n_rounds=2**30, num_parallel_tree=2**16), X, Y)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_mesh_of_one_gpu(family):
    if jax.default_backend() != "gpu":
        pytest.skip("needs an NVIDIA GPU")
    with jax.default_device(jax.devices("gpu")[0]):
        assert_same_bits(fit_case(family, mesh=mesh_of(1, "gpu"), backend="tuned"), fit_case(family))
