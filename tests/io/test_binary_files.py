"""A binary file holds what the JSON one does, and a damaged one gives an error that names the cause."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from fixtures import release_0_2
from helpers import assert_same_bits, make_table
from model_files import FIXTURES, edited, from_document, staircase

import jboost
from jboost._common import limits
from jboost._files.binary import checksum
from jboost._files.formats import owner_of
from jboost._model.model import read_model
from jboost.serving import Predictor
from jboost.sklearn import JBoostClassifier

# The first layout of the binary file, written from the JSON files of the same names in the folder 856ed8c.
STORED = sorted((FIXTURES / "binary-1").glob("*.jboost"))
SETS, LINES, AUTO = (FIXTURES / f"binary-1/{x}.jboost" for x in ("frame-logistic", "dated-linear", "frame-auto-names"))
JSON_FILES = [
    *sorted(FIXTURES.glob("856ed8c/*-*.json")),
    *(FIXTURES / f"format-2/{x}.json" for x in ("vector", "linear")),
]


def stem(path):
    return path.stem


def signed(tensors):
    """Make a file of changed tensors whose checksum holds, so that the later checks must find the damage."""
    tensors = {name: np.ascontiguousarray(x) for name, x in tensors.items() if name != "checksum" and x is not None}
    return safetensors.numpy.save(tensors | {"checksum": np.uint32([checksum(tensors)])})


def changed(sample, name, place, value):
    """Set one entry of a tensor or of the document. Without a place, replace the whole tensor."""
    tensors = safetensors.numpy.load_file(sample)
    if name == "document":
        document = edited(json.loads(tensors[name].tobytes()), place, value)
        tensors[name] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    elif place is None:
        tensors[name] = value
    else:
        tensors[name].flat[place] = value
    return signed(tensors)


@pytest.mark.parametrize("path", JSON_FILES, ids=stem)
def test_both_forms_hold_the_same_model(path, tmp_path):
    jboost.save(model := jboost.load(path), tmp_path / "model.jboost")
    assert "trees.left" in safetensors.numpy.load_file(tmp_path / "model.jboost")
    loaded = jboost.load((tmp_path / "model.jboost").rename(tmp_path / "renamed.json"))
    assert_same_bits(loaded, model)
    assert (loaded.classes, loaded.report) == (model.classes, model.report)


@pytest.mark.parametrize("path", STORED, ids=stem)
def test_a_stored_file_loads(path):
    model, X = jboost.load(FIXTURES / f"856ed8c/{path.stem}.json"), release_0_2.table_of(path.stem)
    assert_same_bits(jboost.load(path), model)
    assert_same_bits(Predictor(path).predict(X), Predictor(model).predict(X))


def test_an_estimator_saves_and_loads_it(tmp_path):
    X, y = make_table()
    saved, path = JBoostClassifier(n_estimators=4, max_depth=3).fit(X, np.where(y > 0, "a", "b")), tmp_path / "m.jboost"
    saved.save_model(path)
    for source in path, path.read_bytes():
        (loaded := JBoostClassifier()).load_model(source)
        assert_same_bits(loaded.model_, saved.model_)
        np.testing.assert_array_equal(loaded.predict(X), saved.predict(X))
    with pytest.raises(ValueError, match="jboost.load"):
        jboost.from_xgboost(path)
    for rounds in 0, 2:
        jboost.save(model := saved.model_.replace(n_rounds=rounds, best_round=rounds - 1), path)
        assert_same_bits(jboost.predict(jboost.load(path), X), jboost.predict(model, X))


def test_the_length_of_a_header_is_no_sign_of_another_library():
    assert {owner_of(start + b'\0\0\0\0\0\0{"') for start in (b"\x80\x04", b"{L", b"  ", b"\n\n")} == {"jboost"}


def test_a_model_that_could_not_be_loaded_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.jboost").write_bytes(b"old")
    model = jboost.load(SETS)
    with pytest.raises(ValueError, match="Cannot save.*is a leaf whose value is NaN"):
        jboost.save(model.replace(leaf_values=model.leaf_values * np.nan), path)
    assert path.read_bytes() == b"old"


def test_depth_has_a_limit(tmp_path, monkeypatch):
    for depth in 50, 51:
        jboost.save(from_document(staircase(depth)), tmp_path / f"{depth}.jboost")
    monkeypatch.setattr(limits, "DEPTH", 50)
    jboost.load(tmp_path / "50.jboost")
    with pytest.raises(ValueError, match="depth of more than 50"):
        jboost.load(tmp_path / "51.jboost")


@pytest.mark.parametrize(
    ("sample", "name", "place", "value", "message"),
    [
        (SETS, "jboost", 0, 2, r"binary layout \[2\].*Upgrade jboost"),
        (SETS, "jboost", None, None, "not a jboost model"),
        (SETS, "document", "version", 99, "format version 99"),
        (SETS, "document", "encoder", 3, "encoder must be an object"),
        (SETS, "document", "features.categorical", [], "has a set of categories, but splits no feature that has any"),
        (SETS, "trees.gain", None, None, "trees.gain is missing"),
        (SETS, "trees.left", None, np.zeros(3), r"trees.left must be int32\[\d+\], but is float64\[3\]"),
        (SETS, "trees.nodes", 1, 0, "tree 1 has no nodes"),
        (SETS, "trees.left", 0, 0, "node 0 of tree 0 has a child that is out of range, or that does not come after"),
        (SETS, "trees.left", 0, -2, "node 0 of tree 0 has a child that is out of range"),
        (SETS, "trees.left", 0, 2**31 - 1, "node 0 of tree 0 has a child that is out of range"),
        (SETS, "trees.left", 0, 3, "node 3 of tree 0 is a shared branch"),
        (SETS, "trees.left", 0, -1, "of tree 0 is a split that no node leads to"),
        (SETS, "trees.feature", 0, 99, "node 0 of tree 0 splits on a feature that is out of range"),
        (SETS, "trees.threshold", slice(None), np.nan, "has a threshold of NaN"),
        (SETS, "trees.value", -1, np.nan, "is a leaf whose value is NaN"),
        (SETS, "trees.set_words", 0, -1, "trees.set_words holds -1"),
        (LINES, "trees.linear.feature", 0, 99, "node 0 of tree 0 has a linear term of a feature that is out of range"),
        (LINES, "trees.linear.slope", None, None, "trees.linear.slope is missing"),
        (AUTO, "encoder.lookups[0].keys", slice(None), 0, r"lookups\[0\].keys must be one or more ascending"),
        (AUTO, "auto.out_of_fold.values", None, None, "auto.out_of_fold.values is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(sample, name, place, value, message, tmp_path):
    (path := tmp_path / "model.jboost").write_bytes(changed(sample, name, place, value))
    with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
        jboost.load(path)


@pytest.mark.parametrize("sample", STORED, ids=stem)
def test_random_damage_is_refused_or_gives_a_sound_model(sample, tmp_path):
    rng, data, path = np.random.default_rng(0), sample.read_bytes(), tmp_path / "model.jboost"
    tensors = safetensors.numpy.load(data)
    for place in rng.integers(len(data), size=100).tolist():
        for damaged in data[:place], data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="Cannot load"):
                jboost.load(path)
    for name in rng.choice([name for name, x in tensors.items() if x.size and x.dtype == np.int32], 100):
        path.write_bytes(changed(sample, name, rng.integers(tensors[name].size), rng.integers(-2, 12)))
        try:
            model = read_model(jboost.load(path))
        except ValueError:
            continue
        trees = model._forest.ensemble
        width = len(model._encoder.columns) if model._encoder else model.n_features
        assert_same_bits(trees.sanitized(width).routes.left, trees.routes.left)


UNDER_A_CAP = """
import resource, sys
from jboost.serving import Predictor
Predictor(sys.argv[1])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26,) * 2)
for path in sys.argv[2:]:
    try:
        Predictor(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_count_that_the_file_cannot_back_is_refused_in_64_mb(tmp_path):
    header = json.dumps({"trees.left": {"dtype": "I32", "shape": [2**30], "data_offsets": [0, 2**32]}}).encode()
    cases = [
        (len(header).to_bytes(8, "little") + header, "cut short or damaged"),
        ((2**32 - 1).to_bytes(8, "little") + header, "cut short or damaged"),
        (changed(SETS, "trees.nodes", slice(None), 2**31 - 1), "trees.left must be"),
        (changed(SETS, "trees.set_words", slice(None), 2**31 - 1), "trees.sets must be"),
        (changed(SETS, "document", "n_rounds", 2**31 - 1), "trees.nodes must be"),
        (changed(SETS, "document", "parallel_trees", 2**31 - 1), "trees.nodes must be"),
        (changed(SETS, "document", "features.count", 2**31 - 1), "features.names must have"),
        (changed(LINES, "trees.linear.feature", None, np.zeros((0, 2**31 - 1), np.int32)), "linear.feature must be"),
    ]
    paths = [tmp_path / f"{number}.jboost" for number in range(len(cases))]
    for path, (data, _) in zip(paths, cases):
        path.write_bytes(data)
    errors = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, SETS, *paths], text=True, timeout=60)
    for error, (_, message) in zip(errors.splitlines(), cases, strict=True):
        assert message in error
