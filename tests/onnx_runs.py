"""Runs an exported model in ONNX Runtime, on inputs that are made as the manual says."""

import datetime

import numpy as np
import pandas as pd
import pytest

import jboost

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))


def session_of(model, folder, **options):
    jboost.to_onnx(model, path := folder / "model.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings)


def as_double(value):
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1970, 1, 1), value)
    if isinstance(value, datetime.datetime):
        value -= datetime.datetime(1970, 1, 1, tzinfo=value.tzinfo and datetime.UTC)
    if isinstance(value, pd.Timedelta):
        return value / pd.Timedelta(seconds=1)
    return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)


def inputs_of(session, X):
    if not isinstance(X, pd.DataFrame):
        return {"X": np.float64(X.toarray() if hasattr(X, "toarray") else X)}
    inputs = {}
    for own in session.get_inputs():
        convert, absent, dtype = (str, "", object) if own.type == "tensor(string)" else (as_double, np.nan, float)
        inputs[own.name] = np.array([absent if pd.isna(x) else convert(x) for x in X[own.name]], dtype)[:, None]
    return inputs


def assert_onnx_agrees(model, X, folder):
    """Both add float32 leaves, but in their own orders. A row in another leaf would differ by far more."""
    session = session_of(model, folder)
    values, margins = session.run(None, inputs := inputs_of(session, X))
    expected = np.asarray(jboost.predict(model, X, output="margin"))
    np.testing.assert_allclose(margins, expected, rtol=1e-5, atol=1e-5, strict=True)
    np.testing.assert_allclose(values, np.asarray(jboost.predict(model, X)), rtol=1e-5, atol=1e-5, strict=True)
    for rows in 0, 1:
        found = session.run(None, {name: x[:rows] for name, x in inputs.items()})[0]
        np.testing.assert_allclose(found, values[:rows], rtol=1e-5, atol=1e-5, strict=True)
