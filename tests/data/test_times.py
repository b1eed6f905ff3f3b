"""Dates, times and durations are ordered numbers, and `auto_fit` has their parts."""

import datetime
import pickle

import dateutil.tz
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import EXACT, assert_predicts, assert_same_bits

import jboost
from jboost._columns.time_parts import TimeParts
from jboost._data.tables import read_like
from jboost._tables.times import TimeColumn, read_seconds

MOMENTS = pd.Series(pd.Timestamp("2024-03-31 00:59:58") + pd.to_timedelta(np.arange(8), "ms"))
STEPS = np.arange(8.0)
COLUMNS = {
    "milliseconds apart": MOMENTS,
    "with a zone": MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
    "durations": MOMENTS - pd.Timestamp("2000-01-01"),
    "dates": pd.Series([datetime.date(1500 + 100 * i, 1, 1) for i in range(8)]),
    "times of day": MOMENTS.dt.time,
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_neighbours_split_apart_in_every_library_and_after_storing(kind, tmp_path):
    frame = pd.DataFrame({"when": COLUMNS[kind]})
    model = jboost.fit(EXACT, frame, STEPS)
    jboost.save(model, tmp_path / "model.json")
    for same in frame, pl.from_pandas(frame), pa.Table.from_pandas(frame), frame.to_dict("records"):
        assert_predicts(model, same, STEPS)
    for restored in jboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_predicts(restored, frame, STEPS)
    np.testing.assert_allclose(jax.jit(jboost.predict)(model, jboost.encode(frame, like=model)), STEPS, atol=1e-4)


def test_the_unit_and_the_zone_make_no_difference():
    frame = pd.DataFrame({"when": COLUMNS["with a zone"]})
    model = jboost.fit(EXACT, frame, STEPS)
    for other in frame["when"].dt.tz_convert("Asia/Kathmandu"), frame["when"].dt.as_unit("ms"):
        assert_predicts(model, other.to_frame(), STEPS)


def test_a_null_is_missing():
    frame = pd.DataFrame({"when": MOMENTS.where(STEPS < 4)})
    model = jboost.fit(EXACT, frame, np.repeat([0.0, 5.0], 4))
    assert_predicts(model, [{"when": None}, {"when": pd.NaT}, {"when": MOMENTS[0]}], [5, 5, 0])


@pytest.mark.parametrize(
    "given", [COLUMNS["with a zone"], COLUMNS["durations"], MOMENTS.dt.strftime("%d/%m/%Y"), STEPS]
)
def test_another_kind_than_in_training_is_refused(given):
    model = jboost.fit(EXACT, MOMENTS.to_frame("when"), STEPS)
    with pytest.raises(TypeError, match="'when' of X holds .*in training it held dates without a time zone"):
        jboost.predict(model, pd.DataFrame({"when": given}))


def test_dates_where_training_had_numbers_are_refused():
    with pytest.raises(TypeError, match="'when' of X holds dates or times"):
        jboost.predict(jboost.fit(EXACT, pd.DataFrame({"when": STEPS}), STEPS), MOMENTS.to_frame("when"))


def test_chunks_give_the_whole_tables_model():
    frame = MOMENTS.to_frame("when")
    assert_same_bits(jboost.fit(EXACT, [frame[:3], frame[3:]], STEPS), jboost.fit(EXACT, frame, STEPS))


def test_dump_shows_dates_and_xgboost_needs_a_promise(tmp_path):
    model = jboost.fit(EXACT, pd.DataFrame({"when": pd.date_range("2024-01-01", periods=8)}), STEPS)
    assert "[when < 2024-01-05T00:00:00]" in jboost.dump(model)
    with pytest.raises(ValueError, match="holds dates or times, which XGBoost refuses"):
        jboost.to_xgboost(model, tmp_path / "model.json")


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns", "Australia/Lord_Howe"])
def test_parts_are_those_of_the_local_calendar(zone):
    instants = pd.Series(
        pd.to_datetime(np.random.default_rng(0).integers(-(10**8), 2 * 10**9, 500), unit="s", utc=True)
    )
    local, times = instants.dt.tz_convert(zone).dt, {0: TimeColumn("instant", zone)}
    seconds = read_seconds(instants.to_numpy(object), "instant", "")
    parts = TimeParts.of(times).compute(lambda _: seconds, times)
    hours = local.hour + local.minute / 60 + local.second / 3600
    np.testing.assert_allclose(parts, np.c_[hours, local.day_of_week, local.day, local.day_of_year], rtol=1e-6)


@pytest.mark.parametrize(
    "zone",
    [
        datetime.timezone(datetime.timedelta(hours=-3, minutes=-30)),
        "+09:00",
        "dateutil/America/New_York",
        dateutil.tz.tzoffset(None, 32400),
        dateutil.tz.tzutc(),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [None, object])
def test_every_kind_of_zone_gives_its_own_hour(zone, dtype):
    dates = pd.Series(pd.date_range("2023-01-01", periods=300, freq="37h", tz="UTC")).dt.tz_convert(zone)
    schema = jboost.encode(X := pd.DataFrame({"when": dates.astype(dtype or dates.dtype)}))._schema
    schema = schema.with_steps(TimeParts.of(schema.times))
    np.testing.assert_array_equal(read_like(X, schema)[:, 1], dates.dt.hour + dates.dt.minute / 60)


def test_arrows_date64_is_a_date():
    dates = pa.array([datetime.date(2024, month, 1) for month in range(1, 9)], pa.date64())
    expected = jboost.fit(EXACT, pa.table({"when": dates.cast(pa.date32())}), STEPS)
    for table in pa.table({"when": dates}), pa.table({"when": dates}).to_pandas(types_mapper=pd.ArrowDtype):
        assert_same_bits(jboost.fit(EXACT, table, STEPS), expected)
