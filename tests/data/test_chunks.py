"""Bins from chunks are those of the whole table."""

import itertools

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, make_table

import jboost
from jboost._data.binning import chunks, sources

pd, sparse = pytest.importorskip("pandas"), pytest.importorskip("scipy.sparse")

ROWS = 50_000  # more than the sample for cuts
ENDS = [0, 1, 20_000, 20_000, 20_200, ROWS]


def hard_table():
    """With values and holes that only one chunk has, and that the sample may miss."""
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(ROWS, 5)) * (rng.random((ROWS, 5)) < 0.4))
    X[:, 1], X[:, 2], X[:, 3] = 1, rng.integers(0, 14, ROWS), np.arange(ROWS) // 9000
    X[rng.choice(ROWS, 40), 1], X[20_100, 0], X[0, 4] = np.arange(40), np.nan, np.inf
    return X, np.float32(rng.lognormal(size=ROWS) * (rng.random(ROWS) < 0.8))


def pieces(table):
    return [table[start:end] for start, end in itertools.pairwise(ENDS)]


def test_dense_chunks():
    X, weights = hard_table()
    options = dict(max_bin=16, sample_weight=weights, categorical_features=[3])
    assert_same_bits(jboost.bin_features(pieces(X), **options), jboost.bin_features(X, **options))


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_sparse_chunks(absent):
    X, weights = hard_table()
    X, options = sparse.csr_array(X), dict(max_bin=16, sample_weight=weights, categorical_features=[3])
    found, expected = (jboost.bin_features(table, sparse_absent=absent, **options) for table in (pieces(X), X))
    assert found._schema == expected._schema

    def stored(matrix):
        rows, features = X.shape
        return (
            matrix.starts[: rows + 1],
            matrix.cells[: X.nnz],
            matrix.absent[:features],
            matrix.offsets[: features + 1],
        )

    assert_same_bits((found.cuts, stored(found._matrix)), (expected.cuts, stored(expected._matrix)))


def test_parquet_row_groups_with_their_own_categories(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    X, y = make_table(rows=300, features=2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": [None] * 100 + list("uv") * 50 + list("tv") * 50})
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=100)
    with parquet.ParquetFile(tmp_path / "table.parquet") as file:
        bins = jboost.bin_features(lambda: map(file.read_row_group, range(3)))
    assert_same_bits(bins, jboost.bin_features(frame))
    assert_same_bits(jboost.bin_features([frame[:100].assign(kind=np.nan), frame[100:]]), bins)
    params = jboost.Params(n_rounds=2, max_depth=2)
    assert_same_bits(jboost.fit(params, [frame[:100], frame[100:]], y), jboost.fit(params, frame, y))


def test_a_large_array_on_the_host_reaches_the_device_in_pieces(monkeypatch):
    X = make_table(rows=1000)[0]
    expected, read, sizes = jboost.bin_features(X), chunks.read_like, []
    monkeypatch.setattr(sources, "MAX_CELLS_AT_ONCE", 5000)
    monkeypatch.setattr(chunks, "CELLS_AT_ONCE", 1500)
    monkeypatch.setattr(chunks, "read_like", lambda table, schema: sizes.append(len(table)) or read(table, schema))
    assert_same_bits(jboost.bin_features(X), expected)
    assert sizes == [250] * 8


def test_bad_chunks():
    X, lengths = make_table(rows=9)[0], iter([9, 8, 8])
    for source, error, message in [
        (iter([X]), TypeError, "yields its chunks once"),
        (lambda: [X[: next(lengths)]], ValueError, "the same rows in every pass, but had 9 and then 8"),
        ([X, X[:, 1:]], ValueError, "need the same columns, but one has . .dense. and another . "),
        ([X, sparse.csr_array(X)], ValueError, "need the same columns"),
        ([X[:0]], ValueError, "at least one row"),
        ([pd.DataFrame({"a": ["u"]}), pd.DataFrame({"a": [1.5]})], ValueError, "categorical in one part"),
    ]:
        with pytest.raises(error, match=message):
            jboost.bin_features(source)
    with pytest.raises(TypeError, match="only outside jit"):
        jax.jit(lambda: jboost.bin_features([X, X]))()
