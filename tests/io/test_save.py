"""`save` and `load`, and the other ways to store a model."""

import codecs
import dataclasses
import errno
import json
import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures.train_xgboost import frame, table
from helpers import assert_same_bits, column, make_table, member
from model_files import FIXTURES, assert_agree, from_document, read_json, reloaded, staircase

import jboost
from jboost._columns.categories import Categories
from jboost._columns.numbers import Numbers
from jboost._files import json_text
from jboost.objectives import _registry

SAMPLE = FIXTURES / "format-1.json"


@pytest.fixture(scope="module")
def model():
    """Stopped early, so that some rounds and most nodes are empty."""
    X, y = make_table()
    params = {"objective": "reg:pseudohubererror", "huber_slope": 1.7, "n_rounds": 40, "learning_rate": 1, "gamma": 1}
    params |= {"max_depth": 8, "early_stopping_rounds": 2, "eval_metric": ["mae", "rmse"]}
    model = jboost.fit(params, X, y, eval_set={"prüfung": make_table(1)})
    assert 0 < model.best_round + 1 < model.n_rounds < 40
    return model


def test_a_model_comes_back_bit_for_bit(model, tmp_path):
    loaded = reloaded(model, tmp_path)
    assert_same_bits(loaded, model)
    assert loaded.objective == model.objective
    assert np.isnan(loaded.history["prüfung"]["mae"][-1]) and not np.isnan(loaded.history["prüfung"]["mae"][0])
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(loaded))


def test_the_file_is_strict_json_without_the_padding(model, tmp_path):
    jboost.save(model.replace(history={"a": {"b": jnp.array([jnp.inf, -jnp.inf, jnp.nan])}}), tmp_path / "m")
    document = json.loads((tmp_path / "m").read_bytes(), parse_constant=pytest.fail)
    assert document["history"]["a"]["b"][:3] == ["inf", "-inf", "nan"]
    stored = sum(len(tree["left"]) for tree in document["trees"])
    assert stored == int(model.n_rounds + 2 * (model._forest.routes.left >= 0).sum()) < model.leaf_values.size / 20


def test_every_float_reads_back_as_itself():
    bits = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32)
    values = np.concatenate(
        [bits.view(np.float32), np.float32([-0.0, 1e-45]), np.uint32([0x15AE43FD]).view(np.float32)]
    )
    values = values[~np.isnan(values)]
    assert np.float32(json.loads(json_text.encode(values))).tobytes() == values.tobytes()
    assert json_text.encode(np.float32([0.1])) == b"[0.1]\n"


def test_format_1_loads_whole():
    model, expected = jboost.load(SAMPLE), read_json(FIXTURES / "format-1-expected.json")
    X = frame(table())
    assert_agree(jboost.predict(model, X[X.columns[::-1]]), expected["predictions"])
    assert (model.n_rounds, model.best_round) == (expected["n_rounds"], expected["best_round"])
    assert model.objective == jboost.objectives.get("multi:softprob", num_class=3)
    assert_agree(model.history["validation"]["mlogloss"][: model.n_rounds], expected["mlogloss"])
    assert np.isnan(model.history["validation"]["mlogloss"][-1])


def test_format_1_means_what_the_docs_say():
    file, expected = read_json(SAMPLE), read_json(FIXTURES / "format-1-expected.json")
    outputs, parallel = len(file["intercept"]), file["parallel_trees"]

    def value(tree, row):
        node, sets = 0, {split["node"]: split["right"] for split in tree.get("categories", [])}
        while tree["left"][node] != -1:
            split = sum(left != -1 for left in tree["left"][:node])
            x, threshold = row[tree["feature"][split]], np.float32(tree["threshold"][split])
            right = not tree["missing_left"][split] if x != x else x in sets[node] if node in sets else x >= threshold
            node = tree["left"][node] + right
        return tree["value"][node]

    margins = np.tile(file["intercept"], (len(table()), 1))
    for i, tree in enumerate(file["trees"][: (file["best_round"] + 1) * outputs * parallel]):
        margins[:, i // parallel % outputs] += [value(tree, row) for row in table()]
    assert_agree(np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True), expected["predictions"])


@pytest.mark.parametrize(
    ("sample", "read"), [(SAMPLE, jboost.load), (FIXTURES / "xgboost/3.2.0/frame.json", jboost.from_xgboost)]
)
def test_a_file_reads_the_same_after_an_editor(sample, read, tmp_path):
    indented = json.dumps(read_json(sample), indent=2, sort_keys=True, ensure_ascii=False)
    for data in (
        indented.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + sample.read_bytes(),
        indented.encode("utf-16"),
        indented.encode("utf-32"),
        b"\n\t " + json.dumps(read_json(sample)).encode(),
    ):
        (tmp_path / "m").write_bytes(data)
        assert_same_bits(read(tmp_path / "m"), read(sample))


