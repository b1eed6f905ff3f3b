"""jboost under JAX's own checks and tools."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_same_bits, make_table

import jboost

X, Y = make_table(missing=0)
PARAMS = jboost.Params(n_rounds=4, max_depth=2)


@pytest.mark.parametrize("mode", [jax.debug_nans, jax.debug_infs, lambda _: jax.transfer_guard("disallow")])
def test_a_healthy_fit_passes(mode):
    table, y = jnp.asarray(X), jnp.asarray(Y)

    def everything():
        def fit(table, y):
            return jboost.fit(PARAMS, table, y, eval_set=(table, y))

        bins, model = jboost.bin_features(table), fit(table, y)
        state, _ = jboost.step(jboost.init(PARAMS, bins, y), bins, y)
        stopped = jboost.fit(PARAMS.replace(early_stopping_rounds=1), table, y, eval_set=(table, -Y))
        return (
            model,
            jax.jit(fit)(table, y),
            stopped,
            jboost.predict(state.model, table),
            jboost.shap_values(model, table),
        )

    with mode(True):
        found = everything()
    assert_same_bits(found, everything())


@pytest.mark.parametrize(
    "leaf",
    [
        lambda x: None,
        lambda x: "text",
        lambda x: 0.5,
        lambda x: jax.ShapeDtypeStruct(np.shape(x), "f"),
        lambda x: np.zeros(np.shape(x), jax.dtypes.float0),
    ],
)
def test_repr_takes_any_leaves(leaf):
    bins = jboost.bin_features(X)
    model, state = jboost.fit(PARAMS, X, Y), jboost.init(PARAMS, bins, Y)
    for value in (
        model,
        model.trees,
        state,
        bins,
        jboost.encode(X),
        PARAMS,
        jboost.objectives.from_loss(optax.huber_loss, delta=2.0),
    ):
        assert repr(jax.tree.map(leaf, value)).startswith(type(value).__name__)


def test_nothing_that_is_returned_holds_a_dead_tracer():
    bins = jboost.bin_features(X)

    def first_state(scale):
        def loss(margin, label, shift=0 * scale):
            return functools.reduce(jnp.add, [scaled(margin - label) ** 2, shift])

        scaled = functools.partial(jnp.multiply, scale)
        objective = jboost.objectives.from_loss(loss, inverse_link=lambda margins: margins * scale)
        return jboost.init(PARAMS.replace(objective=objective), bins, Y, optimizer=optax.sgd(scale))

    found, expected = (jboost.step(state, bins, Y)[0].model for state in (jax.jit(first_state)(2.0), first_state(2.0)))
    np.testing.assert_allclose(jboost.predict(found, X), jboost.predict(expected, X), atol=1e-5)


def test_soft_predict_exports_with_symbolic_rows():
    model, rows = jboost.fit(PARAMS, X, Y), jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 6"), jnp.float32)
    soft = jax.jit(lambda rows: jboost.soft_predict(model, rows, temperature=0.1))
    np.testing.assert_allclose(jax.export.export(soft)(rows).call(X[:7]), soft(X[:7]), rtol=1e-6)


def test_exporting_tuned_kernels_names_the_cure():
    model = jboost.fit(PARAMS, X, Y)
    with pytest.raises(ValueError, match="to export, pass backend='reference'"):
        jax.export.export(jax.jit(lambda rows: jboost.predict(model, rows)))(X)
