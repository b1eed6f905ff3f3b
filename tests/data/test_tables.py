"""Reading arrays and data frames."""

import datetime
import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import STUMP, assert_predicts
from numpy.testing import assert_array_equal

import jboost
from jboost._columns.categories import Categories
from jboost._columns.library_rules import LibraryRules
from jboost._columns.numbers import Numbers
from jboost._columns.schema import Schema
from jboost._data.arrays import read_labels, read_weights
from jboost._data.tables import encode, read_like, read_table

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
nan = np.nan


def read(X, **params):
    return read_table(X, jboost.Params(**params))


@pytest.fixture(params=["pandas", "pandas on arrow", "polars", "arrow", "arrow batch"])
def frame(request):
    """Makes a frame of each library from lists or Arrow arrays."""

    def make(columns):
        table = pa.table(columns)
        if request.param == "polars":
            return pytest.importorskip("polars").from_arrow(table)
        if request.param.startswith("pandas"):
            return table.to_pandas(types_mapper=pd.ArrowDtype if "arrow" in request.param else None)
        return table.to_batches()[0] if "batch" in request.param else table

    return make


class OnDevice:
    """Another library's array, which only DLPack can read."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_nulls_are_missing_and_strings_are_categories(frame):
    columns = {
        "float": [1.5, None, nan],
        "int": [1, None, 3],
        "bool": [True, None, False],
        "text": ["é", None, "a"],
        "category": pa.array(["z", "y", None]).dictionary_encode(),
        "decimal": [decimal.Decimal("2.5"), None, decimal.Decimal(1)],
        "empty": [None, None, None],
    }
    values, schema = read(frame(columns))
    expected = [[1.5, 1, 1, 1, 1, 2.5, nan], [nan, nan, nan, nan, 0, nan, nan], [nan, 3, 0, 0, nan, 1, nan]]
    assert_array_equal(values, np.array(expected, np.float32), strict=True)
    assert schema.names == tuple(columns)
    assert list(schema.categorical.items())[:2] == [(3, ("a", "é")), (4, ("y", "z"))]
    assert_array_equal(read_like(frame(columns), schema), values)


def test_pandas_own_types():
    X = pd.DataFrame(
        {
            0: pd.array([1, None], "Int64"),
            1: pd.array([None, True], "boolean"),
            2: pd.array([0.5, None], "Float32"),
            3: pd.Series([2, pd.NA], dtype=object),
            4: pd.Series(["a", 1], dtype=object),
            5: pd.Categorical([30, None], categories=[30, 20, 10]),
            6: pd.cut([1, 3], [0, 2, 4]),
            7: pd.arrays.SparseArray([0.0, 4.0], fill_value=0.0),
            8: np.array([1, 2], np.float16),
        }
    )
    values, schema = read(X)
    assert_array_equal(values, [[1, nan, 0.5, 2, 1, 2, 0, 0, 1], [nan, 1, nan, nan, 0, nan, 1, 4, 2]])
    assert schema.categorical == {4: (1, "a"), 5: (10, 20, 30), 6: ("(0, 2]", "(2, 4]")}
    assert_array_equal(read_like(X[X.columns[::-1]], schema), values)


def test_polars_enum_keeps_its_categories_and_lazy_frames_are_refused():
    pl = pytest.importorskip("polars")
    X = pl.DataFrame({"x": pl.Series(["c", None], dtype=pl.Enum(["c", "b"]))})
    values, schema = read(X)
    assert_array_equal(values, [[1], [nan]])
    assert schema.categorical == {0: ("b", "c")}
    with pytest.raises(TypeError, match="Collect it"):
        read(X.lazy())


def test_columns_match_by_name_and_categories_by_value(frame):
    _, schema = read(pd.DataFrame({"a[0]": [1.0, 2, 3], "名前": pd.Categorical(["a", "b", "c"])}))
    other = frame({"名前": pa.array(["c", "new", None]).dictionary_encode(), "a[0]": [7, 8, 9]})
    assert_array_equal(read_like(other, schema), [[7, 2], [8, nan], [9, nan]])
    with pytest.raises(ValueError, match="lacks columns.*'名前'"):
        read_like(frame({"a[0]": [1]}), schema)
    with pytest.raises(ValueError, match="not fitted on: 'target'"):
        read_like(frame({"a[0]": [1], "名前": ["a"], "target": [0]}), schema)
    with pytest.raises(TypeError, match="'名前' of X holds numbers, but its categories are values such as 'a'"):
        read_like(frame({"a[0]": [1], "名前": [2]}), schema)
    with pytest.raises(TypeError, match="must hold numbers, but holds 'one'"):
        read_like(frame({"a[0]": ["one"], "名前": ["a"]}), schema)
    assert_array_equal(read_like(frame({"a[0]": [None], "名前": [None]}), schema), [[nan, nan]])
    assert_array_equal(read_like([[5, "b"]], schema), [[5, 1]])
    for codes in (np.zeros((1, 2)), jnp.zeros((1, 2))):
        with pytest.raises(TypeError, match="jboost.encode"):
            read_like(codes, schema)


@pytest.mark.parametrize("value", [datetime.datetime(1970, 1, 2), datetime.date(1970, 1, 2), datetime.timedelta(1)])
def test_times_are_seconds(frame, value):
    assert_array_equal(read(frame({"x": [1], "when": [value]}))[0], [[1, 86400]])


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.zeros((0, 3)), ValueError, r"at least one row.*\(0, 3\)"),
        (pd.DataFrame({"x": []}), ValueError, "at least one row"),
        (np.zeros(3), ValueError, r"\[rows, features\].*\(3,\)"),
        (pd.Series([1, 2]), ValueError, r"\[rows, features\].*Series"),
        (None, ValueError, "NoneType"),
        ([[1, 2], [3]], ValueError, "equal length"),
        (np.zeros((1, 1), complex), TypeError, "real numbers"),
        (pd.DataFrame({"z": [1j]}), TypeError, "'z'.*real numbers"),
        (np.zeros((1, 1), "datetime64[s]"), TypeError, "dates or times"),
        ([[1, "a"]], TypeError, "Column 1 of X.*categorical_features"),
        (pd.DataFrame({"x": [{}]}), TypeError, "'x' of X holds a dict"),
        (
            pa.table({"x": [[1]]}),
            TypeError,
            "'x' of X holds several values .* must hold numbers, strings or categories",
        ),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), ValueError, "several columns named '1'"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), ValueError, "'x'"),
        (
            pd.DataFrame({"id": [f"id{i}" for i in range(2**16)]}, dtype="category"),
            ValueError,
            "'id' of X has 65536 categories.*65535",
        ),
    ],
)
def test_bad_tables(X, error, message):
    with pytest.raises(error, match=message):
        read(X)


@pytest.mark.parametrize(
    "make",
    [
        np.asarray,
        jnp.asarray,
        np.ndarray.tolist,
        np.asfortranarray,
        OnDevice,
        lambda x: x.astype(jnp.bfloat16),
        lambda x: x.astype(object),
        lambda x: np.ma.masked_equal(np.nan_to_num(x, nan=9).astype(int), 9),
    ],
)
def test_every_kind_of_array(make):
    values, schema = read(make(np.array([[1, nan], [-1, 4]])), missing=-1)
    assert_array_equal(values, np.array([[1, nan], [nan, 4]], np.float32), strict=True)
    assert schema == Schema(2).with_steps(Numbers(missing=-1))


def test_dlpack_keeps_64_bit_integers():
    X = OnDevice(np.array([[2**40, 2**40 + 1], [2**41, 2**40]]))
    values, schema = read(X, categorical_features=[1])
    assert_array_equal(values, np.array([[2**40, 1], [2**41, 0]], np.float32), strict=True)
    assert_array_equal(read_like(X, Schema(2))[:, 0], values[:, 0])
    assert schema.categorical == {1: (2**40, 2**40 + 1)}


@pytest.mark.parametrize("make", [np.array, jnp.array, pd.DataFrame])
def test_named_columns_of_numbers_match_by_value(make):
    values, schema = read(make([[0.1, 30], [-1, 10], [2, nan]]), categorical_features=[1, 0], missing=-1)
    assert_array_equal(values, [[0, 1], [nan, 0], [1, nan]])
    other = np.array([[2, 20], [0.1, 30], [-1, 99]])
    for result in (read_like(other, schema), jax.jit(lambda X: read_like(X, schema))(other)):
        assert_array_equal(result, [[1, nan], [0, 1], [nan, nan]])


def test_large_identifiers_stay_distinct():
    X = 2**60 + np.array([[1], [0]])
    values, schema = read(X, categorical_features=[0])
    assert_array_equal(values, [[1], [0]])
    with pytest.raises(ValueError, match="cannot hold its category"):
        read_like(jnp.asarray(X, jnp.float32), schema)


def test_traced_arrays_need_the_number_of_categories():
    X = np.array([[2], [0], [nan]], np.float32)
    counted = jax.jit(lambda X: encode(X, categorical_features={0: 4}))
    assert counted(X)._schema == encode(X, categorical_features={0: 4})._schema
    assert_array_equal(counted(X)._values, X)
    with pytest.raises(ValueError, match=r"categorical_features=\{0: 10\}"):
        jax.jit(lambda X: encode(X, categorical_features=[0]))(X)
    with pytest.raises(ValueError, match="holds 4, but categorical_features gives it the codes 0 to 3"):
        encode(X + 2, categorical_features={0: 4})
    with pytest.raises(Exception, match="holds 4 in row 0"):
        jax.block_until_ready(counted(X + 2))


def test_a_model_that_knows_only_codes():
    schema = Schema(1).with_steps(Categories({0: (0, 1)}), LibraryRules(unseen_goes_left=True, frames_hold_codes=True))
    X = pd.DataFrame({"x": pd.Categorical([10, 30, 20, None], categories=[30, 10, 20])})
    for table in (X, pa.table(X), pd.DataFrame({"x": [1, 0, 2, nan]})):
        assert_array_equal(read_like(table, schema).ravel(), [1, 0, -1, nan])
    with pytest.raises(TypeError, match="does not record the values"):
        read_like(pd.DataFrame({"x": ["a"]}), schema)


def test_xgboost_rules():
    schema = Schema(1).with_steps(
        Categories({0: ("b", "a")}), LibraryRules(arrays_hold_codes=True, unseen_goes_left=True)
    )
    assert_array_equal(read_like([[1.6], [0], [2], [-3], [nan]], schema).ravel(), [1, 0, -1, -1, nan])
    assert_array_equal(read_like(pd.DataFrame({"x": ["a", "new", None]}), schema).ravel(), [1, -1, nan])


@pytest.mark.parametrize(
    "values",
    [
        2**24 + np.array([0, 0, 1, 1]),
        2.0**24 + np.tile([0, 0, 1, 1], 4096),
        1_700_000_000 + np.arange(3000),
        np.array([0, 1.7e18, 1.7e18 + 1e9]),
        np.array([1e39, 2e39]),
        np.array([1e-50, 2e-50]),
    ],
)
def test_values_that_merge_in_float32_stay_apart(values):
    X = np.stack([np.zeros_like(values), values], axis=1)
    for table in X, pd.DataFrame(X, columns=["x", "time"]):
        assert_array_equal(*(np.unique(x, return_inverse=True)[1] for x in (read(table)[0][:, 1], values)))


def test_harmless_rounding_is_quiet():
    rng = np.random.default_rng(0)
    rows = 50_000
    columns = [rng.normal(size=rows), rng.uniform(1.6e9, 1.7e9, rows), rng.choice([0.3, 0.1 + 0.2, nan, np.inf], rows)]
    assert not read(np.stack(columns, axis=1))[1].knots
    for labels in (*columns, np.full(rows, 0.1)):
        assert read_labels(labels, rows).shape == (rows,)


@pytest.mark.parametrize(
    "labels", [1e9 + np.array([0, 0, 1, 1]), 1e15 + np.arange(4), pd.Series(10**9 + np.array([0, 0, 100, 100]))]
)
def test_labels_with_a_large_offset_are_refused(labels):
    with pytest.raises(ValueError, match=r"y varies so little.*Subtract an offset"):
        read_labels(labels, 4)


def test_series_as_labels_and_weights(frame):
    table = frame({"flag": [True, None], "count": [2, 3], "text": ["a", "b"]})
    assert_array_equal(read_labels(table["flag"], 2), np.array([1, nan], np.float32), strict=True)
    assert_array_equal(read_weights(table["count"], 2), [2, 3])
    assert_array_equal(read_labels(frame({"a": [1, 2], "b": [3.0, 4.0]}), 2), [[1, 3], [2, 4]])
    with pytest.raises(TypeError, match="y must hold numbers, but holds '[ab]'. Number the classes"):
        read_labels(table["text"], 2)


def test_a_categorical_column_has_a_bin_for_each_category():
    rng = np.random.default_rng(0)
    X = np.stack([rng.normal(size=500), rng.integers(0, 3000, 500), rng.integers(0, 3, 500)], 1).astype(np.float32)
    X[0, 1] = nan
    bins = jboost.bin_features(X, max_bin=16, categorical_features={1: 3000, 2: 3})
    matrix = bins._matrix
    assert_array_equal(matrix.n_categories[:3], [0, 3000, 3])
    assert_array_equal(matrix.n_bins[:3], [16, 3000, 3])
    assert_array_equal(matrix.offsets[:4], [0, 16, 3017, 3020])
    assert matrix.n_cells >= 3020
    expected = np.nan_to_num(X[:, 1:], nan=3000).astype(np.uint16)
    assert_array_equal(np.asarray(matrix.tiles)[0, :500, 1:3], expected, strict=True)
    assert_array_equal(matrix.columns, matrix.tiles[0].T)
    with pytest.raises(ValueError, match="names column 0, but X was binned without"):
        jboost.fit({"categorical_features": [0]}, bins, X[:, 0])


def test_fit_and_predict_on_frames_eagerly_and_encoded():
    X, y = pd.DataFrame({"x": ["a", "b", "c"]}), pd.Series([0, 0, 9])
    only_c = pd.DataFrame({"x": pd.Categorical(["c"])})
    model = jboost.fit(STUMP, X, y)
    assert_array_equal(jboost.predict(model, only_c), [9])
    assert jboost.predict(model, X[:0]).shape == (0,)
    table = encode(X)
    assert_array_equal(jboost.fit(STUMP, table, y).leaf_values, model.leaf_values)
    assert_array_equal(jax.jit(jboost.predict)(model, encode(only_c, like=table)), [9])
    assert_array_equal(jboost.predict(model, table[2:]), [9])
    with pytest.raises(ValueError, match=r"encode\(X, like=model\)"):
        jboost.predict(model, encode(only_c))


def test_a_row_may_be_labelled_cat():
    """pandas gives labels as attributes, and `cat` is also that of a categorical column."""
    frame = pd.DataFrame({"sound": ["meow", "woof"]}, index=["cat", "dog"])
    assert_predicts(jboost.fit(STUMP, frame, [2, 4]), frame, [2, 4])