@pytest.mark.parametrize("missing", [None, -999.0, -np.inf])
def test_names_and_categories_keep_their_types(missing, tmp_path):
    categories = (-(2**70), 0.5, True, 2, "", "2", "inf", '"' + "[" * 99, "\\", "日本\u2028\0", "\udc80")
    model = from_document(staircase(1))
    schema = dataclasses.replace(model._schema, names=("$a[0]$ \\n\n😀",))
    schema = schema.with_steps(Categories({0: categories}), Numbers(missing))
    assert repr(reloaded(dataclasses.replace(model, _schema=schema), tmp_path)._schema) == repr(schema)


def test_the_file_holds_every_field():
    """A new field needs a place in the format, and a default for the files that lack it."""
    model = from_document(staircase(1))
    assert [len(dataclasses.fields(part)) for part in (model, model._forest, model._schema)] == [13, 7, 4]


def test_room_that_is_costly_is_not_restored(tmp_path):
    document = read_json(SAMPLE)
    document["room"]["rounds"] = 2**31 - 1
    (tmp_path / "m").write_text(json.dumps(document))
    model = jboost.load(tmp_path / "m")
    assert len(model.leaf_values) == len(model.history["validation"]["mlogloss"]) == document["n_rounds"]


def test_a_custom_loss_is_not_needed_to_predict(tmp_path):
    model = from_document(staircase(1)).replace(objective=jboost.objectives.from_gradients(lambda *_: None))
    loaded = pickle.loads(pickle.dumps(reloaded(reloaded(model, tmp_path), tmp_path)))
    assert "custom" in repr(loaded)
    np.testing.assert_array_equal(jboost.predict(loaded, column(0, 1)), [0, 1])
    with pytest.raises(ValueError, match="without the code of its objective, 'custom'"):
        loaded.objective.gradients([0.0], [1.0])


def test_an_unregistered_objective_gives_margins_until_it_is_registered(tmp_path, monkeypatch):
    class Scaled(jboost.objectives.Objective):
        name = "my:scaled"
        scale: float = 1.0
        modes: tuple = ()

        def inverse_link(self, margins):
            return self.scale * margins

    objective, X = Scaled(scale=3.0, modes=("a", (1, 2))), column(0, 1)
    loaded = reloaded(from_document(staircase(1)).replace(objective=objective), tmp_path)
    np.testing.assert_array_equal(jboost.predict(loaded, X, output="margin"), [0, 1])
    with pytest.raises(ValueError, match="'my:scaled'. Predict with output=\"margin\""):
        jboost.predict(loaded, X)
    monkeypatch.setitem(_registry._BY_NAME, "my:scaled", Scaled)
    again = reloaded(loaded, tmp_path)
    assert again.objective == objective
    np.testing.assert_array_equal(jboost.predict(again, X), [0, 3])


def test_an_objective_that_borrows_a_name_is_not_taken_for_its_owner(tmp_path):
    class Doubled(jboost.objectives.Objective):
        name = "binary:logistic"

        def inverse_link(self, margins):
            return 2 * margins

    with pytest.raises(ValueError, match="without the code"):
        jboost.predict(reloaded(from_document(staircase(1)).replace(objective=Doubled()), tmp_path), column(0, 1))


def test_what_would_not_load_is_not_saved(model, tmp_path):
    path, stack = tmp_path / "m", jax.tree.map(lambda x: jnp.stack([x, x]), model)
    for bad, message in (
        (stack, "stack of models"),
        (model.replace(leaf_values=model.leaf_values * np.nan), "leaf whose value is NaN"),
        (model.replace(intercept=[np.nan]), "intercept is NaN"),
        (model.replace(best_round=39), "best_round 39"),
    ):
        with pytest.raises(ValueError, match=f"Cannot save to .*{message}"):
            jboost.save(bad, path)
    with pytest.raises(TypeError, match="inside jit"):
        jax.jit(lambda model: jboost.save(model, path))(model)
    with pytest.raises(TypeError, match="Expected a jboost.Model"):
        jboost.save(path, model)
    assert not list(tmp_path.iterdir())
    assert_same_bits(reloaded(member(stack, 1), tmp_path), model)


def test_a_failed_write_leaves_the_old_file(model, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left.*m'"):
        jboost.save(model, tmp_path / "m")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m", "old")]


def test_a_missing_folder_is_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.m'"):
        jboost.save(model, tmp_path / "absent" / "m")


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_replaced_file_keeps_its_links_and_permissions(model, tmp_path):
    (tmp_path / "m").touch(0o600)
    (tmp_path / "latest").symlink_to("m")
    jboost.save(model, tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink() and (tmp_path / "m").stat().st_mode & 0o777 == 0o600
    assert_same_bits(jboost.load(tmp_path / "m"), model)


def test_a_model_pickles(model):
    for original in model, jboost.load(SAMPLE):
        assert_same_bits(pickle.loads(pickle.dumps(original)), original)


def test_a_model_passes_through_orbax(model, tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint")
    models = {"plain": model, "categorical": jboost.load(SAMPLE)}
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "checkpoint", models)
        checkpointer.wait_until_finished()
        assert_same_bits(checkpointer.restore(tmp_path / "checkpoint", jax.tree.map(jnp.zeros_like, models)), models)
