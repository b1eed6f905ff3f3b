"""What `auto_fit` adds to a model, in a jboost file."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jboost._distributed.layout import MAX_ROWS
from jboost._io import limits
from jboost._io.document import Entry
from jboost._io.saved_schema import read_categories
from jboost._model.auto_report import AutoMember, AutoReport
from jboost._model.model import Model


def write_report(model: Model) -> dict[str, Any]:
    assert model.report is not None
    report, by_row = dataclasses.asdict(model.report), np.asarray(model.out_of_fold)
    for part in report, *report["members"]:
        part["score"] = part["score"] if math.isfinite(part["score"]) else str(part["score"])
    held = np.flatnonzero(~np.isnan(by_row.reshape(len(by_row), -1)).all(axis=1))
    rows = {"rows": held} if len(held) < len(by_row) else {}
    return report | {"out_of_fold": {"shape": by_row.shape, **rows, "values": by_row[held].ravel()}}


def read_report(entry: Entry) -> dict[str, Any]:
    """As fields of a `Model`."""
    report = AutoReport(
        objective=entry["objective"].of_type(str),
        inferred=entry["inferred"].of_type(bool),
        classes=None if entry["classes"].value is None else read_categories(entry["classes"]),
        metric=entry["metric"].of_type(str),
        score=entry["score"].number(),
        folds=entry["folds"].integer(1, MAX_ROWS),
        members=tuple(map(_read_member, entry["members"].items())),
        out_of_time=entry["out_of_time"].of_type(bool),
        seconds=entry["seconds"].number(),
        left_out=tuple(name.of_type(str) for name in entry.get("left_out", []).items()),
    )
    return {"report": report, "out_of_fold": jax.device_put(_read_predictions(entry["out_of_fold"]))}


def _read_member(entry: Entry) -> AutoMember:
    numbers = {key: entry[key].number() for key in ("learning_rate", "score", "weight", "seconds")}
    return AutoMember(name=entry["name"].of_type(str), rounds=entry["rounds"].integer(0, 2**31 - 1), **numbers)


def _read_predictions(entry: Entry) -> np.ndarray:
    shape = entry["shape"].integers(low=1, high=MAX_ROWS).tolist()
    if len(shape) not in (1, 2) or 4 * math.prod(shape) > limits.MODEL_BYTES:
        raise entry["shape"].wrong(f"[rows] or [rows, outputs], of at most {limits.MODEL_BYTES:,} bytes")
    if "rows" not in entry:
        return entry["values"].floats(math.prod(shape)).reshape(shape)
    rows = entry["rows"].integers(low=0, high=shape[0] - 1)
    values = entry["values"].floats(len(rows) * math.prod(shape[1:])).reshape(len(rows), *shape[1:])
    predictions = np.full(shape, np.nan, np.float32)
    predictions[rows] = values
    return predictions
