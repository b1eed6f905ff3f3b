"""Damaged files give an error that names the cause, and damaged models are safe to run."""

import contextlib
import dataclasses
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forests import with_routes
from helpers import assert_same_bits
from hypothesis import given, settings, strategies as st
from model_files import FIXTURES, edited, from_document, read_json, staircase, write_json, xgboost_document

import jboost
from jboost._common import limits
from jboost._files import ubjson
from jboost._model.model import read_model, with_padded_trees

OURS = FIXTURES / "format-1.json"
THEIRS = FIXTURES / "xgboost/3.2.0/frame.json"
BINARY = FIXTURES / "xgboost/3.2.0/logistic.ubj"
READERS = {
    OURS: jboost.load,
    THEIRS: jboost.from_xgboost,
    BINARY: jboost.from_xgboost,
    FIXTURES / "xgboost/3.2.0/vector.json": jboost.from_xgboost,
    FIXTURES / "xgboost/1.7.6/dart.json": jboost.from_xgboost,
    FIXTURES / "xgboost/1.7.6/frame.json": jboost.from_xgboost,
}
ENSEMBLE = "learner.gradient_booster.model"
TREE = f"{ENSEMBLE}.trees.0"
SIZES = "learner.learner_model_param"
SEEDED = settings(max_examples=120, derandomize=True, database=None, deadline=None)


def short(value):
    return f"{value.parent.name}-{value.name}" if hasattr(value, "parent") else None


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format", "other", "not a jboost model"),
        ("version", 4, "format version 4.*Upgrade jboost"),
        ("features.knots", [{"column": 0, "values": [2, 1, 0]}], "ascending numbers with 0"),
        ("trees", ..., "trees is missing"),
        ("trees.0", ..., r"trees must have \d+ entries"),
        ("trees.0.left.0", 0, r"trees\[0\] has a cycle"),
        ("trees.0.left.0", 1000, r"node 0 of trees\[0\] has a child 1000, out of range"),
        ("trees.0.left.0", -2, r"trees\[0\].left\[0\] is out of range"),
        ("trees.0.left.0", 1.5, "must be a list of whole numbers"),
        ("trees.0.left.0", 10**30, "that fit in int64"),
        ("trees.0.left", [], "has no nodes"),
        ("trees.0.feature.0", 3, "feature that is out of range: the model has 3"),
        ("trees.0.value.0", ..., r"value must have \d+ entries"),
        ("trees.0.value.0", None, "must be a list of numbers, but its item 0 is None"),
        ("trees.0.value.0", 1e99, "that fit in float32"),
        ("features.categorical", [], "splits on categories, but feature 2 has none"),
        ("features.categorical.0.levels", ["ash"], "names category .* out of range"),
        ("features.names.1", "tree", "holds 'tree' more than once"),
        ("features.count", 10**12, "features.count must be a whole number from 1 to"),
        ("n_rounds", 2**31 - 1, r"trees must have \d+ entries"),
        ("best_round", 99, "best_round must be a whole number from -1 to"),
        ("room.nodes", 10**15, "room.nodes must be"),
        ("objective.settings.num_class", 4, "has 4 outputs, but its trees have 3"),
        ("objective.settings.depth", 4, "Unknown parameter 'depth'"),
    ],
)
def test_a_wrong_value_in_our_file_is_named(path, value, message, scratch):
    with pytest.raises(ValueError, match=f"Cannot load .*model: .*{message}"):
        jboost.load(write_json(scratch, edited(read_json(OURS), path, value)))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version.0", 4, "XGBoost 4 wrote it"),
        ("learner.gradient_booster.name", "gblinear", "its booster is 'gblinear'"),
        ("learner.objective.name", "reg:mine", "its objective, 'reg:mine'"),
        (
            "learner.attributes",
            {"scikit_learn": "{}", "best_iteration": "2"},
            "best_iteration must be a whole number from 0 to 1",
        ),
        ("learner.feature_names.0", ..., "feature_names must have 3 entries"),
        (f"{SIZES}.base_score", "[1,2]", "one for each of 1 outputs"),
        (f"{SIZES}.base_score", "half", "a number or a list"),
        (f"{SIZES}.num_target", "99999999999", "num_target must be"),
        (f"{ENSEMBLE}.trees.0", ..., "num_trees must be the number of trees, 1"),
        (f"{ENSEMBLE}.tree_info.0", 1, r"tree_info\[0\] is out of range"),
        (f"{ENSEMBLE}.iteration_indptr.2", 1, "ascending from 0 to the number of trees"),
        (f"{ENSEMBLE}.cats.enc.2.offsets.1", 99, r"offsets\[1\] is out of range"),
        (f"{TREE}.tree_param.num_nodes", "2000000000", "must have 2000000000 entries, but has 7"),
        (f"{TREE}.left_children.1", 0, "has a cycle"),
        (f"{TREE}.right_children.1", 5, "shared branch"),
        (f"{TREE}.right_children.0", -1, "has a child -1, out of range"),
        (f"{TREE}.split_indices.0", -1, "feature that is out of range"),
        (f"{TREE}.split_conditions.6", np.nan, "leaf whose value is NaN"),
        (f"{TREE}.categories.0", 2**30, r"categories\[0\] is out of range"),
        (f"{TREE}.categories_segments.0", 2, "category sets .* out of range"),
        (f"{TREE}.categories_nodes.0", 6, "splits on categories, but lists none"),
    ],
)
def test_a_wrong_value_in_xgboosts_file_is_named(path, value, message):
    with pytest.raises(ValueError, match=f"Cannot import .*{message}"):
        from_document(edited(read_json(THEIRS), path, value))


