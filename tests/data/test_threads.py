"""Large tables are read on several threads, with the results and the errors that one thread gives."""

import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same_bits

import jboost
from jboost._common import threads
from jboost._data.binning import chunks


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch):
    monkeypatch.setattr(threads, "CELLS_A_THREAD", 256)
    monkeypatch.setattr(threads, "CACHED_CELLS", 64)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(threads.os, "cpu_count", lambda: 4)


@pytest.mark.parametrize("shape", [(1,), (1000,), (333, 7), (17, 100), (0, 5)])
@pytest.mark.parametrize("order", "CF")
def test_a_copy_has_every_value(shape, order):
    source = np.asarray(np.random.default_rng(0).normal(size=shape), order=order)
    np.testing.assert_array_equal(threads.copy_table(source, np.zeros(shape, np.float32)), source.astype(np.float32))


def test_a_limit_on_threads_holds():
    def names():
        return set(threads.map_table(lambda _: threading.current_thread().name, range(50), cells=10**6))

    assert threading.current_thread().name not in names()
    with threads.limited_threads(1):
        assert names() == {threading.current_thread().name}


@pytest.mark.parametrize("kind", ["pandas", "categorical", "enum"])
def test_a_frame_gets_the_codes_of_its_sorted_categories(kind):
    rng, words = np.random.default_rng(0), ["ant", "bee", "cat", "dog"]
    codes, numbers = rng.integers(-1, 4, (6, 500)), rng.normal(size=(6, 500))
    columns = {f"c{i}": [[*words, None][code] for code in own] for i, own in enumerate(codes)}
    if kind == "pandas":
        frame = pd.DataFrame(columns, dtype="category").assign(**{f"x{i}": x for i, x in enumerate(numbers)})
    else:
        others = pl.Series(["zebra", "dog", "yak"], dtype=pl.Categorical)  # Polars numbers these first
        frame = pl.DataFrame(columns).cast(others.dtype if kind == "categorical" else pl.Enum(words[::-1]))
        frame = frame.with_columns(pl.Series(f"x{i}", x) for i, x in enumerate(numbers))
    expected = np.r_[np.where(codes < 0, np.nan, codes), numbers].T.astype(np.float32)
    np.testing.assert_array_equal((table := jboost.encode(frame))._values, expected)
    np.testing.assert_array_equal(jboost.encode(frame, like=table)._values, expected)


def test_the_first_bad_column_is_named():
    frame = pd.DataFrame(np.zeros((500, 12))).add_prefix("x")
    table = jboost.encode(frame)
    with pytest.raises(TypeError, match="Column 'x3' of X must hold numbers"):
        jboost.encode(frame.assign(x3="a", x4="b", x11="c"), like=table)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float16, bool])
def test_narrow_chunks_get_the_bins_of_floats(dtype, tuned, monkeypatch):
    monkeypatch.setattr(chunks, "SMALL_ARRAY", 0)
    X = (np.random.default_rng(0).random((500, 3)).round(2) * 100).astype(dtype)
    bins, expected = (jboost.bin_features(x, missing=7) for x in (np.split(X, 5), X.astype(np.float32)))
    assert_same_bits(bins._matrix, expected._matrix)
