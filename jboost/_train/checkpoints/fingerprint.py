"""Fingerprints: short texts that are the same for equal parameters or models, in any process and release."""

import hashlib
import re
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jboost._base.columns import ByName
from jboost._base.extensible import Closure
from jboost._base.settings import PerOutput, PerRound, Settings, UpTo
from jboost._columns.exact_thresholds import ExactThresholds
from jboost._columns.schema import Schema
from jboost._columns.special_values import MissingZeros
from jboost._jax.host import is_on_devices
from jboost._model.model import Model


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(repr(_canonical(values)).encode()).hexdigest()[:16]


class _Canonical(NamedTuple):
    value: Any


def with_setting(settings: Settings, name: str, value: Any) -> Any:
    """Stand in for some settings and one more, which an earlier release had."""
    kind, own = _canonical(settings)
    return _Canonical((kind, sorted([*own, (name, _canonical(value))])))


def _canonical(value: Any) -> Any:
    """Describe a value without naming jboost's classes. Defaults are left out, so new parameters change nothing."""
    if isinstance(value, Array) and not is_on_devices(value):
        return None
    if isinstance(value, _Canonical):
        return value.value
    if isinstance(value, Settings):
        defaults = {name: _canonical(field.default) for name, field in value._fields().items()}
        own = {name: _canonical(item) for name, item in value._values().items()}
        if own.get("maximize") == "None":  # a metric without a direction is minimised
            own["maximize"] = "False"
        changed = sorted((name, item) for name, item in own.items() if item != defaults[name])
        return getattr(value, "name", None), changed
    if isinstance(value, Model):
        arrays = value._forest.routes, value._forest.values, value.intercept, value.n_rounds, value.best_round
        return _canonical((*arrays, *jax.tree.leaves(value._forest.linear)))
    if isinstance(value, Schema):
        knots = ((column, x.values) if x.is_numbered else (column, *x) for column, x in value.knots.items())
        times = ((column, *time) for column, time in value.times.items())
        exact, zeros = value.step(ExactThresholds).columns.items(), value.step(MissingZeros).columns
        first = value.n_features, value.names, tuple(value.categorical.items()), value.missing
        return *first, value.numbers.sparse_absent, *knots, *exact, *zeros, *times, *value.ordinal.items()
    if isinstance(value, Closure):
        return _canonical((value.numbers, value.others))
    if isinstance(value, ByName):
        return value.columns, _canonical(value.values)
    if isinstance(value, PerOutput):
        return "by output", _canonical(value.values)
    if isinstance(value, PerRound | UpTo):
        return _canonical(jax.tree.leaves(value))
    if isinstance(value, tuple | list):
        return list(map(_canonical, value))
    if isinstance(value, float | np.generic | np.ndarray | Array):
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return re.sub(r" at 0x\w+", "", repr(value))