@pytest.mark.parametrize("sample", [OURS, THEIRS, BINARY], ids=short)
def test_a_file_that_is_cut_short_says_so(sample, scratch):
    data = sample.read_bytes().rstrip()
    for length in [*range(1, len(data), 97), len(data) - 1]:
        scratch.write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut short"):
            READERS[sample](scratch)


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (jboost.load, b"", "it is empty"),
        (jboost.load, b"x,y\n1,2\n", "not valid JSON"),
        (jboost.load, pickle.dumps({}), "looks like a pickle"),
        (jboost.load, THEIRS.read_bytes(), "jboost.from_xgboost"),
        (jboost.load, BINARY.read_bytes(), "jboost.from_xgboost"),
        (jboost.load, b'["]\\"]",' * 100_000, "nest 100000 deep, but the most is 32"),
        (jboost.from_xgboost, OURS.read_bytes(), "jboost.load"),
        (jboost.from_xgboost, b'[{"nodeid": 0}]', "dump_model"),
        (jboost.from_xgboost, pickle.dumps({}), "If it is a pickle"),
        (jboost.from_xgboost, b"\0\0\0?\3" + bytes(200), "old binary format"),
        (jboost.from_xgboost, b"{i\1a" + b"[" * 100_000, "nest more than 32 deep"),
        (jboost.from_xgboost, b"{i\1a[$d#L\x7f" + bytes(7), "cut short"),
        (jboost.from_xgboost, b"{i\1a[#L\x7f" + bytes(7), "cut short"),
        (jboost.from_xgboost, b"{i\1a[$Z#L\x7f" + bytes(7), "items that take room"),
        (jboost.from_xgboost, b"{i\xff", "expected a length"),
        (jboost.from_xgboost, BINARY.read_bytes() * 2, "more data follows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(read, data, message, scratch):
    scratch.write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read(scratch)


def test_ubjson_is_read_in_the_forms_that_other_writers_choose():
    data = b"{U\1a[TFZCxI\1\0D?\xf8\0\0\0\0\0\0]i\1b{$i#i\1i\1c\xfe}"
    assert ubjson.parse(data) == {"a": [True, False, None, "x", 256, 1.5], "b": {"c": -2}}


def test_a_file_beyond_the_limit_is_neither_read_nor_written(scratch, monkeypatch):
    model = jboost.load(OURS)
    monkeypatch.setattr(limits, "FILE_BYTES", 100)
    for action in lambda: jboost.load(OURS), lambda: jboost.from_xgboost(THEIRS), lambda: jboost.save(model, scratch):
        with pytest.raises(ValueError, match="bytes, but the most is 100"):
            action()


def test_a_small_file_cannot_ask_for_absurd_memory():
    many_outputs = from_document(edited(staircase(1000), f"{SIZES}.num_target", str(limits.OUTPUTS)))
    for padded in (lambda: many_outputs.trees, lambda: jboost.shap_values(many_outputs, [[0.0]])):
        with pytest.raises(ValueError, match="1,048,576 trees padded to 2,001 nodes, .* bytes of memory"):
            padded()
    many_rounds = edited(xgboost_document([-1], [0], copies=1000), f"{SIZES}.num_target", str(limits.OUTPUTS))
    with pytest.raises(ValueError, match="1,048,576,000 trees would take .* bytes of memory"):
        from_document(many_rounds)


def test_categories_have_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 5)
    for sample, message in (OURS, "has 6 categories, but the most is 5"), (THEIRS, "must be from 0 to 4, but is 5"):
        with pytest.raises(ValueError, match=message):
            READERS[sample](sample)


