"""The column steps are stored whole, work without JAX, and take memory in proportion to the columns."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.experimental.sparse import BCOO

import jboost
from jboost._columns.arithmetic import Arithmetic
from jboost._columns.categories import Categories, OrderedCategories
from jboost._columns.encoder import Encoder
from jboost._columns.exact_thresholds import ExactThresholds
from jboost._columns.free_text import FreeText, Vocabulary
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.library_rules import LibraryRules
from jboost._columns.numbers import Numbers
from jboost._columns.schema import KINDS, Schema
from jboost._columns.special_values import FiniteColumns, MissingZeros
from jboost._columns.time_parts import TimeParts
from jboost._columns.times import Times
from jboost._columns.unused import Unused
from jboost._common.document import Entry
from jboost._data import reading
from jboost._data.tables import read_like
from jboost._predict.encoded import by_feature
from jboost._tables.knots import Knots
from jboost._tables.times import TimeColumn

READ_WITHOUT_JAX = """
import sys
import numpy as np, pandas as pd
from jboost._columns.reading import Reading
from jboost._common.limits import read_file
from jboost._files.model_file import open_document, read_parts

file = open_document(read_file("model.json"))
_, schema, encoder, forest, _, _ = read_parts(file)
read = Reading.of(schema.open(pd.read_pickle("frame.pickle")), schema).run([*schema.steps, encoder])
assert forest.sizes.rounds == 2
np.save("columns.npy", read)
assert "jax" not in sys.modules
"""


def test_a_stored_model_reads_a_frame_with_dates_and_categories_without_jax(tmp_path):
    rng = np.random.default_rng(0)
    when = pd.Series(pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(rng.integers(10**7, size=90), "s"))
    X = pd.DataFrame({"when": when, "size": rng.choice(["s", "l"], 90), "town": rng.choice(list("abcd"), 90)})
    model = jboost.fit({"n_rounds": 2, "categorical_encoding": "target"}, X, rng.normal(size=90))
    jboost.save(model, tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_text())
    document["features"]["time_parts"] = [{"name": "weekday", "sources": [0]}]
    document["encoder"]["columns"].append(3)
    (tmp_path / "model.json").write_text(json.dumps(document))
    X[["town", "when", "size"]].to_pickle(tmp_path / "frame.pickle")

    subprocess.run([sys.executable, "-c", READ_WITHOUT_JAX], check=True, cwd=tmp_path, env=_finding_jboost())
    dates, sizes, _, counts, weekdays = np.load(tmp_path / "columns.npy").T
    np.testing.assert_array_equal(pd.Series(dates).rank(), when.rank())
    np.testing.assert_array_equal(sizes, X["size"] == "s")
    np.testing.assert_array_equal(counts, X.groupby("town")["town"].transform("size"))
    np.testing.assert_array_equal(weekdays, when.dt.day_of_week)


def _finding_jboost():
    return os.environ | {"PYTHONPATH": str(Path(jboost.__file__).parents[1])}


def test_every_kind_of_step_is_stored_whole():
    knots = LargeNumbers({1: Knots((5, 2**60 + 1), (-1.0, 3.0)), 4: Knots.numbered([7])})
    times = Times({1: TimeColumn("instant", "+09:00")})
    steps = [
        Categories({0: ("a", 1)}),
        OrderedCategories({2: ("low", "high")}),
        Unused({3: None}),
        Numbers(-np.inf, "missing"),
    ]
    steps += [knots, times, TimeParts.of(times.columns), ExactThresholds({5: (0.1, 0.2)})]
    steps += [MissingZeros({5: None}), FiniteColumns({4: None}), LibraryRules("lightgbm", True)]
    steps += [FreeText({6: Vocabulary(("a", "a b"), 1, np.float32([1, 2]), np.float32([[3, 4], [5, 6]]))})]
    schema = Schema(7, tuple("abcdefg")).with_steps(*steps)
    assert tuple(map(type, schema.steps)) == KINDS
    stored = json.dumps(schema.write(), default=np.ndarray.tolist)
    assert Schema.read(Entry(json.loads(stored))) == schema == Schema.restored(schema.write())


def _model_with_columns(columns, n_features):
    return SimpleNamespace(_encoder=Encoder((), {}, columns), _schema=Schema(n_features), n_features=n_features)


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_generated_column_counts_equally_for_its_sources(axes, has_bias):
    model = _model_with_columns((2, Arithmetic("*", (0, 2)), Arithmetic("-", (3, 0)), Arithmetic("*", (2, 2))), 4)
    shares = np.array([[0, 0, 2, 0, 0], [1, 0, 1, 0, 0], [1, 0, 0, 1, 0], [0, 0, 2, 0, 0], [0, 0, 0, 0, 2]]) / 2
    shares = shares[: 4 + has_bias, : 4 + has_bias]
    values = np.float32(np.random.default_rng(0).integers(99, size=(3, *[4 + has_bias] * axes)))
    expected = values @ shares if axes == 1 else shares.T @ values @ shares
    np.testing.assert_array_equal(by_feature(model, values, axes), expected)
    np.testing.assert_array_equal(jax.jit(lambda values: by_feature(model, values, axes))(values), expected)


def test_going_back_to_the_users_columns_takes_memory_in_proportion_to_them():
    model = _model_with_columns((*range(5000), Arithmetic("*", (0, 1))), 5000)
    tracemalloc.start()
    try:
        assert by_feature(model, np.ones((2, 5001), np.float32)).sum() == 2 * 5001
        assert tracemalloc.get_traced_memory()[1] < 2000 * 5000  # a matrix of shares takes 20,000 bytes a column
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [jnp.asarray, BCOO.fromdense])
def test_a_table_that_stays_on_its_device_is_read_as_on_the_host(make, monkeypatch):
    monkeypatch.setattr(reading, "on_host_if_cheap", lambda array: array)  # as for a large table on a GPU
    X = np.int32([[7, 2**25, -1], [3, 2**25 + 1, 0], [0, 2**25 + 2, 5]])
    own = Schema(3).with_steps(
        Numbers(-1), Categories({0: (3, 7)}), LargeNumbers({1: Knots.numbered(X[:, 1].tolist())})
    )
    exact = Schema(3).with_steps(ExactThresholds({1: (2**25 + 1.5,)}), MissingZeros({2: None}))

    def read(schema):
        table = read_like(make(X), schema)
        return np.asarray(jax.device_get(table).dense(0, 3) if hasattr(table, "dense") else table)

    np.testing.assert_array_equal(read(own), [[1, 1, np.nan], [0, 2, 0], [np.nan, 3, 5]])
    np.testing.assert_array_equal(read(exact)[:, 1] > 2**25, [False, False, True])
    np.testing.assert_array_equal(read(exact)[:, 2], [-1, np.nan, 5])
