"""Text that is no category: dates are parsed, and identifiers, sentences and vectors are refused by name."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import EXACT, assert_predicts, assert_same_bits

import jboost

SIZES = ["small", "medium", "large", "huge"]
STEPS = np.arange(8.0)
MOMENTS = pd.Series(pd.date_range("2024-03-27 21:30", periods=8, freq="31h"))
PARSED = {
    "days": MOMENTS.dt.normalize(),
    "times": MOMENTS,
    "fractions": MOMENTS + pd.Timedelta("250ms"),
    "with nulls": MOMENTS.where(STEPS != 3),
    "one offset": MOMENTS.dt.tz_localize("+09:00"),
    "clocks": MOMENTS.dt.time,
}


@pytest.mark.parametrize("kind", PARSED)
@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, lambda file: pa.table(pd.read_csv(file))])
def test_iso_text_gives_the_model_of_the_parsed_column(kind, read):
    parsed = pd.DataFrame({"when": PARSED[kind], "x": 0.0})
    text = read(io.StringIO(parsed.to_csv(index=False)))
    model = jboost.fit(EXACT, text, STEPS)
    assert_same_bits(model, jboost.fit(EXACT, parsed, STEPS))
    for table in text, parsed, parsed.astype({"when": "string"}).to_dict("records"):
        assert_predicts(model, table, STEPS)


def test_text_whose_offset_changes_keeps_its_local_hour():
    local = MOMENTS.dt.tz_localize("Europe/Berlin")
    zone = jboost.encode(pd.DataFrame({"when": local.astype(str)}))._schema.times[0].zone
    assert local.dt.tz_convert(zone).dt.hour.tolist() == local.dt.hour.tolist()


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d %H:%M", "%b %d, %Y", "%d-%b-%y", "%A, %d %B %Y", "%I:%M %p"],
)
def test_dates_in_another_spelling_are_refused_until_declared(spelling):
    X = pd.DataFrame({"when": MOMENTS.dt.strftime(spelling)})
    with pytest.raises(ValueError, match=r"'when' of X holds dates or times as text.*pd.to_datetime"):
        jboost.fit(EXACT, X, STEPS)
    assert jboost.encode(X.astype("category"))._schema.categorical


def test_a_value_that_is_no_date_is_named():
    X = pd.DataFrame({"when": MOMENTS.astype(str).where(STEPS != 5, "unknown")})
    with pytest.raises(TypeError, match="'when' of X holds 'unknown'"):
        jboost.fit(EXACT, X, STEPS)


@pytest.mark.parametrize("values", [["1.2.3", "1.10.0"], ["2019-20", "2020-21"], ["10-20", "20-30"], ["May", "June"]])
def test_text_that_only_resembles_dates_stays_categories(values):
    assert jboost.encode(pd.DataFrame({"x": values}))._schema.categorical == {0: tuple(sorted(values))}


@pytest.mark.parametrize(("distinct", "rows", "is_refused"), [(101, 201, True), (101, 202, False), (100, 100, False)])
def test_mostly_distinct_text_is_refused_until_declared(distinct, rows, is_refused):
    X, y = pd.DataFrame({"email": [f"p{i % distinct}@example.com" for i in range(rows)]}), np.arange(rows) % distinct
    for table in X, [X[:120], X[120:]]:
        if is_refused:
            with pytest.raises(ValueError, match=r"'email' of X holds 101 different texts.*categorical_features"):
                jboost.bin_features(table)
        else:
            jboost.bin_features(table)
    assert jboost.fit(EXACT | {"categorical_features": ["email"]}, X, y)._schema.categorical
    assert jboost.encode(X.astype("category"))._schema.categorical


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("cell", [list, np.array])
def test_a_column_of_vectors_is_named(frame, cell):
    with pytest.raises(TypeError, match="'embedding' of X holds several values in each cell"):
        jboost.encode(frame({"embedding": [cell([x, 1.0]) for x in STEPS.tolist()]}))


def test_the_advice_for_formatted_numbers_keeps_them():
    with pytest.raises(ValueError, match="thousands") as error:
        jboost.encode(pd.DataFrame({"amount": [f"{x * 123.45:,.2f}" for x in range(40)]}))
    assert "coerce" not in str(error.value)


def test_a_number_matches_text_that_has_leading_zeros():
    model = jboost.fit(EXACT, pd.DataFrame({"code": ["01001", "7", "007", "K1A", "03", "003"]}), np.arange(6.0))
    for table in pd.DataFrame({"code": [1001, 7]}), np.float32([[1001], [7]]), [{"code": 1001.0}, {"code": 7}]:
        assert_predicts(model, table, [0, 1])
    with pytest.raises(ValueError, match="may be the category '003' or '03'"):
        jboost.predict(model, pd.DataFrame({"code": [3]}))


@pytest.mark.parametrize(
    "convert", [lambda X: X, pa.table, lambda X: pl.DataFrame({"size": [*X["size"]]}).cast(pl.Enum(SIZES))]
)
def test_an_ordered_categorical_takes_a_monotone_constraint(convert, tmp_path):
    X, y = convert(pd.DataFrame({"size": pd.Categorical(SIZES * 2, SIZES, ordered=True)})), np.tile([0.0, 4, 2, 9], 2)
    jboost.save(jboost.fit(EXACT | {"monotone_constraints": {"size": 1}}, X, y), tmp_path / "model.json")
    model = jboost.load(tmp_path / "model.json")
    assert_predicts(model, pd.DataFrame({"size": SIZES}), [0, 3, 3, 9])  # the isotonic regression
    assert "size < 'huge'" in jboost.dump(model)
