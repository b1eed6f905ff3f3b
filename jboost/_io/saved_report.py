"""What `auto_fit` adds to a model, in a jboost file."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jboost._common.document import Entry
from jboost._distributed.layout import MAX_ROWS
from jboost._forest.sizes import MAX_BYTES
from jboost._model.auto_report import AutoMember, AutoReport, OutOfFold
from jboost._model.model import Model


def write_report(model: Model) -> dict[str, Any]:
    assert model.report is not None and model._out_of_fold is not None
    report, held = dataclasses.asdict(model.report), jax.device_get(model._out_of_fold)
    for part in report, *report["members"]:
        part["score"] = part["score"] if math.isfinite(part["score"]) else str(part["score"])
    for member in report["members"]:
        member["params"] = member.pop("_params")
    shape, rows = (held.count, *held.values.shape[1:]), {} if held.rows is None else {"rows": held.rows}
    return report | {"out_of_fold": {"shape": shape, **rows, "values": held.values.ravel()}}


def read_report(entry: Entry) -> dict[str, Any]:
    """Read the report and the out-of-fold predictions, as fields of a `Model`."""
    report = AutoReport(
        objective=entry["objective"].of_type(str),
        inferred=entry["inferred"].of_type(bool),
        classes=None if entry["classes"].value is None else entry["classes"].categories(),
        metric=entry["metric"].of_type(str),
        score=entry["score"].number(),
        folds=entry["folds"].integer(1, MAX_ROWS),
        members=tuple(map(_read_member, entry["members"].items())),
        out_of_time=entry["out_of_time"].of_type(bool),
        seconds=entry["seconds"].number(),
        left_out=tuple(name.of_type(str) for name in entry.get("left_out", []).items()),
        ordered_by=None if entry.get("ordered_by", None).value is None else entry["ordered_by"].of_type(str),
        copies=entry.get("copies", 0).integer(0, MAX_ROWS),
    )
    return {"report": report, "_out_of_fold": jax.device_put(_read_predictions(entry["out_of_fold"]))}


def _read_member(entry: Entry) -> AutoMember:
    numbers = {key: entry[key].number() for key in ("learning_rate", "score", "weight", "seconds")}
    return AutoMember(
        name=entry["name"].of_type(str),
        rounds=entry["rounds"].integer(0, 2**31 - 1),
        columns=tuple(name.of_type(str) for name in entry.get("columns", []).items()),
        _params=None if entry.get("params", None).value is None else entry["params"].of_type(dict),
        **numbers,
    )


def _read_predictions(entry: Entry) -> OutOfFold:
    shape = entry["shape"].integers(low=1, high=MAX_ROWS).tolist()
    if len(shape) not in (1, 2) or 4 * math.prod(shape) > MAX_BYTES:
        raise entry["shape"].wrong(f"[rows] or [rows, outputs], of at most {MAX_BYTES:,} bytes")
    rows = entry["rows"].integers(low=0, high=shape[0] - 1).astype(np.int32) if "rows" in entry else None
    held = (shape[0] if rows is None else len(rows), *shape[1:])
    return OutOfFold(entry["values"].floats(math.prod(held)).reshape(held), rows, shape[0])