def read_or_refuse(sample, path):
    """Any error but a `ValueError` fails the test, and so does a model that a kernel could not walk as it is."""
    model = None
    with warnings.catch_warnings(), contextlib.suppress(ValueError):
        warnings.filterwarnings("ignore", "This model splits on values nearer to 0")
        model = READERS[sample](path)
    if model is not None:
        read_model(model)
        trees = jax.device_get(model._forest).ensemble
        assert_same_bits(trees.sanitized(model.n_features).routes, trees.routes)
        assert -1 <= int(model.best_round) < int(model.n_rounds) <= model._sizes.rounds


def paths_in(document, path=()):
    """Into the first items of each list only, so that rare fields get their share."""
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document))[:3]:
            yield (*path, key)
            yield from paths_in(document[key], (*path, key))


INTEGERS = st.integers(-3, 9) | st.sampled_from([2**31 - 1, 2**31, -(2**31), 2**63, 10**400])
SCALARS = INTEGERS | INTEGERS.map(str) | st.floats() | st.sampled_from([None, True, "", "nan", "[]", "é", "\udc80"])
VALUES = st.just(...) | SCALARS | st.lists(SCALARS, max_size=3) | st.sampled_from([{}, [[]], [{}], {"name": {}}])


@pytest.mark.parametrize("sample", [sample for sample in READERS if sample.suffix == ".json"], ids=short)
def test_any_wrong_value_is_read_or_refused(sample, scratch):
    document = read_json(sample)

    @SEEDED
    @given(st.sampled_from(list(paths_in(document))), VALUES)
    def check(path, value):
        read_or_refuse(sample, write_json(scratch, edited(document, path, value)))

    check()


@pytest.mark.parametrize("sample", [OURS, THEIRS, BINARY], ids=short)
def test_any_wrong_bytes_are_read_or_refused(sample, scratch):
    data = sample.read_bytes()
    patches = st.binary(max_size=3) | st.sampled_from([bytes([byte]) for byte in b'[]{}"$#-9eLdlUSZ\xff\x7f'])

    @SEEDED
    @given(st.integers(0, len(data)), patches, st.sampled_from([0, 0, 0, 1, -1, 40]))
    def check(start, patch, lost):
        scratch.write_bytes(data[:start] + patch + data[max(start + len(patch) + lost, 0) :])
        read_or_refuse(sample, scratch)

    check()


@pytest.mark.parametrize("layout", [lambda model: model, with_padded_trees], ids=["compact", "padded"])
def test_a_model_edited_by_hand_runs_as_on_the_reference(tuned, layout):
    """The reference clamps its indices, so a kernel that read elsewhere would differ from it, or crash."""
    rng, model = (
        np.random.default_rng(0),
        from_document(xgboost_document([1, 3, 5, -1, -1, -1, -1], list(range(7)), copies=2)),
    )
    everywhere = dict(
        categorical=np.ones((2, 1, 1, 7), bool), categories=rng.integers(1, 2**32, (2, 1, 1, 7, 8), np.uint32)
    )
    model = layout(model._with_forest(jax.device_get(model._forest).padded().replace(**everywhere).compact(2)))
    shape = model._forest.gain.shape
    wild = [-(2**31), -2, -1, 0, 1, 2, 3, 5, 6, 7, 2**31 - 2, 2**31 - 1]
    X = np.float32([np.nan, -np.inf, -1, 0, 1, 31, 32, 2**31, 2**32, np.inf] * 4)[:, None]
    finite = 0
    for _ in range(60):

        def spoil(array):
            return jnp.asarray(np.where(rng.random(array.shape) < 0.2, rng.choice(wild, array.shape), array), jnp.int32)

        routes = model._forest.routes
        routes = routes._replace(
            left=spoil(routes.left),
            feature=spoil(routes.feature),
            categorical=jnp.asarray(rng.random(shape) < 0.3),
            categories=spoil(routes.categories).astype(jnp.uint32),
        )
        broken = dataclasses.replace(
            model,
            _forest=model._forest.replace(**routes._asdict()),
            n_rounds=spoil(model.n_rounds),
            best_round=spoil(model.best_round),
        )
        margins = jboost.predict(broken, X, backend="tuned")
        np.testing.assert_array_equal(margins, jboost.predict(broken, X, backend="reference"))
        finite += np.isfinite(margins).mean()
    assert 10 < finite < 50


def test_a_model_edited_by_hand_to_loop_predicts_nan_and_is_not_saved(scratch):
    model = from_document(staircase(2))
    routes = model._forest.routes
    looping = routes._replace(left=routes.left.at[2].set(1))
    model = with_routes(model, left=looping.left)
    np.testing.assert_array_equal(jboost.predict(model, [[0.0], [5.0]]), [0, np.nan])
    with pytest.raises(ValueError, match="has a cycle"):
        jboost.save(model, scratch)
    with pytest.raises(ValueError, match=r"leaf_values is float32\[1, 2\]"):
        jboost.predict(with_routes(model, values=model._forest.values[..., :2]), [[0.0]])
