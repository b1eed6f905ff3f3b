"""The hour, the weekday and the other parts of dates, in ONNX, which has neither a calendar nor time zones."""

import functools
from typing import Any

import numpy as np

from jboost._columns.time_parts import MAX_ZONED_SECONDS, QUARTER_HOUR, zone_offsets
from jboost._onnx.tensor import as_tensor
from jboost._tables.times import DAY, EPOCH

CYCLE_DAYS = 146097  # the 400 years after which dates and weekdays repeat
# No zone changes its clocks before the first of these dates. From the second on, all follow a yearly rule.
FIRST_CHANGE, ONLY_RULES = np.array(["1800", "2100"], "M8[s]").astype(np.int64).tolist()
LEAST_GAP = 3 * DAY  # between two changes of a zone's clocks


def calendar(seconds: Any, zone: str) -> dict[str, Any]:
    """Compute each part of some dates, which are float64 seconds since 1970."""
    is_known = np.isfinite(seconds)
    seconds = np.where(is_known, seconds, 0)
    seconds = seconds if zone == "UTC" else seconds + _offsets(seconds, zone)
    days = np.floor(seconds / DAY)
    parts = {"hour": seconds % DAY / 3600, "weekday": (days + EPOCH.weekday()) % 7}
    for name, unit, count in ("day", "M8[M]", 4800), ("day_of_year", "M8[Y]", 400):
        firsts, in_cycle = np.arange(count).astype(unit).astype("M8[D]").astype(np.float64), days % CYCLE_DAYS
        parts[name] = in_cycle - as_tensor(firsts)[np.searchsorted(firsts[1:], in_cycle, "right")] + 1
    return {name: np.where(is_known, part, np.nan) for name, part in parts.items()}


def _offsets(seconds: Any, zone: str) -> Any:
    changes, offsets = _clock_changes(zone)
    seconds = seconds.clip(-MAX_ZONED_SECONDS, MAX_ZONED_SECONDS)
    seconds = np.where(seconds < ONLY_RULES, seconds, ONLY_RULES + (seconds - ONLY_RULES) % (CYCLE_DAYS * DAY))
    return as_tensor(offsets)[np.searchsorted(changes, seconds, "right")]


@functools.lru_cache(16)
def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Find when a zone's offset changes, and its offset before, between and after those moments.

    `zoneinfo` does not list the changes, so they are found by bisection.
    """
    moments = np.arange(FIRST_CHANGE, ONLY_RULES + CYCLE_DAYS * DAY + LEAST_GAP, LEAST_GAP, dtype=np.float64)
    offsets = zone_offsets(moments, zone)
    last = np.flatnonzero(np.diff(offsets))
    before, after = moments[last], moments[last + 1]
    while (after - before > QUARTER_HOUR).any():
        middle = (before + after) / 2 // QUARTER_HOUR * QUARTER_HOUR
        is_before = zone_offsets(middle, zone) == offsets[last]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, offsets[np.r_[0, last + 1]]
