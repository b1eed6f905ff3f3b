"""Stored models with each part that format 2 added. Those of `auto_fit` have tests of their own."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_bits
from model_files import FIXTURES

import jboost

FOLDER = FIXTURES / "format-2"
PARTS = {
    "vector": ['"vector_leaves"'],
    "linear": ['"vector_leaves"', '"linear"', '"terms"'],
    "ranker": ['"lambdarank_unbiased"'],
    "lightgbm": ['"exact_thresholds"', '"zero_is_missing"'],
    "dates": ['"knots"', '"times"'],
}


def table_of(name, rows):
    X = np.array(rows, np.float64)
    if name != "dates":
        return X
    return pd.DataFrame({"when": pd.to_datetime(1.7e9 + 900 * X[:, 0], unit="s", utc=True), "id": 1e15 + 8 * X[:, 1]})


@pytest.mark.parametrize("name", PARTS)
def test_files_and_pickles_open_and_save_again(name, tmp_path):
    expected, text = json.loads((FOLDER / "expected.json").read_text()), (FOLDER / f"{name}.json").read_text()
    assert json.loads(text)["version"] == 2 and all(part in text for part in PARTS[name])
    model, unpickled = jboost.load(FOLDER / f"{name}.json"), pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    for own in model, unpickled:
        margins = jboost.predict(own, table_of(name, expected["X"]), output="margin")
        np.testing.assert_allclose(margins, expected[name], rtol=1e-6, atol=1e-7)
    jboost.save(model, tmp_path / "again.json")
    assert_same_bits(jboost.load(tmp_path / "again.json"), model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["trees"][0]["value"].pop(), "value"),
        (lambda file: file.pop("vector_leaves"), "trees"),
        (lambda file: file["trees"][0]["linear"][0]["slope"].pop(), "slope"),
        (lambda file: file["trees"][0]["linear"][0]["feature"].__setitem__(0, 99), "feature"),
        (lambda file: file["room"].update(terms=0), "terms"),
    ],
)
def test_damage_to_vector_and_linear_leaves_is_named(change, message, tmp_path):
    change(file := json.loads((FOLDER / "linear.json").read_text()))
    (path := tmp_path / "damaged.json").write_text(json.dumps(file))
    with pytest.raises(ValueError, match=message):
        jboost.load(path)
