"""`jax.export` of the reference path."""

import re

import jax
import numpy as np
from helpers import assert_same_bits, make_table

import jboost

X, Y = make_table(rows=100, features=3)
PARAMS = jboost.Params(n_rounds=3, max_depth=2, subsample=0.8)
PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
    assert exported.platforms == PLATFORMS
    assert set(re.findall(r"custom_call @(\w+)", exported.mlir_module())) <= {"shape_assertion"}
    return exported


def test_fit_and_predict_lower_for_every_platform_and_run():
    def fit(rate, X, y):
        return jboost.fit(PARAMS.replace(eta=rate), X, y, backend="reference", on_error="nan")

    exported = export(fit, np.float32(0.1), X, Y)
    model = exported.call(np.float32(1), X, Y)
    predictions = export(lambda X: jboost.predict(model, X, backend="reference"), X).call(X)
    assert_same_bits(predictions, jboost.predict(model, X))
    assert np.mean((predictions - Y) ** 2) < 0.6 * Y.var()
    assert np.isnan(exported.call(np.float32(-1), X, Y).leaf_values).all()


def test_predict_takes_any_number_of_rows():
    from forests import random_model, random_rows

    model, shape = random_model(0, trees=(3, 2, 1)), jax.export.symbolic_shape("rows, 5")
    exported = export(lambda X: jboost.predict(model, X, backend="reference"), jax.ShapeDtypeStruct(shape, "float32"))
    for rows in (random_rows(0, 1), random_rows(1, 50)):
        assert_same_bits(exported.call(rows), jboost.predict(model, rows))
